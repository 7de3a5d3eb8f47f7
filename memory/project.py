"""The state directory, worktree directories and goal locks of one repository."""

import fcntl
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from loomwork.memory.project_identity import ID_FILE, is_owner, read_project_id, record_owner
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.files import is_read_only, write_atomically
from loomwork.workers.base.state_directory import (
    create_worktree_root,
    ensure_private_directory,
    get_state_directory,
    get_worktree_root,
)
from loomwork.workers.base.text import slugify
from loomwork.workers.git.repository import Repository

if TYPE_CHECKING:
    from loomwork.memory.code_graph import CodeGraph
    from loomwork.memory.wiki import Wiki


@dataclass(frozen=True)
class Project:
    repository: Repository
    state_directory: Path

    @classmethod
    def find_for_repository(cls, repository: Repository) -> Project | None:
        """Return the project of `repository`, or None if it has none or is a copy of another repository.

        The project id is stored in `.git`, so it moves with the repository.
        """
        if not (project_id := read_project_id(repository.common_dir)):
            return None
        state_directory = get_state_directory() / "projects" / slugify(project_id)
        return cls(repository, state_directory) if is_owner(repository.common_dir, state_directory) else None

    @classmethod
    def open_for_repository(cls, repository: Repository) -> Project:
        """Return the project of `repository`, creating it if necessary."""
        if get_state_directory().is_relative_to(repository.root) and not _is_ignored(
            repository, get_state_directory()
        ):
            raise InvalidRequestError(
                f"Loomwork's state directory, {get_state_directory()}, is inside the checkout.",
                next_step="Set LOOMWORK_HOME to a directory outside the checkout.",
            )
        if is_read_only(get_state_directory()) and (project := cls.find_for_repository(repository)):
            return project  # a command in a sandbox can still read the state
        with FileLock(ensure_private_directory("projects") / "naming.lock", mode=0o600):
            if not (project := cls.find_for_repository(repository)):
                project_id = f"{slugify(repository.root.name, 24) or 'project'}-{secrets.token_hex(4)}"
                write_atomically(repository.common_dir / ID_FILE, project_id)
                project = cls(repository, get_state_directory() / "projects" / project_id)
            for directory in (project.state_directory, project.state_directory / "goals"):
                directory.mkdir(mode=0o700, exist_ok=True)
            record_owner(repository.common_dir, project.state_directory)
        return project

    @classmethod
    def containing(cls, directory: Path | str) -> Project:
        return cls.open_for_repository(Repository.from_directory(Path(directory).resolve()))

    def wiki(self) -> Wiki:
        from loomwork.memory.wiki import Wiki

        return Wiki(self.state_directory / "wiki")

    def code_graph(self, worktree: Path | None = None) -> CodeGraph:
        """Create a code graph. Reuse it: later queries on the same object process only changed files."""
        from loomwork.memory.code_graph import CodeGraph

        root = worktree or self.repository.root
        # A run's slots are not monitored, since they could exhaust the user's inotify instances.
        return CodeGraph(self.state_directory / "code", root, is_monitored=root == self.repository.root)

    @property
    def database_path(self) -> Path:
        return self.state_directory / "loomwork.db"

    @property
    def worktree_directory(self) -> Path:
        return get_worktree_root() / "projects" / self.state_directory.name

    @property
    def pool_directory(self) -> Path:
        return self.worktree_directory / "pool"

    @property
    def legacy_pool_directory(self) -> Path | None:
        """The pool that version 0.1.0 kept in the state directory, if that is not the current location."""
        return self.state_directory / "pool" if self.state_directory != self.worktree_directory else None

    def create_worktree_directory(self) -> Path:
        create_worktree_root()
        self.pool_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self.worktree_directory

    def get_goal_directory(self, goal: str) -> Path:
        return self.state_directory / "goals" / goal

    @contextmanager
    def lock_goal(self, goal: str) -> Iterator[None]:
        lock = FileLock(self._get_goal_lock_path(goal), thread_local=False)
        try:
            lock.acquire(timeout=0.3)  # `is_running` acquires the lock briefly
        except Timeout:
            raise InvalidRequestError(
                f"The goal {goal} is already running.",
                next_step="Follow the run with `loomwork status`, or stop the run and start the goal again.",
            ) from None
        try:
            yield
        finally:
            lock.release()

    def is_running(self, goal: str) -> bool:
        try:
            with self._get_goal_lock_path(goal).open("rb") as file:  # the state directory may be read-only
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except FileNotFoundError:
            return False
        except BlockingIOError:
            return True
        return False

    def _get_goal_lock_path(self, goal: str) -> Path:
        return self.state_directory / "goals" / f"{goal}.lock"


def _is_ignored(repository: Repository, path: Path) -> bool:
    return repository.git.with_options("--no-literal-pathspecs").is_successful(
        "check-ignore", "-q", f"{path}/"
    )
