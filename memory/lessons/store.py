"""Stores lessons in the project's database: redacted, truncated, deduplicated and bounded in number."""

import hashlib
import json
import os
import time
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from loomwork.memory.lessons.models import LESSON_ID_PATTERN, LESSON_ID_PREFIX, Lesson, LessonKind
from loomwork.memory.text.formatting import truncate_text
from loomwork.memory.text.redaction import redact_secrets
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.base.serialization import get_field_values
from loomwork.workers.base.text import collapse_whitespace

if TYPE_CHECKING:
    from loomwork.memory.database.store import SqliteStore

MAX_LESSONS_PER_KIND = 200  # per kind, so that frequent rejections never evict the user's notes
_MAX_TEXT_LENGTH = 400
_MAX_NAME_LENGTH = 200  # of a title, a question, a path or a test name
_MAX_LIST_LENGTH = 20


class LessonStore:
    """The methods block, and are thread-safe."""

    def __init__(self, store: SqliteStore) -> None:
        self._store = store

    def record_lesson(self, lesson: Lesson) -> Lesson:
        """Store `lesson`, and return it with its id. It replaces a duplicate, and keeps its id and paths.

        Duplicates have the same kind, goal, task, and signature or else text. A flaky test and a
        reviewer's finding are duplicates across tasks.
        """
        lesson = self._sanitize_lesson(lesson)
        is_shared = lesson.kind in (LessonKind.FLAKY_TEST, LessonKind.REVIEW_FINDING)
        identity = (lesson.kind, lesson.signature or lesson.text, is_shared or (lesson.goal, lesson.task))
        key = hashlib.sha256(json.dumps(identity).encode()).hexdigest()
        with self._store.begin_write() as connection:
            if row := connection.execute("SELECT id, fields FROM lessons WHERE key = ?", (key,)).fetchone():
                duplicate = _parse_lesson(*row)
                lesson = replace(
                    lesson,
                    paths=tuple(dict.fromkeys(lesson.paths + duplicate.paths))[:_MAX_LIST_LENGTH],
                    occurrence_count=duplicate.occurrence_count + 1,
                )
            lesson = replace(lesson, updated_at=time.time())
            cursor = connection.execute(
                "REPLACE INTO lessons VALUES (?, ?, ?, ?, ?)",
                (row and row[0], key, lesson.kind, lesson.updated_at, _serialize_lesson(lesson)),
            )
            connection.execute(
                "DELETE FROM lessons WHERE id IN "
                "(SELECT id FROM lessons WHERE kind = ? ORDER BY updated DESC, id DESC LIMIT -1 OFFSET ?)",
                (lesson.kind, MAX_LESSONS_PER_KIND),
            )
        return replace(lesson, id=f"{LESSON_ID_PREFIX}{cursor.lastrowid}")

    def update_lesson(self, lesson: Lesson) -> None:
        """Overwrite the fields of the stored lesson with `lesson.id`, without counting an occurrence."""
        with self._store.begin_write() as connection:
            connection.execute(
                "UPDATE lessons SET fields = ? WHERE id = ?",
                (_serialize_lesson(self._sanitize_lesson(lesson)), _parse_number(lesson.id)),
            )

    def list_lessons(
        self, *, kind: LessonKind | None = None, goal: str | None = None, task: str | None = None
    ) -> list[Lesson]:
        """Return the lessons that match every given filter, most recent first."""
        with self._store.begin_read() as connection:
            rows = connection.execute(
                "SELECT id, fields FROM lessons WHERE (?1 IS NULL OR kind = ?1) "
                "AND (?2 IS NULL OR json_extract(fields, '$.goal') = ?2) "
                "AND (?3 IS NULL OR json_extract(fields, '$.task') = ?3) ORDER BY updated DESC, id DESC",
                (kind, goal, task),
            ).fetchall()
        return [_parse_lesson(*row) for row in rows]

    def delete_lesson(self, lesson_id: str) -> None:
        with self._store.begin_write() as connection:
            if not connection.execute(
                "DELETE FROM lessons WHERE id = ?", (_parse_number(lesson_id),)
            ).rowcount:
                raise InvalidRequestError(
                    f"There is no lesson {lesson_id!r}.", next_step="List the lessons to find its id."
                )

    def clean_text(self, text: str, max_length: int = _MAX_NAME_LENGTH) -> str:
        """Return `text` as it is stored. Redaction comes first, since it cannot find a truncated secret."""
        return truncate_text(collapse_whitespace(redact_secrets(text, self._redactor)), max_length)

    @cached_property
    def _redactor(self) -> SecretRedactor:
        return SecretRedactor(os.environ)

    def _sanitize_lesson(self, lesson: Lesson) -> Lesson:
        clean_text = self.clean_text

        def clean_names(names: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(map(clean_text, names[:_MAX_LIST_LENGTH]))

        return replace(
            lesson,
            text=clean_text(lesson.text, _MAX_TEXT_LENGTH),
            title=clean_text(lesson.title),
            question=clean_text(lesson.question),
            fix_diff=clean_text(lesson.fix_diff, _MAX_TEXT_LENGTH),
            paths=clean_names(lesson.paths),
            tests=clean_names(lesson.tests),
            fix_paths=clean_names(lesson.fix_paths),
        )


def _serialize_lesson(lesson: Lesson) -> str:
    return json.dumps(get_field_values(lesson))


@lru_cache(maxsize=2 * MAX_LESSONS_PER_KIND * len(LessonKind))  # each briefing lists all lessons
def _parse_lesson(number: int, fields_json: str) -> Lesson:
    fields = json.loads(fields_json)
    fields |= {name: tuple(value) for name, value in fields.items() if isinstance(value, list)}
    return Lesson(**fields | {"id": f"{LESSON_ID_PREFIX}{number}", "kind": LessonKind(fields["kind"])})


def _parse_number(lesson_id: str) -> int | None:
    match = LESSON_ID_PATTERN.fullmatch(lesson_id)
    return int(match[1]) if match else None
