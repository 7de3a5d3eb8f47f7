"""Resolves all the conflicts of a git merge structurally, or none of them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from loomwork.graders.merge.structural.files import ProjectFacts, merge_file
from loomwork.graders.merge.structural.lock_files import (
    LockFormat,
    build_lock_command,
    copy_manifest_hash,
    find_lock_format,
    require_merged_pins,
)
from loomwork.graders.merge.structural.nodes import MergeDeclinedError
from loomwork.graders.merge.structural.project_facts import read_project_facts
from loomwork.workers.git.client import join_with_nul
from loomwork.workers.git.models import ConflictedFile, MergeConflict, Revision, Snapshot, TreeEntry
from loomwork.workers.git.repository import Repository

MAX_FILE_BYTES = 2**20
MAX_LOCK_FILE_BYTES = 16 * 2**20
MAX_FILE_COUNT = 100
_TEXT_ATTRIBUTE_VALUES = {"merge": ("unspecified", "set", "text"), "filter": ("unspecified", "unset")}


@dataclass(frozen=True)
class _FileVersions:
    path: str
    mode: str
    base: bytes | None
    target: bytes
    incoming: bytes

    @property
    def lock_format(self) -> LockFormat | None:
        return find_lock_format(self.path, self.target)


@dataclass(frozen=True)
class StructuralMerge:
    tree: str  # its lock files are only the starting point for `lock_command`
    _files: Sequence[_FileVersions]

    @property
    def lock_command(self) -> str:
        """The shell command that regenerates the conflicted lock files, or an empty string."""
        return build_lock_command([(file.path, file.lock_format) for file in self._files if file.lock_format])

    def adopt_lock_files(self, repository: Repository, regenerated_tree: str) -> str:
        """Return `tree` with the lock files, and no other change, of the tree that `lock_command` left."""
        entries = {}
        for file in self._files:
            if lock_format := file.lock_format:
                with _name_file(file.path):
                    if (content := repository.read_file(regenerated_tree, file.path)) is None:
                        raise MergeDeclinedError("its package manager deleted it")
                    require_merged_pins(lock_format, file.base or b"", file.target, file.incoming, content)
                entries[file.path] = TreeEntry(file.mode, repository.write_blob(content))
        return repository.update_tree(self.tree, entries)


def resolve_conflicts(
    repository: Repository, snapshot: Snapshot, onto: Revision, tree: str, conflicts: Sequence[MergeConflict]
) -> StructuralMerge:
    """Resolve `conflicts` in `tree`, git's merge of `snapshot` onto `onto`, or raise `MergeDeclinedError`."""
    if len(conflicts) > MAX_FILE_COUNT:
        raise MergeDeclinedError(f"more than {MAX_FILE_COUNT} files conflict")
    conflicted_files = list(map(_get_text_conflict, conflicts))
    _require_text_attributes(
        repository, [file.path for file in conflicted_files], (onto.tree, snapshot.work.tree)
    )
    files = _read_versions(repository, conflicted_files, tree, snapshot.work.tree)
    facts = read_project_facts(repository, snapshot, onto)
    entries = {}
    for file in sorted(files, key=lambda file: bool(file.lock_format)):
        with _name_file(file.path):
            entries[file.path] = TreeEntry(file.mode, repository.write_blob(_merge_versions(file, facts)))
    return StructuralMerge(repository.update_tree(tree, entries), files)


def _merge_versions(file: _FileVersions, facts: ProjectFacts) -> bytes:
    if not file.lock_format:
        return merge_file(file.path, file.base, file.target, file.incoming, facts)
    # A package manager keeps the versions that it finds, so it gets those of both sides if possible.
    with suppress(MergeDeclinedError):
        if max(len(file.target), len(file.incoming)) <= MAX_FILE_BYTES:
            base, incoming = (
                copy_manifest_hash(file.target, content) for content in (file.base or b"", file.incoming)
            )
            return merge_file(file.path, base, file.target, incoming, facts)
    return file.target


@contextmanager
def _name_file(path: str) -> Iterator[None]:
    try:
        yield
    except MergeDeclinedError as error:
        raise MergeDeclinedError(f"{path}: {error}") from error


def _get_text_conflict(conflict: MergeConflict) -> ConflictedFile:
    match conflict:
        case MergeConflict(paths=[_], files=[file], has_markers=True) if file.target and file.task_blob:
            return file
    raise MergeDeclinedError(f"{conflict.paths[0]}: the conflict is not between two versions of a text file")


def _require_text_attributes(repository: Repository, paths: Sequence[str], trees: Sequence[str]) -> None:
    """Decline a path with a merge driver or a filter, in the user's checkout or in any of `trees`."""
    arguments, stdin = ("check-attr", "-z", "--stdin", *_TEXT_ATTRIBUTE_VALUES), join_with_nul(paths)
    fields = repository.git.read_fields(*arguments, stdin=stdin)
    for tree in trees:
        with repository.git.open_temporary_index(tree) as git:
            fields += git.read_fields(arguments[0], "--cached", *arguments[1:], stdin=stdin)
    default_driver = repository.git.read_output("config", "merge.default", accepted_exit_codes=(0, 1))
    for path, attribute, value in zip(fields[::3], fields[1::3], fields[2::3], strict=True):
        if (attribute, value) == ("merge", "unspecified"):
            value = default_driver or value
        if value not in _TEXT_ATTRIBUTE_VALUES[attribute]:
            raise MergeDeclinedError(f"{path}: its git attribute `{attribute}` is {value}")


def _read_versions(
    repository: Repository, files: Sequence[ConflictedFile], merged_tree: str, incoming_tree: str
) -> list[_FileVersions]:
    blobs_by_file = {file: list(filter(None, (file.base, file.target, file.task_blob))) for file in files}
    sizes_by_blob = repository.get_blob_sizes({blob for blobs in blobs_by_file.values() for blob in blobs})
    for file, blobs in blobs_by_file.items():
        max_bytes = MAX_LOCK_FILE_BYTES if find_lock_format(file.path, b"") else MAX_FILE_BYTES
        if max(sizes_by_blob[blob] for blob in blobs) > max_bytes:
            raise MergeDeclinedError(f"{file.path}: it is larger than {max_bytes >> 20} MiB")
    contents = repository.read_blobs(sizes_by_blob)
    merged_modes, incoming_modes = (
        _read_modes(repository, tree, files) for tree in (merged_tree, incoming_tree)
    )
    versions = []
    for file in files:
        assert file.target and file.task_blob
        mode = merged_modes[file.path]
        if not file.base and incoming_modes.get(file.path, mode) != mode:
            raise MergeDeclinedError(f"{file.path}: the two sides add it with different modes")
        base = contents[file.base] if file.base else None
        versions.append(_FileVersions(file.path, mode, base, contents[file.target], contents[file.task_blob]))
    return versions


def _read_modes(repository: Repository, tree: str, files: Sequence[ConflictedFile]) -> dict[str, str]:
    entries = repository.git.read_fields(
        "ls-tree", "-z", "--full-tree", tree, "--", *(file.path for file in files)
    )
    return {entry.partition("\t")[2]: entry.partition(" ")[0] for entry in entries}
