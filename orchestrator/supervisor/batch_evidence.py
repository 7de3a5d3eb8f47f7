"""Infers the verify result of each candidate in a batch, so that the gate can evaluate each on its own.

Verify runs in full on the batch's parent, on its last candidate, and on that candidate with all of the
batch's edits to protected files reverted. A test that has one outcome in all three, in a file that the batch
does not change, is assumed to have it in between. All other tests are run on the candidates in between.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from loomwork.graders.checks import Check, CheckResult
from loomwork.graders.gate.candidates import Candidate
from loomwork.graders.results.line_map import FileLines
from loomwork.graders.results.report import CaseOutcome, CheckReport
from loomwork.graders.results.selection import CaseSelection
from loomwork.workers.base.path_classification import is_test_path
from loomwork.workers.git.models import Revision
from loomwork.workers.processes.runner import ProcessExit


class BatchEvidence:
    def __init__(
        self,
        candidates: Sequence[Candidate],
        command: str,
        parent_result: CheckResult,
        last_result: CheckResult,
        control_result: CheckResult | None,
    ) -> None:
        self._candidates = candidates
        self._command = command
        self._parent_result = parent_result
        self._last_result = last_result
        self._control_result = control_result
        self._results = [parent_result, last_result, *filter(None, [control_result])]
        self._test_files = [_list_test_files(candidate) for candidate in candidates]

    @cached_property
    def is_attributable(self) -> bool:
        """Whether tests in known files account for every difference between the full runs."""
        reports = [result.report for result in self._results]
        return (
            not any(map(_is_aborted, self._results))
            and len({report is None for report in reports}) == 1
            and None not in self._differing_files
            and _has_failed_step(self._parent_result) == _has_failed_step(self._last_result)
            # A step such as a linter may only be reached once the tests pass.
            and not (_has_failed_step(self._last_result) and self._differing_files)
        )

    @property
    def has_unexplained_control(self) -> bool:
        """Whether the control run fails outside any test, so that any of the edits may be the cause."""
        control_result = self._control_result
        return bool(control_result and _has_failed_step(control_result))

    def infer_results(self, results: Mapping[Check, CheckResult]) -> dict[Check, CheckResult] | list[Check]:
        """Return the inferred result of each full run that is omitted, or the selective runs still needed."""
        candidate_checks = dict(self._iterate_candidate_checks())
        if missing_checks := [check for check in candidate_checks.values() if check not in results]:
            return missing_checks
        # Where a selective run costs as much as a full one, a clean control run of the batch stands for all.
        needs_control_checks = self._differing_files or all(
            _honours_selection(results[check], check, self._parent_result)
            for check in candidate_checks.values()
        )
        control_checks = dict(self._iterate_control_checks()) if needs_control_checks else {}
        if missing_checks := [check for check in control_checks.values() if check not in results]:
            return missing_checks
        inferred_results: dict[Check, CheckResult] = {}
        control_result = self._control_result or self._last_result
        result = self._parent_result
        for index, candidate in enumerate(self._candidates):
            if candidate.control:
                if check := control_checks.get(candidate.control):
                    member_control = _combine_results(result, check, results[check], control_result)
                else:  # it has the tests of the member's parent
                    is_step_result = result.report is None or _has_failed_step(control_result)
                    member_control = replace(
                        control_result if is_step_result else result, report=result.report
                    )
                inferred_results.setdefault(Check(candidate.control, self._command), member_control)
            if check := candidate_checks.get(candidate.revision):
                result = _combine_results(result, check, results[check], self._last_result)
            # Only the last candidate's tree is verified, so only that candidate can include rewritten files.
            result = replace(result, rewritten_tree=None, unexecuted_lines=self._list_unexecuted_lines(index))
            if candidate is not self._candidates[-1]:
                inferred_results[Check(candidate.revision, self._command)] = result
        return inferred_results

    def _list_unexecuted_lines(self, index: int) -> tuple[FileLines, ...]:
        """The last candidate's trace describes the files that no candidate after `index` changes."""
        later_paths = {
            path for candidate in self._candidates[index + 1 :] for path in candidate.changed_paths
        }
        return tuple(file for file in self._last_result.unexecuted_lines if file.path not in later_paths)

    @cached_property
    def _differing_files(self) -> set[str | None]:
        """The files whose tests are not the same in every full run, apart from new tests that pass."""
        parent_outcomes, last_outcomes, *control_outcomes = map(_get_outcomes, self._results)
        files_by_test: dict[str, str] = {}
        for result in self._results:
            files_by_test |= result.report.files_by_test if result.report else {}
        changed_files = frozenset().union(*self._test_files)
        names = {name for name, _ in parent_outcomes.items() ^ last_outcomes.items()}
        names -= {
            name
            for name in names - parent_outcomes.keys()
            if last_outcomes[name] is not CaseOutcome.FAILED
            and (files_by_test[name] in changed_files if name in files_by_test else changed_files)
        }
        for outcomes in control_outcomes:
            names |= {name for name, _ in parent_outcomes.items() ^ outcomes.items()}
        return {files_by_test.get(name) for name in names}

    def _iterate_candidate_checks(self) -> Iterator[tuple[Revision, Check]]:
        """Each candidate's own code must pass its tests: a later task's code must not supply its proof."""
        for index, candidate in enumerate(self._candidates[:-1]):
            # On a failing parent, a candidate may add a test that fails until any later one fixes it.
            first_index = index if self._parent_result.exit.code == 0 else 0
            test_files = self._test_files[first_index : index + 1]
            if any(test_files) or self._differing_files:
                yield candidate.revision, self._create_check(candidate.revision, test_files)

    def _iterate_control_checks(self) -> Iterator[tuple[Revision, Check]]:
        """The batch's control run lacks the new tests, which a later task's edits could also mask."""
        for index, candidate in enumerate(self._candidates):
            test_files = [*self._test_files[:index], frozenset(candidate.edited_paths)]
            if (
                candidate.control
                and candidate.control != candidate.parent
                and self._parent_result.report
                and (any(test_files) or self._differing_files)
            ):
                yield candidate.control, self._create_check(candidate.control, test_files)

    def _create_check(self, revision: Revision, test_files: Sequence[frozenset[str]]) -> Check:
        files = frozenset(filter(None, self._differing_files)).union(*test_files)
        return Check(revision, self._command, selection=CaseSelection(tuple(sorted(files))))


