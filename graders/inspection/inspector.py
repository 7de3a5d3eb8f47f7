"""Inspects a candidate's changes. Only this module of the package reads the repository."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial

from loomwork.compress.syntax import get_path_language
from loomwork.graders.changed_files import list_entries, read_changed_files
from loomwork.graders.inspection.findings import OverfitFinding
from loomwork.graders.inspection.hollow import HollowChange, find_hollow_change, find_suppression_change
from loomwork.graders.inspection.overfitting import find_overfitting
from loomwork.graders.inspection.suite_index import IndexedCase, index_test_file
from loomwork.graders.inspection.syntax import SourceChange
from loomwork.workers.base.path_classification import is_test_path
from loomwork.workers.git.models import TreeChange
from loomwork.workers.git.repository import Repository

MAX_FILE_BYTES = 500_000
MAX_TOTAL_BYTES = 3_000_000  # of both versions of all files
_MAX_TEST_FILE_COUNT = 40
_CHANGELOG_PATH = re.compile(
    r"(^|/)\.?(change(s|log|set)|history|news|release.?notes)((\.d)?(/[^/]+)?\.(md|rst|txt))?$", re.IGNORECASE
)
# These files configure tools, so they may name test runners and test files.
_TOOLING_PATH = re.compile(
    r"(^|/)(conftest|noxfile|setup|[^/]+[.-](config|conf|setup|workspace)|\.\w+rc)\.\w+$"
    r"|(^|/)(docs?|examples?|scripts?|bench\w*|vendor|node_modules)/"
)


@dataclass(frozen=True)
class ChangeInspection:
    hollow_change: HollowChange | None = None
    overfit_findings: tuple[OverfitFinding, ...] = ()


def inspect_changes(repository: Repository, tree: str, changes: Sequence[TreeChange]) -> ChangeInspection:
    """Inspect `changes`, which lead to `tree`."""
    source_changes = _read_source_changes(repository, changes)
    source_paths = {change.path for change in source_changes}
    # A changelog entry claims a change, and does not make one.
    has_only_source = all(
        change.path in source_paths or _CHANGELOG_PATH.search(change.path) for change in changes
    )
    if (
        source_changes
        and has_only_source
        and (hollow_change := find_suppression_change(source_changes) or find_hollow_change(source_changes))
    ):
        return ChangeInspection(hollow_change)
    product_changes = [
        change
        for change in source_changes
        if not is_test_path(change.path) and not _TOOLING_PATH.search(change.path)
    ]
    findings = find_overfitting(product_changes, partial(_load_tests, repository, tree))
    return ChangeInspection(overfit_findings=tuple(findings))


def _read_source_changes(repository: Repository, changes: Sequence[TreeChange]) -> list[SourceChange]:
    """Read the changes to the content of regular files that have a grammar, within the size limits."""
    source_changes = [
        change
        for change in changes
        if get_path_language(change.path)
        and {entry.mode for entry in list_entries(change)} in ({"100644"}, {"100755"})
    ]
    files = read_changed_files(repository, source_changes, MAX_FILE_BYTES, MAX_TOTAL_BYTES)
    return [SourceChange(file.path, file.before, file.after) for file in files if not file.unread_entries]


def _load_tests(repository: Repository, tree: str, search_terms: Collection[str]) -> list[IndexedCase]:
    """Index the test files of `tree` that contain `search_terms`, preferring those with the most matches."""
    listing = repository.git.with_options("--no-literal-pathspecs").run(
        *("grep", "--no-color", "-I", "-z", "--count", "--fixed-strings", "-f", "-", tree, "--"),
        *(":(icase)*test*", ":(icase)*spec*"),
        stdin="\n".join(filter(None, (term.partition("\n")[0] for term in search_terms))).encode(),
        accepted_exit_codes=(0, 1),
    )
    counts_by_path = {
        path: int(count)
        for name, count in re.findall(rb"[^:]+:([^\0]+)\0(\d+)\n", listing.stdout)
        if is_test_path(path := os.fsdecode(name)) and get_path_language(path)
    }
    paths = sorted(counts_by_path, key=counts_by_path.__getitem__, reverse=True)[:_MAX_TEST_FILE_COUNT]
    return [
        case
        for path in paths
        if len(content := repository.read_file(tree, path) or b"") <= MAX_FILE_BYTES
        for case in index_test_file(path, content)
    ]
