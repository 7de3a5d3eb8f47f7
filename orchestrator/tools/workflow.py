"""`loomwork workflow`."""

import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated

from anyio.to_thread import run_sync

from loomwork.orchestrator.context import ToolContext
from loomwork.orchestrator.tools.definition import ToolDefinition, ToolEffect
from loomwork.orchestrator.workflow.edit_guard import EditGuard, GuardMode
from loomwork.orchestrator.workflow.phases import PHASE_GUIDANCE, TaskTier, WorkflowPhase
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.serialization import alias

if TYPE_CHECKING:
    from loomwork.memory.code_graph.models import RelevantFiles
    from loomwork.orchestrator.workflow.overview import ProjectOverview
    from loomwork.orchestrator.workflow.session_context import SessionContext

RequestParameter = Annotated[str, "The user's request"]


@dataclass(frozen=True)
class PhaseGuidance:
    phase: WorkflowPhase
    guidance: str
    next_phase: WorkflowPhase | None


@dataclass(frozen=True)
class ClassifyTaskResult:
    tier: TaskTier
    phases: tuple[WorkflowPhase, ...]
    domains: tuple[str, ...]
    needs_plan_mode: bool = field(metadata=alias("plan_mode"))
    first_step: PhaseGuidance | None


@dataclass(frozen=True)
class TaskContext:
    constraints: tuple[str, ...]
    facts: tuple[str, ...]
    files: tuple[str, ...]
    tests: tuple[str, ...]
    wiki_pages: tuple[str, ...]
    changelog: str | None = None


@dataclass(frozen=True)
class GuardModeResult:
    mode: GuardMode


async def classify_task(context: ToolContext, request: RequestParameter) -> ClassifyTaskResult:
    """Call before editing: returns a task's tier, phases and domains."""
    briefing = await (await context.resources.get_memory()).build_briefing(
        _require_non_empty(request), limit=1
    )
    result = await run_sync(_classify_request, context, request)
    await run_sync(
        lambda: EditGuard(context.project.state_directory).record_classification(
            result.phases, has_relevant_fact=bool(briefing.facts)
        )
    )
    return result


def correct_tier(
    context: ToolContext, request: RequestParameter, tier: Annotated[TaskTier, "The correct tier"]
) -> ClassifyTaskResult:
    """Correct a request's tier. Also affects similar requests, decaying over time."""
    from loomwork.orchestrator.workflow.corrections import TierCorrectionStore
    from loomwork.orchestrator.workflow.sanitization import redact_environment_secrets

    TierCorrectionStore(context.project.state_directory).add_correction(
        redact_environment_secrets(_require_non_empty(request)), tier, time.time()
    )
    return _classify_request(context, request)


def get_phase_guidance(context: ToolContext, phase: Annotated[WorkflowPhase, alias("name")]) -> PhaseGuidance:
    """Get a phase's instructions, and the next phase."""
    return _build_phase_guidance(
        phase, tuple(map(WorkflowPhase, EditGuard(context.project.state_directory).read_state().phases))
    )


async def get_task_context(context: ToolContext, request: RequestParameter) -> TaskContext:
    """Get the constraints, facts, files, tests and wiki pages for a task."""
    briefing = await (await context.resources.get_memory()).build_briefing(_require_non_empty(request))
    relevant_code, pages = await run_sync(
        lambda: (_find_relevant_code(context, request), context.get_wiki().query(request, limit=3).pages)
    )
    other_rules = (rule for rule in briefing.rules + briefing.session_rules if rule not in briefing.facts)
    return TaskContext(
        constraints=tuple(map(str, (*briefing.constraints, *other_rules))),
        facts=tuple(map(str, briefing.facts)),
        files=relevant_code.files if relevant_code else (),
        tests=relevant_code.tests if relevant_code else (),
        wiki_pages=tuple(page.name for page in pages),
        changelog=relevant_code.changelog if relevant_code else None,
    )


async def load_session(
    context: ToolContext, *, has_raised_limits: Annotated[bool, alias("full")] = False
) -> SessionContext:
    """At session start: load the handoff, recent sessions, key facts and false positives."""
    from loomwork.orchestrator.workflow.session_context import load_session_context

    memory = await context.get_memory()
    await run_sync(EditGuard(context.project.state_directory).record_session)
    return await run_sync(
        lambda: load_session_context(memory, context.get_wiki(), has_raised_limits=has_raised_limits)
    )


async def get_project_status(context: ToolContext) -> ProjectOverview:
    """Count the project's files, facts, sessions and tokens, and report problems."""
    from loomwork.orchestrator.workflow.overview import build_overview

    return await run_sync(build_overview, context.project, await context.resources.get_store())


def set_guard_mode(context: ToolContext, mode: GuardMode) -> GuardModeResult:
    """Set how edits before task classification are handled. Only if the user asks."""
    EditGuard(context.project.state_directory).set_mode(mode)
    return GuardModeResult(mode)


def _find_relevant_code(context: ToolContext, request: str) -> RelevantFiles | None:
    graph = context.get_code_graph()
    return graph.find_relevant_files(request, commit=commit) if (commit := graph.get_head_commit()) else None


def _classify_request(context: ToolContext, request: str) -> ClassifyTaskResult:
    from loomwork.orchestrator.workflow import classifier
    from loomwork.orchestrator.workflow.corrections import TierCorrectionStore
    from loomwork.orchestrator.workflow.domains import SOFTWARE_TEAMS
    from loomwork.orchestrator.workflow.teams import DomainTeamRegistry

    teams_by_name = {
        team.name: team
        for team in (*SOFTWARE_TEAMS, *DomainTeamRegistry(context.project).load_teams(allow_stale=True))
    }
    tier = TierCorrectionStore(context.project.state_directory).predict_tier(
        request, classifier.classify_request(request).tier, time.time()
    )
    classification = classifier.classify_request(request, list(teams_by_name.values()), tier=tier)
    first_step = (
        _build_phase_guidance(classification.phases[0], classification.phases)
        if classification.phases
        else None
    )
    return ClassifyTaskResult(
        classification.tier,
        classification.phases,
        classification.domains,
        classification.needs_plan_mode,
        first_step,
    )


def _build_phase_guidance(phase: WorkflowPhase, task_phases: tuple[WorkflowPhase, ...]) -> PhaseGuidance:
    later_phases = list(WorkflowPhase)[list(WorkflowPhase).index(phase) + 1 :]
    return PhaseGuidance(
        phase,
        PHASE_GUIDANCE[phase],
        next((later_phase for later_phase in later_phases if later_phase in task_phases), None),
    )


def _require_non_empty(request: str) -> str:
    if not request.strip():
        raise InvalidRequestError("The request is empty.", next_step="Pass the user's request text.")
    return request


TOOLS = (
    ToolDefinition(
        load_session, ToolEffect.READS, name="load_session", mcp_name="load_session", is_default=True
    ),
    ToolDefinition(
        classify_task, ToolEffect.WRITES, name="classify", mcp_name="classify_task", is_default=True
    ),
    ToolDefinition(
        get_task_context, ToolEffect.READS, name="context", mcp_name="task_context", is_default=True
    ),
    ToolDefinition(get_phase_guidance, ToolEffect.READS, name="phase", is_default=True),
    ToolDefinition(correct_tier, ToolEffect.WRITES, name="correct"),
    ToolDefinition(get_project_status, ToolEffect.READS, name="status"),
    ToolDefinition(set_guard_mode, ToolEffect.WRITES, name="guard"),
)
