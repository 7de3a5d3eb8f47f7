"""Rust imports: build each crate target's module tree from `mod` items, and resolve paths in it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from loomwork.memory.code_graph.languages.base import ExternalImport, FileIndex
from loomwork.memory.code_graph.languages.token_patterns import LINE_COMMENT
from loomwork.memory.code_graph.manifests import ensure_list, extract_strings, get_table, parse_toml
from loomwork.memory.code_graph.paths import (
    find_nearest_path,
    get_basename,
    get_parent_directory,
    join_path,
)
from loomwork.memory.code_graph.scans import FileScan, build_search_terms, deduplicate_strings
from loomwork.workers.base.files import list_search_directories

# `{}` is the pattern of a nested comment. `_BLOCK_COMMENT` matches comments nested up to 3 levels.
_BLOCK_COMMENT_TEMPLATE = r"/\*(?:[^*/]++|\*(?!/)|/(?!\*)|{})*+(?:\*/)?"
_BLOCK_COMMENT = _BLOCK_COMMENT_TEMPLATE.format(
    _BLOCK_COMMENT_TEMPLATE.format(_BLOCK_COMMENT_TEMPLATE.format("/"))
)
# Group 1 is a `#[path]` attribute, which is preserved. Group 2 is the `#` characters of a raw string.
_COMMENT_OR_STRING = re.compile(
    rf"""(\#\[path\s*=\s*"[^"\n]*+")|{LINE_COMMENT}|{_BLOCK_COMMENT}"""
    r"""|r(?<![^\Wbc]r)(\#{0,255}+)"[\s\S]*?(?:"\2|\Z)|"(?:[^"\\]++|\\[\s\S])*+"?|'(?:[^'\\]|\\.[^'\n]{0,9})'"""
)
_MODULE_SYNTAX_TOKEN = re.compile(
    r"""(?P<brace>[{}]) | \#\[path\s*=\s*"(?P<path_attribute>[^"\n]*+)"
    | \b(?: mod\s++(?:r\#)?(?P<module>\w++)\s*+(?P<delimiter>[;{])
        | (?:use|extern\s++crate)\s++(?P<tree>[\w\s:{},*\#$]++)
        | (?<!::)(?P<path>[a-z_]\w*+(?:::\w++)++) )""",
    re.VERBOSE,
)
# Group 1 is a path segment, brace or comma. An `as` alias and a raw identifier's `r#` are skipped.
_USE_TREE_TOKEN = re.compile(r"\bas\s++\w++|r#|(\w++|[{},])")
_ITEM_DEFINITION = re.compile(r"(?:fn|struct|enum|trait|type|macro_rules!) (\w+)")
_TEST_ATTRIBUTE_OR_MACRO = re.compile(r"#\[(?:\w+::)*(?:rs)?test\b|\n\w*test!")
_MAX_MODULE_DEPTH = 64
_MAX_MODULES_PER_PATH = 64


def scan_source(text: str) -> FileScan:
    """Encode a `use` as `scope|use|path`, and a path in other code as `scope||path`.

    `scope` is the enclosing inline module. A `mod` item is encoded as `scope|name|delimiter|path_attribute`,
    where `delimiter` is `{` or `;` and `path_attribute` is the value of its `#[path]` attribute.
    """
    code = _COMMENT_OR_STRING.sub(lambda match: match[1] or " ", text)
    imports, declarations = [], []
    scopes, path_attribute = [""], ""
    for token_match in _MODULE_SYNTAX_TOKEN.finditer(code):
        scope = scopes[-1]
        if token_match["brace"] == "{":
            scopes.append(scope)
        elif token_match["brace"]:
            del scopes[max(1, len(scopes) - 1) :]
        elif token_match["path"]:
            imports.append(f"{scope}||{token_match['path']}")
        elif token_match["tree"]:
            imports += [f"{scope}|use|{path}" for path in _flatten_use_tree(token_match["tree"])]
        elif token_match["module"]:
            declarations.append(
                f"{scope}|{token_match['module']}|{token_match['delimiter']}|{path_attribute}"
            )
            path_attribute = ""
            if token_match["delimiter"] == "{":
                scopes.append(
                    join_path(scope, token_match["module"]) if len(scopes) < _MAX_MODULE_DEPTH else scope
                )
        else:
            path_attribute = token_match["path_attribute"]
    names = _ITEM_DEFINITION.findall(code.partition("#[cfg(test)]\nmod tests {")[0])
    return FileScan(
        deduplicate_strings(imports),
        _TEST_ATTRIBUTE_OR_MACRO.search(code) is not None,
        build_search_terms(names),
        declarations=declarations,
    )


