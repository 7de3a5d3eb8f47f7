"""Opens the client for a repository's forge."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager

from loomwork.orchestrator.forge.cache import ForgeCache
from loomwork.orchestrator.forge.credentials import find_token
from loomwork.orchestrator.forge.gitea import GiteaForge
from loomwork.orchestrator.forge.github import GithubForge
from loomwork.orchestrator.forge.models import ForgeKind, ForgeRepository
from loomwork.orchestrator.forge.protocol import Forge
from loomwork.orchestrator.forge.remotes import find_remote_name, parse_remote_url
from loomwork.orchestrator.settings import Settings
from loomwork.workers.base.state_directory import ensure_private_directory
from loomwork.workers.git.client import Git


def find_forge_repository(git: Git, settings: Settings) -> ForgeRepository:
    """Return the repository that `git`'s remote points to, without a request or a token."""
    remote_url = git.read_output("remote", "get-url", "--", find_remote_name(git))
    return parse_remote_url(
        remote_url, kind=settings.forge, server_url=settings.forge_url, environ=os.environ
    )


@contextmanager
def open_forge(git: Git, settings: Settings) -> Iterator[Forge]:
    """Yield the client for the remote of the user's repository `git`. No request is sent yet."""
    repository = find_forge_repository(git, settings)
    token = find_token(repository, os.environ, is_configured=settings.forge is not None)
    cache = ForgeCache(ensure_private_directory("forge-cache"))
    cache.remove_idle_entries()
    with closing(create_client(repository, token, cache)) as forge:
        yield forge


def create_client(repository: ForgeRepository, token: str, cache: ForgeCache) -> GithubForge | GiteaForge:
    client_type = GithubForge if repository.kind is ForgeKind.GITHUB else GiteaForge
    return client_type(repository, token, cache)
