"""Records which lines of the changed Python files run, with sys.monitoring.

Each event is disabled after it has fired once, so the traced code then runs at full speed. sys.settrace and
the tool id of coverage tools stay free.
"""

from __future__ import annotations

import os
import sys

from .child_processes import ChildProcessMonitor
from .line_map import (
    EXECUTABLE,
    EXECUTED,
    LOADED,
    OBSERVED,
    READ,
    UNKNOWN,
    LineMapWriter,
    TracedFile,
    open_line_map,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any

TOOL_ID = 4  # not among the ids that are reserved for debuggers, coverage, profilers and optimizers


class LineTracer:
    def __init__(self, line_map: LineMapWriter) -> None:
        self.files = [file for file in line_map.files if file.path.endswith(".py")]
        self.files_by_name: dict[str, list[TracedFile]] = {}
        for file in self.files:
            self.files_by_name.setdefault(os.path.basename(file.path), []).append(file)
        self.files_by_code_path: dict[str, TracedFile | None] = {}
        self.monitoring: Any = getattr(sys, "monitoring", None)
        self.stat = os.stat  # bound now, because tests replace it

    def start(self) -> None:
        monitoring = self.monitoring
        if not monitoring or monitoring.get_tool(TOOL_ID):
            self.set_file_flags(UNKNOWN)
            return
        self.set_file_flags(OBSERVED)
        use_tool_id = monitoring.use_tool_id
        use_tool_id(TOOL_ID, "loomwork")
        monitoring.register_callback(TOOL_ID, monitoring.events.PY_START, self.record_start)
        monitoring.register_callback(TOOL_ID, monitoring.events.LINE, self.record_line)
        monitoring.set_events(TOOL_ID, monitoring.events.PY_START)

        def release_and_use_tool_id(tool_id: int, name: str) -> None:
            if tool_id == TOOL_ID and monitoring.get_tool(TOOL_ID) == "loomwork":
                self.stop()
            use_tool_id(tool_id, name)

        monitoring.use_tool_id = release_and_use_tool_id

    def stop(self) -> None:
        self.set_file_flags(UNKNOWN)
        self.monitoring.set_events(TOOL_ID, 0)
        for event in (self.monitoring.events.PY_START, self.monitoring.events.LINE):
            self.monitoring.register_callback(TOOL_ID, event, None)
        self.monitoring.free_tool_id(TOOL_ID)

    def set_file_flags(self, flag: int) -> None:
        for file in self.files:
            file.set_file_flag(flag)

    def record_start(self, code: CodeType, _offset: int) -> Any:
        path = code.co_filename
        if path not in self.files_by_code_path:
            self.files_by_code_path[path] = self.find_file(path)
        file = self.files_by_code_path[path]
        if file:
            if code.co_name == "<module>":
                mark_executable_lines(file, code)
                file.set_file_flag(LOADED)
            self.monitoring.set_local_events(TOOL_ID, code, self.monitoring.events.LINE)
        return self.monitoring.DISABLE

    def record_line(self, code: CodeType, line: int) -> Any:
        file = self.files_by_code_path.get(code.co_filename)
        if file:
            file.set_line_flag(line, EXECUTED)
        return self.monitoring.DISABLE

    def record_open(self, path: object) -> None:
        if isinstance(path, str):
            for file in self.files_by_name.get(path.rpartition("/")[2], ()):
                if file.path.endswith(path):
                    file.set_file_flag(READ)

    def find_file(self, code_path: str) -> TracedFile | None:
        for file in self.files_by_name.get(code_path.rpartition("/")[2], ()):
            try:
                code_status, file_status = self.stat(code_path), self.stat(file.path)
            except (OSError, ValueError):  # it may be a copy in an archive
                file.set_file_flag(UNKNOWN)
                continue
            if (code_status.st_dev, code_status.st_ino) == (file_status.st_dev, file_status.st_ino):
                return file
            if code_status.st_size == file_status.st_size:  # it may be an installed copy
                file.set_file_flag(UNKNOWN)
        return None


def mark_executable_lines(file: TracedFile, module_code: CodeType) -> None:
    pending = [module_code]
    while pending:
        code = pending.pop()
        for _, _, line in code.co_lines():
            file.set_line_flag(line or 0, EXECUTABLE)
        pending += (constant for constant in code.co_consts if isinstance(constant, type(code)))


def start_tracing(directory: str) -> None:
    line_map = open_line_map(directory)
    if not line_map:
        return
    if not hasattr(sys, "addaudithook"):
        line_map.record_untraced_process()
        return
    tracer, monitor = LineTracer(line_map), ChildProcessMonitor(line_map)
    handlers_by_event = monitor.get_audit_handlers()
    if tracer.files:
        tracer.start()
        handlers_by_event["open"] = lambda path, *_: tracer.record_open(path)

    def dispatch_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event in handlers_by_event:
            try:
                handlers_by_event[event](*arguments)
            except Exception:  # an exception would abort the audited operation
                line_map.record_untraced_process()

    sys.addaudithook(dispatch_event)
    monitor.start()
