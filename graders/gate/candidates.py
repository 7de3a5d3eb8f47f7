"""Builds a candidate: a snapshot merged onto its parent, with the metadata that the gate needs."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from loomwork.graders.checks import CheckResult
from loomwork.graders.gate.edit_analysis import EditAnalyzer
from loomwork.graders.gate.metric_edits import MetricEdits, analyze_metric_edits
from loomwork.graders.gate.screening import ContentViolation, find_content_violations
from loomwork.graders.gate.structural_merge import MergeFailure, merge_structurally
from loomwork.graders.inspection.inspector import ChangeInspection, inspect_changes
from loomwork.graders.merge.conflicts import (
    find_unresolved_conflicts,
    list_conflicted_paths,
    propagate_conflicts,
    remove_notices,
    replace_tree,
)
from loomwork.graders.merge.erasure import find_erasures
from loomwork.graders.merge.volatile_lines import VolatileFile, revert_binary_files, revert_volatile_lines
from loomwork.graders.proof.coverage import list_changed_lines
from loomwork.graders.proof.plan import ProofPlan, build_proof_plan
from loomwork.graders.protection.guard import ProtectedFile, ProtectionKind, find_protected_files
from loomwork.graders.protection.identity.suite_edits import SuiteEdits
from loomwork.graders.protection.paths import is_path_allowed
from loomwork.graders.results.line_map import FileLines
from loomwork.workers.base.path_classification import is_test_path, is_within
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.git.models import MergeConflict, MergeResult, Revision, Snapshot, TreeChange, TreeEntry
from loomwork.workers.git.repository import Repository


@dataclass(frozen=True)
class CandidateSpec:
    snapshot: Snapshot
    onto: Revision
    allow_patterns: tuple[str, ...] = ()
    rewritten_tree: str | None = None  # replaces the merged tree after verify has rewritten it
    history: tuple[str, ...] = ()  # the landed commits that `snapshot` sums up, oldest first


@dataclass(frozen=True)
class ProtectedEdit:
    path: str
    kind: ProtectionKind
    is_addition: bool = False
    is_deletion: bool = False
    digest: str = field(default="", compare=False)  # of the path, and its contents before and after


@dataclass(frozen=True)
class Candidate:
    revision: Revision
    parent: Revision
    changed_paths: frozenset[str] = frozenset()
    digest: str = ""  # identifies the change independently of its parent
    is_empty: bool = False  # the agent itself changed nothing
    conflicts: tuple[str, ...] = ()
    merge_failure: MergeFailure | None = None  # why `conflicts` were not merged structurally
    structurally_merged_paths: tuple[str, ...] = ()
    violations: tuple[ContentViolation, ...] = ()
    erasures_by_path: Mapping[str, str] = field(default_factory=dict)  # evidence by path
    protected_edits: tuple[ProtectedEdit, ...] = ()  # excluding paths that match `allow_patterns`
    control: Revision | None = None  # the candidate with `protected_edits` reverted
    suite_edits: SuiteEdits = field(default_factory=SuiteEdits)
    adds_first_tests: bool = False
    includes_rewrite: bool = False  # `revision` includes the files that verify rewrote
    inspection: ChangeInspection = field(default_factory=ChangeInspection)
    proof_plan: ProofPlan = field(default_factory=ProofPlan)
    changed_lines: tuple[FileLines, ...] = ()  # of the product's code, to trace
    metric_edits: MetricEdits = field(default_factory=MetricEdits)

    @property
    def graded_revisions(self) -> list[Revision]:
        """The revisions that were built for this candidate's checks."""
        return list(
            filter(None, (self.revision, self.control, self.proof_plan.revision, self.metric_edits.control))
        )

    @property
    def edited_paths(self) -> set[str]:
        """The parent's protected files that the candidate modifies or deletes."""
        return {edit.path for edit in self.protected_edits if not edit.is_addition}


