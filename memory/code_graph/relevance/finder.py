"""Finds the source files, tests and changelog that a task is likely to change."""

import re
from pathlib import Path

from loomwork.memory.code_graph.blob_cache import BlobCache
from loomwork.memory.code_graph.languages import is_first_party
from loomwork.memory.code_graph.models import RelevantFiles
from loomwork.memory.code_graph.paths import get_basename, get_parent_directory
from loomwork.memory.code_graph.relevance.commit_log import CommitLog
from loomwork.memory.code_graph.relevance.file_ranking import SourceFileRanker
from loomwork.memory.code_graph.relevance.history import CommitHistory
from loomwork.memory.code_graph.relevance.terms import MAX_TEXT_LENGTH, build_query_terms
from loomwork.memory.code_graph.relevance.test_ranking import RelevantTestRanker
from loomwork.memory.code_graph.revisions import CommitTracker
from loomwork.memory.code_graph.source_index import SourceIndex
from loomwork.workers.base.files import list_search_directories
from loomwork.workers.base.path_classification import is_source_path, is_test_path
from loomwork.workers.git.client import Git

CACHE_SUBDIRECTORIES = ("contents", "commits")
# Approximate limit on each of scanning and indexing. Completed work is cached, so the next run resumes.
_INDEXING_TIMEOUT_SECONDS = 3.0
_PATH_LIKE_WORD = re.compile(r"[\w@.+/-]+")
_CHANGELOG_NAME = re.compile(
    r"(change-?log|changes|history|news|release.?notes)(\.(md|rst|txt|adoc))?", re.IGNORECASE
)
_MIN_PROBABILITY = 0.002
_MAX_GOAL_FILES = 3


class RelevantFileFinder:
    """Keeps its indexes at the commit of the latest query, and updates only what changed."""

    def __init__(self, cache_directory: Path, worktree: Path) -> None:
        git = Git(worktree)
        blob_cache = BlobCache(cache_directory, git)
        content_directory, commit_directory = (cache_directory / name for name in CACHE_SUBDIRECTORIES)
        self._commit_tracker = CommitTracker(git)
        self._source_index = SourceIndex(blob_cache)
        self._history = CommitHistory(CommitLog(commit_directory, git))
        self.file_ranker = SourceFileRanker(content_directory, blob_cache, self._history)
        self._test_ranker = RelevantTestRanker(self._source_index, self._history)
        self._changelogs: set[str] = set()

    def switch_commit(self, commit: str) -> None:
        changes = self._commit_tracker.switch_commit(commit)
        for path in self._source_index.apply_changes(changes, timeout_seconds=_INDEXING_TIMEOUT_SECONDS):
            self._update_file(path)
        self.file_ranker.content_index.index_pending_files(_INDEXING_TIMEOUT_SECONDS)
        assert self._commit_tracker.commit
        self._history.switch_commit(self._commit_tracker.commit)

    def find_relevant_files(self, task: str, goal: str, limit: int) -> RelevantFiles:
        query = build_query_terms(task, goal)
        task_paths, goal_paths = (self._find_mentioned_files(text[:MAX_TEXT_LENGTH]) for text in (task, goal))
        probabilities = self.file_ranker.rank_files(query, limit)
        probable_paths = [
            path for path, probability in probabilities.items() if probability >= _MIN_PROBABILITY
        ]
        # The goal's files concern every task, so they take the last positions.
        goal_paths = [path for path in goal_paths if path not in (*task_paths, *probable_paths[: limit // 2])]
        files = _merge_paths(task_paths, probable_paths, goal_paths, limit, are_tests=False)
        weights = {path: 1.0 if path in task_paths else probabilities.get(path, 0.0) for path in files}
        ranked_tests = self._test_ranker.rank_tests(query, weights, limit)
        tests = _merge_paths(task_paths, ranked_tests, goal_paths, limit, are_tests=True)
        # History and the goal alone rank the same files first for every task, which predicts nothing.
        matching_paths = self.file_ranker.find_matching_files(build_query_terms(task, ""))
        change_probabilities = dict.fromkeys(task_paths, 1.0) | {
            path: round(probabilities[path], 3)
            for path in probable_paths
            if path in matching_paths and path not in task_paths
        }
        return RelevantFiles(
            files, tests, self._find_changelog(files[0] if files else ""), change_probabilities
        )

    def _update_file(self, path: str) -> None:
        source_index = self._source_index
        content_hash = source_index.hashes_by_path.get(path)
        if _CHANGELOG_NAME.fullmatch(get_basename(path)):
            (self._changelogs.add if content_hash else self._changelogs.discard)(path)
        if not (is_source_path(path) and is_first_party(path)):
            return
        if not is_test_path(path):
            self.file_ranker.set_file(path, content_hash, source_index.get_scan(path).terms)
            self._test_ranker.add_source_file(path)
        elif content_hash and (path not in source_index.languages_by_path or source_index.is_test(path)):
            self._test_ranker.add_test(path)
        else:
            self._test_ranker.remove_test(path)

    def _find_changelog(self, path: str) -> str | None:
        """Return the changelog in the nearest directory above `path`, or in that directory's docs."""
        for directory in list_search_directories(get_parent_directory(path)):
            directories = {directory, *(f"{directory}/{name}".lstrip("/") for name in ("doc", "docs"))}
            if matches := [match for match in self._changelogs if get_parent_directory(match) in directories]:
                recency = self._history.score_recency(500)
                return max(sorted(matches), key=lambda match: recency.get(match, 0))
        return None

    def _find_mentioned_files(self, text: str) -> list[str]:
        """Return the files of any type whose path, or a suffix shared by at most two paths, is in `text`."""
        paths = []
        for mention in dict.fromkeys(
            token.rstrip(".").removeprefix("./") for token in _PATH_LIKE_WORD.findall(text)
        ):
            # A path contains a dot or a slash, or is a name such as `Makefile` or `Dockerfile`.
            if "." not in mention and "/" not in mention and not mention.endswith("file"):
                continue
            if mention in self._source_index.hashes_by_path:
                paths.append(mention)
                continue
            matches = [
                path
                for path in self._source_index.paths_by_name.get(get_basename(mention), ())
                if path.endswith(f"/{mention}")
            ]
            paths += sorted(matches) if len(matches) <= 2 else []
        return paths


def _merge_paths(
    task_paths: list[str], ranked_paths: list[str], goal_paths: list[str], limit: int, *, are_tests: bool
) -> tuple[str, ...]:
    """Return at most `limit` paths: those that the task names, ranked ones, and those that the goal names."""
    first_paths, last_paths = (
        [path for path in paths if is_test_path(path) == are_tests] for paths in (task_paths, goal_paths)
    )
    last_paths = last_paths[: min(_MAX_GOAL_FILES, limit // 2)]
    middle_paths = [path for path in ranked_paths if path not in (*first_paths, *last_paths)]
    free_count = max(0, limit - len(first_paths) - len(last_paths))
    return tuple(dict.fromkeys([*first_paths, *middle_paths[:free_count], *last_paths]))[:limit]
