"""Describes what an agent must act on: a failing verify, a rejection with its next step, and conflicts."""

from collections.abc import Iterator, Sequence

from loomwork.compress.text.excerpt import format_excerpt
from loomwork.graders.gate.verdicts import RejectedVerdict, RejectionKind
from loomwork.graders.protection.paths import is_path_allowed
from loomwork.graders.review.responses import format_code_block
from loomwork.orchestrator.supervisor.jobs import AttemptSpec
from loomwork.workers.base.text import collapse_whitespace, format_list
from loomwork.workers.git.models import MergeResult
from loomwork.workers.git.repository import Repository

_MAX_FAILURE_CHARACTERS = 4000
_MAX_LABELLED_PATHS = 20
_MAX_COMMITS_PER_PATH = 3
_MAX_LANDED_COMMITS = 8
_NEXT_STEPS = {
    RejectionKind.NO_CHANGE: "Make the change in the files of this directory. If there is nothing to change, "
    "say that you are blocked, and why.",
    RejectionKind.INVALID_CONTENT: "Correct what is named above, and keep the rest of the work.",
    RejectionKind.CHECK_FAILED: "Run the command to reproduce the failure, fix its cause, and run it again. "
    "If it passes here, look for an ignored file or an undeclared package that the clean copy lacks.",
    RejectionKind.PROTECTED: "If the task does not require those edits, restore the tests and their "
    "configuration as they are in HEAD, and make them pass by changing the code. If it does require them, "
    "keep them and explain why at the end: they then wait for approval.",
    RejectionKind.REVIEW: "Address each finding. If one is mistaken, explain why at the end.",
    RejectionKind.SUSPECT: "Implement the behaviour itself, in general, with a test that fails without it. "
    "If the work is already what the task asks for, keep it and explain why at the end: it then waits for "
    "approval.",
    RejectionKind.UNPROVED: "Finish the task, and add a test that fails without your change. If there is no "
    "behaviour to test, explain why at the end.",
    RejectionKind.NO_GAIN: "Run the metric's command before and after a change, and keep only what helps.",
    RejectionKind.NO_VALUE: "Run the metric's command, and make it finish and print its value as before.",
}
_DEFAULT_NEXT_STEP = "Check the work against the task, and finish what is missing."
_EXISTING_WORK_NOTE = (
    "The work so far is in your directory, on top of the latest commit: see `git diff HEAD`. It lands "
    "with yours as one commit, so describe the whole change at the end, not only this attempt's part."
)


