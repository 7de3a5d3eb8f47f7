"""Go imports. An import names a package, so a file depends on the package files whose names it uses."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from loomwork.memory.code_graph.languages.base import ExternalImport, FileIndex
from loomwork.memory.code_graph.languages.token_patterns import BLOCK_COMMENT, LINE_COMMENT, STRING_LITERAL
from loomwork.memory.code_graph.paths import find_nearest_path, get_basename, get_parent_directory, join_path
from loomwork.memory.code_graph.scans import FileScan, build_search_terms, deduplicate_strings

_LINE_OR_BLOCK_COMMENT = f"{LINE_COMMENT}|{BLOCK_COMMENT}"
_COMMENT_OR_STRING = re.compile(f"{_LINE_OR_BLOCK_COMMENT}|{STRING_LITERAL}|`[^`]*+`?")
# Groups: the content of a string literal, a word or dot. A comment matches neither group.
_HEADER_TOKEN = re.compile(rf'{_LINE_OR_BLOCK_COMMENT}|["`]([^"`\n]*+)["`]?|(\w+|\.)')
# Groups: a method's receiver type, its name, the body of a parenthesized declaration, other declared names.
_TOP_LEVEL_DECLARATION = re.compile(
    r"\n(?:func \((?:\w+ )?\*?(\w+)[^)\n]{0,200}\) (\w+)"
    r"|(?:var|const|type) \(((?:\n(?:\t.*+)?)*+)|(?:func|type|var|const) (\w+(?:, \w+)*+))"
)
_GROUPED_NAMES = re.compile(r"\n\t(\w+(?:, \w+)*+)")
# Skips struct fields (a name before a colon, except in `case`) and declarations (a name before a type).
_IDENTIFIER_REFERENCE = re.compile(r"case (\w++):|(\.?\b[^\W\d]\w*+(?:\.\w++)?+)(?!:[^=]| ++[*\[]?[\w\]])")
_METHOD_NAME = re.compile(r"(\nfunc \([^)\n]{0,200}\) )\w+")
_LOCAL_VARIABLE = re.compile(r"\b(\w++)(?:, (\w++))? :=")
_MODULE_DIRECTIVE = re.compile(r'^\s*module\s+"?([^\s"]+)', re.MULTILINE)
# Groups: module path, the relative directory that replaces the module in go.mod.
_LOCAL_REPLACE_DIRECTIVE = re.compile(r"^(?:replace)?[ \t]*(\S+)(?: \S+)? => (\.\S*)", re.MULTILINE)


def scan_source(text: str) -> FileScan:
    """Encode each import as `alias path`, and each method declaration as `Type.Name`."""
    package, imports = _parse_header(text)
    code = "\n" + _COMMENT_OR_STRING.sub('""', text)
    declarations: list[str] = []
    for receiver, method, group, names in _TOP_LEVEL_DECLARATION.findall(code):
        name_list = ", ".join(_GROUPED_NAMES.findall(group)) or names
        declarations += [f"{receiver}.{method}"] if method else name_list.split(", ")
    declarations = [
        name for name in deduplicate_strings(declarations) if name not in ("", "_", "init", "main")
    ]
    references = {
        case or name for case, name in set(_IDENTIFIER_REFERENCE.findall(_METHOD_NAME.sub(r"\1", code)))
    }
    qualifiers = {
        alias or get_basename(path)
        for alias, _, path in (encoded_import.partition(" ") for encoded_import in imports)
    }
    for selector in [name for name in references if "." in name[1:]]:
        operand, _, member = selector.rpartition(".")
        if operand not in qualifiers:
            references |= {operand, f".{member}"}
    references.difference_update(*_LOCAL_VARIABLE.findall(code), declarations)
    return FileScan(
        imports,
        any(name.startswith(("Test", "Fuzz", "Example", "Benchmark")) for name in declarations),
        build_search_terms(name.rpartition(".")[2] for name in declarations),
        " ".join(sorted(references)),
        package,
        declarations,
    )


def _parse_header(text: str) -> tuple[str, list[str]]:
    package, imports, previous_word = "", [], ""
    for token_match in _HEADER_TOKEN.finditer(text):
        path, word = token_match.groups()
        if word in ("func", "type", "var", "const"):
            break
        if path:
            imports.append(f"{previous_word} {path}")
            previous_word = ""
        elif word and previous_word == "package":
            package, previous_word = word, ""
        elif word:
            previous_word = "" if word == "import" else word
    return package, imports


class _GoPackage(NamedTuple):
    files: list[str]
    files_by_name: dict[str, list[str]]  # Top-level name -> the files that declare it.
    declarations_by_method: dict[str, list[tuple[str, str]]]  # `.Name` -> (receiver type, file) pairs.


def create_resolver(file_index: FileIndex) -> GoImportResolver:
    return GoImportResolver(file_index)


class GoImportResolver:
    def __init__(self, file_index: FileIndex) -> None:
        self._file_index = file_index
        self._packages_by_directory: dict[str, dict[str, _GoPackage]] = {}
        self._directories_by_import: dict[str, list[str]] = {}

    def resolve_imports(self, path: str, file_scan: FileScan) -> Iterator[str | ExternalImport]:
        references = set(file_scan.references.split())
        names_by_qualifier: dict[str, set[str]] = {".": references}
        for qualifier, _, name in (
            reference.partition(".") for reference in references if "." in reference[1:]
        ):
            names_by_qualifier.setdefault(qualifier, set()).add(name)
        if own_package := self._load_packages(get_parent_directory(path)).get(file_scan.package):
            used_files = _find_referenced_files(
                own_package, references | set(file_scan.declarations), references
            )
            yield from (file for file in used_files if _is_test_file(path) or not _is_test_file(file))
        for alias, _, import_path in (encoded_import.partition(" ") for encoded_import in file_scan.imports):
            directory = find_nearest_path(self._find_import_directories(import_path), path)
            packages = {} if directory is None else self._load_packages(directory)
            importable_names = [name for name in packages if name != "main" and not name.endswith("_test")]
            if not importable_names:
                yield ExternalImport(import_path)
                continue
            name = max(importable_names, key=lambda name: len(packages[name].files))
            used_files = _find_referenced_files(
                packages[name], names_by_qualifier.get(alias or name, set()), references
            )
            can_import_tests = _is_test_file(path) and directory == get_parent_directory(path)
            yield from (
                file
                for file in used_files or packages[name].files
                if can_import_tests or not _is_test_file(file)
            )

    def _find_import_directories(self, import_path: str) -> list[str]:
        if import_path not in self._directories_by_import:
            prefix = import_path
            while prefix and prefix not in self._directories_by_module:
                prefix = get_parent_directory(prefix)
            subpath = "." + import_path.removeprefix(prefix)
            self._directories_by_import[import_path] = [
                join_path(root, subpath) for root in self._directories_by_module.get(prefix, ())
            ]
        return self._directories_by_import[import_path]

    def _load_packages(self, directory: str) -> dict[str, _GoPackage]:
        if directory not in self._packages_by_directory:
            packages = self._packages_by_directory[directory] = {}
            for file in self._file_index.paths_by_directory.get(directory, ()):
                if file.endswith(".go") and not get_basename(file).startswith(("_", ".")):
                    file_scan = self._file_index.get_scan(file)
                    package = packages.setdefault(file_scan.package, _GoPackage([], {}, {}))
                    package.files.append(file)
                    for name, _, method in (
                        declaration.partition(".") for declaration in file_scan.declarations
                    ):
                        if method:
                            package.declarations_by_method.setdefault(f".{method}", []).append((name, file))
                        else:
                            package.files_by_name.setdefault(name, []).append(file)
        return self._packages_by_directory[directory]

    @cached_property
    def _directories_by_module(self) -> dict[str, list[str]]:
        directories_by_module: dict[str, list[str]] = {}
        for file in self._file_index.list_manifests("go.mod"):
            text = str(self._file_index.parse_manifest(file, str))
            for module, path in [
                (name, ".") for name in _MODULE_DIRECTIVE.findall(text)
            ] + _LOCAL_REPLACE_DIRECTIVE.findall(text):
                directories_by_module.setdefault(module, []).append(
                    join_path(get_parent_directory(file), path)
                )
        return directories_by_module


def _find_referenced_files(package: _GoPackage, names: set[str], references: set[str]) -> set[str]:
    """Return the files of `package` that declare one of `names`, or a method in `references`.

    Types are not inferred, so a method matches only if its name is unique and has several words, or if
    `names` includes its receiver type or that type's constructor.
    """
    files = {file for name in package.files_by_name.keys() & names for file in package.files_by_name[name]}
    for method in package.declarations_by_method.keys() & references:
        is_distinctive = len(package.declarations_by_method[method]) == 1 and re.search(r"[a-z][A-Z]", method)
        for receiver, file in package.declarations_by_method[method]:
            if is_distinctive or not names.isdisjoint(
                (receiver, f"New{receiver}", f"new{receiver[0].upper()}{receiver[1:]}")
            ):
                files.add(file)
    return files


def _is_test_file(path: str) -> bool:
    return path.endswith("_test.go")
