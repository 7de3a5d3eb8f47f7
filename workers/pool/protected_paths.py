"""Lists the user's paths and Loomwork's state, which every sandbox makes read-only."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from loomwork.workers.base.state_directory import get_state_directory, get_worktree_root
from loomwork.workers.pool.git_settings import GitSettings
from loomwork.workers.pool.registration import list_registered_worktrees
from loomwork.workers.sandbox.placeholders import remove_abandoned_placeholder, reserve_path

_PATH_SETTINGS = ("core.attributesfile", "core.excludesfile", "core.hookspath", "init.templatedir")


def list_protected_paths(settings: GitSettings) -> set[Path]:
    """Return resolved paths. Pools are covered as a whole, so worktrees that are created later are too."""
    repository, common_dir = settings.repository, settings.repository.common_dir.resolve()
    config_paths = {Path(os.path.realpath(path)) for path in _iterate_git_config_paths(settings)}
    worktrees = {
        repository.root,
        *([common_dir.parent] if common_dir.name == ".git" else []),  # the main worktree
        *list_registered_worktrees(repository).values(),  # git records their real paths
    }
    # Every tool writes to the home directory, so a repository of dotfiles cannot be read-only.
    worktrees.discard(Path.home().resolve())
    return {
        *worktrees,
        common_dir,
        get_state_directory(),
        get_worktree_root(),
        *(path for path in config_paths if not path.is_relative_to(common_dir) and path not in worktrees),
    }


def reserve_git_config_paths(exit_stack: ExitStack) -> None:
    """Give the global git configuration mount points where it is missing, so no command can create it."""
    global_file, xdg_directory = _locate_global_config()
    # If ~/.gitconfig exists, even empty, `git config --global` no longer uses the file in `xdg_directory`.
    if os.environ.get("GIT_CONFIG_GLOBAL") or not os.path.exists(xdg_directory / "config"):
        exit_stack.enter_context(reserve_path(global_file))
    else:
        remove_abandoned_placeholder(global_file)
    exit_stack.enter_context(reserve_path(xdg_directory, is_directory=True))


def _locate_global_config() -> tuple[Path, Path]:
    """Return the global configuration file, and git's directory in XDG_CONFIG_HOME."""
    global_file = os.environ.get("GIT_CONFIG_GLOBAL") or Path.home() / ".gitconfig"
    return Path(global_file), Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git")


def _iterate_git_config_paths(settings: GitSettings) -> Iterator[Path]:
    global_file, xdg_directory = _locate_global_config()
    yield from (global_file, Path.home() / ".gitconfig", xdg_directory)
    yield from (xdg_directory / name for name in ("config", "ignore", "attributes"))  # may be symlinks
    root = settings.repository.root
    yield from (root / origin for origin in {entry.origin for entry in settings.entries})
    for entry in settings.entries:
        is_include = entry.key.startswith(("include.", "includeif.")) and entry.key.endswith(".path")
        if entry.value and (is_include or entry.key in _PATH_SETTINGS):
            directory = (root / entry.origin).parent if is_include else root
            yield directory / os.path.expanduser(entry.value)
