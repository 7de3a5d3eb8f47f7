"""Extends line tracing to child processes of the same interpreter, and reports other children as untraced.

A traced child gets two variables, which sitecustomize removes before any of the child's code runs.
"""

from __future__ import annotations

import os
import sys

from .imports import call_after_import
from .line_map import LineMapWriter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

TRACE_VARIABLE = "LOOMWORK_REPORT_TRACE"
HOOK_DIRECTORY = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
SPAWNING_MODULES = ("multiprocessing.popen_spawn_posix", "multiprocessing.popen_forkserver")


def restore_environment() -> str:
    """Remove the variables that the parent added, and return the report directory."""
    user_path = os.environ.pop("PYTHONPATH", "").partition(HOOK_DIRECTORY)[2][1:]
    if user_path:
        os.environ["PYTHONPATH"] = user_path
    return os.environ.pop(TRACE_VARIABLE)


class ChildProcessMonitor:
    def __init__(self, line_map: LineMapWriter) -> None:
        self.line_map = line_map

    def start(self) -> None:
        call_after_import("subprocess", self.wrap_popen)

    def get_audit_handlers(self) -> dict[str, Callable[..., None]]:
        return {
            "subprocess.Popen": lambda _program, arguments, _cwd, environ: self.check_child(
                arguments, environ
            ),
            "os.exec": lambda _program, arguments, environ: self.check_child(arguments, environ),
            "os.posix_spawn": lambda _program, arguments, environ: self.check_child(arguments, environ),
            "os.system": lambda command: self.check_child(["sh", "-c", command], None),
            "_posixsubprocess.fork_exec": self.check_direct_fork,
            "cpython.PyInterpreterState_New": self.line_map.record_untraced_process,
            "import": self.check_import,
        }

    def check_child(self, arguments: Any, environ: Mapping[Any, Any] | None) -> None:
        argv = decode_argv(arguments)
        if argv[1:2] == ["-c"] and argv[0].endswith("sh") and not set(argv[2]) & set(";&|`$(\n"):
            argv = argv[2].split()
        program = os.path.basename(argv[0])
        environ = os.environ if environ is None else environ
        is_hooked = HOOK_DIRECTORY in environ.get("PYTHONPATH", "") and not is_environment_ignored(argv)
        if not (is_hooked or program in self.line_map.inert_programs):
            self.line_map.record_untraced_process()

    def check_direct_fork(self, *_: Any) -> None:
        if sys._getframe(2).f_globals.get("__name__") != "subprocess":
            self.line_map.record_untraced_process()

    def check_import(self, module: str, *_: Any) -> None:
        """Before Python 3.14, multiprocessing starts a process without an audit event."""
        if module in SPAWNING_MODULES:
            self.line_map.record_untraced_process()

    def wrap_popen(self, subprocess: Any) -> None:
        from functools import wraps

        if not hasattr(subprocess, "Popen"):  # a project module with the same name
            return
        initialize = subprocess.Popen.__init__

        @wraps(initialize)
        def initialize_with_tracing(*args: Any, **kwargs: Any) -> None:
            try:
                arguments = args[1] if len(args) > 1 else kwargs["args"]
                if len(args) <= 2 and not (kwargs.get("shell") or kwargs.get("executable")):
                    kwargs.update(self.build_trace_options(arguments, kwargs.get("env")))
            except Exception:  # Popen reports invalid arguments, and check_child an untraced child
                pass
            initialize(*args, **kwargs)

        subprocess.Popen.__init__ = initialize_with_tracing

    def build_trace_options(self, arguments: Any, environ: Mapping[str, str] | None) -> dict[str, Any]:
        if not isinstance(arguments, (list, tuple, str)):  # reading an iterator would consume it
            return {}
        environ, argv = dict(os.environ if environ is None else environ), decode_argv(arguments)
        user_path = environ.get("PYTHONPATH")
        if HOOK_DIRECTORY in (user_path or "") or not all(isinstance(name, str) for name in environ):
            return {}
        if is_environment_ignored(argv) or not is_this_interpreter(argv[0], environ):
            return {}
        environ["PYTHONPATH"] = f"{HOOK_DIRECTORY}:{user_path}" if user_path else HOOK_DIRECTORY
        environ[TRACE_VARIABLE] = self.line_map.directory
        return {"env": environ}


def decode_argv(arguments: Any) -> list[str]:
    is_single_argument = isinstance(arguments, (str, bytes, os.PathLike))
    return [os.fsdecode(argument) for argument in ([arguments] if is_single_argument else arguments)]


def is_environment_ignored(argv: list[str]) -> bool:
    """Whether `argv` starts Python with an option that disables sitecustomize or PYTHONPATH."""
    if "python" not in os.path.basename(argv[0]):
        return False
    for previous, argument in zip(argv, argv[1:]):
        if previous in ("-X", "-W") or argument.startswith(("-X", "-W", "--")):
            continue
        if not argument.startswith("-"):
            break
        if set(argument.partition("c")[0].partition("m")[0]) & set("IES"):
            return True
        if set(argument) & set("cm"):
            break
    return False


def is_this_interpreter(program: str, environ: Mapping[str, str]) -> bool:
    """Whether `program` is the running interpreter, or a script whose first line names it."""
    paths = (
        [program] if "/" in program else [os.path.join(entry, program) for entry in os.get_exec_path(environ)]
    )
    path = next((path for path in paths if os.access(path, os.X_OK)), None)
    if path is None:
        return False
    if os.path.samefile(path, sys.executable):
        return True
    with open(path, "rb") as file:
        first_line = file.readline(1024)
    argv = os.fsdecode(first_line[2:]).split() if first_line.startswith(b"#!") else []
    interpreter = argv[1:] if argv[:1] == ["/usr/bin/env"] else argv
    return (
        len(interpreter) == 1 and "python" in interpreter[0] and is_this_interpreter(interpreter[0], environ)
    )
