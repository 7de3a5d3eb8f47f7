"""Ranks source files with a log-linear model of several signals.

`python -m benchmarks.briefing --fit` estimates the weights. docs/benchmarks.md names their training set.
"""

import math
from collections.abc import Collection, Mapping
from pathlib import Path

from loomwork.memory.code_graph.blob_cache import BlobCache
from loomwork.memory.code_graph.paths import get_module_name, get_parent_directory
from loomwork.memory.code_graph.relevance.content_index import ContentIndex
from loomwork.memory.code_graph.relevance.history import CommitHistory
from loomwork.memory.code_graph.relevance.term_index import FileTermIndex, extract_path_terms
from loomwork.memory.code_graph.relevance.terms import QueryTerms
from loomwork.memory.code_graph.scans import EXACT_MATCH_PREFIX

type FileScores = Mapping[str, float]  # a file that is absent scores 0
type FileFeatures = dict[str, list[float]]  # by path, in the order of the weights

# Each signal has two weights: for its share of the best file's value, and for the logarithm of that share.
SIGNAL_WEIGHTS = {
    "content": (2.38, 0.29),
    "name": (0.88, 0.10),
    "directory": (0.29, 0.20),
    "definitions": (1.07, -0.05),
    "exact_definitions": (0.50, 0.09),
    "similar_commits": (0.19, 0.51),
    "last_commits": (0.91, 0.05),
    "recent_commits": (-0.40, 0.11),
    "older_commits": (-0.47, 0.08),
    "size": (0.28, -0.40),
    "co_changes": (0.00, 0.12),
    "siblings": (-0.35, 0.24),
}
_SHARE_RESOLUTION = 100  # shares below the inverse of this are treated alike
_MAX_CANDIDATES_PER_SIGNAL = 120
_SEED_COUNT = 5


class SourceFileRanker:
    def __init__(self, cache_directory: Path, blob_cache: BlobCache, history: CommitHistory) -> None:
        self.content_index = ContentIndex(cache_directory, blob_cache)
        self._history = history
        self._paths: set[str] = set()
        self._names, self._directories = FileTermIndex(), FileTermIndex()
        self._definitions, self._exact_definitions = FileTermIndex(), FileTermIndex()

    def set_file(self, path: str, content_hash: str | None, defined_terms: str) -> None:
        """Add or update the source file `path`, or remove it if `content_hash` is None."""
        (self._paths.add if content_hash else self._paths.discard)(path)
        self.content_index.set_file(path, content_hash)
        terms = defined_terms.split()
        for index, index_terms in (
            (self._names, extract_path_terms(get_module_name(path))),
            (self._directories, extract_path_terms(get_parent_directory(path))),
            (self._definitions, (term for term in terms if term[0] != EXACT_MATCH_PREFIX)),
            (self._exact_definitions, (term for term in terms if term[0] == EXACT_MATCH_PREFIX)),
        ):
            index.set_file(path, index_terms if content_hash else None)

    def rank_files(self, query: QueryTerms, limit: int) -> dict[str, float]:
        """Return the `limit` most probable files with their probabilities, most probable first."""
        return _select_probable_files(self.compute_features(query), limit)

    def find_matching_files(self, query: QueryTerms) -> set[str]:
        """Return the files whose content or name has a term of `query`."""
        return {*self.content_index.score_files(query), *self._names.score_files(query)}

    def compute_features(self, query: QueryTerms) -> FileFeatures:
        """Return the features of each file that some signal ranks highly."""
        history = self._history
        signals = [
            {path: score for path, score in scores.items() if path in self._paths}
            for scores in (
                self.content_index.score_files(query),
                self._names.score_files(query),
                self._directories.score_files(query),
                self._definitions.score_files(query),
                self._exact_definitions.score_files(query),
                history.score_similar_commits(query),
                *map(history.score_recency, (5, 50, 500)),
            )
        ]
        candidates = {
            path for scores in signals for path in select_top_paths(scores, _MAX_CANDIDATES_PER_SIGNAL)
        }
        features: FileFeatures = {path: [] for path in candidates}
        for scores in signals:
            _append_signal(features, scores)
        _append_signal(features, self.content_index.term_counts_by_path)
        # The remaining signals measure the relation to the files that rank highest so far.
        seeds = _select_probable_files(features, _SEED_COUNT)
        co_changes = history.score_co_changes(seeds)
        _append_signal(features, {path: co_changes[path] for path in candidates & co_changes.keys()})
        _append_signal(features, _score_siblings(seeds, candidates))
        return features


def select_top_paths(scores: FileScores, limit: int) -> list[str]:
    """Return the `limit` paths with the highest scores. Shorter paths come first among equal scores."""
    min_score = sorted(scores.values())[-limit] if len(scores) > limit else -math.inf
    # Stable sorts with built-in keys are several times faster than one selection with a tuple key.
    paths = sorted(path for path, score in scores.items() if score >= min_score)
    paths.sort(key=len)
    paths.sort(key=scores.__getitem__, reverse=True)
    return paths[:limit]


def _append_signal(features: FileFeatures, scores: FileScores) -> None:
    max_score = max(scores.values(), default=0) or 1
    for path, values in features.items():
        share = scores.get(path, 0) / max_score
        values += (share, math.log1p(share * _SHARE_RESOLUTION))


def _score_siblings(seeds: FileScores, candidates: Collection[str]) -> dict[str, float]:
    weights: dict[str, float] = {}
    for path, probability in seeds.items():
        directory = get_parent_directory(path)
        weights[directory] = weights.get(directory, 0) + probability
    return {path: weights.get(get_parent_directory(path), 0) for path in candidates}


def _select_probable_files(features: FileFeatures, limit: int) -> dict[str, float]:
    weights = [weight for pair in SIGNAL_WEIGHTS.values() for weight in pair]
    odds = {path: math.exp(math.sumprod(values, weights[: len(values)])) for path, values in features.items()}
    total_odds = math.fsum(odds.values())
    return {path: odds[path] / total_odds for path in select_top_paths(odds, limit)}
