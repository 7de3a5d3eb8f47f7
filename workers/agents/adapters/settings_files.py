"""Reads the settings files of agent programs."""

import filecmp
import os
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from loomwork.workers.agents.base import AgentInvocation
from loomwork.workers.base.jsonc import parse_jsonc


def read_settings(path: Path) -> dict[str, Any] | None:
    """Return the JSONC object in `path`: {} if the file is missing, and None if it is unusable."""
    try:
        settings = parse_jsonc(path.read_text("utf-8"))
    except FileNotFoundError, NotADirectoryError:
        return {}
    except OSError, ValueError, RecursionError:
        return None
    return settings if isinstance(settings, dict) else None


def read_toml_settings(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):  # the program reports an invalid file itself
        return tomllib.loads(path.read_text("utf-8"))
    return {}


def find_checkout_file(invocation: AgentInvocation, relative_path: str) -> Path | None:
    """Return the checkout's file at `relative_path`, unless the agent reads the same content in its slot.

    The slot lacks untracked and uncommitted settings, and an attempt can edit it. A query ignores its files.
    """
    if not invocation.checkout_directory:
        return None
    path = invocation.checkout_directory / relative_path
    if not os.path.isfile(path):
        return None
    with suppress(OSError):
        if not invocation.schema and filecmp.cmp(path, invocation.directory / relative_path, shallow=False):
            return None
    return path


def read_checkout_settings(invocation: AgentInvocation, relative_path: str) -> dict[str, Any]:
    """Return the settings in the file from `find_checkout_file`, or {} if it is missing or unusable."""
    path = find_checkout_file(invocation, relative_path)
    return (read_settings(path) if path else None) or {}


def get_setting(settings: Mapping[str, Any] | None, dotted_key: str) -> Any:
    """Return the value at `dotted_key`, such as "mcp.allowed", or None."""
    value: Any = settings
    for key in dotted_key.split("."):
        value = value.get(key) if isinstance(value, Mapping) else None
    return value


def merge_settings(base: Any, override: Any) -> Any:
    """Merge objects recursively and concatenate lists, so that no deny list is lost. Else use `override`."""
    if isinstance(base, dict) and isinstance(override, dict):
        return base | {key: merge_settings(base.get(key), value) for key, value in override.items()}
    if isinstance(base, list) and isinstance(override, list):
        return base + [item for item in override if item not in base]
    return override
