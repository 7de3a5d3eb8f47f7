"""Java imports: single-type, static and wildcard imports, qualified names, and same-package types."""

import re
from collections.abc import Iterator

from loomwork.memory.code_graph.languages.base import ExternalImport, FileIndex
from loomwork.memory.code_graph.languages.token_patterns import (
    BLOCK_COMMENT,
    LINE_COMMENT,
    STRING_LITERAL,
    build_triple_quoted_pattern,
)
from loomwork.memory.code_graph.paths import find_nearest_path
from loomwork.memory.code_graph.scans import FileScan, build_search_terms, deduplicate_strings

_COMMENT_OR_STRING = re.compile(
    "|".join((LINE_COMMENT, BLOCK_COMMENT, build_triple_quoted_pattern('"'), STRING_LITERAL))
)
_PACKAGE_DECLARATION = re.compile(r"package\s++([\w.]++)\s*+;")
_IMPORT_DECLARATION = re.compile(r"import\s++(?:static\s++)?([\w.$]++\*?)\s*+;")
_TYPE_DECLARATION = re.compile(r"(?:class|interface|enum|record) ++([A-Z][\w$]*+)")
_METHOD_DECLARATION = re.compile(r"(?:public|protected) [^\n(=;]{0,200} ([a-z]\w*+)\(")
_TYPE_REFERENCE = re.compile(r"(?<![\w.$])(?:[a-z]\w*+\.)*+[A-Z][\w$]*+")
_TEST_DECLARATION = re.compile(r"@(?:[\w.]*Test|TestFactory)\b|void test")


def scan_source(text: str) -> FileScan:
    code = _COMMENT_OR_STRING.sub(" ", text)
    package, imports, types = (
        _PACKAGE_DECLARATION.search(code),
        deduplicate_strings(_IMPORT_DECLARATION.findall(code)),
        _TYPE_DECLARATION.findall(code),
    )
    references = set(_TYPE_REFERENCE.findall(_IMPORT_DECLARATION.sub("", code)))
    references.difference_update(types, (name.rpartition(".")[2] for name in imports))
    return FileScan(
        imports,
        _TEST_DECLARATION.search(code) is not None,
        build_search_terms(types + _METHOD_DECLARATION.findall(code)),
        " ".join(sorted(references)),
        package[1] if package else "",
    )


def create_resolver(file_index: FileIndex) -> JavaImportResolver:
    return JavaImportResolver(file_index)


class JavaImportResolver:
    def __init__(self, file_index: FileIndex) -> None:
        self._file_index = file_index

    def resolve_imports(self, path: str, file_scan: FileScan) -> Iterator[str | ExternalImport]:
        visible_packages = [
            file_scan.package,
            *(name[:-2] for name in file_scan.imports if name.endswith(".*")),
        ]
        used_wildcards = set()
        for name in file_scan.references.split():
            if "." in name:
                yield from filter(None, [self._resolve_qualified_name(name, path)])
            elif f"{name}.java" in self._file_index.paths_by_name:
                for package in visible_packages:
                    if file := self._find_type_file(package, name, path):
                        used_wildcards.add(f"{package}.*")
                        yield file
                        break
        for name in file_scan.imports:
            if name not in used_wildcards:
                yield self._resolve_qualified_name(name, path) or ExternalImport(name)

    def _resolve_qualified_name(self, name: str, path: str) -> str | None:
        """Return the file that declares `name`, which can end with a nested type or a member."""
        while "." in name:
            name, _, type_name = name.rpartition(".")
            if file := self._find_type_file(name, type_name, path):
                return file
        return None

    def _find_type_file(self, package: str, name: str, path: str) -> str | None:
        files = self._file_index.paths_by_name.get(f"{name}.java", ())
        matches = [file for file in files if self._file_index.get_scan(file).package == package]
        return matches[0] if len(matches) == 1 else find_nearest_path(matches, path)
