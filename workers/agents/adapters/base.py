"""The base class of the built-in agents, which runs one invocation from prompt to result."""

import shutil
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar

import anyio

from loomwork.workers.agents.adapters.event_parser import AgentEventParser
from loomwork.workers.agents.adapters.idle_monitor import IdleMonitor
from loomwork.workers.agents.base import (
    AgentExitStatus,
    AgentInvocation,
    AgentResult,
    AgentSession,
    extract_explanation,
    find_stop_directive,
)
from loomwork.workers.agents.structured_output import parse_trailing_answer
from loomwork.workers.base.errors import InfrastructureError
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.processes.log import read_tail
from loomwork.workers.processes.runner import ProcessExit, ProcessRunner, ProcessSpec, TerminationReason
from loomwork.workers.processes.scratch import create_scratch_directory
from loomwork.workers.sandbox import require_sandbox

NO_LOGIN = "no login found"
_QUERY_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class AgentLaunchSpec:
    argv: Sequence[str]
    variables: Mapping[str, str] = field(default_factory=dict)
    prompt_suffix: str = ""
    directory: Path | None = None  # overrides `AgentInvocation.directory` as the working directory
    prompt_prefix: str = ""


@dataclass(frozen=True)
class AgentPreset(ABC):
    model: str | None = None
    args: tuple[str, ...] = ()
    is_sandboxed: bool = False

    install_hint: ClassVar[str]
    is_model: ClassVar[bool] = True
    reports_cost: ClassVar[bool] = False
    # True only if the agent can also be denied access to the session's previous directories.
    can_resume_in_new_directory: ClassVar[bool] = True

    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def build_launch_spec(self, invocation: AgentInvocation, scratch_directory: Path) -> AgentLaunchSpec:
        """Build the command line. Support files go in `scratch_directory`, which is removed afterwards."""

    @abstractmethod
    def create_event_parser(
        self, invocation: AgentInvocation, secrets: SecretRedactor, scratch_directory: Path
    ) -> AgentEventParser: ...

    @abstractmethod
    def describe_billing(self, environment: Mapping[str, str]) -> str: ...

    def prepare_state_paths(self, invocation: AgentInvocation, scratch_directory: Path) -> list[Path]:
        """Return the session and login paths that are writable in a strict sandbox, but no settings."""
        return []

    def prepare_sandbox(self, invocation: AgentInvocation) -> AbstractContextManager[AgentInvocation]:
        """Provide `invocation` with any sandbox paths that must be reserved while the program runs."""
        return nullcontext(invocation)

    def apply_sandbox(
        self, process_spec: ProcessSpec, invocation: AgentInvocation, scratch_directory: Path
    ) -> ProcessSpec:
        sandbox = invocation.sandbox
        state_paths = self.prepare_state_paths(invocation, scratch_directory) if sandbox.is_strict else ()
        return sandbox.with_paths(writable=state_paths, exempt=[scratch_directory]).wrap_command(process_spec)

    @property
    def program(self) -> str:
        return self.name

    def is_installed(self) -> bool:
        return shutil.which(self.program) is not None

    def require_installed(self) -> None:
        if not self.is_installed():
            raise InfrastructureError(
                f"The agent `{self.program}` is not on PATH.",
                next_step=f"Install `{self.program}`: {self.install_hint}",
            )
        if self.is_sandboxed:
            require_sandbox()

    def query_program(
        self, environment: Mapping[str, str], *arguments: str
    ) -> subprocess.CompletedProcess[str]:
        """Run the program with `arguments`, such as `auth status`. The result's stdout includes stderr."""
        argv = [self.program, *arguments]
        try:
            return subprocess.run(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                cwd="/",
                env=environment,
                text=True,
                errors="replace",
                timeout=_QUERY_TIMEOUT_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            return subprocess.CompletedProcess(argv, 1, str(error))

    async def run(self, invocation: AgentInvocation, runner: ProcessRunner) -> AgentResult:
        if self._can_resume(invocation):
            result = await self._run_once(invocation, runner)
            # A missing or oversized session fails before using any tokens. Only then retry without it.
            has_failed = result.exit_status in (AgentExitStatus.FAILED, AgentExitStatus.REFUSED)
            if not has_failed or result.usage.tokens:
                return result
        return await self._run_once(replace(invocation, resume=None), runner)

    def _can_resume(self, invocation: AgentInvocation) -> bool:
        if invocation.schema or not invocation.resume or invocation.resume.program != self.name:
            return False
        return self.can_resume_in_new_directory or not invocation.previous_directories

    async def _run_once(self, invocation: AgentInvocation, runner: ProcessRunner) -> AgentResult:
        with (
            create_scratch_directory(invocation.log_path.parent) as scratch_directory,
            self.prepare_sandbox(invocation) as invocation,
        ):
            process_spec = await anyio.to_thread.run_sync(self._build_command, invocation, scratch_directory)
            parser = self.create_event_parser(invocation, runner.secrets, scratch_directory)
            try:
                process_exit = await _run_process(process_spec, parser, runner)
                await anyio.to_thread.run_sync(parser.read_session_files)
                status = parser.resolve_exit_status(process_exit)
            except anyio.get_cancelled_exc_class():
                with anyio.CancelScope(shield=True):  # usage before cancellation still counts
                    await anyio.to_thread.run_sync(parser.read_session_files)
                invocation.on_action("Stopped", parser.compute_usage())
                raise
        message = (
            parser.text
            if status is AgentExitStatus.FINISHED
            else parser.error or read_tail(invocation.log_path, 2000)
        )
        answer = (
            (parser.answer or parse_trailing_answer(message, invocation.schema))
            if invocation.schema
            else None
        )
        message = runner.secrets.redact_text(message)
        explanation = extract_explanation(message) if status is AgentExitStatus.FINISHED else ""
        if status is AgentExitStatus.FINISHED:
            status, message = find_stop_directive(message, invocation.prompt) or (status, message)
        usage, session = parser.compute_usage(), None
        if parser.session_id and not invocation.schema:
            directories = (*invocation.previous_directories, str(invocation.directory))
            session = AgentSession(
                self.name, parser.session_id, directories, invocation.previous_usage + usage
            )
        return AgentResult(status, message, answer, usage, parser.retry_after_seconds, session, explanation)

    def _build_command(self, invocation: AgentInvocation, scratch_directory: Path) -> ProcessSpec:
        launch_spec = self.build_launch_spec(invocation, scratch_directory)
        prompt_suffix = launch_spec.prompt_suffix + _format_relocation_notice(invocation)
        prompt = (launch_spec.prompt_prefix + invocation.prompt + prompt_suffix).encode(errors="replace")
        directory = launch_spec.directory or invocation.directory
        environment = {**invocation.environment, **launch_spec.variables, "PWD": str(directory)}
        environment.pop("CLAUDECODE", None)  # Claude Code would detect a nested session
        environment |= build_no_proxy_variables(environment) if invocation.tool_endpoint else {}
        process_spec = ProcessSpec(
            launch_spec.argv, directory, environment, invocation.log_path, invocation.timeouts, prompt
        )
        return self.apply_sandbox(process_spec, invocation, scratch_directory)


async def _run_process(
    process_spec: ProcessSpec, parser: AgentEventParser, runner: ProcessRunner
) -> ProcessExit:
    """Run the agent, with an `IdleMonitor` in place of the runner's idle timeout, which sees only output."""
    idle_monitor = IdleMonitor(lambda: parser.idle_policy)

    def handle_output(chunk: bytes) -> bool:
        idle_monitor.record_activity()
        return parser.feed_chunk(chunk)

    async def wait_until_idle(pid: int) -> TerminationReason:
        await idle_monitor.wait_until_idle(pid)
        parser.ignore_further_events()
        return TerminationReason.STALLED

    process_spec = replace(process_spec, timeouts=replace(process_spec.timeouts, idle_seconds=None))
    return await runner.run(process_spec, handle_output, wait_until_idle)


def build_no_proxy_variables(environment: Mapping[str, str]) -> dict[str, str]:
    excluded_hosts = environment.get("no_proxy") or environment.get("NO_PROXY")
    return dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(filter(None, (excluded_hosts, "127.0.0.1"))))


def resolve_user_directory(
    environment: Mapping[str, str], variable_name: str, default_relative_path: str
) -> Path:
    return Path(
        environment.get(variable_name) or Path(environment.get("HOME") or Path.home(), default_relative_path)
    )


def _format_relocation_notice(invocation: AgentInvocation) -> str:
    if not (previous_directories := invocation.previous_directories):
        return ""
    return (
        f"\nYour working directory is now {invocation.directory}, and your work has moved there. "
        f"Do not read or write {' or '.join(previous_directories)} again: another task uses it.\n"
    )
