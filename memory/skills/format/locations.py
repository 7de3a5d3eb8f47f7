"""The directories in which agents look for skills and subagents, and the library directory."""

import os
from pathlib import Path

from loomwork.workers.base.state_directory import get_state_directory

LIBRARY_DIRECTORY_NAME = "skills"
INSTRUCTION_FILES = ("SKILL.md", "skill.md")
# Knack is another tool, whose skill format has a metadata file next to SKILL.md.
KNACK_METADATA_FILE = "meta.knack.yaml"
LINK_MARKER_FILE = ".loomwork-link.json"


def get_library_directory() -> Path:
    return get_state_directory() / LIBRARY_DIRECTORY_NAME


def find_project_root(directory: Path) -> Path:
    """Return the root of the checkout that contains `directory`, or `directory` if there is none."""
    return next(
        (path for path in (directory, *directory.parents) if os.path.exists(path / ".git")), directory
    )


def list_link_directories(project_root: Path | None) -> list[Path]:
    """Return the link directories of `project_root`, or the user-level ones if `project_root` is None."""
    return _deduplicate_paths(
        [_get_claude_directory(project_root) / "skills", (project_root or Path.home()) / ".agents" / "skills"]
    )


def get_subagent_directory(project_root: Path | None) -> Path:
    return _get_claude_directory(project_root) / "agents"


def list_skill_directories(project_root: Path) -> list[Path]:
    """Return the directories to search for skills, project-level before user-level."""
    return _deduplicate_paths(
        [
            *list_link_directories(project_root),
            *list_link_directories(None),
            Path.home() / ".codex" / "skills",
        ]
    )


def list_subagent_directories(project_root: Path) -> list[Path]:
    return _deduplicate_paths([get_subagent_directory(project_root), get_subagent_directory(None)])


def _get_claude_directory(project_root: Path | None) -> Path:
    if project_root:
        return project_root / ".claude"
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")


def _deduplicate_paths(directories: list[Path]) -> list[Path]:
    """Resolve symlinks and remove duplicates, because one skill directory often links to another."""
    return list(dict.fromkeys(Path(os.path.realpath(directory)) for directory in directories))
