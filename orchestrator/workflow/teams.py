"""A project's domain teams: those detected from its files, and those that the user defines."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from loomwork.memory.project import Project
from loomwork.orchestrator.workflow.domains import DomainTeam
from loomwork.orchestrator.workflow.project_profile import ProjectProfile, deserialize_team
from loomwork.orchestrator.workflow.sanitization import sanitize_line
from loomwork.orchestrator.workflow.state_file import JsonStateFile
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.serialization import serialize

_MAX_TEAMS = 30
_MAX_NAME_LENGTH = 40
_MAX_FOCUS_LENGTH = 500
# Groups: name and description, in `name: description` or `name - description`.
_NAMED_PART = re.compile(r"(?:^|[;\n])\s*(?:[-*]|\d+[.)])?\s*([^:;\n]{1,40}?)(?::| - )\s*([^;\n]+)")
_LIST_INTRODUCER = re.compile(r":|\b(?:covering|covers|including|includes|with|about|on|for|of|needs)\b")
# Used when a description lists no parts.
_FALLBACK_FOCUS_BY_TEAM = {
    "accuracy": "That claims, figures and names are right, and have a source",
    "structure": "That nothing is missing, repeated, out of order or at odds with another part",
    "audience": "That its readers can follow it and act on it",
}


@dataclass(frozen=True)
class DomainTeamList:
    teams: tuple[DomainTeam, ...]

    def __str__(self) -> str:
        return "\n".join(f"{team.name}: {team.focus}" for team in self.teams) or "No teams."


class DomainTeamRegistry:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._state_file = JsonStateFile.from_project(project.state_directory, "teams")

    def list_teams(self) -> DomainTeamList:
        """List the project's teams: one for each domain, detected or defined."""
        return DomainTeamList(self.load_teams())

    def define_team(
        self,
        name: str,
        focus: Annotated[str, "What the team checks in a review"],
        *,
        paths: Annotated[Sequence[str], "The team's files, as .gitignore patterns; by default, all"] = (),
        keywords: Annotated[Sequence[str], "Words that make a task relevant to the team"] = (),
    ) -> DomainTeamList:
        """Add a team, or replace the team with the same name."""
        import pathspec

        paths = tuple(sanitize_line(path, 200) for path in paths[:50])
        keywords = tuple(sanitize_line(keyword, 200) for keyword in keywords[:50])
        try:
            pathspec.GitIgnoreSpec.from_lines(paths)
        except (ValueError, re.error) as error:
            raise InvalidRequestError(
                f"Invalid pattern in paths: {error}.", next_step="Use .gitignore pattern syntax."
            ) from None
        return self._save_teams(
            [DomainTeam(normalize_team_name(name), sanitize_line(focus, _MAX_FOCUS_LENGTH), paths, keywords)]
        )

    def define_teams_from_description(
        self, description: Annotated[str, "The project and its parts, as a list or as `name: focus` lines"]
    ) -> DomainTeamList:
        """Define teams from a description, as for a project that is not code."""
        return self._save_teams(parse_teams(description))

    def remove_team(self, name: str) -> DomainTeamList:
        """Remove a defined or detected team."""
        name = get_team_by_name(self.load_teams(), name).name
        with self._state_file.edit_state() as state:
            state[name] = None  # None also hides a detected team of that name
        return self.list_teams()

    def load_teams(self, *, allow_stale: bool = False) -> tuple[DomainTeam, ...]:
        profile = ProjectProfile.from_cache(
            self._project.repository, self._project.state_directory, allow_stale=allow_stale
        )
        return self.merge_with_profile(profile)

    def merge_with_profile(self, profile: ProjectProfile) -> tuple[DomainTeam, ...]:
        defined_teams_by_name = {
            name: record and deserialize_team(record)
            for name, record in self._state_file.read_state().items()
        }
        return tuple(
            filter(None, ({team.name: team for team in profile.teams} | defined_teams_by_name).values())
        )

    def _save_teams(self, teams: Sequence[DomainTeam]) -> DomainTeamList:
        with self._state_file.edit_state() as state:
            state |= {team.name: serialize(team) for team in teams}
            if sum(map(bool, state.values())) > _MAX_TEAMS:
                raise InvalidRequestError(
                    f"A project can define at most {_MAX_TEAMS} teams.",
                    next_step="Remove or merge some teams.",
                )
        return self.list_teams()


def normalize_team_name(text: str) -> str:
    words = re.findall(r"[^\W_]+", sanitize_line(text, 200).lower())
    if name := "-".join(words)[:_MAX_NAME_LENGTH].rstrip("-"):
        return name
    raise InvalidRequestError(
        f"Invalid team name {sanitize_line(text, 60)!r}.", next_step="Use a name with a letter or a digit."
    )


def get_team_by_name(teams: Sequence[DomainTeam], name: str) -> DomainTeam:
    for team in teams:
        if team.name == normalize_team_name(name):
            return team
    raise InvalidRequestError(
        f"There is no team {sanitize_line(name, 60)!r}.",
        next_step=f"Specify one of: {', '.join(team.name for team in teams)}.",
    )


def parse_teams(description: str) -> list[DomainTeam]:
    if not (summary := sanitize_line(description, 300).rstrip(".")):
        raise InvalidRequestError(
            "The description is empty.", next_step="Describe the project, and list its parts."
        )
    description = description[:10_000]
    if len(pairs := _NAMED_PART.findall(description)) > 1:
        return [
            DomainTeam(normalize_team_name(name), sanitize_line(focus, _MAX_FOCUS_LENGTH))
            for name, focus in pairs
        ]
    if len(parts := _extract_list_items(description)) > 1:
        return [
            DomainTeam(normalize_team_name(part), f"All that concerns {part}, in: {summary}.")
            for part in parts
        ]
    return [DomainTeam(name, f"{focus}, in: {summary}.") for name, focus in _FALLBACK_FOCUS_BY_TEAM.items()]


def _extract_list_items(description: str) -> list[str]:
    """Return the longest list of short items in `description`, such as `recipes, photos and an index`."""
    candidate_lists = [re.findall(r"^\s*(?:[-*]|\d+[.)])\s+(.+)", description, re.MULTILINE)]
    for sentence in re.split(r"[.!?](?:\s|$)", description):
        first_segment, *other_segments = re.split(r"[,;]|\band\b", sentence)
        if other_segments and (":" in sentence or _LIST_INTRODUCER.search(first_segment)):
            *_, listing = sentence.partition(":")
            candidate_lists.append(
                re.split(r"[,;]|\band\b", listing)
                if listing
                else [_LIST_INTRODUCER.split(first_segment)[-1], *other_segments]
            )
    cleaned_lists = (
        [re.sub(r"(?i)^(an?|the|some) ", "", sanitize_line(item, 100)) for item in items]
        for items in candidate_lists
    )
    return max(
        ([item for item in items if 0 < len(re.findall(r"[^\W_]+", item)) <= 4] for items in cleaned_lists),
        key=len,
    )
