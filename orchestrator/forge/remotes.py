"""Identifies the forge and the repository from a git remote's URL and the settings."""

import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from loomwork.orchestrator.forge.models import ForgeKind, ForgeRepository
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.git.client import Git

_SCP_URL = re.compile(r"(?P<authority>[^/:]+):(?!//)/?(?P<path>.+)")
_SERVER_URL = re.compile(r"https?://(?:[\w.-]+|\[[\da-fA-F:]+\])(?::[0-9]{1,5})?(?:/[\w.~%/-]*)?")
_PATH_SEGMENT = re.compile(r"(?!\.\.?$)[\w.-]+", re.ASCII)
_GITHUB_HOST_ALIASES = ("ssh.github.com", "www.github.com")
_GITEA_HOSTS = ("codeberg.org", "gitea.com")


def find_remote_name(git: Git) -> str:
    """Return `origin`, or the only remote."""
    names = git.read_output("remote").split()
    if "origin" in names or len(names) == 1:
        return "origin" if "origin" in names else names[0]
    raise InvalidRequestError(
        f"The repository has no remote named `origin`{', and several others' if names else ''}.",
        next_step="Add it with `git remote add origin URL`.",
    )


def is_github_cloud_host(host: str) -> bool:
    return host == "github.com" or host.endswith(".ghe.com")


def parse_remote_url(
    remote_url: str, *, kind: str | None, server_url: str | None, environ: Mapping[str, str]
) -> ForgeRepository:
    """Return the repository at `remote_url`. `kind` and `server_url` are `forge` and `forge-url`."""
    if match := _SCP_URL.fullmatch(remote_url):
        remote_url = f"ssh://{match['authority']}/{match['path']}"
    try:
        url = urlsplit(remote_url)
    except ValueError:
        url = urlsplit("")
    segments = url.path.strip("/").removesuffix(".git").split("/")
    if (
        not (url.hostname or server_url)
        or len(segments) < 2
        or not all(map(_PATH_SEGMENT.fullmatch, segments[-2:]))
    ):
        raise InvalidRequestError(  # the URL may contain a password
            "The remote's URL does not name a server, an owner and a repository.",
            next_step="Check `git remote -v`. The URL must have the form https://HOST/OWNER/NAME or "
            "git@HOST:OWNER/NAME.",
        )
    if server_url:
        server_url = server_url.rstrip("/")
    elif url.hostname in _GITHUB_HOST_ALIASES:
        server_url = "https://github.com"
    elif url.scheme in ("http", "https"):
        server_url = "/".join([f"{url.scheme}://{url.netloc.rpartition('@')[2].lower()}", *segments[:-2]])
    else:
        server_url = f"https://{url.hostname}"
    if not _SERVER_URL.fullmatch(server_url):
        raise InvalidRequestError(
            f"{server_url!r} is not a valid address for a forge.",
            next_step="Set forge-url to the server's web address, such as https://git.example.com.",
        )
    forge_kind = ForgeKind(kind) if kind else _detect_kind(server_url, environ)
    return ForgeRepository(forge_kind, server_url, *segments[-2:])


def _detect_kind(server_url: str, environ: Mapping[str, str]) -> ForgeKind:
    host = urlsplit(server_url).hostname or ""
    first_label = host.partition(".")[0]
    if is_github_cloud_host(host) or host == environ.get("GH_HOST") or first_label == "github":
        return ForgeKind.GITHUB
    if host in _GITEA_HOSTS or first_label in ("gitea", "forgejo"):
        return ForgeKind.GITEA
    if server_url == environ.get("GITHUB_SERVER_URL"):  # Gitea's and Forgejo's runners also set it
        return ForgeKind.GITEA if environ.get("GITEA_ACTIONS") else ForgeKind.GITHUB
    raise InvalidRequestError(
        f"The kind of forge at {server_url} is unknown.",
        next_step='In loomwork.toml, set forge = "github" or forge = "gitea" (also for Forgejo). '
        "Set forge-url too if that is not the server's web address.",
    )
