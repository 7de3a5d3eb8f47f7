"""Finds the project that a directory belongs to, and the workspace that a project belongs to."""

import posixpath
import re
import shlex
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath

from loomwork.graders.detect.manifests import NODE_MANAGER_BY_LOCK_FILE, read_package, read_text, read_toml
from loomwork.graders.protection.reachability import CommandReachability
from loomwork.graders.protection.references import find_command_references
from loomwork.workers.base.files import list_search_directories
from loomwork.workers.base.manifests import REQUIREMENTS_GLOBS

type PathPredicate = Callable[[str], bool]  # takes a path relative to the repository root


def scope_predicate(directory: str, predicate: PathPredicate) -> PathPredicate:
    """Return `predicate` for paths that are relative to `directory`."""
    return lambda name: predicate(posixpath.join(directory, name))


def prefix_directory(directory: str, command: str) -> str:
    # Without `./`, CDPATH could resolve the name to the user's checkout.
    return f"cd {shlex.quote(f'./{directory}')} && {command}" if directory else command


def trace_command(root: Path, command: str) -> CommandReachability:
    """Return the tools, scripts and recipes that `command` uses when it runs at `root`."""
    reachability = CommandReachability(
        find_command_references((command,)),
        lambda path: (root / path).read_bytes() if (root / path).is_file() else None,
    )
    reachability.resolve_references(())
    return reachability


def find_node_workspace(root: Path, directory: str, exists: PathPredicate) -> str:
    """Return the root of the workspace that has `directory` as a member, or else `directory`."""
    if any(map(scope_predicate(directory, exists), NODE_MANAGER_BY_LOCK_FILE)):
        return directory
    for parent in list_search_directories(directory)[1:]:
        patterns = read_package(root / parent).get("workspaces")
        if text := read_text(root / parent / "pnpm-workspace.yaml"):
            patterns = _parse_yaml(text)
        if isinstance(patterns, dict):
            patterns = patterns.get("packages")
        if isinstance(patterns, list):
            excluded = [pattern[1:] for pattern in map(str, patterns) if pattern.startswith("!")]
            if _is_member(directory, parent, map(str, patterns), excluded):
                return parent
    return directory


def find_python_project(root: Path, directory: str, exists: PathPredicate) -> str:
    """Return the directory whose lock file or manifests declare the dependencies of `directory`."""
    candidates = (
        parent for parent in list_search_directories(directory) if has_python_manifest(root, parent, exists)
    )
    project = next(candidates, directory)
    for parent in list_search_directories(project)[1:]:
        workspace = read_toml(root / parent / "pyproject.toml", "tool", "uv", "workspace")
        if exists(posixpath.join(parent, "uv.lock")) and _is_member(
            project, parent, workspace.get("members", ()), workspace.get("exclude", ())
        ):
            return parent
    return project


def has_python_manifest(root: Path, directory: str, exists: PathPredicate) -> bool:
    path = root / directory
    names = ["uv.lock", "poetry.lock"]
    names += (file.relative_to(path).as_posix() for glob in REQUIREMENTS_GLOBS for file in path.glob(glob))
    if re.search(r"(?m)^\[(project|dependency-groups)\b", read_text(path / "pyproject.toml")):
        names.append("pyproject.toml")
    return any(map(scope_predicate(directory, exists), names))


def _is_member(directory: str, workspace: str, included: Iterable[str], excluded: Iterable[str]) -> bool:
    path = PurePosixPath(directory).relative_to(workspace)
    return any(map(path.full_match, included)) and not any(map(path.full_match, excluded))


def _parse_yaml(text: str) -> object:
    import yaml

    try:
        return yaml.safe_load(text)
    except yaml.YAMLError:
        return None  # pnpm reports the error.
