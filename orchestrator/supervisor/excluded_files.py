"""Messages for the agent and the user about work that a snapshot excludes."""

from collections.abc import Iterator

from loomwork.graders.gate.verdicts import RejectedVerdict, RejectionKind
from loomwork.orchestrator.goals.task_lookup import get_task_handle
from loomwork.workers.base.text import format_list
from loomwork.workers.pool.snapshots import SnapshotResult

_MAX_LISTED_PATHS = 20


def reject_incomplete_snapshot(snapshot_result: SnapshotResult) -> RejectedVerdict | None:
    """Return a rejection if the snapshot lacks commits or source files that may belong to the task."""
    if snapshot_result.unmerged_commits:
        return RejectedVerdict(
            RejectionKind.INVALID_CONTENT,
            "the agent left commits on another branch, and their changes are not in its files",
            "Cherry-pick or merge each of these commits that belongs to the task. If none does, change "
            "nothing.\n" + "\n".join(snapshot_result.unmerged_commits),
        )
    excluded = snapshot_result.excluded_files
    if not (paths := excluded.handwritten_source_paths):
        return None
    return RejectedVerdict(
        RejectionKind.INVALID_CONTENT,
        f"an ignore rule excludes the source files {format_list(paths, _MAX_LISTED_PATHS)}",
        f"They were moved to {excluded.directory}. Copy back each file that belongs to the task, and stage "
        "it with `git add -f` or correct the ignore rule. If none belongs to the task, change nothing.",
    )


def format_agent_notes(snapshot_result: SnapshotResult) -> Iterator[str]:
    if snapshot_result.ignored_paths:
        paths = format_list(snapshot_result.ignored_paths, _MAX_LISTED_PATHS)
        directory = snapshot_result.excluded_files.directory
        yield f"Git ignores these, so they were not graded: {paths}. They are in {directory}"
    if snapshot_result.discarded_paths:
        paths = format_list(snapshot_result.discarded_paths, _MAX_LISTED_PATHS)
        yield f"The last attempt undid the changes that an earlier attempt had made to: {paths}"


def format_user_warnings(task_id: str, attempt: int, snapshot_result: SnapshotResult) -> Iterator[str]:
    excluded, prefix = snapshot_result.excluded_files, f"Attempt {attempt} of {get_task_handle(task_id)}"
    for paths, description in (
        (excluded.source_paths, "source files that git ignores"),
        (excluded.never_committed_paths, "backup files or local settings"),
    ):
        if paths:
            yield (
                f"{prefix} left {description}, which are not in its commit: "
                f"{format_list(paths, _MAX_LISTED_PATHS)}. They are in {excluded.directory}"
            )
    for description, ref in (
        ("a stash", snapshot_result.stash_ref),
        ("work on another branch", snapshot_result.unmerged_ref),
    ):
        if ref:
            yield f"{prefix} left {description}, which is not in its commit. That work is kept as {ref}"
    if ref := snapshot_result.discarded_ref:
        paths_text = format_list(snapshot_result.discarded_paths, _MAX_LISTED_PATHS)
        yield f"{prefix} discarded the earlier changes to {paths_text}. That work is kept as {ref}"
