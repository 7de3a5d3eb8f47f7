"""Errors that a user can act on. Any other exception is a bug in Loomwork."""

import errno

TYPE_CHECKING = False  # the compression hook loads this module, and `typing` is slow to import
if TYPE_CHECKING:
    from typing import ClassVar


class LoomworkError(Exception):
    """An error with a problem statement, optional evidence and a next step."""

    exit_code: ClassVar[int] = 1

    def __init__(self, problem: str, *, next_step: str, evidence: str = "") -> None:
        super().__init__(problem)
        self.problem = problem
        self.evidence = evidence
        self.next_step = next_step

    def __str__(self) -> str:
        return "\n".join(part for part in (self.problem, self.evidence.rstrip(), self.next_step) if part)


class InvalidRequestError(LoomworkError):
    """The request is invalid, and no work was started."""

    exit_code = 2


class InfrastructureError(LoomworkError):
    """A dependency of the run failed, independently of any task."""

    exit_code = 3


def convert_to_user_error(error: BaseException) -> LoomworkError | None:
    """Return the user-facing error for `error`, which may be an exception group, or None for a bug."""
    if isinstance(error, BaseExceptionGroup):
        user_errors = [convert_to_user_error(exception) for exception in error.exceptions]
        return user_errors[0] if all(user_errors) else None
    if isinstance(error, OSError):
        advice = "Free some disk space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Fix the cause"
        return InfrastructureError(
            f"{error}.", next_step=f"{advice}, then run the same command again. No work has been removed."
        )
    return error if isinstance(error, LoomworkError) else None
