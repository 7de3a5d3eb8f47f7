"""Validates a run request and resolves its configuration, without starting an agent or writing a file."""

import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from sqlite3 import Connection

from loomwork.graders.detect import detect_setup, detect_verify, find_project_directory
from loomwork.graders.detect.projects import prefix_directory
from loomwork.graders.review.judge import validate_goal_text
from loomwork.orchestrator.executors.temporal import require_temporal
from loomwork.orchestrator.goals.goal_file import GoalFile
from loomwork.orchestrator.goals.models import Goal
from loomwork.orchestrator.goals.naming import derive_goal_name, get_goal_path, list_tick_paths
from loomwork.orchestrator.journal.queries import GoalHistory, read_history, read_last_runs
from loomwork.orchestrator.landing.checkout import UncommittedChanges, find_uncommitted_changes
from loomwork.orchestrator.run.config_builder import RunMode, build_run_config
from loomwork.orchestrator.run.notices import build_billing_notices, build_startup_notices
from loomwork.orchestrator.run.start_point import RecoveryMode
from loomwork.orchestrator.settings import DISABLED, PROJECT_FILE, Settings, load_settings
from loomwork.orchestrator.supervisor.config import RunConfig
from loomwork.workers.agents.adapters.presets import find_installed_preset
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.text import format_list
from loomwork.workers.environment.scope import PIP_INSTALL_COMMAND
from loomwork.workers.git.repository import Repository
from loomwork.workers.pool.includes import INCLUDE_FILE


@dataclass(frozen=True)
class RunRequest:
    goal: Path
    mode: RunMode
    flags: Mapping[str, object] = field(default_factory=dict)
    directory: Path = Path()
    recovery: RecoveryMode | None = None
    is_dry_run: bool = False
    selected_tasks: tuple[str, ...] = ()
    is_plan_only: bool = False
    # Asks the user whether to include the given uncommitted paths; None in a non-interactive session.
    confirm_include_uncommitted: Callable[[Sequence[str]], bool] | None = None

    @property
    def arguments(self) -> list[str]:
        """The arguments of the `loomwork` command that runs this goal again."""
        argv = [self.mode.value, str(self.goal)]
        for flag, value in self.flags.items():
            for item in value if isinstance(value, tuple) else [value]:
                if item is False:
                    argv.append(f"--no-{flag.replace('_', '-')}")
                elif item is not None:
                    argv += [f"--{flag.replace('_', '-')}", *([] if item is True else [str(item)])]
        return argv

    @property
    def command(self) -> str:
        return shlex.join(["loomwork"] * (self.mode is RunMode.LOOP) + self.arguments)


@dataclass(frozen=True)
class PreparedRun:
    request: RunRequest
    repository: Repository
    goal_file: GoalFile
    goal_path: str
    settings: Settings  # including the detected values
    config: RunConfig
    uncommitted: UncommittedChanges
    notices: tuple[str, ...]

    @property
    def is_remote(self) -> bool:
        return bool(self.settings.temporal and self.config.worker_count)

    def resolve_goal_name(self, connection: Connection) -> str:
        """Return the goal's name in the journal. A moved goal file keeps its name, and so its landed work."""
        paths_by_goal = {name: run.path for name, run in read_last_runs(connection).items()}
        ticked_tasks = {(task.id, task.title) for task in self.config.goal.tasks if task.is_ticked}
        if ticked_tasks and self.goal_path not in paths_by_goal.values():
            for name, path in paths_by_goal.items():
                if (self.repository.root / path).exists():
                    continue
                task_records = read_history(connection, name).tasks_by_id.values()
                if any(task.commit and (task.id, task.title) in ticked_tasks for task in task_records):
                    return name
        return derive_goal_name(self.goal_path, paths_by_goal)

    def resolve_branch_name(self, name: str, history: GoalHistory) -> str:
        return self.settings.branch or (history.last_run.branch if history.last_run else f"loomwork/{name}")


def get_exempt_paths(goal_path: str) -> tuple[str, ...]:
    """Return the paths that Loomwork reads from the checkout, which therefore need not be committed."""
    return *list_tick_paths(goal_path), PROJECT_FILE, INCLUDE_FILE


