"""Finds the changed files that define a metric: what its command runs, and the tools' configuration."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from loomwork.graders.protection import runner_config
from loomwork.graders.protection.guard import (
    FileContentReader,
    ProtectedFile,
    ProtectionKind,
    find_protected_files,
)
from loomwork.graders.protection.paths import has_entry_point_name, is_possible_check, split_file_name
from loomwork.graders.protection.reachability import CommandReachability
from loomwork.graders.protection.references import ProgramReference, find_command_references
from loomwork.workers.base.files import list_search_directories
from loomwork.workers.base.path_classification import is_source_path, is_test_path

_TASK_RUNNER = "pre-commit"  # for a task runner, the guard protects the configuration of every tool
_IGNORE_FILES = (".gitignore", ".ignore")  # many tools skip the files that these list
_MEASUREMENT_WORD = re.compile(
    r"bench\w*|perf|metrics?|measure|score|eval|evaluate|count|cov|coverage|timing|harness"
)
_BENCHMARK_WORD = re.compile(r"bench(mark)?(e?s)?")
_BENCHMARK_DIRECTORY = re.compile(r"(^|/)(bench(mark)?(e?s)?|perf)/")
_WORKLOAD_WORD = re.compile(r"workloads?|datasets?|inputs?|corpus|samples?|queries|cases")
_BENCHMARK_CODE = re.compile(rb"(?i)benchmark|\bbench\(")


@dataclass(frozen=True)
class HarnessChanges:
    program_paths: tuple[str, ...]  # scripts, benchmarks and their workloads
    config_files: tuple[ProtectedFile, ...]
    script_names: frozenset[str]  # of the scripts that the command runs, changed or not
    is_static_analysis: bool  # the command runs a linter or a type checker


def find_harness_changes(
    changed_paths: Sequence[str],
    command: str,
    read_parent: FileContentReader,
    read_candidate: FileContentReader,
) -> HarnessChanges:
    harness = _MetricHarness(command, changed_paths, cache(read_parent))
    guarded_files = find_protected_files(changed_paths, (command, _TASK_RUNNER), read_parent, read_candidate)
    program_paths = {path for path in changed_paths if harness.is_program(path)}
    program_paths.update(
        file.path
        for file in guarded_files
        if file.kind is ProtectionKind.SCRIPT and file.path not in harness.timed_paths
    )
    # The fixtures in a conftest.py are test code, which verify protects.
    config_files = [
        file
        for file in guarded_files
        if file.kind is ProtectionKind.CONFIG and posixpath.basename(file.path) != "conftest.py"
    ]
    config_files += (
        ProtectedFile(path, ProtectionKind.CONFIG)
        for path in changed_paths
        if posixpath.basename(path) in _IGNORE_FILES
    )
    return HarnessChanges(
        tuple(sorted(program_paths)),
        tuple(file for file in config_files if file.path not in program_paths),
        frozenset(map(posixpath.basename, harness.script_paths)),
        harness.is_static_analysis,
    )


class _MetricHarness:
    def __init__(self, command: str, changed_paths: Sequence[str], read_parent: FileContentReader) -> None:
        self._read_parent = read_parent
        references = find_command_references((command,))
        self._reachability = CommandReachability(references, read_parent)
        self._reachability.resolve_references(
            {directory for path in changed_paths for directory in list_search_directories(path)[1:]}
        )
        self.is_static_analysis = not runner_config.STATIC_ANALYSIS_TOOLS.isdisjoint(
            self._reachability.directories_by_tool
        )
        program_paths = {
            path
            for reference in references
            if isinstance(reference, ProgramReference)
            for path in reference.paths
            if "*" not in path and read_parent(path) is not None
        }
        # In `time ./solver`, the program does not print the value, and is the measured code.
        self.timed_paths = {
            path
            for path in program_paths
            if re.search(rf"\btime\b[^;&|\n]*{re.escape(posixpath.basename(path))}", command)
            and not any(map(_MEASUREMENT_WORD.fullmatch, split_file_name(path)))
        }
        # A program whose output is piped is under test in a verify command, but here it prints the value.
        self.script_paths = {
            path for path in program_paths - self.timed_paths if not has_entry_point_name(path)
        }
        texts = [
            command,
            *((read_parent(path) or b"").decode(errors="replace") for path in self.script_paths),
        ]
        self._measures_coverage = bool(
            re.search(r"\bcov(er(age|profile)?)?\b|\b(c8|nyc)\b", "\n".join(texts))
        )
        self._text = "\n".join([*texts, *self._read_build_files()])

    def is_program(self, path: str) -> bool:
        """Return whether `path` produces the value, as opposed to being the code that is measured."""
        if path in self.script_paths:
            return True
        if self.is_static_analysis:  # a linter only reads benchmarks and tests
            return False
        if _BENCHMARK_DIRECTORY.search(path) and "bench" in self._text.lower():
            return not (self._measures_coverage or path.endswith((".md", ".rst")))
        if (content := self._read_parent(path)) is None:
            return False
        words, is_named = split_file_name(path), self._is_named(path)
        if is_source_path(path) and is_test_path(path):
            is_benchmark = "bench" in self._text.lower() and _BENCHMARK_CODE.search(content)
            return not self._measures_coverage and bool(is_benchmark or path in self._text)
        if is_source_path(path) or path.endswith((".sh", ".bash")):
            # A module that a script imports is usually the measured code, whatever its name.
            pattern = _MEASUREMENT_WORD if self._is_executed(path) else _BENCHMARK_WORD
            return is_named and any(map(pattern.fullmatch, words))
        return is_named and (is_possible_check(path) or any(map(_WORKLOAD_WORD.fullmatch, words)))

    def _is_named(self, path: str) -> bool:
        name = posixpath.basename(path)
        name = posixpath.splitext(name)[0] if is_source_path(path) else name
        return bool(re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", self._text))

    def _is_executed(self, path: str) -> bool:
        name = re.escape(posixpath.basename(path))
        return bool(
            re.search(
                rf"(?:\b(?:python[\d.]*|node|tsx|ruby|perl|(?:ba)?sh) +|(?<!\S)\./)\S*?\b{name}\b", self._text
            )
        )

    def _read_build_files(self) -> list[str]:
        tools = self._reachability.directories_by_tool
        paths = [*self._reachability.script_names_by_manifest]
        paths += (
            posixpath.join(directory, name)
            for tool, name in (("make", "Makefile"), ("just", "justfile"))
            for directory in tools.get(tool, ())
        )
        return [(self._read_parent(path) or b"").decode(errors="replace") for path in paths]
