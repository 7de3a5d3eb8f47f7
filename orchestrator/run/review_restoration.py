"""Restores what the tasks wait for, and what the user has decided about them, from the journal."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace

from loomwork.graders.gate.verdicts import RejectedVerdict, RejectionKind
from loomwork.graders.merge.conflicts import parse_conflicts
from loomwork.orchestrator.goals.models import Task
from loomwork.orchestrator.journal.events import (
    CommandAction,
    CommandApplied,
    InputRequested,
    TaskStatus,
    WaitKind,
)
from loomwork.orchestrator.journal.queries import AttemptRecord, GoalHistory
from loomwork.orchestrator.journal.reviews import ReviewStage, UserReview
from loomwork.orchestrator.landing.rebuild import BranchCommit, read_branch_commits
from loomwork.orchestrator.landing.result_branch import ResultBranch
from loomwork.orchestrator.run.start_point import RunStartPoint
from loomwork.orchestrator.supervisor.attempt_results import QueueItem
from loomwork.orchestrator.supervisor.config import RunConfig
from loomwork.orchestrator.supervisor.operator_commands import REJECTED_REASON
from loomwork.orchestrator.supervisor.review_transitions import create_kept_commit_task, create_replay_item
from loomwork.orchestrator.supervisor.state import (
    FOLLOW_UP_ID_PREFIX,
    KEPT_COMMIT_ID_PREFIX,
    RunState,
    TaskOrigin,
    TaskState,
    is_generated_task_id,
)
from loomwork.workers.agents.base import AgentExitStatus
from loomwork.workers.base.text import compute_short_hash
from loomwork.workers.git.models import Snapshot


def hash_approval_settings(config: RunConfig) -> str:
    """Hash the settings whose change may let a waiting task continue without the user."""
    settings = config.verify, config.allow_patterns, config.goal.known_failing, config.reviewer
    metric_commands = filter(None, [config.metric_command])
    return compute_short_hash(repr((*settings, config.is_proof_required, *metric_commands)))


def create_attempt_item(attempt: AttemptRecord, snapshot: Snapshot) -> QueueItem:
    return QueueItem(
        attempt.task,
        attempt.number,
        replace(snapshot, conflicts=parse_conflicts(attempt.conflicted_paths)),
        exit_status=AgentExitStatus(attempt.exit_status or AgentExitStatus.FINISHED),
        explanation=attempt.explanation or "",
    )


@dataclass(frozen=True)
class ReviewRestorer:
    branch: ResultBranch
    history: GoalHistory
    run_state: RunState
    start_point: RunStartPoint
    has_workers: bool

    def create_generated_tasks(self, existing_task_ids: Set[str]) -> Iterator[TaskState]:
        """Yield the tasks that an earlier run created itself, and whose review is unfinished."""
        for task_id, review in self.history.user_reviews_by_task.items():
            record = self.history.tasks_by_id.get(task_id)
            if not (record and review.is_unlanded) or task_id in existing_task_ids:
                continue
            if record.state is TaskStatus.REJECTED:
                continue
            if is_generated_task_id(task_id, KEPT_COMMIT_ID_PREFIX):
                if (commit := self._read_removed_commit(review, ())) and not self._is_on_branch(commit):
                    yield create_kept_commit_task(commit)
            elif is_generated_task_id(task_id, FOLLOW_UP_ID_PREFIX):
                task_state = TaskState(Task(task_id, record.title), TaskOrigin.WHOLE_GOAL)
                task_state.text_hash = review.text_hash
                yield task_state

    def adopt_renumbered_rejections(self, task_states: Sequence[TaskState]) -> ReviewRestorer:
        """Journal each rejection again if its task has a new id, and return a restorer that includes it."""
        history = self.history
        text_hashes = {task_state.task.id: task_state.text_hash for task_state in task_states}
        rejections_by_text_hash = {
            review.text_hash: (record, review)
            for task_id, review in history.user_reviews_by_task.items()
            if (record := history.tasks_by_id.get(task_id))
            and record.state is TaskStatus.REJECTED
            and text_hashes.get(task_id) != review.text_hash
        }
        records, reviews = dict(history.tasks_by_id), dict(history.user_reviews_by_task)
        for task_id, text_hash in text_hashes.items():
            rejection, record = rejections_by_text_hash.get(text_hash), records.get(task_id)
            if rejection and not (record and record.title == rejection[0].title):  # else it is a duplicate
                records[task_id], reviews[task_id] = rejection
                if removal := reviews[task_id].removal:
                    self.run_state.add_events(replace(removal, task=task_id))
                self.run_state.add_events(CommandApplied(task_id, CommandAction.REJECT, "", "", text_hash))
        return replace(self, history=replace(history, tasks_by_id=records, user_reviews_by_task=reviews))

    def find_review(self, task_state: TaskState) -> UserReview:
        """Return the task's review, or an empty one if the task's text has changed since."""
        review = self.history.user_reviews_by_task.get(task_state.task.id)
        return review if review and review.text_hash == task_state.text_hash else UserReview()

    def is_decided_by_user(self, task_state: TaskState) -> bool:
        """Return whether the task waits for the user, or the user has chosen what happens to it next."""
        if task_state.review.stage is ReviewStage.WAITING:
            return self._is_still_waiting(task_state)
        return task_state.review.stage is not ReviewStage.NONE or self._is_rejected(task_state)

    def restore_task(self, task_state: TaskState, *, is_changed: bool) -> None:
        """Complete the state of an unlanded task, whose last attempt has been restored."""
        task_id, review = task_state.task.id, task_state.review
        record = self.history.tasks_by_id.get(task_id)
        if removed_commit := self._read_removed_commit(review, [task_id]):
            task_state.previous_snapshot = task_state.previous_snapshot or removed_commit.snapshot
        if event := review.replay_rejection:
            task_state.last_rejection = RejectedVerdict(event.rejection_kind, event.reason, event.evidence)
        shown_paths = review.request.paths if review.request else ()
        if review.request:
            task_state.approvable_item = self._read_requested_item(review.request)
            if task_state.last_rejection:
                task_state.last_rejection = replace(
                    task_state.last_rejection,
                    paths=tuple(record.paths_to_allow if record else ()) or shown_paths,
                    disputed_paths=shown_paths,
                )
        if self._is_rejected(task_state):
            is_recorded = record and record.state is TaskStatus.REJECTED
            task_state.status = TaskStatus.REJECTED
            task_state.reason = record.reason if record and is_recorded else REJECTED_REASON
        elif review.stage is ReviewStage.REPLAY and removed_commit:
            self.run_state.saved_items[task_id] = create_replay_item(task_id, removed_commit)
        elif review.stage is ReviewStage.APPROVED and (item := task_state.approvable_item):
            self.run_state.saved_items[task_id] = replace(
                item, is_user_approved=True, approved_paths=shown_paths
            )
        elif record and self._is_still_waiting(task_state):
            task_state.status, task_state.reason = TaskStatus.BLOCKED, record.reason
        elif record and not (self.has_workers or is_changed or record.commit):
            # Only a run with workers tries a task again.
            is_stopped = record.state in (TaskStatus.FAILED, TaskStatus.BLOCKED)
            task_state.status = record.state if is_stopped else TaskStatus.OPEN
            task_state.reason = record.reason if is_stopped or review.replay_rejection else None
            if record.paths_to_allow:
                paths = tuple(record.paths_to_allow)
                task_state.last_rejection = RejectedVerdict(
                    RejectionKind.PROTECTED, record.reason or "", paths=paths
                )

    def sort_saved_items(self) -> None:
        """Restore the order of the commits to replay, and put the approved snapshots after them."""

        def compute_sort_key(task_id: str) -> float:
            review = self.run_state.tasks[task_id].review
            index = review.removal.replay_index if review.removal else None
            return index if index is not None and review.stage is ReviewStage.REPLAY else float("inf")

        items = self.run_state.saved_items
        self.run_state.saved_items = {
            task_id: items[task_id] for task_id in sorted(items, key=compute_sort_key)
        }

    def _is_rejected(self, task_state: TaskState) -> bool:
        task_id = task_state.task.id
        record = self.history.tasks_by_id.get(task_id)
        is_recorded = bool(record and record.state is TaskStatus.REJECTED and task_state.review.text_hash)
        return is_recorded or any(landing.task == task_id for landing in self.start_point.rejected_landings)

    def _is_still_waiting(self, task_state: TaskState) -> bool:
        record = self.history.tasks_by_id.get(task_state.task.id)
        if not (
            record and task_state.review.request and (request := self.history.get_pending_request(record))
        ):
            return False
        if request.wait_kind is WaitKind.MANUAL:
            return task_state.task.is_manual
        return (
            not self.has_workers
            or is_generated_task_id(task_state.task.id, FOLLOW_UP_ID_PREFIX)
            or request.conditions_hash == self.run_state.hash_wait_conditions(task_state.task)
        )

    def _read_removed_commit(self, review: UserReview, task_ids: Sequence[str]) -> BranchCommit | None:
        commits = [review.removal.commit] if review.removal else []
        return next(iter(read_branch_commits(self.branch, commits, task_ids)), None)

    def _read_requested_item(self, request: InputRequested) -> QueueItem | None:
        """Return the item that `request` asks the user to approve, or None if there is none."""
        if request.wait_kind is WaitKind.MANUAL:
            return QueueItem(request.task, 0, Snapshot(self.run_state.tip, self.run_state.tip))
        work, parent = (
            self.branch.repository.resolve_revision(commit) if commit else None
            for commit in (request.snapshot, request.parent)
        )
        if not (work and parent):
            return None
        for attempt in reversed(self.history.attempts_by_task.get(request.task, [])):
            if attempt.number == request.attempt:
                return create_attempt_item(attempt, Snapshot(work, parent))
        return QueueItem(request.task, 0, Snapshot(work, parent))

    def _is_on_branch(self, commit: BranchCommit) -> bool:
        """Return whether a run was killed before it removed `commit`, or just after it landed a copy."""
        repository, tip = self.branch.repository, self.start_point.tip
        if repository.is_ancestor(commit.snapshot.work.commit, tip.commit):
            return True
        merge = repository.merge_snapshot(commit.snapshot, tip)
        return merge.tree == tip.tree and not merge.conflicted_paths
