"""Records in memory what a search for gains has tried without success, and recalls it for later attempts."""

from collections.abc import Sequence

from anyio.to_thread import run_sync

from loomwork.graders.gate.verdicts import RejectionKind
from loomwork.memory.lessons import Lesson, LessonKind, LessonStore
from loomwork.memory.text.formatting import truncate_text
from loomwork.orchestrator.journal.events import (
    AttemptEnded,
    CandidateLanded,
    CandidateRejected,
    JournalEntry,
)
from loomwork.orchestrator.journal.metric_events import is_search_task_id
from loomwork.orchestrator.journal.queries import GoalHistory
from loomwork.workers.git.repository import Repository

_MAX_REASON_LENGTH = 150


class FailedApproachLog:
    """An event subscriber that records a lesson for each rejected attempt of a search."""

    def __init__(
        self, lesson_store: LessonStore, repository: Repository, goal_name: str, history: GoalHistory
    ) -> None:
        self._lesson_store = lesson_store
        self._repository = repository
        self._goal_name = goal_name
        # The snapshot and the agent's explanation of each attempt that may still be graded.
        self._results_by_attempt = {
            (attempt.task, attempt.number): (attempt.ref, attempt.explanation or "")
            for attempts in history.attempts_by_task.values()
            for attempt in attempts
            if not attempt.verdict
        }

    async def handle_entries(self, entries: Sequence[JournalEntry]) -> None:
        for entry in entries:
            match event := entry.event:
                case AttemptEnded():
                    self._results_by_attempt[event.task, event.attempt] = event.snapshot, event.explanation
                case CandidateLanded():
                    self._results_by_attempt.pop((event.task, event.attempt), None)
                case CandidateRejected():
                    result = self._results_by_attempt.pop((event.task, event.attempt), None)
                    if result and is_search_task_id(event.task) and not event.rejection_kind.is_neutral:
                        await run_sync(self._record_failure, event, *result)

    async def list_lessons(self) -> list[Lesson]:
        """Return the goal's failed approaches, most recent first."""
        return await run_sync(
            lambda: self._lesson_store.list_lessons(kind=LessonKind.FAILED_APPROACH, goal=self._goal_name)
        )

    def _record_failure(self, event: CandidateRejected, revision: str, explanation: str) -> None:
        if event.rejection_kind is RejectionKind.NO_CHANGE or not (
            snapshot := self._repository.resolve_snapshot(revision)
        ):
            return
        text = truncate_text(event.reason, _MAX_REASON_LENGTH)  # the journal has redacted it
        changes = self._repository.list_changes(snapshot.parent.tree, snapshot.work.tree)
        self._lesson_store.record_lesson(
            Lesson(
                LessonKind.FAILED_APPROACH,
                f"{text}. The agent's explanation: {explanation}" if explanation else text,
                self._goal_name,
                event.task,
                commit=snapshot.work.commit,
                paths=tuple(change.path for change in changes),
                signature=snapshot.work.tree,
            )
        )