def format_bullets(items: Sequence[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def describe_existing_failure(failure: RejectedVerdict) -> str:
    output = format_excerpt(failure.evidence, _MAX_FAILURE_CHARACTERS)
    summary = f"It already fails without any change: {failure.reason}."
    return (
        f"{summary} Its output, from another copy of the repository:\n{format_code_block(output)}"
        if output
        else summary
    )


def describe_previous_attempt(
    attempt_spec: AttemptSpec,
    starting_tree: MergeResult,
    allow_patterns: Sequence[str],
    repository: Repository,
) -> Iterator[str]:
    paragraphs = [
        *attempt_spec.prompt_notes,
        *_describe_rejection(attempt_spec.last_rejection, allow_patterns),
        *_describe_landed_work(attempt_spec, repository),
        *_describe_conflicts(attempt_spec, starting_tree, repository),
    ]
    if starting_tree.tree != attempt_spec.parent.tree:
        paragraphs.insert(0, _EXISTING_WORK_NOTE)
    if paragraphs:
        yield "## What happened before"
        yield from paragraphs


def _describe_rejection(rejection: RejectedVerdict | None, allow_patterns: Sequence[str]) -> Iterator[str]:
    if not rejection or rejection.kind is RejectionKind.CONFLICT:
        return
    # A rejection from an earlier run may have no paths. If it still applies, the next grading repeats it.
    is_settled = (
        rejection.kind is RejectionKind.PROTECTED
        and bool(allow_patterns)
        and all(is_path_allowed(path, allow_patterns) for path in rejection.paths)
    )
    if is_settled:
        return
    yield f"The work was not accepted: {rejection.reason}."
    if rejection.evidence:
        yield format_code_block(rejection.evidence)
    yield f"Next step: {_NEXT_STEPS.get(rejection.kind, _DEFAULT_NEXT_STEP)}"


def _describe_landed_work(attempt_spec: AttemptSpec, repository: Repository) -> Iterator[str]:
    """List the commits that the previous attempt did not have, newest first."""
    previous = attempt_spec.previous_snapshot
    if not previous or previous.parent == attempt_spec.parent:
        return
    start_commit = previous.parent.commit
    commits = repository.git.read_fields(
        "log",
        "-z",
        "--no-merges",
        f"--max-count={_MAX_LANDED_COMMITS + 1}",
        "--format=%H %s",
        f"{start_commit}..{attempt_spec.parent.commit}",
    )
    entries = []
    for commit, _, subject in (entry.partition(" ") for entry in commits[:_MAX_LANDED_COMMITS]):
        paths = repository.git.read_fields(
            "diff-tree", "-r", "-z", "--root", "--name-only", "--no-commit-id", commit
        )
        entries.append(collapse_whitespace(f'"{subject}" (git show {commit[:10]}): {format_list(paths)}'))
    if len(commits) > len(entries):
        entries.append(f"and more: see `git log {start_commit[:10]}..HEAD`")
    if entries:
        yield f"This has landed since that work started, and is in HEAD:\n{format_bullets(entries)}"


def _describe_conflicts(
    attempt_spec: AttemptSpec, starting_tree: MergeResult, repository: Repository
) -> Iterator[str]:
    if paths := starting_tree.conflicted_paths:
        entries = [
            f"{path}{_describe_landed_side(attempt_spec, path, repository)}"
            for path in paths[:_MAX_LABELLED_PATHS]
        ]
        yield (
            "The work conflicts with work that has landed since. In each conflict, the side after `<<<<<<<` "
            "has landed and is in HEAD; the side before `>>>>>>>` belongs to your task, "
            f'"{collapse_whitespace(attempt_spec.task.title)}". Resolve these files so that both sides keep '
            f"working, and leave no conflict markers:\n{format_bullets([*entries, *paths[len(entries) :]])}"
        )
    rejection = attempt_spec.last_rejection
    if rejection and rejection.kind is RejectionKind.CONFLICT and rejection.evidence:
        yield format_code_block(rejection.evidence)  # why the conflict was not merged structurally
    markerless_entries = [
        f"{', '.join(conflict.paths)}: see {conflict.notice_path}"
        for conflict in starting_tree.conflict_records
        if conflict.unresolved_digest and not conflict.has_markers
    ]
    if markerless_entries:
        yield (
            "These conflicts have no markers; a notice file describes each. Each stays unresolved until "
            "you change one of its paths or, if they are correct as they are, add a line "
            f"with only the word `resolved` to its notice file:\n{format_bullets(markerless_entries)}"
        )


def _describe_landed_side(attempt_spec: AttemptSpec, path: str, repository: Repository) -> str:
    """Name the commits that last changed `path`. The subject of a landed commit is its task's title."""

    def list_commits(max_count: int, *revisions: str) -> list[str]:
        return repository.git.read_fields(
            "log", "-z", f"--max-count={max_count}", '--format="%s" (git show %h)', *revisions, "--", path
        )

    tip, previous = attempt_spec.parent.commit, attempt_spec.previous_snapshot
    new_commits = list_commits(_MAX_COMMITS_PER_PATH, tip, f"^{previous.parent.commit}") if previous else []
    # A conflict that an earlier attempt left unresolved comes from an older commit.
    commits = new_commits or list_commits(1, tip)
    return (
        f": the landed side is from {format_list(list(map(collapse_whitespace, commits)))}" if commits else ""
    )
