"""Lessons are redacted, deduplicated and bounded, and their text stays inside one quoted line."""

import json
from contextlib import closing
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loomwork.memory.database.store import SqliteStore
from loomwork.memory.lessons import Lesson, LessonKind, LessonStore
from loomwork.memory.lessons.store import MAX_LESSONS_PER_KIND
from loomwork.workers.base.errors import InvalidRequestError

REJECTION = Lesson(LessonKind.REJECTION, "it breaks test_total", "shop", "coupons", paths=("cart.py",))


@pytest.fixture
def lesson_store(tmp_path):
    with closing(SqliteStore(tmp_path / "store.db")) as store:
        yield LessonStore(store)


def test_duplicate_keeps_id_and_paths_and_counts_occurrence(lesson_store):
    first_lesson = lesson_store.record_lesson(REJECTION)
    lesson_store.record_lesson(replace(REJECTION, paths=("tax.py",)))
    (lesson,) = lesson_store.list_lessons()
    assert (lesson.id, lesson.paths, lesson.occurrence_count) == (first_lesson.id, ("tax.py", "cart.py"), 2)


def test_list_lessons_filters_by_kind_goal_and_task(lesson_store):
    for fields in ({}, {"task": "refunds"}, {"goal": "blog"}, {"kind": LessonKind.FAILED_APPROACH}):
        lesson_store.record_lesson(replace(REJECTION, **fields))

    def list_ids(**filters):
        return [lesson.id for lesson in lesson_store.list_lessons(**filters)]

    assert list_ids(goal="shop") == ["l4", "l2", "l1"]
    assert list_ids(goal="shop", task="coupons", kind=LessonKind.REJECTION) == ["l1"]


def test_oldest_lessons_of_same_kind_are_evicted(lesson_store):
    note = lesson_store.record_lesson(Lesson(LessonKind.USER_NOTE, "Use cents"))
    for number in range(MAX_LESSONS_PER_KIND + 1):
        lesson_store.record_lesson(replace(REJECTION, task=str(number)))
    *rejections, oldest_lesson = lesson_store.list_lessons()
    assert (len(rejections), rejections[-1].task, oldest_lesson) == (MAX_LESSONS_PER_KIND, "1", note)


def test_secret_is_redacted_in_every_field_before_truncation(lesson_store, monkeypatch):
    secret = "zq81-not-a-real-value-0a1b2c3d"
    monkeypatch.setenv("SHOP_API_KEY", secret)
    texts = dict.fromkeys(("title", "question", "fix_diff"), secret)
    names = dict.fromkeys(("paths", "tests", "fix_paths"), (secret,))
    lesson_store.record_lesson(Lesson(LessonKind.USER_NOTE, f"{'x' * 390} {secret}", **texts, **names))
    assert "zq81" not in repr(lesson_store.list_lessons())


def test_text_cannot_leave_its_line_or_quotation(lesson_store):
    @settings(max_examples=50)
    @given(st.text() | st.text('"\\\n\r\u2028# a'))
    def check_text(text):
        lesson = lesson_store.record_lesson(Lesson(LessonKind.FAILED_APPROACH, text, paths=(f"a{text}b",)))
        assert len(str(lesson).splitlines()) == 1
        assert json.loads(str(lesson).partition("Tried without success: ")[2]) == lesson.text

    check_text()


def test_deleting_unknown_lesson_is_refused(lesson_store):
    lesson_store.delete_lesson(lesson_id := lesson_store.record_lesson(REJECTION).id)
    with pytest.raises(InvalidRequestError, match="no lesson 'l1'"):
        lesson_store.delete_lesson(lesson_id)
