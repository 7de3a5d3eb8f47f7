"""The facts that an agent saves stay pending in a session until the outcome of its task is known."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import anyio
from anyio.to_thread import run_sync

from loomwork.graders.gate.verdicts import RejectionKind
from loomwork.memory.database.fact_queries import list_pending_sessions
from loomwork.orchestrator.context import ProjectResources
from loomwork.orchestrator.journal.events import CandidateRejected, JournalEntry, TaskChanged, TaskStatus
from loomwork.orchestrator.run.prompts.worker_prompt import FACT_PREFIX
from loomwork.workers.attempt import AttemptRequest
from loomwork.workers.base.errors import LoomworkError
from loomwork.workers.base.text import collapse_whitespace

_MAX_PRINTED_FACTS = 10  # per attempt


@dataclass(frozen=True)
class FactSessionManager:
    resources: ProjectResources
    goal_name: str
    is_best_of: bool
    warnings: set[str] = field(default_factory=set)

    def get_session_id(self, task_id: str, attempt: int) -> str:
        """Attempts at a task share a session, except under `--best-of`, where losers' facts are rejected."""
        task_session_id = self._get_task_session_id(task_id)
        return f"{task_session_id} {attempt}" if self.is_best_of else task_session_id

    async def save_printed_facts(self, session_id: str, agent_output: str, request: AttemptRequest) -> None:
        """Save the text of each line of `agent_output` that starts with `FACT_PREFIX`, except echoes."""
        if not (texts := _parse_facts(agent_output)):
            return
        from loomwork.memory.facts import MemoryCaller

        with anyio.CancelScope(shield=True):  # the attempt has ended, so its result must be returned
            for text in (await run_sync(self._exclude_echoes, texts, request))[-_MAX_PRINTED_FACTS:]:
                try:
                    memory = (await self.resources.get_memory()).as_caller(MemoryCaller(session=session_id))
                    await run_sync(memory.facts.save_fact, text)
                except LoomworkError as error:
                    self.warnings.add(f"A {FACT_PREFIX} line of {session_id} was not saved. {error.problem}")

    def _exclude_echoes(self, texts: Sequence[str], request: AttemptRequest) -> list[str]:
        """Return the `texts` that come from neither the prompt nor a file of `request.start_tree`."""
        git = self.resources.project.repository.git.with_environment(GIT_NO_LAZY_FETCH="1")
        options = ("-hIF", "--no-color", "--no-line-number", "--no-column")
        matches = git.run("grep", *options, "-e", FACT_PREFIX, request.start_tree, accepted_exit_codes=None)
        file_texts = set(_parse_facts(matches.stdout.decode(errors="replace")))
        # An agent may wrap the lines of its prompt, so any occurrence of the prefix can start a line.
        prompt_parts = collapse_whitespace(request.agent_request.prompt).split(FACT_PREFIX)[1:]
        prompt_texts = [part.lstrip(" *") for part in prompt_parts]
        return [
            text
            for text in texts
            if text not in file_texts and not (text and any(part.startswith(text) for part in prompt_texts))
        ]

    async def handle_entries(self, entries: Sequence[JournalEntry]) -> None:
        try:
            await self._close_sessions(entries)
        except LoomworkError as error:
            self.warnings.add(f"Workers' facts stay unverified until the next run. {error.problem}")

    async def _close_sessions(self, entries: Sequence[JournalEntry]) -> None:
        """Promote the sessions of done tasks, and reject those of tasks and attempts that will not land.

        A restart journals each done task again, so a crash before this call loses no facts.
        """
        superseded_session_ids: set[str] = set()
        final_events: dict[str, TaskChanged] = {}  # by the task's session id
        for entry in entries:
            match event := entry.event:
                case CandidateRejected(task_id, attempt, RejectionKind.SUPERSEDED):
                    superseded_session_ids.add(self.get_session_id(task_id, attempt))
                case TaskChanged(task_id, TaskStatus.DONE | TaskStatus.FAILED | TaskStatus.REJECTED):
                    final_events[self._get_task_session_id(task_id)] = event
        if not (superseded_session_ids or final_events):
            return
        for session_id in await run_sync(list_pending_sessions, await self.resources.get_store()):
            final_event = final_events.get(session_id.partition(" ")[0])  # without a best-of attempt's number
            if session_id in superseded_session_ids or (
                final_event and final_event.state is not TaskStatus.DONE
            ):
                memory = await self.resources.get_memory()
                await memory.reject_session(session_id)
            elif final_event and final_event.commit:
                memory = await self.resources.get_memory()
                await memory.promote_session(session_id, final_event.commit)

    def _get_task_session_id(self, task_id: str) -> str:
        return f"{self.goal_name}/{task_id}"


def _parse_facts(text: str) -> list[str]:
    lines = (collapse_whitespace(line).strip(" *") for line in text.splitlines())
    return [line.removeprefix(FACT_PREFIX).strip(" *") for line in lines if line.startswith(FACT_PREFIX)]
