"""Writes the events of one run; graders/results/events.py describes and reads them."""

from __future__ import annotations

import json
import os

FILE_PLACEHOLDER = "{file}"  # in a test name; the event reader replaces it with the event's file path


class RunEventWriter:
    """An open event file. Until `close`, os.environ is the user's, so nested runners are not hooked."""

    def __init__(self, runner: str) -> None:
        name = f"{os.getpid()}-{os.urandom(6).hex()}.events"
        self.path = os.path.join(os.environ["LOOMWORK_REPORT_DIR"], name)
        # Bound now, because tests replace open, json and the file system with fakes.
        self._file = open(self.path, "ab", buffering=0)  # noqa: SIM115
        self._encode = json.JSONEncoder().encode
        additions = json.loads(os.environ["LOOMWORK_REPORT_ADDED"])
        self._hooked_environ = {
            key: value
            for key, value in os.environ.items()
            if key in additions or key.startswith("LOOMWORK_REPORT_")
        }
        for key, value in self._hooked_environ.items():
            for addition in additions.get(key, [value]):
                value = value.replace(addition, "")
            if value:
                os.environ[key] = value
            else:
                del os.environ[key]
        self._unhooked_environ = {key: os.environ.get(key) for key in self._hooked_environ}
        self.write_event("start", runner)

    @staticmethod
    def is_enabled() -> bool:
        is_inside_unhooked_pytest = os.environ.get("PYTEST_CURRENT_TEST")
        return os.path.isdir(os.environ.get("LOOMWORK_REPORT_DIR", "")) and not is_inside_unhooked_pytest

    def write_event(self, *event: str | None) -> None:
        if not self._file.closed:
            self._file.write(self._encode(event).encode() + b"\n")

    def close(self, *, is_complete: bool) -> None:
        if is_complete:
            self.write_event("end")
        self._file.close()
        for key, hooked_value in self._hooked_environ.items():
            # A value that a test module assigned at import must survive until its tests run.
            if os.environ.get(key) == self._unhooked_environ[key]:
                os.environ[key] = hooked_value
