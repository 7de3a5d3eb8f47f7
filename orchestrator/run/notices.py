"""The notices that a run prints before it starts."""

import os

from loomwork.orchestrator.landing.checkout import UncommittedChanges
from loomwork.orchestrator.settings import Settings
from loomwork.orchestrator.supervisor.config import RunConfig
from loomwork.workers.base.durations import format_duration
from loomwork.workers.base.text import format_count, format_list
from loomwork.workers.sandbox import describe_missing_sandbox


def build_billing_notices(config: RunConfig, settings: Settings) -> list[str]:
    """Return one billing notice per model agent. This may start each agent's program to query its login."""
    names = dict.fromkeys(filter(None, (*config.agents, config.reviewer, config.planner)))
    model_agents = (name for name in names if settings.agent_registry.get_agent(name).is_model)
    return [
        f"Billing for {name}: {settings.agent_registry.describe_billing(name, os.environ)}"
        for name in model_agents
    ]


def build_startup_notices(
    explicit_settings: Settings, settings: Settings, config: RunConfig, uncommitted: UncommittedChanges
) -> list[str]:
    def format_setting(name: str) -> str:
        return f"{getattr(settings, name)}{'' if getattr(explicit_settings, name) else ' (detected)'}"

    limits = [
        format_count(config.worker_count, "worker"),
        format_count(config.lane_count, "lane"),
        f"{format_count(config.max_attempts, 'attempt')} per task",
        f"{format_duration(settings.timeout)} per attempt",
        f"{format_duration(settings.verify_timeout)} per verify",
        f"{format_duration(settings.run_for)} in total",
        config.can_search and f"{config.max_attempts * config.worker_count} attempts in a row without a gain",
        config.best_of > 1 and f"best of {config.best_of}",
        config.max_cycles and format_count(config.max_cycles, "cycle"),
        settings.idle_timeout and f"{format_duration(settings.idle_timeout)} idle",
        settings.budget and f"${settings.budget:g}",
        settings.max_tokens and f"{settings.max_tokens:,} tokens",
    ]
    dirty_policy = {"include": "included", "ignore": "ignored", None: "not decided (see --dirty)"}[
        settings.dirty
    ]
    ignored_checkboxes = [
        f"{item.text if config.goal.path.is_dir() else f'line {item.line}'} ({item.reason})"
        for item in config.goal.ignored_items
        if item.is_left_undone
    ]
    notices = [
        config.goal.interpretation,
        f"Agent: {format_setting('agent') if settings.agent else 'none found'}",
        config.task_to_plan and f"Planner: {config.planner}",
        config.reviewer and f"Reviewer: {config.reviewer}",
        settings.project_directory and f"Project directory: {format_setting('project_directory')}",
        f"Verify: {format_setting('verify')}",
        (metric := config.goal.metric) and f"{metric.direction.title()}: {metric.command}",
        metric and metric.target and f"Target: {metric.target}",
        settings.setup and f"Setup: {format_setting('setup')}",
        f"Limits: {', '.join(str(limit) for limit in limits if limit)}",
        settings.sandbox is None and not settings.temporal and describe_missing_sandbox(),
        uncommitted.changed_paths
        and f"Uncommitted changes, {dirty_policy}: {format_list(uncommitted.changed_paths, 10)}",
        uncommitted.untracked_paths
        and f"Untracked, so agents will not see: {format_list(uncommitted.untracked_paths, 10)}",
        ignored_checkboxes
        and f"Checkboxes that are not tasks, and stay unticked: {format_list(ignored_checkboxes, 10)}",
    ]
    return [str(notice) for notice in notices if notice]
