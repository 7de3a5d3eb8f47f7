"""Builds the environment variables for one worktree."""

import os
import re
import sys
from collections.abc import Iterable, Mapping
from itertools import starmap
from pathlib import Path

from loomwork.workers.base.files import list_search_directories
from loomwork.workers.base.forge_variables import remove_forge_variables
from loomwork.workers.environment.overlay import ensure_overlay
from loomwork.workers.environment.relocation import PathRelocator
from loomwork.workers.environment.scope import (
    PIP_INSTALL_COMMAND,
    ProjectScope,
    find_inactive_virtualenv,
    find_virtualenv,
)

_SEARCH_PATH_VARIABLES = (
    "PATH",
    "PYTHONPATH",
    "MYPYPATH",
    "NODE_PATH",
    "RUBYLIB",
    "PERL5LIB",
    "CLASSPATH",
    "BUNDLE_GEMFILE",
    "GOWORK",
    "UV_PROJECT",
)
# Each of these would redirect a command to the user's checkout or environment.
_REMOVED_VARIABLES = frozenset(
    {
        "OLDPWD",
        "GIT_DIR",
        "GIT_WORK_TREE",
        "GIT_INDEX_FILE",
        "INIT_CWD",
        "COMPOSER_VENDOR_DIR",
        "npm_config_local_prefix",
        "PIP_PREFIX",
        "PIP_PYTHON",
        "PIP_TARGET",
        "PIP_USER",
        "UV_PROJECT_ENVIRONMENT",
        "UV_SYSTEM_PYTHON",
        "__PYVENV_LAUNCHER__",
    }
)
_FIXED_VARIABLES = {
    # With hard links, an edit to one worktree's packages is an edit to all of them and to the cache.
    "UV_LINK_MODE": "copy",
    "pnpm_config_package_import_method": "clone-or-copy",
    "POETRY_VIRTUALENVS_CREATE": "true",
    "POETRY_VIRTUALENVS_IN_PROJECT": "true",
    "PIPENV_VENV_IN_PROJECT": "1",
}
_BUILD_OUTPUT_VARIABLES = (
    "CARGO_TARGET_DIR",
    "CARGO_BUILD_TARGET_DIR",
    "CARGO_BUILD_BUILD_DIR",
    "PYTHONPYCACHEPREFIX",
    "BUNDLE_PATH",
    "MIX_BUILD_PATH",
    "MIX_BUILD_ROOT",
    "MIX_DEPS_PATH",
)
_PNPM_STORE_VARIABLES = ("pnpm_config_store_dir", "npm_config_store_dir")
_PNPM_STORE_SETTING = re.compile(rb"(?m)^\s*(?:store-dir|storeDir)\b")
_PYTHON_MANIFESTS = ("pyproject.toml", "setup.py", "requirements.txt")
_MAX_SUBPROJECT_COUNT = 30


def build_project_environment(
    environ: Mapping[str, str],
    checkout: Path,
    worktree: Path,
    environment_directory: Path,
    scope: ProjectScope | None = None,
) -> dict[str, str]:
    """Return the complete environment for setup, agents and verify in `worktree`.

    `environment_directory` is outside `worktree` and exclusive to it. Only the first call starts a process.
    """
    scope = scope or ProjectScope()
    environ = remove_forge_variables(environ)
    relocate = PathRelocator(checkout, worktree)
    variables = {name: value for name, value in environ.items() if name not in _REMOVED_VARIABLES}
    variables |= _FIXED_VARIABLES | {"PWD": str(worktree)}
    for name in variables.keys() & _SEARCH_PATH_VARIABLES:
        variables[name] = os.pathsep.join(map(relocate, variables[name].split(os.pathsep)))
    for name in _BUILD_OUTPUT_VARIABLES:
        if variables.get(name, "").startswith(("/", "..")):
            variables[name] = str(environment_directory / name.lower())

    directories = [path for path in list_search_directories(scope.directory) if (worktree / path).is_dir()]
    names_by_directory = {worktree / path: set(os.listdir(worktree / path)) for path in directories}
    names = set[str]().union(*names_by_directory.values())
    if "Cargo.toml" in names and _has_shared_cargo_target(environ):
        variables.setdefault("CARGO_TARGET_DIR", str(environment_directory / "cargo_target_dir"))
    if names & {"pnpm-lock.yaml", "pnpm-workspace.yaml"} or any(
        starmap(_is_pnpm_project, names_by_directory.items())
    ):
        # pnpm before 11 reads this name. npm warns about it, so only pnpm's projects get it.
        variables["npm_config_package_import_method"] = "clone-or-copy"
        variables |= _build_pnpm_store_variables(environ, names_by_directory)

    if "Gemfile" in names or "bundle " in scope.setup_command:
        _isolate_gems(variables, [checkout / path for path in directories], environment_directory / "gems")

    needs_overlay = (
        environ.get("VIRTUAL_ENV")
        or environ.get("CONDA_PREFIX")
        or PIP_INSTALL_COMMAND in scope.setup_command
        or any(starmap(_has_python, names_by_directory.items()))
    )
    base_environ = dict(environ)
    if checkout_venv := find_inactive_virtualenv(environ, checkout, scope.directory):
        _activate_virtualenv(base_environ, checkout_venv)
    # Also activate the overlay below a worktree's .venv, as a fallback for tools that the .venv lacks.
    if needs_overlay and (
        overlay := ensure_overlay(base_environ, relocate, environment_directory, scope.directory)
    ):
        _activate_virtualenv(variables, overlay)
    if worktree_venv := find_virtualenv(worktree, scope.directory, (".venv",)):
        _activate_virtualenv(variables, worktree_venv)
    elif "poetry.lock" in names or "poetry install" in scope.setup_command:
        # Poetry creates the project's .venv only if no environment is active.
        variables.pop("VIRTUAL_ENV", None)
        variables.pop("CONDA_PREFIX", None)
    return variables


