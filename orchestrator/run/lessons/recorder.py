"""Records lessons from a run's events: rejections and their fixes, flaky tests, findings and notes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from anyio.to_thread import run_sync

from loomwork.graders.gate.verdicts import RejectionKind
from loomwork.memory.briefing_log import BriefingLog
from loomwork.memory.database.store import SqliteStore
from loomwork.memory.lessons import Lesson, LessonKind, LessonStore
from loomwork.memory.lessons.selection import compute_similarity
from loomwork.memory.text.rules import has_quantified_artifact
from loomwork.orchestrator.goals.models import Task
from loomwork.orchestrator.journal import events
from loomwork.orchestrator.journal.events import CommandAction, JournalEntry, TaskStatus
from loomwork.orchestrator.journal.queries import GoalHistory, read_attempt_ref
from loomwork.orchestrator.run.lessons import extraction
from loomwork.orchestrator.run.prompts.task_files import TaskFileFinder
from loomwork.workers.base.errors import LoomworkError
from loomwork.workers.git.repository import Repository

_NOTE_ACTIONS = (CommandAction.REJECT, CommandAction.RETRY, CommandAction.ANSWER)
_MIN_FINDING_SIMILARITY = 0.5
_MAX_FLAKY_TESTS = 10  # per landing
_MAX_PREDICTED_PATHS = 2


class LessonRecorder:
    """An event subscriber. It also logs the outcome of each task for the items in its briefings."""

    def __init__(
        self,
        store: SqliteStore,
        repository: Repository,
        goal_name: str,
        history: GoalHistory,
        file_finder: TaskFileFinder,
    ) -> None:
        self.warnings: set[str] = set()
        self._store = store
        self._lesson_store = LessonStore(store)
        self._briefing_log = BriefingLog(store)
        self._repository = repository
        self._goal_name = goal_name
        self._file_finder = file_finder
        self._titles_by_task: dict[str, str] = {}
        self._requests_by_task = {
            task_id: review.request.text
            for task_id, review in history.user_reviews_by_task.items()
            if review.request
        }

    async def handle_entries(self, entries: Sequence[JournalEntry]) -> None:
        # The transition that rejects a change also requests its approval. Such a change may be right.
        waiting_attempts = {
            (event.task, event.attempt)
            for entry in entries
            if isinstance(event := entry.event, events.InputRequested)
        }
        for entry in entries:
            event = entry.event
            if (
                isinstance(event, events.CandidateRejected)
                and (event.task, event.attempt) in waiting_attempts
            ):
                continue
            try:
                await self._handle_event(event)
            except LoomworkError as error:  # a lesson is only a hint, so its loss must not stop the run
                self.warnings.add(f"A lesson could not be recorded: {error.problem}")

    async def _handle_event(self, event: events.JournalEvent) -> None:
        record_failure = partial(self._briefing_log.record_failure, self._goal_name)
        match event:
            case events.TaskAdded(task_id, title=title):
                self._titles_by_task[task_id] = title
            case events.InputRequested(task_id, text=text):
                self._requests_by_task[task_id] = text
            case events.TaskChanged(task_id, TaskStatus.FAILED):
                await run_sync(record_failure, task_id)
            case events.LandingRemoved(task_id, replay_index=None):
                await run_sync(partial(record_failure, task_id, revokes_landing=True))
            case events.CandidateRejected(task_id, attempt, kind) if attempt and not kind.is_neutral:
                await run_sync(record_failure, task_id)
                # An empty change's evidence is the agent's output, and a change without a gain has no fix.
                if kind not in (RejectionKind.NO_CHANGE, RejectionKind.NO_GAIN):
                    await self._record_rejection(event)
            case events.CandidateLanded():
                await run_sync(self._record_landing, event)
            case events.QueryAnswered("reviewer", str(task_id), False, comments):
                lesson = await self._create_lesson(LessonKind.REVIEW_FINDING, task_id, "")
                for finding in extraction.split_findings(comments):
                    await run_sync(self._record_finding, replace(lesson, text=finding))
            case events.CommandApplied(action=action, refusal=None, is_forwarded=False):
                if event.text and action in _NOTE_ACTIONS:
                    await self._record_note(event)

    async def _create_lesson(
        self, kind: LessonKind, task_id: str, text: str, attempt: int | None = None
    ) -> Lesson:
        """Return a lesson whose evidence is the snapshot of `attempt`, or of the task's latest attempt."""
        lesson = Lesson(kind, text, self._goal_name, task_id, self._titles_by_task.get(task_id, task_id))
        ref = await self._store.run_query(
            partial(read_attempt_ref, goal=self._goal_name, task_id=task_id, number=attempt)
        )
        if not ref or not (snapshot := await run_sync(self._repository.resolve_snapshot, ref)):
            return lesson
        paths = await self._file_finder.list_changed_paths(snapshot)
        return replace(lesson, commit=snapshot.work.commit, paths=tuple(paths))

    async def _record_rejection(self, event: events.CandidateRejected) -> None:
        text, signature = extraction.describe_rejection(event)
        lesson = await self._create_lesson(LessonKind.REJECTION, event.task, text, event.attempt)
        lesson = replace(lesson, tests=event.failing_tests, fault=event.rejection_kind, signature=signature)
        await run_sync(self._lesson_store.record_lesson, lesson)

    async def _record_note(self, event: events.CommandApplied) -> None:
        lesson = await self._create_lesson(LessonKind.USER_NOTE, event.task, event.text)
        if event.action is CommandAction.ANSWER:
            lesson = replace(lesson, question=self._requests_by_task.get(event.task, ""))
        if not lesson.paths:  # an agent may ask before it changes anything
            task = Task(event.task, lesson.title, details=f"{lesson.question}\n{lesson.text}")
            probabilities = await self._file_finder.predict_changes(task, "HEAD")
            lesson = replace(lesson, paths=tuple(probabilities)[:_MAX_PREDICTED_PATHS])
        await run_sync(
            self._lesson_store.record_lesson, replace(lesson, is_general=has_quantified_artifact(event.text))
        )

    def _record_finding(self, finding: Lesson) -> None:
        """Count `finding` as an occurrence of the most similar one, unless that is from the same task."""
        earlier_findings = self._lesson_store.list_lessons(kind=LessonKind.REVIEW_FINDING)
        similarities = {
            lesson: float(lesson.text == finding.text) or compute_similarity(lesson.text, finding.text)
            for lesson in earlier_findings
        }
        closest = max(similarities, key=similarities.__getitem__, default=None)
        if closest and similarities[closest] >= _MIN_FINDING_SIMILARITY:
            if (closest.goal, closest.task) == (finding.goal, finding.task):
                return
            # A finding that recurs in unrelated files is about the project, and not about those files.
            is_general = closest.is_general or set(closest.paths).isdisjoint(finding.paths)
            finding = replace(finding, text=closest.text, is_general=is_general)
        self._lesson_store.record_lesson(finding)

    def _record_landing(self, event: events.CandidateLanded) -> None:
        goal_name, lesson_store = self._goal_name, self._lesson_store
        title = self._titles_by_task.get(event.task, event.task)
        self._briefing_log.record_landing(goal_name, event.task)
        for lesson in lesson_store.list_lessons(kind=LessonKind.REJECTION, goal=goal_name, task=event.task):
            # A later version of the goal may give the same id to another task.
            if not lesson.fix_commit and lesson.title == lesson_store.clean_text(title):
                self._record_fix(lesson, event.commit)
        paths = self._repository.list_paths(event.commit) if event.flaky_tests else []
        for test_name in event.flaky_tests[:_MAX_FLAKY_TESTS]:
            test_paths = extraction.find_test_files(test_name, paths)
            lesson = Lesson(LessonKind.FLAKY_TEST, test_name, goal_name, event.task, commit=event.commit)
            lesson_store.record_lesson(
                replace(lesson, paths=test_paths, tests=(test_name,), is_general=not test_paths)
            )

    def _record_fix(self, lesson: Lesson, commit: str) -> None:
        """Add the difference between the rejected and the landed change, without other tasks' changes."""
        repository = self._repository
        rejected = repository.resolve_snapshot(lesson.commit) if lesson.commit else None
        if not (rejected and (landed := repository.resolve_snapshot(commit))):
            return
        merge = repository.merge_snapshot(rejected, landed.parent)
        if not (changes := repository.list_changes(merge.tree, landed.work.tree)):
            self._lesson_store.delete_lesson(lesson.id)  # the same change landed, so it needed no fix
            return
        # Invalid content, such as a credential, must not be quoted.
        can_quote = lesson.fault != RejectionKind.INVALID_CONTENT and not merge.conflicted_paths
        diff = repository.format_diff(merge.tree, landed.work.tree) if can_quote else ""
        fix_paths = tuple(change.path for change in changes)
        self._lesson_store.update_lesson(
            replace(
                lesson,
                paths=tuple(dict.fromkeys(fix_paths + lesson.paths)),
                fix_commit=commit,
                fix_paths=fix_paths,
                fix_diff=extraction.extract_changed_lines(diff),
            )
        )
