"""The caches and other state that tools need to write in a sandbox."""

import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from loomwork.workers.base.state_directory import ensure_private_directory, get_state_directory

_PRIVATE_CACHE_VARIABLES = (
    "COPILOT_PKG_CACHE_HOME",
    "GOCACHE",
    "PIP_CACHE_DIR",
    "UV_CACHE_DIR",
    "npm_config_cache",
)
# CI jobs point these into the checkout, which is the only directory that GitLab can cache.
_TOOL_DIRECTORY_VARIABLES = (
    *_PRIVATE_CACHE_VARIABLES,
    "BUN_INSTALL_CACHE_DIR",
    "CARGO_HOME",
    "CCACHE_DIR",
    "CLAUDE_CONFIG_DIR",
    "CODEX_HOME",
    "COMPOSER_CACHE_DIR",
    "COPILOT_HOME",
    "COREPACK_HOME",
    "CYPRESS_CACHE_FOLDER",
    "DENO_DIR",
    "GEMINI_CLI_HOME",
    "GOLANGCI_LINT_CACHE",
    "GOMODCACHE",
    "GOPATH",
    "GRADLE_USER_HOME",
    "HEX_HOME",
    "HF_HOME",
    "HOME",
    "MIX_HOME",
    "NPM_CONFIG_CACHE",
    "NUGET_PACKAGES",
    "PLAYWRIGHT_BROWSERS_PATH",
    "PNPM_HOME",
    "POETRY_CACHE_DIR",
    "PRE_COMMIT_HOME",
    "PUB_CACHE",
    "RUSTUP_HOME",
    "SCCACHE_DIR",
    "TMPDIR",
    "UV_PYTHON_INSTALL_DIR",
    "XDG_CACHE_HOME",
    "XDG_DATA_HOME",
    "XDG_STATE_HOME",
    "YARN_CACHE_FOLDER",
    "npm_config_store_dir",
    "pnpm_config_store_dir",
)
_MAVEN_REPOSITORY_OPTION = re.compile(r"-Dmaven\.repo\.local=(\S+)")
# Vite, vitest, tsc and bundlers write these, also through a link to the checkout's node_modules.
_NODE_CACHE_DIRECTORIES = (".cache", ".tmp", ".vite", ".vite-temp")
_PRIVATE_CACHE_DIRECTORY = "sandbox-caches"
_COMPRESSION_DIRECTORIES = ("recall", "meter")  # `loomwork compress` and the command hook write these


def list_scratch_directories(environment: Mapping[str, str]) -> list[Path]:
    """Return the directories that every command in a strict sandbox can write."""
    return [
        ensure_private_directory(_PRIVATE_CACHE_DIRECTORY),
        *([Path(temp_directory)] if (temp_directory := environment.get("TMPDIR")) else []),
    ]


def build_cache_variables() -> dict[str, str]:
    """Redirect build caches. The user's caches stay read-only, since their contents run unsandboxed later."""
    cache_directory = ensure_private_directory(_PRIVATE_CACHE_DIRECTORY)
    return {name: str(cache_directory / name.lower()) for name in _PRIVATE_CACHE_VARIABLES}


def list_tool_paths(directory: Path, environment: Mapping[str, str]) -> list[Path]:
    """Return the paths that tools can write in the default sandbox, even inside a read-only path."""
    paths = [Path(environment[name]) for name in _TOOL_DIRECTORY_VARIABLES if name in environment]
    for name in ("MAVEN_OPTS", "MAVEN_ARGS"):
        paths += map(Path, _MAVEN_REPOSITORY_OPTION.findall(environment.get(name, "")))
    if (modules := directory / "node_modules").is_symlink() and modules.is_dir():
        paths += (modules / name for name in _NODE_CACHE_DIRECTORIES)
    return [
        *map(ensure_private_directory, (_PRIVATE_CACHE_DIRECTORY, *_COMPRESSION_DIRECTORIES)),
        *_prepare_skill_run_paths(),
        *(path for path in paths if path.is_absolute()),
    ]


def build_daemon_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Keep Gradle daemons apart: a daemon stays in the sandbox that started it, whichever build it runs."""
    if not (temp_directory := environment.get("TMPDIR")):
        return {}
    option = shlex.quote(f"-Dorg.gradle.daemon.registry.base={temp_directory}/gradle-daemons")
    return {"GRADLE_OPTS": f"{environment.get('GRADLE_OPTS', '')} {option}".lstrip()}


def _prepare_skill_run_paths() -> list[Path]:
    """Return what `loomwork skill run` writes, since a linked skill tells each agent to call that command."""
    if not (library_directory := get_state_directory() / "skills").is_dir():
        return []
    (outbox_path := library_directory / "outbox.jsonl").touch()
    return [library_directory / "copies", library_directory / "runs", outbox_path]