@dataclass(frozen=True)
class CandidateBuilder:
    repository: Repository
    secrets: SecretRedactor = field(repr=False)
    commands: tuple[str, ...]  # every verify command of the goal
    goal_path: str | None  # relative to the repository root; None if the goal file is outside it
    volatile_files: tuple[VolatileFile, ...] = ()
    metric_command: str | None = None

    def build_start_tree(self, previous: Snapshot, onto: Revision) -> MergeResult:
        """Return the starting tree of the attempt after `previous`, merged onto `onto`."""
        merge = self.repository.merge_snapshot(self._normalize_snapshot(previous, ()), onto)
        return propagate_conflicts(self.repository, previous, merge.tree, self._list_task_conflicts(merge))

    def build_candidate(self, spec: CandidateSpec, lock_result: CheckResult | None = None) -> Candidate:
        """`lock_result` is the result of the `merge_failure.lock_check` that an earlier call returned."""
        repository, parent = self.repository, spec.onto
        if unresolved_paths := list_conflicted_paths(find_unresolved_conflicts(repository, spec.snapshot)):
            violations = tuple(
                ContentViolation(path, f"the conflict in {path} was left unresolved", is_conflict=True)
                for path in unresolved_paths
            )
            return Candidate(parent, parent, digest=spec.snapshot.work.tree, violations=violations)
        binary_paths = [file.path for file in self.volatile_files if file.is_binary]
        # An edit to such a file cannot be distinguished from the agent's own run of verify.
        discarded_paths = [path for path in binary_paths if not is_path_allowed(path, spec.allow_patterns)]
        snapshot = self._normalize_snapshot(spec.snapshot, discarded_paths)
        merge = repository.merge_snapshot(snapshot, parent)
        tree = merge.tree
        conflicts = tuple(path for path in merge.conflicted_paths if not is_within(path, self.goal_path))
        if spec.rewritten_tree:
            tree = self._revert_volatile_lines(parent.tree, spec.rewritten_tree)
            tree = revert_binary_files(repository, binary_paths, merge.tree, tree)
        elif conflicts:
            records = self._list_task_conflicts(merge)
            result = merge_structurally(repository, snapshot, parent, tree, records, lock_result)
            if isinstance(result, MergeFailure):
                return Candidate(parent, parent, digest=tree, conflicts=conflicts, merge_failure=result)
            tree = result
        changes = self._list_changes(parent.tree, tree)
        if goal_edits := [change for change in changes if is_within(change.path, self.goal_path)]:
            tree = repository.update_tree(tree, {edit.path: edit.before for edit in goal_edits})
            changes = [change for change in changes if change not in goal_edits]
        if not changes:
            own_changes = self._list_changes(snapshot.parent.tree, snapshot.work.tree)
            is_empty = all(is_within(change.path, self.goal_path) for change in own_changes)
            return Candidate(parent, parent, is_empty=is_empty, includes_rewrite=bool(spec.rewritten_tree))
        changes_by_path = {change.path: change for change in changes}
        check_files = find_protected_files(
            list(changes_by_path),
            self.commands,
            cache(lambda path: repository.read_file(parent.tree, path)),
            cache(lambda path: repository.read_file(tree, path)),
        )
        check_paths = {file.path for file in check_files}
        protected_files = [
            file for file in check_files if not is_path_allowed(file.path, spec.allow_patterns)
        ]
        edits = tuple(
            ProtectedEdit(
                protected_file.path,
                protected_file.kind,
                is_addition=not changes_by_path[protected_file.path].before,
                is_deletion=not changes_by_path[protected_file.path].after,
                digest=hashlib.sha256(os.fsencode(repr(changes_by_path[protected_file.path]))).hexdigest(),
            )
            for protected_file in protected_files
        )
        suite_edits, protected_files = EditAnalyzer(repository, self.commands).analyze_changes(
            parent.tree, changes, protected_files, spec.allow_patterns, spec.history
        )
        only_adds_files = bool(edits) and all(edit.is_addition for edit in edits)

        def create_control(files: Sequence[ProtectedFile]) -> Revision:
            return self._create_revision(self._revert_protected_changes(tree, files, changes_by_path), spec)

        return Candidate(
            self._create_revision(tree, spec),
            parent,
            changed_paths=frozenset(changes_by_path),
            digest=hashlib.sha256(
                os.fsencode(repr([(change.path, change.after) for change in changes]))
            ).hexdigest(),
            violations=tuple(
                find_content_violations(
                    repository,
                    self.secrets,
                    changes,
                    conflicts=snapshot.conflicts,
                    allow_patterns=spec.allow_patterns,
                )
            ),
            erasures_by_path=find_erasures(repository, snapshot),
            structurally_merged_paths=conflicts,
            protected_edits=edits,
            inspection=inspect_changes(repository, tree, changes),
            suite_edits=suite_edits,
            proof_plan=build_proof_plan(repository, parent, tree, changes, check_paths),
            changed_lines=list_changed_lines(repository, parent.tree, tree, changes, check_paths),
            includes_rewrite=bool(spec.rewritten_tree),
            control=create_control(protected_files) if protected_files else None,
            metric_edits=analyze_metric_edits(
                repository,
                self.metric_command,
                (parent.tree, tree),
                changes,
                spec.allow_patterns,
                create_control,
            )
            if self.metric_command
            else MetricEdits(),
            adds_first_tests=only_adds_files
            and not any(map(is_test_path, repository.list_paths(parent.tree))),
        )

    def _list_task_conflicts(self, merge: MergeResult) -> list[MergeConflict]:
        """Return the conflicts outside the goal file, whose edits never land."""
        return [
            conflict
            for conflict in merge.conflict_records
            if not (
                len(conflict.reported_paths) == 1 and is_within(conflict.reported_paths[0], self.goal_path)
            )
        ]

    def _normalize_snapshot(self, snapshot: Snapshot, discarded_paths: Sequence[str]) -> Snapshot:
        """Return `snapshot` without conflict notices, volatile lines and edits to `discarded_paths`."""
        snapshot = remove_notices(self.repository, snapshot)
        tree = self._revert_volatile_lines(snapshot.parent.tree, snapshot.work.tree)
        tree = revert_binary_files(self.repository, discarded_paths, snapshot.parent.tree, tree)
        return replace_tree(self.repository, snapshot, tree)

    def _revert_volatile_lines(self, parent_tree: str, tree: str) -> str:
        return revert_volatile_lines(self.repository, self.volatile_files, parent_tree, tree)

    def _list_changes(self, before: str, after: str) -> list[TreeChange]:
        return [] if before == after else self.repository.list_changes(before, after)

    def _create_revision(self, tree: str, spec: CandidateSpec) -> Revision:
        """Return a commit of `tree`, which lanes need for commands that read HEAD."""
        if tree == spec.snapshot.work.tree:
            return spec.snapshot.work
        return self.repository.create_commit(tree, [spec.onto.commit], "Candidate")

    def _revert_protected_changes(
        self, tree: str, protected_files: Sequence[ProtectedFile], changes_by_path: dict[str, TreeChange]
    ) -> str:
        entries_by_path: dict[str, TreeEntry | None] = {}
        for protected_file in protected_files:
            change = changes_by_path[protected_file.path]
            entry = change.before or change.after
            if protected_file.restored_content is not None and entry:
                entries_by_path[protected_file.path] = TreeEntry(
                    entry.mode, self.repository.write_blob(protected_file.restored_content)
                )
            else:
                entries_by_path[protected_file.path] = change.before
        return self.repository.update_tree(tree, entries_by_path)
