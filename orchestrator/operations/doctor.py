"""Read-only diagnostics for the prerequisites of a run."""

import os
import re
import shlex
import shutil
import sqlite3
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from loomwork.memory.database.store import SqliteStore
from loomwork.memory.facts.embedding.model import explain_missing_model, load_model
from loomwork.memory.facts.models import KeywordFallback
from loomwork.memory.project import Project
from loomwork.orchestrator.executors.disk_usage import describe_disk_usage
from loomwork.orchestrator.run.preparation import can_create_virtualenv, detect_missing_commands
from loomwork.orchestrator.settings import DISABLED, Settings, load_settings
from loomwork.workers.agents.adapters.base import NO_LOGIN, AgentPreset
from loomwork.workers.agents.adapters.gemini import PERSONAL_ACCOUNT
from loomwork.workers.agents.adapters.presets import PRESETS
from loomwork.workers.base.errors import InfrastructureError, convert_to_user_error
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.base.serialization import alias
from loomwork.workers.base.state_directory import get_state_directory
from loomwork.workers.environment.scope import PIP_INSTALL_COMMAND
from loomwork.workers.git.client import Git
from loomwork.workers.git.repository import Repository
from loomwork.workers.processes.runner import build_shell_argv
from loomwork.workers.sandbox import SandboxMode, find_sandbox_error, select_sandbox_mode

_MIN_FREE_BYTES = 2**30


@dataclass(frozen=True)
class DiagnosticResult:
    name: str
    is_ok: bool = field(metadata=alias("ok"))
    detail: str
    next_step: str = field(default="", metadata=alias("fix"))

    def __str__(self) -> str:
        return f"{'ok' if self.is_ok else 'PROBLEM':8}{self.name}: {self.detail}" + (
            f"\n{'':8}{self.next_step}" if self.next_step else ""
        )


@dataclass(frozen=True)
class DiagnosticReport:
    is_ok: bool = field(metadata=alias("ok"))
    checks: tuple[DiagnosticResult, ...]


def run_diagnostics(directory: Path) -> DiagnosticReport:
    settings, root = Settings(), directory
    checks_by_name: dict[str, Callable[[], str | KeywordFallback]] = {}

    def check_project() -> str:
        nonlocal settings, root
        repository = Repository.from_directory(directory.resolve()).configure_for_writing({})
        repository.resolve_head()
        root, checks_by_name["store"] = repository.root, partial(_check_store, repository)
        settings = detect_missing_commands(load_settings({}, {}, root), repository, directory)
        checks_by_name.update(
            verify=partial(_check_verify_command, settings, root),
            setup=partial(_check_setup_command, settings, root),
        )
        return str(root / (settings.project_directory or ""))

    # These run first, since `check_project` loads the settings and adds the checks that depend on them.
    initial_results = [
        _run_diagnostic("git", lambda: Git(directory).read_output("version")),
        _run_diagnostic("project", check_project),
    ]
    for name in _list_agents(settings) or [None]:
        checks_by_name[f"agent {name or ''}".strip()] = partial(_check_agent, settings, root, name)
    checks_by_name["sandbox"] = partial(_check_sandbox, settings)
    checks_by_name |= {"memory search": _check_memory_search, "disk": _check_disk_space}
    checks_by_name["worktrees"] = partial(describe_disk_usage, settings, root)
    with ThreadPoolExecutor() as executor:  # some agents take seconds to start
        results = (*initial_results, *executor.map(_run_diagnostic, checks_by_name, checks_by_name.values()))
    return DiagnosticReport(all(result.is_ok for result in results), results)


def _run_diagnostic(name: str, check: Callable[[], str | KeywordFallback]) -> DiagnosticResult:
    redact_text = SecretRedactor(os.environ).redact_text
    try:
        result = check()
        next_step = result.next_step if isinstance(result, KeywordFallback) else ""
        return DiagnosticResult(redact_text(name), True, redact_text(str(result)), next_step)
    except Exception as failure:
        if not (error := convert_to_user_error(failure)):
            raise
        return DiagnosticResult(
            redact_text(name),
            False,
            redact_text(f"{error.problem} {error.evidence}".strip()),
            error.next_step,
        )


