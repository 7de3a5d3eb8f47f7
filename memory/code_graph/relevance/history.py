"""Scores files by the commits that changed them: how recent, how similar to a task, and with which files."""

import heapq
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from loomwork.memory.code_graph.relevance.commit_log import CommitLog, CommitRecord
from loomwork.memory.code_graph.relevance.terms import QueryTerms
from loomwork.workers.git.client import GitCommandError

_HALF_LIFE_COUNT = 8  # a commit that is older than this many half-lives is ignored
_SIMILARITY_HALF_LIFE = 1000  # in commits, as are all ages here
_MAX_SIMILAR_COMMITS = 60
_MAX_COMMITS_PER_FILE = 60
_MAX_COMMITS_PER_TERM = 400


@dataclass
class _FileHistory:
    path: str  # follows renames
    commit_indexes: list[int] = field(default_factory=list)


class CommitHistory:
    """The commits that one commit contains. Moving to a descendant reads only the new ones."""

    def __init__(self, commit_log: CommitLog) -> None:
        self._commit_log = commit_log
        self._commit: str | None = None
        self._recency_scores: dict[int, dict[str, float]] = {}  # by half-life
        self._clear_commits()

    def switch_commit(self, commit: str) -> None:
        if commit == self._commit:
            return
        records = None
        with suppress(GitCommandError):  # the previous commit may have been pruned
            records = self._commit_log.read_descendants(self._commit, commit) if self._commit else None
        if records is None:
            self._clear_commits()
            records = self._commit_log.read_ancestors(commit)
        for record in records:
            self._add_commit(record)
        self._commit = commit
        self._recency_scores.clear()

    def score_recency(self, half_life: int) -> dict[str, float]:
        """Count each file's commits. A commit counts half as much after `half_life` later commits."""
        if half_life not in self._recency_scores:
            indexes = range(len(self._files_by_commit))[-_HALF_LIFE_COUNT * half_life :]
            weights = ((index, self._compute_decay(index, half_life)) for index in indexes)
            self._recency_scores[half_life] = self._distribute_weights(weights)
        return self._recency_scores[half_life]

    def score_similar_commits(self, query: QueryTerms) -> dict[str, float]:
        """Score the files of the commits whose subjects are most similar to `query`."""
        similarities: dict[int, float] = {}
        for term, weight in query.items():
            if indexes := self._commits_by_term.get(term):
                increment = weight * math.log(1 + len(self._files_by_commit) / len(indexes)) ** 2
                for index in indexes[-_MAX_COMMITS_PER_TERM:]:
                    similarities[index] = similarities.get(index, 0) + increment
        weights = (
            (
                index,
                similarity**2 / self._term_counts[index] * self._compute_decay(index, _SIMILARITY_HALF_LIFE),
            )
            for index, similarity in similarities.items()
        )
        return self._distribute_weights(
            heapq.nlargest(_MAX_SIMILAR_COMMITS, weights, key=lambda entry: entry[1])
        )

    def score_co_changes(self, weights_by_path: Mapping[str, float]) -> dict[str, float]:
        """Score the files that changed in the same commits as the weighted files."""
        scores: dict[str, float] = {}
        for path, weight in weights_by_path.items():
            indexes = self._files_by_path.get(path, _FileHistory(path)).commit_indexes[
                -_MAX_COMMITS_PER_FILE:
            ]
            path_scores = self._distribute_weights((index, weight / (len(indexes) + 2)) for index in indexes)
            for changed_path, score in path_scores.items():
                if changed_path != path:
                    scores[changed_path] = scores.get(changed_path, 0) + score
        return scores

    def _clear_commits(self) -> None:
        self._files_by_commit: list[list[_FileHistory]] = []  # oldest first
        self._term_counts: list[int] = []
        self._files_by_path: dict[str, _FileHistory] = {}
        self._commits_by_term: dict[str, list[int]] = {}

    def _add_commit(self, record: CommitRecord) -> None:
        for old_path, new_path in record.renames:
            if file_history := self._files_by_path.pop(old_path, None):
                file_history.path, self._files_by_path[new_path] = new_path, file_history
        if not record.paths:
            return
        index = len(self._files_by_commit)
        files = [self._files_by_path.setdefault(path, _FileHistory(path)) for path in record.paths]
        self._files_by_commit.append(files)
        self._term_counts.append(len(record.terms))
        for file_history in files:
            file_history.commit_indexes.append(index)
        for term in record.terms:
            self._commits_by_term.setdefault(term, []).append(index)

    def _compute_decay(self, index: int, half_life: int) -> float:
        return math.pow(0.5, (len(self._files_by_commit) - index) / half_life)

    def _distribute_weights(self, weights: Iterable[tuple[int, float]]) -> dict[str, float]:
        """Give each commit's weight to its files. A large commit says less about each of them."""
        scores: dict[str, float] = {}
        for index, weight in weights:
            files = self._files_by_commit[index]
            share = weight / math.sqrt(len(files))
            for file_history in files:
                scores[file_history.path] = scores.get(file_history.path, 0) + share
        return scores
