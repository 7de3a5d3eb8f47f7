"""Saves what an agent left in a slot. Nothing in a slot is reset or removed before that has succeeded."""

import json
import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from loomwork.workers.base.files import is_directory, remove_path, write_atomically
from loomwork.workers.base.serialization import alias, deserialize, serialize
from loomwork.workers.git.models import NOTICE_PREFIX, Revision, Snapshot
from loomwork.workers.git.repository import Repository
from loomwork.workers.pool.agent_history import (
    AgentHistory,
    extract_change,
    import_history,
    list_unmerged_commits,
    retain_commits,
)
from loomwork.workers.pool.ignore_rules import is_cache_path
from loomwork.workers.pool.leftovers import ExcludedFiles, ExcludedFileStore
from loomwork.workers.pool.lfs import import_lfs_objects
from loomwork.workers.pool.private_git import has_changed_sparse_patterns, restore_private_config
from loomwork.workers.pool.ref_suffixes import (
    COMMITS_SUFFIX,
    DISCARDED_SUFFIX,
    STASH_SUFFIX,
    SUBMODULE_INFIX,
    UNMERGED_SUFFIX,
)
from loomwork.workers.pool.submodules import (
    list_declared_submodules,
    retain_untracked_content,
    save_new_submodule,
    save_submodule_work,
)
from loomwork.workers.pool.worktree import Worktree

_PENDING_SNAPSHOT_FILE = "claim.json"  # the name is that of released versions


@dataclass(frozen=True)
class PendingSnapshot:
    """The on-disk marker of a slot that may contain unsaved work, with the destination of that work."""

    ref: str
    parent_commit: str
    parent_tree: str
    start_tree: str
    # The directory for files that the snapshot excludes.
    leftovers_directory: str = field(metadata=alias("leftovers"))
    message: str

    def write_marker(self, worktree: Worktree) -> None:
        write_atomically(worktree.base_directory / _PENDING_SNAPSHOT_FILE, json.dumps(serialize(self)))


def has_pending_snapshot(base_directory: Path) -> bool:
    return (base_directory / _PENDING_SNAPSHOT_FILE).exists()


def read_pending_snapshot(base_directory: Path) -> PendingSnapshot:
    return deserialize(PendingSnapshot, json.loads((base_directory / _PENDING_SNAPSHOT_FILE).read_bytes()))


@dataclass(frozen=True)
class SnapshotResult:
    snapshot: Snapshot
    # Excluded because git ignores them.
    ignored_paths: tuple[str, ...] = field(default=(), metadata=alias("ignored"))
    # Submodules with changes inside, which a commit of this repository cannot contain.
    dirty_submodules: tuple[str, ...] = field(default=(), metadata=alias("submodules"))
    # Changes that stayed on a worker node because they contain a secret.
    withheld_paths: tuple[str, ...] = field(default=(), metadata=alias("withheld"))
    excluded_files: ExcludedFiles = field(default_factory=ExcludedFiles, metadata=alias("excluded"))
    stash_ref: str | None = None  # contains the stash entries that the agent did not apply
    unmerged_commits: tuple[str, ...] = ()  # work that the agent committed, and that the snapshot lacks
    unmerged_ref: str | None = None  # contains `unmerged_commits`
    # The files whose changes from an earlier attempt the agent undid with git, as `reset --hard` does.
    discarded_paths: tuple[str, ...] = ()
    discarded_ref: str | None = None  # contains the work that the attempt started with


@dataclass(frozen=True)
class CapturedTree:
    tree: str
    untracked_paths: list[str]  # all paths that were untracked before the capture
    added_paths: list[str]  # the untracked files that `tree` contains
    dirty_submodules: tuple[str, ...]  # submodules with changes inside
    has_used_git: bool


