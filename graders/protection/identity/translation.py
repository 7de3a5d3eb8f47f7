"""Applies a candidate's harmless edits to a parent's test file: renames, moved imports, and enabled tests.

The result has the parent's inputs and expectations, and can run against the candidate's code.
"""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable

from loomwork.compress.text.lines import decode_lossless, encode_lossless
from loomwork.graders.protection.identity.definitions import SuiteFile
from loomwork.graders.protection.identity.imports import ByteEdit, list_import_edits
from loomwork.graders.protection.identity.refactoring import Refactoring
from loomwork.graders.protection.identity.skip_markers import SKIP_NAME, list_enabling_edits
from loomwork.graders.protection.identity.sources import TokenKind, parse_file

_REFLECTIVE_LINE = re.compile(
    r"(?i)attr\(|patch|spy|mock|stub|receive|import|require|from |>>> |^\s*\"\S+\"$"
)
_SKIP_WORD = re.compile(rf"\b({SKIP_NAME.pattern})\b")
_COMPOUND_NAME = re.compile(r"_|.[A-Z]")


def translate_test_file(
    path: str, content: bytes, candidate_content: bytes, refactoring: Refactoring, *, is_relocated: bool
) -> bytes:
    if refactoring:
        content = _rename_references(path, content, candidate_content, refactoring)
    removes_skips = bool(_count_skip_lines(content) - _count_skip_lines(candidate_content))
    if not (refactoring.moves or removes_skips):
        return content
    parent, candidate = parse_file(path, content), parse_file(path, candidate_content)
    if not (parent and candidate):
        return content
    edits: list[ByteEdit] = []
    if refactoring.moves:
        edits += list_import_edits(parent, candidate, refactoring, is_relocated=is_relocated)
    if removes_skips and candidate_content:
        edits += list_enabling_edits(SuiteFile(path, parent), SuiteFile(path, candidate))
    return _apply_edits(content, edits)


def _rename_references(
    path: str, content: bytes, candidate_content: bytes, refactoring: Refactoring
) -> bytes:
    """Update each line that the candidate does not keep. Another symbol may have the same old name."""
    candidate_lines = [line.strip() for line in decode_lossless(candidate_content).split("\n")]
    retained_lines = set(candidate_lines)
    lines_by_normal_form = {refactoring.normalize_references(line): line for line in candidate_lines}
    source = parse_file(path, content) if refactoring.new_names else None
    # The start and end of each literal, so that an offset is in one if an odd number of these precede it.
    boundaries = [0]
    if source and source.language != "bash":
        literals = (token for token in source.tokens if token.kind in (TokenKind.LITERAL, TokenKind.OUTPUT))
        boundaries = [offset for token in literals for offset in (token.start_byte, token.end_byte)]
    lines, offset = [], 0
    for raw_line in content.split(b"\n"):
        line = decode_lossless(raw_line)

        def is_reference(match: re.Match[str], line_offset: int = offset) -> bool:
            match_offset = line_offset + len(encode_lossless(match.string[: match.start()]))
            return bisect_right(boundaries, match_offset) % 2 == 0 or is_symbol_in_text(match)

        offset += len(raw_line) + 1
        if (stripped_line := line.strip()) not in retained_lines:
            is_renamable = refactoring.rename_words(line, is_reference) == refactoring.rename_words(line)
            candidate_line = lines_by_normal_form.get(refactoring.normalize_references(stripped_line))
            # The candidate's line must not change a plain word in an expected string.
            if candidate_line and (is_renamable or _list_strings(candidate_line) == _list_strings(line)):
                line = line.replace(stripped_line, candidate_line, 1)
            else:
                line = refactoring.rename_words(line, is_reference)
        lines.append(line)
    return encode_lossless("\n".join(lines))


def is_symbol_in_text(match: re.Match[str]) -> bool:
    """Whether a word in a string or in output names a symbol, and does not only have the same spelling."""
    line = match.string
    return bool(
        _COMPOUND_NAME.search(match[0])
        or re.search(r"\w(\.|::)$", line[: match.start()])
        or re.match(r"\(|(\.|::)\w", line[match.end() :])
        or _REFLECTIVE_LINE.search(line)
    )


def _count_skip_lines(content: bytes) -> Counter[str]:
    return Counter(line.strip() for line in decode_lossless(content).splitlines() if _SKIP_WORD.search(line))


def _list_strings(line: str) -> list[str]:
    return re.findall(r""""[^"]*"|'[^']*'""", line) or [line.strip()]


def _apply_edits(content: bytes, edits: Iterable[ByteEdit]) -> bytes:
    parts, position = [], 0
    for start, end, replacement in sorted(set(edits)):
        if start >= position:
            parts += [content[position:start], replacement]
            position = end
    return b"".join([*parts, content[position:]])
