"""Runs all of Loomwork's git commands. Calls block, so async code must run them in a thread."""

import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from loomwork.workers.base.errors import InfrastructureError

# Inherited when Loomwork starts from a git hook or alias. They would redirect git to the user's index.
_REPOSITORY_VARIABLES = frozenset(
    f"GIT_{name}"
    for name in (
        "DIR",
        "WORK_TREE",
        "COMMON_DIR",
        "INDEX_FILE",
        "PREFIX",
        "NAMESPACE",
        "OBJECT_DIRECTORY",
        "ALTERNATE_OBJECT_DIRECTORIES",
        "GLOB_PATHSPECS",
        "ICASE_PATHSPECS",
    )
)

# Override user and agent configuration, so that no hook runs and every file change is detected.
_DEFAULT_OPTIONS = (
    "--no-optional-locks",
    "--no-replace-objects",
    "--literal-pathspecs",
    *(
        argument
        for setting in (
            "core.hooksPath=/dev/null",
            "core.fsmonitor=false",
            "core.ignoreStat=false",
            "core.trustCtime=true",
            "core.checkStat=default",
            "core.splitIndex=false",
            "core.safecrlf=false",
            "core.quotePath=false",
            "submodule.recurse=false",
            "merge.conflictStyle=merge",
            "i18n.commitEncoding=UTF-8",
            "i18n.logOutputEncoding=UTF-8",
            "log.showSignature=false",
            "gc.auto=0",
            "maintenance.auto=false",
        )
        for argument in ("-c", setting)
    ),
)


def get_clean_environment() -> dict[str, str]:
    """Return `os.environ` without the variables that bind git to a specific repository."""
    return {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}


def list_hook_overrides(config_keys: Iterable[str]) -> list[tuple[str, str]]:
    """Return settings that disable the hooks defined in config, which `core.hooksPath` does not affect."""
    hooks = (key.removesuffix(".event") for key in config_keys if re.fullmatch(r"hook\..+\.event", key))
    return [(f"{hook}.enabled", "false") for hook in dict.fromkeys(hooks)]


def is_object_id(name: str) -> bool:
    """Whether `name` is a full SHA-1 or SHA-256 hash, which always names the same content."""
    return bool(re.fullmatch(r"[0-9a-f]{40}(?:[0-9a-f]{24})?", name))


def join_with_nul(items: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(item) + b"\0" for item in items)


class GitCommandError(InfrastructureError):
    def __init__(self, command: str, directory: Path, stderr: str) -> None:
        is_disk_full = "No space left" in stderr or "Out of diskspace" in stderr
        super().__init__(
            f"`git {command}` failed in {directory}.",
            evidence=stderr,
            next_step=("Free some disk space" if is_disk_full else "Fix the cause")
            + ", then run the same command again. No work has been removed.",
        )


@dataclass(frozen=True)
class Git:
    directory: Path
    environment: Mapping[str, str] = field(default_factory=get_clean_environment)
    options: tuple[str, ...] = _DEFAULT_OPTIONS

    def with_directory(self, directory: Path) -> Git:
        return replace(self, directory=directory)

    def with_environment(self, **variables: str) -> Git:
        return replace(self, environment={**self.environment, **variables})

    def with_options(self, *options: str) -> Git:
        return replace(self, options=self.options + options)

    @contextmanager
    def open_temporary_index(self, tree: str) -> Iterator[Git]:
        """Yield a `Git` whose index is a temporary file initialized from `tree`."""
        with tempfile.TemporaryDirectory() as temporary_directory:
            git = self.with_environment(GIT_INDEX_FILE=f"{temporary_directory}/index")
            git.run("read-tree", "--no-sparse-checkout", tree)
            yield git

    def run(
        self,
        *arguments: str,
        stdin: bytes = b"",
        accepted_exit_codes: Collection[int] | None = (0,),
        timeout_seconds: float | None = None,
    ) -> subprocess.CompletedProcess[bytes]:
        """Run git. Raise `GitCommandError` unless the exit code is in `accepted_exit_codes` (None: any)."""
        try:
            process = subprocess.Popen(
                ["git", "-C", self.directory, *self.options, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={**self.environment, "LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0"},
                start_new_session=True,  # Ctrl-C in the terminal must not interrupt a snapshot
            )
        except FileNotFoundError:
            raise InfrastructureError(
                "git is not installed.", next_step="Install git 2.38 or later."
            ) from None
        with process:
            try:
                output = process.communicate(stdin, timeout_seconds)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)  # includes child processes such as ssh
                raise GitCommandError(
                    arguments[0], self.directory, f"Timed out after {timeout_seconds} s."
                ) from None
        result = subprocess.CompletedProcess(process.args, process.returncode, *output)
        if accepted_exit_codes is not None and result.returncode not in accepted_exit_codes:
            raise GitCommandError(arguments[0], self.directory, result.stderr.decode(errors="replace"))
        return result

    def read_output(
        self, *arguments: str, stdin: bytes = b"", accepted_exit_codes: Collection[int] | None = (0,)
    ) -> str:
        return os.fsdecode(
            self.run(*arguments, stdin=stdin, accepted_exit_codes=accepted_exit_codes).stdout
        ).removesuffix("\n")

    def read_fields(
        self, *arguments: str, stdin: bytes = b"", accepted_exit_codes: Collection[int] = (0,)
    ) -> list[str]:
        """Return the NUL-terminated fields that a command with `-z` prints."""
        return os.fsdecode(
            self.run(*arguments, stdin=stdin, accepted_exit_codes=accepted_exit_codes).stdout
        ).split("\0")[:-1]

    def is_successful(self, *arguments: str) -> bool:
        return self.run(*arguments, accepted_exit_codes=None).returncode == 0
