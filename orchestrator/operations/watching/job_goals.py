"""The local goal of a job: its file, its start commit, and the comments that its agent has been given."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from loomwork.memory.project import Project
from loomwork.orchestrator.forge.cache import hash_text
from loomwork.orchestrator.forge.issue_goals import render_issue_goal
from loomwork.orchestrator.forge.models import Issue
from loomwork.orchestrator.forge.protocol import Forge
from loomwork.orchestrator.forge.trust import find_trust_problem
from loomwork.orchestrator.goals.naming import WATCH_DIRECTORY_NAME, derive_goal_name, get_goal_path
from loomwork.orchestrator.inbox.command_inbox import CommandInbox
from loomwork.orchestrator.journal.events import CommandAction, TaskStatus, WaitKind
from loomwork.orchestrator.journal.queries import GoalHistory, RunRecord, TaskRecord
from loomwork.orchestrator.operations.goal_registry import GoalRegistry
from loomwork.orchestrator.operations.watching.feedback import format_feedback
from loomwork.orchestrator.operations.watching.planning import WatchJob
from loomwork.orchestrator.supervisor.state import CATCH_UP_ID_PREFIX, is_generated_task_id
from loomwork.orchestrator.supervisor.task_command import TaskCommand
from loomwork.workers.agents.base import BLOCKED_PREFIX
from loomwork.workers.base.files import write_atomically
from loomwork.workers.base.serialization import alias, deserialize, serialize

_REVISION_INSTRUCTIONS = (
    "HEAD is the head of an open pull request, which got the feedback below. Change the code to address it, "
    f"and start nothing new. If it needs no change, end with {BLOCKED_PREFIX} and your reply."
)
_STOPPED_STATES = (TaskStatus.FAILED, TaskStatus.BLOCKED, TaskStatus.REJECTED)


@dataclass(frozen=True)
class JobRecord:
    issue_hash: str = field(default="", metadata=alias("issue"))  # of the text in the goal file
    delivered_keys: Sequence[str] = field(default=(), metadata=alias("delivered"))
    # The start of a run that ended on its own, so that repeating it would not help.
    final_run_time: float | None = field(default=None, metadata=alias("final_run"))


def get_watch_directory(project: Project) -> Path:
    return project.state_directory / WATCH_DIRECTORY_NAME


@dataclass(frozen=True)
class JobGoal:
    registry: GoalRegistry
    job_name: str

    @property
    def path(self) -> Path:
        return get_watch_directory(self.registry.project) / f"{self.job_name}.md"

    @cached_property
    def goal_name(self) -> str:
        paths_by_goal = {name: run.path for name, run in self.registry.last_runs_by_goal.items()}
        return derive_goal_name(get_goal_path(self.registry.project.repository, self.path), paths_by_goal)

    @property
    def last_run(self) -> RunRecord | None:
        return self.registry.last_runs_by_goal.get(self.goal_name)

    @property
    def inbox(self) -> CommandInbox:
        return CommandInbox(self.registry.project.get_goal_directory(self.goal_name))

    def read_record(self) -> JobRecord:
        try:
            return deserialize(JobRecord, json.loads(self.path.with_suffix(".json").read_bytes()))
        except FileNotFoundError, ValueError:  # the file can be empty after a power failure
            return JobRecord()

    def write_record(self, record: JobRecord) -> None:
        write_atomically(self.path.with_suffix(".json"), json.dumps(serialize(record)))

    def has_progress_since(self, run_time: float) -> bool:
        return bool(self.last_run and (self.last_run.start_time > run_time or self.inbox.list_commands()))

    def has_unreported_outcome(self, job: WatchJob, history: GoalHistory) -> bool:
        run, record = history.last_run, self.read_record()
        if (
            not (run and run.end_time)
            or run.start_time <= job.reported_run_time
            or self.inbox.list_commands()
        ):
            return False
        if _has_issue_changed(job, record):
            return False
        is_stopped = any(task.state in _STOPPED_STATES for task in history.tasks_by_id.values())
        return run.is_met or is_stopped or record.final_run_time == run.start_time

    def deliver_feedback(self, forge: Forge, label: str, job: WatchJob, history: GoalHistory) -> None:
        """Write the goal file, or else queue the new comments as an answer or a note. Idempotent."""
        record, items = self.read_record(), [*job.context, *job.feedback]
        task = find_current_task(history)
        if not (task and record.issue_hash and self.path.exists()) or _has_issue_changed(job, record):
            issue = _build_task_issue(forge, label, job, format_feedback(forge, items))
            write_atomically(self.path, render_issue_goal(forge.repository, [issue]))
            self.write_record(JobRecord(_hash_issue(job.issue), [item.key for item in items]))
            return
        if not (new_items := [item for item in job.feedback if item.key not in record.delivered_keys]):
            return
        text, queued_commands = format_feedback(forge, new_items), self.inbox.list_commands()
        if all(command.text != text for command in queued_commands):
            request = history.get_pending_request(task)
            is_answer = request and request.wait_kind is WaitKind.QUESTION and not queued_commands
            action = CommandAction.ANSWER if is_answer else CommandAction.RETRY
            self.inbox.enqueue_command(TaskCommand(action, task.id, text, is_forwarded=True))
        self.write_record(
            replace(record, delivered_keys=[*record.delivered_keys, *(item.key for item in new_items)])
        )


def find_current_task(history: GoalHistory) -> TaskRecord | None:
    """Return the job's task, or the merge with newer commits if that has not landed."""
    return min(
        history.tasks_by_id.values(),
        key=lambda task: (
            task.state not in _STOPPED_STATES,
            is_generated_task_id(task.id, CATCH_UP_ID_PREFIX),
        ),
        default=None,
    )


def _hash_issue(issue: Issue) -> str:
    return hash_text(f"{issue.title}\n{issue.body}")


def _has_issue_changed(job: WatchJob, record: JobRecord) -> bool:
    return not job.pull_request and record.issue_hash != _hash_issue(job.issue)


def _build_task_issue(forge: Forge, label: str, job: WatchJob, feedback_text: str) -> Issue:
    """Return the issue with the title and the text that the job's task gets."""
    issue = job.issue
    if not job.pull_request:
        return replace(
            issue, body=f"{issue.body}\n\nComments:\n\n{feedback_text}" if feedback_text else issue.body
        )
    paragraphs = [_REVISION_INSTRUCTIONS, feedback_text]
    if not find_trust_problem(forge, issue, label):
        paragraphs += ["The pull request is for this issue:", issue.title, issue.body]
    return replace(issue, title=f"Revise: {job.pull_request.title}", body="\n\n".join(paragraphs))
