"""Finds the tests that fail on the parent's code and pass on the candidate. It is a pure function."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace

from loomwork.graders.checks import Check, CheckEvaluation
from loomwork.graders.proof.definitions import CaseStatus, is_reported_as
from loomwork.graders.proof.plan import ProofPlan
from loomwork.graders.protection.command_filter import FILE_INSPECTION_PROGRAMS, remove_steps
from loomwork.graders.results.selection import CaseSelection, select_files
from loomwork.workers.git.models import Revision


@dataclass(frozen=True)
class TaskProof:
    tests: frozenset[str] = frozenset()  # empty if only an exit code shows the failure


@dataclass(frozen=True)
class ProofInputs:
    plan: ProofPlan
    parent: Revision
    candidate: Revision
    # Raises if the check has no result yet, so that each check runs only once it is known to be needed.
    evaluate_check: Callable[[Check], CheckEvaluation]
    flaky_tests: set[str]  # the search adds those that it finds
    is_hollow: bool = False  # the change is only comments, formatting or stubs
    confirmed_failures: frozenset[str] = frozenset()  # tests or commands that failed before the parent too


def find_proof(inputs: ProofInputs, verify: str, task_verify: str | None) -> TaskProof | None:
    """Return the proof of a candidate that passes the gate, or None if it has none."""
    if inputs.candidate == inputs.parent:
        return None
    proof = _CommandSearch(inputs, verify).search_suite()
    if not proof and task_verify:
        return _CommandSearch(inputs, task_verify, parent_command=verify).search_task_verify()
    return proof


def has_independent_proof(
    inputs: ProofInputs, task_verify: str, changed_paths: Collection[str], control: Revision | None
) -> bool:
    """Whether `task_verify` fails on the parent, and passes without the agent's tests and scripts."""
    return (
        not any(word.removeprefix("./") in changed_paths for word in task_verify.split()[:2])
        and inputs.evaluate_check(Check(control or inputs.candidate, task_verify)).is_passing
        and _is_failing_on_parent(inputs, task_verify)
    )


def _is_failing_on_parent(inputs: ProofInputs, command: str) -> bool:
    """Whether `command` fails on the parent. A failure that can be due to chance must occur twice."""
    first_run = inputs.evaluate_check(Check(inputs.parent, command))
    if not (failures := _list_failures(inputs, command, first_run)):
        return False
    # A hollow change rarely fixes a command, so no other evidence replaces the rerun.
    if not inputs.is_hollow and (
        failures & (inputs.confirmed_failures | first_run.report.load_errors)
        or not remove_steps(command, FILE_INSPECTION_PROGRAMS)
    ):
        return True
    rerun = inputs.evaluate_check(Check(inputs.parent, command, is_rerun=True))
    inputs.flaky_tests.update(failures if rerun.is_passing else failures & rerun.passed_tests)
    return bool(failures - inputs.flaky_tests and _list_failures(inputs, command, rerun))


def _list_failures(inputs: ProofInputs, command: str, evaluation: CheckEvaluation) -> set[str]:
    """Return the failures that are not known to be flaky. `command` stands for one outside any test."""
    if evaluation.is_passing or evaluation.result.has_setup_failed:
        return set()
    return (evaluation.failing_tests or {command}) - inputs.flaky_tests


