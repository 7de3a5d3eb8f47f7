"""Grades a batch of candidates with one verify run, and locates the cause when that run fails."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from loomwork.graders.checks import Check, CheckEvaluation, CheckResult
from loomwork.graders.gate.candidates import Candidate, CandidateSpec
from loomwork.graders.gate.verdicts import AcceptedVerdict, RejectedVerdict, RejectionKind
from loomwork.graders.protection.paths import is_path_allowed
from loomwork.graders.results.selection import CaseSelection, select_files
from loomwork.orchestrator.supervisor.attempt_results import QueueItem
from loomwork.orchestrator.supervisor.batch_evidence import BatchEvidence, list_traceable_lines
from loomwork.orchestrator.supervisor.config import RunConfig
from loomwork.orchestrator.supervisor.item_evaluation import ItemEvaluation, evaluate_item
from loomwork.orchestrator.supervisor.jobs import JobResults, ReviewJob, SupervisorJob
from loomwork.orchestrator.supervisor.regressions import (
    create_task_check,
    find_regression,
    has_failed_task_verify,
)
from loomwork.orchestrator.supervisor.state import RunState
from loomwork.orchestrator.supervisor.train_actions import (
    AcceptedItem,
    IsolateAction,
    LandAction,
    RejectAction,
    TrainAction,
)
from loomwork.workers.git.models import Revision, Snapshot

_REVIEW_REJECTION_KINDS = (RejectionKind.REVIEW, RejectionKind.UNREVIEWED)
_METRIC_REJECTION_KINDS = (RejectionKind.NO_GAIN, RejectionKind.NO_VALUE)


@dataclass(frozen=True)
class BatchMember:
    queue_item: QueueItem
    candidate: Candidate
    is_last_task: bool


@dataclass(frozen=True)
class BatchEvaluation:
    action: TrainAction | None = None
    required_jobs: list[SupervisorJob] = field(default_factory=list)
    # The expected tip after the batch has landed, or None if the batch is not going to land as it is.
    revision: Revision | None = None


class BatchGrader:
    """`members` are at least two consecutive candidates. Only an inferred acceptance is ever acted on.

    A member that seems to fail is isolated, so that its rejection rests on full runs of its own.
    """

    def __init__(
        self, members: Sequence[BatchMember], run_state: RunState, config: RunConfig, job_results: JobResults
    ) -> None:
        self._members = members
        self._run_state = run_state
        self._config = config
        self._job_results = job_results
        self._candidates = tuple(member.candidate for member in members)
        self._parent_check = Check(self._candidates[0].parent, config.verify)
        self._last_check = self._create_verify_check(len(members) - 1)

    def evaluate_batch(self, baseline: CheckEvaluation | None) -> BatchEvaluation:
        """`baseline` is the verify result of the nearest ancestor that has one."""
        results = self._job_results.check_results
        if failing_items := tuple(
            member.queue_item
            for member in self._members
            if has_failed_task_verify(
                member.queue_item, member.candidate, self._run_state, self._config, self._job_results
            )
        ):
            return BatchEvaluation(IsolateAction(failing_items))
        regression = find_regression(
            self._last_check, baseline, self._run_state, self._config, self._job_results
        )
        if regression is not None:
            if baseline and self._parent_check in results:
                return self._locate_regression(regression, baseline)
            # The cause may be ahead. A search with full runs is slow, so it uses any idle lane meanwhile.
            probes = [] if regression else self._split_batch().required_jobs
            return BatchEvaluation(required_jobs=[self._parent_check, *probes])
        # The tasks' own commands come first: they are usually short, and a failure voids the batch's run.
        task_checks = (
            create_task_check(member.queue_item, member.candidate, self._run_state)
            for member in self._members
        )
        checks = [*filter(None, task_checks), self._parent_check, self._last_check]
        required_jobs: list[SupervisorJob] = []
        control_check = None
        if control_spec := self._create_control_spec():
            if not (combined_candidate := self._job_results.candidates.get(control_spec)):
                required_jobs.append(control_spec)
            elif combined_candidate.control:
                checks.append(control_check := Check(combined_candidate.control, self._config.verify))
        checks += (Check(self._last_check.revision, command) for command in self._config.rubric_commands)
        if required_jobs := [*(check for check in checks if check not in results), *required_jobs]:
            return BatchEvaluation(required_jobs=required_jobs, revision=self._last_check.revision)
        return self._evaluate_results(results[control_check] if control_check else None)

    def _evaluate_results(self, control_result: CheckResult | None) -> BatchEvaluation:
        results = self._job_results.check_results
        parent_result, last_result = results[self._parent_check], results[self._last_check]
        if rewritten_paths := set(last_result.rewritten_paths) - set(parent_result.rewritten_paths):
            return self._isolate_authors(rewritten_paths)
        key = self._parent_check.revision, *(candidate.revision for candidate in self._candidates)
        if not (evidence := self._job_results.batch_evidence.get(key)):
            evidence = self._job_results.batch_evidence[key] = BatchEvidence(
                self._candidates, self._config.verify, parent_result, last_result, control_result
            )
        can_hide_failure = (
            evidence.has_unexplained_control and parent_result.exit.code == 0 and self._has_allowed_edits()
        )
        if can_hide_failure or not evidence.is_attributable:
            return self._split_batch()
        if not (batch_results := self._job_results.batch_results.get(key)):
            if isinstance(inferred_results := evidence.infer_results(results), list):
                return BatchEvaluation(required_jobs=[*inferred_results], revision=self._last_check.revision)
            if isinstance(rubric_results := self._infer_rubric_results(), list):
                return BatchEvaluation(required_jobs=[*rubric_results], revision=self._last_check.revision)
            batch_results = self._job_results.batch_results[key] = self._job_results.create_view(
                inferred_results | rubric_results
            )
        return self._evaluate_members(batch_results, evidence)

    def _infer_rubric_results(self) -> dict[Check, CheckResult] | list[Check]:
        """A rubric command runs on every candidate only if the batch makes it fail."""
        results = self._job_results.check_results
        inferred_results: dict[Check, CheckResult] = {}
        tasks = (self._run_state.tasks[member.queue_item.task_id].task for member in self._members)
        verify_commands = {self._config.verify, *(task.verify for task in tasks)}
        for command in self._config.rubric_commands:
            if command in verify_commands:  # a task's proof rests on the results of this command
                continue
            parent_check = Check(self._parent_check.revision, command)
            *checks, last_check = (Check(candidate.revision, command) for candidate in self._candidates)
            if (result := results[last_check]).exit.code != 0 and parent_check not in results:
                return [parent_check]
            if result.exit.code == 0 or results[parent_check].exit.code != 0:
                inferred_results |= dict.fromkeys(checks, replace(result, rewritten_tree=None))
            elif missing_checks := [check for check in checks if check not in results]:
                return missing_checks
        return inferred_results

    def _create_verify_check(self, index: int) -> Check:
        traced_lines = list_traceable_lines(self._candidates[: index + 1])
        return Check(self._candidates[index].revision, self._config.verify, traced_lines=traced_lines)

    def _has_allowed_edits(self) -> bool:
        """Whether any member but the first changes a path that its own `allow:` line names."""
        return any(
            is_path_allowed(path, self._run_state.tasks[member.queue_item.task_id].task.allow)
            for member in self._members[1:]
            for path in member.candidate.changed_paths
        )

    def _create_control_spec(self) -> CandidateSpec | None:
        """Return the entire batch as one candidate.

        It has no task's `allow:` lines, since an allowed edit can hide the failure of an earlier member.
        """
        if not (any(candidate.control for candidate in self._candidates) or self._has_allowed_edits()):
            return None
        parent = self._parent_check.revision
        return CandidateSpec(Snapshot(self._last_check.revision, parent), parent, self._config.allow_patterns)

    def _evaluate_members(self, batch_results: JobResults, evidence: BatchEvidence) -> BatchEvaluation:
        accepted_items = []
        failing_items: list[QueueItem] = []
        required_jobs: list[SupervisorJob] = []
        revision = None
        for member in self._members:
            item = member.queue_item
            evaluation = evaluate_item(
                item,
                member.candidate.parent,
                self._run_state,
                self._config,
                batch_results,
                is_last=member.is_last_task,
            )
            candidate, verdict = evaluation.candidate, evaluation.verdict
            if isinstance(verdict, RejectedVerdict) and not failing_items:
                action = RejectAction(item, verdict, member.candidate.digest)
                if verdict.kind in _REVIEW_REJECTION_KINDS:
                    return BatchEvaluation(action)
                # The metric ran on the member's own tree and parent, so measuring again would favour noise.
                if verdict.kind in _METRIC_REJECTION_KINDS:
                    return BatchEvaluation(None if required_jobs else action, required_jobs)
            is_rejected = isinstance(verdict, RejectedVerdict)
            is_failing = is_rejected or evaluation.is_likely_failing or self._is_rebuilt(member, candidate)
            # An approval of this member's edits would also excuse whichever member makes the control fail.
            if (
                evidence.has_unexplained_control
                and member.candidate.control
                and (is_failing or _needs_permitted_edits(evaluation))
            ):
                return self._split_batch()
            if is_failing:
                failing_items.append(item)
            elif isinstance(verdict, AcceptedVerdict) and candidate:
                accepted_items.append(AcceptedItem(item, candidate, verdict))
            required_jobs += evaluation.required_jobs
            revision = candidate.revision if candidate else None
        if failing_items:
            return BatchEvaluation(IsolateAction(tuple(failing_items)))
        return BatchEvaluation(
            None if required_jobs else LandAction(tuple(accepted_items)), required_jobs, revision
        )

    def _is_rebuilt(self, member: BatchMember, candidate: Candidate | None) -> bool:
        """Whether a command rewrote the tree of `member`, so that the batch cannot land with `candidate`.

        The members behind it are not built on the new tree. For the last member, verify must run on the new
        tree, which the gate does not request if a result for that tree has been inferred.
        """
        if candidate is member.candidate:
            return False
        inferred_revisions = {revision for other in self._candidates for revision in other.graded_revisions}
        return member is not self._members[-1] or bool(candidate and candidate.revision in inferred_revisions)

    # Failures

    def _isolate_authors(self, paths: set[str]) -> BatchEvaluation:
        authors = tuple(
            member.queue_item
            for member in self._members
            if not paths.isdisjoint(member.candidate.changed_paths)
        )
        return BatchEvaluation(IsolateAction(authors)) if authors else self._split_batch()

    def _locate_regression(self, failing_tests: set[str], baseline: CheckEvaluation) -> BatchEvaluation:
        """Search with runs of only the failing tests' files, or else with full runs."""
        result = self._job_results.check_results.get(self._last_check)
        report = result.report if result and result.report else baseline.report
        selection = select_files(report, failing_tests)
        if not selection.files and not result and failing_tests.isdisjoint(report.outcomes):
            # A new test failed, and the run has not reported its file yet.
            new_files = {edit.path for candidate in self._candidates for edit in candidate.protected_edits}
            selection = CaseSelection(tuple(sorted(new_files)))
        suspect_index = self._find_suspect(selection, result.output if result else "", baseline.result.output)
        if not selection.files:
            return self._split_batch(suspect_index)
        passing_index, failing_index = -1, len(self._members) - 1
        is_reproduced = False
        while failing_index - passing_index > 1 or not is_reproduced:
            if failing_index - passing_index == 1:
                index = failing_index
            else:
                index = _choose_probes(passing_index, failing_index, suspect_index)[0]
            check = Check(self._candidates[index].revision, self._config.verify, selection=selection)
            if not (evaluation := self._job_results.get_evaluation(check, self._config.goal.known_failing)):
                return BatchEvaluation(required_jobs=[check])
            if not failing_tests.isdisjoint(evaluation.failing_tests):
                failing_index, is_reproduced = index, True
            elif index == failing_index:  # the tests fail only together with others, or are flaky
                return self._split_batch(suspect_index)
            else:
                passing_index = index
        return BatchEvaluation(IsolateAction((self._members[failing_index].queue_item,)))

    def _find_suspect(self, selection: CaseSelection, output: str, parent_output: str) -> int | None:
        """Return the first member that changed a failing test's file, or a file that `output` names."""
        return next(
            (
                index
                for index, candidate in enumerate(self._candidates)
                if any(
                    path in selection.files or (path in output and path not in parent_output)
                    for path in candidate.changed_paths
                )
            ),
            None,
        )

    def _split_batch(self, suspect_index: int | None = None) -> BatchEvaluation:
        """Request full runs within the batch. Once such a run has started, it ends a batch of its own."""
        indexes = _choose_probes(-1, len(self._members) - 1, suspect_index)
        return BatchEvaluation(required_jobs=[self._create_verify_check(index) for index in indexes])


def _needs_permitted_edits(evaluation: ItemEvaluation) -> bool:
    """Whether the gate objects to edits of protected files, which an approval has waived or may waive."""
    verdicts = [
        evaluation.verdict,
        *(job.verdict for job in evaluation.required_jobs if isinstance(job, ReviewJob)),
    ]
    return any(isinstance(verdict, AcceptedVerdict) and verdict.permitted_paths for verdict in verdicts)


def _choose_probes(passing_index: int, failing_index: int, suspect_index: int | None) -> list[int]:
    """Return the indexes between the two that confirm the suspect, or else those at each third.

    Thirds use a second lane, and suit a range with more than one failure.
    """
    indexes = [] if suspect_index is None else [suspect_index - 1, suspect_index]
    thirds = {passing_index + math.ceil((failing_index - passing_index) * part / 3) for part in (1, 2)}
    return [index for index in indexes if passing_index < index < failing_index] or sorted(
        thirds - {failing_index}
    )
