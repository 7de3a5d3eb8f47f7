"""Adds a matching skill to each attempt's briefing, and records whether the attempt then succeeded."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from anyio.to_thread import run_sync

from loomwork.graders.gate.verdicts import RejectionKind
from loomwork.memory.skills.briefing import build_skill_briefing, record_skill_verdict
from loomwork.orchestrator.journal.events import CandidateRejected, JournalEntry, TaskChanged, TaskStatus
from loomwork.orchestrator.supervisor.jobs import AttemptSpec

_REJECTIONS_UNRELATED_TO_SKILL = (RejectionKind.CONFLICT, RejectionKind.SUPERSEDED, RejectionKind.UNREVIEWED)


class SkillTracker:
    def __init__(self, repository_root: Path) -> None:
        self._repository_root = repository_root
        self._skill_run_ids: dict[str, dict[int, str]] = {}  # by task id, then attempt number

    async def build_briefing(self, attempt_spec: AttemptSpec) -> str:
        """Return the prompt section with the task's skill, or "" if no skill matches."""
        task = attempt_spec.task
        task_text = f"{task.title}\n{task.details}"
        skill = await run_sync(
            partial(build_skill_briefing, self._repository_root, task_text, agent=attempt_spec.agent)
        )
        if not skill:
            return ""
        self._skill_run_ids.setdefault(task.id, {})[attempt_spec.attempt] = skill.run_id
        return f"\n# A skill for this task: {skill.name}\n\n{skill.text.strip()}\n"

    async def handle_entries(self, entries: Sequence[JournalEntry]) -> None:
        for entry in entries:
            match entry.event:
                case CandidateRejected(task_id, attempt, rejection_kind, reason):
                    run_id = self._skill_run_ids.get(task_id, {}).pop(attempt, None)
                    if run_id and rejection_kind not in _REJECTIONS_UNRELATED_TO_SKILL:
                        await run_sync(partial(record_skill_verdict, run_id, passed=False, note=reason))
                case TaskChanged(task_id, TaskStatus.DONE):
                    if run_ids := self._skill_run_ids.pop(task_id, None):
                        await run_sync(partial(record_skill_verdict, run_ids[max(run_ids)], passed=True))
                case TaskChanged(task_id, TaskStatus.FAILED):
                    self._skill_run_ids.pop(task_id, None)
