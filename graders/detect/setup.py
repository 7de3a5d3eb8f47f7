"""Finds the command that installs a project's dependencies in a worktree."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from loomwork.graders.detect.manifests import (
    NODE_MANAGER_BY_LOCK_FILE,
    detect_node_manager,
    detect_python_manager,
    read_package,
    read_text,
    read_toml,
)
from loomwork.graders.detect.projects import (
    PathPredicate,
    find_node_workspace,
    find_python_project,
    has_python_manifest,
    prefix_directory,
    scope_predicate,
    trace_command,
)
from loomwork.graders.detect.verify import has_python_tests
from loomwork.graders.protection.reachability import CommandReachability
from loomwork.workers.base.files import list_search_directories
from loomwork.workers.base.manifests import TEST_GROUPS
from loomwork.workers.environment.scope import PIP_INSTALL_COMMAND

_NODE_MANAGER_BY_TOOL = {
    "node": "npm",
    "npx": "npm",
    **{manager: manager for manager in NODE_MANAGER_BY_LOCK_FILE.values()},
}
_NODE_DEPENDENCY_KEYS = ("dependencies", "devDependencies", "optionalDependencies", "workspaces")
_PYTHON_TOOLS = ("python", "pytest", "py.test", "coverage", "mypy", "uv", "poetry")
# The manifest, the programs whose use in verify requires an install, and the install command.
_DEPENDENCY_INSTALLERS = (
    (
        "composer.json",
        ("composer", "php", "phpunit", "pest", "paratest", "behat", "phpstan"),
        "composer install --no-interaction --no-progress",
    ),
    # Without a lock file, `bundle install` needs the network even if every gem is installed.
    ("Gemfile", ("bundle", "ruby", "rake", "rails", "rspec"), "(bundle check || bundle install)"),
    ("mix.exs", ("mix",), "mix deps.get"),
)


def detect_setup(
    root: Path,
    is_tracked: PathPredicate,
    verify_command: str | None = None,
    projects: Sequence[str] = ("",),
    *,
    installs_pytest: bool = False,
) -> str | None:
    """Return the command that installs the dependencies of `projects` and of what `verify_command` runs.

    The command runs at `root`, to which `projects` are relative. With `installs_pytest`, an unlocked project
    that `verify_command` tests with pytest gets pytest even if it does not declare it.
    """
    reachability = trace_command(root, verify_command or "")
    directories_by_tool = {
        tool: sorted(path for path in paths if "*" not in path)
        for tool, paths in reachability.directories_by_tool.items()
    }
    installs = [
        *_list_python_installs(root, is_tracked, projects, directories_by_tool, installs_pytest),
        *_list_manifest_installs(is_tracked, directories_by_tool),
    ]
    commands = [
        f"({prefix_directory(directory, command)})" if directory else command
        for directory, command in dict.fromkeys(installs)
    ]
    for directory, manager in sorted(
        _find_node_directories(root, is_tracked, projects, reachability).items()
    ):
        command = _build_node_install_command(
            root / directory, scope_predicate(directory, is_tracked), manager
        )
        commands.append(f"(if cd ./{shlex.quote(directory)}; then {command}; fi)" if directory else command)
    return " && ".join(commands) or None


def _list_python_installs(
    root: Path,
    is_tracked: PathPredicate,
    projects: Sequence[str],
    directories_by_tool: Mapping[str, Sequence[str]],
    installs_pytest: bool,
) -> Iterator[tuple[str, str]]:
    used_directories = [
        directory for tool in _PYTHON_TOOLS for directory in directories_by_tool.get(tool, ())
    ]
    members_by_project: dict[str, list[str]] = {}
    for directory in (
        *(path for path in projects if has_python_manifest(root, path, is_tracked)),
        *used_directories,
    ):
        members_by_project.setdefault(find_python_project(root, directory, is_tracked), []).append(directory)
    for project, members in members_by_project.items():
        manager = detect_python_manager(scope_predicate(project, is_tracked))
        pip_install = PIP_INSTALL_COMMAND + (
            " pytest" if installs_pytest and "pytest" in directories_by_tool else ""
        )
        if manager == "uv":
            options = (
                option for path in (project, *members) for option in _list_uv_options(root, project, path)
            )
            yield project, " ".join(["uv sync --frozen", *dict.fromkeys(options)])
        elif manager:
            yield project, "poetry install --no-interaction"
        elif has_python_manifest(root, project, is_tracked):
            # A project in another language may have a requirements.txt for its documentation.
            if not set(members).isdisjoint(used_directories) or (
                directories_by_tool and has_python_tests(root / project)
            ):
                yield project, pip_install
        elif installs_pytest and project in projects:
            yield project, pip_install  # The command is fixed for the run, and a task may add a manifest.


def _list_uv_options(root: Path, workspace: str, directory: str) -> Iterator[str]:
    """Yield the options that install test tools from extras and groups. uv installs `dev` by default."""
    manifest = root / directory / "pyproject.toml"
    if directory != workspace and read_toml(manifest, "project"):
        yield "--all-packages"
    for name in TEST_GROUPS:
        if name in read_toml(manifest, "project", "optional-dependencies"):
            yield f"--extra {name}"
        if name != "dev" and name in read_toml(manifest, "dependency-groups"):
            yield f"--group {name}"


def _list_manifest_installs(
    is_tracked: PathPredicate, directories_by_tool: Mapping[str, Sequence[str]]
) -> Iterator[tuple[str, str]]:
    for manifest, programs, command in _DEPENDENCY_INSTALLERS:
        for directory in (
            directory for program in programs for directory in directories_by_tool.get(program, ())
        ):
            project = _find_nearest_manifest(manifest, list_search_directories(directory), is_tracked)
            if project is None:
                continue
            if not (
                manifest == "composer.json" and is_tracked(posixpath.join(project, "vendor/autoload.php"))
            ):
                yield project, command


def _find_nearest_manifest(
    manifest: str, directories: Sequence[str], is_tracked: PathPredicate
) -> str | None:
    return next((path for path in directories if is_tracked(posixpath.join(path, manifest))), None)


def _find_node_directories(
    root: Path, is_tracked: PathPredicate, projects: Sequence[str], reachability: CommandReachability
) -> dict[str, str]:
    """Return the directories to install in, each with the package manager that verify runs there."""
    managers_by_used_directory = {
        path: "npm" for path in projects if is_tracked(posixpath.join(path, "package.json"))
    }
    # `npm --prefix web test` is started at the root, and needs web's packages.
    managers_by_used_directory |= {
        posixpath.dirname(path): "npm"
        for path in reachability.script_names_by_manifest
        if path.endswith("package.json")
    }
    for tool, manager in _NODE_MANAGER_BY_TOOL.items():
        managers_by_used_directory |= dict.fromkeys(reachability.directories_by_tool.get(tool, ()), manager)
    managers_by_directory: dict[str, str] = {}
    for directory, manager in managers_by_used_directory.items():
        if "*" in directory:
            continue
        workspace = find_node_workspace(root, directory, is_tracked)
        parent = _find_nearest_manifest("package.json", list_search_directories(directory)[1:], is_tracked)
        if workspace != directory:
            managers_by_directory.setdefault(workspace, manager)
        elif parent is None or any(map(scope_predicate(directory, is_tracked), NODE_MANAGER_BY_LOCK_FILE)):
            managers_by_directory[directory] = manager
        else:
            # Node also resolves modules and programs in the ancestors' node_modules.
            managers_by_directory.setdefault(find_node_workspace(root, parent, is_tracked), "npm")
            if directory in projects or any(map(read_package(root / directory).get, _NODE_DEPENDENCY_KEYS)):
                managers_by_directory[directory] = manager
    return managers_by_directory


def _build_node_install_command(directory: Path, is_tracked: PathPredicate, default_manager: str) -> str:
    package = read_package(directory)
    manager = detect_node_manager(package, is_tracked, default_manager)
    is_locked = any(is_tracked(lock) for lock, owner in NODE_MANAGER_BY_LOCK_FILE.items() if owner == manager)
    if manager == "npm":
        install = f"npm {'ci' if is_locked else 'install --no-package-lock'} --no-audit --no-fund"
    elif manager == "yarn" and (
        "__metadata:" in read_text(directory / "yarn.lock")
        or re.match(r"yarn@(?!1\.)", str(package.get("packageManager")))
    ):
        # Yarn 2 and later cannot install without writing a lock file.
        install = "yarn install --immutable" if is_locked else "yarn install --no-immutable"
    else:
        no_lock_option = "--no-save" if manager == "bun" else "--no-lockfile"
        install = f"{manager} install {'--frozen-lockfile' if is_locked else no_lock_option}"
    if (
        is_locked
        or is_tracked("pnpm-workspace.yaml")
        or (is_tracked("package.json") and any(map(package.get, _NODE_DEPENDENCY_KEYS)))
    ):
        return install
    # Nothing needs installing yet, but the command is fixed for the run and a task may add a dependency.
    return f"if grep -qsi dependencies package.json; then {install}; fi"
