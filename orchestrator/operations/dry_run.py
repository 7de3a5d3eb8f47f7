"""Reports the tasks, schedule and commands of a run without starting it."""

import os
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from graphlib import TopologicalSorter

from loomwork.memory.database.store import open_store
from loomwork.memory.project import Project
from loomwork.orchestrator.goals.models import IgnoredItem
from loomwork.orchestrator.goals.naming import derive_goal_name
from loomwork.orchestrator.journal.queries import GoalHistory, TaskRecord, read_history
from loomwork.orchestrator.landing.result_branch import ResultBranch
from loomwork.orchestrator.run.goal_report import GoalReport
from loomwork.orchestrator.run.goal_tracker import GoalTracker
from loomwork.orchestrator.run.preparation import PreparedRun
from loomwork.orchestrator.run.start_point import find_start_point
from loomwork.orchestrator.run.state_restoration import restore_run_state
from loomwork.orchestrator.settings import DISABLED
from loomwork.orchestrator.supervisor.state import RunState
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.base.serialization import alias


@dataclass(frozen=True)
class DryRunReport(GoalReport):
    dialect: str = ""
    # Task ids, assuming unlimited workers and equal task durations.
    waves: list[list[str]] = field(default_factory=list)
    max_wave_size: int = field(default=0, metadata=alias("widest"))  # the size of the largest wave
    commands: list[str] = field(default_factory=list)
    ignored_items: tuple[IgnoredItem, ...] = field(default=(), metadata=alias("passed_over"))
    ignored_keys: tuple[str, ...] = ()  # the front matter's keys that are not settings


async def simulate_run(prepared_run: PreparedRun) -> DryRunReport:
    goal_name, history = derive_goal_name(prepared_run.goal_path, {}), GoalHistory()
    if (project := Project.find_for_repository(prepared_run.repository)) and project.database_path.exists():
        async with open_store(project.database_path) as store:
            goal_name = await store.run_query(prepared_run.resolve_goal_name)
            history = await store.run_query(partial(read_history, goal=goal_name))
    repository, config = prepared_run.repository, prepared_run.config
    head = repository.resolve_head()
    branch = ResultBranch(
        repository.configure_for_writing({}), goal_name, prepared_run.resolve_branch_name(goal_name, history)
    )
    start_point = find_start_point(branch, head, config.goal, history, prepared_run.request.recovery)
    goal_tracker = GoalTracker(
        prepared_run.goal_file, project.get_goal_directory(goal_name) if project else None
    )
    run_state = restore_run_state(branch, config, goal_tracker, head, start_point, history)
    tasks = [
        TaskRecord(
            task_state.task.id,
            task_state.task.title,
            task_state.status,
            task_state.task.after,
            task_state.commit,
            task_state.reason,
        )
        for task_state in run_state.tasks.values()
    ]
    waves = _compute_waves(run_state, is_serial=config.is_serial)
    setup = None if prepared_run.settings.setup == DISABLED else prepared_run.settings.setup
    commands = dict.fromkeys(
        [
            setup,
            *config.commands,
            config.metric_command,
            *(task_state.task.verify for task_state in run_state.tasks.values()),
        ]
    )
    redact_text = SecretRedactor(os.environ).redact_text
    return DryRunReport(
        goal=str(prepared_run.request.goal),
        branch=branch.name,
        is_met=False,
        tasks=tasks,
        reason="this is a dry run",
        notes=list(map(redact_text, prepared_run.notices)),
        dialect=config.goal.dialect,
        waves=waves,
        max_wave_size=max(map(len, waves), default=0),
        commands=[redact_text(command) for command in commands if command],
        ignored_items=config.goal.ignored_items,
        ignored_keys=config.goal.ignored_keys,
    )


def _compute_waves(run_state: RunState, *, is_serial: bool) -> list[list[str]]:
    """Group the runnable tasks into waves. Tasks that share a file go in different waves."""
    stopped_ids = {
        task_id for task_id in run_state.unlanded_task_ids if not run_state.tasks[task_id].can_start
    }
    pending_ids = list(stopped_ids)
    while pending_ids:
        dependant_ids = set(run_state.dependency_graph.list_dependants(pending_ids.pop())) - stopped_ids
        stopped_ids |= dependant_ids
        pending_ids += dependant_ids
    tasks_by_id = {
        task_id: task_state.task
        for task_id, task_state in run_state.tasks.items()
        if task_id in run_state.unlanded_task_ids and task_id not in stopped_ids
    }
    index_by_task = {task_id: index for index, task_id in enumerate(tasks_by_id)}
    # Each distinct tuple of prerequisites is a node, so that two phases need no edge for each pair of tasks.
    sorter: TopologicalSorter[str | tuple[str, ...]] = TopologicalSorter(
        {task_id: [task.after] for task_id, task in tasks_by_id.items()}
    )
    for prerequisite_ids in {task.after for task in tasks_by_id.values()}:
        sorter.add(prerequisite_ids, *filter(tasks_by_id.__contains__, prerequisite_ids))
    sorter.prepare()
    waves: list[list[str]] = []
    next_wave_by_node: defaultdict[str | tuple[str, ...], int] = defaultdict(int)
    next_wave_by_file: defaultdict[str, int] = defaultdict(int)
    while ready_nodes := sorter.get_ready():
        for node in ready_nodes:
            if isinstance(node, tuple):
                next_wave_by_node[node] = max(map(next_wave_by_node.__getitem__, node), default=0)
        ready_ids = (node for node in ready_nodes if isinstance(node, str))
        for task_id in sorted(ready_ids, key=index_by_task.__getitem__):
            task = tasks_by_id[task_id]
            # In a serial run, all tasks share one placeholder file, so each gets its own wave.
            files = ("",) if is_serial else task.files
            wave = max([next_wave_by_node[task.after], *map(next_wave_by_file.__getitem__, files)])
            next_wave_by_node[task_id] = wave + 1
            next_wave_by_file.update(dict.fromkeys(files, wave + 1))
            if wave == len(waves):
                waves.append([])
            waves[wave].append(task_id)
        sorter.done(*ready_nodes)
    return waves
