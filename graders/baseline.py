"""Runs and validates the baseline: the first run of verify, before any agent starts."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import replace

from loomwork.graders.checks import Check, CheckEvaluation, CheckResult, Instrumentation
from loomwork.graders.results.selection import select_tests
from loomwork.workers.base.errors import InfrastructureError, InvalidRequestError
from loomwork.workers.git.models import Revision

EXIT_CODE_ONLY = "graded by exit code only"
_PORT_WORD = re.compile(r"\bport\b", re.IGNORECASE)

# A name without a slash is searched on PATH. `./test.sh` belongs to the project, and a task may create it.
_PROGRAM_NOT_FOUND = re.compile(
    r"""^(?:\S*(?:sh|env|make(?:\[\d+\])?)|\S+:\ (?:line\ )?\d+):\ (?:(?:line\ )?\d+:\ )?(?:exec:\ )?
        ['‘]?(?P<program>[\w.+-]+|/(?!\S*/lane-\d)\S+)['’]?:
        \ (?P<reason>(?:command\ )?not\ found|No\ such\ file\ or\ directory)
      | ^\S*python[\d.]*:\ No\ module\ named\ (?P<module>pytest|tox|nox|mypy|ruff|coverage|flake8|nose2)$
      | ^error:\ Failed\ to\ spawn:\ `(?P<spawned>[\w.+-]+)`""",  # noqa: RUF001
    re.MULTILINE | re.VERBOSE,
)


async def run_baseline(
    run_check: Callable[[Check], Awaitable[CheckResult]], command: str, tip: Revision, base: Revision
) -> CheckResult:
    """Run `command` on `tip`. If the result has an `instrumentation_fault`, all checks must run plain.

    A fault counts only if it also occurs on `base`, because `tip` contains agents' changes.
    """
    result = await run_check(Check(tip, command, instrumentation=Instrumentation.COMPARE))
    if not result.instrumentation_fault or tip == base:
        return result
    base_result = await run_check(Check(base, command, instrumentation=Instrumentation.COMPARE))
    return result if base_result.instrumentation_fault else await run_check(Check(tip, command))


async def rerun_without_port(
    run_check: Callable[[Check], Awaitable[CheckResult]],
    has_word: Callable[[Revision, str], Awaitable[bool]],
    check: Check,
    evaluation: CheckEvaluation,
) -> CheckResult | None:
    """Return the baseline without `$PORT`, if a failure in `evaluation` of `check` occurs only with it.

    A test may assert a default port, or expect a dotenv file to set the variable.
    """
    result, tests = evaluation.result, evaluation.failing_tests
    if evaluation.is_passing or result.exit.termination_reason or not await has_word(check.revision, "PORT"):
        return None
    if result.instrumentation_fault:
        check = replace(check, instrumentation=Instrumentation.OFF)
    selection = select_tests(evaluation.report, tests)
    rerun_check = replace(check, is_rerun=True, selection=selection if tests else None)
    baseline_check = replace(check, has_port=False)

    def list_remaining_failures(rerun_result: CheckResult) -> set[str]:
        rerun = CheckEvaluation(rerun_result, ())
        if not tests:
            return set() if rerun.is_passing else {check.command}
        # A test that is skipped, or whose file no longer loads, is not fixed.
        loaded_files = evaluation.report.load_errors - rerun.failing_tests if rerun.passed_tests else set()
        return tests - rerun.passed_tests - loaded_files

    # A full run can become the baseline, but costs more than the failing tests if the cause is another.
    is_full_run = not selection.files or _PORT_WORD.search(result.output)
    portless_result = await run_check(baseline_check if is_full_run else replace(rerun_check, has_port=False))
    fixed_failures = (tests or {check.command}) - list_remaining_failures(portless_result)
    # A flaky test may pass in any run.
    if not (fixed_failures and fixed_failures & list_remaining_failures(await run_check(rerun_check))):
        return None
    baseline = portless_result if is_full_run else await run_check(baseline_check)
    return replace(
        baseline,
        instrumentation_fault=result.instrumentation_fault,
        has_unreported_tests=result.has_unreported_tests and baseline.report is None,
    )


def describe_instrumentation_fault(command: str, fault: str) -> str:
    return (
        f"`{command}` {fault} with Loomwork's test hooks, but not when the hooks are disabled. All work is "
        f"{EXIT_CODE_ONLY}: a skipped test can go unnoticed, and KNOWN-FAILING has no effect."
    )


def describe_exit_code_grading(command: str, baseline_result: CheckResult) -> str | None:
    """Return the notice to show if proofs need the `EXIT_CODE_ONLY` caveat, or else None."""
    if fault := baseline_result.instrumentation_fault:
        return describe_instrumentation_fault(command, fault)
    if baseline_result.has_unreported_tests and baseline_result.exit.code == 0:
        return (
            f"`{command}` passes without reporting any test, although the repository has test files. Work is "
            f"{EXIT_CODE_ONLY}: check that the command runs those tests."
        )
    return None


def validate_baseline(command: str, base_evaluation: CheckEvaluation) -> None:
    """Raise if setup failed or `command` needs a program that is not installed. Tests may fail."""
    if base_evaluation.result.has_setup_failed:
        raise InfrastructureError(
            f"The setup command {base_evaluation.result.exit} on the starting commit, "
            "before any agent had changed it.",
            evidence=base_evaluation.result.output,
            next_step="Fix the setup command, or pass another with --setup. It runs in a fresh worktree: "
            "list the ignored files that it needs in .worktreeinclude. "
            "If it needs sudo, or must write to your checkout or git configuration, add --no-sandbox.",
        )
    if not base_evaluation.is_passing and (program := _find_missing_program(base_evaluation)):
        raise InvalidRequestError(
            f"The verify command `{command}` needs `{program}`, which is not installed.",
            evidence=base_evaluation.result.output,
            next_step=f"Install `{program}` on this machine or with --setup, or pass another --verify.",
        )


def _find_missing_program(base_evaluation: CheckEvaluation) -> str | None:
    if base_evaluation.failing_tests:  # the tests ran, so the output concerns the project
        return None
    for match in _PROGRAM_NOT_FOUND.finditer(base_evaluation.result.output):
        program = match["program"] or match["module"] or match["spawned"]
        is_script_argument = match["reason"] and match["reason"].startswith("No such") and "." in program
        if not is_script_argument and program != "Makefile":
            return program
    return None
