"""The policy that decides what an agent, a query, setup or verify can write."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from loomwork.workers.processes.runner import ProcessSpec
from loomwork.workers.sandbox.bubblewrap import SandboxMode, build_sandbox_argv
from loomwork.workers.sandbox.tool_state import (
    build_cache_variables,
    build_daemon_variables,
    list_scratch_directories,
    list_tool_paths,
)


@dataclass(frozen=True)
class SandboxPolicy:
    """For each file, the longest matching path decides. A path that is listed as both is read-only.

    Symlinks are resolved, and paths that do not exist when the command starts are skipped.
    """

    mode: SandboxMode = SandboxMode.OFF
    writable_paths: tuple[Path, ...] = ()  # in addition to the command's directory and $TMPDIR
    read_only_paths: tuple[Path, ...] = ()
    exempt_paths: tuple[Path, ...] = ()  # writable in the default mode, but not in the strict mode

    @property
    def is_strict(self) -> bool:
        return self.mode is SandboxMode.STRICT

    def with_paths(
        self, *, writable: Iterable[Path] = (), read_only: Iterable[Path] = (), exempt: Iterable[Path] = ()
    ) -> SandboxPolicy:
        return replace(
            self,
            writable_paths=(*self.writable_paths, *writable),
            read_only_paths=(*self.read_only_paths, *read_only),
            exempt_paths=(*self.exempt_paths, *exempt),
        )

    def wrap_command(self, process_spec: ProcessSpec) -> ProcessSpec:
        """Return a `ProcessSpec` that runs the command of `process_spec` under this policy."""
        if self.mode is SandboxMode.OFF:
            return process_spec
        directory, environment = process_spec.directory, process_spec.environment
        writable_paths, read_only_paths = [directory, *self.writable_paths], list(self.read_only_paths)
        if self.is_strict:
            writable_paths += list_scratch_directories(environment)
            read_only_paths.append(directory / ".git")
            environment = {**environment, **build_cache_variables()}
        else:
            tool_paths = list_tool_paths(directory, environment)
            _create_mount_points(tool_paths, read_only_paths)
            writable_paths += (*self.exempt_paths, *tool_paths)
            environment = {**environment, **build_daemon_variables(environment)}
        argv = build_sandbox_argv(self.mode, process_spec.argv, writable_paths, read_only_paths)
        return replace(process_spec, argv=argv, environment=environment)


def _create_mount_points(directories: Iterable[Path], read_only_paths: Sequence[Path]) -> None:
    """Create the missing `directories` that are inside `read_only_paths`, since the command could not."""
    for directory in directories:
        if not os.path.exists(directory) and any(map(directory.resolve().is_relative_to, read_only_paths)):
            with suppress(OSError):  # the tool reports the error if it needs the directory
                directory.mkdir(mode=0o700, parents=True, exist_ok=True)
