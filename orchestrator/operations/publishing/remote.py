"""Fetches and pushes branches. Neither changes the user's branches, their tracking refs or FETCH_HEAD."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from subprocess import CompletedProcess

from loomwork.orchestrator.forge.errors import ForgeUnavailableError
from loomwork.orchestrator.forge.protocol import Forge
from loomwork.workers.base.errors import InvalidRequestError, LoomworkError
from loomwork.workers.git.client import GitCommandError
from loomwork.workers.git.models import Revision
from loomwork.workers.git.repository import Repository
from loomwork.workers.pool.git_settings import GitSettings

_TRANSFER_TIMEOUT_SECONDS = 1800
_RETRY_AFTER_SECONDS = 30
# A line of `git push --porcelain`. With --atomic, the other refs have the reason "atomic push fail...".
_REJECTED_REF = re.compile(r"^!\t.*\t\[(?:remote )?rejected\] \((?!atomic)(.*)\)$", re.MULTILINE)
_LEASE_FAILURES = ("stale info", "failed to update ref", "cannot lock ref")


class PublishRejectedError(LoomworkError):
    """The result cannot be published as it is, and a retry would fail in the same way."""


@dataclass(frozen=True)
class BranchUpdate:
    commit: str
    expected_commit: str | None  # the lease; None if the branch must not exist


@dataclass(frozen=True)
class GitRemote:
    """Blocking git operations on the remote `name`, which `forge` hosts."""

    repository: Repository
    name: str
    forge: Forge

    def fetch_branches(self, branches: Collection[str]) -> dict[str, Revision]:
        """Return the tip of each of `branches` that exists. This fetches objects, and writes no ref."""
        refs = {f"refs/heads/{branch}" for branch in branches}
        listing = self._run_git("ls-remote", "--heads", "--", self.name, *refs).stdout.decode()
        commits_by_ref = {ref: commit for commit, ref in map(str.split, listing.splitlines()) if ref in refs}
        if not commits_by_ref:
            return {}
        options = ["--quiet", "--no-write-fetch-head", "--no-tags", "--no-recurse-submodules", "--no-prune"]
        if self.repository.git.read_output("rev-parse", "--is-shallow-repository") == "true":
            options.append("--unshallow")  # a branch's own commits cannot be told from a truncated history
        self._run_git("fetch", *options, "--refmap=", "--", self.name, *commits_by_ref)
        listing = self.repository.git.read_output(
            "log", "--no-walk", "--ignore-missing", "--format=%H %T", *commits_by_ref.values(), "--"
        )
        trees_by_commit = dict(map(str.split, listing.splitlines()))
        tips_by_branch = {}
        for ref, commit in commits_by_ref.items():
            if commit not in trees_by_commit:
                raise ForgeUnavailableError(f"{ref} moved during the fetch.", retry_after_seconds=1)
            tips_by_branch[ref.removeprefix("refs/heads/")] = Revision(trees_by_commit[commit], commit)
        if self._has_lfs:
            self._run_git("lfs", "fetch", self.name, *commits_by_ref.values())
        return tips_by_branch

    def require_branch(self, tips_by_branch: Mapping[str, Revision], branch: str) -> Revision:
        if branch not in tips_by_branch:
            raise InvalidRequestError(
                f"The remote {self.name} has no branch {branch}.",
                next_step="Push that branch, or name another base branch with --base.",
            )
        return tips_by_branch[branch]

    def find_upstream_branch(self) -> str | None:
        """Return the branch of this remote that the checked-out branch tracks, or None."""
        if not (head_ref := self.repository.get_head_ref()):
            return None
        remote, _, ref = self.repository.git.read_output(
            "for-each-ref", "--format=%(upstream:remotename) %(upstream:remoteref)", head_ref
        ).partition(" ")
        return ref.removeprefix("refs/heads/") if remote == self.name else None

    def push_branches(self, updates_by_branch: Mapping[str, BranchUpdate]) -> None:
        """Update all of the branches, or none if any of them is not at its expected commit."""
        if not updates_by_branch:
            return
        if self._has_lfs:  # its pre-push hook is disabled
            self._run_git("lfs", "push", self.name, *(update.commit for update in updates_by_branch.values()))
        updates_by_ref = {f"refs/heads/{branch}": update for branch, update in updates_by_branch.items()}
        process = self._run_git(
            "push",
            *("--porcelain", "--atomic", "--no-follow-tags", "--recurse-submodules=no"),
            *(
                f"--force-with-lease={ref}:{update.expected_commit or ''}"
                for ref, update in updates_by_ref.items()
            ),
            "--",
            self.name,
            *(f"{update.commit}:{ref}" for ref, update in updates_by_ref.items()),
            is_checked=False,
        )
        if not process.returncode:
            return
        output = (process.stdout + process.stderr).decode(errors="replace")
        reasons = _REJECTED_REF.findall(output)
        if any(reason.startswith(_LEASE_FAILURES) for reason in reasons):
            raise ForgeUnavailableError(
                "Nothing was pushed, since someone else pushed to the same branch.", retry_after_seconds=1
            )
        if reasons:
            raise PublishRejectedError(
                f"The remote {self.name} rejected the push: {reasons[0]}.",
                evidence=output,
                next_step="Check the token's permissions and the repository's rules for branches.",
            )
        raise self._build_transfer_error("push", output)

    @cached_property
    def _lfs_object_directory(self) -> Path:
        return GitSettings.from_repository(self.repository).lfs_object_directory

    @property
    def _has_lfs(self) -> bool:
        return any(self._lfs_object_directory.glob("*"))

    def _run_git(self, command: str, *arguments: str, is_checked: bool = True) -> CompletedProcess[bytes]:
        try:
            return self.forge.authenticate_git(self.repository.git).run(
                command,
                *arguments,
                accepted_exit_codes=(0,) if is_checked else None,
                timeout_seconds=_TRANSFER_TIMEOUT_SECONDS,
            )
        except GitCommandError as error:
            raise self._build_transfer_error(command, error.evidence) from None

    def _build_transfer_error(self, command: str, output: str) -> ForgeUnavailableError:
        return ForgeUnavailableError(
            f"`git {command}` failed for the remote {self.name}.",
            evidence=output,
            retry_after_seconds=_RETRY_AFTER_SECONDS,
        )
