"""In-memory inverted indexes of file names, directory names and defined identifiers."""

import math
from collections.abc import Iterable
from functools import lru_cache

from loomwork.memory.code_graph.relevance.terms import QueryTerms, extract_subject_terms

_MAX_FILES_PER_TERM = 2000  # a more common term hardly affects the order


class FileTermIndex:
    def __init__(self) -> None:
        self._paths_by_term: dict[str, set[str]] = {}
        self._terms_by_path: dict[str, tuple[str, ...]] = {}

    def set_file(self, path: str, terms: Iterable[str] | None) -> None:
        """Replace the terms of `path`. None removes the file."""
        for term in self._terms_by_path.pop(path, ()):
            self._paths_by_term[term].discard(path)
        if terms is not None:
            self._terms_by_path[path] = tuple(terms)
            for term in self._terms_by_path[path]:
                self._paths_by_term.setdefault(term, set()).add(path)

    def score_files(self, query: QueryTerms) -> dict[str, float]:
        """Sum the inverse document frequencies of each file's terms in `query`, normalized by length."""
        scores: dict[str, float] = {}
        for term, weight in query.items():
            if 0 < len(paths := self._paths_by_term.get(term, ())) <= _MAX_FILES_PER_TERM:
                increment = weight * math.log(1 + len(self._terms_by_path) / len(paths))
                for path in paths:
                    scores[path] = scores.get(path, 0) + increment
        return {path: score / len(self._terms_by_path[path]) ** 0.25 for path, score in scores.items()}


@lru_cache(maxsize=2**12)
def extract_path_terms(text: str) -> tuple[str, ...]:
    return tuple(term for term in extract_subject_terms(text) if term not in ("test", "src"))