def save_snapshot(worktree: Worktree, pending_snapshot: PendingSnapshot) -> SnapshotResult:
    repository, parent = (
        worktree.repository,
        Revision(pending_snapshot.parent_tree, pending_snapshot.parent_commit),
    )
    if not worktree.path.is_dir():  # a missing directory does not mean that every file is to be deleted
        snapshot = _commit_snapshot(worktree, pending_snapshot, pending_snapshot.start_tree, parent)
        remove_path(worktree.base_directory / _PENDING_SNAPSHOT_FILE)
        return SnapshotResult(snapshot)
    excluded_store = ExcludedFileStore(worktree.path, Path(pending_snapshot.leftovers_directory))
    captured_tree = capture_tree(worktree, pending_snapshot.ref, excluded_store)
    history = (
        import_history(repository, worktree.git, parent.commit)
        if captured_tree.has_used_git
        else AgentHistory()
    )
    if history.tips or history.stashes:
        import_lfs_objects(worktree.git_dir, worktree.settings.lfs_object_directory)
        retain_commits(repository, f"{pending_snapshot.ref}{COMMITS_SUFFIX}", history.tips)
        retain_commits(repository, f"{pending_snapshot.ref}{STASH_SUFFIX}", history.stashes)
    tree, base = extract_change(repository, captured_tree.tree, parent, history.bases)
    is_unchanged = tree in (pending_snapshot.start_tree, base.tree)
    if is_unchanged and history.last_commit and (commit := repository.resolve_revision(history.last_commit)):
        # The agent committed its work, and then checked out something else.
        tree, base = extract_change(repository, commit.tree, parent, history.last_commit_bases)
    # The marker is removed last, so that recovery after a crash still retains the ignored files.
    snapshot = _commit_snapshot(worktree, pending_snapshot, tree, base)
    unmerged_commits = list_unmerged_commits(repository, history, snapshot)
    retain_commits(repository, f"{pending_snapshot.ref}{UNMERGED_SUFFIX}", unmerged_commits)
    is_stashed = bool(history.stashes)
    discarded_paths = (
        _find_discarded_paths(repository, pending_snapshot, snapshot)
        if captured_tree.has_used_git and not is_stashed
        else ()
    )
    worktree.remove_untracked(
        captured_tree.untracked_paths,
        preserved_paths=captured_tree.added_paths,
        discard=excluded_store.discard_path,
    )
    remove_path(worktree.base_directory / _PENDING_SNAPSHOT_FILE)
    return SnapshotResult(
        snapshot,
        ignored_paths=tuple(sorted(excluded_store.ignored_paths)),
        dirty_submodules=captured_tree.dirty_submodules,
        excluded_files=excluded_store.classify_files(worktree.index.list_tracked),
        stash_ref=f"{pending_snapshot.ref}{STASH_SUFFIX}" if history.stashes else None,
        unmerged_commits=tuple(unmerged_commits),
        unmerged_ref=f"{pending_snapshot.ref}{UNMERGED_SUFFIX}" if unmerged_commits else None,
        discarded_paths=discarded_paths,
    )


def _find_discarded_paths(
    repository: Repository, pending_snapshot: PendingSnapshot, snapshot: Snapshot
) -> tuple[str, ...]:
    """Return the paths that an earlier attempt changed and `snapshot` does not."""
    start_tree = pending_snapshot.start_tree
    if start_tree in (pending_snapshot.parent_tree, snapshot.work.tree):
        return ()
    carried_paths = {
        change.path for change in repository.list_changes(pending_snapshot.parent_tree, start_tree)
    }
    changed_paths = {
        change.path for change in repository.list_changes(snapshot.parent.tree, snapshot.work.tree)
    }
    return tuple(sorted(path for path in carried_paths - changed_paths if not path.startswith(NOTICE_PREFIX)))


def retain_discarded_work(
    repository: Repository, result: SnapshotResult, ref: str, parent: Revision, start_tree: str
) -> SnapshotResult:
    """Keep `start_tree` beside `ref`. `repository` is the user's, even if a worker node made `result`."""
    work = repository.create_commit(start_tree, [parent.commit], "Discarded work")
    repository.update_refs(f"update {ref}{DISCARDED_SUFFIX} {work.commit}")
    return replace(result, discarded_ref=f"{ref}{DISCARDED_SUFFIX}")


