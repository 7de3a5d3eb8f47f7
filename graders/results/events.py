"""Reads the event files that the hooks write: one file per runner invocation, one JSON array per line.

["start", runner]
["passed" | "failed" | "skipped", absolute file or null, name]
["load_error" | "expected_failure", absolute file or null, name]
["failing", absolute file or null, name]      early notice of a failure that is reported again later
["wrote", absolute path of the runner's own JUnit XML]
["end"]      the runner finished, and ran every test that it collected
["no_run"]   the runner only printed information, such as its version or a list of tests

A name may start with FILE_PLACEHOLDER or MODULE_PLACEHOLDER, because only the reader knows relative paths.
"""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

from loomwork.graders.results.report import CaseOutcome
from loomwork.graders.results.report_builder import CheckReportBuilder

FILE_PLACEHOLDER = "{file}"
MODULE_PLACEHOLDER = "{module}"
_FAILURE_EVENT = re.compile(rb'^\["(?:failed|failing|load_error)", ?(?:null|".*"), ?".*"\]$', re.MULTILINE)


def read_event_files(report_directory: Path, builder: CheckReportBuilder) -> None:
    for path in sorted(report_directory.glob("*.events")):
        lines = path.read_bytes().splitlines()
        if b'["no_run"]' not in lines:
            _parse_run_events(lines, builder)


class FailureReader:
    """Reads failures from the event files while the runners write them. Each byte is read once."""

    def __init__(self, report_directory: Path, worktree: Path) -> None:
        self._report_directory = report_directory
        self._builder = CheckReportBuilder(worktree)
        self._offsets_by_file: dict[Path, int] = {}
        self._reported_names: set[str] = set()

    def read_new_failures(self) -> list[str]:
        """Return the names of the failed tests and load errors that no earlier call returned."""
        names = []
        for path in sorted(self._report_directory.glob("*.events")):
            for line in _FAILURE_EVENT.findall(self._read_new_lines(path)):
                with suppress(ValueError):  # the code under test can write to the file too
                    _, file, name = json.loads(line)
                    names.append(self._builder.normalize_name(_expand_test_name(name, file, self._builder)))
        new_names = [name for name in dict.fromkeys(names) if name not in self._reported_names]
        self._reported_names.update(new_names)
        return new_names

    def _read_new_lines(self, path: Path) -> bytes:
        offset = self._offsets_by_file.get(path, 0)
        with suppress(FileNotFoundError):
            if path.stat().st_size > offset:
                with path.open("rb") as file:
                    file.seek(offset)
                    content = file.read()
                content = content[: content.rfind(b"\n") + 1]
                self._offsets_by_file[path] = offset + len(content)
                return content
        return b""


def get_module_name(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _parse_run_events(lines: list[bytes], builder: CheckReportBuilder) -> None:
    has_ended = False
    for line in lines:
        try:
            event = json.loads(line)
        except ValueError:  # the runner was killed during a write
            has_ended = False
            break
        match event:
            case ["start", str(runner)]:
                builder.runners.add(runner)
            case ["passed" | "failed" | "skipped" as outcome, str() | None as file, str(name)]:
                builder.add_outcome(
                    _expand_test_name(name, file, builder),
                    CaseOutcome(outcome),
                    builder.get_relative_path(file),
                )
            case ["load_error", str() | None as file, str(name)]:
                builder.add_load_error(
                    _expand_test_name(name, file, builder), builder.get_relative_path(file)
                )
            case ["expected_failure", str() | None as file, str(name)]:
                builder.add_expected_failure(_expand_test_name(name, file, builder))
            case ["wrote", str(path)]:
                builder.counted_files.add(os.path.realpath(path))
            case ["end"]:
                has_ended = True
    builder.is_incomplete |= not has_ended


def _expand_test_name(name: str, file: str | None, builder: CheckReportBuilder) -> str:
    path = builder.get_relative_path(file) or os.path.basename(file or "")
    if name.startswith(FILE_PLACEHOLDER):
        return path + name.removeprefix(FILE_PLACEHOLDER)
    if name.startswith(MODULE_PLACEHOLDER):
        return get_module_name(path) + name.removeprefix(MODULE_PLACEHOLDER)
    return name
