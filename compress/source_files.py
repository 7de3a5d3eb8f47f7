"""Reads a source file as an outline or by symbol."""

import difflib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Annotated

from loomwork.compress.syntax import SourceDeclaration, find_declarations, get_path_language
from loomwork.compress.text.lines import split_lines
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.serialization import alias

_MAX_FILE_BYTES = 10_000_000
_MAX_OUTPUT_CHARACTERS = 60_000
_MAX_SIGNATURE_LENGTH = 160
_OUTLINE_SIZE_RATIO = 0.15
_MIN_OUTLINE_CHARACTERS = 600

SourcePath = Annotated[str, "A source file"]


@dataclass(frozen=True, slots=True)
class SourceOutline:
    """Each entry is `FIRST-LAST TEXT`, indented by its depth."""

    path: str
    line_count: int
    entries: tuple[str, ...]
    omitted_count: int = field(metadata=alias("left_out"))

    def __str__(self) -> str:
        notices = [f"[{self.omitted_count} more declarations: outline one symbol to see its members]"] * bool(
            self.omitted_count
        )
        return "\n".join([f"{self.path}: {self.line_count} lines", *self.entries, *notices])


@dataclass(frozen=True, slots=True)
class SymbolDefinition:
    """`text` is verbatim. It omits the final `omitted_line_count` lines of the definition."""

    name: str
    first_line: int
    last_line: int
    text: str
    omitted_line_count: int = field(metadata=alias("lines_cut"))


@dataclass(frozen=True, slots=True)
class SymbolDefinitionList:
    path: str
    definitions: tuple[SymbolDefinition, ...]

    def __str__(self) -> str:
        parts = []
        for definition in self.definitions:
            parts += [
                f"{self.path}:{definition.first_line}-{definition.last_line} {definition.name}",
                definition.text,
            ]
            if definition.omitted_line_count:
                first_omitted_line = definition.last_line - definition.omitted_line_count + 1
                parts.append(
                    f"[{definition.omitted_line_count} lines cut: "
                    f"{first_omitted_line}-{definition.last_line}]"
                )
        return "\n".join(parts)


def read_outline(
    path: SourcePath, *, symbol: Annotated[str | None, "List the members of this class or module"] = None
) -> SourceOutline:
    """List a source file's declarations with their line ranges."""
    lines, declarations = _parse_source_file(path)
    if symbol:
        owners = _find_declarations_by_name(symbol, declarations, path)
        declarations = [
            declaration
            for declaration in declarations
            if any(owner.start_byte <= declaration.start_byte < owner.end_byte for owner in owners)
        ]
    proportional_limit = max(sum(map(len, lines)) * _OUTLINE_SIZE_RATIO, _MIN_OUTLINE_CHARACTERS)
    max_characters = _MAX_OUTPUT_CHARACTERS if symbol else min(proportional_limit, _MAX_OUTPUT_CHARACTERS)
    members = [
        declaration
        for declaration in declarations
        if declaration.is_top_level or declaration.kind != "variable"
    ]
    top_level_declarations = [declaration for declaration in declarations if declaration.is_top_level]
    # In order of preference: shorten signatures to names before omitting members other than variables.
    for selected_declarations, format_declaration in (
        (declarations, _format_signature),
        (members, _format_signature),
        (members, _format_name),
        (top_level_declarations, _format_name),
    ):
        entries = list(_format_entries(selected_declarations, format_declaration, lines))
        if sum(map(len, entries)) <= max_characters:
            break
    return SourceOutline(path, len(lines), tuple(entries), len(declarations) - len(selected_declarations))


def read_symbol(
    path: SourcePath, name: Annotated[str, "Such as parse or Parser.parse"]
) -> SymbolDefinitionList:
    """Read one function, class or other declaration of a source file."""
    lines, declarations = _parse_source_file(path)
    definitions, remaining_characters = [], _MAX_OUTPUT_CHARACTERS
    for declaration in _find_declarations_by_name(name, declarations, path)[:100]:
        definition_lines, retained_lines = lines[declaration.start_line - 1 : declaration.end_line], []
        for line in definition_lines:
            if (remaining_characters := remaining_characters - len(line) - 1) < 0:
                break
            retained_lines.append(line)
        omitted_count = len(definition_lines) - len(retained_lines)
        definitions.append(
            SymbolDefinition(
                declaration.qualified_name,
                declaration.start_line,
                declaration.end_line,
                "\n".join(retained_lines),
                omitted_count,
            )
        )
    return SymbolDefinitionList(path, tuple(definitions))


def _parse_source_file(path: str) -> tuple[list[str], list[SourceDeclaration]]:
    file = Path(path).expanduser()
    if not file.is_file():
        raise InvalidRequestError(
            f"{path} is not a file.", next_step=f"Give an absolute path, or a path relative to {Path.cwd()}."
        )
    if not (language := get_path_language(path)):
        raise InvalidRequestError(
            f"{path} is not in a language that supports outlines.", next_step="Read the file as plain text."
        )
    if file.stat().st_size > _MAX_FILE_BYTES:
        raise InvalidRequestError(
            f"{path} has more than {_MAX_FILE_BYTES:,} bytes.",
            next_step="Search the file, or read a range of lines.",
        )
    text = file.read_bytes().decode("utf-8-sig", errors="replace")
    if "\0" in text[:1_000]:
        raise InvalidRequestError(f"{path} is not UTF-8 text.", next_step="Save the file as UTF-8.")
    return split_lines(text), find_declarations(text.encode(), language)


def _find_declarations_by_name(
    name: str, candidates: list[SourceDeclaration], path: str
) -> list[SourceDeclaration]:
    normalized_name = name.strip().removesuffix("()").replace("::", ".")
    exact_matches = [candidate for candidate in candidates if candidate.qualified_name == normalized_name]
    if matches := exact_matches or [
        candidate for candidate in candidates if candidate.qualified_name.endswith(f".{normalized_name}")
    ]:
        return matches
    suggestions = difflib.get_close_matches(
        normalized_name.rpartition(".")[2], {candidate.name for candidate in candidates}
    )
    raise InvalidRequestError(
        f"{path} declares nothing named {name!r}.",
        next_step=f"Try {' or '.join(suggestions)}."
        if suggestions
        else "Read the file's outline to list its declarations.",
    )


def _format_entries(
    declarations: list[SourceDeclaration],
    format_declaration: Callable[[SourceDeclaration, list[str]], str],
    lines: list[str],
) -> Iterator[str]:
    """Yield the outline entries. Consecutive overloads with identical text share an entry."""
    for (depth, text), group in groupby(
        declarations, lambda declaration: (declaration.depth, format_declaration(declaration, lines))
    ):
        overloads = list(group)
        first_line, last_line = overloads[0].start_line, overloads[-1].end_line
        span = f"{first_line}-{last_line}" if last_line > first_line else first_line
        yield f"{' ' * min(depth, 8)}{span} {text}"


def _format_signature(declaration: SourceDeclaration, lines: list[str]) -> str:
    parts = lines[declaration.name_line - 1 : min(declaration.signature_end_line, declaration.name_line + 20)]
    text = " ".join(" ".join(part[: 2 * _MAX_SIGNATURE_LENGTH] for part in parts).split()).rstrip(" {:")
    if len(text) > _MAX_SIGNATURE_LENGTH:
        text = f"{text[:_MAX_SIGNATURE_LENGTH]}…"
    return text if declaration.name in text else declaration.name


def _format_name(declaration: SourceDeclaration, lines: list[str]) -> str:
    return declaration.name if declaration.depth else declaration.qualified_name
