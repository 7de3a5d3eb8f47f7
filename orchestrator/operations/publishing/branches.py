"""Computes the new head of each branch to publish, from the result branch and the state of the remote."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from loomwork.orchestrator.operations.publishing.commits import (
    HistoryEntry,
    list_commit_ids,
    read_branch_histories,
    read_history_entries,
)
from loomwork.orchestrator.operations.publishing.local_result import LocalResult
from loomwork.orchestrator.operations.publishing.planning import (
    EntrySelector,
    assign_remote_entries,
    find_modified_keys,
    group_by_stack_branch,
    is_stack_branch,
)
from loomwork.orchestrator.operations.publishing.pull_request_index import (
    ManagedPullRequest,
    PullRequestIndex,
)
from loomwork.orchestrator.operations.publishing.remote import GitRemote
from loomwork.orchestrator.operations.publishing.replay import CommitReplayer, GradingFunction, ReplayRequest
from loomwork.orchestrator.supervisor.state import CATCH_UP_ID_PREFIX, is_generated_task_id
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.git.models import Revision


@dataclass(frozen=True)
class PlannedBranch:
    name: str
    base_branch: str
    parent: Revision  # the new tip of `base_branch`
    head: Revision
    remote_head: Revision | None
    entries: Sequence[HistoryEntry]  # the commits that `head` has copies of
    modified_keys: set[str]
    is_graded: bool
    pull_request: ManagedPullRequest | None  # the open one


@dataclass
class BranchPlan:
    base_tip: Revision
    local_entries: dict[str, HistoryEntry]  # by `commit_key`
    merged_keys: set[str]
    branches: list[PlannedBranch] = field(default_factory=list)  # from the bottom of the stack
    emptied_pull_requests: list[ManagedPullRequest] = field(default_factory=list)  # open, with no task left
    # The remote heads whose replacement rewrites or drops something that another person pushed.
    heads_to_save: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class BranchPlanner:
    """Reads the remote, and creates commits. It updates no ref."""

    def __init__(
        self,
        remote: GitRemote,
        result: LocalResult,
        index: PullRequestIndex,
        base_branch: str,
        *,
        is_stack: bool,
    ) -> None:
        self._repository = repository = remote.repository
        self._result, self._base_branch, self._is_stack = result, base_branch, is_stack
        self._base_tip = base_tip = remote.require_branch(remote.fetch_branches([base_branch]), base_branch)
        self._local_entries: list[HistoryEntry] = []
        # The commits that the result's base has, and the base branch lacks.
        self._entries_below_result: list[HistoryEntry] = []
        self._public_base: Revision | None = None  # the latest commit of the base branch that the result has
        if result.base and result.tip:
            result_commits = list_commit_ids(repository, result.tip.commit, result.base.commit)
            for entry in read_history_entries(repository, result.tip, base_tip):
                is_in_result = entry.revision.commit in result_commits
                (self._local_entries if is_in_result else self._entries_below_result).append(entry)
            self._public_base = repository.find_merge_base(result.base.commit, base_tip.commit)
            if not self._public_base:
                raise InvalidRequestError(
                    f"{result.branch} and the remote's {base_branch} have no commit in common.",
                    next_step="Name another base branch with --base.",
                )
        branches = [result.branch, *self._group_entries(self._local_entries)]
        self._pull_requests = index.find_latest_pull_requests(branches)
        self._remote_heads = remote.fetch_branches([*branches, *index.open_pull_requests])
        self._merged_keys = self._collect_merged_keys()
        unmerged_entries = [
            entry for entry in self._local_entries if entry.commit_key not in self._merged_keys
        ]
        local_by_branch = self._group_entries(unmerged_entries)
        # A pull request whose commits this clone lacks, or has rejected, stays below the others.
        absent_branches = [branch for branch in index.open_pull_requests if branch not in local_by_branch]
        self._local_by_branch: dict[str, list[HistoryEntry]] = {
            branch: [] for branch in absent_branches
        } | local_by_branch
        commits_by_branch = {
            branch: head.commit
            for branch, head in self._remote_heads.items()
            if branch in self._local_by_branch
        }
        self._remote_entries = read_branch_histories(repository, commits_by_branch, base_tip)
        self._require_own_branches()

    def plan_branches(self, grade_snapshot: GradingFunction, trailers: Mapping[str, str]) -> BranchPlan:
        remote_entries = [entry for entries in self._remote_entries.values() for entry in entries]
        graded_trees = {entry.verified_tree for entry in (*self._local_entries, *remote_entries)}
        graded_trees.update(managed.marker.graded_tree for managed in self._pull_requests.values())
        replayer = CommitReplayer(
            self._repository,
            grade_snapshot,
            set(filter(None, graded_trees)),
            {entry.revision.commit for entry in remote_entries},
            trailers,
        )
        local_by_key = {entry.commit_key: entry for entry in self._local_entries}
        plan = BranchPlan(self._base_tip, local_by_key, self._merged_keys & local_by_key.keys())
        selections = list(self._select_entries(plan))
        task_ids: set[str] = set()
        for branch, entries, modified_keys in selections:
            previous, remote_head = (
                plan.branches[-1] if plan.branches else None,
                self._remote_heads.get(branch),
            )
            onto, new_entries = self._find_start(branch, entries, previous)
            task_ids.update(entry.landing.task for entry in entries if entry.landing)
            must_pass = self._result.is_met and branch == selections[-1][0]
            head = replayer.replay_entries(
                ReplayRequest(branch, new_entries, onto, task_ids, must_pass, modified_keys)
            )
            parent = previous.head if previous else self._base_tip
            if self._repository.is_ancestor(head.commit, parent.commit):  # the base has all of its changes
                plan.emptied_pull_requests += filter(None, [self._get_open_pull_request(branch)])
                continue
            has_foreign_work = modified_keys or not all(
                entry.landing for entry in self._remote_entries.get(branch, ())
            )
            if remote_head and onto.commit != remote_head.commit and has_foreign_work:
                plan.heads_to_save.append(remote_head.commit)
            plan.branches.append(
                PlannedBranch(
                    branch,
                    previous.name if previous else self._base_branch,
                    parent,
                    head,
                    remote_head,
                    entries,
                    modified_keys,
                    head.tree in replayer.graded_trees,
                    self._get_open_pull_request(branch),
                )
            )
        plan.notes += self._describe_omitted_commits(plan, remote_entries)
        return plan

    def _group_entries(self, entries: Sequence[HistoryEntry]) -> dict[str, list[HistoryEntry]]:
        if self._is_stack:
            return group_by_stack_branch(self._result.branch, entries)
        return {self._result.branch: list(entries)}

    def _get_open_pull_request(self, branch: str) -> ManagedPullRequest | None:
        managed = self._pull_requests.get(branch)
        return managed if managed and managed.is_open else None

    def _collect_merged_keys(self) -> set[str]:
        """Return the keys of the commits that a merge, even a squash or a rebase, has put into its base."""
        keys, merged_heads_by_branch = set[str](), {}
        for branch, managed in self._pull_requests.items():
            keys.update(managed.marker.merged_keys)
            if managed.is_merged:
                keys.update(managed.marker.local_ids_by_key)
                merged_heads_by_branch[branch] = managed.pull_request.head_commit
        # A head is present if its branch has not been deleted. It may have commits by other users.
        histories = read_branch_histories(self._repository, merged_heads_by_branch, self._base_tip)
        return keys.union(entry.commit_key for entries in histories.values() for entry in entries)

    def _require_own_branches(self) -> None:
        result = self._result
        for branch in self._local_by_branch:
            entries = self._remote_entries.get(branch)
            is_own = (
                entries is None
                or branch in self._pull_requests
                or any(entry.goal == result.goal_name for entry in entries)
                or (
                    not entries and (branch.startswith("loomwork/") or is_stack_branch(result.branch, branch))
                )
            )
            if branch == self._base_branch or not is_own:
                raise InvalidRequestError(
                    f"The remote has a branch {branch}, and this goal did not create it.",
                    next_step="Run the goal again with --branch NAME, to give its result another name.",
                )

    def _select_entries(self, plan: BranchPlan) -> Iterator[tuple[str, list[HistoryEntry], set[str]]]:
        """Yield each branch that has a task's commit, with its commits and the keys of the modified ones."""
        own_entries_by_branch = assign_remote_entries(self._remote_entries, self._local_by_branch)
        for branch, local_entries in self._local_by_branch.items():
            managed = self._pull_requests.get(branch)
            remote_entries = own_entries_by_branch.get(branch, [])
            was_closed = bool(managed and not (managed.is_open or managed.is_merged))
            own_keys = {entry.commit_key for entry in remote_entries}
            selector = EntrySelector(
                self._merged_keys | self._find_obsolete_keys(remote_entries, was_closed=was_closed),
                find_modified_keys(self._remote_entries.get(branch, [])) & own_keys,
                managed.marker.local_ids_by_key if managed else {},
            )
            entries = selector.select_entries(local_entries, remote_entries)
            plan.notes += _describe_modified_commits(branch, selector, plan.local_entries, remote_entries)
            if any(entry.landing for entry in entries):
                yield branch, entries, set(selector.modified_keys)
            elif managed and managed.is_open:
                plan.emptied_pull_requests.append(managed)

    def _find_obsolete_keys(self, remote_entries: Sequence[HistoryEntry], *, was_closed: bool) -> set[str]:
        """Return the keys of the landings that the result has replaced or removed.

        A landing that this clone has no record of is kept, unless its pull request was closed.
        """
        current_keys = {entry.commit_key for entry in (*self._entries_below_result, *self._local_entries)}
        replaced_task_ids = self._result.removed_task_ids | {
            entry.landing.task
            for entry in self._local_entries
            if entry.landing and entry.commit_key not in self._merged_keys
        }

        def is_replaced(entry: HistoryEntry, task_id: str) -> bool:
            is_old_merge = is_generated_task_id(task_id, CATCH_UP_ID_PREFIX) and bool(self._local_entries)
            return entry.goal == self._result.goal_name and (task_id in replaced_task_ids or is_old_merge)

        return {
            entry.commit_key
            for entry in remote_entries
            if entry.landing
            and entry.commit_key not in current_keys
            and (was_closed or is_replaced(entry, entry.landing.task))
        }

    def _find_start(
        self, branch: str, entries: list[HistoryEntry], previous: PlannedBranch | None
    ) -> tuple[Revision, list[HistoryEntry]]:
        """Return the commit to build on, and the entries to apply to it."""
        repository, base_tip, remote_head = self._repository, self._base_tip, self._remote_heads.get(branch)
        if remote_head:
            excluded_tips = [base_tip.commit, *([previous.head.commit] if previous else [])]
            commits = list_commit_ids(repository, remote_head.commit, *excluded_tips)
            new_entries = entries[len(commits) :]
            required_ancestor = previous.head if previous else self._public_base
            if commits == {entry.revision.commit for entry in entries[: len(commits)]} and (
                not required_ancestor
                or repository.is_ancestor(required_ancestor.commit, remote_head.commit)
                or (not previous and any(entry.is_merge for entry in new_entries))
            ):
                return remote_head, new_entries
        if previous:
            return previous.head, entries
        remote_keys = {entry.commit_key for entry in self._remote_entries.get(branch, ())}
        is_partly_merged = not self._merged_keys.isdisjoint(
            remote_keys.union(entry.commit_key for entry in self._local_entries)
        )
        if is_partly_merged or not self._public_base:
            return base_tip, entries
        first_parent = entries[0].own_parent
        if (
            any(entry.is_merge for entry in entries)
            and first_parent
            and repository.is_ancestor(first_parent.commit, base_tip.commit)
        ):
            return first_parent, entries  # the merges bring in the later commits of the base branch
        # With three commits, git returns the best common ancestor of the first and of any other.
        tips = (base_tip.commit, self._public_base.commit, (remote_head or self._public_base).commit)
        return repository.resolve_revision(
            repository.git.read_output("merge-base", *tips)
        ) or base_tip, entries

    def _describe_omitted_commits(
        self, plan: BranchPlan, remote_entries: Sequence[HistoryEntry]
    ) -> list[str]:
        public_keys = {entry.commit_key for entry in remote_entries} | self._merged_keys
        omitted_count = sum(entry.commit_key not in public_keys for entry in self._entries_below_result)
        if not (omitted_count and plan.branches):
            return []
        return [
            f"The result is based on {omitted_count} of your commits that the remote's {self._base_branch} "
            "lacks. They were not pushed."
        ]


def _describe_modified_commits(
    branch: str,
    selector: EntrySelector,
    local_entries: Mapping[str, HistoryEntry],
    remote_entries: Sequence[HistoryEntry],
) -> Iterator[str]:
    for entry in remote_entries:
        if entry.commit_key not in selector.modified_keys:
            continue
        subject = f"Someone changed commit {entry.revision.commit[:7]} of {branch}"
        local_entry = local_entries.get(entry.commit_key)
        if entry.commit_key in selector.obsolete_keys:
            yield f"{subject}, whose task has since been revised, rejected or merged."
        elif local_entry and selector.has_local_change(local_entry, entry):
            yield f"{subject}. That version is kept, instead of {local_entry.revision.commit[:7]}."
