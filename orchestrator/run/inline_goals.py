"""Saves a goal from the command line or stdin as a file, so that it can be ticked and resumed."""

import os
import sys
from functools import partial
from pathlib import Path

from loomwork.graders.detect import find_project_directory
from loomwork.memory.project import Project
from loomwork.orchestrator.goals.naming import get_goal_path
from loomwork.orchestrator.goals.parser.source import MAX_BYTES
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.base.text import compute_short_hash, slugify

_INLINE_GOALS_DIRECTORY = "typed"  # in the project's state directory


def resolve_goal_file(goal_argument: str, directory: Path) -> Path:
    """Return the goal file for `goal_argument`, which is a path, a sentence, or `-` for stdin.

    An argument that looks like a file name is a path even if it does not exist, so a typo starts no agent.
    """
    if goal_argument == "-":
        return _save_inline_goal(sys.stdin.buffer.read(MAX_BYTES + 1), directory)
    words = goal_argument.split()
    is_file_name = goal_argument.lower().endswith((".md", ".markdown", ".txt")) and len(words) < 4
    if len(words) < 2 or is_file_name or os.path.lexists(goal_argument):
        return Path(goal_argument)
    return _save_inline_goal(os.fsencode(f"# {goal_argument.strip()}\n"), directory)


def _save_inline_goal(content: bytes, directory: Path) -> Path:
    if not content.strip():
        raise InvalidRequestError("There is no goal on stdin.", next_step="Pipe a goal in, or give its path.")
    project = Project.containing(directory)
    goals_directory, repository = project.state_directory / _INLINE_GOALS_DIRECTORY, project.repository
    # The same sentence in two projects of a monorepo is two goals.
    subproject = find_project_directory(
        repository.root, get_goal_path(repository, directory), partial(repository.has_path, "HEAD")
    )
    goal_text = content.decode(errors="replace")
    suffix = f"-{compute_short_hash(goal_text + subproject)}.md"
    # The file name becomes the branch name. Redaction depends on the environment, so look up by hash.
    name = slugify(SecretRedactor(os.environ).redact_credentials_text(goal_text)[:200], 40) or "goal"
    path = min(goals_directory.glob(f"*{suffix}"), default=goals_directory / f"{name}{suffix}")
    if not path.exists():  # the same text resumes the existing goal, with its ticks
        goals_directory.mkdir(exist_ok=True)
        path.write_bytes(content)
    return path
