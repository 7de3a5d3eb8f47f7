"""Reads a project's manifests, and detects its package manager."""

import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

NODE_MANAGER_BY_LOCK_FILE = {
    "pnpm-lock.yaml": "pnpm",
    "yarn.lock": "yarn",
    "bun.lock": "bun",
    "bun.lockb": "bun",
    "package-lock.json": "npm",
    "npm-shrinkwrap.json": "npm",
}


def detect_python_manager(exists: Callable[[str], bool]) -> str | None:
    """Return the manager of the lock file, unless it is not installed and a virtualenv is active."""
    locked_managers = (tool for tool in ("uv", "poetry") if exists(f"{tool}.lock"))
    return next(
        (tool for tool in locked_managers if shutil.which(tool) or not os.environ.get("VIRTUAL_ENV")), None
    )


def detect_node_manager(
    package: dict[str, Any], exists: Callable[[str], bool], default_manager: str = "npm"
) -> str:
    declared_manager = str(package.get("packageManager")).partition("@")[0]
    if declared_manager in NODE_MANAGER_BY_LOCK_FILE.values():
        return declared_manager
    fallback = "pnpm" if exists("pnpm-workspace.yaml") else default_manager
    return next((manager for lock, manager in NODE_MANAGER_BY_LOCK_FILE.items() if exists(lock)), fallback)


def read_package(root: Path, manifest: str = "package.json") -> dict[str, Any]:
    try:
        package = json.loads(read_text(root / manifest))
    except ValueError:
        return {}
    return package if isinstance(package, dict) else {}


def read_toml(path: Path, *keys: str) -> dict[str, Any]:
    """Return the table at `keys`. It is empty for invalid TOML, which the project's own tools report."""
    import tomllib

    try:
        table = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError:
        return {}
    for key in keys:
        table = value if isinstance(value := table.get(key), dict) else {}
    return table


def read_text(path: Path) -> str:
    return path.read_text("utf-8-sig", "replace") if path.is_file() else ""