def prepare_run(request: RunRequest) -> PreparedRun:
    repository = Repository.from_directory(request.directory.resolve())
    repository.resolve_head()  # raises if the repository has no commit
    goal_file = GoalFile(request.goal)
    goal, goal_path = goal_file.goal, get_goal_path(repository, request.goal)
    settings = load_settings(request.flags, goal.settings, repository.root)
    _validate_goal(goal, request.mode)
    suggested_settings = settings.model_copy(update={"verify": settings.verify or goal.suggested_verify})
    # An inline goal, like any goal file outside the repository, belongs to the current directory.
    start_directory = request.directory if os.path.isabs(goal_path) else request.goal.resolve().parent
    if not request.mode.has_workers:  # the stored settings have the run's project directory
        start_directory = repository.root
    detected_settings = detect_missing_commands(suggested_settings, repository, start_directory)
    if not detected_settings.verify:
        location = (
            f" in {detected_settings.project_directory}/" if detected_settings.project_directory else ""
        )
        raise InvalidRequestError(
            f"There is no verify command, and none could be detected{location}. "
            "Without a verify command, no box can be ticked.",
            next_step='Set the command with --verify "CMD", or with a line "VERIFY: CMD" in the goal file.',
        )
    if settings.branch and not repository.git.is_successful("check-ref-format", "--branch", settings.branch):
        raise InvalidRequestError(
            f"{settings.branch!r} is not a valid branch name.", next_step="Give another --branch."
        )
    if settings.temporal and request.mode.has_workers:
        require_temporal()
        if not settings.transport:
            raise InvalidRequestError(
                "--temporal needs a git remote to transfer commits to the worker nodes.",
                next_step="Add --transport URL, with a remote that all worker nodes can push to.",
            )
    uncommitted = find_uncommitted_changes(repository, get_exempt_paths(goal_path))
    resolved_values = {
        "agent": settings.agent or find_installed_preset(),
        "dirty": _resolve_dirty_policy(request, settings, uncommitted),
    }
    resolved_settings = detected_settings.model_copy(update=resolved_values)
    config = build_run_config(
        goal,
        resolved_settings,
        request.mode,
        selected_tasks=request.selected_tasks,
        is_plan_only=request.is_plan_only,
    )
    for command in filter(None, (*config.commands, config.metric_command)):
        _validate_command_paths(
            command, repository.root, has_setup=can_create_virtualenv(resolved_settings.setup)
        )
    notices = (
        build_startup_notices(settings, resolved_settings, config, uncommitted)
        if request.mode.has_workers
        else []
    )
    if not request.is_dry_run and request.mode.has_workers:
        _validate_agents(config, resolved_settings)
        notices += (
            ["Billing: to each worker node's own logins"]
            if resolved_settings.temporal
            else build_billing_notices(config, resolved_settings)
        )
    return PreparedRun(
        request, repository, goal_file, goal_path, resolved_settings, config, uncommitted, tuple(notices)
    )


def detect_missing_commands(
    settings: Settings, repository: Repository, start_directory: Path | None = None
) -> Settings:
    """Fill in verify, setup and project_directory from the nearest project at or above `start_directory`."""
    root = repository.root

    @cache
    def is_tracked(path: str) -> bool:
        return (root / path).exists() and repository.has_path("HEAD", path)

    if settings.project_directory is None:
        start_path = get_goal_path(repository, start_directory or root)
        directory = "" if os.path.isabs(start_path) else find_project_directory(root, start_path, is_tracked)
        # An explicit command that does not name the subproject keeps the root's setup and environment.
        if settings.verify and not re.search(rf"(?<![\w-]){re.escape(directory)}(?![\w-])", settings.verify):
            directory = ""
    else:
        directory = _normalize_project_directory(settings.project_directory, repository)
    verify = settings.verify or detect_verify(root, directory)
    is_verify_in_project = not verify or verify.startswith(prefix_directory(directory, ""))
    projects = (directory,) if is_verify_in_project else ("", directory)
    setup = settings.setup or detect_setup(
        root, is_tracked, verify, projects, installs_pytest=not settings.verify
    )
    return settings.model_copy(
        update={"verify": verify, "setup": setup, "project_directory": directory or None}
    )


