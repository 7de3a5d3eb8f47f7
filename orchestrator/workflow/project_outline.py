"""A short project summary that is included in every session's rules and every subagent's prompt."""

from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from loomwork.memory.facts.models import FALSE_POSITIVE_PREFIX
from loomwork.memory.facts.service import open_project_memory
from loomwork.memory.project import Project
from loomwork.orchestrator.workflow.project_profile import ProjectProfile
from loomwork.orchestrator.workflow.sanitization import sanitize_line
from loomwork.orchestrator.workflow.teams import DomainTeamRegistry
from loomwork.workers.git.repository import Repository

_MAX_OUTLINE_BYTES = 1800  # under 2 kB including the block markers
_WORKFLOW_INSTRUCTIONS = (
    "Before you edit, call the loomwork tool classify_task with the user's request. "
    "Recall from its memory before you explore."
)


@dataclass(frozen=True)
class ProjectOutline:
    language: str | None
    verify: str | None
    domains: tuple[str, ...]
    directories: tuple[str, ...]
    false_positives: tuple[str, ...]

    def __str__(self) -> str:
        values_by_label = {
            "Language": self.language,
            "Verify": self.verify
            and (_format_code_span(self.verify) if len(self.verify) <= 200 else "see loomwork.toml"),
            "Domains": _truncate_and_escape(", ".join(self.domains), 300),
        }
        header_lines = [
            "## Loomwork",
            "",
            _WORKFLOW_INSTRUCTIONS,
            "",
            *(f"- {label}: {value}" for label, value in values_by_label.items() if value),
        ]
        items_by_title = {
            "Directories:": [
                _format_code_span(_truncate_and_escape(directory, 120)) for directory in self.directories
            ],
            "Known false positives, not to be reported:": [
                _truncate_and_escape(text, 200) for text in self.false_positives
            ],
        }
        # Take items from the lists alternately, so that a long list cannot use the whole size limit.
        # Each title needs 3 more bytes for line breaks, and each item 3 for its bullet and line break.
        retained_lines_by_title: dict[str, list[str]] = {title: [] for title in items_by_title}
        remaining_bytes = (
            _MAX_OUTLINE_BYTES
            - len("\n".join([*header_lines, *items_by_title]).encode())
            - 3 * len(items_by_title)
        )
        for items in zip_longest(*items_by_title.values()):
            for title, item in zip(items_by_title, items, strict=True):
                if item and (item_bytes := len(item.encode()) + 3) <= remaining_bytes:
                    retained_lines_by_title[title].append(f"- {item}")
                    remaining_bytes -= item_bytes
        return "\n".join(
            header_lines
            + [
                line
                for title, lines in retained_lines_by_title.items()
                if lines
                for line in ("", title, "", *lines)
            ]
        )


def read_project_outline(repository: Repository) -> ProjectOutline:
    """Build the outline without writing any state, so that a dry run works in an unregistered project."""
    profile = ProjectProfile.from_repository(repository)
    project = Project.find_for_repository(repository)
    false_positives: tuple[str, ...] = ()
    if project and project.database_path.exists():
        with open_project_memory(project) as memory:
            false_positives = tuple(
                fact.text for fact in memory.as_caller().insights.list_false_positives().results
            )
    teams = DomainTeamRegistry(project).merge_with_profile(profile) if project else profile.teams
    return ProjectOutline(
        profile.language,
        _find_verify_command(repository.root),
        tuple(team.name for team in teams),
        profile.directories,
        tuple(text.removeprefix(FALSE_POSITIVE_PREFIX) for text in false_positives),
    )


def _find_verify_command(root: Path) -> str | None:
    from loomwork.graders.detect import detect_verify
    from loomwork.orchestrator.settings import load_settings

    return load_settings({}, {}, root).verify or detect_verify(root)


def _truncate_and_escape(text: str, max_bytes: int) -> str:
    """Truncate `text` and escape `@path`, which Claude Code and Gemini CLI treat as an import."""
    return sanitize_line(text, max_bytes).replace(" @", " \\@").encode()[:max_bytes].decode(errors="ignore")


def _format_code_span(text: str) -> str:
    return f"`` {sanitize_line(text, 200)} ``" if "`" in text else f"`{sanitize_line(text, 200)}`"
