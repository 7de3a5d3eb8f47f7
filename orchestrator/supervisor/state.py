"""The state of a run and its basic transitions, on which the `*_transitions` modules build. No I/O."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from loomwork.graders.gate.verdicts import RejectedVerdict, RejectionKind
from loomwork.orchestrator.goals.models import Task
from loomwork.orchestrator.goals.task_lookup import get_task_handle
from loomwork.orchestrator.journal.events import (
    CycleStarted,
    InputRequested,
    JournalEvent,
    NoticeEvent,
    TaskAdded,
    TaskChanged,
    TaskStatus,
    WaitKind,
)
from loomwork.orchestrator.journal.reviews import ReviewEvent, ReviewStage, UserReview, apply_review_event
from loomwork.orchestrator.landing.commits import Landing, hash_task_text
from loomwork.orchestrator.supervisor.attempt_results import BestOfGroup, QueueItem
from loomwork.orchestrator.supervisor.dependency_graph import DependencyGraph
from loomwork.orchestrator.supervisor.metric_state import MetricProgress
from loomwork.orchestrator.supervisor.train_actions import TrainHistory
from loomwork.workers.agents.base import AgentSession
from loomwork.workers.base.text import compute_short_hash, format_list
from loomwork.workers.git.models import Revision, Snapshot

FOLLOW_UP_ID_PREFIX, CATCH_UP_ID_PREFIX, KEPT_COMMIT_ID_PREFIX = "follow-up-", "merge-", "keep-"
LANDED_REASON = "the task is ticked once the goal's verify passes"
MAX_UNCOUNTED_CONFLICTS = 3  # per task; further conflicts use attempts
# An id that is derived from a title has 6 hash digits, so a task titled "Merge" is not a catch-up merge.
_GENERATED_ID_HASH_LENGTH = 7


def build_generated_task_id(prefix: str, hex_digest: str) -> str:
    return prefix + hex_digest[:_GENERATED_ID_HASH_LENGTH]


def is_generated_task_id(task_id: str, prefix: str) -> bool:
    """Return whether `task_id` is `prefix` and a hash, as for the tasks that a run creates.

    The prefix alone also matches the id of a user's task, such as "Merge the parsers".
    """
    return bool(re.fullmatch(f"{prefix}[0-9a-f]{{{_GENERATED_ID_HASH_LENGTH}}}", task_id))


class TaskOrigin(Enum):
    CHECKLIST = auto()
    PLANNED = auto()  # written by a planner, so its verify command must pass but is not a proof
    WHOLE_GOAL = auto()  # a prose goal or a follow-up task; the final review covers it
    CATCH_UP = auto()  # merges the result branch with the user's new commits
    SEARCH = auto()  # looks for a gain in the goal's metric; the goal can be met without it


@dataclass
class TaskState:
    """The progress of one task. After `RunState.add_task`, only transitions modify it."""

    task: Task
    origin: TaskOrigin = TaskOrigin.CHECKLIST
    status: TaskStatus = TaskStatus.OPEN
    reason: str | None = None
    landing: Landing | None = None
    last_attempt_number: int = 0  # the number of the latest attempt, counted across runs
    counted_attempts: int = 0  # the attempts that count against `max_attempts`
    uncounted_conflicts: int = 0  # the attempts that did not count, because they ended in a conflict
    previous_snapshot: Snapshot | None = None
    last_rejection: RejectedVerdict | None = None
    prompt_notes: tuple[str, ...] = ()  # for the prompt of the next attempt
    agent_session: AgentSession | None = None
    reserved_paths: frozenset[str] = frozenset()  # the files in which it conflicted with other tasks
    failure_counts: Counter[tuple[str, str]] = field(default_factory=Counter)  # by change digest and reason
    is_stuck: bool = False  # further attempts would fail in the same way
    is_held: bool = False  # this run must not start the task
    can_split: bool = True
    was_warned_of_excluded_work: bool = False
    was_refused: bool = False  # a provider refused an attempt, and no later attempt has been counted
    review: UserReview = field(default_factory=UserReview)  # follows the task's events
    approvable_item: QueueItem | None = None  # the last snapshot that lacks only an approval
    focus_paths: tuple[str, ...] = ()  # a search task's share of the files that the metric's output names
    text_hash: str = field(init=False)  # of the original text, which splitting the task replaces

    def __post_init__(self) -> None:
        # A gain stays valid if the goal is reworded.
        is_search = self.origin is TaskOrigin.SEARCH
        self.text_hash = compute_short_hash(self.task.id) if is_search else hash_task_text(self.task)

    @property
    def has_failed(self) -> bool:
        """Whether the last attempt was rejected for a reason other than a merge conflict."""
        return self.last_rejection is not None and self.last_rejection.kind is not RejectionKind.CONFLICT

    @property
    def can_start(self) -> bool:
        """Whether the task is open for an agent."""
        return self.status is TaskStatus.OPEN and not (self.is_held or self.task.is_manual)

    @property
    def can_skip_agent(self) -> bool:
        """Whether to grade the tip first: a parent task's verify may pass once its subtasks have landed."""
        is_untried = not (self.last_rejection or self.previous_snapshot)
        return self.task.is_graded_first and is_untried and self.review.stage is not ReviewStage.RETRY

    @property
    def commit(self) -> str | None:
        return self.landing.commit if self.landing else None


