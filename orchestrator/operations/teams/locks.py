"""An inter-process lock for team operations that does not block the event loop."""

import itertools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import anyio
from filelock import FileLock, Timeout

from loomwork.memory.project import Project
from loomwork.orchestrator.context import ProgressCallback
from loomwork.orchestrator.operations.teams.records import get_teams_directory

# Not `.lock`: the pool uses register.lock in the same directory, and a team may be named `register`.
_LOCK_FILE_SUFFIX = ".turn"
_POLL_INTERVAL_SECONDS = 0.05
_POLLS_PER_PROGRESS_REPORT = 200


@asynccontextmanager
async def acquire_team_lock(
    project: Project, name: str, report_progress: ProgressCallback
) -> AsyncIterator[None]:
    lock = FileLock(get_teams_directory(project) / f"{name}{_LOCK_FILE_SUFFIX}", thread_local=False)
    for poll_count in itertools.count():
        with suppress(Timeout):
            lock.acquire(blocking=False)
            break
        if poll_count % _POLLS_PER_PROGRESS_REPORT == 0:
            await report_progress("Waiting for another team operation to finish")
        await anyio.sleep(_POLL_INTERVAL_SECONDS)
    try:
        yield
    finally:
        lock.release()
