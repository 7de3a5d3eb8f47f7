"""Inserts the generated sections into the repository's pull request template, or into an existing body."""

import re
from collections.abc import Mapping
from enum import StrEnum

from loomwork.orchestrator.forge.text import truncate_body
from loomwork.workers.git.repository import Repository

_MAX_TEMPLATE_BYTES = 16_000
_TEMPLATE_DIRECTORIES = (".forgejo/", ".gitea/", ".github/", "", "docs/")
_TEMPLATE_NAMES = ("pull_request_template.md", "pull_request_template.txt", "pull_request_template")
_FRONT_MATTER = re.compile(r"\A---\n.*?\n---\n", re.DOTALL)
# The first two alternatives consume the text in which a `#` starts no heading.
_HEADING = re.compile(r"<!--.*?-->|^```.*?^```|^#{1,6} +(?P<title>[^\n]*)$", re.DOTALL | re.MULTILINE)


class BodySection(StrEnum):
    ISSUES = "issues"
    SUMMARY = "summary"
    PROOF = "proof"


_HEADING_PATTERNS = {
    BodySection.ISSUES: r"\b(?:issues?|tickets?|closes|fixes)\b",
    BodySection.PROOF: r"\b(?:test\w*|verif\w+|validation|proof|qa)\b",
    BodySection.SUMMARY: r"\b(?:summary|description|overview|what|(?<!of )(?<!breaking )changes?)\b",
}
_DEFAULT_HEADINGS = {BodySection.SUMMARY: "## What changed\n\n", BodySection.PROOF: "## Proof\n\n"}


def read_template(repository: Repository, tree: str) -> str:
    """Return the default template in `tree`, or "". Forges ignore the case of its file name."""
    paths = repository.git.read_fields(
        "ls-tree", "-z", "--name-only", tree, "--", ".", *filter(None, _TEMPLATE_DIRECTORIES)
    )
    paths_by_lowercase = {path.lower(): path for path in paths}
    for candidate in (directory + name for directory in _TEMPLATE_DIRECTORIES for name in _TEMPLATE_NAMES):
        if (path := paths_by_lowercase.get(candidate)) and (content := repository.read_file(tree, path)):
            text = content.decode(errors="replace").replace("\r\n", "\n")
            return truncate_body(_FRONT_MATTER.sub("", text), _MAX_TEMPLATE_BYTES)
    return ""


def insert_sections(body: str, texts_by_section: Mapping[BodySection, str]) -> str:
    """Return `body` with each section inserted. All other text, such as a user's edits, is unchanged.

    A section replaces its earlier version, or else goes under a matching heading, or else at the start.
    """
    body = body.replace("\r\n", "\n").strip("\n")
    leading_blocks = {}
    for section, heading_pattern in _HEADING_PATTERNS.items():
        start, end = f"<!-- loomwork:{section} -->", f"<!-- /loomwork:{section} -->"
        block = f"{start}\n\n{texts_by_section[section]}\n\n{end}"
        if match := re.search(f"{start}.*?(?:{end}|\\Z)", body, re.DOTALL):
            body = body[: match.start()] + block + body[match.end() :]
        elif (offset := _find_heading_end(body, heading_pattern)) is not None:
            body = f"{body[:offset]}\n\n{block}\n{body[offset:]}"
        else:
            leading_blocks[section] = _DEFAULT_HEADINGS.get(section, "") + block
    blocks = (*(leading_blocks.get(section, "") for section in BodySection), body)
    return "\n\n".join(filter(None, blocks)).strip("\n")


def _find_heading_end(body: str, title_pattern: str) -> int | None:
    # Blank out the generated sections, whose headings are not the template's.
    text = re.sub(r"(?s)<!-- loomwork:.*?<!-- /loomwork:\w+ -->", lambda match: " " * len(match[0]), body)
    for match in _HEADING.finditer(text):
        if re.search(title_pattern, match["title"] or "", re.IGNORECASE):
            return match.end()
    return None
