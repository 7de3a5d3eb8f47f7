"""The code graph's operations, one per public method. Implementation modules are imported lazily."""

import os
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from loomwork.memory.code_graph.models import (
    CodeGraphSummary,
    ExportList,
    FanoutReport,
    FileDependencyCounts,
    FileList,
    ImportList,
    RelatedTestList,
    RelevantFiles,
)
from loomwork.memory.files.git_state import GitStateReader
from loomwork.memory.limits import Limit, validate_limit
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.serialization import alias
from loomwork.workers.git.client import Git

if TYPE_CHECKING:
    from loomwork.memory.code_graph.relevance.finder import RelevantFileFinder
    from loomwork.memory.code_graph.source_index import SourceIndex
    from loomwork.memory.code_graph.views import WorktreeView

FileParameter = Annotated[str, "File path, relative to the repository root"]
DirectoryFilter = Annotated[str, "Only include files in this directory", alias("under")]
_RELATIVE_PATH_HINT = "Pass a path relative to the repository root."


class CodeGraph:
    """The code graph of one worktree. It is thread-safe, and each call rescans only the changed files."""

    def __init__(self, cache_directory: Path, worktree: Path, *, is_monitored: bool = True) -> None:
        """`worktree` is the root of a checkout. All worktrees of a project can share `cache_directory`.

        With `is_monitored`, repeated queries use file system events instead of `git status` where possible.
        """
        self._cache_directory = cache_directory
        self._root = worktree
        self._is_monitored = is_monitored
        self._worktree_lock, self._commit_lock = threading.Lock(), threading.Lock()
        self._worktree_view: WorktreeView | None = None
        self._file_finder: RelevantFileFinder | None = None

    def list_imports(self, file: FileParameter, *, limit: Limit = 100) -> ImportList:
        """List a file's imports: repository files first, then external modules."""
        with self._lock_source_index(limit) as source_index:
            imports = source_index.resolve_imports(self._resolve_source_file(source_index, file))
        files = sorted(target for target in imports if isinstance(target, str))[:limit]
        external_modules = sorted(target.name for target in imports if not isinstance(target, str))
        return ImportList(tuple(files), tuple(external_modules[: limit - len(files)]), len(imports))

    def list_dependants(
        self,
        file: FileParameter,
        *,
        is_transitive: Annotated[
            bool, "Include transitive dependants, nearest first", alias("indirect")
        ] = False,
        limit: Limit = 50,
    ) -> FileList:
        """List the files that import a file."""
        from loomwork.memory.code_graph import reachability

        with self._lock_source_index(limit) as source_index:
            path = self._resolve_file(source_index, file)
            if is_transitive:
                distances = reachability.compute_distances(
                    [path], reachability.build_dependants_map(source_index).get
                )
                del distances[path]
            else:
                distances = {
                    dependant: 1
                    for dependant in source_index.languages_by_path
                    if path in source_index.get_imported_files(dependant)
                }
            ranked_paths = sorted(
                distances,
                key=lambda dependant: (distances[dependant], dependant in source_index.test_paths, dependant),
            )
        return FileList(tuple(ranked_paths[:limit]), len(ranked_paths))

    def list_exports(self, file: FileParameter, *, limit: Limit = 100) -> ExportList:
        """List a file's exported symbols, with their kinds and line numbers."""
        from loomwork.memory.code_graph.exports import list_file_exports

        with self._lock_source_index(limit) as source_index:
            path = self._resolve_source_file(source_index, file)
            content = source_index.read_file(path)
        exports = list_file_exports(path, content)
        return ExportList(tuple(exports[:limit]), len(exports))

    def tests(self, file: FileParameter, *, limit: Limit = 20) -> RelatedTestList:
        """List the tests that are named after a file or import it transitively, most relevant first."""
        from loomwork.memory.code_graph import reachability

        with self._lock_source_index(limit) as source_index:
            related_tests = reachability.find_related_tests(
                source_index, self._resolve_file(source_index, file)
            )
        return RelatedTestList(tuple(related_tests[:limit]), len(related_tests))

    def list_untested_files(
        self,
        *,
        directory: DirectoryFilter = "",
        is_direct_only: Annotated[
            bool, "Include files that tests import only transitively", alias("directly")
        ] = False,
        limit: Limit = 50,
    ) -> FileList:
        """List the files that no test reaches, sorted by descending number of dependants."""
        from loomwork.memory.code_graph import reachability

        with self._lock_source_index(limit) as source_index:
            prefix = self._resolve_directory_prefix(source_index, directory)
            dependants_by_path = reachability.build_dependants_map(source_index)
            untested_paths = [
                path
                for path in reachability.find_untested_files(source_index, is_direct_only=is_direct_only)
                if path.startswith(prefix)
            ]
        untested_paths.sort(key=lambda path: (-len(dependants_by_path.get(path, ())), path))
        return FileList(tuple(untested_paths[:limit]), len(untested_paths))

    def rank_by_fanout(
        self,
        *,
        metric: Annotated[
            Literal["dependants", "imports"], "The count to rank by", alias("by")
        ] = "dependants",
        directory: DirectoryFilter = "",
        limit: Limit = 20,
    ) -> FanoutReport:
        """List the files with the most dependants, where a change has the widest impact."""
        from loomwork.memory.code_graph import reachability

        def get_count(row: FileDependencyCounts) -> int:
            return {"dependants": row.dependant_count, "imports": row.import_count}[metric]

        with self._lock_source_index(limit) as source_index:
            prefix = self._resolve_directory_prefix(source_index, directory)
            dependants_by_path = reachability.build_dependants_map(source_index)
            rows = [
                FileDependencyCounts(
                    path, len(dependants_by_path.get(path, ())), len(source_index.get_imported_files(path))
                )
                for path in source_index.languages_by_path
                if path.startswith(prefix)
            ]
        rows = sorted(filter(get_count, rows), key=lambda row: (-get_count(row), row.path))
        return FanoutReport(tuple(rows[:limit]), len(rows))

    def get_summary(self) -> CodeGraphSummary:
        """Count the code graph's files by language, and its imports, tests and untested files."""
        from loomwork.memory.code_graph import reachability

        with self._lock_source_index() as source_index:
            languages_by_path = source_index.languages_by_path
            return CodeGraphSummary(
                file_count=len(languages_by_path),
                file_counts_by_language=dict(Counter(sorted(languages_by_path.values())).most_common()),
                import_count=sum(len(source_index.get_imported_files(path)) for path in languages_by_path),
                test_count=sum(map(source_index.is_test, languages_by_path)),
                untested_file_count=len(reachability.find_untested_files(source_index, is_direct_only=False)),
                unreadable_file_count=sum(
                    not source_index.get_scan(path).is_readable for path in languages_by_path
                ),
            )

    def rebuild_graph(self) -> CodeGraphSummary:
        """Clear the cache and rebuild the code graph. Queries are up to date without this."""
        from loomwork.memory.code_graph.relevance.finder import CACHE_SUBDIRECTORIES
        from loomwork.memory.database.cache import clear_cache

        with self._worktree_lock, self._commit_lock:
            for name in ("", *CACHE_SUBDIRECTORIES):
                clear_cache(self._cache_directory / name)
            self._worktree_view = self._file_finder = None
        return self.get_summary()

    def search_files(
        self, text: Annotated[str, "Parts of a path or of a declared name"], *, limit: Limit = 50
    ) -> FileList:
        """List the files whose path or declared names contain each word of a text, ignoring case."""
        from loomwork.memory.text.stemming import stem_word

        stems = list(map(stem_word, text.split()))  # The index has only the stem of a one-word name.
        with self._lock_source_index(limit) as source_index:
            entries = [
                (path, f"{path} {source_index.get_scan(path).terms}".lower())
                for path in source_index.hashes_by_path
            ]
        for stem in stems:
            entries = [entry for entry in entries if stem in entry[1]]

        def compute_sort_key(path: str) -> tuple[int, int, str]:
            # A match in the file's name ranks first, and one in a declared name last.
            lowercase_path = path.lower()
            if not all(map(lowercase_path.__contains__, stems)):
                return 2, len(path), path
            return int(not all(map(os.path.basename(lowercase_path).__contains__, stems))), len(path), path

        ranked_paths = sorted((path for path, _ in entries), key=compute_sort_key)
        return FileList(tuple(ranked_paths[:limit]), len(ranked_paths))

    def find_relevant_files(
        self,
        text: Annotated[str, "The task description"],
        *,
        goal: Annotated[str, "The description of the goal that the task serves"] = "",
        commit: Annotated[str, "The commit to search"] = "HEAD",
        limit: Annotated[int, "Maximum number of files, and of tests"] = 8,
    ) -> RelevantFiles:
        """Find the files and tests that are most relevant to a task."""
        from loomwork.memory.code_graph.relevance.finder import RelevantFileFinder

        validate_limit(limit)
        with self._commit_lock:
            finder = self._file_finder or RelevantFileFinder(self._cache_directory, self._root)
            self._file_finder = None  # Discard the finder if its update raises partway through.
            finder.switch_commit((commit == "HEAD" and self.get_head_commit()) or commit)
            self._file_finder = finder
            return finder.find_relevant_files(text, goal, limit)

    def get_head_commit(self) -> str | None:
        return self._git_state.get_head_commit()

    @cached_property
    def _git_state(self) -> GitStateReader:
        return GitStateReader(Git(self._root))

    @contextmanager
    def _lock_source_index(self, limit: int = 1) -> Iterator[SourceIndex]:
        from loomwork.memory.code_graph.views import WorktreeView

        validate_limit(limit)
        with self._worktree_lock:
            view = self._worktree_view or WorktreeView(
                self._cache_directory, self._root, is_monitored=self._is_monitored
            )
            self._worktree_view = None  # Discard the view if its update raises partway through.
            source_index = view.refresh_index()
            self._worktree_view = view
            yield source_index

    def _normalize_path(self, raw_path: str) -> str:
        path = os.path.normpath(raw_path.replace("\0", ""))
        if os.path.isabs(path):
            path = os.path.relpath(os.path.realpath(path), self._root.resolve())
        return path

    def _resolve_file(self, source_index: SourceIndex, raw_path: str) -> str:
        for path in (
            self._normalize_path(raw_path),
            self._normalize_path(raw_path.strip().replace("\\", "/")),
        ):
            if path in source_index.hashes_by_path:
                return path
        suggestions = sorted(source_index.paths_by_name.get(os.path.basename(path), ()))[:5]
        raise InvalidRequestError(
            f"{raw_path[:200]!r} is not a file in {self._root}, or git ignores it.",
            next_step=f"Did you mean {' or '.join(suggestions)}?" if suggestions else _RELATIVE_PATH_HINT,
        )

    def _resolve_source_file(self, source_index: SourceIndex, raw_path: str) -> str:
        path = self._resolve_file(source_index, raw_path)
        if path not in source_index.languages_by_path:
            raise InvalidRequestError(
                f"{path} is not a source file that the code graph supports.",
                next_step="Pass a Python, JavaScript, TypeScript, Go, Rust or Java file of this project.",
            )
        if not source_index.get_scan(path).is_readable:
            raise InvalidRequestError(
                f"{path} cannot be read, is over 2 MiB, or is not UTF-8 text.",
                next_step="Check the file's permissions and size, and save the file as UTF-8.",
            )
        return path

    def _resolve_directory_prefix(self, source_index: SourceIndex, raw_path: str) -> str:
        """Return the path prefix of the files in the directory `raw_path`, which is "" for the root."""
        prefix = f"{self._normalize_path(raw_path)}/".removeprefix("./")
        if prefix and not any(path.startswith(prefix) for path in source_index.hashes_by_path):
            raise InvalidRequestError(
                f"{raw_path[:200]!r} is not a directory in {self._root}.", next_step=_RELATIVE_PATH_HINT
            )
        return prefix