def _combine_results(
    parent_result: CheckResult, check: Check, result: CheckResult, full_result: CheckResult
) -> CheckResult:
    """Complete `result` with the other tests of `parent_result` and the other steps of `full_result`."""
    parent_report, report = parent_result.report, result.report
    if parent_report is None or _is_aborted(result):
        return result
    assert check.selection
    report, selected_files = report or CheckReport(), set(check.selection.files)
    retained_tests = {
        name
        for name in _get_outcomes(parent_result)
        if parent_report.files_by_test.get(name) not in selected_files
    }
    retained_outcomes = {
        name: outcome for name, outcome in parent_report.outcomes.items() if name in retained_tests
    }
    # A runner may report the tests outside the selection as skipped.
    outcomes = retained_outcomes | {
        name: outcome
        for name, outcome in report.outcomes.items()
        if name not in retained_tests or outcome is not CaseOutcome.SKIPPED
    }
    combined_report = replace(
        report,
        outcomes=outcomes,
        files_by_test={**parent_report.files_by_test, **report.files_by_test},
        load_errors=report.load_errors | (parent_report.load_errors & retained_tests),
        expected_failures=report.expected_failures | (parent_report.expected_failures & retained_tests),
    )
    has_failures = bool(combined_report.load_errors) or CaseOutcome.FAILED in outcomes.values()
    process_exit = full_result.exit if _has_failed_step(full_result) else ProcessExit(int(has_failures))
    return replace(result, exit=process_exit, report=combined_report)


def list_traceable_lines(candidates: Sequence[Candidate]) -> tuple[FileLines, ...]:
    """Return the changed lines of `candidates` in the files whose line numbers no later candidate shifts."""
    files: list[FileLines] = []
    for candidate in candidates:
        files = [file for file in files if file.path not in candidate.changed_paths]
        files += candidate.changed_lines
    return tuple(files)


def _list_test_files(candidate: Candidate) -> frozenset[str]:
    """Return the changed test files, including those that an `allow:` line leaves unprotected."""
    protected_paths = (edit.path for edit in candidate.protected_edits)
    return frozenset(filter(is_test_path, candidate.changed_paths)).union(protected_paths)


def _get_outcomes(result: CheckResult) -> dict[str, CaseOutcome]:
    report = result.report or CheckReport()
    return {**report.outcomes, **dict.fromkeys(report.load_errors, CaseOutcome.FAILED)}


def _is_aborted(result: CheckResult) -> bool:
    has_exited_early = result.report is not None and result.report.has_exited_early
    return has_exited_early or result.has_setup_failed or result.exit.termination_reason is not None


def _has_failed_step(result: CheckResult) -> bool:
    """Whether the command failed although no test did."""
    return result.exit.code != 0 and CaseOutcome.FAILED not in _get_outcomes(result).values()


def _honours_selection(result: CheckResult, check: Check, parent_result: CheckResult) -> bool:
    """Whether `result` omits any test of the parent that is outside the selection, if there is one."""
    assert check.selection
    if not (parent_report := parent_result.report):
        return False
    other_tests = {
        name
        for name in parent_report.get_test_names(CaseOutcome.PASSED)
        if parent_report.files_by_test.get(name) not in check.selection.files
    }
    return not other_tests or not other_tests <= (result.report or CheckReport()).get_test_names(
        CaseOutcome.PASSED
    )
