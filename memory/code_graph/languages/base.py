"""The interfaces between the source index and the language modules."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from loomwork.memory.code_graph.scans import FileScan


class ExternalImport(NamedTuple):
    """An import that does not resolve to a file in the repository."""

    name: str


class FileIndex(Protocol):
    """The repository's files, as an import resolver reads them. A resolver must not modify the mappings."""

    hashes_by_path: dict[str, str]  # The content hash of every file.
    paths_by_name: dict[str, set[str]]  # Base name -> paths.
    # Directory -> the source files directly in it. Its ancestor directories are also keys.
    paths_by_directory: dict[str, set[str]]

    def get_scan(self, path: str) -> FileScan:
        """Return the scan of `path`, or an empty scan if the file was not scanned."""

    def list_manifests(self, *names: str) -> list[str]:
        """Return the sorted paths of the first-party files whose base name is in `names`."""

    def parse_manifest(self, path: str, parse: Callable[[str], object]) -> object:
        """Return the cached result of `parse` for `path`, or None if the file is missing or invalid."""


class ImportResolver(Protocol):
    def resolve_imports(self, path: str, file_scan: FileScan) -> Iterator[str | ExternalImport]:
        """Yield a repository path or an `ExternalImport` for each dependency of the file at `path`."""


class LanguageModule(Protocol):
    """The functions that each language's module defines."""

    def scan_source(self, text: str) -> FileScan: ...

    def create_resolver(self, file_index: FileIndex) -> ImportResolver: ...
