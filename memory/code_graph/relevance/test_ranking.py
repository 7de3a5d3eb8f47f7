"""Ranks the test files that a task should extend."""

import heapq
from collections.abc import Mapping

from loomwork.memory.code_graph.paths import get_module_name, get_tested_module_name
from loomwork.memory.code_graph.reachability import compute_path_affinity, find_tested_files
from loomwork.memory.code_graph.relevance.file_ranking import select_top_paths
from loomwork.memory.code_graph.relevance.history import CommitHistory
from loomwork.memory.code_graph.relevance.term_index import FileTermIndex, extract_path_terms
from loomwork.memory.code_graph.relevance.terms import IDENTIFIER, QueryTerms
from loomwork.memory.code_graph.source_index import SourceIndex

_MIN_RELATIVE_SCORE = 0.15
# These limits bound the cost of a query, regardless of the repository's size.
_MAX_CANDIDATES = 400
_MAX_TEST_CANDIDATES = 12


class RelevantTestRanker:
    def __init__(self, source_index: SourceIndex, history: CommitHistory) -> None:
        self._source_index = source_index
        self._history = history
        self._paths: set[str] = set()
        self._path_terms = FileTermIndex()
        # Entries of these mappings are never removed, so they can be stale.
        self._files_by_module: dict[str, set[str]] = {}
        self._tests_by_module: dict[str, set[str]] = {}
        self._tests_by_import: dict[str, set[str]] = {}  # by each word of an import

    def add_source_file(self, path: str) -> None:
        self._files_by_module.setdefault(get_module_name(path), set()).add(path)

    def add_test(self, path: str) -> None:
        self._paths.add(path)
        self._path_terms.set_file(path, extract_path_terms(path.rpartition(".")[0]))
        self._tests_by_module.setdefault(get_tested_module_name(path), set()).add(path)
        imports = " ".join(self._source_index.get_scan(path).imports).replace("-", "_")
        for word in set(IDENTIFIER.findall(imports)):
            self._tests_by_import.setdefault(word, set()).add(path)

    def remove_test(self, path: str) -> None:
        self._paths.discard(path)
        self._path_terms.set_file(path, None)

    def rank_tests(self, query: QueryTerms, source_files: Mapping[str, float], limit: int) -> list[str]:
        """Rank tests by `query`, and by their relation to `source_files`, which maps to probabilities."""
        path_scores = self._path_terms.score_files(query)
        relation_scores: dict[str, float] = {}
        for path, probability in source_files.items():
            for test, score in self._score_related_tests(path, path_scores).items():
                relation_scores[test] = relation_scores.get(test, 0) + score * probability
        scores: dict[str, float] = {}
        for signal in (
            path_scores,
            relation_scores,
            self._history.score_co_changes(source_files),
            self._history.score_similar_commits(query),
        ):
            test_scores = {path: score for path, score in signal.items() if path in self._paths}
            max_score = max(test_scores.values(), default=0) or 1
            for path, score in test_scores.items():
                scores[path] = scores.get(path, 0) + score / max_score
        tests = select_top_paths(scores, limit)
        return [path for path in tests if scores[path] >= _MIN_RELATIVE_SCORE * scores[tests[0]]]

    def _score_related_tests(self, path: str, scores: dict[str, float]) -> dict[str, float]:
        source_index, name = self._source_index, get_module_name(path)
        name_matches = self._tests_by_module.get(name, set())
        import_matches = self._tests_by_import.get(name.replace("-", "_"), set())
        if len(import_matches) > _MAX_CANDIDATES:
            import_matches = import_matches & scores.keys()
        if len(name_matches) > _MAX_CANDIDATES:
            name_matches = name_matches & scores.keys()
        candidates = heapq.nlargest(
            _MAX_TEST_CANDIDATES,
            (test for test in name_matches | import_matches if test in source_index.test_paths),
            key=lambda test: (
                test in name_matches,
                scores.get(test, 0),
                compute_path_affinity(test, path),
                test,
            ),
        )
        same_name_files = self._files_by_module.get(name, set())
        same_name_files = same_name_files if len(same_name_files) <= _MAX_TEST_CANDIDATES else set()
        relation_scores = {}
        for test in candidates:
            imports_path = path in source_index.get_imported_files(test)
            if test in name_matches and (
                imports_path or path in find_tested_files(source_index, test, same_name_files)
            ):
                relation_scores[test] = 1.5
            elif imports_path:
                relation_scores[test] = 0.6
        return relation_scores
