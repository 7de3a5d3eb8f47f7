"""The speculative merge train: each item is graded on top of the nearest item ahead that is not failing.

With `--batch`, consecutive candidates share one verify run. A batch ends at a candidate whose own verify run
has started, so the batches follow from the job results and need no state.
"""

from collections import deque
from dataclasses import dataclass, field
from functools import partial

from loomwork.graders.checks import Check, CheckEvaluation
from loomwork.graders.gate.candidates import Candidate
from loomwork.graders.gate.verdicts import AcceptedVerdict, RejectedVerdict, RejectionKind
from loomwork.graders.protection.guard import ProtectionKind
from loomwork.orchestrator.supervisor.attempt_results import QueueItem
from loomwork.orchestrator.supervisor.batches import BatchGrader, BatchMember
from loomwork.orchestrator.supervisor.config import RunConfig
from loomwork.orchestrator.supervisor.item_evaluation import ItemEvaluation, evaluate_item
from loomwork.orchestrator.supervisor.jobs import JobResults, SupervisorJob
from loomwork.orchestrator.supervisor.regressions import (
    find_regression,
    has_failed_task_verify,
    infer_parent_rerun,
)
from loomwork.orchestrator.supervisor.state import RunState
from loomwork.orchestrator.supervisor.train_actions import (
    AcceptedItem,
    IsolateAction,
    LandAction,
    RejectAction,
    TrainAction,
)
from loomwork.workers.git.models import Revision


@dataclass
class TrainDecision:
    action: TrainAction | None = None  # if set, the train must be evaluated again after it is applied
    required_jobs: list[SupervisorJob] = field(default_factory=list)  # in priority order


def evaluate_merge_train(run_state: RunState, config: RunConfig, job_results: JobResults) -> TrainDecision:
    """Return the next action, or else the jobs that the items require."""
    return _TrainEvaluator(run_state, config, job_results).evaluate_train()