class _CommandSearch:
    """Searches the tests of `command`. The parent's result of `parent_command` lists the existing tests."""

    def __init__(self, inputs: ProofInputs, command: str, parent_command: str | None = None) -> None:
        self._inputs = inputs
        self._plan = inputs.plan
        self._command = command
        self._candidate = inputs.evaluate_check(Check(inputs.candidate, command))
        self._parent = inputs.evaluate_check(Check(inputs.parent, parent_command or command))
        self._passed_tests = self._candidate.passed_tests - inputs.flaky_tests
        self._files_by_test = self._candidate.report.files_by_test
        self._unloaded_tests = _list_unloaded_tests(self._parent, self._candidate, self._passed_tests)
        self._cases = {
            name: case
            for name in (self._passed_tests if self._plan.cases else ())
            if (case := self._plan.case_index.find_case(name, self._files_by_test.get(name)))
        }
        self._new_tests = (
            set(filter(self._is_new, self._passed_tests)) if self._plan.has_test_changes else set()
        )
        self._fixed_tests = self._list_fixed_tests(self._parent)
        self._has_unnamed_proof = False  # one of several new tests hangs or crashes on the parent's code

    def search_suite(self) -> TaskProof | None:
        plan = self._plan
        if not self._candidate.result.report:
            if plan.revision and plan.edited_files:
                return self._search_exit_code(Check(plan.revision, self._command))
            return self._get_suite_fix()
        self._exclude_flaky_fixes()
        tests = self._list_tests_in_new_code()
        if plan.revision:
            tests |= self._search_reverted_tree(plan.revision)
        else:
            tests |= self._fixed_tests
        return TaskProof(frozenset(tests)) if tests or self._has_unnamed_proof else self._get_suite_fix()

    def search_task_verify(self) -> TaskProof | None:
        # A command that names a new test file fails without the file, whatever the file contains.
        if not self._candidate.is_passing or (self._inputs.is_hollow and self._new_tests):
            return None
        if self._plan.revision:
            return self._search_exit_code(Check(self._plan.revision, self._command))
        if not _is_failing_on_parent(self._inputs, self._command):
            return None
        parent = self._inputs.evaluate_check(Check(self._inputs.parent, self._command))
        return TaskProof(frozenset(self._list_fixed_tests(parent) - self._inputs.flaky_tests))

    def _exclude_flaky_fixes(self) -> None:
        """Repeat the unchanged tests whose only known failure is the parent's, since they may be flaky."""
        failed_tests = self._fixed_tests & self._parent.failing_tests
        if not self._inputs.is_hollow:  # such a change rarely fixes a test
            failed_tests -= self._inputs.confirmed_failures
        rerun = Check(self._inputs.parent, self._command, is_rerun=True)
        # A test that passes alone may fail because of another test, which only the full run shows.
        for selection in (select_files(self._candidate.report, failed_tests), None):
            if failed_tests:
                failed_tests &= self._inputs.evaluate_check(replace(rerun, selection=selection)).passed_tests
        self._fixed_tests -= self._record_flaky_tests(failed_tests)

    def _get_suite_fix(self) -> TaskProof | None:
        """Return a proof if the command fails on the parent outside any test, as a build or a script can."""
        if not self._candidate.is_passing or self._plan.has_test_changes or self._parent.failing_tests:
            return None
        return TaskProof() if _is_failing_on_parent(self._inputs, self._command) else None

    def _search_exit_code(self, check: Check) -> TaskProof | None:
        """Return a proof if `check`, the whole command on the parent's code, fails twice."""
        if not self._candidate.is_passing:
            return None
        evaluation = self._inputs.evaluate_check(check)
        if not _list_failures(self._inputs, self._command, evaluation):
            return None
        tests = self._choose_proof_tests(evaluation, self._passed_tests)
        if not self._is_explained_by_new_symbols(evaluation, tests):
            rerun = self._inputs.evaluate_check(Check(check.revision, check.command, is_rerun=True))
            tests -= self._record_flaky_tests(tests & rerun.passed_tests)
            if not _list_failures(self._inputs, self._command, rerun):
                return None
        return TaskProof(frozenset(tests))

    def _search_reverted_tree(self, revision: Revision) -> set[str]:
        """Run the changed tests on `revision`, which has the parent's code, and return the proof tests."""
        edited_files = self._plan.edited_files
        reported_files = set(self._files_by_test.values())
        affected_files = {
            file for file in reported_files if any(is_reported_as(path, file) for path in edited_files)
        }
        has_shared_edits = any(
            not any(is_reported_as(path, file) for file in affected_files)
            for path in self._plan.existing_files
        )
        suspects = self._new_tests - self._list_tests_in_new_code()
        suspects |= {name for name in self._passed_tests if self._files_by_test.get(name) in affected_files}
        # An edit to a fixture, and not the product change, may have fixed a test.
        suspects |= self._fixed_tests if has_shared_edits else set()
        tests = self._fixed_tests - suspects
        unchecked_tests = self._passed_tests
        if suspects:
            selection = select_files(self._candidate.report, suspects)
            check = Check(revision, self._command, selection=selection)
            tests |= self._run_selection(check, suspects)
            other_tests = (unchecked_tests - suspects) & self._inputs.evaluate_check(check).executed_tests
            if has_shared_edits and not tests:
                tests = self._run_selection(check, other_tests)
            if not selection.files or self._has_unnamed_proof:
                return tests
            unchecked_tests = unchecked_tests - suspects - other_tests
        if has_shared_edits and unchecked_tests and not tests:
            return self._run_selection(
                Check(revision, self._command, selection=CaseSelection()), unchecked_tests
            )
        return tests

    def _run_selection(self, check: Check, suspects: set[str]) -> set[str]:
        """Return the proof tests among `suspects`. Each must fail `check` twice, and pass the same selection
        on the candidate: it could be flaky, or depend on a test that is not selected.
        """
        evaluation = self._inputs.evaluate_check(check)
        tests = self._choose_proof_tests(evaluation, suspects)
        is_ambiguous = not tests
        find_tests = self._list_unreached_tests if is_ambiguous else self._choose_proof_tests
        tests = tests or find_tests(evaluation, suspects)
        if not tests or self._is_explained_by_new_symbols(evaluation, tests):
            return set() if is_ambiguous else tests
        if tests & evaluation.failing_tests or evaluation.is_incomplete:
            rerun = self._inputs.evaluate_check(
                Check(check.revision, check.command, is_rerun=True, selection=check.selection)
            )
            self._record_flaky_tests(tests & rerun.passed_tests)
            tests &= find_tests(rerun, suspects)
        was_restricted = (
            check.selection != CaseSelection()
            and not self._passed_tests <= suspects | evaluation.executed_tests
        )
        if tests and was_restricted:
            control_check = Check(self._inputs.candidate, check.command, selection=check.selection)
            tests &= self._inputs.evaluate_check(control_check).passed_tests
        self._has_unnamed_proof |= is_ambiguous and bool(tests)
        return set() if is_ambiguous else tests

    def _list_unreached_tests(self, evaluation: CheckEvaluation, suspects: set[str]) -> set[str]:
        """Return the new `suspects` that have no outcome because `evaluation` hung or crashed."""
        if not evaluation.is_incomplete or self._parent.is_incomplete or evaluation.result.has_setup_failed:
            return set()
        return (suspects & self._new_tests) - self._inputs.flaky_tests - evaluation.report.outcomes.keys()

    def _choose_proof_tests(self, evaluation: CheckEvaluation, suspects: set[str]) -> set[str]:
        """Return the `suspects` whose own content fails in `evaluation`, a run of the parent's code."""
        if evaluation.result.has_setup_failed:
            return set()
        suspects = suspects - self._inputs.flaky_tests
        failed_tests = suspects & evaluation.failing_tests
        unloaded_tests = _list_unloaded_tests(evaluation, self._candidate, suspects)
        has_started_tests = (
            evaluation.report.outcomes or evaluation.report.load_errors or evaluation.is_incomplete
        )
        if evaluation.result.exit.code and not has_started_tests:
            unloaded_tests = suspects & self._new_tests  # a build step failed
        tests = (failed_tests & self._new_tests) | ((failed_tests | unloaded_tests) & self._fixed_tests)
        tests |= self._narrow_unloaded_tests(unloaded_tests & self._new_tests)
        if not (tests or failed_tests) and (
            unreached_tests := self._list_unreached_tests(evaluation, suspects)
        ):
            # A new test hangs or crashes. Of several that were not reached, any could be the cause.
            is_unambiguous = len({self._cases.get(name, name) for name in unreached_tests}) == 1
            return unreached_tests if is_unambiguous else set()
        # An unchanged test is the proof only if no new test is: its snapshot or its fixture has changed.
        return tests or failed_tests

    def _narrow_unloaded_tests(self, tests: set[str]) -> set[str]:
        """Return the new `tests` that most probably keep their file from loading."""
        tests = {
            name for name in tests if self._files_by_test.get(name) not in self._plan.unused_import_files
        }
        tests = set(filter(self._uses_new_symbol, tests)) or tests
        # In a table of cases that gained a case, the existing cases are old tests.
        added_tests = tests - self._parent.report.outcomes.keys()
        extended_cases = {self._cases.get(name) for name in added_tests}
        return added_tests | {name for name in tests if self._cases.get(name) not in extended_cases}

    def _is_explained_by_new_symbols(self, evaluation: CheckEvaluation, tests: Collection[str]) -> bool:
        """Whether `tests` do not load and use symbols that the parent lacks, so that a rerun adds nothing."""
        return (
            bool(tests and evaluation.report.load_errors)
            and evaluation.executed_tests.isdisjoint(tests)
            and all(map(self._uses_new_symbol, tests))
        )

    def _list_fixed_tests(self, parent: CheckEvaluation) -> set[str]:
        """Return the unchanged tests that fail or do not load on the parent itself."""
        tests = self._passed_tests - self._new_tests
        return (tests & parent.failing_tests) | _list_unloaded_tests(parent, self._candidate, tests)

    def _list_tests_in_new_code(self) -> set[str]:
        return {
            name
            for name, case in self._cases.items()
            if case.is_in_new_code
            and case.status is CaseStatus.CHANGED
            and case.uses_new_symbol
            and name not in self._parent.report.outcomes
        }

    def _is_new(self, name: str) -> bool:
        """Whether the test `name` is new or changed, or is a new case of a parametrized test."""
        case = self._cases.get(name)
        if case and case.status is not CaseStatus.UNCHANGED:
            return case.status is CaseStatus.CHANGED
        is_known = name in self._parent.executed_tests or name in self._unloaded_tests
        return not is_known and bool(self._parent.report.outcomes or not case)

    def _uses_new_symbol(self, name: str) -> bool:
        return name in self._cases and self._cases[name].uses_new_symbol

    def _record_flaky_tests(self, tests: set[str]) -> set[str]:
        self._inputs.flaky_tests.update(tests)
        return tests


def _list_unloaded_tests(
    evaluation: CheckEvaluation, candidate_evaluation: CheckEvaluation, tests: Iterable[str]
) -> set[str]:
    """Return the candidate's `tests` that have no outcome in `evaluation` because of a load error."""
    report, files_by_test = evaluation.report, candidate_evaluation.report.files_by_test
    if not (load_errors := report.load_errors - candidate_evaluation.report.load_errors):
        return set()
    unloaded_files = {report.files_by_test.get(name) for name in load_errors}
    # A package, a crate or a conftest.py hides tests in other files.
    hides_other_files = not unloaded_files <= set(files_by_test.values())
    return {
        name
        for name in tests
        if name not in report.outcomes and (hides_other_files or files_by_test.get(name) in unloaded_files)
    }
