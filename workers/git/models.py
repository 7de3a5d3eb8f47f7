"""Value types for git objects and merge results."""

from dataclasses import dataclass, field

from loomwork.workers.base.serialization import alias
from loomwork.workers.base.text import compute_short_hash

NOTICE_PREFIX = ".loomwork-conflict-"
DIRECTORY_MODE = "040000"


@dataclass(frozen=True)
class Revision:
    """A commit and its tree. Only trees are compared, since a verdict applies to every commit of a tree."""

    tree: str
    commit: str = field(compare=False)


@dataclass(frozen=True)
class ConflictedFile:
    """The blob that each side of a merge has at `path`, or None. The journal stores this record."""

    path: str
    base: str | None
    target: str | None  # the side that has landed
    task_blob: str | None = field(metadata=alias("own"))


@dataclass(frozen=True)
class MergeConflict:
    """One conflict of a merge. The journal stores this record."""

    paths: tuple[str, ...]  # several for a rename; a directory for a directory split
    files: tuple[ConflictedFile, ...] = ()
    has_markers: bool = True
    unresolved_digest: str | None = None  # of `paths` as an attempt received them; None once resolved
    description: str = field(default="", compare=False)  # git's messages, for display only

    @property
    def reported_paths(self) -> tuple[str, ...]:
        return tuple(file.path for file in self.files) or self.paths

    @property
    def notice_path(self) -> str:
        """The file to which an agent adds the line `resolved`, to accept a conflict without markers."""
        return f"{NOTICE_PREFIX}{compute_short_hash(' '.join(self.paths))}"


@dataclass(frozen=True)
class Snapshot:
    """The commit that contains an attempt's work, and the revision that the work is based on."""

    work: Revision
    parent: Revision
    conflicts: tuple[MergeConflict, ...] = ()  # every conflict given to this attempt or an earlier one

    @property
    def is_empty(self) -> bool:
        return self.work == self.parent


@dataclass(frozen=True)
class TreeEntry:
    mode: str
    blob: str

    @property
    def is_submodule(self) -> bool:
        return self.mode == "160000"


@dataclass(frozen=True)
class TreeChange:
    path: str
    before: TreeEntry | None
    after: TreeEntry | None


@dataclass(frozen=True)
class MergeResult:
    tree: str  # git's merged tree, including any conflict markers
    conflicted_paths: tuple[str, ...] = ()  # the unresolved paths; empty only if the merge is clean
    # At the start of an attempt, this includes the conflicts that are already resolved.
    conflict_records: tuple[MergeConflict, ...] = ()