def _check_store(repository: Repository) -> str:
    if not (project := Project.find_for_repository(repository)) or not project.database_path.exists():
        return f"not created yet; the database will be in {get_state_directory()}"
    with closing(SqliteStore(project.database_path)) as store, store.begin_read() as connection:
        if (finding := connection.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(finding)
    return str(project.database_path)


def _check_sandbox(settings: Settings) -> str:
    """Report the mode. A missing default sandbox is not a failure, since runs work without it."""
    if settings.sandbox is None and (error := find_sandbox_error(SandboxMode.DEFAULT)):
        return f"{SandboxMode.OFF}; {' '.join(str(error).splitlines())}"
    return select_sandbox_mode(settings.sandbox)


def _check_memory_search() -> str | KeywordFallback:
    """Report the search mode. A missing embedding model is not a failure, since runs work without it."""
    return "by keywords and embeddings" if load_model() else explain_missing_model()


def _check_verify_command(settings: Settings, root: Path) -> str:
    if not settings.verify:
        raise InfrastructureError(
            "No verify command is set, and none could be detected.",
            next_step='Put verify = "CMD" in loomwork.toml, or a VERIFY: line in each goal.',
        )
    return _require_runnable_after_setup(settings.verify, settings, root)


def _check_setup_command(settings: Settings, root: Path) -> str:
    return (
        _require_runnable(settings.setup, root) if settings.setup and settings.setup != DISABLED else DISABLED
    )


def _require_runnable_after_setup(command: str, settings: Settings, root: Path) -> str:
    """Like `_require_runnable`, but skip the check if the setup command may install the program."""
    return command if can_create_virtualenv(settings.setup) else _require_runnable(command, root)


def _require_runnable(command: str, root: Path) -> str:
    """Return `command` if its program exists. Running it could be slow, and would write to the checkout."""
    try:
        tokens = shlex.split(command.removeprefix("("))
    except ValueError as error:
        raise InfrastructureError(
            f"`{command}` cannot be parsed: {error}.", next_step="Correct the command."
        ) from None
    if tokens[:1] == ["cd"] and tokens[2:3] == ["&&"]:
        root, tokens = root / tokens[1], tokens[3:]
    program = next((token.strip("()") for token in tokens if not re.match(r"\w+=", token)), "")
    if program == PIP_INSTALL_COMMAND:  # that command exists only in worktrees
        program = "python3"
    if re.fullmatch(r"[\w./+-]+", program) and not _is_program_available(program, root):
        raise InfrastructureError(
            f"`{command}` needs {program}, which cannot be run.",
            next_step=f"Install {program}, activate its environment, or change the command in loomwork.toml.",
        )
    return command


def _is_program_available(program: str, root: Path) -> bool:
    if "/" in program:
        return shutil.which(root / program) is not None
    # Unlike `shutil.which`, the shell also resolves keywords and built-in commands.
    return not subprocess.run(
        [*build_shell_argv('command -v -- "$0"'), program], capture_output=True
    ).returncode


def _list_agents(settings: Settings) -> list[str | None]:
    installed_presets = (name for name, preset in PRESETS.items() if preset.is_installed())
    worker_agents = (settings.agent, settings.fallback_agent, settings.retry_agent, *settings.rival)
    names = (*installed_presets, *worker_agents, settings.reviewer, settings.planner)
    return [name for name in names if name not in (None, DISABLED)]


def _check_agent(settings: Settings, root: Path, name: str | None) -> str:
    settings.agent_registry.require_installed(name)
    assert name
    agent = settings.agent_registry.get_agent(name)
    billing = agent.describe_billing(os.environ)
    if not isinstance(agent, AgentPreset):
        _require_runnable_after_setup(agent.name, settings, root)
        return f"a command; billing: {billing}"
    version_match = re.search(r"\d+\.\d+[\w.-]*", agent.query_program(os.environ, "--version").stdout)
    description = f"version {version_match[0] if version_match else 'unknown'}; billing: {billing}"
    if billing == NO_LOGIN:
        raise InfrastructureError(
            f"{description}.", next_step=f"Start `{agent.program}` and log in, or set its API key."
        )
    if billing == PERSONAL_ACCOUNT:
        raise InfrastructureError(
            f"{description}.",
            evidence="Google has moved free, AI Pro and AI Ultra accounts to Antigravity CLI (`agy`).",
            next_step="Select an API key with /auth in `gemini`, or use another agent. "
            "With a Gemini Code Assist licence, set GOOGLE_CLOUD_PROJECT.",
        )
    return description


def _check_disk_space() -> str:
    directory = next(
        path for path in (get_state_directory(), *get_state_directory().parents) if path.exists()
    )
    free_bytes = shutil.disk_usage(directory).free
    if not os.access(directory, os.W_OK):
        raise InfrastructureError(
            f"{directory} is not writable.", next_step="Set LOOMWORK_HOME to a writable directory."
        )
    if free_bytes < _MIN_FREE_BYTES:
        raise InfrastructureError(
            f"Only {free_bytes >> 20} MB are free for {get_state_directory()}.",
            next_step="Run `loomwork clean`, free some space, or move LOOMWORK_HOME.",
        )
    return f"{free_bytes >> 30} GB free for {get_state_directory()}"
