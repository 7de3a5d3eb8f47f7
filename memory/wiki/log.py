"""The append-only log.md. An entry is a line `## [date] event | title` and an indented body."""

import os
import re
from datetime import UTC, datetime
from pathlib import Path
from textwrap import indent

from loomwork.memory.files.documents import TextDocument
from loomwork.memory.text.formatting import truncate_text
from loomwork.memory.wiki.models import WikiLogEntry
from loomwork.workers.base.errors import InvalidRequestError

_EVENT_NAME = re.compile(r"\w[\w .:/-]{0,39}")
# Groups: timestamp, event name, the text after `|`.
_ENTRY_HEADER = re.compile(r"\n## \[([^]\n]+)\] ([^|\n]+)\|(.*)")
# Markdown treats indented text as a code block, so a body cannot start a heading, fence or comment.
_BODY_INDENT = "    "
_MAX_TITLE_LENGTH = 300
_MAX_BODY_LENGTH = 20_000


def create_entry(event: str, title: str, body: str) -> WikiLogEntry:
    if not _EVENT_NAME.fullmatch(event := event.strip()):
        raise InvalidRequestError(
            f"Invalid event name {truncate_text(event, 60)!r}.",
            next_step="Use up to 40 letters, digits, spaces or hyphens, such as `decision`.",
        )
    if not title.strip():
        raise InvalidRequestError("The log entry's title is empty.", next_step="Pass a one-line title.")
    if (excess_length := len(body) - _MAX_BODY_LENGTH) > 0:
        body = f"{body[:_MAX_BODY_LENGTH]}\n[{excess_length:,} more characters were omitted]"
    date = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return WikiLogEntry(date, event, truncate_text(title, _MAX_TITLE_LENGTH), body.rstrip().lstrip("\n"))


def append_entry(path: Path, entry: WikiLogEntry) -> None:
    """Append `entry` to the log at `path`. The caller must hold the wiki lock."""
    text = f"\n## [{entry.date}] {entry.event} | {entry.title}\n"
    if entry.body:
        text += f"\n{indent(entry.body, _BODY_INDENT)}\n"
    with open(path, "a+b") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - 2))
        last_bytes = file.read()
        if b"\0" in last_bytes:
            TextDocument.from_path(path)  # raises InvalidRequestError if the log was saved as UTF-16
        if not last_bytes.endswith(b"\n"):
            text = ("\n" if last_bytes else "# Log\n") + text
        file.write(text.replace("\n", "\r\n" if last_bytes == b"\r\n" else "\n").encode())


def read_recent_entries(path: Path, event: str | None, limit: int) -> tuple[list[WikiLogEntry], int]:
    """Return the `limit` newest entries, newest first, and the total number that match `event`."""
    text = "\n" + TextDocument.from_path(path).text
    headers = [match for match in _ENTRY_HEADER.finditer(text) if event in (None, match[2].strip())]
    entries = []
    for header in reversed(headers[-limit:]):
        next_header_match = _ENTRY_HEADER.search(text, header.end())
        lines = text[header.end() : next_header_match.start() if next_header_match else None].split("\n")
        body = "\n".join(line.removeprefix(_BODY_INDENT) for line in lines).strip("\n")
        entries.append(WikiLogEntry(header[1], header[2].strip(), header[3].strip(), body))
    return entries, len(headers)
