"""Reads a range of commits and their line changes, with a fixed number of git processes."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from loomwork.workers.git.repository import Repository

# Groups: old blob id, new blob id.
_INDEX_LINE = re.compile(r"index (\w+)\.\.(\w+)")


@dataclass(frozen=True)
class CommitFileChange:
    old_mode: str
    new_mode: str
    old_blob: str  # all zeros for an added file
    new_blob: str  # all zeros for a deleted file
    old_path: str
    new_path: str


@dataclass(frozen=True)
class HistoryCommit:
    id: str
    timestamp: int
    parents: list[str]
    is_landing: bool  # for any goal
    changes: list[CommitFileChange] = field(default_factory=list)  # empty for a merge commit


@dataclass(frozen=True)
class PatchHunk:
    removed_lines: Counter[str] = field(default_factory=Counter)
    added_lines: Counter[str] = field(default_factory=Counter)


type HunksByBlobs = dict[tuple[str, str], list[PatchHunk]]


def read_commits(repository: Repository, tips: Sequence[str]) -> dict[str, HistoryCommit]:
    """Return the commits from the common ancestor of `tips`, inclusive, to each of `tips`."""
    ancestor = repository.git.read_output("merge-base", "--octopus", *tips, accepted_exit_codes=(0, 1))
    log_fields = iter(
        repository.git.read_fields(
            "log",
            "--stdin",
            "-z",
            "--raw",
            "--no-abbrev",
            "-M",
            "--no-relative",
            "--diff-merges=off",
            "--ignore-submodules=none",
            "--format=%H %ct %P;%(trailers:key=Loomwork-Task,separator=%x20)",
            stdin="\n".join([*tips, *([f"{ancestor}^!"] if ancestor else [])]).encode(),
        )
    )
    commits: list[HistoryCommit] = []
    for header in map(str.lstrip, log_fields):
        if header.startswith(":"):
            old_mode, new_mode, old_blob, new_blob, status = header[1:].split()
            old_path = next(log_fields)
            new_path = next(log_fields) if status.startswith("R") else old_path
            commits[-1].changes.append(
                CommitFileChange(old_mode, new_mode, old_blob, new_blob, old_path, new_path)
            )
        else:
            summary, _, task_trailer = header.partition(";")
            commit_id, timestamp, *parents = summary.split()
            commits.append(HistoryCommit(commit_id, int(timestamp), parents, bool(task_trailer)))
    return {commit.id: commit for commit in commits}


def list_ancestors(commits: dict[str, HistoryCommit], tips: Sequence[str]) -> Iterator[HistoryCommit]:
    """Yield parents before children, and all ancestors of one tip before those of the next."""
    visited_ids: set[str] = set()
    stack = [(tip, False) for tip in reversed(tips)]
    while stack:
        commit_id, is_expanded = stack.pop()
        if is_expanded:
            yield commits[commit_id]
        elif commit_id in commits and commit_id not in visited_ids:
            visited_ids.add(commit_id)
            stack += [(commit_id, True), *((parent, False) for parent in commits[commit_id].parents)]


def read_hunks(repository: Repository, commit_ids: Collection[str]) -> HunksByBlobs:
    """Return the hunks of `commit_ids` by old and new blob id. Blank lines are omitted."""
    patch = repository.git.read_output(
        "diff-tree",
        "--stdin",
        "--no-commit-id",
        "-p",
        "-U0",
        "-M",
        "--full-index",
        stdin="".join(f"{commit_id}\n" for commit_id in commit_ids).encode(),
    )
    hunks_by_blobs: HunksByBlobs = {}
    hunks: list[PatchHunk] = []
    for line in patch.split("\n"):
        if line.startswith("diff "):
            hunks = []
        elif match := _INDEX_LINE.match(line):
            hunks_by_blobs[match[1], match[2]] = hunks
        elif line.startswith("@@"):
            hunks.append(PatchHunk())
        elif hunks and line.startswith(("+", "-")) and line[1:].strip():
            (hunks[-1].added_lines if line[0] == "+" else hunks[-1].removed_lines)[line[1:]] += 1
    return hunks_by_blobs
