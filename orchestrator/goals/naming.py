"""Identifies a goal: by its file path, and by a name for use in refs and directories."""

import os
from pathlib import Path

from loomwork.workers.base.text import compute_short_hash, slugify
from loomwork.workers.git.repository import Repository

WATCH_DIRECTORY_NAME = "watch"  # in a project's state directory


def get_goal_path(repository: Repository, path: Path) -> str:
    """Return `path` relative to the repository root, or as an absolute path if it is outside the root."""
    path = path.resolve()
    return (path.relative_to(repository.root) if path.is_relative_to(repository.root) else path).as_posix()


def is_watch_goal(goal_path: str) -> bool:
    """Return whether `loomwork watch` wrote the goal file at `goal_path`, and so publishes its result."""
    return Path(goal_path).match(f"projects/*/{WATCH_DIRECTORY_NAME}/issue-*.md")


def get_summary_path(plan_path: Path) -> Path | None:
    """Return the file whose existence tells GSD that the plan at `plan_path` is executed."""
    name = plan_path.name
    is_plan = name == "PLAN.md" or name.endswith("-PLAN.md")
    return plan_path.with_name(name.removesuffix("PLAN.md") + "SUMMARY.md") if is_plan else None


def list_tick_paths(goal_path: str) -> tuple[str, ...]:
    """Return the files and directories that ticking the goal at `goal_path` may change."""
    path = Path(goal_path)
    paths = (path.parent if path.parent.name == ".beads" else path, get_summary_path(path))
    return tuple(path.as_posix() for path in paths if path)


def get_tag_state_path(tasks_path: Path) -> Path:
    """Return the file in which Task Master stores the selected tag of the plan at `tasks_path`."""
    return tasks_path.parent.parent / "state.json"


def list_input_paths(goal_path: Path) -> list[Path]:
    """Return the paths whose change can alter the tasks or the ticks of the goal at `goal_path`."""
    roots = list(map(Path, list_tick_paths(str(goal_path))))
    # A backlog and a beads database are directories.
    children = (child for root in roots for pattern in ("*", "tasks/*") for child in root.glob(pattern))
    return [*roots, *children, get_tag_state_path(goal_path)]


def derive_goal_name(path: str, paths_by_name: dict[str, str]) -> str:
    """Return the existing name of the goal at `path`, or a new slug that is not in `paths_by_name`."""
    for name, existing_path in paths_by_name.items():
        if existing_path == path:
            return name
    stem = os.path.splitext(os.path.basename(path) if os.path.isabs(path) else path)[0]
    name = slugify(stem)
    is_representative = name and stem.isascii() and len(stem) <= 60
    return (
        name
        if is_representative and name not in paths_by_name
        else f"{name or 'goal'}-{compute_short_hash(path)}"
    )
