"""Reads the commits of a result branch or a remote branch, with an identity that survives a rewrite."""

import hashlib
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import batched

from loomwork.orchestrator.forge.text import neutralize_text
from loomwork.orchestrator.landing.commits import Landing, read_landings_at
from loomwork.workers.git.client import is_object_id
from loomwork.workers.git.models import Revision
from loomwork.workers.git.repository import Repository

VERIFIED_TREE_TRAILER = "Loomwork-Verified-Tree"
ABBREVIATED_ID_LENGTH = 10
# The other trailers identify a landing, and must be read back exactly.
_IDENTIFYING_TRAILER = re.compile(r"Loomwork-(?!Proof: |Tests: )[\w-]+: ")
_LOG_FIELDS = ("%T", "%H", "%P", "%ae %at", "%B")


@dataclass(frozen=True)
class HistoryEntry:
    revision: Revision
    parents: tuple[str, ...]
    authorship: str  # the author's address and time
    message: str
    landing: Landing | None = None
    # The parent on the branch's own line of history. The other parent of a merge is on the base branch.
    # None for a root commit, and for a merge that does not have exactly one parent on the base branch.
    own_parent: Revision | None = None

    @cached_property
    def commit_key(self) -> str:
        """An identifier that stays the same when the commit is signed, rebased or amended."""
        identity = (self.goal, self.landing.task, self.landing.attempt) if self.landing else self.subject
        digest = hashlib.sha256(f"{self.authorship} {identity}".encode(errors="replace")).hexdigest()
        return digest[:ABBREVIATED_ID_LENGTH]

    @property
    def abbreviated_id(self) -> str:
        return self.revision.commit[:ABBREVIATED_ID_LENGTH]

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]

    @cached_property
    def goal(self) -> str | None:
        return read_trailer(self.message, "Loomwork-Goal")

    @cached_property
    def verified_tree(self) -> str | None:
        return read_trailer(self.message, VERIFIED_TREE_TRAILER) if self.landing else None

    @property
    def explanation(self) -> str:
        """The agent's last message, which a landing commit quotes."""
        return "\n".join(re.findall(r"(?m)^> ?(.*)$", self.message)) if self.landing else ""

    @property
    def is_merge(self) -> bool:
        return len(self.parents) > 1

    @property
    def is_empty(self) -> bool:
        return self.own_parent == self.revision


def read_trailer(message: str, key: str) -> str | None:
    match = re.search(rf"(?m)^{key}: (.*)$", message.rstrip("\n").rpartition("\n\n")[2])
    return match[1] if match else None


def set_trailer(message: str, key: str, value: str) -> str:
    """Add or replace a trailer in `message`, whose last paragraph consists of trailers."""
    body, _, trailers = message.rstrip("\n").rpartition("\n\n")
    lines = [line for line in trailers.split("\n") if not line.startswith(f"{key}: ")]
    return "\n".join([body, "", *lines, f"{key}: {value}", ""])


def neutralize_message(message: str) -> str:
    """Return a landing's `message` so that a forge acts on none of its title, explanation or tests."""
    body, separator, trailers = message.rpartition("\n\n")
    lines = (
        line if _IDENTIFYING_TRAILER.match(line) else neutralize_text(line) for line in trailers.split("\n")
    )
    return neutralize_text(body) + separator + "\n".join(lines)


def list_commit_ids(repository: Repository, tip: str, *excluded_tips: str) -> set[str]:
    """Return the ancestors of `tip` that no excluded tip has. An excluded tip need not have been fetched."""
    exclusions = (f"^{commit}" for commit in excluded_tips)
    return set(repository.git.read_output("rev-list", "--ignore-missing", tip, *exclusions, "--").split())


def read_history_entries(repository: Repository, tip: Revision, base_tip: Revision) -> list[HistoryEntry]:
    """Return the commits of `tip` that the base branch at `base_tip` lacks, oldest first."""
    return _read_entries(repository, [tip.commit], base_tip)


def read_branch_histories(
    repository: Repository, commits_by_branch: Mapping[str, str], base_tip: Revision
) -> dict[str, list[HistoryEntry]]:
    """Like `read_history_entries` for each branch, but read a shared commit once. A missing tip has none."""
    entries = _read_entries(repository, list(filter(is_object_id, commits_by_branch.values())), base_tip)

    def list_ancestors(tip: str) -> list[HistoryEntry]:
        reachable_commits = {tip}
        for entry in reversed(entries):
            if entry.revision.commit in reachable_commits:
                reachable_commits.update(entry.parents)
        return [entry for entry in entries if entry.revision.commit in reachable_commits]

    return {branch: list_ancestors(commit) for branch, commit in commits_by_branch.items()}


def _read_entries(repository: Repository, tips: Collection[str], base_tip: Revision) -> list[HistoryEntry]:
    if not tips:
        return []
    fields = repository.git.read_fields(
        "log",
        *("-z", "--reverse", "--topo-order", "--ignore-missing", f"--format={'%x00'.join(_LOG_FIELDS)}"),
        *(*tips, f"^{base_tip.commit}", "--"),
    )
    entries = [
        HistoryEntry(Revision(tree, commit), tuple(parents.split()), authorship, message)
        for tree, commit, parents, authorship, message in batched(fields, len(_LOG_FIELDS), strict=True)
    ]
    revisions_by_commit = {entry.revision.commit: entry.revision for entry in entries}
    landings_by_commit = _read_landings(repository, entries)

    def find_own_parent(entry: HistoryEntry) -> Revision | None:
        own_parents = list(filter(None, map(revisions_by_commit.get, entry.parents)))
        if not own_parents and len(entry.parents) == 1:
            return repository.resolve_revision(entry.parents[0])
        return own_parents[0] if len(own_parents) == 1 else None

    return [
        replace(
            entry, landing=landings_by_commit.get(entry.revision.commit), own_parent=find_own_parent(entry)
        )
        for entry in entries
    ]


def _read_landings(repository: Repository, entries: Sequence[HistoryEntry]) -> dict[str, Landing]:
    commits_by_goal: dict[str, list[str]] = {}
    for entry in entries:
        if entry.goal:
            commits_by_goal.setdefault(entry.goal, []).append(entry.revision.commit)
    return {
        landing.commit: landing
        for goal, commits in commits_by_goal.items()
        for landing in read_landings_at(repository, goal, commits)
    }
