"""Reads the tests that a run is restricted to; graders/results/selection.py writes them."""

from __future__ import annotations

import json
import os


class HookSelection:
    def __init__(self, files: list[str], tests: list[str]) -> None:
        self.files = set(files)
        self.tests = set(tests)

    def includes_path(self, path: str) -> bool:
        """Whether `path` is a selected file, or a directory that contains a selected file."""
        path = os.path.realpath(path)
        return path in self.files or any(file.startswith(path + os.sep) for file in self.files)

    def filter_tests(self, locations: list[tuple[str, str]]) -> set[tuple[str, str]]:
        """Return the selected pairs of path and name in `locations`."""
        selected_paths = set(filter(self.includes_path, {path for path, _ in locations}))
        named_tests = {(path, name) for path, name in locations if name in self.tests}
        # A name that contains an absolute path or an address was normalized, so its entire file runs.
        unmatched_paths = selected_paths - {path for path, _ in named_tests}
        return {
            (path, name)
            for path, name in locations
            if path in unmatched_paths or (path in selected_paths and (path, name) in named_tests)
        }


def read_selection() -> HookSelection | None:
    """Call this before RunEventWriter removes the report directory from the environment."""
    try:
        with open(os.path.join(os.environ["LOOMWORK_REPORT_DIR"], "selection.json"), "rb") as file:
            return HookSelection(**json.load(file))
    except FileNotFoundError:
        return None
