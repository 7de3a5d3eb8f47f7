"""Finds the files that a run's tasks are likely to change, and those that they have changed."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from loomwork.memory.code_graph import RelevantFiles
from loomwork.orchestrator.context import ProjectResources
from loomwork.orchestrator.goals.models import Task
from loomwork.workers.git.models import Snapshot
from loomwork.workers.pool.preview import SlotChangeReader


def format_task_text(task: Task) -> str:
    return "\n".join(filter(None, (task.title, task.details, *task.files)))


class TaskFileFinder:
    """Caches each result, which the scheduler and the briefings of all concurrent tasks share."""

    def __init__(self, resources: ProjectResources, goal_text: str, warnings: set[str]) -> None:
        self._resources = resources
        self._goal_text = goal_text
        self._warnings = warnings
        self._lock = anyio.Lock()  # attempts that start together must not repeat each other's queries
        self._rankings_by_text: dict[str, tuple[str, RelevantFiles]] = {}  # with the commit
        self._paths_by_snapshot: dict[Snapshot, list[str]] = {}
        self._slot_reader = SlotChangeReader(resources.project.repository)

    async def find_relevant_files(self, task: Task, commit: str) -> RelevantFiles:
        text = format_task_text(task)
        async with self._lock:
            if text not in self._rankings_by_text or self._rankings_by_text[text][0] != commit:
                self._rankings_by_text[text] = commit, await self._rank_files(text, commit)
            return self._rankings_by_text[text][1]

    async def predict_changes(self, task: Task, commit: str) -> Mapping[str, float]:
        """Return the probability that `task` changes each file. A result for an earlier commit is reused."""
        cached_ranking = self._rankings_by_text.get(format_task_text(task))
        ranking = cached_ranking[1] if cached_ranking else await self.find_relevant_files(task, commit)
        return {**ranking.change_probabilities, **dict.fromkeys(task.files, 1.0)}

    async def list_changed_paths(self, snapshot: Snapshot) -> list[str]:
        if snapshot not in self._paths_by_snapshot:
            repository = self._resources.project.repository
            changes = await run_sync(repository.list_changes, snapshot.parent.tree, snapshot.work.tree)
            self._paths_by_snapshot[snapshot] = [change.path for change in changes]
        return self._paths_by_snapshot[snapshot]

    async def register_slot(self, task_id: str, slot_directory: Path) -> None:
        await run_sync(self._slot_reader.register_slot, task_id, slot_directory)

    async def list_slot_changes(self, task_id: str) -> list[str]:
        """Return the paths that the task's running attempts on this machine have changed so far."""
        if not self._slot_reader.list_slots(task_id):
            return []
        return await run_sync(self._slot_reader.list_changed_paths, task_id)

    async def _rank_files(self, text: str, commit: str) -> RelevantFiles:
        graph = self._resources.get_code_graph(self._resources.project.repository.root)
        try:
            return await run_sync(
                partial(graph.find_relevant_files, text, goal=self._goal_text, commit=commit),
                abandon_on_cancel=True,
            )
        except Exception as error:  # the list is only a hint, so no error of its indexes may stop the run
            self._warnings.add(f"The code graph could not be read, so briefings listed no files: {error}")
            return RelevantFiles((), ())
