"""The statements of why a task counts as done. Trailers and the journal store these texts."""

from collections.abc import Collection, Iterator

from loomwork.graders.checks import CheckEvaluation
from loomwork.workers.base.text import format_list

TASK_VERIFY_PROOF = "its own verify passed"
SUITE_FIXED_PROOF = "the goal's verify turned green"
SUITE_STILL_PASSING_PROOF = "the goal's verify stayed green"
FIXED_TESTS_PROOF_PREFIX = "red to green: "


def list_proof_statements(
    proof_tests: Collection[str],
    parent_evaluation: CheckEvaluation,
    candidate_evaluation: CheckEvaluation,
    *,
    has_task_proof: bool,
) -> Iterator[str]:
    """Yield the statements, given the goal's verify on both trees. Without any, the task is not done yet."""
    if has_task_proof:
        yield TASK_VERIFY_PROOF
    elif not candidate_evaluation.is_passing:
        return
    if proof_tests:
        yield FIXED_TESTS_PROOF_PREFIX + format_list(proof_tests, 3)
    elif candidate_evaluation.is_passing:
        yield SUITE_STILL_PASSING_PROOF if parent_evaluation.is_passing else SUITE_FIXED_PROOF
