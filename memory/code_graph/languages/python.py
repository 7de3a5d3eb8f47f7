"""Python imports: relative imports, flat and src layouts, namespace packages, and monorepos."""

import re
import sys
from collections.abc import Iterator
from functools import cached_property

from loomwork.memory.code_graph.languages.base import ExternalImport, FileIndex
from loomwork.memory.code_graph.languages.token_patterns import STRING_LITERAL, build_triple_quoted_pattern
from loomwork.memory.code_graph.manifests import extract_strings, get_table, parse_toml
from loomwork.memory.code_graph.paths import get_basename, get_parent_directory, join_path
from loomwork.memory.code_graph.scans import FileScan, build_search_terms, deduplicate_strings
from loomwork.workers.base.files import list_search_directories
from loomwork.workers.base.path_classification import is_test_path

_COMMENT_OR_STRING = re.compile(
    "|".join(
        (
            r"#[^\n]*+",
            build_triple_quoted_pattern('"'),
            build_triple_quoted_pattern("'"),
            STRING_LITERAL,
            r"\\\n",
        )
    )
)
# Groups: function or class name, the module after `from`, the names after `import`.
_DEFINITION_OR_IMPORT = re.compile(
    r"""[\n;:][ \t]*+(?:
        (?:async[ ]+)?(?:def|class)[ ]+(\w+)
        | (?:lazy[ ]+)?(?:from\b([\w. \t]{1,300}?))?\bimport\b[ \t]*+(\([\w\s,]*+|[^\n;]*+)
    )""",
    re.VERBOSE,
)
_MODULE_SUFFIXES = ("/__init__.py", ".py", "/__init__.pyi", ".pyi")

# A directory and the name of the package that it provides. The name is "" for a `sys.path` entry.
type ImportRoot = tuple[str, str]


def scan_source(text: str) -> FileScan:
    """Encode `import module` as `module`, and `from module import name` as `module:name`."""
    imports, names = [], []
    for defined, source, imported in _DEFINITION_OR_IMPORT.findall("\n" + _COMMENT_OR_STRING.sub(" ", text)):
        if defined:
            names.append(defined)
            continue
        prefix = "".join(source.split()) + ":" if source else ""
        imports += [prefix + item.split()[0] for item in imported.lstrip("(").split(",") if item.strip()]
    return FileScan(
        deduplicate_strings(imports),
        any(name.startswith("test") for name in names),
        build_search_terms(names),
    )


def create_resolver(file_index: FileIndex) -> PythonImportResolver:
    return PythonImportResolver(file_index)


