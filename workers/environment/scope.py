"""Identifies the project of a repository that an environment is built for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from loomwork.workers.base.files import list_search_directories

PIP_INSTALL_COMMAND = "loomwork-pip-install"  # a launcher in each overlay


@dataclass(frozen=True)
class ProjectScope:
    directory: str = ""  # relative to the repository root, which is the empty string
    setup_command: str = ""


def find_virtualenv(root: Path, directory: str, names: Sequence[str]) -> Path | None:
    """Return the nearest virtualenv called one of `names`, at or above `directory` in `root`."""
    candidates = (root / parent / name for parent in list_search_directories(directory) for name in names)
    return next((path for path in candidates if (path / "pyvenv.cfg").exists()), None)


def find_inactive_virtualenv(environ: Mapping[str, str], checkout: Path, directory: str) -> Path | None:
    """Return the project's virtualenv in `checkout`, unless the user has activated an environment."""
    # Conda activates `base` in every shell, so it is not a choice made for this project.
    has_conda_environment = environ.get("CONDA_PREFIX") and environ.get("CONDA_DEFAULT_ENV") != "base"
    if environ.get("VIRTUAL_ENV") or has_conda_environment:
        return None
    return find_virtualenv(checkout, directory, (".venv", "venv"))
