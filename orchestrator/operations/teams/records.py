"""Persistent records of team worktrees."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from loomwork.memory.project import Project
from loomwork.orchestrator.journal.events import InputRequested, WaitKind
from loomwork.orchestrator.operations.teams.models import TeamWorktree
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.files import write_atomically
from loomwork.workers.base.serialization import alias, deserialize, serialize
from loomwork.workers.base.text import compute_short_hash, slugify
from loomwork.workers.git.repository import Repository

TEAM_RECORD_FILE = "team.json"


@dataclass(frozen=True)
class TeamRecord:
    name: str
    description: str
    target: str  # the branch that it merges into
    checkout: str  # the user's checkout, from which the team was spawned
    # The conflicts that were left in the worktree for the team to resolve.
    conflicted_paths: tuple[str, ...] = field(default=(), metadata=alias("conflicted"))
    # The target's commits that the team was spawned from or has merged since.
    base_commits: tuple[str, ...] = field(default=(), metadata=alias("bases"))
    # The serialized `InputRequested`, if the last merge lacked only the user's approval.
    approval_fields: dict[str, Any] | None = field(default=None, metadata=alias("approval"))
    accepts_existing_failures: bool = field(default=False, metadata=alias("accept_red"))  # in that merge

    @property
    def key(self) -> str:
        return get_team_key(self.name)

    @property
    def branch(self) -> str:
        return f"loomwork-team/{self.key}"

    @property
    def goal(self) -> str:
        """The goal name for the team's refs. It cannot collide, since goal names have no underscore."""
        return f"team_{self.key}"

    def get_approval_request(self) -> InputRequested | None:
        if not (fields := self.approval_fields):
            return None
        request = deserialize(InputRequested, fields)
        return replace(request, wait_kind=WaitKind.APPROVAL, paths=tuple(request.paths))

    def get_directory(self, project: Project) -> Path:
        candidates = [directory / self.key for directory in _list_team_directories(project)]
        return next(
            (candidate for candidate in candidates if (candidate / TEAM_RECORD_FILE).exists()), candidates[0]
        )

    def save_to_project(self, project: Project) -> None:
        write_atomically(self.get_directory(project) / TEAM_RECORD_FILE, json.dumps(serialize(self)))

    def describe_worktree(self, project: Project, note: str = "") -> TeamWorktree:
        from loomwork.workers.pool.worktree import WorktreeOptions

        directory = self.get_directory(project)
        path = directory / WorktreeOptions.from_directory(directory).relative_path
        return TeamWorktree(self.name, str(path), self.branch, self.target, self.description, note)


def get_team_key(name: str) -> str:
    if not name.strip():
        raise InvalidRequestError("The team name is empty.", next_step="Give a short name, such as backend.")
    return (
        name if slugify(name, 40) == name else f"{slugify(name, 40)}-{compute_short_hash(name)}".lstrip("-")
    )


def get_teams_directory(project: Project) -> Path:
    return project.state_directory / "team-worktrees"


def _list_team_directories(project: Project) -> list[Path]:
    """Return the directory for new teams, then the one in the state directory that version 0.1.0 used."""
    legacy_directory = get_teams_directory(project)
    return list(dict.fromkeys([project.worktree_directory / legacy_directory.name, legacy_directory]))


def list_teams(project: Project) -> list[TeamRecord]:
    files = (
        file
        for directory in _list_team_directories(project)
        for file in directory.glob(f"*/{TEAM_RECORD_FILE}")
    )
    teams = (deserialize(TeamRecord, json.loads(file.read_bytes())) for file in sorted(files))
    return [
        replace(team, conflicted_paths=tuple(team.conflicted_paths), base_commits=tuple(team.base_commits))
        for team in teams
    ]


def find_team(project: Project, name: str) -> TeamRecord | None:
    return next((team for team in list_teams(project) if team.name == name), None)


def resolve_user_project(project: Project) -> Project:
    """Return `project` with the user's checkout as its repository, if the caller is in a team's worktree.

    The team can edit that worktree's settings, and finalizing removes the worktree.
    """
    for team in list_teams(project):
        if project.repository.root.is_relative_to(team.get_directory(project)):
            return replace(project, repository=Repository.from_directory(Path(team.checkout)))
    return project
