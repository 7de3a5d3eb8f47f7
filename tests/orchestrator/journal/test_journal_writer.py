import anyio

from loomwork.memory.database.store import open_store
from loomwork.orchestrator.journal.event_reader import read_entries
from loomwork.orchestrator.journal.events import AgentActionReported, CommandAction, CommandApplied
from loomwork.orchestrator.journal.writer import JournalWriter


def test_redaction_changes_free_text_and_keeps_enums(tmp_path):
    events = [CommandApplied("a", CommandAction.RETRY, "1", "note", ""), AgentActionReported("a", 1, "ls", 0)]

    async def write_and_read_entries():
        async with open_store(tmp_path / "loomwork.db") as store:
            journal, entries = await JournalWriter.begin_run(
                store, "goal", str.upper, events, path="goal.md", branch="b", command="fan", settings={}
            )
            return entries, (await read_entries(store, journal.run_id))[0]

    for command_entry, action_entry in anyio.run(write_and_read_entries):
        assert command_entry.event.action is CommandAction.RETRY
        assert (command_entry.event.text, action_entry.event.action) == ("NOTE", "LS")
