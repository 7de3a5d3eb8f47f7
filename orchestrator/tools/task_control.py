"""The tools of `loomwork run` that review a goal's tasks, and the tool with which a worker asks the user."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from loomwork.orchestrator.context import QUESTION_TOOL, ToolContext
from loomwork.orchestrator.tools.definition import ToolDefinition, ToolEffect
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.serialization import alias

if TYPE_CHECKING:
    from loomwork.orchestrator.operations.inbox import InboxListing
    from loomwork.orchestrator.operations.task_control_result import TaskControlResult

_MAX_QUESTION_LENGTH = 4000

TaskParameter = Annotated[str, "The task's handle, id or title, or a prefix of one"]
TaskGoalParameter = Annotated[str | None, "The task's goal; required if several goals have such a task"]


@dataclass(frozen=True)
class QuestionResult:
    next_step: str


async def list_inbox_items(
    context: ToolContext, *, goal: Annotated[str | None, "By default, all goals"] = None
) -> InboxListing:
    """List the approvals, questions and manual tasks that wait for the user."""
    from loomwork.orchestrator.operations.inbox import list_inbox

    return await list_inbox(context.resources, goal)


async def approve_change(
    context: ToolContext,
    task: TaskParameter,
    *,
    goal: TaskGoalParameter = None,
    snapshot: Annotated[str | None, "Refuse unless the change is this snapshot"] = None,
    is_dry_run: Annotated[bool, "Only show the change", alias("dry_run")] = False,
) -> TaskControlResult:
    """If the user asks, permit a task's saved change and land it, or confirm a manual task."""
    from loomwork.orchestrator.operations.task_control import approve_task

    return await approve_task(context.resources, task, goal, snapshot=snapshot, is_dry_run=is_dry_run)


async def answer_question(
    context: ToolContext,
    task: TaskParameter,
    text: Annotated[str, "The user's answer"],
    *,
    goal: TaskGoalParameter = None,
) -> TaskControlResult:
    """Answer the question of a task's agent. The next attempt gets the question and the answer."""
    from loomwork.orchestrator.operations.task_control import answer_task

    return await answer_task(context.resources, task, goal, text)


async def reject_work(
    context: ToolContext,
    task: TaskParameter,
    *,
    note: Annotated[str, "Why; a later retry gets this text"] = "",
    goal: TaskGoalParameter = None,
) -> TaskControlResult:
    """Take a task out of the result branch, and grade the remaining commits again. Its work is kept."""
    from loomwork.orchestrator.operations.task_control import reject_task

    return await reject_task(context.resources, task, goal, note)


async def retry_work(
    context: ToolContext,
    task: TaskParameter,
    *,
    note: Annotated[str, "For the agent; required to revise a landed task"] = "",
    goal: TaskGoalParameter = None,
) -> TaskControlResult:
    """Give a task a new set of attempts, starting from its saved or landed work."""
    from loomwork.orchestrator.operations.task_control import retry_task

    return await retry_task(context.resources, task, goal, note)


def ask_user(context: ToolContext, question: str) -> QuestionResult:
    """Ask the user for a decision that you cannot make, and then stop. You resume with the answer."""
    questions_by_session = context.resources.questions_by_session
    if not context.session_id or context.session_id not in questions_by_session:
        raise InvalidRequestError(
            "Only an agent that works on a run's task can use this tool.", next_step="Ask the user directly."
        )
    combined_question = f"{questions_by_session[context.session_id]}\n{question.strip()}".strip()
    if not question.strip() or len(combined_question) > _MAX_QUESTION_LENGTH:
        raise InvalidRequestError(
            f"question must have 1 to {_MAX_QUESTION_LENGTH:,} characters, including any earlier question.",
            next_step="Call the tool again.",
        )
    questions_by_session[context.session_id] = combined_question
    return QuestionResult("End your turn now. Your files are kept, and your next attempt gets the answer.")


TASK_CONTROL_TOOLS = (
    ToolDefinition(list_inbox_items, ToolEffect.READS, name="inbox"),
    ToolDefinition(approve_change, ToolEffect.DESTROYS, name="approve"),
    ToolDefinition(answer_question, ToolEffect.WRITES, name="answer"),
    ToolDefinition(reject_work, ToolEffect.DESTROYS, name="reject"),
    ToolDefinition(retry_work, ToolEffect.WRITES, name="retry"),
    ToolDefinition(ask_user, ToolEffect.WRITES, name="ask", mcp_name=QUESTION_TOOL, is_for_workers=True),
)
