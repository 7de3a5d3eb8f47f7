"""Identifies the variables with which a command could act on a forge, or on later steps of a CI job."""

import os
import re
from collections.abc import Mapping

_FORGE_VARIABLE = re.compile(
    r"(?:GITHUB|GH)(?:_ENTERPRISE)?_TOKEN|(?:GITEA|FORGEJO)_TOKEN"
    # A runner applies these files to later steps, which may have a token.
    r"|(?:GITHUB|GITEA|FORGEJO)_(?:ENV|PATH|OUTPUT|STATE|STEP_SUMMARY)"
    # These give access to a job's caches and artifacts, and to its cloud identity.
    r"|ACTIONS_(?:RUNTIME_TOKEN|ID_TOKEN_REQUEST_(?:TOKEN|URL))"
)


def remove_forge_variables(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environ.items() if not _FORGE_VARIABLE.fullmatch(name)}


def mask_initial_environment() -> None:
    """Overwrite the forge variables in the memory that /proc/PID/environ and `ps e` show to other processes.

    `os.environ` and the environment that child processes inherit keep the values. `unsetenv` alone would not
    change that memory, and a non-dumpable process is still readable by root. Call this before threads start.
    """
    for name in filter(_FORGE_VARIABLE.fullmatch, os.environ):
        import ctypes  # most commands have no such variable

        getenv = ctypes.CDLL(None).getenv
        getenv.restype = ctypes.c_void_p
        if address := getenv(name.encode()):
            ctypes.memset(address, ord("*"), len(ctypes.string_at(address)))
            os.unsetenv(name)
            os.putenv(name, os.environ[name])  # stores a copy on the heap