class RunState:
    """Other modules read the attributes, and change them only through transitions.

    Each transition appends its events to `pending_events`, which the loop writes to the journal.
    """

    def __init__(
        self,
        base: Revision,
        tip: Revision,
        max_attempts: int,
        *,
        landings: Iterable[Landing] = (),
        is_goal_judged: bool = False,
        settings_hash: str = "",
        metric: MetricProgress | None = None,
    ) -> None:
        self.base = base  # the user's latest commit that `tip` contains
        self.tip = tip
        self.landings = list(landings)
        self.is_goal_judged = is_goal_judged  # by an earlier run
        self.metric = metric
        self.tasks: dict[str, TaskState] = {}
        self.running_attempts: set[tuple[str, int]] = set()  # task id and attempt number
        self.best_of_groups: dict[str, BestOfGroup] = {}  # by task id
        self.merge_train: list[QueueItem] = []
        self.train_history = TrainHistory()
        # Approved snapshots and commits to replay, by task id, in the order in which they join the train.
        self.saved_items: dict[str, QueueItem] = {}
        self.deferred_task_ids: set[str] = set()  # their replay failed, and waits for a revised task
        self.has_rebuilt = False
        self.manual_task_ids: list[str] = []
        self.search_task_ids: list[str] = []
        self.done_task_ids: set[str] = set()
        self.dependency_graph = DependencyGraph()
        self.flaky_tests: set[str] = set()
        self.baseline_revision = tip  # graded before any agent starts
        self.baseline_failures: frozenset[str] = frozenset()
        self.predicted_changes: dict[str, Mapping[str, float]] = {}  # by task id: a probability by path
        self.proof_caveats: tuple[str, ...] = ()  # appended to the proofs of each task completed in this run
        self.cycle = 1
        self.warnings: list[str] = []  # repeated in the final summary
        self._pending_events: list[JournalEvent] = []
        self._max_attempts = max_attempts
        self._settings_hash = settings_hash  # of the settings that decide whether work needs an approval

    # Queries

    @property
    def pending_events(self) -> tuple[JournalEvent, ...]:
        """The events that are not yet in the journal, oldest first."""
        return tuple(self._pending_events)

    @property
    def in_flight_task_ids(self) -> set[str]:
        return {
            *(task_id for task_id, _ in self.running_attempts),
            *self.best_of_groups,
            *(item.task_id for item in self.merge_train),
        }

    @property
    def unlanded_task_ids(self) -> set[str]:
        return self.dependency_graph.unlanded_ids

    @property
    def unlanded_required_ids(self) -> set[str]:
        """The unlanded tasks without which the goal cannot be met."""
        return self.unlanded_task_ids.difference(self.search_task_ids)

    @property
    def queue_items(self) -> list[QueueItem]:
        """All items that are being graded, in the merge train or in a best-of group."""
        return self.merge_train + [
            item
            for best_of_group in self.best_of_groups.values()
            for completed_attempt in best_of_group.completed_attempts
            if (item := completed_attempt.queue_item)
        ]

    @property
    def catch_up_task(self) -> TaskState | None:
        """The unlanded catch-up task, if any. It is added first, and all other tasks wait for it."""
        first_task = next(iter(self.tasks.values()), None)
        if first_task and first_task.origin is TaskOrigin.CATCH_UP and not first_task.status.has_landed:
            return first_task
        return None

    def list_tasks(self, *statuses: TaskStatus) -> list[TaskState]:
        return [task_state for task_state in self.tasks.values() if task_state.status in statuses]

    def iterate_unblocked_tasks(self, task_ids: Iterable[str]) -> Iterator[TaskState]:
        """Yield the unlanded tasks among `task_ids` whose prerequisites have all landed."""
        unblocked_ids = filter(self.dependency_graph.unblocked_ids.__contains__, task_ids)
        return map(self.tasks.__getitem__, unblocked_ids)

    def has_attempts_left(self, task_state: TaskState) -> bool:
        return task_state.counted_attempts < self._max_attempts

    def hash_wait_conditions(self, task: Task) -> str:
        return compute_short_hash(repr((self._settings_hash, task.verify, task.allow, task.agent)))

    # Events and run-wide state

    def add_events(self, *events: JournalEvent) -> None:
        self._pending_events += events
        for event in events:
            if isinstance(event, ReviewEvent) and (task_state := self.tasks.get(event.task)):
                task_state.review = apply_review_event(task_state.review, event)

    def add_notice(self, text: str) -> None:
        self.add_events(NoticeEvent(text))

    def add_warning(self, text: str) -> None:
        self.warnings.append(text)
        self.add_notice(text)

    def acknowledge_events(self, event_count: int) -> None:
        """Remove the oldest `event_count` pending events, which have been written to the journal."""
        del self._pending_events[:event_count]

    def add_proof_caveat(self, caveat: str) -> None:
        self.proof_caveats += (caveat,)

    def record_flaky_tests(self, test_names: Iterable[str]) -> None:
        if new_tests := set(test_names) - self.flaky_tests:
            self.flaky_tests |= new_tests
            self.add_notice(f"Flaky tests, which also fail without the change: {format_list(new_tests)}")

    def start_cycle(self, reason: str) -> None:
        self.cycle += 1
        self.add_events(CycleStarted(self.cycle, reason))

    # Tasks

    def add_task(self, task_state: TaskState) -> None:
        task = task_state.task
        self.add_events(TaskAdded(task.id, len(self.tasks), task.title, task.after))
        self.tasks[task.id] = task_state
        self.dependency_graph.set_prerequisites(task.id, task.after)
        self.dependency_graph.set_landed(task.id, has_landed=task_state.status.has_landed)
        if task_state.origin is TaskOrigin.SEARCH:
            self.search_task_ids.append(task.id)
        if task.is_manual:
            self.manual_task_ids.append(task.id)
        if task_state.status is not TaskStatus.OPEN or task_state.landing or task_state.reason:
            self.set_status(task_state, task_state.status, task_state.reason)

    def set_status(self, task_state: TaskState, status: TaskStatus, reason: str | None = None) -> None:
        task_id, landing, rejection = task_state.task.id, task_state.landing, task_state.last_rejection
        task_state.status, task_state.reason = status, reason
        if status is TaskStatus.DONE:
            self.done_task_ids.add(task_id)
        else:
            self.done_task_ids.discard(task_id)
        self.dependency_graph.set_landed(task_id, has_landed=status.has_landed)
        proofs = landing.proofs if landing and status is TaskStatus.DONE else ()
        paths_to_allow: tuple[str, ...] = ()
        if status is TaskStatus.BLOCKED and rejection and rejection.kind is RejectionKind.PROTECTED:
            paths_to_allow = rejection.paths
        event = TaskChanged(task_id, status, task_state.commit, reason, proofs, paths_to_allow)
        if landing and status.has_landed:
            event = replace(event, proof_level=landing.proof_level, proof_tests=landing.proof_tests)
        self.add_events(event)

    def hold_task(self, task_state: TaskState, reason: str) -> None:
        """Prevent this run from starting the task."""
        task_state.is_held = True
        if task_state.status is TaskStatus.OPEN:
            self.set_status(task_state, TaskStatus.OPEN, reason)

    def fail_task(self, task_state: TaskState, status: TaskStatus, reason: str) -> None:
        """Set `status`, which is FAILED or BLOCKED, and skip the tasks that depend on the task."""
        self.set_status(task_state, status, reason)
        self._skip_dependants(task_state.task.id)

    def request_input(self, task_state: TaskState, wait_kind: WaitKind, text: str) -> None:
        """Block the task until the user responds. An approval is for `task_state.approvable_item`."""
        task = task_state.task
        event = InputRequested(
            task.id, wait_kind, text, task_state.text_hash, self.hash_wait_conditions(task)
        )
        if wait_kind is not WaitKind.APPROVAL:
            task_state.approvable_item = None  # confirming a manual task must not land an agent's snapshot
        if item := task_state.approvable_item:
            event = replace(
                event,
                attempt=item.attempt,
                snapshot=item.snapshot.work.commit,
                parent=item.snapshot.parent.commit,
            )
            if rejection := task_state.last_rejection:
                event = replace(event, paths=rejection.disputed_paths, edit_digests=rejection.edit_digests)
        self.add_events(event)
        reason = f"the agent asks: {text}" if wait_kind is WaitKind.QUESTION else text
        self.fail_task(task_state, TaskStatus.BLOCKED, reason)

    def reopen_task(self, task_state: TaskState, rejection: RejectedVerdict) -> None:
        """Untick a landed task. Its commit stays on the branch, and its next attempt starts from the tip."""
        task_state.last_rejection = rejection
        if self.has_attempts_left(task_state):
            self.set_status(task_state, TaskStatus.OPEN, rejection.reason)
        else:
            self.fail_task(task_state, TaskStatus.FAILED, rejection.reason)

    def retry_tasks(self, task_states: Sequence[TaskState], reason: str | None = None) -> None:
        """Reopen `task_states` with a new set of attempts."""
        for task_state in task_states:
            task_state.counted_attempts, task_state.uncounted_conflicts, task_state.is_stuck = 0, 0, False
            self.set_status(task_state, TaskStatus.OPEN, reason)
        self.recompute_skipped_tasks()

    def recompute_skipped_tasks(self) -> None:
        for task_state in self.list_tasks(TaskStatus.SKIPPED):
            self.set_status(task_state, TaskStatus.OPEN)
        for task_state in self.list_tasks(TaskStatus.FAILED, TaskStatus.BLOCKED):
            self._skip_dependants(task_state.task.id)

    def split_task(self, task_state: TaskState, subtasks: Sequence[TaskState], final_step: Task) -> None:
        """Add `subtasks`, and replace the task with `final_step`, which starts without the failed work."""
        for subtask in subtasks:
            self.add_task(subtask)
        self.dependency_graph.set_prerequisites(final_step.id, final_step.after)
        task_state.task, task_state.is_stuck = final_step, False
        self.clear_previous_attempt(task_state)

    def disable_splitting(self, task_state: TaskState) -> None:
        task_state.can_split = False

    def _skip_dependants(self, failed_task_id: str) -> None:
        busy_ids = self.in_flight_task_ids.union(self.saved_items)
        pending_ids = self.dependency_graph.list_dependants(failed_task_id)
        reason = f"the prerequisite {get_task_handle(failed_task_id)} did not land"
        while pending_ids:
            task_state = self.tasks[pending_ids.pop()]
            if task_state.status is TaskStatus.OPEN and task_state.task.id not in busy_ids:
                self.set_status(task_state, TaskStatus.SKIPPED, reason)
                pending_ids += self.dependency_graph.list_dependants(task_state.task.id)

    # Attempts

    def start_attempt(self, task_id: str, best_of: int) -> None:
        task_state = self.tasks[task_id]
        task_state.last_attempt_number += 1
        self.running_attempts.add((task_id, task_state.last_attempt_number))
        if best_of > 1:
            best_of_group = self.best_of_groups.setdefault(task_id, BestOfGroup(best_of))
            best_of_group.unstarted_count -= 1
            best_of_group.started_count += 1

    def drop_unstarted_attempts(self, task_id: str) -> None:
        """Limit the task's best-of group to the attempts that have started."""
        self.best_of_groups[task_id].unstarted_count = 0

    def clear_previous_attempt(self, task_state: TaskState) -> None:
        task_state.previous_snapshot = task_state.last_rejection = task_state.agent_session = None
        task_state.prompt_notes, task_state.approvable_item = (), None

    # The merge train

    def enqueue_item(self, item: QueueItem) -> None:
        self.merge_train.append(item)

    def dequeue_task(self, task_id: str) -> None:
        """Stop grading the task's snapshots. Its next attempt starts from the last of them."""
        for item in self.queue_items:
            if item.task_id == task_id:
                self.tasks[task_id].previous_snapshot = item.snapshot
        self.merge_train = [item for item in self.merge_train if item.task_id != task_id]
        self.best_of_groups.pop(task_id, None)
        self.saved_items.pop(task_id, None)

    # Landings

    def promote_landed_tasks(self, proof: str) -> None:
        """Change each LANDED task to DONE with `proof`. Call it when the goal's verify passes on the tip."""
        if len(self.done_task_ids) + len(self.unlanded_task_ids) == len(self.tasks):
            return  # no task is LANDED; this avoids a scan after every landing
        proofs = (proof, *self.proof_caveats)
        for task_state in self.list_tasks(TaskStatus.LANDED):
            task_state.landing = task_state.landing and replace(task_state.landing, proofs=proofs)
            self.set_status(task_state, TaskStatus.DONE)

    def revoke_landing(self, task_id: str, reason: str) -> None:
        """Reopen a landed task whose commit no longer counts as its implementation."""
        self.tasks[task_id].landing = None
        self.set_status(self.tasks[task_id], TaskStatus.OPEN, reason)

    def remap_landing_commits(self, new_commits: Mapping[str, str]) -> None:
        """Update the tasks' landings after a rebase. `new_commits` maps old commit ids to new ones."""
        for task_state in self.tasks.values():
            if task_state.landing and (commit := new_commits.get(task_state.landing.commit)):
                task_state.landing = replace(task_state.landing, commit=commit)
                self.set_status(task_state, task_state.status, task_state.reason)
