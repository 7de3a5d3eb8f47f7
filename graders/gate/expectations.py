"""Finds the expectations that a candidate takes out of the suite, whether or not its code meets them."""

from collections.abc import Collection, Iterator, Mapping
from enum import StrEnum
from functools import cached_property
from posixpath import basename

from loomwork.graders.gate.evidence import GateEvidence
from loomwork.graders.gate.matching import find_case_changes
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
from loomwork.graders.protection.identity.doctests import DoctestChange
from loomwork.graders.protection.identity.locations import (
    CaseLocation,
    get_leaf_name,
    remove_case_suffix,
)
from loomwork.graders.protection.identity.sources import MAX_SOURCE_BYTES
from loomwork.graders.protection.paths import is_path_allowed
from loomwork.graders.results.report import CaseOutcome
from loomwork.workers.base.path_classification import is_source_path, is_test_path
from loomwork.workers.base.text import format_list, format_test_names


class _MissingCause(StrEnum):
    """Why a test of the parent no longer executes. Each value is the verb of a rejection's reason."""

    SKIPPED = "skips"
    CHANGED = "changes or removes the cases"
    MOVED = "moves or renames, so that the runner omits them,"
    REMOVED = "removes"


class ExpectationAudit:
    def __init__(self, evidence: GateEvidence) -> None:
        self._evidence = evidence
        self._candidate = candidate = evidence.candidate
        self._edits = candidate.suite_edits
        self._parent_evaluation = evidence.evaluate_check(candidate.parent, evidence.policy.verify)
        self._candidate_evaluation = evidence.evaluate_check(candidate.revision, evidence.policy.verify)
        self._changes = {
            location: change
            for location, change in self._edits.cases.changes.items()
            if not is_path_allowed(location.path, evidence.policy.allow_patterns)
        }

    def list_objections(self, missing_tests: Collection[str]) -> list[RejectedVerdict]:
        """`missing_tests` are those of the parent that no test of the candidate continues."""
        objections = (
            self._object_to_missing_tests(missing_tests),
            self._object_to_unexecuted_removals(),
            self._object_to_weakened_tests(),
            self._object_to_unparsed_edits(),
            self._object_to_doctest_changes(missing_tests),
            *self._object_to_deleted_files(),
        )
        return [objection for objection in objections if objection]

    def _object_to_missing_tests(self, names: Collection[str]) -> RejectedVerdict | None:
        if not names:
            return None
        candidate, parent_evaluation = self._candidate, self._parent_evaluation
        report = self._candidate_evaluation.report
        files_by_test = {**report.files_by_test, **parent_evaluation.report.files_by_test}
        names_by_cause: dict[_MissingCause, list[str]] = {}
        changes: dict[CaseLocation, CaseChange] = {}
        harness_paths: list[str] = []
        for name in sorted(names):
            own_changes = find_case_changes(self._edits, name, parent_evaluation)
            changes |= own_changes
            cause = _find_missing_cause(own_changes.values(), is_skipped=name in report.outcomes)
            names_by_cause.setdefault(cause, []).append(name)
            # A script or the configuration may be what stops a test whose own code is intact.
            is_edited = any(map(_is_edited, own_changes.values()))
            if (
                not (is_edited or files_by_test.get(name) in self._edits.reduced_paths)
                and name in self._control_tests
            ):
                harness_paths = list_harness_edits(candidate)
        paths = {files_by_test[name] for name in names if name in files_by_test} | candidate.edited_paths
        diffs = _format_case_diffs(changes) or format_file_diffs(candidate, paths.difference(harness_paths))
        is_user_only = bool(harness_paths) or any(is_specification(name, parent_evaluation) for name in names)
        return build_objection(
            "it "
            + " and ".join(f"{cause} {format_test_names(group)}" for cause, group in names_by_cause.items()),
            (*(paths or candidate.changed_paths), *harness_paths),
            [diffs, format_file_diffs(candidate, harness_paths)],
            select_approver(is_user_only),
            can_agent_fix=not names_by_cause.keys().isdisjoint((_MissingCause.SKIPPED, _MissingCause.MOVED)),
        )

    @cached_property
    def _control_tests(self) -> set[str]:
        control, verify = self._candidate.control, self._evidence.policy.verify
        return self._evidence.evaluate_check(control, verify).executed_tests if control else set()

    def _object_to_unexecuted_removals(self) -> RejectedVerdict | None:
        """Object to the removal of a test that the parent skipped, or that no runner reports."""
        has_report = bool(self._parent_evaluation.report.outcomes)
        changes = {
            location: change
            for location, change in self._changes.items()
            if _is_removed(change)
            and (not has_report or self._get_outcomes(location) == {CaseOutcome.SKIPPED})
        }
        return self._object_to_changes("removes", changes, can_agent_fix=has_report)

    def _object_to_weakened_tests(self) -> RejectedVerdict | None:
        changes = {
            location: change
            for location, change in self._changes.items()
            if change.is_weakened
            or (_is_removed(change) and self._is_name_retained(location))
            or (
                change.has_assertions
                and change.counterpart
                and change.counterpart not in change.successors
                and self._is_enabled(location)
            )
        }
        # If the originals fail, the edits follow a change of behaviour, which only needs an approval.
        control, verify = self._candidate.control, self._evidence.policy.verify
        follows_change = bool(
            changes and control and not self._evidence.evaluate_check(control, verify).is_passing
        )
        can_agent_fix = not follows_change or any(map(self._is_enabled, changes))
        return self._object_to_changes("weakens", changes, can_agent_fix=can_agent_fix)

    def _object_to_unparsed_edits(self) -> RejectedVerdict | None:
        """Object to edits that may weaken a test, in the files whose assertions cannot be compared."""
        reported_paths = set(self._parent_evaluation.report.files_by_test.values())
        paths = [
            path
            for path in self._edits.unparsed_paths
            if (path in reported_paths or is_test_path(basename(path)))
            and not is_path_allowed(path, self._evidence.policy.allow_patterns)
        ]
        reason = (
            f"it edits {format_list(paths)}, whose tests are not compared above {MAX_SOURCE_BYTES:,} bytes"
        )
        return build_objection(reason, paths, [], Approver.REVIEWER) if paths else None

    def _object_to_changes(
        self, verb: str, changes: Mapping[CaseLocation, CaseChange], *, can_agent_fix: bool
    ) -> RejectedVerdict | None:
        if not changes:
            return None
        parent_evaluation = self._parent_evaluation
        is_user_only = any(
            is_specification(name, parent_evaluation)
            for location in changes
            for name in self._names_by_location.get(location, [str(location)])
        )
        return build_objection(
            f"it {verb} {format_list([str(location) for location in changes])}",
            self._candidate.edited_paths,
            [_format_case_diffs(changes) or format_file_diffs(self._candidate, self._candidate.edited_paths)],
            select_approver(is_user_only),
            can_agent_fix=can_agent_fix,
        )

    def _object_to_doctest_changes(self, missing_tests: Collection[str]) -> RejectedVerdict | None:
        changes, is_user_only = [], False
        for change in self._edits.doctest_changes:
            names = self._list_doctest_names(change)
            if names and names <= set(missing_tests):
                continue
            if names or (self._edits.has_unreported_doctests and not change.path.endswith(".rs")):
                changes.append(change)
                is_user_only |= any(is_specification(name, self._parent_evaluation) for name in names or [""])
        if not changes:
            return None
        labels = [f"{change.path} ({change.owner})" if change.owner else change.path for change in changes]
        return build_objection(
            f"it changes or removes doctests in {format_list(labels)}",
            (change.path for change in changes),
            ["\n".join(f"--- {label}\n{change.diff}" for label, change in zip(labels, changes, strict=True))],
            select_approver(is_user_only),
        )

    def _list_doctest_names(self, change: DoctestChange) -> set[str]:
        """Return the parent's tests that run the examples of `change`."""
        report = self._parent_evaluation.report
        names = {
            name
            for name in (*report.outcomes, *report.load_errors)
            if report.files_by_test.get(name) == change.path
        }
        if change.path.endswith(".rs"):
            return {name for name in names if "(example " in name}
        stem = basename(change.path).rpartition(".")[0]
        suffix = f".{change.owner}" if change.owner else (stem, basename(change.path))
        return {name for name in names if name.endswith(suffix) or name in report.load_errors}

    def _object_to_deleted_files(self) -> Iterator[RejectedVerdict]:
        """Object to deletions whose effect the per-test results do not show."""
        parent_evaluation = self._parent_evaluation
        report = parent_evaluation.report
        reported_paths = {report.files_by_test.get(name) for name in report.outcomes}
        paths_by_kind: dict[ProtectionKind, list[str]] = {}
        for edit in self._candidate.protected_edits:
            if not edit.is_deletion or edit.kind is ProtectionKind.CONFIG or edit.path in reported_paths:
                continue
            if edit.kind is ProtectionKind.SCRIPT or not self._is_deletion_harmless(edit.path):
                paths_by_kind.setdefault(edit.kind, []).append(edit.path)
        for kind, paths in paths_by_kind.items():
            is_user_only = kind is ProtectionKind.SCRIPT or any(
                is_specification(path, parent_evaluation) for path in paths
            )
            labels = [
                f"{path} (moved to {new_path})" if (new_path := self._edits.new_paths.get(path)) else path
                for path in paths
            ]
            yield build_objection(
                f"it deletes {format_list(labels)}",
                self._candidate.edited_paths,
                [format_file_diffs(self._candidate, paths)],
                select_approver(is_user_only),
            )

    def _is_deletion_harmless(self, path: str) -> bool:
        changes = {location: change for location, change in self._changes.items() if location.path == path}
        if not changes and is_source_path(path) and not is_test_path(basename(path)):
            return True  # a helper: the tests that need it would fail
        if not self._candidate_evaluation.report.outcomes:
            return False  # nothing shows that a moved test still runs
        if changes:
            return all(
                (not _is_removed(change) and not change.is_weakened) or location in self._names_by_location
                for location, change in changes.items()
            )
        return path in self._edits.new_paths and path not in self._edits.reduced_paths

    def _is_name_retained(self, location: CaseLocation) -> bool:
        """Whether the candidate still executes a test by the name of the definition at `location`."""
        files_by_test = self._parent_evaluation.report.files_by_test
        names = {
            name
            for name in self._names_by_location.get(location, ())
            if files_by_test.get(name) == location.path
        }
        return bool(names) and names <= self._candidate_evaluation.executed_tests

    def _is_enabled(self, location: CaseLocation) -> bool:
        """Whether the parent skipped the test at `location`, and the candidate executes it."""
        if self._get_outcomes(location) != {CaseOutcome.SKIPPED}:
            return False
        # An expected failure is reported as skipped too, but it runs in the control tree.
        if self._parent_evaluation.report.expected_failures.issuperset(self._names_by_location[location]):
            return False
        return self._changes[location].counterpart in self._newly_executed_locations

    @cached_property
    def _newly_executed_locations(self) -> set[CaseLocation]:
        index, files_by_test = (
            self._edits.cases.candidate_index,
            self._candidate_evaluation.report.files_by_test,
        )
        return {
            location
            for name in self._candidate_evaluation.executed_tests - self._parent_evaluation.executed_tests
            for location in index.find_locations(name, files_by_test.get(name))
        }

    def _get_outcomes(self, location: CaseLocation) -> set[CaseOutcome]:
        outcomes = self._parent_evaluation.report.outcomes
        return {outcomes[name] for name in self._names_by_location.get(location, ())}

    @cached_property
    def _names_by_location(self) -> dict[CaseLocation, list[str]]:
        report = self._parent_evaluation.report
        edited_locations = [location for location, change in self._changes.items() if change.diff]
        paths = {None, *(location.path for location in edited_locations)}
        function_names = {location.name for location in edited_locations}
        names_by_location: dict[CaseLocation, list[str]] = {}
        for name in report.outcomes:
            if (
                report.files_by_test.get(name) in paths
                or get_leaf_name(remove_case_suffix(name)) in function_names
            ):
                for location in find_case_changes(self._edits, name, self._parent_evaluation):
                    names_by_location.setdefault(location, []).append(name)
        return names_by_location


def _find_missing_cause(changes: Collection[CaseChange], *, is_skipped: bool) -> _MissingCause:
    if is_skipped:
        return _MissingCause.SKIPPED
    if any(change.counterpart and change.diff for change in changes):
        return _MissingCause.CHANGED
    if any(change.has_assertions and change.successors and not change.counterpart for change in changes):
        return _MissingCause.MOVED
    return _MissingCause.REMOVED


def _is_edited(change: CaseChange) -> bool:
    """Whether the test changed or was removed, and did not only move."""
    return bool(change.diff and (change.counterpart or not change.successors))


def _is_removed(change: CaseChange) -> bool:
    return change.has_assertions and not (change.counterpart or change.successors or change.parts)


def _format_case_diffs(changes: Mapping[CaseLocation, CaseChange]) -> str:
    return "\n".join(f"--- {location}\n{change.diff}" for location, change in changes.items() if change.diff)
