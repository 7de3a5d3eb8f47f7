"""The check results available for one candidate, and the policy for evaluating them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from loomwork.graders.checks import Check, CheckEvaluation, CheckResult
from loomwork.graders.gate.candidates import Candidate
from loomwork.graders.gate.matching import CaseMatcher
from loomwork.graders.gate.verdicts import Approver, PendingVerdict
from loomwork.graders.proof.definitions import is_reported_as
from loomwork.graders.protection.identity.locations import get_leaf_name
from loomwork.graders.protection.paths import is_path_allowed
from loomwork.workers.git.models import Revision


@dataclass(frozen=True)
class GatePolicy:
    verify: str
    task_verify: str | None = None
    rubric_commands: tuple[str, ...] = ()
    known_failing: tuple[str, ...] = ()
    allow_patterns: tuple[str, ...] = ()
    is_last_task: bool = False  # no other task remains that could make the goal's verify pass
    can_skip_review: bool = False  # justifies running the task's verify on the parent too
    is_planned: bool = False  # a model wrote `task_verify`, so it never replaces the user's verify
    is_reviewed: bool = False
    is_whole_goal: bool = False  # the candidate is the sum of commits that the gate accepted one by one
    is_change_optional: bool = False  # the task may only ask for a check that verify does not make
    confirmed_failures: frozenset[str] = frozenset()  # tests or commands that failed before the parent too
    # A candidate with an objection that this approver cannot waive will not land, so it needs no proof.
    max_approver: Approver = Approver.USER

    @property
    def has_task_proof(self) -> bool:
        return bool(self.task_verify) and not self.is_planned

    @property
    def accepts_empty_change(self) -> bool:
        return self.has_task_proof or (bool(self.task_verify) and self.is_reviewed)


class ResultsPendingError(Exception):
    """The verdict needs check results that are not available yet."""

    def __init__(self, pending: PendingVerdict) -> None:
        self.pending = pending


class GateEvidence:
    def __init__(
        self, candidate: Candidate, policy: GatePolicy, results: Mapping[Check, CheckResult]
    ) -> None:
        self.candidate = candidate
        self.policy = policy
        self.flaky_tests: set[str] = set()
        self._results = results
        self._replacements: dict[Check, Check] = {}
        self._matches_by_command: dict[str, dict[str, str]] = {}

    def require_results(
        self, *checks: Check, prefetched_checks: Sequence[Check] = (), is_likely_failing: bool = False
    ) -> None:
        """Raise ResultsPendingError with all `checks` that have no result, so that they run concurrently.

        `prefetched_checks` run with them, but are not waited for.
        """
        if any(check not in self._results for check in checks):
            requested_checks = dict.fromkeys((*checks, *prefetched_checks))
            missing_checks = tuple(check for check in requested_checks if check not in self._results)
            raise ResultsPendingError(PendingVerdict(missing_checks, is_likely_failing))

    def evaluate_check(
        self, revision: Revision, command: str, *, is_rerun: bool = False, is_likely_failing: bool = False
    ) -> CheckEvaluation:
        check = Check(revision, command, is_rerun)
        return self.evaluate_checks(
            [self._replacements.get(check, check)], is_likely_failing=is_likely_failing
        )[0]

    def evaluate_checks(
        self, checks: Sequence[Check], *, is_likely_failing: bool = False
    ) -> list[CheckEvaluation]:
        self.require_results(*checks, is_likely_failing=is_likely_failing)
        return [CheckEvaluation(self._results[check], self.policy.known_failing) for check in checks]

    def prefer_rerun(self, revision: Revision, command: str) -> None:
        """Let the rerun of `command` stand for its first run, in which flaky tests failed."""
        self._replacements[Check(revision, command)] = Check(revision, command, is_rerun=True)

    def match_control_tests(self, command: str) -> dict[str, str]:
        """Map each of the parent's tests that has another name in the control tree to that name."""
        candidate = self.candidate
        parent_run = self.evaluate_check(candidate.parent, command)
        control_run = self.evaluate_check(candidate.control or candidate.revision, command)
        matcher = CaseMatcher(candidate.suite_edits, parent_run, control_run)
        matches = matcher.match_unedited_tests(parent_run.executed_tests - control_run.executed_tests)
        rename_words = candidate.suite_edits.refactoring.rename_words
        # A failing case is not fixed by a passing one with other parameters.
        return {
            name: new_name
            for name, new_name in matches.items()
            if name in parent_run.passed_tests
            or new_name not in control_run.passed_tests
            or get_leaf_name(rename_words(name)) == get_leaf_name(new_name)
        }

    def match_candidate_tests(self, command: str) -> dict[str, str]:
        """Map each of the parent's tests that has another name on the candidate to that name."""
        if command not in self._matches_by_command:
            candidate = self.candidate
            parent_run = self.evaluate_check(candidate.parent, command)
            candidate_run = self.evaluate_check(candidate.revision, command)
            names = parent_run.executed_tests - candidate_run.executed_tests
            matches = self.match_control_tests(command) if names else {}
            if names and candidate.control:
                matcher = CaseMatcher(candidate.suite_edits, parent_run, candidate_run)
                matches = matcher.match_edited_tests(names, renamed_by_product=matches)
            self._matches_by_command[command] = matches
        return self._matches_by_command[command]

    def exclude_flaky_tests(self, tests: set[str], command: str) -> set[str]:
        """Return `tests` without those that pass or execute in only one of two runs of the parent."""
        parent_evaluation = self.evaluate_check(self.candidate.parent, command, is_likely_failing=True)
        if not tests & parent_evaluation.executed_tests:
            return tests
        rerun_evaluation = self.evaluate_check(
            self.candidate.parent, command, is_rerun=True, is_likely_failing=True
        )
        if rerun_evaluation.result.has_setup_failed or rerun_evaluation.is_incomplete:
            return tests
        flaky_tests = tests & (
            (parent_evaluation.passed_tests - rerun_evaluation.passed_tests)
            | (parent_evaluation.executed_tests - rerun_evaluation.executed_tests)
        )
        self.flaky_tests |= flaky_tests
        return tests - flaky_tests

    def exclude_allowed_tests(self, tests: set[str], *evaluations: CheckEvaluation) -> set[str]:
        """Return `tests` without those in files that the task is allowed to change."""
        allow_patterns = self.policy.allow_patterns
        if not tests or not allow_patterns:
            return tests
        allowed_changes = [
            path for path in self.candidate.changed_paths if is_path_allowed(path, allow_patterns)
        ]
        files_by_test = {
            name: path for evaluation in evaluations for name, path in evaluation.report.files_by_test.items()
        }

        def is_allowed(file: str | None) -> bool:
            if file is None:  # any allowed change may be the cause; the control run checks the rest
                return bool(allowed_changes)
            return is_path_allowed(file, allow_patterns) or any(
                is_reported_as(path, file) for path in allowed_changes
            )

        return {name for name in tests if not is_allowed(files_by_test.get(name))}
