"""Converts tasks, commit subjects and source code to comparable search terms."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise

from loomwork.memory.code_graph.scans import EXACT_MATCH_PREFIX
from loomwork.memory.text.stemming import extract_stems

IDENTIFIER = re.compile(r"[^\W\d]\w*")
PAIR_SEPARATOR = "_"  # joins two adjacent stems, so that "retry limit" matches `retryLimit`
_GOAL_WEIGHT = 0.2
# These limits bound the cost of a query, regardless of the length of the task.
MAX_TEXT_LENGTH = 8000
_MAX_TERMS = 120
_MAX_IDENTIFIER_LENGTH = 80

type QueryTerms = dict[str, float]  # term -> weight


def build_query_terms(task: str, goal: str) -> QueryTerms:
    """Return the first terms of `task`, and with a lower weight those of `goal`."""
    terms = dict.fromkeys(_list_prose_terms(task)[:_MAX_TERMS], 1.0)
    return dict.fromkeys(_list_prose_terms(goal)[: _MAX_TERMS // 3], _GOAL_WEIGHT) | terms


def extract_subject_terms(subject: str) -> list[str]:
    return list(dict.fromkeys(_add_pairs(extract_stems(subject[:200]))))


def count_source_terms(source: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for identifier, count in Counter(IDENTIFIER.findall(source)).items():
        for term in _split_identifier(identifier):
            counts[term] = counts.get(term, 0) + count
    return counts


def _list_prose_terms(text: str) -> list[str]:
    terms: list[str] = []
    for line in text[:MAX_TEXT_LENGTH].splitlines():
        terms += _add_pairs(extract_stems(line))
        terms += (
            EXACT_MATCH_PREFIX + name
            for name in IDENTIFIER.findall(line)
            if not name.isalpha() or not name.islower()
        )
    return list(dict.fromkeys(terms))


@lru_cache(maxsize=2**16)
def _split_identifier(identifier: str) -> Iterable[str]:
    return _add_pairs(extract_stems(identifier)) if len(identifier) <= _MAX_IDENTIFIER_LENGTH else ()


def _add_pairs(stems: list[str]) -> list[str]:
    return [*stems, *map(PAIR_SEPARATOR.join, pairwise(stems))]
