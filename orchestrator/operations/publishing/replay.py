"""Creates the commits of a pull request's branch: copies of existing commits, graded and signed."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from loomwork.graders.gate.verdicts import RejectedVerdict, RejectionKind
from loomwork.orchestrator.landing.commits import read_authorship
from loomwork.orchestrator.operations.publishing.commits import (
    VERIFIED_TREE_TRAILER,
    HistoryEntry,
    neutralize_message,
    set_trailer,
)
from loomwork.orchestrator.operations.publishing.remote import PublishRejectedError
from loomwork.workers.base.errors import InfrastructureError
from loomwork.workers.git.client import GitCommandError
from loomwork.workers.git.models import Revision, Snapshot
from loomwork.workers.git.repository import Repository

_SIGNING_TIMEOUT_SECONDS = 300

# Has the parameters of `TreeGrader.grade_snapshot`, and blocks.
type GradingFunction = Callable[[Snapshot, Revision, Collection[str], bool], str | RejectedVerdict]


@dataclass(frozen=True)
class ReplayRequest:
    branch: str
    entries: Sequence[HistoryEntry]
    onto: Revision
    task_ids: Collection[str]  # the tasks that the new head contains
    must_pass: bool
    modified_keys: Collection[str] = ()  # these commits keep the trailer that shows that they were modified


@dataclass(frozen=True)
class _ReplayStep:
    entry: HistoryEntry
    tree: str


@dataclass(frozen=True)
class CommitReplayer:
    repository: Repository
    grade_snapshot: GradingFunction
    graded_trees: set[str]  # grows as trees are graded
    remote_commits: Collection[str]  # these are already public, so they need no signature
    trailers: Mapping[str, str] = field(default_factory=dict)  # added to each landing that is not public

    def replay_entries(self, request: ReplayRequest) -> Revision:
        """Apply the commits of `request` to its `onto`, and return the new head, whose tree was graded."""
        steps, head = self._merge_entries(request)
        if steps and head != request.onto and head.tree not in self.graded_trees:
            snapshot = Snapshot(head, request.onto)
            tree = self._require_tree(
                request, self.grade_snapshot(snapshot, request.onto, request.task_ids, request.must_pass)
            )
            steps[-1] = replace(steps[-1], tree=tree)  # verify may have reformatted files
            self.graded_trees.add(tree)
        head = request.onto
        for step in steps:
            head = self._commit_step(request, step, head, steps[-1].tree)
        return head

    def _merge_entries(self, request: ReplayRequest) -> tuple[list[_ReplayStep], Revision]:
        """Return the tree of each commit to create, and an unsigned commit with the last of them."""
        steps, head = [], request.onto
        for entry in request.entries:
            if not entry.own_parent or self._is_redundant_merge(entry, head):
                continue
            snapshot = Snapshot(entry.revision, entry.own_parent)
            if entry.own_parent.commit == head.commit:
                steps.append(_ReplayStep(entry, entry.revision.tree))
                head = entry.revision
                continue
            merge = self.repository.merge_snapshot(snapshot, head)
            tree = merge.tree
            if merge.conflicted_paths:  # the gate can merge structurally
                tree = self._require_tree(request, self.grade_snapshot(snapshot, head, (), False), entry)
            if tree != head.tree or entry.is_empty or entry.is_merge:  # otherwise `head` has the change
                steps.append(_ReplayStep(entry, tree))
                head = self.repository.create_commit(tree, _replace_parent(entry, head), entry.subject)
        return steps, head

    def _is_redundant_merge(self, entry: HistoryEntry, head: Revision) -> bool:
        """Return whether `entry` merges commits of the base branch that `head` already contains."""
        assert entry.own_parent
        own_commit, is_ancestor = entry.own_parent.commit, self.repository.is_ancestor
        return any(
            is_ancestor(parent, head.commit) and not is_ancestor(parent, own_commit)
            for parent in entry.parents
            if parent != own_commit
        )

    def _commit_step(
        self, request: ReplayRequest, step: _ReplayStep, parent: Revision, graded_tree: str
    ) -> Revision:
        entry, parents = step.entry, _replace_parent(step.entry, parent)
        is_public = entry.revision.commit in self.remote_commits
        is_new_landing = entry.landing and not is_public
        trailers = dict(self.trailers if is_new_landing else {})
        message = neutralize_message(entry.message) if is_new_landing else entry.message
        if step.tree == entry.revision.tree:
            needs_copy = self._is_signing or trailers or message != entry.message
            if tuple(parents) == entry.parents and (is_public or not needs_copy):
                return entry.revision
        elif entry.landing and entry.commit_key not in request.modified_keys:
            trailers[VERIFIED_TREE_TRAILER] = graded_tree
        repository, _ = read_authorship(self.repository, entry.revision.commit)
        for key, value in trailers.items():
            message = set_trailer(message, key, value)
        if self._is_signing:
            return _create_signed_commit(repository, step.tree, parents, message)
        return repository.create_commit(step.tree, parents, message)

    @cached_property
    def _is_signing(self) -> bool:
        arguments = ("config", "--type=bool", "--default=false", "commit.gpgSign")
        return self.repository.git.read_output(*arguments) == "true"

    @staticmethod
    def _require_tree(
        request: ReplayRequest, verdict: str | RejectedVerdict, entry: HistoryEntry | None = None
    ) -> str:
        if isinstance(verdict, str):
            return verdict
        subject = f"{request.branch} does not pass"
        if entry and verdict.kind is RejectionKind.CONFLICT:
            subject = (
                f"commit {entry.revision.commit[:7]} ({entry.subject}) does not apply to {request.branch}"
            )
        raise PublishRejectedError(
            f"Nothing was pushed. On top of {request.onto.commit[:7]}, {subject}: {verdict.reason}.",
            evidence=verdict.evidence,
            next_step="Bring your branch and the remote's base branch to the same commit, and run the goal "
            "again, or revise the task with `loomwork retry TASK --note TEXT`. If someone else's commit is "
            "the cause, change that commit on the remote.",
        )


def _replace_parent(entry: HistoryEntry, new_parent: Revision) -> list[str]:
    assert entry.own_parent
    parents = (new_parent.commit if parent == entry.own_parent.commit else parent for parent in entry.parents)
    return list(dict.fromkeys(parents))


def _create_signed_commit(
    repository: Repository, tree: str, parents: Sequence[str], message: str
) -> Revision:
    try:
        process = repository.git.run(
            *("commit-tree", "--gpg-sign", *(f"-p{parent}" for parent in parents), tree),
            stdin=message.encode(errors="replace"),
            timeout_seconds=_SIGNING_TIMEOUT_SECONDS,
        )
    except GitCommandError as error:
        raise InfrastructureError(
            "Nothing was pushed: commit.gpgSign is set, and git could not sign a commit.",
            evidence=error.evidence,
            next_step="Unlock the signing key in its agent, and run the same command again.",
        ) from None
    return Revision(tree, process.stdout.decode().strip())
