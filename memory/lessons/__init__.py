"""Lessons: what runs record about failures, fixes and the user's notes, without a model."""

from loomwork.memory.lessons.models import Lesson, LessonKind
from loomwork.memory.lessons.store import LessonStore

__all__ = ["Lesson", "LessonKind", "LessonStore"]
