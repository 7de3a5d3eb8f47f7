"""Blocking operations on the files and git state of a team's worktree."""

import filecmp
import time
from dataclasses import dataclass, replace
from pathlib import Path

from loomwork.orchestrator.landing.result_branch import get_private_ref_prefix
from loomwork.orchestrator.operations.teams.records import TEAM_RECORD_FILE, TeamRecord
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.files import remove_path
from loomwork.workers.base.text import format_list
from loomwork.workers.git.models import Revision
from loomwork.workers.git.repository import Repository
from loomwork.workers.pool.leftovers import ExcludedFileStore
from loomwork.workers.pool.snapshots import capture_tree
from loomwork.workers.pool.submodules import save_submodule_work
from loomwork.workers.pool.worktree import Worktree


@dataclass(frozen=True)
class TeamSnapshot:
    work: Revision
    ref: str
    modified_submodules: tuple[str, ...]  # submodules with changes inside


class TeamWorkspace:
    def __init__(self, team: TeamRecord, worktree: Worktree, leftovers_directory: Path) -> None:
        self._team = team
        self._worktree = worktree
        self._repository = worktree.repository
        self._branch = f"refs/heads/{team.branch}"
        self._leftovers_directory = leftovers_directory
        self._excluded_files = ExcludedFileStore(worktree.path, leftovers_directory)
        self._worktree_repository: Repository | None = None  # None once the user has removed the worktree
        if worktree.path.is_dir() and worktree.linked_git_dir:
            self._worktree_repository = replace(self._repository, git=worktree.git)

    def get_target_tip(self) -> Revision:
        if tip := self._repository.resolve_revision(f"refs/heads/{self._team.target}"):
            return tip
        raise InvalidRequestError(
            f"The branch {self._team.target}, which this team was spawned from, no longer exists.",
            next_step=f"Create {self._team.target} again, or merge {self._team.branch} yourself.",
        )

    def create_snapshot(self) -> TeamSnapshot:
        """Commit all files of the worktree on top of the team's own commits, under a new private ref."""
        repository, worktree = self._repository, self._worktree
        ref = f"{get_private_ref_prefix(self._team.goal)}/snapshots/{time.time_ns()}"
        heads = []
        if self._worktree_repository:
            heads = [self._worktree_repository.resolve_revision(name) for name in ("HEAD", "MERGE_HEAD")]
        heads.append(repository.resolve_revision(self._branch))
        parents = list(filter(None, heads)) or [self.get_target_tip()]
        tree, modified_submodules = parents[0].tree, tuple[str, ...]()
        if worktree.path.is_dir():
            worktree.index.rebuild_from_tree(tree)
            worktree.update_layout(tree)
            captured = capture_tree(worktree, ref, self._excluded_files)
            committed_submodules = self._save_committed_submodules(parents[0], ref)
            tree = captured.tree
            modified_submodules = tuple(dict.fromkeys(captured.dirty_submodules + committed_submodules))
        commits = list(dict.fromkeys(parent.commit for parent in parents))
        work_revision = repository.create_commit(tree, commits, f"Work of the team {self._team.key}")
        repository.update_refs(f"create {ref} {work_revision.commit}")
        return TeamSnapshot(work_revision, ref, modified_submodules)

    def _save_committed_submodules(self, head: Revision, ref: str) -> tuple[str, ...]:
        """Save the submodule commits that `head` records, which may exist only here. Return their paths."""
        repository = self._repository
        if not self._worktree.submodules:
            return ()
        target = repository.resolve_revision(f"refs/heads/{self._team.target}") or repository.resolve_head()
        merge_base = repository.find_merge_base(head.commit, target.commit) or target
        submodule_paths = (
            change.path
            for change in repository.list_changes(merge_base.tree, head.tree)
            if change.after and change.after.is_submodule
        )
        return tuple(
            path
            for number, path in enumerate(submodule_paths, 1)
            if save_submodule_work(
                repository,
                self._worktree.path / path,
                repository.root / path,
                "",
                f"{ref}-committed-{number}",
            )
        )

    def is_missing_branch_commits(self) -> bool:
        """Return whether the worktree's HEAD lacks commits of the team's branch, as during a rebase."""
        if not (self._worktree_repository and self._repository.resolve_revision(self._branch)):
            return False
        exclusions = ("--ignore-missing", "--not", "HEAD", "MERGE_HEAD", self.get_target_tip().commit)
        return bool(
            self._worktree_repository.git.read_output("rev-list", "-1", self._branch, *exclusions, "--")
        )

    def find_unresolved_conflicts(self, work_revision: Revision) -> tuple[str, ...]:
        """Return the unmerged paths, with or without markers, that `work_revision` has not edited."""
        if not (
            self._worktree_repository
            and (
                unmerged_entries := self._worktree_repository.git.read_fields("ls-files", "-z", "--unmerged")
            )
        ):
            return ()
        auto_merge_tree = self._worktree_repository.git.read_output(
            "rev-parse", "--quiet", "--verify", "AUTO_MERGE", accepted_exit_codes=(0, 1)
        )
        edited_paths = (
            {change.path for change in self._repository.list_changes(auto_merge_tree, work_revision.tree)}
            if auto_merge_tree
            else ()
        )
        paths = dict.fromkeys(entry.partition("\t")[2] for entry in unmerged_entries)
        return tuple(path for path in paths if path not in edited_paths)

    def merge_revision(self, work_revision: Revision, onto: Revision, *, should_commit: bool = False) -> None:
        """Move the worktree's HEAD to `work_revision`, then run `git merge` with `onto`."""
        if not self._worktree_repository:
            raise InvalidRequestError(
                f"The team's worktree was removed, and its work conflicts with {self._team.target}.",
                next_step=f"Merge {self._team.branch} yourself, then discard the team.",
            )
        self._worktree_repository.git.run("reset", "--quiet", "--mixed", work_revision.commit)
        self._worktree_repository.git.run(
            "merge",
            "--strategy=ort",
            "--no-ff",
            "--no-autostash",
            "--no-gpg-sign",
            "--no-edit",
            "--commit" if should_commit else "--no-commit",
            onto.commit,
            accepted_exit_codes=(0, 1, 2),  # 1: a conflict; 2: a file was edited after the snapshot
        )

    def remove_worktree(self) -> str | None:
        """Remove the worktree and its refs, directly after a snapshot. Return a note on its ignored files."""
        repository, worktree = self._repository, self._worktree
        if worktree.path.is_dir():
            worktree.remove_untracked(
                worktree.index.list_untracked(), discard=self._excluded_files.discard_path
            )
            for path in worktree.included_files:
                copy, original = worktree.path / path, repository.root / path
                if copy.is_file() and not (original.is_file() and filecmp.cmp(copy, original, shallow=False)):
                    self._excluded_files.discard_path(str(copy))
        # Remove the record first, so that a partly deleted worktree is never treated as the team's work.
        remove_path(worktree.base_directory / TEAM_RECORD_FILE)
        worktree.unregister()
        ref_prefix = get_private_ref_prefix(self._team.goal)
        obsolete_refs = [f"{ref_prefix}/tip", f"{ref_prefix}/base"]
        if not repository.git.read_output("for-each-ref", "--format=%(worktreepath)", self._branch):
            obsolete_refs.append(self._branch)  # kept if the user has it checked out
        repository.update_refs(*(f"delete {ref}" for ref in obsolete_refs))
        remove_path(worktree.base_directory)
        return self._describe_excluded_files()

    def _describe_excluded_files(self) -> str | None:
        if not (ignored_paths := self._excluded_files.ignored_paths):
            return None
        return f"Ignored by git, and moved to {self._leftovers_directory}: {format_list(ignored_paths, 10)}."
