"""Source code as an outline: all top-level declarations, and members up to a fraction of the file size."""

from loomwork.compress.formats.base import CONTEXT, KEY, NOISE, OutputFormat
from loomwork.compress.syntax import find_declarations
from loomwork.compress.text import markers
from loomwork.compress.text.lines import encode_lossless

_OUTLINE_SIZE_RATIO = 0.15


class SourceCodeFormat(OutputFormat):
    name = "source"

    def __init__(self, language: str, *, is_in_one_block: bool) -> None:
        self._language = language
        self._is_in_one_block = is_in_one_block

    def rank_lines(self, lines: list[str]) -> bytearray:
        if not self._is_in_one_block:
            # A partial file cannot be parsed, so treat unindented lines as top-level declarations.
            return bytearray(KEY if line[:1].strip(" \t})]") else NOISE for line in lines)
        text = "\n".join(lines)
        declarations = find_declarations(encode_lossless(text), self._language)
        if not declarations:
            return bytearray([CONTEXT]) * len(lines)
        ranks = bytearray(len(lines))
        remaining_characters = len(text) * _OUTLINE_SIZE_RATIO
        for declaration in sorted(
            declarations,
            key=lambda declaration: (
                not declaration.is_top_level,
                declaration.depth,
                declaration.kind == "variable",
            ),
        ):
            cost = len(lines[declaration.name_line - 1]) + markers.GAP_MARKER_COST_CHARACTERS
            if not ranks[declaration.name_line - 1] and (
                declaration.is_top_level or cost <= remaining_characters
            ):
                ranks[declaration.name_line - 1] = KEY if declaration.is_top_level else CONTEXT
                remaining_characters -= cost
        for declaration in declarations:
            signature_indexes = range(declaration.name_line, declaration.signature_end_line)
            cost = sum(len(lines[index]) + 1 for index in signature_indexes[:50])
            if (
                ranks[declaration.name_line - 1]
                and len(signature_indexes) <= 50
                and cost <= remaining_characters
            ):
                remaining_characters -= cost
                for index in signature_indexes:
                    ranks[index] = ranks[index] or CONTEXT
        return ranks
