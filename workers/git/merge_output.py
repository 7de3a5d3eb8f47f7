"""Parses the output of `git merge-tree --write-tree -z` for a merge with conflicts."""

from collections.abc import Iterator, Sequence
from itertools import islice

from loomwork.workers.git.models import ConflictedFile, MergeConflict, MergeResult

_CONTENT_CONFLICT = "CONFLICT (contents)"
_BINARY_CONFLICT = "CONFLICT (binary)"
_REGULAR_FILE_MODE_PREFIX = "100"


def parse_conflicted_merge(fields: Sequence[str]) -> MergeResult:
    """Return a result with at least one conflict, even if git lists no file, as after a directory split."""
    remaining_fields = iter(fields)
    tree = next(remaining_fields)
    stage_blobs_by_path: dict[str, dict[str, str]] = {}
    special_paths = set()  # symbolic links and submodules
    while field := next(remaining_fields, ""):
        header, _, path = field.partition("\t")
        mode, blob, stage = header.split()
        stage_blobs_by_path.setdefault(path, {})[stage] = blob
        if not mode.startswith(_REGULAR_FILE_MODE_PREFIX):
            special_paths.add(path)
    messages = list(_parse_conflict_messages(remaining_fields))
    messages_by_path: dict[str, list[tuple[str, str]]] = {}
    # Messages that share a path describe one conflict, such as the three paths of a rename/rename.
    groups_by_path = {path: frozenset([path]) for path in stage_blobs_by_path}
    for paths, kind, text in messages:
        group = frozenset(paths).union(*(groups_by_path.get(path, ()) for path in paths))
        groups_by_path |= dict.fromkeys(group, group)
        messages_by_path.setdefault(paths[0], []).append((kind, text))
    conflicts = []
    for group in dict.fromkeys(groups_by_path.values()) or [frozenset(".")]:
        paths = sorted(group)
        group_messages = [message for path in paths for message in messages_by_path.get(path, ())]
        kinds = {kind for kind, _ in group_messages}
        # Stages 1, 2 and 3 are the merge base, the target and the task's side.
        files = tuple(
            ConflictedFile(path, *map(stage_blobs_by_path[path].get, "123"))
            for path in paths
            if path in stage_blobs_by_path
        )
        has_markers = (
            _CONTENT_CONFLICT in kinds
            and _BINARY_CONFLICT not in kinds
            and group.isdisjoint(special_paths)
            and all(file.target != file.task_blob for file in files)
        )
        description = "\n".join(text for _, text in group_messages)
        conflicts.append(MergeConflict(tuple(paths), files, has_markers, description=description))
    conflicted_paths = tuple(path for conflict in conflicts for path in conflict.reported_paths)
    return MergeResult(tree, conflicted_paths, tuple(conflicts))


def _parse_conflict_messages(fields: Iterator[str]) -> Iterator[tuple[list[str], str, str]]:
    """Yield the paths, git's stable type name and the text of each message about a conflict."""
    for path_count in fields:
        if not path_count.isdigit():  # advice about submodules follows the last message
            return
        *paths, kind, text = islice(fields, int(path_count) + 2)
        if kind.startswith("CONFLICT"):
            yield paths, kind, text.strip()
