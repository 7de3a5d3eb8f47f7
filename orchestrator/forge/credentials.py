"""Finds a forge's token, and passes it to git without a file or an argument."""

import base64
import shutil
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit

from loomwork.orchestrator.forge.models import ForgeKind, ForgeRepository
from loomwork.orchestrator.forge.remotes import is_github_cloud_host
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.git.client import Git

_GITHUB_VARIABLES = ("GITHUB_TOKEN", "GH_TOKEN")
_ENTERPRISE_VARIABLES = ("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")
_GITEA_VARIABLES = ("GITEA_TOKEN", "FORGEJO_TOKEN")
_GH_TIMEOUT_SECONDS = 30


def find_token(repository: ForgeRepository, environ: Mapping[str, str], *, is_configured: bool) -> str:
    """Return the token for `repository`. `is_configured` is whether the setting `forge` selected its kind."""
    host = urlsplit(repository.server_url).netloc
    names: tuple[str, ...]
    if repository.kind is ForgeKind.GITEA:
        names = _GITEA_VARIABLES
    elif is_github_cloud_host(host):
        names = _GITHUB_VARIABLES
    elif is_configured or repository.server_url == environ.get("GITHUB_SERVER_URL"):
        names = _ENTERPRISE_VARIABLES + _GITHUB_VARIABLES
    else:  # a token for github.com must not go to a server that was recognized only by its name
        names = _ENTERPRISE_VARIABLES
    is_github = repository.kind is ForgeKind.GITHUB
    for name in names:
        if token := environ.get(name, "").strip():
            if not (token.isascii() and token.isprintable()):
                raise InvalidRequestError(
                    f"{name} contains characters that no token has.", next_step=f"Set {name} again."
                )
            return token
    if is_github and (token := _read_gh_token(host, environ)):
        return token
    raise InvalidRequestError(
        f"No token for {repository.server_url} was found.",
        next_step=f"Set {' or '.join(names)}{', or run `gh auth login`' if is_github else ''}.",
    )


def add_git_credentials(git: Git, server_url: str, token: str) -> Git:
    """Return a `Git` whose environment configures an Authorization header for `server_url` only."""
    key = f"http.{server_url}/.extraHeader"
    header = "Authorization: Basic " + base64.b64encode(f"x-access-token:{token}".encode()).decode()
    index = int(git.environment.get("GIT_CONFIG_COUNT") or 0)
    return git.with_environment(
        GIT_CONFIG_COUNT=str(index + 2),
        GIT_TRACE_REDACT="1",
        GIT_TRACE2_CONFIG_PARAMS="",
        GIT_TRACE2_ENV_VARS="",
        **{
            f"GIT_CONFIG_KEY_{index}": key,
            f"GIT_CONFIG_VALUE_{index}": "",  # discards a header that a CI checkout has stored
            f"GIT_CONFIG_KEY_{index + 1}": key,
            f"GIT_CONFIG_VALUE_{index + 1}": header,
        },
    )


def _read_gh_token(host: str, environ: Mapping[str, str]) -> str:
    if program := shutil.which("gh", path=environ.get("PATH", "")):
        with suppress(OSError, subprocess.SubprocessError):
            return subprocess.run(
                [program, "auth", "token", "--hostname", host],
                env=environ,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                check=True,
                timeout=_GH_TIMEOUT_SECONDS,
            ).stdout.strip()
    return ""
