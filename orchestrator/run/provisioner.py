"""Provides each attempt with its briefing, its memory session and a way to ask the user."""

from collections.abc import Awaitable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from loomwork.orchestrator.context import ProjectResources
from loomwork.orchestrator.executors.base import AttemptContext
from loomwork.orchestrator.run.fact_sessions import FactSessionManager
from loomwork.orchestrator.run.prompts.briefing import BriefingBuilder
from loomwork.orchestrator.run.skill_tracker import SkillTracker
from loomwork.orchestrator.supervisor.jobs import AttemptSpec
from loomwork.workers.agents.base import AgentExitStatus
from loomwork.workers.attempt import AttemptResult


@dataclass(frozen=True)
class AttemptProvisioner:
    resources: ProjectResources
    briefing_builder: BriefingBuilder
    skill_tracker: SkillTracker
    fact_sessions: FactSessionManager

    def create_attempt_context(self, attempt_spec: AttemptSpec) -> AttemptContext:
        task_id = attempt_spec.task.id
        return AttemptContext(
            task_id,
            self.fact_sessions.get_session_id(task_id, attempt_spec.attempt),
            self.resources,
            build_briefing=partial(self._build_briefing, attempt_spec),
        )

    async def _build_briefing(self, attempt_spec: AttemptSpec, slot_directory: Path | None) -> str:
        briefing = await self.briefing_builder.build_task_briefing(
            attempt_spec.task, attempt_spec.parent.commit, slot_directory, attempt_spec
        )
        if self.briefing_builder.max_tokens:  # a limit of 0 disables skills too
            briefing += await self.skill_tracker.build_briefing(attempt_spec)
        return briefing


async def collect_question(context: AttemptContext, attempt: Awaitable[AttemptResult]) -> AttemptResult:
    """Await `attempt`. If its agent called the tool for questions, return that question as its result."""
    questions_by_session = context.resources.questions_by_session
    questions_by_session[context.session_id] = ""
    try:
        result = await attempt
    finally:
        question = questions_by_session.pop(context.session_id, "")
    if not question or result.agent_result.exit_status.is_interruption:
        return result
    return replace(
        result, agent_result=replace(result.agent_result, exit_status=AgentExitStatus.ASKED, message=question)
    )
