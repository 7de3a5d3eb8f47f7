"""Which events leave no lesson."""

from dataclasses import replace

import anyio

from loomwork.graders.gate.verdicts import RejectionKind
from loomwork.memory.lessons import LessonStore
from loomwork.orchestrator.context import open_project_resources
from loomwork.orchestrator.journal.events import (
    CandidateRejected,
    CommandAction,
    CommandApplied,
    InputRequested,
    JournalEntry,
    WaitKind,
)
from loomwork.orchestrator.journal.queries import GoalHistory
from loomwork.orchestrator.run.lessons.recorder import LessonRecorder
from loomwork.orchestrator.run.prompts.task_files import TaskFileFinder

NOTE = CommandApplied("a", CommandAction.RETRY, "1", "Use cents", "")


def test_forwarded_text_refused_commands_and_agent_output_are_not_recorded(harness, monkeypatch):
    monkeypatch.setenv("LOOMWORK_HOME", str(harness.state_directory))
    harness.commit_files({"README": ""})
    ignored_kinds = (RejectionKind.NO_CHANGE, RejectionKind.CONFLICT, RejectionKind.SUPERSEDED)
    events = [
        NOTE,
        replace(NOTE, text="A log from CI", is_forwarded=True),
        replace(NOTE, text="Too late", refusal="the task has landed"),
        *(CandidateRejected("a", 1, kind, "the reason", "the agent's output") for kind in ignored_kinds),
        CandidateRejected("b", 1, RejectionKind.PROTECTED, "it removes test_b", ""),
        InputRequested("b", WaitKind.APPROVAL, "it removes test_b", "", "", attempt=1),
    ]

    async def record_lessons():
        async with open_project_resources(harness.root) as resources:
            store, file_finder = await resources.get_store(), TaskFileFinder(resources, "", set())
            recorder = LessonRecorder(store, resources.project.repository, "goal", GoalHistory(), file_finder)
            await recorder.handle_entries([JournalEntry(1, 0.0, event) for event in events])
            return LessonStore(store).list_lessons()

    assert [lesson.text for lesson in anyio.run(record_lessons, backend="trio")] == ["Use cents"]
