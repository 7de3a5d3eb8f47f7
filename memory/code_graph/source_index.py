"""An incrementally updated index of a repository's files and their imports."""

import math
from collections.abc import Callable, Mapping

from loomwork.memory.code_graph.blob_cache import BlobCache, decode_source
from loomwork.memory.code_graph.languages import (
    detect_graph_language,
    get_language_family,
    is_first_party,
    load_language_module,
)
from loomwork.memory.code_graph.languages.base import ExternalImport, ImportResolver
from loomwork.memory.code_graph.paths import get_basename, get_tested_module_name
from loomwork.memory.code_graph.scans import FileScan
from loomwork.workers.base.files import list_search_directories
from loomwork.workers.base.path_classification import is_test_path

_EMPTY_SCAN = FileScan()


class SourceIndex:
    """Implements `FileIndex`, which documents the members that import resolvers use."""

    def __init__(self, blob_cache: BlobCache) -> None:
        self._blob_cache = blob_cache
        self.hashes_by_path: dict[str, str] = {}
        self.paths_by_name: dict[str, set[str]] = {}
        self.paths_by_directory: dict[str, set[str]] = {}
        self.languages_by_path: dict[str, str] = {}  # Source files only.
        self.test_paths: set[str] = set()  # Includes test helpers and fixtures.
        self._scans_by_path: dict[str, FileScan] = {}
        self._parsed_manifests: dict[str, object] = {}
        self._resolvers_by_family: dict[str, ImportResolver] = {}
        self._imported_files_by_path: dict[str, frozenset[str]] = {}

    def apply_changes(
        self, changes: Mapping[str, str | None], *, timeout_seconds: float = math.inf
    ) -> list[str]:
        """Apply `changes` and return the paths whose hash changed.

        Files that are not scanned within `timeout_seconds` are indexed by path only.
        """
        changed_hashes_by_path = {
            path: content_hash
            for path, content_hash in changes.items()
            if content_hash != self.hashes_by_path.get(path)
        }
        invalidates_resolvers = False
        keys_by_path = {}
        for path, content_hash in changed_hashes_by_path.items():
            invalidates_resolvers |= (
                not content_hash or path not in self.hashes_by_path or path in self._parsed_manifests
            )
            self._parsed_manifests.pop(path, None)
            self._imported_files_by_path.pop(path, None)
            if not content_hash:
                self._remove_file(path)
            elif language := self._add_file(path, content_hash):
                keys_by_path[path] = f"{content_hash} {get_language_family(language)}"
        if keys_by_path:
            # Test files come last, so that a timeout leaves them unscanned first.
            ordered_keys = list(
                {keys_by_path[path]: None for path in sorted(keys_by_path, key=self.test_paths.__contains__)}
            )
            scans = self._blob_cache.load_scans(
                ordered_keys, active_file_count=len(self.languages_by_path), timeout_seconds=timeout_seconds
            )
            for path, key in keys_by_path.items():
                old_scan, new_scan = self.get_scan(path), scans.get(key, _EMPTY_SCAN)
                invalidates_resolvers |= old_scan.package != new_scan.package
                invalidates_resolvers |= list(old_scan.declarations) != list(new_scan.declarations)
                self._scans_by_path[path] = new_scan
        if invalidates_resolvers:
            self._resolvers_by_family, self._imported_files_by_path = {}, {}
        return list(changed_hashes_by_path)

    def get_scan(self, path: str) -> FileScan:
        return self._scans_by_path.get(path, _EMPTY_SCAN)

    def resolve_imports(self, path: str) -> set[str | ExternalImport]:
        if not (language := self.languages_by_path.get(path)):
            return set()
        if (family := get_language_family(language)) not in self._resolvers_by_family:
            self._resolvers_by_family[family] = load_language_module(family).create_resolver(self)
        return set(self._resolvers_by_family[family].resolve_imports(path, self.get_scan(path))) - {path}

    def get_imported_files(self, path: str) -> frozenset[str]:
        if path not in self._imported_files_by_path:
            self._imported_files_by_path[path] = frozenset(
                target for target in self.resolve_imports(path) if isinstance(target, str)
            )
        return self._imported_files_by_path[path]

    def is_test(self, path: str) -> bool:
        """Return whether `path` contains runnable tests, as opposed to helpers or fixtures."""
        if path not in self.test_paths:
            return path.endswith(".rs") and self.get_scan(path).has_tests
        name = get_basename(path)
        has_test_name = (
            ".test." in name or ".spec." in name or get_tested_module_name(name) != name.partition(".")[0]
        )
        return has_test_name or self.get_scan(path).has_tests

    def read_file(self, path: str) -> bytes:
        return next(self._blob_cache.read_blobs([self.hashes_by_path[path]]))[1]

    def list_manifests(self, *names: str) -> list[str]:
        return sorted(
            path for name in names for path in self.paths_by_name.get(name, ()) if is_first_party(path)
        )

    def parse_manifest(self, path: str, parse: Callable[[str], object]) -> object:
        if path in self.hashes_by_path and path not in self._parsed_manifests:
            # Manifests with the same name are usually requested next, so read them all in one git call.
            paths = [
                manifest_path
                for manifest_path in {path, *self.list_manifests(get_basename(path))}
                if manifest_path not in self._parsed_manifests
            ]
            contents = dict(
                self._blob_cache.read_blobs({self.hashes_by_path[manifest_path] for manifest_path in paths})
            )
            for manifest_path in paths:
                try:
                    self._parsed_manifests[manifest_path] = parse(
                        decode_source(contents[self.hashes_by_path[manifest_path]]) or ""
                    )
                except ValueError, RecursionError:
                    self._parsed_manifests[manifest_path] = None
        return self._parsed_manifests.get(path)

    def _add_file(self, path: str, content_hash: str) -> str | None:
        directory, _, name = path.rpartition("/")
        self.hashes_by_path[path] = content_hash
        self.paths_by_name.setdefault(name, set()).add(path)
        if language := detect_graph_language(path):
            self.languages_by_path[path] = language
            for ancestor in (
                () if directory in self.paths_by_directory else list_search_directories(directory)
            ):
                self.paths_by_directory.setdefault(ancestor, set())
            self.paths_by_directory[directory].add(path)
            if is_test_path(path):
                self.test_paths.add(path)
        return language

    def _remove_file(self, path: str) -> None:
        directory, _, name = path.rpartition("/")
        del self.hashes_by_path[path]
        self.paths_by_name[name].discard(path)
        if self.languages_by_path.pop(path, None):
            self.paths_by_directory[directory].discard(path)
            self.test_paths.discard(path)
            self._scans_by_path.pop(path, None)
