"""Scores lessons for a task: those about the files that it will change, or about the way it has failed."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field
from functools import lru_cache

from loomwork.memory.code_graph.paths import get_basename, get_tested_module_name
from loomwork.memory.lessons.models import Lesson, LessonKind
from loomwork.memory.text.stemming import extract_stems
from loomwork.workers.base.path_classification import is_source_path

_MIN_RELEVANCE = 0.15
_SAME_FAILURE_RELEVANCE, _WORDING_RELEVANCE, _GENERAL_RELEVANCE = 2.0, 0.5, 0.3
_MIN_TITLE_SIMILARITY = 0.6
_USER_NOTE_WEIGHT, _UNFIXED_REJECTION_WEIGHT = 2.0, 0.5
_FLAKY_TEST_LIFETIME_SECONDS = 30 * 86_400  # after it was last observed


@dataclass(frozen=True)
class LessonQuery:
    title: str
    text: str  # the task's whole text
    time: float
    path_probabilities: Mapping[str, float] = field(default_factory=dict)  # that the task changes each path
    failing_tests: Set[str] = frozenset()
    failure_signatures: Set[str] = frozenset()


def score_lessons(lessons: Iterable[Lesson], query: LessonQuery) -> dict[Lesson, float]:
    """Return the relevant lessons. Of those with the same content, return the first with the best score."""
    task_stems = frozenset(extract_stems(query.text))
    best_by_content: dict[tuple[LessonKind, str], tuple[Lesson, float]] = {}
    for lesson in lessons:
        if (relevance := _compute_relevance(lesson, query, task_stems)) < _MIN_RELEVANCE:
            continue
        content, score = (
            (lesson.kind, lesson.signature or lesson.text),
            relevance * _get_weight(lesson, query),
        )
        if score > best_by_content.get(content, (lesson, 0))[1]:
            best_by_content[content] = lesson, score
    return dict(best_by_content.values())


def compute_similarity(first_text: str, second_text: str) -> float:
    """Return the Jaccard index of the texts' word stems, or 0 if they share fewer than two."""
    first_stems, second_stems = _get_stems(first_text), _get_stems(second_text)
    common_count = len(first_stems & second_stems)
    return common_count / len(first_stems | second_stems) if common_count > 1 else 0.0


def _compute_relevance(lesson: Lesson, query: LessonQuery, task_stems: Set[str]) -> float:
    if lesson.signature in query.failure_signatures or not query.failing_tests.isdisjoint(lesson.tests):
        return _SAME_FAILURE_RELEVANCE
    # The wording also matches a file that is not in the task's tree, since its branch is not merged yet.
    has_similar_wording = compute_similarity(lesson.title, query.title) >= _MIN_TITLE_SIMILARITY or any(
        _is_file_named(path, query.text, task_stems) for path in lesson.paths
    )
    return max(
        min(1.0, sum(query.path_probabilities.get(path, 0.0) for path in lesson.paths)),
        _WORDING_RELEVANCE * has_similar_wording,
        _GENERAL_RELEVANCE * lesson.is_general,
    )


def _is_file_named(path: str, task_text: str, task_stems: Set[str]) -> bool:
    module_stems = _get_module_stems(path)
    return module_stems <= task_stems if module_stems else "." in path and get_basename(path) in task_text


def _get_weight(lesson: Lesson, query: LessonQuery) -> float:
    match lesson.kind:
        case LessonKind.USER_NOTE:
            return _USER_NOTE_WEIGHT
        case LessonKind.REVIEW_FINDING:
            return float(lesson.occurrence_count > 1)
        case LessonKind.FLAKY_TEST:
            return float(query.time - lesson.updated_at < _FLAKY_TEST_LIFETIME_SECONDS)
        case LessonKind.REJECTION if not lesson.fix_commit:
            return _UNFIXED_REJECTION_WEIGHT
    return 1.0


@lru_cache(maxsize=2**12)
def _get_stems(text: str) -> frozenset[str]:
    return frozenset(extract_stems(text))


@lru_cache(maxsize=2**14)
def _get_module_stems(path: str) -> frozenset[str]:
    return _get_stems(get_tested_module_name(path)) if is_source_path(path) else frozenset()
