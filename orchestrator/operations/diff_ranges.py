"""Finds the two trees to compare for a goal's whole result, for a task, or for one attempt."""

import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING

from loomwork.memory.project import Project
from loomwork.orchestrator.journal.queries import AttemptRecord, TaskRecord
from loomwork.orchestrator.operations.status import GoalStatus
from loomwork.orchestrator.run.goal_report import ResultState
from loomwork.workers.git.caching import CachingRepository
from loomwork.workers.git.repository import Repository

if TYPE_CHECKING:
    from loomwork.workers.pool.preview import SlotPreviewer


class DiffSource(StrEnum):
    RESULT = "result"  # all of a goal's landed work
    COMMIT = "commit"  # a task's landed commit
    SNAPSHOT = "snapshot"  # an attempt's saved work
    WORKTREE = "worktree"  # the current files of a running attempt


@dataclass(frozen=True)
class DiffRange:
    source: DiffSource
    base: str  # a commit id
    target: str  # a commit id, or a tree id for `DiffSource.WORKTREE`


class DiffRangeFinder:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._previewer: SlotPreviewer | None = None
        self._previewer_lock = Lock()
        self._exit_stack = ExitStack()

    @property
    def repository(self) -> Repository:
        """A repository that can read every range that has been returned."""
        return self._previewer.repository if self._previewer else self._project.repository

    def close(self) -> None:
        self._exit_stack.close()

    def find_task_range(self, status: GoalStatus, task: TaskRecord) -> DiffRange | None:
        """Return the task's landed commit, or else the change to approve, or else its latest work."""
        if (request := status.history.get_pending_request(task)) and request.parent and request.snapshot:
            return DiffRange(DiffSource.SNAPSHOT, request.parent, request.snapshot)
        if not task.state.has_landed:
            for attempt in reversed(status.history.list_retained_attempts(task.id)):
                if diff_range := self.find_attempt_range(status, task, attempt):
                    return diff_range
        return self._find_commit_range(DiffSource.COMMIT, task.commit) if task.commit else None

    def find_attempt_range(
        self, status: GoalStatus, task: TaskRecord, attempt: AttemptRecord
    ) -> DiffRange | None:
        """Prefer the landed commit, which includes a formatter's edits and outlives `clean`."""
        if task.commit and attempt is status.history.find_landed_attempt(task.id):
            return self._find_commit_range(DiffSource.COMMIT, task.commit)
        if snapshot_range := self._find_commit_range(DiffSource.SNAPSHOT, attempt.ref):
            return snapshot_range
        slot_range = None if attempt.end_time else self._get_previewer().capture_slot(attempt.ref)
        return DiffRange(DiffSource.WORKTREE, *slot_range) if slot_range else None

    def _find_commit_range(self, source: DiffSource, name: str) -> DiffRange | None:
        repository = CachingRepository.from_repository(self._project.repository)
        parent, work = repository.resolve_revisions([f"{name}^", name])
        return DiffRange(source, parent.commit, work.commit) if parent and work else None

    def _get_previewer(self) -> SlotPreviewer:
        from loomwork.workers.pool.preview import SlotPreviewer

        with self._previewer_lock:
            if not self._previewer:
                directory = self._exit_stack.enter_context(
                    tempfile.TemporaryDirectory(prefix="loomwork-preview-")
                )
                repository = self._project.repository.configure_for_writing({})
                self._previewer = SlotPreviewer(repository, self._project.pool_directory, Path(directory))
            return self._previewer


def find_result_range(status: GoalStatus) -> DiffRange | None:
    """Return what `apply` would merge or, if the result is merged, what it merged last."""
    if status.report.result_state is ResultState.EMPTY:
        return None
    branch, repository = status.branch, status.branch.repository
    if status.report.result_state is not ResultState.MERGED:
        tip = status.start_point.tip if status.start_point else branch.tip
        base = tip and branch.find_base(repository.resolve_head(), tip)
        if base and tip and base.commit != tip.commit:
            return DiffRange(DiffSource.RESULT, base.commit, tip.commit)
    return _find_landed_range(repository, [task.commit for task in status.report.tasks if task.commit])


def _find_landed_range(repository: Repository, commits: list[str]) -> DiffRange | None:
    """Return the newest contiguous chain of `commits`. This needs no ref, so it works after `clean`."""
    listing = repository.git.read_output(
        "rev-list", "--no-walk", "--parents", "--ignore-missing", "--stdin", stdin="\n".join(commits).encode()
    )
    parents_by_commit = {commit: parents for commit, *parents in map(str.split, listing.splitlines())}
    all_parents = {parent for parents in parents_by_commit.values() for parent in parents}
    if not (tip := next((commit for commit in parents_by_commit if commit not in all_parents), None)):
        return None
    base = tip
    while parents_by_commit.get(base):
        base = parents_by_commit[base][0]
    return DiffRange(DiffSource.RESULT, base, tip)
