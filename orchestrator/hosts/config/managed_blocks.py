"""A generated block between two markers, in a file that may also contain the user's text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from loomwork.orchestrator.hosts.config.entries import ConfigEntry
from loomwork.orchestrator.hosts.config.jsonc import detect_newline
from loomwork.orchestrator.hosts.config.text_buffer import TextBuffer, UnsafeEditError
from loomwork.workers.base.serialization import alias
from loomwork.workers.base.text import compute_short_hash


@dataclass(frozen=True)
class ManagedBlock:
    """`body` between two markers. A new file starts with `header`; other text belongs to the user."""

    path: Path
    body: str
    header: str = field(default="", metadata=alias("head"))
    comment_template: str = field(default="<!-- {} -->", metadata=alias("comment"))
    is_executable: bool = field(default=False, metadata=alias("is_program"))

    @property
    def delimited_text(self) -> str:
        return (
            f"{self._format_marker('start')}\n{self._add_checksum(self.body)}{self._format_marker('end')}\n"
        )

    def is_present_in(self, text: str) -> bool:
        return bool(self._find_markers("start", text))

    def is_sole_content_of(self, text: str) -> bool:
        return self.is_present_in(text) and not self._strip_block(text).strip("\ufeff \t\r\n")

    def apply_to(self, buffer: TextBuffer, previous_entries: Sequence[ConfigEntry]) -> None:
        if not buffer.text.strip():
            buffer.apply_revisions([self.header + self.delimited_text + buffer.text])
        elif not self.is_present_in(buffer.text):
            raise UnsafeEditError(
                "The file exists and has no Loomwork markers. Move the file, and run setup again."
            )
        else:
            self._replace_content(buffer, self._add_checksum(self.body))

    def remove_from(
        self, buffer: TextBuffer, previous_entries: Sequence[ConfigEntry], *, was_created_by_setup: bool
    ) -> bool:
        """Remove the block from `buffer`. Return True if the file should be deleted."""
        if not self.is_present_in(buffer.text):
            return was_created_by_setup and not buffer.text
        self._replace_content(buffer, "")
        remaining_text = self._strip_block(buffer.text)
        if was_created_by_setup:  # otherwise the user added the markers, so they are kept
            buffer.apply_revisions([remaining_text])
        return (was_created_by_setup or bool(self.header)) and remaining_text.split() == self.header.split()

    def _strip_block(self, text: str) -> str:
        starts, ends = self._find_markers("start", text), self._find_markers("end", text)
        return text[: starts[0].start()] + text[ends[0].end() :] if starts and ends else text

    def _replace_content(self, buffer: TextBuffer, content: str) -> None:
        text = buffer.text
        starts, ends = self._find_markers("start", text), self._find_markers("end", text)
        if len(starts) != 1 or len(ends) != 1 or ends[0].start() < starts[0].end():
            raise UnsafeEditError(
                f"The file must contain one {self._format_marker('start')}, "
                f"followed by one {self._format_marker('end')}."
            )
        start, end = starts[0].end(), ends[0].start()
        old_content = text[start:end]
        # The first line contains the checksum, so unedited content equals its body with a new checksum.
        if old_content.split() not in (
            [],
            self._add_checksum(old_content.strip().partition("\n")[2]).split(),
        ):
            raise UnsafeEditError(
                "The text between the markers was edited. "
                "Move your text outside the markers, and delete everything between them."
            )
        if old_content.split() != content.split():
            buffer.apply_revisions([text[:start] + content.replace("\n", detect_newline(text)) + text[end:]])

    def _format_marker(self, boundary: str) -> str:
        return self.comment_template.format(f"loomwork:{boundary}")

    def _find_markers(self, boundary: str, text: str) -> list[re.Match[str]]:
        return list(
            re.finditer(
                rf"^\ufeff?{re.escape(self._format_marker(boundary))}[ \t]*(?:\r?\n|\Z)", text, re.MULTILINE
            )
        )

    def _add_checksum(self, body: str) -> str:
        """Prefix `body` with a whitespace-insensitive checksum, which detects edits even in another clone."""
        checksum = compute_short_hash("".join(body.split()))
        notice = f"`loomwork setup` keeps this ({checksum}); write outside the markers."
        return f"{self.comment_template.format(notice)}\n{body.strip()}\n"
