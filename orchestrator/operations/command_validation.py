"""Refuses a task command that cannot succeed, before it is queued."""

from functools import cache, partial

from loomwork.orchestrator.goals.task_lookup import get_task_handle
from loomwork.orchestrator.journal.events import CommandAction, WaitKind
from loomwork.orchestrator.journal.queries import GoalHistory, RunRecord, TaskRecord
from loomwork.orchestrator.landing.commits import hash_task_text
from loomwork.orchestrator.landing.rebuild import require_movable_branch
from loomwork.orchestrator.landing.result_branch import ResultBranch
from loomwork.orchestrator.operations.goal_registry import GoalRegistry
from loomwork.orchestrator.run.inbox_items import InboxItem, create_inbox_item, format_task_command
from loomwork.orchestrator.run.start_point import locate_work
from loomwork.orchestrator.run.tick_audit import read_current_tasks
from loomwork.orchestrator.supervisor.task_command import TaskCommand
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.processes.run_registry import is_started_by_run


def require_user(action: CommandAction) -> None:
    if is_started_by_run():
        raise InvalidRequestError(
            f"Only the user can {action} a task, and this process was started by a run.",
            next_step="Say in your final message what you need. The user sees it in `loomwork inbox`.",
        )


def require_snapshot(item: InboxItem, snapshot: str | None) -> None:
    if snapshot and not (item.snapshot or "").startswith(snapshot):
        raise InvalidRequestError(
            f"The change that {get_task_handle(item.task)} waits with is not the snapshot {snapshot}.",
            next_step="See the current change with --dry-run, and approve again.",
        )


def validate_command(
    registry: GoalRegistry, run: RunRecord, history: GoalHistory, task: TaskRecord, command: TaskCommand
) -> None:
    goal, is_running = registry.get_goal_argument(run), registry.project.is_running(run.goal)
    revise_command = format_task_command(CommandAction.RETRY, task.id, goal, "--note=TEXT")
    read_branch = cache(partial(registry.read_result_branch, run))
    match command.action:
        case CommandAction.APPROVE | CommandAction.ANSWER:
            _require_request(history, task, command, goal)
        case CommandAction.REJECT if task.state.has_landed:
            _require_unmerged_commit(registry, run, read_branch(), history, task, revise_command)
        case CommandAction.RETRY | CommandAction.CANCEL if task.state.has_landed and not command.text:
            reject_command = format_task_command(CommandAction.REJECT, task.id, goal)
            raise InvalidRequestError(
                f"The task {task.handle} has landed on {run.branch}.",
                next_step=f"Revise it with `{revise_command}`, or remove it with `{reject_command}`.",
            )
        case CommandAction.CANCEL if not is_running:
            goal_path = registry.get_goal_path(run)
            raise InvalidRequestError(
                f"{goal_path} is not running.",
                next_step=f"To remove the task permanently, delete it from {goal_path}.",
            )
    changes_branch = task.state.has_landed or (command.action.is_immediate and not is_running)
    if changes_branch:
        require_movable_branch(read_branch())
    if task.commit and command.action in (CommandAction.REJECT, CommandAction.RETRY):
        _require_original_ids(registry, run, read_branch())


def _require_original_ids(registry: GoalRegistry, run: RunRecord, branch: ResultBranch) -> None:
    """Raise if a commit's task was renumbered, since a rebuild assigns commits to tasks by id."""
    tasks = read_current_tasks(registry.project.repository.root / run.path)
    text_hashes = {task.id: hash_task_text(task) for task in tasks}
    ids_by_text_hash = {text_hash: task_id for task_id, text_hash in text_hashes.items()}
    for landing in branch.list_landings():
        new_id = ids_by_text_hash.get(landing.text_hash or "")
        if (
            new_id
            and text_hashes.get(landing.task) != landing.text_hash
            and not branch.is_merged_into(branch.repository.resolve_head())
        ):
            raise InvalidRequestError(
                f"The task {landing.task} has the id {new_id} now, and {run.branch} records the old id.",
                next_step=f"Restore the old ids in {registry.get_goal_path(run)}, and run the command again.",
            )


def _require_request(history: GoalHistory, task: TaskRecord, command: TaskCommand, goal: str) -> None:
    request, is_answer = history.get_pending_request(task), command.action is CommandAction.ANSWER
    if not request or is_answer != (request.wait_kind is WaitKind.QUESTION):
        response = "an answer" if is_answer else "an approval"
        next_step = "See what waits for you with `loomwork inbox`."
        if request:
            next_step = f"Run: {create_inbox_item(goal, task.title, request).command}"
        elif task.paths_to_allow and history.last_run:  # release 0.1.0 journaled no requests
            next_step = f"To put its change into the inbox, run: {history.last_run.command}"
        raise InvalidRequestError(
            f"The task {task.handle} does not wait for {response}; its state is {task.state}.",
            next_step=next_step,
        )
    if is_answer and not command.text:
        raise InvalidRequestError("The answer is empty.", next_step=f"Answer this question: {request.text}")


def _require_unmerged_commit(
    registry: GoalRegistry,
    run: RunRecord,
    branch: ResultBranch,
    history: GoalHistory,
    task: TaskRecord,
    revise_command: str,
) -> None:
    if not task.commit:
        raise InvalidRequestError(
            f"The task {task.handle} has no commit, since its box was ticked outside a run.",
            next_step=f"Untick the box in {registry.get_goal_path(run)}.",
        )
    require_movable_branch(branch)
    repository, head = branch.repository, branch.repository.resolve_head()
    if registry.project.is_running(run.goal):
        landings = branch.list_landings()
    else:
        start_point = locate_work(branch, head, history, history.landed_task_ids)
        landings = [*start_point.landings, *start_point.rejected_landings]
    commits = [landing.commit for landing in landings if landing.task == task.id]
    if commits and not repository.is_ancestor(commits[-1], head.commit):
        return
    if commits and not repository.get_head_ref():
        raise InvalidRequestError(
            f"HEAD is detached at a commit that contains the work of {task.handle}.",
            next_step="Switch to your own branch, and run the same command again.",
        )
    raise InvalidRequestError(
        f"The work of {task.handle} is already in your branch, whose history Loomwork never rewrites.",
        next_step=f"Undo it with `git revert {task.commit[:12]}`, or revise it with `{revise_command}`.",
    )
