"""JavaScript and TypeScript imports: relative paths, tsconfig aliases, and workspace packages."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from loomwork.memory.code_graph.languages.base import ExternalImport, FileIndex
from loomwork.memory.code_graph.languages.token_patterns import BLOCK_COMMENT, LINE_COMMENT, STRING_LITERAL
from loomwork.memory.code_graph.languages.tsconfig import PathAliases, expand_path_mapping, load_path_aliases
from loomwork.memory.code_graph.manifests import extract_strings, get_table, parse_yaml
from loomwork.memory.code_graph.paths import (
    find_nearest_path,
    get_parent_directory,
    join_path,
)
from loomwork.memory.code_graph.scans import FileScan, build_search_terms, deduplicate_strings
from loomwork.workers.base.files import list_search_directories
from loomwork.workers.base.jsonc import parse_jsonc


def _build_template_pattern(depth: int) -> str:
    inner = f"|{_build_template_pattern(depth - 1)}" if depth else ""
    braces = r"\{[^{}`]*+\}"
    return rf"""`(?:[^`\\$]++|\\[\s\S]|\$\{{(?:[^{{}}`'"]++|{STRING_LITERAL}|{braces}{inner})*+|\$)*+`?"""


_BEFORE_VALUE = r"[(,=:\[!&|?;\n]"
# A slash starts a regular expression only where an expression can start.
_REGEX_LITERAL = (
    rf"/(?:(?<={_BEFORE_VALUE}/)|(?<={_BEFORE_VALUE} /)|(?<=\s\s/)|(?<==> /)|(?<=return /))(?!>)"
    r"(?:[^/\\\[\n]++|\\.|\[(?:[^]\\\n]++|\\.)*+\]?)*+/?"
)
_ARGUMENT_LIST_START = rf"\s*+\(\s*+(?:{BLOCK_COMMENT}\s*+){{0,4}}"
_QUOTED_SPECIFIER = r"""['"`]([^'"`\n]{1,500}+)['"`](?!\s*\+)"""


def _build_keyword_pattern(word: str) -> str:
    """Put the lookbehind after `word`, because the search is faster if each branch starts with a literal."""
    return rf"{word}(?<![\w$.]{word})"


# Groups: the specifier of `/// <reference>`, `from`, `import` and `require`, respectively.
# Comments and literals match without a group, so that imports inside them are skipped.
_IMPORT_OR_SKIPPED_TEXT = re.compile(
    "|".join(
        (
            r"""///\s*<reference\s+path=['"]([^'"\n]+)""",
            LINE_COMMENT,
            BLOCK_COMMENT,
            _REGEX_LITERAL,
            STRING_LITERAL,
            _build_template_pattern(3),
            rf"{_build_keyword_pattern('from')}\s*+(?!`){_QUOTED_SPECIFIER}",
            rf"{_build_keyword_pattern('import')}(?:{_ARGUMENT_LIST_START}|\s*+){_QUOTED_SPECIFIER}",
            rf"require(?:(?<![\w$.]require)|(?<=\.\.\.require))(?:\.resolve)?{_ARGUMENT_LIST_START}{_QUOTED_SPECIFIER}",
        )
    )
)
_SYMBOL_DEFINITION = re.compile(
    r"\n(?:(?:export |default |declare |abstract |async ){0,4}"
    r"(?:function\*?|class|interface|type|enum|const) "
    r"|(?:module\.)?exports\."
    r"|(?:\t| {2}| {4})(?:(?:public|private|protected|static|async) ){0,3}(?=\w+\(.{0,200}\{\n))"
    r"([\w$]+)"
)
_TEST_CALL = re.compile(r"\n[ \t]*+(?:Deno\.|t\.)?(?:it|test|describe|suite)[.(]")
_IMPLICIT_EXTENSIONS = (
    ".ts",
    ".tsx",
    ".js",
    ".jsx",
    ".d.ts",
    ".mjs",
    ".cjs",
    ".mts",
    ".cts",
    ".json",
    ".vue",
)
_SOURCE_EXTENSIONS_BY_OUTPUT = {
    "js": ("ts", "tsx", "d.ts"),
    "jsx": ("tsx",),
    "mjs": ("mts", "d.mts"),
    "cjs": ("cts", "d.cts"),
}
_BUILD_OUTPUT_PATH = re.compile(
    r"(?:\./)?(?:(?:dist|build|lib|out|esm|cjs|es|types)/)+(.*?)(?:\.d)?(?:\.[cm]?[jt]s)?"
)


def scan_source(text: str) -> FileScan:
    imports = (
        f"./{referenced}" if referenced else source or imported or required
        for referenced, source, imported, required in _IMPORT_OR_SKIPPED_TEXT.findall(text)
    )
    padded_text = "\n" + text  # `_TEST_CALL` and `_SYMBOL_DEFINITION` match a line start as a newline.
    return FileScan(
        deduplicate_strings(specifier for specifier in imports if specifier and "${" not in specifier),
        _TEST_CALL.search(padded_text) is not None,
        build_search_terms(_SYMBOL_DEFINITION.findall(padded_text)),
    )


def create_resolver(file_index: FileIndex) -> JavaScriptImportResolver:
    return JavaScriptImportResolver(file_index)


class JavaScriptImportResolver:
    def __init__(self, file_index: FileIndex) -> None:
        self._file_index = file_index
        self._resolution_cache: dict[tuple[str, str], str | ExternalImport] = {}
        self._aliases_by_directory: dict[str, list[PathAliases]] = {}

    def resolve_imports(self, path: str, file_scan: FileScan) -> Iterator[str | ExternalImport]:
        directory = get_parent_directory(path)
        for specifier in file_scan.imports:
            if (directory, specifier) not in self._resolution_cache:
                resolved_path = next(
                    filter(None, self._iterate_candidates(directory, specifier.partition("?")[0])), None
                )
                self._resolution_cache[directory, specifier] = resolved_path or ExternalImport(specifier)
            yield self._resolution_cache[directory, specifier]

    def _iterate_candidates(self, directory: str, specifier: str) -> Iterator[str | None]:
        if specifier.partition("/")[0] in (".", ".."):
            base_path = join_path(directory, specifier)
            yield None if specifier.endswith((".", "/")) else self._resolve_file(base_path)
            yield self._resolve_entry_point(base_path, ".")
            return
        if directory not in self._aliases_by_directory:
            self._aliases_by_directory[directory] = load_path_aliases(self._file_index, directory)
        for aliases in self._aliases_by_directory[directory]:
            for base_path in aliases.iterate_candidate_paths(specifier):
                yield self._resolve_file(base_path) or self._resolve_entry_point(base_path, ".")
        package_directories = [
            ancestor
            for ancestor in list_search_directories(directory)
            if join_path(ancestor, "package.json") in self._file_index.hashes_by_path
        ]
        if specifier.startswith("#"):
            for package_directory in package_directories[:1]:
                yield self._resolve_mapped_subpath(
                    package_directory, get_table(self._read_manifest(package_directory), "imports"), specifier
                )
            return
        parts = specifier.split("/")
        name_length = 2 if specifier.startswith("@") else 1
        if (
            dependency_directory := self._find_package_directory(
                "/".join(parts[:name_length]), package_directories
            )
        ) is not None:
            yield self._resolve_entry_point(dependency_directory, "/".join([".", *parts[name_length:]]))

    def _resolve_file(self, base_path: str) -> str | None:
        stem, _, extension = base_path.rpartition(".")
        source_paths = (
            f"{stem}.{source_extension}"
            for source_extension in _SOURCE_EXTENSIONS_BY_OUTPUT.get(extension, ())
        )
        files = self._file_index.hashes_by_path
        if base_path in files:
            return base_path
        return next(
            (
                path
                for path in (*source_paths, *(base_path + suffix for suffix in _IMPLICIT_EXTENSIONS))
                if path in files
            ),
            None,
        )

    def _resolve_entry_point(self, package_directory: str, subpath: str) -> str | None:
        """Return the source file that `package_directory` exports as `subpath`, or None."""
        manifest = self._read_manifest(package_directory)
        exports = manifest.get("exports")
        if not any(key.startswith(".") for key in get_table(exports)):
            exports = {".": exports}
        fields = ("source", "module", "main", "types") if subpath == "." else ()
        declared_targets = [target for field in fields for target in extract_strings(manifest.get(field))]
        default_targets = [subpath, f"src/{subpath}"] if manifest else [subpath]
        return self._resolve_mapped_subpath(
            package_directory, get_table(exports), subpath
        ) or self._resolve_first_target(package_directory, declared_targets + default_targets)

    def _resolve_mapped_subpath(
        self, package_directory: str, mapping: dict[str, Any], subpath: str
    ) -> str | None:
        return self._resolve_first_target(package_directory, expand_path_mapping(mapping, subpath))

    def _resolve_first_target(self, package_directory: str, targets: list[str]) -> str | None:
        """Return the first existing target. Build outputs are rarely committed, so try their sources too."""
        source_targets = [
            f"src/{match[1]}" for target in targets if (match := _BUILD_OUTPUT_PATH.fullmatch(target))
        ]
        for target in targets + source_targets:
            base_path = join_path(package_directory, target)
            if resolved_path := (
                base_path != package_directory and self._resolve_file(base_path)
            ) or self._resolve_file(join_path(base_path, "index")):
                return resolved_path
        return None

    def _find_package_directory(self, name: str, package_directories: list[str]) -> str | None:
        """Return the directory of package `name`, imported from `package_directories` (nearest first)."""
        for package_directory in package_directories:
            manifest = self._read_manifest(package_directory)
            if manifest.get("name") == name:
                return package_directory
            for field in ("dependencies", "devDependencies"):
                protocol, _, path = str(get_table(manifest, field).get(name)).partition(":")
                if protocol in ("file", "link", "portal"):
                    return join_path(package_directory, path)
        return find_nearest_path(
            self._workspace_directories_by_name.get(name, ()),
            f"{package_directories[0]}/" if package_directories else "",
        )

    def _read_manifest(self, package_directory: str) -> dict[str, Any]:
        return get_table(
            self._file_index.parse_manifest(join_path(package_directory, "package.json"), parse_jsonc)
        )

    @cached_property
    def _workspace_directories_by_name(self) -> dict[str, list[str]]:
        """The directories of the workspace packages, keyed by package name."""
        package_directories = list(map(get_parent_directory, self._file_index.list_manifests("package.json")))
        workspace_settings = [
            (package_directory, self._read_manifest(package_directory).get("workspaces"))
            for package_directory in package_directories
        ]
        for file in self._file_index.list_manifests("pnpm-workspace.yaml", "lerna.json"):
            parse = parse_jsonc if file.endswith(".json") else parse_yaml
            workspace_settings.append(
                (get_parent_directory(file), self._file_index.parse_manifest(file, parse))
            )
        patterns = [
            join_path(root, pattern)
            for root, setting in workspace_settings
            for pattern in extract_strings(get_table(setting).get("packages", setting))
        ]
        directories_by_name: dict[str, list[str]] = {}
        for package_directory in package_directories:
            if any(_is_workspace_member(package_directory, pattern) for pattern in patterns):
                directories_by_name.setdefault(
                    str(self._read_manifest(package_directory).get("name")), []
                ).append(package_directory)
        return directories_by_name


def _is_workspace_member(package_directory: str, pattern: str) -> bool:
    has_matching_depth = "**" in pattern or package_directory.count("/") == pattern.count("/")
    return has_matching_depth and fnmatchcase(package_directory, pattern.replace("**/", "*"))
