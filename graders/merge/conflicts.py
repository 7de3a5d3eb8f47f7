"""Tracks a task's merge conflicts from the attempt that receives them until the task lands.

A conflict is resolved once one of its paths differs from what the attempt received. A conflict without
markers may be correct as git left it, so it has a notice file, in which the agent writes `resolved`.
`git reset --hard` and `git stash` remove the notice and restore the paths to HEAD, which is not a resolution.
"""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter

from loomwork.workers.base.serialization import serialize
from loomwork.workers.git.models import MergeConflict, MergeResult, Snapshot, TreeEntry
from loomwork.workers.git.repository import Repository

_NOTICE_TEXT = """A merge conflict without markers affects: {paths}

{description}

HEAD has the work that has landed. Edit, move or delete those paths so that both changes are kept.
If they are correct as they are, add a line with only the word "resolved" to this file.
Do not delete this file. It never lands.
"""


def find_unresolved_conflicts(repository: Repository, snapshot: Snapshot) -> list[MergeConflict]:
    return [conflict for conflict in snapshot.conflicts if _is_unresolved(repository, snapshot, conflict)]


def remove_notices(repository: Repository, snapshot: Snapshot) -> Snapshot:
    if not (
        notice_paths := [conflict.notice_path for conflict in snapshot.conflicts if not conflict.has_markers]
    ):
        return snapshot
    return replace_tree(
        repository, snapshot, repository.update_tree(snapshot.work.tree, dict.fromkeys(notice_paths))
    )


def replace_tree(repository: Repository, snapshot: Snapshot, tree: str) -> Snapshot:
    if tree == snapshot.work.tree:
        return snapshot
    return replace(snapshot, work=repository.create_commit(tree, [snapshot.parent.commit], "Candidate"))


def propagate_conflicts(
    repository: Repository, previous: Snapshot, tree: str, new_conflicts: Sequence[MergeConflict]
) -> MergeResult:
    """Return the starting tree of the attempt after `previous`, whose work was merged into `tree`."""
    still_unresolved = find_unresolved_conflicts(repository, previous)
    unresolved = [*still_unresolved, *new_conflicts]
    notices_by_path = {
        conflict.notice_path: _write_notice(repository, conflict)
        for conflict in unresolved
        if not conflict.has_markers
    }
    tree = repository.update_tree(tree, notices_by_path) if notices_by_path else tree
    # Recompute the digests: a change that another task landed on these paths is not a resolution.
    records = [
        *(
            replace(conflict, unresolved_digest=None)
            for conflict in previous.conflicts
            if conflict not in still_unresolved
        ),
        *(
            replace(conflict, unresolved_digest=_hash_paths(repository, tree, conflict.paths))
            for conflict in unresolved
        ),
    ]
    return MergeResult(tree, list_conflicted_paths(unresolved), tuple(dict.fromkeys(records)))


def list_conflicted_paths(conflicts: Sequence[MergeConflict]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(path for conflict in conflicts for path in conflict.reported_paths))


def serialize_conflicts(conflicts: Sequence[MergeConflict]) -> tuple[dict[str, Any], ...]:
    return tuple(map(serialize, conflicts))


def parse_conflicts(records: Sequence[str | dict[str, Any]]) -> tuple[MergeConflict, ...]:
    """Parse stored `records`. A plain path, as teams and 0.1.0 store it, is checked only for markers."""
    return tuple(
        MergeConflict((record,))
        if isinstance(record, str)
        else TypeAdapter(MergeConflict).validate_python(record)
        for record in records
    )


def _is_unresolved(repository: Repository, snapshot: Snapshot, conflict: MergeConflict) -> bool:
    if not conflict.unresolved_digest:
        return False
    digest = _hash_paths(repository, snapshot.work.tree, conflict.paths)
    is_unchanged = digest == conflict.unresolved_digest
    if conflict.has_markers:
        return is_unchanged
    notice = repository.read_file(snapshot.work.tree, conflict.notice_path)
    if notice is None:
        return is_unchanged or digest == _hash_paths(repository, snapshot.parent.tree, conflict.paths)
    return is_unchanged and b"resolved" not in map(bytes.strip, notice.lower().splitlines())


def _write_notice(repository: Repository, conflict: MergeConflict) -> TreeEntry:
    text = _NOTICE_TEXT.format(paths=", ".join(conflict.paths), description=conflict.description)
    return TreeEntry("100644", repository.write_blob(os.fsencode(text)))


def _hash_paths(repository: Repository, tree: str, paths: Sequence[str]) -> str:
    listing = repository.git.run("ls-tree", "-r", "-z", "--full-tree", tree, "--", *paths).stdout
    return hashlib.sha256(listing).hexdigest()
