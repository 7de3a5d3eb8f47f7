"""Adapter that runs a shell command as an agent."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass

import anyio

from loomwork.workers.agents.base import (
    EXIT_STATUS_BY_TIMEOUT,
    NOT_EXECUTABLE_EXIT_CODES,
    AgentExitStatus,
    AgentInvocation,
    AgentResult,
    AgentUsage,
    extract_explanation,
    find_directive,
    find_stop_directive,
    format_action_line,
)
from loomwork.workers.agents.structured_output import MAX_ANSWER_LENGTH, find_last_answer
from loomwork.workers.processes.log import read_tail
from loomwork.workers.processes.runner import ProcessRunner, ProcessSpec, build_shell_argv
from loomwork.workers.sandbox import require_sandbox

_TOKENS_PREFIX = "LOOMWORK_TOKENS:"
_BYTES_PER_TOKEN = 4
_MAX_ACTION_BYTES = 4096
_MAX_EXPLANATION_LINES = 12


@dataclass(frozen=True)
class CommandAgent:
    name: str  # the shell command
    is_sandboxed: bool = False

    is_model = False
    reports_cost = False

    def require_installed(self) -> None:
        if self.is_sandboxed:
            require_sandbox()

    def describe_billing(self, environment: Mapping[str, str]) -> str:
        return "the account that the command uses"

    async def run(self, invocation: AgentInvocation, runner: ProcessRunner) -> AgentResult:
        prompt = invocation.prompt.encode(errors="replace")
        process_spec = ProcessSpec(
            build_shell_argv(self.name),
            invocation.directory,
            invocation.environment,
            invocation.log_path,
            invocation.timeouts,
            prompt,
        )
        partial_line, declared_tokens = b"", 0
        unredacted_tail = bytearray()  # redaction would alter the paths and commands in an answer

        def report_latest_line(chunk: bytes) -> bool:
            if invocation.schema:
                unredacted_tail.extend(chunk)
                del unredacted_tail[:-MAX_ANSWER_LENGTH]
            # Report only complete lines, since the redactor cannot detect a partial secret.
            nonlocal partial_line, declared_tokens
            lines, _, partial_line = (partial_line + chunk).replace(b"\r", b"\n").rpartition(b"\n")
            partial_line = partial_line[:_MAX_ACTION_BYTES]
            recent_output = lines[-_MAX_ACTION_BYTES:].decode(errors="replace")
            declared_tokens = int(_parse_numeric_directive(_TOKENS_PREFIX, recent_output) or declared_tokens)
            if last_line := lines.rstrip().rpartition(b"\n")[2][:_MAX_ACTION_BYTES]:
                action = format_action_line(runner.secrets.redact_bytes(last_line).decode(errors="replace"))
                invocation.on_action(action, AgentUsage(tokens=declared_tokens))
            return False

        def measure_usage() -> AgentUsage:
            estimated_tokens = (len(prompt) + invocation.log_path.stat().st_size) // _BYTES_PER_TOKEN
            return AgentUsage(
                tokens=int(
                    _parse_numeric_directive(_TOKENS_PREFIX, read_tail(invocation.log_path))
                    or declared_tokens
                    or estimated_tokens
                )
            )

        try:
            process_exit = await runner.run(invocation.sandbox.wrap_command(process_spec), report_latest_line)
        except anyio.get_cancelled_exc_class():
            invocation.on_action("", measure_usage())
            raise
        output, usage = read_tail(invocation.log_path), measure_usage()
        explanation = _extract_last_paragraph(output)
        if directive := find_stop_directive(output, invocation.prompt):
            return AgentResult(*directive, usage=usage, explanation=explanation)
        if process_exit.termination_reason in EXIT_STATUS_BY_TIMEOUT:
            status = EXIT_STATUS_BY_TIMEOUT[process_exit.termination_reason]
        elif process_exit.code in NOT_EXECUTABLE_EXIT_CODES:
            status = AgentExitStatus.UNAVAILABLE
        elif process_exit.code == os.EX_TEMPFAIL:
            status = AgentExitStatus.RATE_LIMITED
        else:
            status = AgentExitStatus.FAILED if process_exit.code else AgentExitStatus.FINISHED
        answer = (
            find_last_answer(unredacted_tail.decode(errors="replace"), invocation.schema)
            if invocation.schema
            else None
        )
        return AgentResult(
            status,
            output,
            answer,
            usage,
            _parse_numeric_directive("LOOMWORK_RETRY_AFTER:", output),
            explanation=explanation if status is AgentExitStatus.FINISHED else "",
        )


def _extract_last_paragraph(output: str) -> str:
    """Return a command's final explanation. What precedes its last paragraph is usually a log."""
    paragraphs = re.split(r"\n\s*\n", "\n".join(output.rstrip().splitlines()[-_MAX_EXPLANATION_LINES:]))
    return next(filter(None, map(extract_explanation, reversed(paragraphs))), "")


def _parse_numeric_directive(prefix: str, output: str) -> float | None:
    text = find_directive(prefix, output) or ""
    return float(text) if re.fullmatch(r"\d{1,12}(\.\d*)?", text) else None
