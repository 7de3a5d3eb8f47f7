"""Records which facts and lessons each task was briefed with, and the task's outcome."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from enum import StrEnum

from loomwork.memory.database.fact_queries import get_global_store_path, read_fact_texts
from loomwork.memory.database.store import SqliteStore
from loomwork.memory.lessons import Lesson, LessonStore
from loomwork.memory.text.formatting import truncate_text
from loomwork.workers.base.serialization import alias

MAX_LOG_ROWS = 20_000
_MAX_LISTED_TASKS = 20
_MAX_LISTED_TEXT_LENGTH = 120
# The weight starts as if the item had helped once, and one success offsets this many other outcomes.
_SUCCESS_WEIGHT = 3


class BriefingOutcome(StrEnum):
    PENDING = "pending"
    LANDED = "landed"  # without a rejection after the briefing
    RETRIED = "retried"  # landed after a rejection
    FAILED = "failed"  # rejected, and not landed since


@dataclass(frozen=True)
class BriefedTask:
    goal: str
    task: str
    outcome: BriefingOutcome


@dataclass(frozen=True)
class BriefedItem:
    id: str  # of a fact or a lesson
    text: str
    task_counts: dict[BriefingOutcome, int] = field(metadata=alias("outcomes"))
    weight: float  # the factor on its relevance in later briefings
    tasks: tuple[BriefedTask, ...]  # the latest, newest first

    def __str__(self) -> str:
        counts = ", ".join(f"{count} {outcome}" for outcome, count in self.task_counts.items() if count)
        return f"{self.id} [{counts}] {truncate_text(self.text, _MAX_LISTED_TEXT_LENGTH)}"


def compute_weight(task_counts: Mapping[BriefingOutcome, int]) -> float:
    """Return a factor in (0, 1], which falls with each task that was rejected in spite of the item."""
    credit = _SUCCESS_WEIGHT * (1 + task_counts[BriefingOutcome.LANDED])
    return credit / (credit + task_counts[BriefingOutcome.RETRIED] / 2 + task_counts[BriefingOutcome.FAILED])


class BriefingLog:
    """An item counts once for a task, however many of its attempts receive the item. The methods block."""

    def __init__(self, store: SqliteStore) -> None:
        self._store = store

    def record_briefing(self, goal: str, task: str, item_ids: Iterable[str]) -> None:
        with self._store.begin_write() as connection:
            connection.executemany(
                "INSERT INTO briefed_items SELECT NULL, ?1, ?2, ?3, ?4 WHERE NOT EXISTS (SELECT 1 FROM "
                "briefed_items WHERE +item = ?1 AND goal = ?2 AND task = ?3 AND outcome IN (?4, ?5))",
                [(item, goal, task, BriefingOutcome.PENDING, BriefingOutcome.FAILED) for item in item_ids],
            )
            connection.execute(
                "DELETE FROM briefed_items WHERE id <= (SELECT max(id) FROM briefed_items) - ?",
                (MAX_LOG_ROWS,),
            )

    def record_landing(self, goal: str, task: str) -> None:
        self._replace_outcomes(
            goal,
            task,
            {
                BriefingOutcome.PENDING: BriefingOutcome.LANDED,
                BriefingOutcome.FAILED: BriefingOutcome.RETRIED,
            },
        )

    def record_failure(self, goal: str, task: str, *, revokes_landing: bool = False) -> None:
        outcomes = BriefingOutcome if revokes_landing else [BriefingOutcome.PENDING]
        self._replace_outcomes(goal, task, dict.fromkeys(outcomes, BriefingOutcome.FAILED))

    def get_weights(self, item_ids: Collection[str]) -> dict[str, float]:
        counts_by_item = {item: Counter[BriefingOutcome]() for item in item_ids}
        with self._store.begin_read() as connection:
            for item, outcome, count in connection.execute(
                "SELECT item, outcome, count(*) FROM briefed_items "
                "WHERE item IN (SELECT value FROM json_each(?)) GROUP BY item, outcome",
                (json.dumps(list(item_ids)),),
            ):
                counts_by_item[item][outcome] = count
        return {item: compute_weight(counts) for item, counts in counts_by_item.items()}

    def list_items(self, goal: str, task_ids: Collection[str]) -> list[BriefedItem]:
        """Return the items of `goal` that still exist, most often briefed first. Count only `task_ids`."""
        condition = "goal = ? AND task IN (SELECT value FROM json_each(?))"
        return self._select_items(condition, (goal, json.dumps(list(task_ids))), None)[0]

    def list_top_items(self, limit: int) -> tuple[list[BriefedItem], int]:
        """Return the `limit` most often briefed items that still exist, and the number of all such items."""
        return self._select_items("1", (), limit)

    def _select_items(
        self, condition: str, values: tuple[str, ...], limit: int | None
    ) -> tuple[list[BriefedItem], int]:
        with self._store.begin_read() as connection:
            rows = connection.execute(
                f"SELECT item FROM briefed_items WHERE {condition} "
                "GROUP BY item ORDER BY count(*) DESC, max(id) DESC",
                values,
            )
            if not (item_ids := [item for (item,) in rows]):
                return [], 0
            contents_by_item = self._read_contents(item_ids)
            item_ids = [item for item in item_ids if item in contents_by_item]
            tasks_by_item = {item: list[BriefedTask]() for item in item_ids[:limit]}
            for item, goal, task, outcome in connection.execute(
                f"SELECT item, goal, task, outcome FROM briefed_items WHERE {condition} "
                "AND item IN (SELECT value FROM json_each(?)) ORDER BY id DESC",
                (*values, json.dumps(list(tasks_by_item))),
            ):
                tasks_by_item[item].append(BriefedTask(goal, task, BriefingOutcome(outcome)))
        weights = self.get_weights(tasks_by_item)
        items = [
            BriefedItem(
                item,
                content if isinstance(content := contents_by_item[item], str) else content.description,
                dict.fromkeys(BriefingOutcome, 0) | Counter(task.outcome for task in tasks),
                round(weights[item], 2),
                tuple(tasks[:_MAX_LISTED_TASKS]),
            )
            for item, tasks in tasks_by_item.items()
        ]
        return items, len(item_ids)

    def _read_contents(self, item_ids: Collection[str]) -> dict[str, Lesson | str]:
        """Return each lesson, and the text of each fact among `item_ids`, by id."""
        texts_by_item = read_fact_texts(self._store, item_ids, is_global=False)
        if (global_path := get_global_store_path()).exists():
            with closing(SqliteStore(global_path)) as global_store:
                texts_by_item |= read_fact_texts(global_store, item_ids, is_global=True)
        return texts_by_item | {lesson.id: lesson for lesson in LessonStore(self._store).list_lessons()}

    def _replace_outcomes(
        self, goal: str, task: str, replacements: Mapping[BriefingOutcome, BriefingOutcome]
    ) -> None:
        with self._store.begin_write() as connection:
            connection.executemany(
                "UPDATE briefed_items SET outcome = ? WHERE goal = ? AND task = ? AND outcome = ?",
                [(new, goal, task, old) for old, new in replacements.items()],
            )
