"""The suffixes of the refs that are saved beside a snapshot's ref. Users see them, so they cannot change."""

COMMITS_SUFFIX = "-commits"  # the commits that the agent made
STASH_SUFFIX = "-stash"  # the stash entries that it did not apply
UNMERGED_SUFFIX = "-unmerged"  # its commits that the snapshot lacks
DISCARDED_SUFFIX = "-discarded"  # the earlier work that it undid with git
SUBMODULE_INFIX = "-submodule-"  # precedes a submodule's number


def is_auxiliary_ref(name: str) -> bool:
    return (
        name.endswith((COMMITS_SUFFIX, STASH_SUFFIX, UNMERGED_SUFFIX, DISCARDED_SUFFIX))
        or SUBMODULE_INFIX in name
    )
