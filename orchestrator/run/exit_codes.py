"""The exit code of a run. Every command imports this module, so it imports nothing at run time."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from loomwork.orchestrator.run.lifecycle import GoalRunResult

INTERRUPTED_EXIT_CODE = 130
_UNMET_EXIT_CODE = 1


def compute_exit_code(result: GoalRunResult, *, is_plan_only: bool, was_interrupted: bool) -> int:
    if result.error:
        return result.error.exit_code
    if result.report.is_met or (is_plan_only and result.report.plan_path):
        return 0
    return INTERRUPTED_EXIT_CODE if was_interrupted else _UNMET_EXIT_CODE
