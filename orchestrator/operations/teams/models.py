"""Result types of the team worktree operations."""

from dataclasses import dataclass, field
from typing import Literal

from loomwork.workers.base.serialization import alias


@dataclass(frozen=True)
class TeamWorktree:
    team_name: str
    path: str
    branch: str
    target: str  # the branch that it was spawned from, and merges into
    task_description: str
    note: str = ""


@dataclass(frozen=True)
class TeamWorktreeList:
    worktrees: tuple[TeamWorktree, ...]


@dataclass(frozen=True)
class FinalizeResult:
    status: Literal["merged", "discarded", "conflict", "rejected"]
    conflict_files: tuple[str, ...] = ()
    commit: str | None = None
    # A ref that contains all of the team's work.
    snapshot_ref: str | None = field(default=None, metadata=alias("snapshot"))
    proofs: tuple[str, ...] = ()
    reason: str | None = None
    evidence: str | None = None
    next_step: str | None = None
    note: str | None = None  # where the ignored files were moved

    @property
    def exit_code(self) -> int:
        return int(self.status in ("conflict", "rejected"))