def capture_tree(worktree: Worktree, ref: str, excluded_store: ExcludedFileStore) -> CapturedTree:
    """Write the worktree's files as a tree. Work inside submodules is saved under refs prefixed by `ref`."""
    repository, index = worktree.repository, worktree.index
    dirty_submodules: list[str] = []
    for number, (path, commit) in enumerate(worktree.submodules.items(), 1):
        directory = worktree.path / path
        has_changes = save_submodule_work(
            repository, directory, repository.root / path, commit, f"{ref}{SUBMODULE_INFIX}{number}"
        )
        if retain_untracked_content(repository.git, directory, excluded_store.discard_path) or has_changes:
            dirty_submodules.append(path)
    has_used_git = is_directory(worktree.git_dir) and worktree.has_git_activity()
    is_private = has_used_git and not worktree.linked_git_dir
    has_new_patterns = is_private and has_changed_sparse_patterns(worktree.settings, worktree.git_dir)
    if is_private:
        restore_private_config(worktree.settings, worktree.git_dir)
    scan = index.remove_replaced_entries(index.scan_worktree(), worktree.submodules)
    modified_paths = [path for path in scan.modified_paths if path not in dirty_submodules]
    deleted_paths = {path for path in modified_paths if not os.path.lexists(worktree.path / path)}
    sparse_omitted_paths: set[str] = set()
    if has_used_git and (deleted_paths or has_new_patterns):
        # The worktree's own index tells a deleted file from one that its sparse patterns omit.
        listing = worktree.git.read_fields("ls-files", "-z", "-t", accepted_exit_codes=(0, 128))
        skipped_paths = {line[2:] for line in listing if line[0] == "S"}
        sparse_omitted_paths = deleted_paths & skipped_paths
        if listing and has_new_patterns:
            index.remove_entries(index.list_skipped() - skipped_paths)
    declared_submodules = (
        list_declared_submodules(index.git) if scan.untracked_paths and has_used_git else set()
    )
    new_files = index.list_new_files(
        scan.untracked_paths, excluded_store.move_path, submodules=declared_submodules
    )
    new_submodules = sorted(declared_submodules.intersection(new_files))
    for number, path in enumerate(new_submodules, len(worktree.submodules) + 1):
        if save_new_submodule(repository, worktree.path / path, f"{ref}{SUBMODULE_INFIX}{number}"):
            dirty_submodules.append(path)
    forced_paths = _list_forced_files(worktree) if has_used_git else []
    added_paths = [path for path in {*new_files, *forced_paths} if not worktree.is_provided(path)]
    tree = index.write_tree(
        [*(path for path in modified_paths if path not in sparse_omitted_paths), *added_paths]
    )
    if sparse_omitted_paths or has_new_patterns or new_submodules:
        index.invalidate()
    return CapturedTree(tree, scan.untracked_paths, added_paths, tuple(dirty_submodules), has_used_git)


def recover_snapshot(worktree: Worktree) -> None:
    """Save the work that a killed run left in `worktree`."""
    if not has_pending_snapshot(worktree.base_directory):
        return
    pending_snapshot = read_pending_snapshot(worktree.base_directory)
    if not worktree.repository.resolve_revision(pending_snapshot.ref):
        if worktree.path.is_dir():
            worktree.index.rebuild_from_tree(pending_snapshot.start_tree)
            worktree.update_layout(pending_snapshot.start_tree)
        save_snapshot(worktree, pending_snapshot)
    elif worktree.path.is_dir():  # the run died between the snapshot and the removal of untracked files
        worktree.index.invalidate()
        worktree.remove_untracked(
            worktree.index.list_untracked(),
            discard=ExcludedFileStore(worktree.path, Path(pending_snapshot.leftovers_directory)).discard_path,
        )
    remove_path(worktree.base_directory / _PENDING_SNAPSHOT_FILE)
    worktree.index.invalidate()


def _commit_snapshot(
    worktree: Worktree, pending_snapshot: PendingSnapshot, tree: str, parent: Revision
) -> Snapshot:
    work = worktree.repository.create_commit(tree, [parent.commit], pending_snapshot.message)
    worktree.repository.update_refs(f"create {pending_snapshot.ref} {work.commit}")
    return Snapshot(work, parent)


def _list_forced_files(worktree: Worktree) -> list[str]:
    """Return the ignored files that the agent staged with `git add -f`. Its index may be corrupt."""
    staged = worktree.git.read_output(
        "ls-files", "-z", "--cached", "--ignored", "--exclude-standard", accepted_exit_codes=None
    )
    paths = staged.split("\0")[:-1]
    return [path for path in paths if (worktree.path / path).is_file() and not is_cache_path(path)]
