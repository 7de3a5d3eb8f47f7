"""Decides which commits each pull request contains, from the result branch and the remote's branches."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass

from loomwork.orchestrator.operations.publishing.commits import HistoryEntry
from loomwork.workers.base.text import compute_short_hash, slugify

_STACK_SEPARATOR = "--"  # git cannot store both a branch NAME and a branch NAME/TASK


def get_stack_branch(result_branch: str, task_id: str) -> str:
    slug = slugify(task_id)
    suffix = slug if slug == task_id else f"{slug or 'task'}-{compute_short_hash(task_id)}"
    return f"{result_branch}{_STACK_SEPARATOR}{suffix}"


def is_stack_branch(result_branch: str, branch: str) -> bool:
    return branch.startswith(result_branch + _STACK_SEPARATOR)


def group_by_stack_branch(
    result_branch: str, entries: Sequence[HistoryEntry]
) -> dict[str, list[HistoryEntry]]:
    """Return the commits of each pull request of a stack, from the bottom. Merge commits are omitted.

    A commit of the user, or one without a change, joins the pull request before it, or else the first.
    """
    entries = [entry for entry in entries if not entry.is_merge]
    branches = [
        get_stack_branch(result_branch, entry.landing.task) if entry.landing and not entry.is_empty else None
        for entry in entries
    ]
    current_branch = next(filter(None, branches), None)
    entries_by_branch: dict[str, list[HistoryEntry]] = {}
    for entry, branch in zip(entries, branches, strict=True):
        if current_branch := branch or current_branch:
            entries_by_branch.setdefault(current_branch, []).append(entry)
    return entries_by_branch


def assign_remote_entries(
    remote_entries: Mapping[str, Sequence[HistoryEntry]], local_entries: Mapping[str, Sequence[HistoryEntry]]
) -> dict[str, list[HistoryEntry]]:
    """Return the commits that belong to each branch itself. Both arguments are by branch.

    A branch of a stack also contains the commits of those below it. A commit belongs to the branch that the
    result assigns it to, or else to the lowest branch that contains it.
    """
    branches_by_key = {
        entry.commit_key: branch for branch, entries in local_entries.items() for entry in entries
    }
    for branch in sorted(remote_entries, key=lambda branch: len(remote_entries[branch])):
        for entry in remote_entries[branch]:
            branches_by_key.setdefault(entry.commit_key, branch)
    return {
        branch: [entry for entry in entries if branches_by_key[entry.commit_key] == branch]
        for branch, entries in remote_entries.items()
    }


def find_modified_keys(remote_entries: Sequence[HistoryEntry]) -> set[str]:
    """Return the keys of the landings that someone amended or rebased: their verified tree is gone."""
    trees = {entry.revision.tree for entry in remote_entries}
    return {
        entry.commit_key
        for entry in remote_entries
        if entry.verified_tree and entry.verified_tree not in trees
    }


@dataclass(frozen=True)
class EntrySelector:
    """Combines the local and the remote commits of one branch."""

    obsolete_keys: Set[str]  # of the remote landings that were revised or rejected
    modified_keys: Set[str]  # from `find_modified_keys`
    published_ids_by_key: Mapping[str, str]  # from the marker

    def select_entries(
        self, local_entries: Sequence[HistoryEntry], remote_entries: Sequence[HistoryEntry]
    ) -> list[HistoryEntry]:
        """Return the commits that the branch must have. Only obsolete remote commits are omitted.

        If nothing was revised, the result starts with `remote_entries`, so the push is a fast-forward.
        """
        local_by_key = {entry.commit_key: entry for entry in local_entries}
        remote_keys = {entry.commit_key for entry in remote_entries}
        new_entries = [entry for entry in local_entries if entry.commit_key not in remote_keys]
        selected_entries: list[HistoryEntry] = []
        has_removed_entry = False
        for entry in remote_entries:
            if entry.commit_key in self.obsolete_keys:
                has_removed_entry = True
            elif local_entry := local_by_key.get(entry.commit_key):
                selected_entries.append(
                    local_entry if self._is_local_preferred(local_entry, entry) else entry
                )
            elif has_removed_entry and not entry.landing:  # it may build on the work that was revised
                selected_entries += [*new_entries, entry]
                new_entries = []
            else:
                selected_entries.append(entry)
        return selected_entries + new_entries

    def has_local_change(self, local_entry: HistoryEntry, remote_entry: HistoryEntry) -> bool:
        """Return whether the commit was amended or rebuilt on the result branch since it was published."""
        return (local_entry.revision, local_entry.own_parent) != (
            remote_entry.revision,
            remote_entry.own_parent,
        ) and self.published_ids_by_key.get(local_entry.commit_key) != local_entry.abbreviated_id

    def _is_local_preferred(self, local_entry: HistoryEntry, remote_entry: HistoryEntry) -> bool:
        return remote_entry.commit_key not in self.modified_keys and self.has_local_change(
            local_entry, remote_entry
        )
