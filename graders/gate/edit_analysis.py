"""Reads a candidate's changed files from git, and analyzes its edits to the parent's tests."""

import os
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from loomwork.graders.changed_files import has_submodule, read_changed_files
from loomwork.graders.protection.guard import ProtectedFile, ProtectionKind
from loomwork.graders.protection.identity.doctests import can_have_examples, has_examples
from loomwork.graders.protection.identity.refactoring import Refactoring
from loomwork.graders.protection.identity.suite_edits import (
    FileContents,
    SuiteEdits,
    analyze_suite_edits,
    infer_product_refactoring,
    list_doctest_changes,
)
from loomwork.graders.protection.paths import is_path_allowed
from loomwork.workers.base.path_classification import is_source_path, is_test_path
from loomwork.workers.git.models import TreeChange
from loomwork.workers.git.repository import Repository

_DOCTEST_INVOCATION = r"(import|from|-m) +doctest"
# Documentation and CI configuration, which verify does not execute.
_UNEXECUTED_PATH = re.compile(r"^docs?/|^\.|\.(md|rst|txt)$")


@dataclass(frozen=True)
class EditAnalyzer:
    repository: Repository
    commands: tuple[str, ...]

    def analyze_changes(
        self,
        parent_tree: str,
        changes: Sequence[TreeChange],
        protected_files: Sequence[ProtectedFile],
        allow_patterns: Sequence[str],
        history: Sequence[str] = (),
    ) -> tuple[SuiteEdits, list[ProtectedFile]]:
        """Return the edits, and the files to restore in the control tree.

        `history` has the commits that the change consists of, if it has several. Their refactorings may
        not be recognizable in their sum.
        """
        protected_paths = {file.path for file in protected_files}
        if not any(change.before and change.path in protected_paths for change in changes):
            # Only doctests can have changed, and most changes have none.
            examples = self._read_files(
                [change for change in changes if change.before and can_have_examples(change.path)],
                has_examples,
            )
            if not list_doctest_changes(examples, Refactoring()):
                return SuiteEdits(), list(protected_files)
        files = self._read_files(changes, lambda path, _: True, protected_paths)
        refactoring = infer_product_refactoring(files, protected_files)
        if history:
            refactoring, released_paths = self._trace_history(history, allow_patterns, refactoring)
            protected_files = [file for file in protected_files if file.path not in released_paths]
        edits, control_files = analyze_suite_edits(files, protected_files, refactoring)
        doctest_changes = tuple(
            change
            for change in list_doctest_changes(files, refactoring)
            if not is_path_allowed(change.path, allow_patterns)
        )
        has_unreported_doctests = bool(doctest_changes) and self._invokes_doctest(parent_tree)
        edits = replace(
            edits, doctest_changes=doctest_changes, has_unreported_doctests=has_unreported_doctests
        )
        return edits, control_files

    def _trace_history(
        self, commits: Sequence[str], allow_patterns: Sequence[str], overall: Refactoring
    ) -> tuple[Refactoring, set[str]]:
        """Return the refactoring of `commits`, and the files from which tests moved into an allowed file."""
        refactoring = Refactoring()
        moves: list[tuple[str, str]] = []
        for commit in commits:
            changes = self.repository.list_changes(f"{commit}^", commit)
            if not any(change.before for change in changes):
                continue
            files = self._read_files(changes, lambda path, _: True)
            tests = [
                ProtectedFile(change.path, ProtectionKind.TEST)
                for change in changes
                if is_test_path(change.path)
            ]
            step = infer_product_refactoring(files, tests)
            refactoring = refactoring.append(step)
            if allow_patterns:
                edits, _ = analyze_suite_edits(files, tests, step)
                moves += edits.new_paths.items()
                moves += (
                    (location.path, successor.path)
                    for location, change in edits.cases.changes.items()
                    if not change.counterpart
                    for successor in change.successors | change.parts
                )
        released_paths: set[str] = set()
        for old_path, new_path in reversed(moves):
            if new_path in released_paths or is_path_allowed(new_path, allow_patterns):
                released_paths.add(old_path)
        combined = Refactoring(
            {**overall.new_names, **refactoring.new_names}, {**overall.moves, **refactoring.moves}
        )
        return combined, released_paths

    def _read_files(
        self,
        changes: Sequence[TreeChange],
        is_relevant: Callable[[str, bytes], bool],
        protected_paths: Collection[str] = (),
    ) -> FileContents:
        file_changes = [
            change
            for change in changes
            if not has_submodule(change)
            and (
                change.path in protected_paths
                or is_source_path(change.path)
                or is_test_path(change.path)
                or can_have_examples(change.path)
            )
        ]
        parent_files, candidate_files = {}, {}
        for file in read_changed_files(self.repository, file_changes):
            if is_relevant(file.path, file.before or b""):
                if file.before is not None:
                    parent_files[file.path] = file.before
                if file.after is not None:
                    candidate_files[file.path] = file.after
        return FileContents(parent_files, candidate_files)

    def _invokes_doctest(self, tree: str) -> bool:
        if any(re.search(_DOCTEST_INVOCATION, command) for command in self.commands):
            return True
        listing = self.repository.git.run(
            "grep", "-lzIE", _DOCTEST_INVOCATION, tree, accepted_exit_codes=(0, 1)
        ).stdout
        paths = (entry.removeprefix(f"{tree}:") for entry in os.fsdecode(listing).split("\0")[:-1])
        return any(not _UNEXECUTED_PATH.search(path) for path in paths)
