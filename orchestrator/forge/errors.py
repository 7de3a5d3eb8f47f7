"""Errors from a forge. None of them contains the token."""

from contextlib import AbstractContextManager
from dataclasses import dataclass

from loomwork.workers.base.errors import InfrastructureError, InvalidRequestError


class ForgeUnavailableError(InfrastructureError):
    """An outage or a rate limit. A write that raised this error may have been applied."""

    def __init__(self, problem: str, *, retry_after_seconds: float, evidence: str = "") -> None:
        super().__init__(
            problem,
            evidence=evidence,
            next_step=f"Run the same command again in {retry_after_seconds:.0f} s. No work has been removed.",
        )
        self.retry_after_seconds = retry_after_seconds


class ForgeRequestError(InvalidRequestError):
    """The forge rejected a request, and would reject it again."""

    def __init__(self, problem: str, *, status_code: int, next_step: str, evidence: str = "") -> None:
        super().__init__(problem, next_step=next_step, evidence=evidence)
        self.status_code = status_code


def ignore_status(*status_codes: int) -> AbstractContextManager[None, bool]:
    """Suppress a `ForgeRequestError` that has one of `status_codes`."""
    return _StatusSuppressor(status_codes)


@dataclass(frozen=True)
class _StatusSuppressor(AbstractContextManager[None, bool]):
    status_codes: tuple[int, ...]

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> bool:
        return isinstance(error, ForgeRequestError) and error.status_code in self.status_codes
