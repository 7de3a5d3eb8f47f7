"""The commands that a host runs to start Loomwork. Paths are absolute: editors lack the shell's PATH."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from loomwork.workers.base.errors import InfrastructureError
from loomwork.workers.base.state_directory import get_state_directory

HOOK_MODULE = "loomwork.orchestrator.hosts.hook"


def find_executable() -> str:
    directories = [str(Path(sys.executable).parent), *os.get_exec_path()]
    if executable := shutil.which("loomwork", path=os.pathsep.join(directories)):
        return os.path.abspath(executable)
    raise InfrastructureError(
        "The `loomwork` program is not on PATH.", next_step="Add the program's directory to PATH."
    )


def get_launch_environment() -> dict[str, str]:
    """Return LOOMWORK_HOME if the environment selects the state directory: hosts forward few variables."""
    is_overridden = os.environ.get("LOOMWORK_HOME") or os.environ.get("XDG_DATA_HOME")
    return {"LOOMWORK_HOME": str(get_state_directory())} if is_overridden else {}


def prepend_environment(*arguments: str) -> list[str]:
    assignments = [f"{name}={value}" for name, value in get_launch_environment().items()]
    return [*(["env", *assignments] if assignments else []), *arguments]


def build_hook_arguments(host: str) -> list[str]:
    # -E and -P prevent modules in the user's project from shadowing Loomwork's imports.
    return prepend_environment(sys.executable, "-EP", "-m", HOOK_MODULE, host)


def build_hook_command(host: str, event: str) -> str:
    return shlex.join([*build_hook_arguments(host), event])
