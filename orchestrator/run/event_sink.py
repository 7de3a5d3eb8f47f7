"""Writes a run's events to the journal, then publishes them to subscribers."""

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from typing import Protocol

from anyio.to_thread import run_sync

from loomwork.orchestrator.journal.events import JournalEntry, JournalEvent, RunEnded, TaskChanged, TaskStatus
from loomwork.orchestrator.journal.writer import JournalWriter
from loomwork.orchestrator.run.goal_tracker import GoalTracker


class EventSubscriber(Protocol):
    async def handle_entries(self, entries: Sequence[JournalEntry]) -> None:
        """React to `entries`, which are already in the journal. The supervisor waits for this call."""


@dataclass(frozen=True)
class JournalEventSink:
    journal: JournalWriter
    subscribers: Sequence[EventSubscriber]  # called in order

    async def record_events(self, events: Sequence[JournalEvent]) -> None:
        await self.publish_entries(await self.journal.append_events(events))

    async def publish_entries(self, entries: Sequence[JournalEntry]) -> None:
        for subscriber in self.subscribers:
            await subscriber.handle_entries(entries)


@dataclass(frozen=True)
class CallbackSubscriber:
    on_entry: Callable[[JournalEntry], None]

    async def handle_entries(self, entries: Sequence[JournalEntry]) -> None:
        for entry in entries:
            self.on_entry(entry)


class CheckboxSynchronizer:
    """Keeps the ticked checkboxes of the goal and its plans equal to the journal's done tasks."""

    def __init__(self, goal_tracker: GoalTracker, ticked_task_ids: Set[str]) -> None:
        self.unticked_task_ids: Set[str] = set()  # done tasks whose checkbox could not be ticked
        self._goal_tracker = goal_tracker
        self._synchronized_task_ids = set(ticked_task_ids)
        self._done_task_ids: set[str] = set()

    async def handle_entries(self, entries: Sequence[JournalEntry]) -> None:
        for entry in entries:
            match entry.event:
                case TaskChanged(task_id, TaskStatus.DONE):
                    self._done_task_ids.add(task_id)
                case TaskChanged(task_id):
                    self._done_task_ids.discard(task_id)
        # The final write also reverts any tick that was edited during the run.
        if self._done_task_ids != self._synchronized_task_ids or isinstance(entries[-1].event, RunEnded):
            self._synchronized_task_ids = set(self._done_task_ids)
            self.unticked_task_ids = await run_sync(self._goal_tracker.sync_checkboxes, self._done_task_ids)
