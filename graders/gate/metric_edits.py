"""Reads a candidate's changed files from git, and finds the edits that can falsify a metric."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from loomwork.graders.changed_files import has_submodule, read_changed_files
from loomwork.graders.protection.guard import ProtectedFile, ProtectionKind
from loomwork.graders.protection.measured_code import CodeFinding, find_forged_output, find_removed_code
from loomwork.graders.protection.metric_harness import find_harness_changes
from loomwork.graders.protection.paths import is_path_allowed
from loomwork.graders.protection.suppressions import disable_added_suppressions
from loomwork.workers.git.models import Revision, TreeChange
from loomwork.workers.git.repository import Repository


@dataclass(frozen=True)
class MetricEdits:
    """Apart from `can_change_output`, this omits the paths that an `allow:` line names."""

    program_paths: tuple[str, ...] = ()  # the changed files that the metric command runs
    config_paths: tuple[str, ...] = ()
    suppression_paths: tuple[str, ...] = ()  # the files with an added directive such as `noqa`
    control: Revision | None = None  # the candidate without the changes in the last two
    forgeries: tuple[CodeFinding, ...] = ()
    removals: tuple[CodeFinding, ...] = ()
    can_change_output: bool = False  # the metric's own program changed


def analyze_metric_edits(
    repository: Repository,
    command: str,
    trees: tuple[str, str],
    changes: Sequence[TreeChange],
    allow_patterns: Sequence[str],
    create_control: Callable[[Sequence[ProtectedFile]], Revision],
) -> MetricEdits:
    """`trees` are the parent's and the candidate's. `create_control` reverts files in the candidate's."""

    def is_protected(path: str) -> bool:
        return not is_path_allowed(path, allow_patterns)

    harness = find_harness_changes(
        [change.path for change in changes],
        command,
        cache(lambda path: repository.read_file(trees[0], path)),
        cache(lambda path: repository.read_file(trees[1], path)),
    )
    config_files = [file for file in harness.config_files if is_protected(file.path)]
    harness_paths = {*harness.program_paths, *(file.path for file in config_files)}
    file_changes = [
        change for change in changes if change.path not in harness_paths and not has_submodule(change)
    ]
    files = [
        (file.path, file.before or b"", file.after or b"")
        for file in read_changed_files(repository, file_changes)
        if b"\0" not in (file.after or file.before or b"")
    ]
    suppression_files = [
        ProtectedFile(path, ProtectionKind.CONFIG, content)
        for path, content in disable_added_suppressions(files).items()
        if is_protected(path)
    ]
    deleted_paths = {change.path for change in changes if not change.after}
    forgeries = () if harness.is_static_analysis else find_forged_output(files, harness.script_names)
    edits = MetricEdits(
        tuple(filter(is_protected, harness.program_paths)),
        tuple(file.path for file in config_files),
        tuple(file.path for file in suppression_files),
        forgeries=tuple(finding for finding in forgeries if is_protected(finding.path)),
        removals=tuple(
            finding for finding in find_removed_code(files, deleted_paths) if is_protected(finding.path)
        ),
        can_change_output=bool(harness.program_paths),
    )
    reverted_files = [*config_files, *suppression_files]
    return replace(edits, control=create_control(reverted_files)) if reverted_files else edits
