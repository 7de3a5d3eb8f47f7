"""Executes jobs on worker nodes. Temporal schedules the jobs, and a git remote transfers their content."""

from importlib.util import find_spec

from loomwork.workers.base.errors import InvalidRequestError


def require_temporal() -> None:
    if not find_spec("temporalio"):
        raise InvalidRequestError(
            "Running on worker nodes requires the temporalio package, which is not installed.",
            next_step="Install Loomwork with its extra: loomwork[temporal]",
        )
