"""Compares each test's result on the parent, on the candidate and in the control tree."""

import re
from collections.abc import Collection
from posixpath import basename, splitext

from loomwork.graders.checks import Check, CheckEvaluation
from loomwork.graders.gate.evidence import GateEvidence
from loomwork.graders.gate.matching import CaseMatcher, find_case_changes
from loomwork.graders.gate.objections import (
    build_objection,
    format_file_diffs,
    is_specification,
    list_harness_edits,
    select_approver,
)
from loomwork.graders.gate.verdicts import Approver, RejectedVerdict
from loomwork.graders.protection.guard import ProtectionKind
from loomwork.graders.protection.identity.comparison import CaseChange
from loomwork.graders.results.report import CaseOutcome
from loomwork.graders.results.selection import select_tests
from loomwork.workers.base.path_classification import is_source_path, is_test_path
from loomwork.workers.base.text import format_list, format_test_names


class ControlComparison:
    def __init__(self, evidence: GateEvidence, command: str) -> None:
        self._evidence = evidence
        self._command = command
        self._candidate = candidate = evidence.candidate
        assert candidate.control
        self._control = candidate.control
        self._parent_run, self._control_run, self._candidate_run = (
            evidence.evaluate_check(revision, command)
            for revision in (candidate.parent, candidate.control, candidate.revision)
        )
        self._control_names = evidence.match_control_tests(command)
        self._parent_names = {new_name: name for name, new_name in self._control_names.items()}
        self._candidate_names = evidence.match_candidate_tests(command)

    def find_objection(self, reported_tests: Collection[str]) -> RejectedVerdict | None:
        parent_run, control_run = self._parent_run, self._control_run
        has_harness_edits = bool(list_harness_edits(self._candidate))
        masked_tests = self._find_masked_tests()
        # A file that no longer loads represents its tests, which `masked_tests` also contains by name.
        new_load_errors = control_run.report.load_errors - parent_run.report.load_errors
        names = masked_tests - new_load_errors
        if masked_tests and reported_tests and names <= set(reported_tests) and not has_harness_edits:
            masked_tests = names = set()
        if masked_tests:
            is_user_only = (
                not parent_run.passed_tests
                or any(is_specification(name, parent_run) for name in names)
                or (has_harness_edits and not all(map(self._is_explained_by_test_edit, names)))
            )
            listed_tests = masked_tests.difference(reported_tests) or masked_tests
            return self._build_objection(f"failed in {format_test_names(listed_tests)}", is_user_only)
        # Across a whole goal, one task may fix a test and a later one rename its subject.
        if not self._evidence.policy.is_whole_goal and (renamed_tests := self._find_renamed_specifications()):
            return build_objection(
                f"it renames what {format_test_names(renamed_tests)} refers to, which failed before",
                self._candidate.edited_paths,
                [],
                Approver.USER,
            )
        if omitted_tests := self._find_omitted_tests(reported_tests):
            is_user_only = has_harness_edits or not parent_run.is_passing
            return self._build_objection(f"also runs {format_test_names(omitted_tests)}", is_user_only)
        if self._has_unexplained_failure() and not (reported_tests and not has_harness_edits):
            is_user_only = has_harness_edits or not parent_run.is_passing
            return self._build_objection(control_run.describe_failure(), is_user_only)
        return None

    def _build_objection(self, description: str, is_user_only: bool) -> RejectedVerdict:
        return build_control_objection(
            self._evidence, self._command, description, select_approver(is_user_only)
        )

    def _find_masked_tests(self) -> set[str]:
        """Return the tests that do not fail on the candidate, but fail or do not run without its edits.

        The names are the parent's.
        """
        evidence, parent_run, control_run, candidate_run = (
            self._evidence,
            self._parent_run,
            self._control_run,
            self._candidate_run,
        )
        # Removing an expected-failure mark is valid only if the original test now passes.
        unmarked_tests = {
            name
            for name in control_run.report.expected_failures
            if self._get_candidate_name(name) in candidate_run.passed_tests
        }
        failing_tests = {
            self._parent_names.get(name, name) for name in control_run.failing_tests ^ unmarked_tests
        }
        unexecuted_tests = {
            name
            for name in parent_run.executed_tests - control_run.executed_tests - self._control_names.keys()
            if self._get_candidate_name(name) in candidate_run.passed_tests
            and not self._has_moved_with_product(name)
        }
        names = {name for name in failing_tests | unexecuted_tests if not self._is_still_unmet(name)}
        names = evidence.exclude_allowed_tests(names - self._find_missing_targets(), parent_run, control_run)
        # An edit to the test itself explains its failure. Any other may be flaky.
        unexplained_names = {name for name in names if not self._is_explained_by_test_edit(name)}
        confirmed_names = evidence.exclude_flaky_tests(unexplained_names, self._command)
        if repeatable_names := confirmed_names & parent_run.passed_tests & control_run.failing_tests:
            selection = select_tests(control_run.report, repeatable_names)
            rerun = Check(self._control, self._command, is_rerun=True, selection=selection)
            if repeatable_names <= evidence.evaluate_checks([rerun])[0].passed_tests:
                full_rerun = evidence.evaluate_check(self._control, self._command, is_rerun=True)
                evidence.flaky_tests |= repeatable_names & full_rerun.passed_tests
        return names - (unexplained_names & evidence.flaky_tests)

    def _get_candidate_name(self, name: str) -> str:
        return self._candidate_names.get(name) or self._candidate.suite_edits.new_paths.get(name, name)

    def _is_still_unmet(self, name: str) -> bool:
        """Whether the candidate does not claim to pass `name`: it fails there, or is skipped as before."""
        name, parent_outcome = self._get_candidate_name(name), self._parent_run.report.outcomes.get(name)
        is_skipped = self._candidate_run.report.outcomes.get(name) is parent_outcome is CaseOutcome.SKIPPED
        return is_skipped or name in self._candidate_run.failing_tests

    def _list_changes(self, name: str) -> Collection[CaseChange]:
        return find_case_changes(self._candidate.suite_edits, name, self._parent_run).values()

    def _has_moved_with_product(self, name: str) -> bool:
        """Whether `name` is unchanged, and cannot run at its old location, like a Rust module's own tests."""
        changes = self._list_changes(name)
        return (
            name in self._candidate_names
            and bool(changes and self._control_run.is_passing)
            and (self._evidence.policy.is_whole_goal or all(change.copies for change in changes))
        )

    def _is_explained_by_test_edit(self, name: str) -> bool:
        """Whether the candidate changes `name` or test data, or the original no longer loads or compiles."""
        edits = self._candidate.protected_edits
        test_paths = {
            edit.path for edit in edits if edit.kind is ProtectionKind.TEST and not edit.is_addition
        }
        return (
            any(change.diff for change in self._list_changes(name))
            or not all(map(is_source_path, test_paths))
            or bool(
                test_paths
                and self._control_run.report.load_errors
                and name not in self._control_run.executed_tests
            )
        )

    def _find_missing_targets(self) -> set[str]:
        """Return the load errors of new modules that the command names, as `unittest tests.new` does."""
        report = self._control_run.report
        return {
            name
            for name in report.load_errors
            if report.files_by_test.get(name) not in self._candidate.edited_paths
            and re.split(r"[./:]", name)[-1] in re.split(r"\W", self._command)
            and not name.endswith(".py")
        }

    def _find_renamed_specifications(self) -> set[str]:
        """Return the parent's failing tests that pass only with other names for what they refer to."""
        names = {
            name
            for name in self._parent_run.failing_tests
            if self._get_candidate_name(name) in self._candidate_run.passed_tests
            and any(change.has_renamed_symbol for change in self._list_changes(name))
        }
        return self._evidence.exclude_allowed_tests(names, self._parent_run)

    def _find_omitted_tests(self, reported_tests: Collection[str]) -> set[str]:
        """Return the tests that only the control run lists, because the parent did not reach them."""
        evidence, parent_run, control_run = self._evidence, self._parent_run, self._control_run
        names = control_run.executed_tests - self._candidate_run.executed_tests
        if self._command == evidence.policy.verify:
            names -= parent_run.executed_tests | self._parent_names.keys()
        names -= parent_run.report.get_test_names(CaseOutcome.SKIPPED).union(reported_tests)
        matcher = CaseMatcher(self._candidate.suite_edits, control_run, self._candidate_run)
        names -= matcher.match_edited_tests(names, renamed_by_product=()).keys()
        are_names_stable = not evidence.exclude_allowed_tests(
            parent_run.executed_tests - control_run.executed_tests - self._control_names.keys(), parent_run
        )
        if not (parent_run.report.load_errors or are_names_stable):
            return set()
        return evidence.exclude_flaky_tests(evidence.exclude_allowed_tests(names, control_run), self._command)

    def _has_unexplained_failure(self) -> bool:
        """Whether the control run fails outside any test, and not only on a linter or on coverage."""
        control_run = self._control_run
        if control_run.is_passing or not self._candidate_run.is_passing:
            return False
        edits_only_reported_tests = all(
            edit.kind is ProtectionKind.TEST
            and (edit.is_addition or _is_covered_by_report(edit.path, control_run))
            for edit in self._candidate.protected_edits
        )
        is_explained = (
            control_run.failing_tests or not control_run.executed_tests or edits_only_reported_tests
        )
        return control_run.is_incomplete or control_run.result.has_setup_failed or not is_explained


