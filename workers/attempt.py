"""Runs an agent in a slot, either as an attempt at a task or as a read-only query about a revision."""

from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import anyio

from loomwork.workers.agents.base import (
    OUTPUT_FILE,
    PROMPT_FILE,
    ActionCallback,
    AgentExitStatus,
    AgentInvocation,
    AgentResult,
    AgentSession,
    ToolEndpoint,
)
from loomwork.workers.agents.registry import AgentRegistry
from loomwork.workers.base.serialization import alias
from loomwork.workers.git.models import Revision
from loomwork.workers.pool.leftovers import LEFTOVERS_DIRECTORY
from loomwork.workers.pool.pool import WorktreePool, WorktreeRole
from loomwork.workers.pool.snapshots import PendingSnapshot, SnapshotResult, save_snapshot
from loomwork.workers.pool.worktree import Worktree
from loomwork.workers.processes.runner import ProcessTimeouts

_MAX_VARIABLE_CHARACTERS = 30_000  # on Linux, exec fails if an environment variable exceeds 128 kB


@dataclass(frozen=True)
class AgentRequest:
    agent: str
    agent_registry: AgentRegistry = field(metadata=alias("roster"))
    prompt: str
    variables: Mapping[str, str]
    timeouts: ProcessTimeouts
    budget_usd: float | None
    directory: Path = field(metadata=alias("folder"))  # receives PROMPT_FILE and OUTPUT_FILE
    resume: AgentSession | None = None
    has_port: bool = True  # whether the agent gets the slot's first port as $PORT


@dataclass(frozen=True)
class AttemptRequest:
    agent_request: AgentRequest = field(metadata=alias("call"))
    parent: Revision
    start_tree: str  # the parent's tree, plus the changes of any earlier attempt
    ref: str


@dataclass(frozen=True)
class AttemptResult:
    agent_result: AgentResult = field(metadata=alias("reply"))
    snapshot_result: SnapshotResult = field(metadata=alias("saved"))


# Takes the slot's path. Provides a tool endpoint, valid while the agent runs, and a briefing for the prompt.
type ToolProvisioner = Callable[[Path], AbstractAsyncContextManager[tuple[ToolEndpoint, str]]]


async def run_attempt(
    pool: WorktreePool, request: AttemptRequest, provision_tools: ToolProvisioner, on_action: ActionCallback
) -> AttemptResult:
    """Run the agent and save its work under `request.ref`, even on failure or cancellation."""
    parent, output_directory = request.parent, request.agent_request.directory
    pending_snapshot = PendingSnapshot(
        request.ref,
        parent.commit,
        parent.tree,
        request.start_tree,
        leftovers_directory=str(output_directory / LEFTOVERS_DIRECTORY),
        message=f"Snapshot {output_directory.name}",
    )
    async with pool.lease_worktree(WorktreeRole.SLOT) as slot:
        # A setup failure is ignored: an earlier attempt may have caused it, and the agent can fix it.
        await pool.prepare_worktree(slot, parent.commit, request.start_tree, output_directory / "setup.log")
        pending_snapshot.write_marker(slot)
        try:
            async with provision_tools(slot.path) as (tool_endpoint, briefing):
                agent_request = replace(request.agent_request, prompt=request.agent_request.prompt + briefing)
                result = await _invoke_agent(
                    pool, slot, agent_request, tool_endpoint=tool_endpoint, on_action=on_action
                )
        finally:
            with anyio.CancelScope(shield=True):
                snapshot_result = await anyio.to_thread.run_sync(save_snapshot, slot, pending_snapshot)
    if result.exit_status is AgentExitStatus.UNAVAILABLE and _has_command_made_changes(
        request, snapshot_result
    ):
        result = replace(result, exit_status=AgentExitStatus.FAILED)
    return AttemptResult(result, snapshot_result)


async def run_query(
    pool: WorktreePool,
    request: AgentRequest,
    revision: Revision,
    schema: Mapping[str, Any],
    on_action: ActionCallback,
) -> AgentResult:
    """Run the agent on `revision` for an answer that matches `schema`. File changes are discarded."""
    async with pool.lease_worktree(WorktreeRole.SLOT) as slot:
        await pool.prepare_worktree(slot, revision.commit, revision.tree, request.directory / "setup.log")
        result = await _invoke_agent(pool, slot, request, schema, on_action=on_action)
        slot.index.invalidate()
    return result


async def _invoke_agent(
    pool: WorktreePool,
    slot: Worktree,
    request: AgentRequest,
    schema: Mapping[str, Any] | None = None,
    tool_endpoint: ToolEndpoint | None = None,
    on_action: ActionCallback = AgentInvocation.on_action,
) -> AgentResult:
    prompt_path = request.directory / PROMPT_FILE

    def prepare_invocation() -> dict[str, str]:
        request.directory.mkdir(parents=True, exist_ok=True)
        prompt_path.write_text(pool.runner.secrets.redact_text(request.prompt), encoding="utf-8")
        return slot.build_environment(has_port=request.has_port) | {
            name: value.replace("\0", "")[:_MAX_VARIABLE_CHARACTERS]
            for name, value in request.variables.items()
        }

    environment = await anyio.to_thread.run_sync(prepare_invocation)
    sandbox = await anyio.to_thread.run_sync(pool.build_sandbox_policy, slot)
    # Verify would see an agent's edit to a path dependency, which no snapshot contains.
    sandbox = sandbox.with_paths(read_only=slot.dependency_paths.difference(sandbox.writable_paths))
    environment |= tool_endpoint.variables if tool_endpoint else {}
    log_path = request.directory / OUTPUT_FILE
    invocation = AgentInvocation(
        directory=slot.path,
        environment=environment,
        # Evidence and briefings come from redacted storage.
        prompt=pool.runner.secrets.restore_words(request.prompt),
        log_path=log_path,
        timeouts=request.timeouts,
        budget_usd=request.budget_usd,
        schema=schema,
        tool_endpoint=tool_endpoint,
        on_action=on_action,
        resume=request.resume,
        sandbox=sandbox,
        checkout_directory=pool.repository.root,
    )
    result = await request.agent_registry.get_agent(request.agent).run(invocation, pool.runner)
    on_action("", result.usage)  # the caller may be cancelled or fail before it receives the result
    return result


def _has_command_made_changes(request: AttemptRequest, snapshot_result: SnapshotResult) -> bool:
    """Return whether a command agent changed files. If so, exit code 127 came from a line in its script."""
    return (
        not request.agent_request.agent_registry.get_agent(request.agent_request.agent).is_model
        and snapshot_result.snapshot.work.tree != request.start_tree
    )