class PythonImportResolver:
    def __init__(self, file_index: FileIndex) -> None:
        self._file_index = file_index
        self._roots_cache: dict[tuple[str, str], tuple[ImportRoot, ...]] = {}
        self._resolution_cache: dict[tuple[tuple[ImportRoot, ...], str], str | ExternalImport] = {}

    def resolve_imports(self, path: str, file_scan: FileScan) -> Iterator[str | ExternalImport]:
        directory = get_parent_directory(path)
        for specifier in file_scan.imports:
            if specifier[0] == ".":
                yield self._resolve_relative_import(directory, specifier)
                continue
            top_level_name = specifier.partition(":")[0].partition(".")[0]
            if (roots := self._roots_cache.get((directory, top_level_name))) is None:
                roots = self._roots_cache[directory, top_level_name] = self._find_import_roots(
                    top_level_name, directory
                )
            yield self._resolution_cache.get((roots, specifier)) or self._resolution_cache.setdefault(
                (roots, specifier), self._resolve_absolute_import(roots, specifier)
            )

    def _resolve_relative_import(self, directory: str, specifier: str) -> str | ExternalImport:
        module, _, name = specifier.partition(":")
        dot_count = len(module) - len(module.lstrip("."))
        base_path = join_path(
            directory, "../" * (dot_count - 1) + (module[dot_count:].replace(".", "/") or ".")
        )
        return self._find_module_file(base_path, name) or ExternalImport(module)

    def _resolve_absolute_import(self, roots: tuple[ImportRoot, ...], specifier: str) -> str | ExternalImport:
        module, _, name = specifier.partition(":")
        for root_directory, package in roots:
            if not package or f"{module}.".startswith(f"{package}."):
                relative_path = module.removeprefix(package).lstrip(".").replace(".", "/")
                if file := self._find_module_file(join_path(root_directory, relative_path), name):
                    return file
        return ExternalImport(module)

    def _find_module_file(self, base_path: str, name: str) -> str | None:
        for module in (join_path(base_path, name), base_path) if name else (base_path,):
            for suffix in _MODULE_SUFFIXES:
                if (file := (module + suffix).lstrip("/")) in self._file_index.hashes_by_path:
                    return file
        return None

    def _find_import_roots(self, top_level_name: str, directory: str) -> tuple[ImportRoot, ...]:
        """Return the roots that provide `top_level_name` to code in `directory`, most likely first."""
        # Running a script or a test can add its ancestor directories to `sys.path`, unless they are packages.
        non_packages = [
            ancestor
            for ancestor in list_search_directories(directory)
            if not ancestor or not self._is_package(ancestor)
        ]
        roots = [(root, "") for ancestor in non_packages for root in (ancestor, join_path(ancestor, "src"))]
        if top_level_name in sys.stdlib_module_names:
            # Only a project root can shadow the standard library. Other directories may not be on `sys.path`.
            roots = [root for root in roots if root in self._declared_roots or root == ("", "")]
        else:
            roots += [*self._declared_roots, *self._top_level_packages.get(top_level_name, ())]
        return tuple(root for root in dict.fromkeys(roots) if self._has_module(root, top_level_name))

    def _has_module(self, root: ImportRoot, top_level_name: str) -> bool:
        directory, package = root
        if package:
            return package.partition(".")[0] == top_level_name
        base_path = join_path(directory, top_level_name)
        return (
            base_path in self._file_index.paths_by_directory
            or f"{base_path}.py" in self._file_index.hashes_by_path
            or f"{base_path}.pyi" in self._file_index.hashes_by_path
        )

    def _is_package(self, directory: str) -> bool:
        return f"{directory}/__init__.py" in self._file_index.hashes_by_path

    @cached_property
    def _declared_roots(self) -> dict[ImportRoot, None]:
        """The import roots of the repository's projects, as an ordered set."""
        roots: list[ImportRoot] = []
        for manifest in self._file_index.list_manifests("pyproject.toml", "setup.py", "setup.cfg"):
            if is_test_path(manifest):
                continue
            settings = (
                self._file_index.parse_manifest(manifest, parse_toml) if manifest.endswith(".toml") else {}
            )
            project_roots = (*_iterate_configured_roots(get_table(settings, "tool")), (".", ""), ("src", ""))
            roots += [
                (join_path(get_parent_directory(manifest), directory), package)
                for directory, package in project_roots
            ]
        return dict.fromkeys(roots)

    @cached_property
    def _top_level_packages(self) -> dict[str, list[ImportRoot]]:
        """The roots of uniquely named top-level packages, including undeclared ones, as in `lib/`."""
        roots_by_name: dict[str, list[ImportRoot]] = {}
        for directory in map(get_parent_directory, self._file_index.paths_by_name.get("__init__.py", ())):
            if directory and not self._is_package(get_parent_directory(directory)):
                roots_by_name.setdefault(get_basename(directory), []).append(
                    (get_parent_directory(directory), "")
                )
        return {
            name: roots
            for name, roots in roots_by_name.items()
            if len(roots) == 1
            and not is_test_path(f"{roots[0][0]}/")
            and not any(map(self._is_package, list_search_directories(roots[0][0])))
        }


def _iterate_configured_roots(tool_table: object) -> Iterator[ImportRoot]:
    for package, directory in get_table(tool_table, "setuptools", "package-dir").items():
        yield str(directory), package
    for build in (
        get_table(tool_table, "hatch", "build"),
        get_table(tool_table, "hatch", "build", "targets", "wheel"),
    ):
        for directory, package in get_table(build, "sources").items():
            yield directory or ".", str(package).replace("/", ".")
    for section, key in (
        ("setuptools.packages.find", "where"),
        ("pytest.ini_options", "pythonpath"),
        ("pytest", "pythonpath"),
        ("maturin", "python-source"),
    ):
        for directory in extract_strings(get_table(tool_table, *section.split(".")).get(key)):
            yield directory, ""
