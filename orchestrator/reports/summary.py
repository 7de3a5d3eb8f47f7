"""Formats goal reports and dry runs as plain text."""

from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING

from loomwork.graders.gate.verdicts import ProofLevel
from loomwork.memory.text.formatting import truncate_text
from loomwork.orchestrator.goals.task_lookup import format_task_handles
from loomwork.orchestrator.journal.events import TaskStatus
from loomwork.orchestrator.journal.metric_events import is_search_task_id
from loomwork.orchestrator.reports.formatting import format_proof
from loomwork.orchestrator.reports.metric_formatting import format_metric
from loomwork.orchestrator.reports.run_view import FAILURE_STATUSES
from loomwork.orchestrator.run.inbox_items import format_task_command, get_goal_argument

if TYPE_CHECKING:
    from loomwork.orchestrator.journal.queries import ReviewRecord, TaskRecord
    from loomwork.orchestrator.operations.dry_run import DryRunReport
    from loomwork.orchestrator.run.goal_report import GoalReport

_INDENT = " " * 11
_MAX_BRIEFED_ITEMS = 5
_MAX_QUOTE_LENGTH = 300  # `show` prints the whole text


def format_goal_summary(report: GoalReport) -> str:
    done_count = sum(task.state is TaskStatus.DONE for task in report.tasks)
    outcome_text = "Met" if report.is_met else "Running" if report.is_running else f"Not met: {report.reason}"
    lines = [f"{report.goal}: {done_count} of {len(report.tasks)} tasks done on {report.branch}"]
    goal = get_goal_argument(report.goal, report.branch, report.goal)
    lines += (line for task in report.tasks for line in format_task_lines(task, goal))
    if unproved_count := sum(task.proof_level == ProofLevel.UNPROVED for task in report.tasks):
        lines.append(
            f"Unproved tasks: {unproved_count}. No test or review shows that they are done, so read their "
            "changes, or use --require-proof."
        )
    if metric := report.metric_details:
        lines += [f"Metric: {format_metric(metric)}", f"Measured with: {metric.command}"]
    if report.verify and done_count:
        lines.append(f"Checked with: {report.verify}")
    if review := report.review:
        lines.append(f"Review of the whole result ({format_review_outcome(review)}):")
        lines += (f"  {line}" for line in review.remarks.strip().splitlines())
    if briefed_items := report.briefed_items:
        lines.append("Briefed from memory, with the outcomes of those tasks:")
        lines += (f"  {item}" for item in briefed_items[:_MAX_BRIEFED_ITEMS])
        if (omitted_count := len(briefed_items) - _MAX_BRIEFED_ITEMS) > 0:
            lines.append(f"  And {omitted_count} more: see `loomwork memory briefed`.")
    lines += report.notes
    lines.append(" ".join([f"{outcome_text}.", *_describe_cost(report)]))
    if failed_task := next((task for task in report.tasks if task.state in FAILURE_STATUSES), None):
        lines.append(f"See why: {format_task_command('show', failed_task.id, goal)}")
    if report.waiting_task_count > 1:  # the next command responds to only one
        lines.append(f"See the {report.waiting_task_count} tasks that wait for you: loomwork inbox")
    if report.next_command:
        lines.append(f"Next: {report.next_command}")
    return "\n".join(lines)


def _describe_cost(report: GoalReport) -> Iterator[str]:
    if report.cost_usd:
        yield f"Spent ${report.cost_usd:.2f} and {report.token_count:,} tokens."
    if report.total_cost_usd > report.cost_usd:
        yield f"All runs of the goal: ${report.total_cost_usd:.2f} and {report.total_token_count:,} tokens."


def format_dry_run(report: DryRunReport) -> str:
    lines = [
        f"{report.goal}, read as: {report.dialect}",
        *report.notes,
        f"Result branch: {report.branch}",
        "",
    ]
    wave_numbers = {task: number for number, wave in enumerate(report.waves, 1) for task in wave}
    format_prerequisites = cache(format_task_handles)  # the tasks of a phase have the same prerequisites
    for task in sorted(report.tasks, key=lambda task: wave_numbers.get(task.id, 0)):
        dependencies = f", after {format_prerequisites(tuple(task.after))}" if task.after else ""
        label = f"wave {wave_numbers[task.id]}" if task.id in wave_numbers else task.state
        lines.append(f"  {label:8} {task.title}  [{task.handle}{dependencies}]")
    if report.waves:
        lines.append(f"Waves: {len(report.waves)}. Maximum concurrent tasks: {report.max_wave_size}.")
    lines += ["", "Commands that will run:", *(f"  {command}" for command in report.commands)]
    if report.ignored_keys:
        lines += ["", f"Front matter keys that are ignored: {', '.join(report.ignored_keys)}"]
    if report.ignored_items:
        lines += ["", "Checkboxes that are not tasks:"]
        lines += (
            f"  line {checkbox.line}: {checkbox.text} ({checkbox.reason})"
            for checkbox in report.ignored_items
        )
    return "\n".join([*lines, "", "Nothing was started."])


def format_review_outcome(review: ReviewRecord) -> str:
    return {True: "approved", False: "rejected", None: "no verdict"}[review.is_approved]


def format_task_lines(task: TaskRecord, goal: str) -> Iterator[str]:
    yield f"  {task.state:8} {task.title}  [{task.handle}{', ' + task.commit[:7] if task.commit else ''}]"
    if detail := format_proof(task) or task.reason:
        yield _INDENT + " ".join(detail.split())
    if task.explanation:
        yield f"{_INDENT}In the agent's own words: {truncate_text(task.explanation, _MAX_QUOTE_LENGTH)}"
    if task.review:
        remarks = truncate_text(task.review.remarks, _MAX_QUOTE_LENGTH)
        yield f"{_INDENT}Review ({format_review_outcome(task.review)}): {remarks}".removesuffix(": ")
    if task.paths_to_allow:
        yield f"{_INDENT}To permit that change: {format_task_command('approve', task.id, goal)}"
    if task.paths_to_allow and is_search_task_id(task.id):  # the goal file has no such task
        yield f"{_INDENT}Or run the goal again with --allow for:"
        yield f"{_INDENT}  {', '.join(task.paths_to_allow)}"
    elif task.paths_to_allow:
        yield f"{_INDENT}Or add this line under the task, and run the goal again:"
        paths = (f"`{path}`" if " " in path or "," in path else path for path in task.paths_to_allow)
        yield f"{_INDENT}  - allow: {', '.join(paths)}"