def can_create_virtualenv(setup: str | None) -> bool:
    """Return False if there is no `setup` command, or if it only installs into the overlay."""
    return setup not in (None, DISABLED, PIP_INSTALL_COMMAND, f"{PIP_INSTALL_COMMAND} pytest")


def _normalize_project_directory(value: str, repository: Repository) -> str:
    directory = get_goal_path(repository, repository.root / value)
    if os.path.isabs(directory) or not (repository.root / directory).is_dir():
        raise InvalidRequestError(
            f"project-directory {value!r} is not a directory in {repository.root}.",
            next_step="Give a path relative to the repository root, or `.` for the root.",
        )
    return "" if directory == "." else directory


def _validate_goal(goal: Goal, mode: RunMode) -> None:
    if mode is RunMode.ORCHESTRATE:
        has_title = goal.title != goal.path.stem
        task_texts = (f"{task.title} {task.details} {task.verify or ''}" for task in goal.tasks)
        validate_goal_text(
            " ".join(
                [
                    goal.title if has_title else "",
                    goal.brief,
                    *task_texts,
                    goal.metric.command if goal.metric else "",
                ]
            )
        )
    elif not goal.tasks and mode.has_workers:
        alternative = "search for gains in its metric" if goal.metric else "run a goal in prose"
        raise InvalidRequestError(
            f"{goal.path} has no tasks.",
            next_step=f"Write each task as `- [ ] what to do`, or {alternative} with `orchestrate`.",
        )


def _validate_command_paths(command: str, root: Path, *, has_setup: bool) -> None:
    """Reject a `command` that refers to the user's checkout, since it would not test the candidate."""
    # NUL replaces the root, so that a root with spaces or quotes stays inside one token.
    for token in re.findall(r"""[^\s'"=:;&|()<>]+""", command.replace(str(root), "\0")):
        is_absolute = token == "\0" or token.startswith("\0/")
        path = root / token.removeprefix("\0").lstrip("/")
        is_in_virtualenv = not token.startswith("/") and os.path.exists(path.parent.parent / "pyvenv.cfg")
        if (is_absolute and (is_in_virtualenv or os.path.isdir(path))) or (
            is_in_virtualenv and not has_setup
        ):
            raise InvalidRequestError(
                f"`{command}` refers to {path}, but it runs in a separate worktree for each candidate.",
                next_step="Use paths relative to the repository root. To use a virtualenv, activate it and "
                "give only the program name (`pytest`), or create one in each worktree with --setup.",
            )


def _resolve_dirty_policy(
    request: RunRequest, settings: Settings, uncommitted: UncommittedChanges
) -> str | None:
    if settings.dirty or not uncommitted.changed_paths or request.is_dry_run:
        return settings.dirty
    if request.confirm_include_uncommitted:
        return "include" if request.confirm_include_uncommitted(uncommitted.changed_paths) else "ignore"
    raise InvalidRequestError(
        f"There are uncommitted changes: {format_list(uncommitted.changed_paths, 10)}.",
        next_step="Commit the changes, or add --dirty include or --dirty ignore.",
    )


def _validate_agents(config: RunConfig, settings: Settings) -> None:
    for agent in (settings.agent, *filter(None, (*config.agents, config.reviewer, config.planner))):
        if not (agent and settings.temporal):
            settings.agent_registry.require_installed(agent)
    # A reviewer or planner that is a command is usually a script, which has no cost.
    model_agents = (
        name
        for name in (config.reviewer, config.planner)
        if name and settings.agent_registry.get_agent(name).is_model
    )
    agents_without_cost = [
        name
        for name in (*config.agents, *model_agents)
        if not settings.agent_registry.get_agent(name).reports_cost
    ]
    if settings.budget and agents_without_cost and not settings.max_tokens:
        raise InvalidRequestError(
            f"--budget cannot be enforced: the agent `{agents_without_cost[0]}` reports no cost.",
            next_step="Set a token limit with --max-tokens N, or replace --budget with a time limit (--for).",
        )
