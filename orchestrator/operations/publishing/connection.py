"""Connects to the forge and the git remote of the user's repository."""

from collections.abc import Iterator
from contextlib import contextmanager

from loomwork.orchestrator.forge.connection import open_forge
from loomwork.orchestrator.forge.remotes import find_remote_name
from loomwork.orchestrator.operations.publishing.remote import GitRemote
from loomwork.orchestrator.settings import Settings
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.git.repository import Repository
from loomwork.workers.processes.run_registry import is_started_by_run


def require_user_process() -> None:
    """Refuse an agent, a verify command or a setup command."""
    if is_started_by_run():
        raise InvalidRequestError(
            "Only the user can publish, and this process was started by a run.",
            next_step="Leave your work in the files. The user decides what is published.",
        )


@contextmanager
def open_remote(repository: Repository, settings: Settings) -> Iterator[GitRemote]:
    """Yield the remote, without sending a request."""
    require_user_process()
    with open_forge(repository.git, settings) as forge:
        yield GitRemote(repository.configure_for_writing({}), find_remote_name(repository.git), forge)
