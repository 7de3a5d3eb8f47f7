"""Selects the parser for a file by its name. A file of any other format is not merged structurally."""

import re
from collections.abc import Callable
from functools import partial
from posixpath import basename

from loomwork.compress.syntax.languages import get_path_language
from loomwork.graders.merge.structural.nodes import Node, NodeRole
from loomwork.graders.merge.structural.prose_parser import (
    LineClassifier,
    classify_markup_line,
    parse_lines,
    parse_paragraphs,
)
from loomwork.workers.base.path_classification import is_test_path

_LANGUAGE_PATTERNS = {
    "json": r".*\.jsonc?|(bun|composer|deno|Pipfile)\.lock|\.(babel|eslint|prettier)rc",
    "toml": r".*\.toml|Pipfile|(Cargo|pdm|poetry|uv)\.lock",
    "yaml": r".*\.ya?ml",
    "gomod": r"go\.mod",
    "ruby": r"Gemfile|.*\.gemspec",
}
_MARKUP_FILE = re.compile(r".*\.(md|mdx|markdown|rst|adoc)", re.IGNORECASE)
_PLAIN_TEXT_FILE = re.compile(
    r"(?!CMakeLists|robots).*\.te?xt|(AUTHORS|CHANGELOG|CHANGES|CONTRIBUTORS|HISTORY|NEWS|NOTES|README|THANKS|TODO)",
    re.IGNORECASE,
)
# The pattern that finds the key of a line, by file name. A line without a key has a meaningful position.
_KEY_PATTERNS_BY_FILE = {
    r"(.*/)?(.*(requirements|constraints)[^/]*|requirements/[^/]+)\.(txt|in)": rb"(?:-[rce] .+|[\w.-]+)",
    r"(.*/)?\.\w+ignore": rb"[^!].*",
    r"(.*/)?(.*\.properties|\.env\.(example|sample))": rb"(?:export )?[\w.-]+(?=\s*[=:])",
}


def get_merge_language(path: str) -> str | None:
    """Return the tree-sitter grammar for `path`. A shell script has none, since all its lines are ordered."""
    name = basename(path)
    languages = (language for language, pattern in _LANGUAGE_PATTERNS.items() if re.fullmatch(pattern, name))
    language = next(languages, None) or get_path_language(path)
    return None if language == "bash" else language


def get_line_parser(path: str) -> Callable[[bytes], Node] | None:
    classify_line: LineClassifier
    for file_pattern, key_pattern in _KEY_PATTERNS_BY_FILE.items():
        if re.fullmatch(file_pattern, path):
            return partial(
                parse_lines, classify_line=partial(_classify_keyed_line, key_pattern), has_headings=False
            )
    if _MARKUP_FILE.fullmatch(path):
        classify_line = classify_markup_line
    elif _PLAIN_TEXT_FILE.fullmatch(basename(path)):
        classify_line = _classify_plain_line
    elif is_test_path(path) and not get_merge_language(path):
        return parse_paragraphs  # verify runs this file, so it sees the effect of the order
    else:
        return None
    return partial(parse_lines, classify_line=classify_line, has_headings=True)


def _classify_keyed_line(key_pattern: bytes, line: bytes) -> tuple[NodeRole, bytes | None]:
    if line.startswith((b"#", b"//")):
        return NodeRole.COMMENT, None
    key = re.match(key_pattern, line)
    return (NodeRole.MEMBER, key[0]) if key else (NodeRole.ORDERED, None)


def _classify_plain_line(line: bytes) -> tuple[NodeRole, bytes | None]:
    """A list in plain text needs no bullets, so a line that both sides insert is kept once."""
    role, key = classify_markup_line(line)
    return role, line if role is NodeRole.TEXT and not line.endswith(b":") else key
