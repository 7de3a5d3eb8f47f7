"""The result of a task command, and its text."""

from dataclasses import dataclass, field

from loomwork.orchestrator.goals.task_lookup import get_task_handle
from loomwork.orchestrator.journal.events import CommandAction, TaskStatus
from loomwork.orchestrator.run.inbox_items import InboxItem, format_task_command
from loomwork.workers.base.serialization import alias


@dataclass(frozen=True)
class TaskControlResult:
    goal: str
    task: str
    # True if a run has applied the command; otherwise it is queued.
    is_acknowledged: bool = field(metadata=alias("is_taken"))
    next_command: str | None
    action: CommandAction
    state: TaskStatus  # after the command
    is_running: bool = field(default=False, metadata=alias("running"))
    is_dry_run: bool = field(default=False, metadata=alias("dry_run"))
    commit: str | None = None
    reason: str | None = None
    diff: str = ""  # what `approve` permits
    snapshot: str | None = None  # the commit that contains that change
    removed_ref: str | None = field(default=None, metadata=alias("ref"))  # contains the rejected work
    # The reason by task id, for the other tasks that had landed, and are open now.
    reopened_tasks: dict[str, str] = field(default_factory=dict, metadata=alias("reopened"))
    notes: list[str] = field(default_factory=list)

    @property
    def exit_code(self) -> int:
        """1 if an approved change was graded, and did not land."""
        is_graded = self.action is CommandAction.APPROVE and not (self.is_running or self.is_dry_run)
        return int(is_graded and not self.state.has_landed)

    def __str__(self) -> str:
        lines = [self.diff.rstrip(), self._describe_outcome()]
        lines.append(f"Its work is kept as {self.removed_ref}" if self.removed_ref else "")
        lines += (
            f"Reopened {get_task_handle(task_id)}: {reason}"
            for task_id, reason in self.reopened_tasks.items()
        )
        lines += [*self.notes, f"Next: {self.next_command}" if self.next_command else ""]
        return "\n".join(filter(None, lines))

    def _describe_outcome(self) -> str:
        if self.is_dry_run:
            return f"{get_task_handle(self.task)} waits for your approval: {self.reason}"
        if self.is_running:
            verb = "has received" if self.is_acknowledged else "will receive"
            return f"The run of {self.goal} {verb} the command."
        if not self.is_acknowledged:
            return f"{self.goal} is not running, so the command is queued for its next run."
        if self.state.has_landed:
            return f"{get_task_handle(self.task)} is {self.state}, as commit {(self.commit or '')[:7]}."
        if self.action is CommandAction.APPROVE:
            return f"{get_task_handle(self.task)} did not land: {self.reason}"
        return f"{get_task_handle(self.task)} is {self.state}."


def create_approval_preview(item: InboxItem, diff: str) -> TaskControlResult:
    options = [f"--snapshot={item.snapshot[:12]}"] if item.snapshot else []
    return TaskControlResult(
        item.goal,
        item.task,
        is_acknowledged=False,
        next_command=format_task_command(CommandAction.APPROVE, item.task, item.goal, *options),
        action=CommandAction.APPROVE,
        state=TaskStatus.BLOCKED,
        is_dry_run=True,
        reason=item.text,
        diff=diff,
        snapshot=item.snapshot,
    )
