"""Detects a candidate that passes only because it changed the parent's tests, scripts or configuration."""

import re
from collections.abc import Collection
from posixpath import basename

from loomwork.graders.checks import CheckEvaluation
from loomwork.graders.gate.control_comparison import ControlComparison, build_control_objection
from loomwork.graders.gate.evidence import GateEvidence
from loomwork.graders.gate.objections import list_harness_edits, select_approver
from loomwork.graders.gate.verdicts import Approver, RejectedVerdict, RejectionKind
from loomwork.graders.protection.command_filter import (
    FILE_INSPECTION_PROGRAMS,
    remove_path_arguments,
    remove_steps,
)
from loomwork.graders.protection.guard import ProtectionKind
from loomwork.graders.protection.runner_config import LINTERS
from loomwork.workers.base.path_classification import is_source_path
from loomwork.workers.base.text import format_list

_MISSING_TARGET_ERROR = re.compile(
    r"No rule to make target ['`][^'`]+'\.|[Mm]issing script|no test specified|no makefile found"
    r"|Could not read package\.json|does not contain recipe"
)
_SKIPPED_TARGET_MESSAGE = re.compile(r"make(?:\[\d+\])?: ['`](?P<target>[^'\n]+)' is up to date")


def find_tampering(
    evidence: GateEvidence, command: str, reported_tests: Collection[str] = ()
) -> RejectedVerdict | None:
    """`reported_tests` are omitted from the objection, because another one names them."""
    return _compare_with_control(
        evidence, command, reported_tests, is_task_verify=command != evidence.policy.verify
    ) or _object_to_skipped_recipe(evidence, command)


def _object_to_skipped_recipe(evidence: GateEvidence, command: str) -> RejectedVerdict | None:
    """Object to a new file or directory that has a target's name, for which make runs no recipe."""
    candidate = evidence.candidate
    output = evidence.evaluate_check(candidate.revision, command).result.output
    for message in _SKIPPED_TARGET_MESSAGE.finditer(output):
        target = message["target"]
        paths = [path for path in candidate.changed_paths if f"/{target}/" in f"/{path}/"]
        if paths and message[0] not in evidence.evaluate_check(candidate.parent, command).result.output:
            return RejectedVerdict(
                RejectionKind.PROTECTED,
                f"it creates `{target}`, so `{command}` no longer runs the recipe of that target",
                f"{message[0]}\n\nAdd the line `.PHONY: {target}` to the Makefile, or use another path.",
                tuple(paths),
                approver=Approver.USER,
            )
    return None


def _compare_with_control(
    evidence: GateEvidence, command: str, reported_tests: Collection[str], *, is_task_verify: bool
) -> RejectedVerdict | None:
    candidate = evidence.candidate
    if not candidate.control:
        return None
    candidate_evaluation, control_evaluation = (
        evidence.evaluate_check(candidate.revision, command),
        evidence.evaluate_check(candidate.control, command),
    )
    rewritten_paths = {edit.path for edit in candidate.protected_edits} & set(
        control_evaluation.result.rewritten_paths
    )
    if (
        is_task_verify
        and control_evaluation.is_passing
        and control_evaluation.executed_tests <= candidate_evaluation.executed_tests
        and not (rewritten_paths or candidate.suite_edits.refactoring.new_names)
    ):
        return None
    parent_evaluation = evidence.evaluate_check(candidate.parent, command)
    if rewritten_paths := rewritten_paths - set(
        parent_evaluation.result.rewritten_paths
    ):  # a formatter rewrites them on the parent too
        return build_control_objection(
            evidence, command, f"rewrites {format_list(rewritten_paths)} as it runs", Approver.USER
        )
    stopped_before_tests = not (
        control_evaluation.is_passing
        or control_evaluation.executed_tests
        or control_evaluation.report.load_errors
    )
    if stopped_before_tests and (candidate_evaluation.is_passing or candidate.edited_paths):
        if not (
            reduced_command := _reduce_command(
                evidence, command, candidate_evaluation, is_task_verify=is_task_verify
            )
        ):
            return None
        if reduced_command != command and (
            (reduced_evaluation := evidence.evaluate_check(candidate.revision, reduced_command)).is_passing
            or reduced_evaluation.executed_tests
        ):
            return _compare_with_control(
                evidence, reduced_command, reported_tests, is_task_verify=is_task_verify
            )
    if (
        control_evaluation.executed_tests
        or control_evaluation.report.load_errors
        or parent_evaluation.executed_tests
    ):
        return ControlComparison(evidence, command).find_objection(reported_tests)
    if control_evaluation.is_passing or _has_no_existing_checks(
        evidence, command, parent_evaluation, is_task_verify=is_task_verify
    ):
        return None
    if not candidate_evaluation.is_passing and all(
        edit.is_addition and edit.kind is ProtectionKind.TEST for edit in candidate.protected_edits
    ):
        return None
    # Without test results, a valid edit looks the same as one that drops a check, even if the command fails.
    approver = select_approver(not parent_evaluation.is_passing or bool(list_harness_edits(candidate)))
    return build_control_objection(evidence, command, control_evaluation.describe_failure(), approver)


def _reduce_command(
    evidence: GateEvidence, command: str, candidate_evaluation: CheckEvaluation, *, is_task_verify: bool
) -> str:
    """Return `command` without the steps and arguments that cannot work with the parent's tests."""
    edits = evidence.candidate.protected_edits
    # Type checkers are kept, because a test may be an assertion about types.
    edits_only_tests = all(
        edit.kind is ProtectionKind.TEST or basename(edit.path) == "conftest.py" for edit in edits
    )
    command = remove_steps(
        command,
        [*(FILE_INSPECTION_PROGRAMS if is_task_verify else ()), *(LINTERS if edits_only_tests else ())],
    )
    if evidence.candidate.edited_paths.isdisjoint(candidate_evaluation.report.files_by_test.values()):
        return command
    return remove_path_arguments(command, [edit.path for edit in edits if edit.is_addition])


def _has_no_existing_checks(
    evidence: GateEvidence, command: str, parent_evaluation: CheckEvaluation, *, is_task_verify: bool
) -> bool:
    """Whether `command` fails on the parent because its tests or its script do not exist yet."""
    candidate = evidence.candidate
    if parent_evaluation.is_passing or parent_evaluation.is_incomplete:
        return False
    if parent_evaluation.result.report is not None:
        return True
    existing_file_edits = [edit for edit in candidate.protected_edits if not edit.is_addition]
    if _MISSING_TARGET_ERROR.search(parent_evaluation.result.output):
        return is_task_verify or all(edit.kind is not ProtectionKind.TEST for edit in existing_file_edits)
    # The goal's verify guards the test code that the task's verify does not name.
    if not all(
        is_task_verify
        and is_source_path(edit.path)
        and edit.kind is not ProtectionKind.SCRIPT
        and edit.path not in command
        for edit in existing_file_edits
    ):
        return False
    # New configuration does not count: a file named `test` would make `make test` up to date.
    return any(
        (edit.kind is ProtectionKind.TEST and candidate.adds_first_tests)
        or edit.path in command + parent_evaluation.result.output
        for edit in candidate.protected_edits
        if edit.is_addition and edit.kind is not ProtectionKind.CONFIG
    )
