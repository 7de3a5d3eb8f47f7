"""Resolves commits, and detects changes to a worktree's git state without starting git."""

import os
from functools import cached_property
from pathlib import Path

from loomwork.memory.files.stat_signatures import format_stat_signature
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.git.client import Git

_SYMBOLIC_REF_PREFIX = b"ref: "


class GitStateReader:
    def __init__(self, git: Git) -> None:
        self._git = git
        self._cached_head: tuple[object, str | None] = (None, None)
        self._is_reused = False  # a single query must not start a second process to find the git directories
        self._config_contents: dict[Path, bytes | None] = {}

    def get_head_commit(self) -> str | None:
        """Return the HEAD commit, or None on a branch with no commits. It is cached until a ref changes."""
        cached_state, commit = self._cached_head
        current_state = self._read_ref_state() if self._is_reused else None
        self._is_reused = True
        if current_state != cached_state or not current_state:
            arguments = ("rev-parse", "-q", "--verify", "HEAD")
            commit = self._git.read_output(*arguments, accepted_exit_codes=None) or None
            self._cached_head = (current_state, commit)
        return commit

    def read_status_inputs(self) -> object:
        """Return a value that changes with HEAD, the index, or an ignore rule outside the worktree."""
        git_directory, common_directory = self._git_directories
        self._is_reused = True
        if not self._config_contents or any(
            _read_file(path) != content for path, content in self._config_contents.items()
        ):
            self._config_contents = {path: _read_file(path) for path in self._list_config_files()}
        return (
            self.get_head_commit(),
            _read_signature(git_directory / "index"),
            _read_file(common_directory / "info/exclude"),
            self._config_contents,
        )

    def _list_config_files(self) -> list[Path]:
        """Return the configuration files, including those that may be created, and the excludes file."""
        git, home = self._git, Path(self._git.environment.get("HOME", ""))
        user_directory = Path(git.environment.get("XDG_CONFIG_HOME") or home / ".config", "git")
        origins = git.read_fields("config", "--list", "-z", "--name-only", "--show-origin")[::2]
        excludes_file = git.read_output(
            "config", "--path", "--default", str(user_directory / "ignore"), "core.excludesFile"
        )
        paths = [origin.removeprefix("file:") for origin in origins if origin.startswith("file:")]
        configured_paths = [git.directory / path for path in (*paths, excludes_file)]
        return [*configured_paths, home / ".gitconfig", user_directory / "config"]

    def _read_ref_state(self) -> object:
        """Return a value that changes with the commit of HEAD, or None if there is no such value."""
        if len(self._git_directories) != 2:
            return None
        git_directory, common_directory = self._git_directories
        head = (_read_file(git_directory / "HEAD") or b"").strip()
        ref = _read_file(common_directory / os.fsdecode(head.removeprefix(_SYMBOLIC_REF_PREFIX)))
        if not head or (ref and ref.startswith(_SYMBOLIC_REF_PREFIX)):
            return None
        ref_tables = (
            common_directory / "packed-refs",
            common_directory / "reftable/tables.list",
            git_directory / "reftable/tables.list",
        )
        return head, ref, list(map(_read_signature, ref_tables))

    @cached_property
    def _git_directories(self) -> list[Path]:
        output = self._git.read_output(
            "rev-parse", "--path-format=absolute", "--git-dir", "--git-common-dir", accepted_exit_codes=None
        )
        return list(map(Path, output.splitlines()))


def resolve_commit(git: Git, name: str) -> str:
    arguments = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
    if "\0" in name or not (commit := git.read_output(*arguments, accepted_exit_codes=None)):
        raise InvalidRequestError(
            f"There is no commit {name!r}.", next_step="Pass a branch, a tag or a commit hash."
        )
    return commit


def _read_file(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError, ValueError:
        return None


def _read_signature(path: Path) -> str | None:
    try:
        return format_stat_signature(path.stat())
    except OSError:
        return None