def _flatten_use_tree(tree: str) -> Iterator[str]:
    """Expand `a::{b, c::{self, d}}` to `a::b`, `a::c::self` and `a::c::d`."""
    path: list[str] = []
    prefix_lengths, has_pending_path = [0], False
    for token in (*filter(None, _USE_TREE_TOKEN.findall(tree)), ","):
        if token == "{":
            prefix_lengths.append(len(path))
        elif token in ",}":
            if has_pending_path:
                yield "::".join(path[:_MAX_MODULE_DEPTH])
            if token == "}" and len(prefix_lengths) > 1:
                prefix_lengths.pop()
            del path[prefix_lengths[-1] :]
            has_pending_path = False
        else:
            path.append(token)
            has_pending_path = True


@dataclass
class _RustModule:
    file: str
    parent: _RustModule | None = field(default=None, repr=False)
    # With `cfg` attributes, several modules can have the same name.
    children_by_name: dict[str, list[_RustModule]] = field(default_factory=dict)

    @property
    def root(self) -> _RustModule:
        return self.parent.root if self.parent else self


def create_resolver(file_index: FileIndex) -> RustImportResolver:
    return RustImportResolver(file_index)


class RustImportResolver:
    def __init__(self, file_index: FileIndex) -> None:
        self._file_index = file_index
        self._scopes_by_file: dict[str, dict[str, _RustModule]] = {}  # File -> inline module path -> module.
        self._loaded_crate_directories: set[str] = set()

    def resolve_imports(self, path: str, file_scan: FileScan) -> Iterator[str | ExternalImport]:
        crate_directories = (
            directory
            for directory in list_search_directories(get_parent_directory(path))
            if join_path(directory, "Cargo.toml") in self._file_index.hashes_by_path
        )
        crate_directory = next(crate_directories, "")
        self._load_crate(crate_directory)
        scopes = self._scopes_by_file.get(path) or self._build_module_tree(
            _RustModule(path), owns_directory=False
        )
        for module in scopes.values():
            yield from (child.file for children in module.children_by_name.values() for child in children)
        for scope, keyword, import_path in (
            encoded_import.split("|") for encoded_import in file_scan.imports
        ):
            first_segment, *segments = import_path.split("::")
            modules = self._resolve_first_segment(
                first_segment, scopes.get(scope, scopes[""]), crate_directory
            )
            for name in segments:
                if not (
                    submodules := [
                        submodule for module in modules for submodule in _resolve_segment(module, name)
                    ]
                ):
                    break
                modules = submodules[:_MAX_MODULES_PER_PATH]
            yield from (module.file for module in modules)
            if keyword and not modules and first_segment.islower() and first_segment != "super":
                yield ExternalImport(first_segment)

    def _resolve_first_segment(
        self, name: str, module: _RustModule, crate_directory: str
    ) -> list[_RustModule]:
        if name == "crate":
            return [module.root]
        if modules := _resolve_segment(module, name):
            return modules
        if (dependency_directory := self._find_dependency_directory(crate_directory, name)) is None:
            return []
        self._load_crate(dependency_directory)
        library = self._scopes_by_file.get(self._get_library_file(dependency_directory))
        return [library[""]] if library else []

    def _find_dependency_directory(self, crate_directory: str, name: str) -> str | None:
        """Return the directory of the crate that is `name` in `crate_directory`'s crate, or None."""
        directories = self._crate_directories_by_name.get(name, ())
        package_name = self._renamed_dependencies.get((crate_directory, name))
        return find_nearest_path(
            self._crate_directories_by_name.get(package_name, ()) if package_name else directories,
            f"{crate_directory}/",
        )

    def _load_crate(self, crate_directory: str) -> None:
        if crate_directory in self._loaded_crate_directories:
            return
        self._loaded_crate_directories.add(crate_directory)
        manifest = self._read_manifest(crate_directory)
        targets = (
            target
            for kind in ("bin", "test", "example", "bench")
            for target in ensure_list(manifest.get(kind))
        )
        declared_paths = [
            join_path(crate_directory, path)
            for target in targets
            for path in extract_strings(get_table(target).get("path"))
        ]
        default_paths = [join_path(crate_directory, "src/main.rs"), join_path(crate_directory, "build.rs")]
        for directory in (
            join_path(crate_directory, name) for name in ("src/bin", "tests", "examples", "benches")
        ):
            default_paths += sorted(
                file
                for file in self._file_index.paths_by_directory.get(directory, ())
                if file.endswith(".rs")
            )
            default_paths += sorted(
                file
                for file in self._file_index.paths_by_name.get("main.rs", ())
                if get_parent_directory(get_parent_directory(file)) == directory
            )
        for file in (self._get_library_file(crate_directory), *declared_paths, *default_paths):
            if file in self._file_index.hashes_by_path and file not in self._scopes_by_file:
                self._build_module_tree(_RustModule(file), owns_directory=True)

    def _build_module_tree(
        self, file_module: _RustModule, *, owns_directory: bool, depth: int = 0
    ) -> dict[str, _RustModule]:
        """If `owns_directory`, submodule files are in the file's own directory, as for `mod.rs`."""
        scopes = self._scopes_by_file[file_module.file] = {"": file_module}
        directory = get_parent_directory(file_module.file)
        module_directory = (
            directory
            if owns_directory or get_basename(file_module.file) == "mod.rs"
            else file_module.file.removesuffix(".rs")
        )
        for declaration in self._file_index.get_scan(file_module.file).declarations:
            scope, name, delimiter, path_attribute = declaration.split("|", 3)
            parent, scope_directory = (
                scopes.get(scope, file_module),
                join_path(module_directory, scope or "."),
            )
            if delimiter == "{":
                child = scopes.setdefault(join_path(scope, name), _RustModule(file_module.file, parent))
            else:
                default_paths = (
                    join_path(scope_directory, f"{name}.rs"),
                    join_path(scope_directory, f"{name}/mod.rs"),
                )
                files = (
                    (join_path(scope_directory if scope else directory, path_attribute),)
                    if path_attribute
                    else default_paths
                )
                if not (
                    file := next((file for file in files if file in self._file_index.hashes_by_path), None)
                ):
                    continue
                if file not in self._scopes_by_file and depth < _MAX_MODULE_DEPTH:
                    self._build_module_tree(
                        _RustModule(file, parent), owns_directory=bool(path_attribute), depth=depth + 1
                    )
                child = (
                    self._scopes_by_file[file][""]
                    if file in self._scopes_by_file
                    else _RustModule(file, parent)
                )
            parent.children_by_name.setdefault(name, []).append(child)
        return scopes

    def _read_manifest(self, crate_directory: str) -> dict[str, Any]:
        return get_table(
            self._file_index.parse_manifest(join_path(crate_directory, "Cargo.toml"), parse_toml)
        )

    def _get_library_file(self, crate_directory: str) -> str:
        return join_path(
            crate_directory,
            str(get_table(self._read_manifest(crate_directory), "lib").get("path", "src/lib.rs")),
        )

    @cached_property
    def _crate_directories_by_name(self) -> dict[str, list[str]]:
        directories_by_name: dict[str, list[str]] = {}
        for crate_directory in map(get_parent_directory, self._file_index.list_manifests("Cargo.toml")):
            for section in ("package", "lib"):
                for name in extract_strings(
                    get_table(self._read_manifest(crate_directory), section).get("name")
                ):
                    directories_by_name.setdefault(name.replace("-", "_"), []).append(crate_directory)
        return directories_by_name

    @cached_property
    def _renamed_dependencies(self) -> dict[tuple[str, str], str]:
        """Maps (crate directory, dependency name) to the package name, where Cargo.toml sets `package`."""
        return {
            (crate_directory, name.replace("-", "_")): package.replace("-", "_")
            for crate_directory in map(get_parent_directory, self._file_index.list_manifests("Cargo.toml"))
            for section in ("dependencies", "dev-dependencies")
            for name, dependency in get_table(self._read_manifest(crate_directory), section).items()
            for package in extract_strings(get_table(dependency).get("package"))
        }


def _resolve_segment(module: _RustModule, name: str) -> list[_RustModule]:
    if name == "super":
        return [module.parent] if module.parent else []
    return [module] if name == "self" else module.children_by_name.get(name, [])
