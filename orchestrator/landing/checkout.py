"""Read-only inspection of the user's checkout."""

import os
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from loomwork.workers.base.path_classification import is_test_path, is_within
from loomwork.workers.base.text import format_list
from loomwork.workers.git.client import join_with_nul
from loomwork.workers.git.models import Revision, Snapshot
from loomwork.workers.git.repository import Repository
from loomwork.workers.pool.ignore_rules import is_cache_path

UNCOMMITTED_CHANGES_SUBJECT = "Include uncommitted changes"


@dataclass(frozen=True)
class UncommittedChanges:
    changed_paths: tuple[str, ...]  # modified tracked files and untracked tests, which affect a run's result
    untracked_paths: tuple[str, ...]


def find_uncommitted_changes(repository: Repository, exempt_paths: Collection[str]) -> UncommittedChanges:
    entries = repository.git.read_fields(
        "status", "--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=dirty"
    )
    changed_paths: list[str] = []
    untracked_paths: list[str] = []
    for status, path in ((entry[:2], entry[3:]) for entry in entries):
        if any(is_within(path, exempt_path) for exempt_path in exempt_paths):
            continue
        if status != "??":
            changed_paths.append(path)
        elif not is_cache_path(path):
            (changed_paths if is_test_path(path) and not path.endswith("/") else untracked_paths).append(path)
    return UncommittedChanges(tuple(dict.fromkeys(changed_paths)), tuple(untracked_paths))


def commit_uncommitted_changes(repository: Repository, head: Revision, paths: Collection[str]) -> Revision:
    """Commit the uncommitted changes deterministically, so that a later run recognizes its base."""
    with repository.git.open_temporary_index(head.tree) as git:
        git.run("update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=join_with_nul(paths))
        tree = git.read_output("write-tree")
    if tree == head.tree:
        return head
    date = repository.git.read_output("log", "-1", "--format=%cI", head.commit, "--")
    dated_git = repository.git.with_environment(GIT_AUTHOR_DATE=date, GIT_COMMITTER_DATE=date)
    return replace(repository, git=dated_git).create_commit(tree, [head.commit], UNCOMMITTED_CHANGES_SUBJECT)


def skip_uncommitted_changes_commit(repository: Repository, base: Revision) -> Revision:
    """Return the parent of `base` if `commit_uncommitted_changes` created `base`, else `base`."""
    parent, _, subject = repository.git.read_output(
        "log", "-1", "--format=%P %s", base.commit, "--"
    ).partition(" ")
    return (subject == UNCOMMITTED_CHANGES_SUBJECT and repository.resolve_revision(parent)) or base


def drop_superseded_changes(
    repository: Repository, work: Snapshot, base: Revision, head: Revision
) -> Snapshot:
    """Return `work` without the uncommitted changes in `base` to files that `head` has changed since.

    Otherwise the user's newer edits would conflict with their own older ones.
    """
    git, fork_point = repository.git, work.parent
    if (
        git.read_output("log", "-1", "--format=%P %s", base.commit, "--")
        != f"{fork_point.commit} {UNCOMMITTED_CHANGES_SUBJECT}"
    ):
        return work
    changed_paths = {change.path for change in repository.list_changes(fork_point.tree, head.tree)}
    superseded_entries = {
        change.path: change.after
        for change in repository.list_changes(fork_point.tree, base.tree)
        if change.path in changed_paths
    }
    parent = repository.create_commit(
        repository.update_tree(fork_point.tree, superseded_entries), [fork_point.commit], "Merge base"
    )
    return Snapshot(repository.create_commit(work.work.tree, [parent.commit], "Snapshot"), parent)


class CheckoutMonitor:
    """Detects changes to the user's checkout and git state during a run, since agents can reach both."""

    def __init__(
        self,
        repository: Repository,
        exempt_paths: Collection[str],
        branch: str,
        initial_changes: UncommittedChanges,
    ) -> None:
        self._repository = repository
        self._exempt_paths = exempt_paths
        self._result_ref = f"refs/heads/{branch}"
        self._initial_state = self._capture_state(initial_changes)

    def describe_changes(self) -> list[str]:
        current_state = self._capture_state(find_uncommitted_changes(self._repository, self._exempt_paths))
        descriptions = []
        for label, initial_values in self._initial_state.items():
            if names := {name for name, _ in initial_values.items() ^ current_state[label].items()}:
                descriptions.append(f"{label} changed during the run: {format_list(names, 10)}")
        return descriptions

    def _capture_state(self, uncommitted: UncommittedChanges) -> dict[str, dict[str, object]]:
        repository = self._repository
        refs = repository.list_refs("refs/heads", "refs/tags", "refs/stash")
        git_config: dict[str, object] = {}
        for entry in repository.git.read_fields(
            "config", "--local", "--list", "-z", accepted_exit_codes=(0, 128)
        ):
            key, _, value = entry.partition("\n")
            git_config[key] = (git_config.get(key), value)  # nested, since a key can have several values
        hooks_directory = repository.common_dir / "hooks"
        paths = (*uncommitted.changed_paths, *uncommitted.untracked_paths)
        return {
            "Your checkout": {path: _get_stat_signature(repository.root / path) for path in paths}
            | {"HEAD": repository.get_head_ref()},
            "Your branches, tags or stash": {
                ref.removeprefix("refs/").removeprefix("heads/"): commit
                for ref, commit in refs.items()
                if not ref.startswith("refs/heads/loomwork/") and ref != self._result_ref
            },
            "Your git config": git_config,
            "Your git hooks": {hook.name: _get_stat_signature(hook) for hook in hooks_directory.glob("*")},
        }


def _get_stat_signature(path: Path) -> object:
    if not os.path.lexists(path):
        return None
    stat_result = path.lstat()
    return stat_result.st_mtime_ns, stat_result.st_size, stat_result.st_mode