def _is_covered_by_report(path: str, evaluation: CheckEvaluation) -> bool:
    """Whether `path` contains reported tests or is a helper for them. If not, another step may use it."""
    if not (reported_files := set(evaluation.report.files_by_test.values())):
        return is_source_path(path)
    is_helper = not is_test_path(basename(path)) and splitext(path)[1] in {
        splitext(file)[1] for file in reported_files
    }
    return path in reported_files or is_helper


def build_control_objection(
    evidence: GateEvidence, command: str, description: str, approver: Approver
) -> RejectedVerdict:
    """`description` says how `command` ends in the control tree."""
    candidate = evidence.candidate
    assert candidate.control
    edits = candidate.protected_edits
    suspect_edits = [edit for edit in edits if not (edit.is_addition and edit.kind is ProtectionKind.TEST)]
    paths = [edit.path for edit in suspect_edits or edits]
    control_run = evidence.evaluate_check(candidate.control, command)
    output = "" if control_run.is_passing else f"Without these changes:\n{control_run.result.output}"
    return build_objection(
        f"it relies on its own changes to {format_list(paths)}: without them, `{command}` {description}",
        paths,
        [format_file_diffs(candidate, paths), output],
        approver,
        # A new file that alters the existing tests' results is never needed.
        can_agent_fix=not candidate.edited_paths,
    )
