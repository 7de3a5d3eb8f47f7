"""Lists what waits for the user, in all goals and team worktrees."""

import os
from contextlib import suppress
from dataclasses import dataclass

from loomwork.orchestrator.goals.task_lookup import get_task_handle
from loomwork.orchestrator.journal.events import WaitKind
from loomwork.orchestrator.operations.goal_registry import (
    NoRunsError,
    ProjectSource,
    find_project,
    open_read_only_registry,
)
from loomwork.orchestrator.operations.teams.records import list_teams
from loomwork.orchestrator.run.inbox_items import InboxItem, create_inbox_item, list_inbox_items
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.base.text import collapse_whitespace, format_list
from loomwork.workers.git.diffs import escape_invisible_characters
from loomwork.workers.git.repository import Repository


@dataclass(frozen=True)
class InboxListing:
    items: list[InboxItem]

    def __str__(self) -> str:
        return "\n\n".join(map(_format_item, self.items)) or "Nothing waits for you."


async def list_inbox(source: ProjectSource, goal: str | None = None) -> InboxListing:
    """Return the items of `goal` or, if `goal` is None, of all goals, most recently run first."""
    team_items = [item for item in list_team_items(source) if goal in (None, item.goal)]
    if goal and team_items:
        return InboxListing(team_items)
    items: list[InboxItem] = []
    with suppress(*(() if goal else (NoRunsError,))):
        async with open_read_only_registry(source) as registry:
            for run in [registry.find_last_run(goal)] if goal else registry.last_runs_by_goal.values():
                items += list_inbox_items(
                    await registry.load_history(run),
                    registry.get_goal_argument(run),
                    registry.get_command_inbox(run).list_commands(),
                )
    return InboxListing(items + team_items)


def list_team_items(source: ProjectSource) -> list[InboxItem]:
    """Return an item for each team whose merge needs an approval. Its goal is the team's branch."""
    project = find_project(source)
    return [
        create_inbox_item(team.branch, team.description.strip().partition("\n")[0] or team.name, request)
        for team in (list_teams(project) if project else ())
        if (request := team.get_approval_request())
    ]


def format_approval_diff(repository: Repository, item: InboxItem) -> str:
    """Return the change that `item` asks to approve: its files, and the edits that need the approval."""
    if not (item.snapshot and item.parent):
        return ""
    commits = item.parent, item.snapshot
    diff = repository.format_diff(*commits, item.paths) or repository.format_diff(*commits)
    text = "\n".join(filter(None, (repository.format_diffstat(*commits), diff)))
    return escape_invisible_characters(SecretRedactor(os.environ).redact_text(text))


def _format_item(item: InboxItem) -> str:
    lines = [
        f"{item.wait_kind:8} {item.title}  [{get_task_handle(item.task)}, {item.goal}]",
        collapse_whitespace(item.text),
    ]
    if item.paths:
        lines.append(f"Files: {format_list(item.paths, 10)}")
    if item.explanation:
        lines.append(f"In the agent's own words: {collapse_whitespace(item.explanation)}")
    if item.wait_kind is WaitKind.APPROVAL:
        lines.append(f"See the change: {item.command.replace(' approve ', ' approve --dry-run ', 1)}")
    lines.append(f"Next: {item.command}")
    return f"\n{' ' * 9}".join(lines)