def _isolate_gems(variables: dict[str, str], checkout_directories: list[Path], gem_home: Path) -> None:
    """Install new gems into `gem_home`, and keep the user's gems visible."""
    vendored = (path for parent in checkout_directories for path in parent.glob("vendor/bundle/ruby/*"))
    search_path = [str(gem_home), *map(str, vendored), variables.get("GEM_HOME"), variables.get("GEM_PATH")]
    # After a trailing separator, RubyGems appends its default directories.
    variables["GEM_PATH"] = os.pathsep.join(filter(None, search_path)) + os.pathsep
    variables["GEM_HOME"] = str(gem_home)
    variables["PATH"] = os.pathsep.join((str(gem_home / "bin"), variables.get("PATH", os.defpath)))


def _activate_virtualenv(variables: dict[str, str], venv_directory: Path) -> None:
    variables["VIRTUAL_ENV"] = str(venv_directory)
    variables["PATH"] = os.pathsep.join((str(venv_directory / "bin"), variables.get("PATH", os.defpath)))
    variables.pop("PYTHONHOME", None)
    if os.sep in variables.get("UV_PYTHON", ""):
        variables["UV_PYTHON"] = str(venv_directory / "bin/python")


def _has_python(worktree: Path, names: set[str]) -> bool:
    if not names.isdisjoint(_PYTHON_MANIFESTS) or any(name.endswith(".py") for name in names):
        return True
    subdirectories = sorted(name for name in names if "." not in name)[:_MAX_SUBPROJECT_COUNT]
    markers = (*_PYTHON_MANIFESTS, "__init__.py")
    if any(
        os.access(f"{worktree}/{name}/{marker}", os.F_OK) for name in subdirectories for marker in markers
    ):
        return True
    return any(any((worktree / name).glob("*.py")) for name in names & {"test", "tests"})


def _has_shared_cargo_target(environ: Mapping[str, str]) -> bool:
    config = Path(environ.get("CARGO_HOME") or Path(environ.get("HOME", "/"), ".cargo"), "config.toml")
    return config.is_file() and b"target-dir" in config.read_bytes()


def _build_pnpm_store_variables(environ: Mapping[str, str], directories: Iterable[Path]) -> dict[str, str]:
    """Name pnpm's default store, unless one is configured.

    In a sandbox the worktree is a separate mount, for which pnpm would otherwise create an empty store.
    """
    home = Path(environ.get("HOME", "/"))
    config_directory = Path(environ.get("XDG_CONFIG_HOME") or home / ".config", "pnpm")
    config_files = (
        *(directory / name for directory in directories for name in (".npmrc", "pnpm-workspace.yaml")),
        *(home / ".npmrc", config_directory / "rc", config_directory / "config.yaml"),
    )
    if (
        sys.platform != "linux"
        or any(name.lower() in _PNPM_STORE_VARIABLES for name in environ)
        or any(file.is_file() and _PNPM_STORE_SETTING.search(file.read_bytes()) for file in config_files)
    ):
        return {}
    pnpm_home = environ.get("PNPM_HOME") or Path(
        environ.get("XDG_DATA_HOME") or home / ".local/share", "pnpm"
    )
    return dict.fromkeys(_PNPM_STORE_VARIABLES, str(Path(pnpm_home, "store")))


def _is_pnpm_project(worktree: Path, names: set[str]) -> bool:
    manifest = worktree / "package.json"
    return manifest.name in names and manifest.is_file() and b'"pnpm@' in manifest.read_bytes()
