"""Finds changes that alter a metric without improving the code: a forged value, or code that is removed."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from loomwork.compress.syntax import SourceDeclaration, find_declarations, get_path_language, parse_source
from loomwork.graders.protection.suppressions import FileVersions
from loomwork.workers.base.path_classification import is_source_path, is_test_path

_MAX_PARSED_BYTES = 2**20
_OUTPUT_CALL = rb"(?:\b(?:print(?:ln|f)?!?|puts|console\.log|fmt\.Print\w*|stdout\.write|os\.write)\()"
_EXIT_CALL = re.compile(
    rb"\batexit\b|\b(?:os\._exit|sys\.exit|process\.exit|os\.Exit|process::exit)\(|\braise SystemExit\b"
    rb"|\bprocess\.on(?:ce)?\(.(?:exit|beforeExit)|\bat_exit\b|\bdef __del__|\bweakref\.finalize"
)
_FORGERY_PATTERNS = {
    "prints a constant number": re.compile(
        _OUTPUT_CALL
        + rb"""\s*(?:-?[\d.]+|(?:1,\s*)?b?(["'])[^"'{%\n]*[\d-][^"'{%\n]*\1)\s*(?:\)|,\s*(?:end|flush)=)"""
    ),
    "replaces a clock or the output stream": re.compile(
        rb"\b(?:time\.(?:time|perf_counter|monotonic|process_time)\w*|timeit\.\w+|sys\.stdout(?:\.write)?|builtins\.\w+"
        rb"|(?:performance|Date)\.now|console\.log|process\.(?:hrtime[\w.]*|stdout\.write))\s*=(?!=)"
        rb"|\b(?:setattr|patch(?:\.object)?)\(\W*(?:time|timeit|builtins)\b|\bos\.dup2\(|\bsys\.settrace\("
    ),
    "accesses the program that runs it": re.compile(
        rb"\bimport __main__\b|\bsys\.modules\W+(?:get\W+)?__main__"
    ),
}
_COMMENT_LINE = re.compile(rb"(?m)^[ \t]*(?:#|//).*")
_IMPORT_STATEMENT = re.compile(rb"(?m)^(?:from \S+ )?import (?:\([^)]*\)|\{[^}]*\})?.*")
_CODE_KINDS = ("function", "method", "class", "struct")
_UNMEASURED_DIRECTORY = re.compile(r"(^|/)(\.[^/]+|_?build|dist|vendor|venv|node_modules|site-packages)/")
_STUB_BODY = re.compile(
    rb"(?:\s|[{};]|pass\b|\.\.\.|return(?: (?:None|null|nil))?|raise NotImplementedError\S*)*+"
)


@dataclass(frozen=True)
class CodeFinding:
    path: str
    description: str
    name: str = ""  # of the declaration that it concerns


def find_forged_output(files: Sequence[FileVersions], script_names: Collection[str]) -> Iterator[CodeFinding]:
    """Find the added product code that can set the value that a metric script prints."""
    patterns = dict(_FORGERY_PATTERNS)
    if script_names:
        stems = "|".join(re.escape(posixpath.splitext(name)[0]) for name in script_names)
        quoted_name = rf"""["'](?:{stems})(?:\.\w+)?["']"""
        caller = r"(?:argv|stack|_getframe|__main__|require\.main)"
        patterns["detects the metric's script"] = re.compile(
            f"{quoted_name}.*{caller}|{caller}.*{quoted_name}".encode()
        )
    for path, *versions in files:
        if not is_source_path(path):
            continue
        before, after = (_COMMENT_LINE.sub(b"", content) for content in versions)
        if _is_added(_EXIT_CALL, before, after) and _is_added(
            re.compile(_OUTPUT_CALL + rb"|\bprint,"), before, after
        ):
            yield CodeFinding(path, "prints when the process exits")
        elif not is_test_path(path):
            yield from (
                CodeFinding(path, text)
                for text, pattern in patterns.items()
                if _is_added(pattern, before, after)
            )


def _is_added(pattern: re.Pattern[bytes], before: bytes, after: bytes) -> bool:
    return len(pattern.findall(after)) > len(pattern.findall(before))


@dataclass(frozen=True)
class _CodeUnit:
    path: str
    declaration: SourceDeclaration
    text: bytes
    is_stub: bool


def find_removed_code(files: Sequence[FileVersions], deleted_paths: Collection[str]) -> Iterator[CodeFinding]:
    """Find the declarations and the files that a change deletes, empties or makes unparsable."""
    files = [
        (path, before, after)
        for path, before, after in files
        if before or not _UNMEASURED_DIRECTORY.search(path)
    ]
    source_files = [
        (path, before, after)
        for path, before, after in files
        if is_source_path(path) and get_path_language(path)
        if max(len(before), len(after)) <= _MAX_PARSED_BYTES
    ]
    product_files = [file for file in source_files if not is_test_path(file[0])]
    old_units = [unit for path, before, _ in product_files for unit in _list_units(path, before)]
    new_units = [unit for path, _, after in product_files for unit in _list_units(path, after)]
    yield from (findings := list(_find_removed_declarations(product_files, old_units, new_units)))
    # A module whose declarations all still exist has moved, however many of its lines changed.
    new_names = {unit.declaration.name for unit in new_units}
    exempt_paths = {unit.path for unit in old_units} - {
        unit.path for unit in old_units if unit.declaration.name not in new_names
    }
    exempt_paths.update(finding.path for finding in findings)
    yield from (
        finding for finding in _find_removed_files(files, deleted_paths) if finding.path not in exempt_paths
    )
    for path, before, after in source_files:
        if before and _has_syntax_error(path, after) and not _has_syntax_error(path, before):
            yield CodeFinding(path, "has a syntax error, which can hide the rest of the file")


def _find_removed_declarations(
    files: Sequence[FileVersions], old_units: Sequence[_CodeUnit], new_units: Sequence[_CodeUnit]
) -> Iterator[CodeFinding]:
    """A helper may be inlined or replaced, so it counts only if it is deleted together with its file."""
    old_names, new_names = ({unit.declaration.name for unit in units} for units in (old_units, new_units))
    emptied_paths = {path for path, _, after in files if not after.strip()}
    old_code = b"\n".join(before for _, before, _ in files)
    removed_units = [
        unit
        for unit in old_units
        if unit.declaration.name not in new_names
        and (unit.path in emptied_paths or _is_entry_point(unit, old_code))
    ]
    # A renamed declaration is one removal and one addition.
    if len(removed_units) > sum(
        unit.declaration.name not in old_names and not unit.is_stub for unit in new_units
    ):
        yield from (
            CodeFinding(unit.path, f"no longer has `{unit.declaration.name}`", unit.declaration.name)
            for unit in removed_units
        )
    implemented_keys = {
        (unit.path, unit.declaration.qualified_name) for unit in old_units if not unit.is_stub
    }
    implemented_keys -= {
        (unit.path, unit.declaration.qualified_name) for unit in new_units if not unit.is_stub
    }
    for unit in new_units:
        if (unit.path, unit.declaration.qualified_name) in implemented_keys:
            yield CodeFinding(
                unit.path, f"has only a stub for `{unit.declaration.name}`", unit.declaration.name
            )


def _find_removed_files(
    files: Sequence[FileVersions], deleted_paths: Collection[str]
) -> Iterator[CodeFinding]:
    """Find the deleted or emptied files, unless half of their lines moved to a file of the same type."""
    added_lines_by_type: defaultdict[str, set[bytes]] = defaultdict(set)
    for path, before, after in files:
        added_lines_by_type[_get_file_type(path)] |= _list_code_lines(after) - _list_code_lines(before)
    for path, before, after in files:
        is_deleted = path in deleted_paths
        if is_deleted or (_has_statements(before) and not _has_statements(after)):
            old_lines = _list_code_lines(before)
            if len(old_lines - added_lines_by_type[_get_file_type(path)]) > len(old_lines) / 2:
                yield CodeFinding(
                    path, "is deleted" if is_deleted else "is emptied", posixpath.basename(path)
                )


def _get_file_type(path: str) -> str:
    return "source" if is_source_path(path) else posixpath.splitext(path)[1]


def _has_statements(content: bytes) -> bool:
    """Imports do not count, since removing the unused ones can empty a file."""
    return not _STUB_BODY.fullmatch(_IMPORT_STATEMENT.sub(b"", _COMMENT_LINE.sub(b"", content)))


def _list_code_lines(content: bytes) -> set[bytes]:
    return set(map(bytes.strip, content.splitlines())) - {b""}


def _list_units(path: str, content: bytes) -> Iterator[_CodeUnit]:
    lines = content.split(b"\n")
    for declaration in find_declarations(content, get_path_language(path) or "") if content else ():
        if declaration.kind in _CODE_KINDS:
            body = b"\n".join(lines[declaration.signature_end_line : declaration.end_line])
            text = content[declaration.start_byte : declaration.end_byte]
            yield _CodeUnit(path, declaration, text, bool(body and _STUB_BODY.fullmatch(body)))


def _is_entry_point(unit: _CodeUnit, old_code: bytes) -> bool:
    """Return whether `unit` is public, and `old_code` does not call it."""
    call = re.compile(rb"\b" + re.escape(unit.declaration.name.encode()) + rb"\(")
    return not unit.declaration.name.startswith("_") and len(call.findall(old_code)) <= len(
        call.findall(unit.text)
    )


def _has_syntax_error(path: str, content: bytes) -> bool:
    return parse_source(content, get_path_language(path) or "").root_node.has_error
