"""Which lessons are relevant to a task."""

from dataclasses import replace

import pytest

from loomwork.memory.lessons import Lesson, LessonKind
from loomwork.memory.lessons.selection import LessonQuery, score_lessons

LESSON = Lesson(
    LessonKind.REJECTION,
    "it breaks test_total",
    title="Add percentage coupons",
    paths=("shop/cart.py", "docs/prices.md"),
    tests=("test_total",),
    signature="abc",
    fix_commit="1234",
)
QUERY = LessonQuery("Add a footer", "Add a footer", 0.0)
RELATED_QUERY = replace(QUERY, path_probabilities={"shop/cart.py": 0.6})


@pytest.mark.parametrize(
    ("query_fields", "is_relevant"),
    [
        ({}, False),
        ({"path_probabilities": {"shop/cart.py": 0.02, "mail.py": 0.9}}, False),
        ({"path_probabilities": {"shop/cart.py": 0.6}}, True),
        ({"text": "Empty abandoned carts"}, True),
        ({"text": "Show prices in the footer"}, False),
        ({"text": "Update prices.md"}, True),
        ({"title": "Add percentage coupons again"}, True),
        ({"failing_tests": {"test_total", "test_tax"}}, True),
        ({"failure_signatures": {"abc"}}, True),
        ({"failing_tests": {"test_tax"}, "failure_signatures": {"xyz"}}, False),
    ],
)
def test_lesson_is_relevant_for_same_files_or_same_failure(query_fields, is_relevant):
    assert bool(score_lessons([LESSON], replace(QUERY, **query_fields))) is is_relevant


def test_user_note_ranks_above_fixed_and_unfixed_rejections():
    lessons = [
        replace(LESSON, kind=LessonKind.USER_NOTE),
        LESSON,
        replace(LESSON, signature="", fix_commit=""),
    ]
    note_score, fixed_score, unfixed_score = map(score_lessons(lessons, RELATED_QUERY).get, lessons)
    assert note_score > fixed_score > unfixed_score


def test_same_failure_of_several_tasks_is_listed_once_with_its_fix():
    assert list(score_lessons([replace(LESSON, task="b", fix_commit=""), LESSON], RELATED_QUERY)) == [LESSON]


def test_finding_is_relevant_only_after_it_recurs():
    finding = replace(LESSON, kind=LessonKind.REVIEW_FINDING)
    assert not score_lessons([finding], RELATED_QUERY)
    assert score_lessons([replace(finding, occurrence_count=2)], RELATED_QUERY)


def test_flaky_test_expires():
    flaky_test = replace(LESSON, kind=LessonKind.FLAKY_TEST)
    assert score_lessons([flaky_test], replace(RELATED_QUERY, time=29 * 86_400))
    assert not score_lessons([flaky_test], replace(RELATED_QUERY, time=31 * 86_400))
