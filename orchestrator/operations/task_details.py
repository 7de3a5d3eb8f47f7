"""A task's proof and attempts, with their prompts, output, checks, reviews and diffs."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from anyio.to_thread import run_sync

from loomwork.compress.text.excerpt import format_excerpt
from loomwork.orchestrator.journal.check_records import CheckRecord, read_task_checks
from loomwork.orchestrator.journal.queries import AttemptRecord, ReviewRecord, TaskRecord
from loomwork.orchestrator.landing.commits import read_verified_tree
from loomwork.orchestrator.operations.diff_ranges import DiffRangeFinder
from loomwork.orchestrator.operations.goal_registry import GoalRegistry, open_read_only_registry
from loomwork.orchestrator.operations.result_diff import format_redacted_patch
from loomwork.orchestrator.operations.status import GoalStatus, load_goal_status
from loomwork.orchestrator.run.goal_report import ResultState
from loomwork.workers.agents.base import OUTPUT_FILE, PROMPT_FILE
from loomwork.workers.agents.transcript import format_transcript, parse_transcript
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.serialization import alias
from loomwork.workers.git.diffs import escape_invisible_characters

_MAX_OUTPUT_LENGTH, _MAX_DIFF_LENGTH = 20_000, 200_000


@dataclass(frozen=True)
class GradedAttempt:
    record: AttemptRecord
    exit_status: str  # "running" or "interrupted" if the journal has none
    checks: list[CheckRecord]
    reviews: list[ReviewRecord]


@dataclass(frozen=True)
class TaskEvidence:
    proof_checks: list[CheckRecord]  # for a landed task, the last result of each command on its tree
    attempts: list[GradedAttempt]


@dataclass(frozen=True)
class AttemptDetails:
    number: int
    run: int
    agent: str
    exit_status: str = field(metadata=alias("ending"))
    duration_seconds: float | None = field(metadata=alias("seconds"))
    verdict: str | None
    reason: str | None
    evidence: str | None
    explanation: str | None  # the agent's last message
    checks: list[CheckRecord]
    reviews: list[ReviewRecord]
    snapshot_ref: str | None = field(metadata=alias("snapshot"))
    # The directory that contains the prompt and the complete output.
    directory: str = field(metadata=alias("folder"))
    prompt: str
    output: str
    transcript: str  # a preset's messages and tool calls; empty for other agents
    diff: str  # of the landed commit, if this attempt landed


@dataclass(frozen=True)
class TaskDetails:
    goal: str
    task: TaskRecord
    attempts: list[AttemptDetails]
    proof_checks: list[CheckRecord] = field(metadata=alias("checks"))
    notes: list[str]  # about the goal's result


async def get_task_details(
    directory: Path, task: str, goal: str | None, attempt: int | None = None
) -> TaskDetails:
    """Return the attempts of `task`, which is a handle, an id, a title, or a prefix of one."""
    async with open_read_only_registry(directory) as registry:
        run, _, journaled_record = await registry.find_task(task, goal)
        status = await load_goal_status(registry, run)
        record = status.get_task(journaled_record.id) or journaled_record
        evidence = await load_task_evidence(registry, status, record)
    attempts = [entry for entry in evidence.attempts if attempt in (None, entry.record.number)]
    if attempt is not None and not attempts:
        raise InvalidRequestError(
            f"{record.id} has no attempt {attempt}.", next_step="Omit --attempt to see all attempts."
        )
    with closing(DiffRangeFinder(registry.project)) as finder:
        details = [await run_sync(_read_attempt_details, finder, status, record, entry) for entry in attempts]
    report = status.report
    notes = [f"Not met: {report.reason}."] if report.result_state is ResultState.LOST else report.notes
    return TaskDetails(report.goal, record, details, evidence.proof_checks, notes)


async def load_task_evidence(registry: GoalRegistry, status: GoalStatus, task: TaskRecord) -> TaskEvidence:
    history, verified_tree = status.history, None
    if task.commit and task.state.has_landed:
        verified_tree = await run_sync(read_verified_tree, registry.project.repository, task.commit)
    checks = await registry.store.run_query(
        partial(read_task_checks, goal=status.run.goal, task_id=task.id, tree=verified_tree)
    )
    own_checks = [check for check in checks if check.task == task.id]
    reviews = history.reviews_by_task.get(task.id, [])
    find_attempt = partial(_find_graded_attempt, history.list_retained_attempts(task.id))
    attempts = [
        GradedAttempt(
            attempt,
            attempt.exit_status
            or ("running" if status.report.is_running and attempt.run == status.run.id else "interrupted"),
            [check for check in own_checks if find_attempt(check.start_time) is attempt],
            [review for review in reviews if find_attempt(review.time) is attempt],
        )
        for attempt in history.attempts_by_task.get(task.id, [])
    ]
    # A commit that was rebased, or that release 0.1.0 landed, has no check of its tree in the journal.
    landed_attempt = history.find_landed_attempt(task.id) if task.state.has_landed else None
    proof_checks = [check for check in checks if check.tree == verified_tree and not check.is_control] or [
        check
        for entry in attempts
        if entry.record is landed_attempt
        for check in entry.checks
        if not check.is_control
    ]
    checks_by_command: dict[str, CheckRecord] = {}
    for check in proof_checks:
        # A cached result has no output, so it does not replace the pass that it repeats.
        previous_check = checks_by_command.get(check.command)
        if check.is_passing is not None and not (
            check.is_reused and previous_check and previous_check.is_passing
        ):
            checks_by_command[check.command] = check
    return TaskEvidence(list(checks_by_command.values()), attempts)


def read_attempt_file(attempt: AttemptRecord, name: str) -> str:
    """Return an empty string for a file that has not been written yet, or that `clean` has removed."""
    try:
        return Path(attempt.directory, name).read_text("utf-8", "replace")
    except FileNotFoundError:
        return ""


def _find_graded_attempt(attempts: Sequence[AttemptRecord], time: float) -> AttemptRecord | None:
    """Return the attempt whose work was being graded at `time`: the last one that had ended."""
    return next((entry for entry in reversed(attempts) if entry.end_time and entry.end_time <= time), None)


def _read_attempt_details(
    finder: DiffRangeFinder, status: GoalStatus, task: TaskRecord, graded_attempt: GradedAttempt
) -> AttemptDetails:
    attempt = graded_attempt.record
    diff_range = finder.find_attempt_range(status, task, attempt)
    diff = format_redacted_patch(finder.repository, diff_range) if diff_range else ""
    output = read_attempt_file(attempt, OUTPUT_FILE)
    return AttemptDetails(
        number=attempt.number,
        run=attempt.run,
        agent=attempt.agent,
        exit_status=graded_attempt.exit_status,
        duration_seconds=attempt.end_time and attempt.end_time - attempt.start_time,
        verdict=attempt.verdict,
        reason=attempt.reason,
        evidence=attempt.evidence,
        explanation=attempt.explanation or None,
        checks=graded_attempt.checks,
        reviews=graded_attempt.reviews,
        snapshot_ref=attempt.ref if finder.repository.resolve_revision(attempt.ref) else None,
        directory=attempt.directory,
        prompt=read_attempt_file(attempt, PROMPT_FILE),
        output=format_excerpt(output, _MAX_OUTPUT_LENGTH),
        transcript=format_excerpt(format_transcript(parse_transcript(output)), _MAX_OUTPUT_LENGTH),
        diff=format_excerpt(escape_invisible_characters(diff), _MAX_DIFF_LENGTH),
    )
