"""Run a skill's tests and a procedure's steps."""

import os
import shlex
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from loomwork.compress.text.excerpt import format_excerpt
from loomwork.memory.skills.format.contents import SkillContents, write_skill_directory
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.base.serialization import alias
from loomwork.workers.git.client import get_clean_environment

DEFAULT_TIMEOUT_SECONDS = 600
_MAX_OUTPUT_LENGTH = 3000


@dataclass(frozen=True)
class SkillCommandResult:
    command: str
    has_passed: bool = field(metadata=alias("passed"))
    exit_description: str = field(metadata=alias("ending"))
    output: str

    def __str__(self) -> str:
        return f"$ {self.command}\n{self.output}\n{'' if self.has_passed else self.exit_description}".replace(
            "\n\n", "\n"
        ).strip()


async def run_scripts(
    scripts: Sequence[tuple[str, str]],
    directory: Path,
    extra_environment: Mapping[str, str],
    timeout_seconds: int,
) -> list[SkillCommandResult]:
    """Run `scripts`, which are (display text, shell code) pairs, in order. Stop after the first failure."""
    from loomwork.workers.processes.log import read_tail
    from loomwork.workers.processes.runner import (
        ProcessRunner,
        ProcessSpec,
        ProcessTimeouts,
        build_shell_argv,
    )
    from loomwork.workers.processes.tags import ProcessTag

    if timeout_seconds < 1:
        raise InvalidRequestError(
            f"timeout must be at least 1 second, got {timeout_seconds}.", next_step="Pass a larger timeout."
        )
    environment = {**get_clean_environment(), **extra_environment}
    runner = ProcessRunner(ProcessTag.from_random(), SecretRedactor({**os.environ, **extra_environment}))
    results = []
    with tempfile.TemporaryDirectory() as temporary_directory, runner.start_watchdog():
        log_path = Path(temporary_directory, "log")
        for display_text, script in scripts:
            process_result = await runner.run(
                ProcessSpec(
                    build_shell_argv(script),
                    directory,
                    environment,
                    log_path,
                    ProcessTimeouts(timeout_seconds),
                )
            )
            results.append(
                SkillCommandResult(
                    display_text,
                    process_result.code == 0,
                    str(process_result),
                    format_excerpt(read_tail(log_path), _MAX_OUTPUT_LENGTH),
                )
            )
            if process_result.code != 0:
                break
    return results


def discover_tests(contents: SkillContents) -> tuple[list[str], list[str]]:
    """Return a command for each test in tests/, and the paths of the other files in that directory."""
    commands, non_test_paths = [], []
    for path in (path for path in contents if path.startswith("tests/")):
        name, file = path.rpartition("/")[2], contents[path]
        if name.endswith(".py") and (name.startswith("test_") or name.endswith("_test.py")):
            commands.append(f"pytest -q {shlex.quote(path)}")
        elif path.count("/") == 1 and file.is_executable and file.data.startswith(b"#!"):
            commands.append(shlex.quote(path))
        elif path.count("/") == 1 and name.endswith(".sh"):
            shell = "bash" if b"bash" in file.data.partition(b"\n")[0] else "sh"
            commands.append(f"{shell} -e {shlex.quote(path)}")
        else:
            non_test_paths.append(path)
    return commands, non_test_paths


async def run_tests(name: str, contents: SkillContents, timeout_seconds: int) -> list[SkillCommandResult]:
    """Run the tests in a temporary copy, so that they see only `contents` and cannot modify the skill."""
    if not (commands := discover_tests(contents)[0]):
        return []
    with tempfile.TemporaryDirectory() as temporary_directory:
        write_skill_directory(directory := Path(temporary_directory, name), contents)
        scripts = [(command, command) for command in commands]
        return await run_scripts(scripts, directory, {"SKILL_DIR": str(directory)}, timeout_seconds)