class _TrainEvaluator:
    """One pass over the train, from its head, one batch or single item at a time."""

    def __init__(self, run_state: RunState, config: RunConfig, job_results: JobResults) -> None:
        self._run_state = run_state
        self._config = config
        self._job_results = job_results
        self._decision = TrainDecision()
        catch_up_task = run_state.catch_up_task
        self._remaining_items = deque(
            item
            for item in run_state.merge_train
            if not catch_up_task or catch_up_task.task.id == item.task_id
        )
        # After a conflict, a task's retry has priority for the conflicting files. Otherwise it could starve.
        self._reserved_paths = {
            path
            for task_id in run_state.in_flight_task_ids
            for path in run_state.tasks[task_id].reserved_paths
        }
        self._batch_limit = run_state.train_history.compute_batch_limit(config.batch_size)
        # Of the items that have been evaluated:
        self._is_head = True  # there is none yet
        self._parent: Revision | None = run_state.tip  # the expected tip after them; None if it is unknown
        self._baseline: CheckEvaluation | None = None  # the last verify result on the way to `_parent`
        self._ahead_count = 0  # how many are expected to land
        self._ahead_paths: set[str] = set()  # the paths that any of them changes

    def evaluate_train(self) -> TrainDecision:
        decision, config = self._decision, self._config
        undecided_count = 0
        while self._remaining_items and (parent := self._parent) and not decision.action:
            parent_check = Check(parent, config.verify)
            self._baseline = (
                self._job_results.get_evaluation(parent_check, config.goal.known_failing) or self._baseline
            )
            job_count = len(decision.required_jobs)
            self._evaluate_next_batch(parent)
            undecided_count += len(decision.required_jobs) > job_count and self._parent != parent
            if undecided_count > config.lane_count + config.worker_count:
                break
        return decision

    def _evaluate_next_batch(self, parent: Revision) -> None:
        members: list[BatchMember] = []
        postponed_items: list[QueueItem] = []  # to be graded alone, behind this batch
        first_evaluation = None
        while (
            self._remaining_items
            and len(members) < self._config.batch_size
            and not self._has_started(members)
        ):
            item = self._remaining_items.popleft()
            is_last = len(self._run_state.unlanded_task_ids) - self._ahead_count - len(members) == 1
            if members and item.snapshot in self._run_state.train_history.isolated_snapshots:
                postponed_items.append(item)
                continue
            onto = members[-1].candidate.revision if members else parent
            evaluation = self._evaluate_item(item, onto, is_last=is_last)
            candidate = evaluation.candidate
            if candidate and self._is_waiting_for_retry(item, candidate):
                continue
            if candidate and self._can_join_batch(item, candidate, evaluation):
                members.append(BatchMember(item, candidate, is_last))
                first_evaluation = first_evaluation or evaluation
                self._ahead_paths |= candidate.changed_paths
            elif not members:
                self._apply_item_evaluation(item, evaluation)
                return
            elif isinstance(evaluation.verdict, RejectedVerdict):
                self._reject_independent_conflict(item, evaluation)
            elif not candidate:  # the batch waits for this build, which is brief
                self._decision.required_jobs += evaluation.required_jobs
                self._parent = None
                return
            else:
                postponed_items.append(item)
        if not (has_started := self._has_started(members)):
            postponed_items += (member.queue_item for member in members[self._batch_limit :])
            del members[self._batch_limit :]
        self._remaining_items.extendleft(
            sorted(postponed_items, key=self._run_state.merge_train.index, reverse=True)
        )
        if not first_evaluation or self._decision.action:
            return
        if not has_started and len(members) < self._batch_limit and self._can_batch_grow():
            self._parent = None
        elif len(members) == 1:
            self._apply_item_evaluation(members[0].queue_item, first_evaluation)
        else:
            self._apply_batch_evaluation(members)

    def _evaluate_item(self, item: QueueItem, parent: Revision, *, is_last: bool) -> ItemEvaluation:
        evaluate = partial(evaluate_item, item, parent, self._run_state, self._config, is_last=is_last)
        evaluation = evaluate(self._job_results)
        if (
            evaluation.candidate
            and evaluation.is_likely_failing
            and (results := infer_parent_rerun(evaluation.candidate, self._config, self._job_results))
        ):
            inferred_evaluation = evaluate(self._job_results.create_view(results))
            if isinstance(inferred_evaluation.verdict, RejectedVerdict):
                return inferred_evaluation
        return evaluation

    def _is_waiting_for_retry(self, item: QueueItem, candidate: Candidate) -> bool:
        """A replayed commit never waits, since the later ones build on it."""
        has_priority = item.original_commit or self._run_state.tasks[item.task_id].reserved_paths
        return not has_priority and not self._reserved_paths.isdisjoint(candidate.changed_paths)

    def _can_join_batch(self, item: QueueItem, candidate: Candidate, evaluation: ItemEvaluation) -> bool:
        """An edit to a script or to configuration changes what verify means for every other candidate."""
        task = self._run_state.tasks[item.task_id].task
        return (
            self._config.batch_size > 1
            and evaluation.verdict is None
            and bool(candidate.changed_paths)
            and not item.original_commit  # it may have no trailers, so a restart finds it only at the tip
            and item.snapshot not in self._run_state.train_history.isolated_snapshots
            and all(edit.kind is ProtectionKind.TEST for edit in candidate.protected_edits)
            and not (candidate.includes_rewrite or task.is_checkpoint or task.verify == self._config.verify)
        )

    def _has_started(self, members: list[BatchMember]) -> bool:
        return bool(members) and self._job_results.has_started(
            Check(members[-1].candidate.revision, self._config.verify)
        )

    def _can_batch_grow(self) -> bool:
        """A partial batch waits for running attempts, but only as long as it could not land anyway."""
        is_behind_check = any(isinstance(job, Check) for job in self._decision.required_jobs)
        return is_behind_check and bool(self._run_state.running_attempts)

    def _apply_batch_evaluation(self, members: list[BatchMember]) -> None:
        grader = BatchGrader(members, self._run_state, self._config, self._job_results)
        evaluation = grader.evaluate_batch(self._baseline)
        if self._is_head or isinstance(evaluation.action, IsolateAction):
            self._decision.action = evaluation.action
        self._decision.required_jobs += evaluation.required_jobs
        self._is_head, self._parent = False, evaluation.revision
        self._ahead_count += len(members)

    def _apply_item_evaluation(self, item: QueueItem, evaluation: ItemEvaluation) -> None:
        candidate, verdict = evaluation.candidate, evaluation.verdict
        is_head, self._is_head = self._is_head, False
        if isinstance(verdict, RejectedVerdict):
            # Any item but the head may be failing because of an item ahead of it.
            if is_head:
                self._decision.action = _create_reject_action(item, candidate, verdict)
            else:
                self._reject_independent_conflict(item, evaluation)
            return
        if not candidate:
            self._decision.required_jobs += evaluation.required_jobs
            self._parent = None
            return
        if is_head and isinstance(verdict, AcceptedVerdict):
            self._decision.action = LandAction((AcceptedItem(item, candidate, verdict),))
        self._ahead_paths |= candidate.changed_paths
        verify_checks = [
            Check(revision, self._config.verify) for revision in (candidate.parent, candidate.revision)
        ]
        missing_checks = [check for check in verify_checks if check not in self._job_results.check_results]
        is_isolated = item.snapshot in self._run_state.train_history.isolated_snapshots
        if missing_checks and (is_isolated or self._is_regression(verify_checks[-1])):
            # Its other checks matter only if verify passes after all.
            self._decision.required_jobs += (job for job in evaluation.required_jobs if job in missing_checks)
            return
        self._decision.required_jobs += evaluation.required_jobs
        is_likely_failing = evaluation.is_likely_failing or (
            not verdict
            and has_failed_task_verify(item, candidate, self._run_state, self._config, self._job_results)
        )
        if not is_likely_failing:
            self._parent = candidate.revision
            self._ahead_count += 1

    def _is_regression(self, check: Check) -> bool:
        regression = find_regression(check, self._baseline, self._run_state, self._config, self._job_results)
        return regression is not None

    def _reject_independent_conflict(self, item: QueueItem, evaluation: ItemEvaluation) -> None:
        """Reject a conflict with the tip itself at once, so that its retry need not wait for the head."""
        candidate, verdict = evaluation.candidate, evaluation.verdict
        if (
            candidate
            and candidate.conflicts
            and isinstance(verdict, RejectedVerdict)
            and verdict.kind is RejectionKind.CONFLICT
            and self._ahead_paths.isdisjoint(candidate.conflicts)
        ):
            self._decision.action = self._decision.action or _create_reject_action(item, candidate, verdict)


def _create_reject_action(
    item: QueueItem, candidate: Candidate | None, verdict: RejectedVerdict
) -> RejectAction:
    return RejectAction(item, verdict, candidate.digest if candidate else item.snapshot.work.tree)
