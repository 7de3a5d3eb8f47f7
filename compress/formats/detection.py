"""Detects the format of an output. Only the detected format's module is imported."""

from loomwork.compress.formats import sniffing
from loomwork.compress.formats.base import OutputFormat, VerbatimFormat
from loomwork.compress.formats.commands import classify_command
from loomwork.compress.text.lines import strip_color_codes

_SAMPLE_LINES = 400
_SAMPLE_WIDTH = 300
_DOCUMENT_EXTENSIONS = (".md", ".markdown", ".mdx", ".rst", ".adoc")


def detect_format(first_block: str, command: str, *, is_complete: bool, outline_files: bool) -> OutputFormat:
    """`is_complete` is True if `first_block` is the entire output."""
    lines = strip_color_codes(first_block).lstrip("\ufeff\r\n").split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES]
    sample_lines = [line[:_SAMPLE_WIDTH].rstrip("\r") for line in lines if line.strip()] or [""]
    kind, arguments = classify_command(command)
    if kind == "excerpt" or (kind == "file" and not outline_files):
        return VerbatimFormat("file")
    path = arguments[0] if kind == "file" else ""
    if kind == "search" or (not command and sniffing.is_search(sample_lines)):
        from loomwork.compress.formats.search_results import SearchFormat

        return SearchFormat(arguments)
    if kind == "listing" or (not command and sniffing.is_listing(sample_lines)):
        from loomwork.compress.formats.search_results import ListingFormat

        return ListingFormat()
    if path.lower().endswith(_DOCUMENT_EXTENSIONS) or (not path and sniffing.is_markdown(sample_lines)):
        from loomwork.compress.formats.prose import ProseFormat

        return ProseFormat(is_file=bool(path))
    if language := _detect_path_language(path) if path else sniffing.guess_language(sample_lines):
        return _select_source_format(
            language, first_block, has_path=bool(path), is_complete=is_complete, outline_files=outline_files
        )
    if sniffing.is_json(sample_lines):
        from loomwork.compress.formats.json_document import JsonFormat

        return JsonFormat()
    from loomwork.compress.formats.program_output import ProgramOutputFormat

    return ProgramOutputFormat()


def _detect_path_language(path: str) -> str | None:
    from loomwork.compress.syntax import get_path_language

    return get_path_language(path)


def _select_source_format(
    language: str, first_block: str, *, has_path: bool, is_complete: bool, outline_files: bool
) -> OutputFormat:
    if not outline_files:
        return VerbatimFormat("source")
    from loomwork.compress.formats.source_code import SourceCodeFormat
    from loomwork.compress.syntax import parse_source
    from loomwork.compress.text.lines import encode_lossless

    # Trust a guessed language only if the entire output parses, since an error message may follow the code.
    if not has_path and (
        not is_complete or parse_source(encode_lossless(first_block), language).root_node.has_error
    ):
        return VerbatimFormat("source")
    return SourceCodeFormat(language, is_in_one_block=is_complete)
