"""Builds the tree that has the parent's code and the candidate's tests, and finds the tests that changed."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from loomwork.graders.changed_files import ChangedContent, read_changed_files
from loomwork.graders.proof.definitions import (
    CaseContent,
    CaseIndex,
    CaseStatus,
    ClassifiedCase,
    SuiteContent,
    classify_cases,
    collect_public_names,
    parse_suite,
)
from loomwork.graders.proof.doctests import DocumentedFile
from loomwork.graders.proof.file_roles import FileRole, assign_file_roles
from loomwork.graders.protection import rust
from loomwork.graders.protection.identity.doctests import has_examples
from loomwork.graders.protection.identity.locations import CaseLocation
from loomwork.graders.protection.identity.sources import MAX_SOURCE_BYTES
from loomwork.graders.protection.shared_files import UnparseableFileError
from loomwork.workers.base.path_classification import is_test_path
from loomwork.workers.git.models import Revision, TreeChange, TreeEntry
from loomwork.workers.git.repository import Repository

_EMBEDDED_TEST_SUFFIXES = (".py", ".rs")
_MAX_READ_BYTES = 2**25  # for all files together


@dataclass(frozen=True)
class ProofPlan:
    # The parent's code with the candidate's tests. None unless both the product and a test changed.
    revision: Revision | None = None
    has_test_changes: bool = False
    cases: tuple[ClassifiedCase, ...] = ()  # every test in the changed files
    # Files with a change other than to the names, imports or formatting of tests, or than their removal.
    edited_files: frozenset[str] = frozenset()
    # Those that the parent has too. If such a file contains no test, then any test may depend on it.
    existing_files: frozenset[str] = frozenset()
    # Files that fail to load on the parent only because they import a new symbol that they do not use.
    unused_import_files: frozenset[str] = frozenset()

    @cached_property
    def case_index(self) -> CaseIndex:
        return CaseIndex(self.cases)


def build_proof_plan(
    repository: Repository,
    parent: Revision,
    tree: str,
    changes: Sequence[TreeChange],
    check_paths: Collection[str],
) -> ProofPlan:
    """Plan the proof of `changes`, which turn `parent` into `tree`. `check_paths` are the protected files."""
    paths = [change.path for change in changes]
    if not check_paths and not any(
        is_test_path(path) or path.endswith(_EMBEDDED_TEST_SUFFIXES) for path in paths
    ):
        return ProofPlan()
    files = list(read_changed_files(repository, changes, MAX_SOURCE_BYTES, _MAX_READ_BYTES))
    roles = assign_file_roles(files, check_paths)
    product_files = [file for file in files if roles[file.path] is FileRole.PRODUCT]
    collector = _CaseCollector(product_files)
    for file in files:
        if roles[file.path] is FileRole.TEST:
            collector.add_test_file(file)
    contents_by_path = {file.path: collector.add_product_file(file) for file in product_files}
    cases = collector.list_cases()
    edited_files = collector.shared_edit_paths | {
        case.location.path for case in cases if case.status is CaseStatus.CHANGED and not case.is_in_new_code
    }
    has_test_changes = FileRole.TEST in roles.values() or bool(edited_files)
    reverted_entries = {
        file.path: _build_reverted_entry(repository, file, contents_by_path[file.path])
        for file in product_files
    }
    revision = None
    if has_test_changes and any(reverted_entries[file.path] != file.change.after for file in product_files):
        reverted_tree = repository.update_tree(tree, reverted_entries)
        revision = repository.create_commit(reverted_tree, [parent.commit], "Tests of the candidate")
    return ProofPlan(
        revision,
        has_test_changes,
        tuple(cases),
        frozenset(edited_files),
        frozenset(file.path for file in files if file.path in edited_files and file.before is not None),
        frozenset(collector.unused_import_paths),
    )


def _build_reverted_entry(
    repository: Repository, file: ChangedContent, content: bytes | None
) -> TreeEntry | None:
    before = file.change.before
    if before is None or content is None or content == file.before:
        return before
    if content.split() == (file.after or b"").split():  # only the tests in the file changed
        return file.change.after
    return TreeEntry(before.mode, repository.write_blob(content))


class _CaseCollector:
    """Collects the tests in both versions of each changed file."""

    def __init__(self, product_files: Sequence[ChangedContent]) -> None:
        self.shared_edit_paths: set[str] = set()  # a change outside the tests may affect all of them
        self.unused_import_paths: set[str] = set()
        self._product_files = product_files
        self._old_cases: list[CaseContent] = []
        self._new_cases: list[CaseContent] = []
        self._new_code_locations: set[CaseLocation] = set()

    @cached_property
    def _new_symbols(self) -> set[str]:
        return {
            name
            for file in self._product_files
            for name in collect_public_names(file.path, file.after)
            - collect_public_names(file.path, file.before)
        }

    def add_test_file(self, file: ChangedContent) -> None:
        old, new = self._add_suites(file)
        has_same_shared_code = old and new and old.shared_tokens == new.shared_tokens
        # An oversized file is empty here.
        if file.after is not None and not (file.after and has_same_shared_code):
            self.shared_edit_paths.add(file.path)
        if new and self._new_symbols & new.imported_names and self._new_symbols.isdisjoint(new.used_names):
            self.unused_import_paths.add(file.path)

    def add_product_file(self, file: ChangedContent) -> bytes | None:
        """Collect the tests inside `file`. Return the parent's content with the candidate's tests."""
        content = self._add_inline_tests(file) if file.path.endswith(".rs") else file.before
        has_doctests = any(has_examples(file.path, version or b"") for version in (file.before, file.after))
        if has_doctests and file.path.endswith((".py", ".rs")):
            old, new = DocumentedFile(file.path, content), DocumentedFile(file.path, file.after)
            new_cases = list(new.list_cases())
            self._old_cases += old.list_cases()
            self._new_cases += new_cases
            self._new_code_locations |= {
                case.location for case in new_cases if not old.has_item(case.location)
            }
            content = old.copy_doctests(new)
        return content

    def list_cases(self) -> list[ClassifiedCase]:
        return [
            ClassifiedCase(
                case.location,
                status,
                uses_new_symbol=not self._new_symbols.isdisjoint(case.tokens),
                is_in_new_code=case.location in self._new_code_locations,
            )
            for case, status in zip(
                self._new_cases, classify_cases(self._old_cases, self._new_cases), strict=True
            )
        ]

    def _add_suites(self, file: ChangedContent) -> tuple[SuiteContent | None, SuiteContent | None]:
        old, new = parse_suite(file.path, file.before), parse_suite(file.path, file.after)
        self._old_cases += old.cases if old else ()
        self._new_cases += new.cases if new else ()
        return old, new

    def _add_inline_tests(self, file: ChangedContent) -> bytes | None:
        _, new = self._add_suites(file)
        if not (new and new.cases and file.after):
            return file.before
        if file.before is None:
            self._new_code_locations |= {case.location for case in new.cases}
            return None
        with suppress(UnparseableFileError):
            return rust.restore_inline_tests(file.after, file.before) or file.before
        return file.before
