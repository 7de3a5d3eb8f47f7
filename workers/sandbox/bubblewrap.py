"""Builds `bwrap` command lines, and probes which sandbox modes work on this machine."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from functools import cache
from pathlib import Path

import psutil

from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.files import is_directory, list_ancestors


class SandboxMode(StrEnum):
    OFF = "off"
    DEFAULT = "default"  # everything is writable, except the policy's read-only paths
    STRICT = "strict"  # everything is read-only, except the policy's writable paths


_PROGRAM_NAME = "bwrap"
# No mode has --die-with-parent. It sends SIGKILL when the spawning thread exits, which trio's threads do
# after 10 idle seconds, and it would skip the grace period after SIGTERM. Process tags end the command.
_ARGUMENTS_BY_MODE = {
    # Only the mount table changes: devices, pids, IPC, sockets and root's capabilities are the machine's.
    SandboxMode.DEFAULT: shlex.split("--dev-bind / /"),
    # Without --cap-drop, root could remount the file system as writable.
    SandboxMode.STRICT: shlex.split(
        "--ro-bind / / --dev /dev --proc /proc --unshare-pid --unshare-ipc --cap-drop ALL"
    ),
}
# Through these sockets, a command could ask an unsandboxed service to write on its behalf.
_SERVICE_SOCKET_PATHS = ("/run/user", "/run/dbus", "/run/docker.sock", "/run/podman", "/run/systemd/private")
# `hooks.session_socket` repeats this path, since an import would slow down every hook call.
_HOOK_SOCKET_DIRECTORY = f"/tmp/loomwork-hooks-{os.getuid()}"
# In the command's process group, bwrap would die of the `kill 0` with which a script stops its servers.
# If the program cannot be executed, the shell exits with 126 or 127, whereas bwrap exits with 1.
_EXEC_ARGUMENTS = ("--new-session", "--", "/bin/sh", "-c", 'exec "$@"', "sh")
_NO_OP_ARGV = ("/bin/sh", "-c", ":")


def select_sandbox_mode(setting: bool | None) -> SandboxMode:
    """Return the mode for the `sandbox` setting. Raise if `setting` is True and bubblewrap does not work."""
    if setting:
        require_sandbox()
        return SandboxMode.STRICT
    is_off = setting is False or find_sandbox_error(SandboxMode.DEFAULT)
    return SandboxMode.OFF if is_off else SandboxMode.DEFAULT


def require_sandbox() -> str:
    """Return the path of `bwrap`. Raise `InvalidRequestError` if it cannot create a strict sandbox."""
    if error := find_sandbox_error(SandboxMode.STRICT):
        raise InvalidRequestError(
            f"--sandbox cannot be used: {error.problem}",
            evidence=error.evidence,
            next_step=f"{error.next_step.removesuffix('.')}, or omit --sandbox.",
        )
    return _find_program()


def describe_missing_sandbox() -> str | None:
    """Return the notice for a machine on which the default sandbox does not work, or else None."""
    if not (error := find_sandbox_error(SandboxMode.DEFAULT)):
        return None
    return f"Sandbox: none, so agents can write any of your files; {error.problem} {error.next_step}"


@cache
def find_sandbox_error(mode: SandboxMode) -> InvalidRequestError | None:
    """Return the reason that `mode` does not work on this machine, or None if it works."""
    if sys.platform != "linux":
        return InvalidRequestError(
            "bubblewrap runs only on Linux.", next_step="Run Loomwork in a container or a virtual machine."
        )
    if not _find_program():
        return InvalidRequestError(
            "bubblewrap's `bwrap` is not on PATH.",
            next_step="Install bubblewrap, for example with `apt install bubblewrap`.",
        )
    if (output := _run_probe(build_sandbox_argv(mode, _NO_OP_ARGV))) is not None:
        return InvalidRequestError(
            "bubblewrap cannot create a sandbox on this machine.",
            evidence=output,
            next_step="Allow unprivileged user namespaces.",
        )
    return None


@cache
def can_nest_sandbox() -> bool:
    """Return whether a command in the default sandbox can create a sandbox. AppArmor may forbid that."""
    inner_argv = (_find_program(), "--unshare-user", *_ARGUMENTS_BY_MODE[SandboxMode.DEFAULT], *_NO_OP_ARGV)
    return _run_probe(build_sandbox_argv(SandboxMode.DEFAULT, inner_argv)) is None


def build_sandbox_argv(
    mode: SandboxMode,
    argv: Sequence[str],
    writable_paths: Iterable[Path] = (),
    read_only_paths: Iterable[Path] = (),
) -> tuple[str, ...]:
    """Return `argv` wrapped in `bwrap`. See `_build_mount_arguments` for the precedence of the paths."""
    is_strict = mode is SandboxMode.STRICT
    return (
        _find_program(),
        *_ARGUMENTS_BY_MODE[mode],
        *(_build_service_mask_arguments() if is_strict else ()),
        *_build_mount_arguments(writable_paths, read_only_paths, is_root_writable=not is_strict),
        *_EXEC_ARGUMENTS,
        *argv,
    )


def find_command_process(process: psutil.Process) -> psutil.Process:
    """Return the command that the sandbox `process` runs, or `process` itself if it is not a sandbox.

    The strict mode has a second `bwrap` process, which adopts orphans. The command is its oldest child.
    """
    while process.name() == _PROGRAM_NAME and (children := process.children()):
        process = min(children, key=psutil.Process.create_time)
    return process


def _build_mount_arguments(
    writable_paths: Iterable[Path], read_only_paths: Iterable[Path], *, is_root_writable: bool
) -> Iterator[str]:
    """Yield the mounts under which the longest matching path decides. A path in both lists is read-only.

    A mount that would change nothing is omitted, since `rename` and `link` fail across mounts.
    """
    writability_by_path = dict.fromkeys(_resolve_existing_paths(writable_paths), True)
    writability_by_path |= dict.fromkeys(_resolve_existing_paths(read_only_paths), False)
    for path, is_writable in sorted(writability_by_path.items()):  # an ancestor sorts before its descendants
        ancestors = filter(writability_by_path.__contains__, reversed(list_ancestors(path)))
        if is_writable != writability_by_path.get(next(ancestors, "/"), is_root_writable):
            yield from ("--bind-try" if is_writable else "--ro-bind-try", path, path)


def _resolve_existing_paths(paths: Iterable[Path]) -> Iterator[str]:
    """Skip devices too: a git setting can be /dev/null, which a bind mount would make inaccessible."""
    return (os.path.realpath(path) for path in paths if os.path.isdir(path) or os.path.isfile(path))


def _build_service_mask_arguments() -> Iterator[str]:
    # Any user can create a symlink in /tmp, whose target must not be masked.
    paths = (*filter(os.path.exists, _SERVICE_SOCKET_PATHS), *filter(is_directory, [_HOOK_SOCKET_DIRECTORY]))
    for path in map(os.path.realpath, paths):
        yield from ("--tmpfs", path) if os.path.isdir(path) else ("--ro-bind", os.devnull, path)


@cache
def _find_program() -> str:
    """Return the absolute path of `bwrap`, or an empty string."""
    return os.path.abspath(program) if (program := shutil.which(_PROGRAM_NAME)) else ""


def _run_probe(argv: Sequence[str]) -> str | None:
    """Return the error output if `argv` fails, or None if it succeeds."""
    try:
        probe = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, cwd="/", text=True, errors="replace"
        )
    except OSError as error:
        return str(error)
    return probe.stderr if probe.returncode else None
