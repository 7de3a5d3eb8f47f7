"""Access to the files of a worktree or a commit, for checking evidence."""

import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Protocol

from loomwork.memory.files.git_state import GitStateReader
from loomwork.workers.git.client import Git

MAX_FILE_BYTES = 20_000_000
_DIFF_ARGUMENTS = ("diff", "--no-ext-diff", "--name-status", "-z", "-M", "--diff-filter=AMR")


class EvidenceTree(Protocol):
    def read_file(self, path: str) -> bytes | None:
        """Return the content of `path`, or None if it is not a file."""

    def has_directory(self, path: str) -> bool: ...

    def list_changed_files(self, commit: str) -> dict[str, str | None]:
        """Map each file added or changed since `commit` to its path before a rename, or to None."""


class WorktreeFiles:
    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def git(self) -> Git:
        return Git(self.root)

    def read_file(self, path: str) -> bytes | None:
        try:
            if not (self.root / path).is_file():  # opening a FIFO would block indefinitely
                return None
            with (self.root / path).open("rb") as file:
                return file.read(MAX_FILE_BYTES + 1)
        except OSError:
            return None

    def has_directory(self, path: str) -> bool:
        return os.path.isdir(self.root / path)

    def list_changed_files(self, commit: str) -> dict[str, str | None]:
        untracked = self.git.read_fields(
            "ls-files", "-z", "--others", "--exclude-standard", accepted_exit_codes=(0, 128)
        )
        return dict.fromkeys(untracked) | _parse_name_status(
            self.git.read_fields(*_DIFF_ARGUMENTS, commit, "--", accepted_exit_codes=(0, 128))
        )

    def get_branch(self) -> str | None:
        return self.git.read_output("symbolic-ref", "--short", "-q", "HEAD", accepted_exit_codes=None) or None

    @cached_property
    def git_state(self) -> GitStateReader:
        return GitStateReader(self.git)


class CommitFiles:
    def __init__(self, git: Git, commit: str) -> None:
        self.git = git
        self._commit = commit

    def read_file(self, path: str) -> bytes | None:
        result = self.git.run("cat-file", "blob", f"{self._commit}:{path}", accepted_exit_codes=None)
        return None if result.returncode else result.stdout

    def has_directory(self, path: str) -> bool:
        return self.git.is_successful("cat-file", "-e", f"{self._commit}:{'' if path == '.' else path}")

    def list_changed_files(self, commit: str) -> dict[str, str | None]:
        return _parse_name_status(
            self.git.read_fields(*_DIFF_ARGUMENTS, commit, self._commit, "--", accepted_exit_codes=(0, 128))
        )


def _parse_name_status(output_fields: Iterable[str]) -> dict[str, str | None]:
    fields = iter(output_fields)
    changed_files = {}
    for status in fields:
        old_path = next(fields) if status.startswith("R") else None
        changed_files[next(fields)] = old_path
    return changed_files
