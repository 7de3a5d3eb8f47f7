"""Restricts a command's write access with bubblewrap. Reads and network access are unrestricted."""

from loomwork.workers.sandbox.bubblewrap import (
    SandboxMode,
    can_nest_sandbox,
    describe_missing_sandbox,
    find_command_process,
    find_sandbox_error,
    require_sandbox,
    select_sandbox_mode,
)
from loomwork.workers.sandbox.policy import SandboxPolicy
from loomwork.workers.sandbox.tool_state import build_cache_variables, list_scratch_directories

__all__ = [
    "SandboxMode",
    "SandboxPolicy",
    "build_cache_variables",
    "can_nest_sandbox",
    "describe_missing_sandbox",
    "find_command_process",
    "find_sandbox_error",
    "list_scratch_directories",
    "require_sandbox",
    "select_sandbox_mode",
]
