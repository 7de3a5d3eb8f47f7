"""Tries the structural merge for a candidate that git could not merge."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from loomwork.graders.checks import Check, CheckResult, Instrumentation
from loomwork.graders.gate.verdicts import RejectedVerdict, RejectionKind
from loomwork.workers.base.text import format_list
from loomwork.workers.git.models import MergeConflict, Revision, Snapshot
from loomwork.workers.git.repository import Repository


@dataclass(frozen=True)
class MergeFailure:
    """Why the conflicts were not merged structurally."""

    reason: str
    # If set, the merge succeeds so far: run this check, and try again with its result.
    lock_check: Check | None = None


def merge_structurally(
    repository: Repository,
    snapshot: Snapshot,
    onto: Revision,
    tree: str,
    conflicts: Sequence[MergeConflict],
    lock_result: CheckResult | None,
) -> str | MergeFailure:
    """Return `tree`, which is git's merge of `snapshot` onto `onto`, with `conflicts` resolved."""
    # Imported here, since a run without conflicts needs no parser.
    from loomwork.graders.merge.structural.nodes import MergeDeclinedError
    from loomwork.graders.merge.structural.resolution import resolve_conflicts

    try:
        merge = resolve_conflicts(repository, snapshot, onto, tree, conflicts)
        if not (command := merge.lock_command):
            return merge.tree
        if not lock_result:
            revision = repository.create_commit(merge.tree, [onto.commit], "Candidate")
            check = Check(revision, command, instrumentation=Instrumentation.OFF, should_run_setup=False)
            return MergeFailure("its lock files must be regenerated", check)
        if lock_result.exit.code != 0:
            return MergeFailure(f"`{command}` {lock_result.exit}\n{lock_result.output}".rstrip())
        return merge.adopt_lock_files(repository, lock_result.rewritten_tree or merge.tree)
    except MergeDeclinedError as error:
        return MergeFailure(str(error))


def reject_conflicts(paths: tuple[str, ...], failure: MergeFailure | None) -> RejectedVerdict:
    evidence = f"The conflict was not merged automatically: {failure.reason}" if failure else ""
    reason = f"it conflicts with other work in {format_list(paths)}"
    return RejectedVerdict(RejectionKind.CONFLICT, reason, evidence, paths)


def reject_failed_merge(paths: tuple[str, ...], rejection: RejectedVerdict) -> RejectedVerdict:
    """Return the original conflict in `paths` if `rejection` is a failed check, which the merge may cause."""
    if rejection.kind is not RejectionKind.CHECK_FAILED:
        return rejection
    conflict = reject_conflicts(paths, None)
    return replace(
        conflict,
        reason=f"{conflict.reason}, and after an automatic merge {rejection.reason}",
        evidence=f"An automatic merge kept both sides, but {rejection.reason}.\n\n{rejection.evidence}",
    )
