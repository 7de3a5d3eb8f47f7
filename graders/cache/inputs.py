"""Fingerprints what decides a check's result besides the check itself. All methods block."""

import os
import platform
import re
import shlex
import subprocess
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from string import Template

from loomwork import graders, workers
from loomwork.graders.cache import toolchain
from loomwork.graders.cache.signatures import (
    UncomparableInputError,
    compute_digest,
    compute_recursive_digest,
    compute_signature,
)
from loomwork.graders.cache.variables import WORKTREE_VARIABLES, select_variables
from loomwork.graders.checks import Check
from loomwork.workers.base.state_directory import get_state_directory, get_worktree_root
from loomwork.workers.environment.relocation import PathRelocator
from loomwork.workers.git.client import get_clean_environment
from loomwork.workers.pool.lfs import list_lfs_pointers
from loomwork.workers.pool.pool import WorktreePool

_MAX_INSTALLED_FILE_COUNT = 300_000
_MAX_NAMED_FILE_COUNT = 20_000  # lower, since the paths that a command names are compared for every check
# A digest of installed files is reused for this multiple of the time that it took to compute.
_REFRESH_FACTOR = 100
_ABSOLUTE_PATH = re.compile(r"""(?<![\w./*)}\]~-])/[^\s'"`;:,|&<>()]+""")
# A URL with a host, unless it has the worktree's own port, on which only the check itself starts a server.
_SERVICE_URL = re.compile(r"://(?![^\s/]*:\$\{?(?:LOOMWORK_)?PORT\b)[\w\[]")
_CONTENT_SETTING_PREFIXES = ("core.autocrlf", "core.eol", "core.symlinks", "core.attributesfile", "filter.")


@dataclass(frozen=True)
class _Installation:
    interpreters: tuple[str, ...]
    dependency_paths: tuple[str, ...]


class CheckInputs:
    def __init__(self, pool: WorktreePool) -> None:
        self._pool = pool
        self._checkout = pool.repository.root
        self._environ = get_clean_environment()
        self._skipped_directories = tuple(
            map(str, (self._checkout, get_state_directory(), get_worktree_root()))
        )
        self._lock = threading.Lock()
        # The installation digest, or None if it cannot be computed, and its expiry time.
        self._digests_by_installation: dict[_Installation, tuple[str | None, float]] = {}

    def compute_environment_digest(self, check: Check, named_paths: list[str]) -> str:
        """Return a digest of the setup, variables, toolchain and untracked files that `check` runs with."""
        if _SERVICE_URL.search(self._expand_variables(check.command)):
            raise UncomparableInputError("the command contains the URL of a service")
        setup, template = self._pool.setup, self._pool.template
        commands = f"{check.command}\n{setup.command or ''}"
        layout = template.compute_layout(check.revision.tree)
        dependency_paths = set(map(str, template.find_links(layout).values())) - {str(self._checkout)}
        program_directories = toolchain.list_program_directories(
            self._environ, self._checkout, setup.project_directory
        )
        interpreters = toolchain.find_interpreters(program_directories, commands, named_paths)
        return compute_digest(
            (
                (setup.command, setup.sandbox.mode, setup.project_directory, str(self._checkout)),
                select_variables(self._environ, commands),
                self._list_named_refs(commands),
                [(self._checkout / path / ".git").exists() for path in sorted(layout.commits_by_submodule)],
                self._get_installation_digest(
                    _Installation(tuple(interpreters), tuple(sorted(dependency_paths)))
                ),
            )
        )

    def list_named_paths(self, command: str) -> list[str]:
        """Return the absolute paths in `command`, also after a variable or `~`, and each variable's file."""
        try:
            words = shlex.split(command)
        except ValueError:  # such as an apostrophe in a comment
            words = command.split()
        values = (str(value) for _, value in select_variables(self._environ, command))
        paths = {value for value in values if os.path.isabs(value) and os.path.isfile(value)}
        for word in words:
            text = self._expand_variables(re.sub(r"(?<![^\s=<>])~/", "$HOME/", word))
            paths.update(_ABSOLUTE_PATH.findall(text))
            if os.path.isabs(path := text.rstrip(";")) and os.path.exists(path):  # it may contain spaces
                paths.add(path)
        # A glob depends on the directory that it lists.
        return sorted(
            path for path in {re.sub(r"/[^/]*[*?].*", "", path) for path in paths} if path.strip("/")
        )

    def compute_named_digests(self, paths: list[str]) -> list[str]:
        return [
            compute_recursive_digest(path, _MAX_NAMED_FILE_COUNT, self._skipped_directories) for path in paths
        ]

    def _expand_variables(self, text: str) -> str:
        variables = {name: value for name, value in self._environ.items() if name not in WORKTREE_VARIABLES}
        return Template(text).safe_substitute(variables)

    def _list_named_refs(self, commands: str) -> list[str]:
        """Return the refs that `commands` names, as in `git diff origin/main`, with their commits."""
        words = set(re.split(r"\.{2,3}|[^\w./-]+", self._expand_variables(commands)))
        lines = self._pool.template.settings.packed_refs.splitlines()
        return [line for line in lines if words & {line.split()[1], line.split("/", 2)[2]}]

    def _get_installation_digest(self, installation: _Installation) -> str:
        with self._lock:
            digest, expiry_time = self._digests_by_installation.get(installation, (None, 0.0))
            if (start_time := time.monotonic()) >= expiry_time:
                digest = None  # the errors are the most expensive outcomes, so they are remembered too
                with suppress(UncomparableInputError, subprocess.TimeoutExpired):
                    digest = self._compute_installation_digest(installation)
                lifetime_seconds = _REFRESH_FACTOR * (time.monotonic() - start_time)
                self._digests_by_installation[installation] = digest, start_time + lifetime_seconds
        if digest is None:
            raise UncomparableInputError("there are too many installed files, or Python does not respond")
        return digest

    def _compute_installation_digest(self, installation: _Installation) -> str:
        environ, checkout, template = self._environ, self._checkout, self._pool.template
        project_directory, settings = self._pool.setup.project_directory, template.settings
        program_directories = toolchain.list_program_directories(environ, checkout, project_directory)
        project = checkout / project_directory
        library_paths = list(toolchain.list_library_paths(environ))
        for interpreter in installation.interpreters:
            library_paths += toolchain.list_python_paths(
                interpreter, environ, project if project.is_dir() else checkout
            )
        # A worktree imports the checkout's own code from its tree, which the key already contains.
        relocate = PathRelocator(checkout, Path(os.devnull))
        roots = {
            *(path for path in library_paths if relocate(path) == path),
            *installation.dependency_paths,
            *(str(checkout / path) for path in template.included_files),
            *graders.__path__,  # the test hooks, and the code that reads their reports
            *workers.__path__,
        }
        state_paths = (
            *toolchain.list_state_paths(environ, program_directories),
            str(self._pool.repository.common_dir / "info" / "attributes"),
        )
        return compute_digest(
            (
                (platform.system(), platform.machine(), os.getuid()),
                toolchain.describe_programs(program_directories),
                [(path, compute_signature(path)) for path in state_paths],
                [
                    (
                        root,
                        compute_recursive_digest(root, _MAX_INSTALLED_FILE_COUNT, self._skipped_directories),
                    )
                    for root in sorted(roots)
                ],
                [entry for entry in settings.entries if entry.key.startswith(_CONTENT_SETTING_PREFIXES)],
                settings.sparse_patterns,
                list_lfs_pointers(self._pool.repository) if settings.lfs_object_directory.is_dir() else None,
            )
        )
