"""Writes a wiki page for each cycle of a run."""

from collections.abc import Iterable, Iterator, Sequence

from anyio.to_thread import run_sync

from loomwork.memory.wiki import Wiki
from loomwork.orchestrator.journal import events
from loomwork.orchestrator.journal.events import JournalEntry, TaskStatus
from loomwork.workers.agents.base import AgentUsage
from loomwork.workers.base.errors import LoomworkError
from loomwork.workers.base.text import collapse_whitespace

_MAX_LINE_COUNT = 4000
_MAX_TEXT_LENGTH = 300


class WikiRunLogger:
    def __init__(self, wiki: Wiki, goal_name: str) -> None:
        self.warnings: list[str] = []
        self._wiki = wiki
        self._goal_name = goal_name
        self._cycle = 1
        self._lines: list[str] = []
        self._omitted_line_count = 0
        self._usage = AgentUsage()
        self._is_past_initial_state = False  # the events before the first notice are the restored state

    async def handle_entries(self, entries: Sequence[JournalEntry]) -> None:
        if any(map(_is_cycle_end, entries)):  # only then is a page written, which blocks
            await run_sync(self._record_entries, entries)
        else:
            self._record_entries(entries)

    def record_killed_run(self, entries: Sequence[JournalEntry]) -> None:
        """Write the page of the unfinished cycle, given all `entries` of a run that was killed."""
        end_indexes = [index for index, entry in enumerate(entries) if _is_cycle_end(entry)]
        self._cycle, self._is_past_initial_state = len(end_indexes) + 1, bool(end_indexes)
        self._record_entries(entries[end_indexes[-1] + 1 :] if end_indexes else entries)
        if entries:
            self._write_cycle_page(entries[-1], "the run was killed")

    def _record_entries(self, entries: Iterable[JournalEntry]) -> None:
        for entry in entries:
            match event := entry.event:
                case events.CycleStarted():
                    self._write_cycle_page(entry, f"not met: {event.reason}")
                case events.RunEnded():
                    self._write_cycle_page(entry, "met" if event.is_met else f"not met: {event.reason}")
                case events.UsageRecorded():
                    self._usage += AgentUsage(event.cost_usd, event.token_count)
                case events.NoticeEvent():
                    self._is_past_initial_state = True
                case _ if self._is_past_initial_state and len(self._lines) < _MAX_LINE_COUNT:
                    self._lines += (f"- {line}" for line in _format_event_lines(event))
                case _ if self._is_past_initial_state:
                    self._omitted_line_count += len(list(_format_event_lines(event)))

    def _write_cycle_page(self, last_entry: JournalEntry, outcome: str) -> None:
        title = f"{self._goal_name}, run {last_entry.run}, cycle {self._cycle}"
        usage = self._usage
        summary = f"Outcome: {_format_code_span(outcome)}. {usage.tokens:,} tokens, ${usage.cost_usd:.2f}."
        lines = [summary, "", *self._lines]
        if self._omitted_line_count:
            lines.append(f"- And {self._omitted_line_count:,} more; see `loomwork show`.")
        page_name = f"{title} {int(last_entry.time):x}"  # with the time, since `clean` frees run numbers
        try:
            page = self._wiki.ingest_page(title, "\n".join(lines), name=page_name, is_record=True)
            self._wiki.append_log_entry("cycle", title, body=f"{summary} See [[{page.name}]].")
        except (OSError, LoomworkError) as error:
            self.warnings.append(f"The wiki could not be written, so only the journal has this run: {error}")
        self._cycle += 1
        self._lines, self._omitted_line_count, self._usage = [], 0, AgentUsage()


def _is_cycle_end(entry: JournalEntry) -> bool:
    return isinstance(entry.event, events.CycleStarted | events.RunEnded)


def _format_event_lines(event: events.JournalEvent) -> Iterator[str]:
    match event:
        case events.BaseGraded():
            yield f"Base {event.commit[:10]}: verify {_format_code_span(event.summary)}"
        case events.QueryAnswered():
            answer = {True: "yes", False: "no", None: "no answer"}[event.is_approved]
            subject = f" on {_format_code_span(event.task)}" if event.task else ""
            yield f"The {event.role}{subject}: {answer} {_format_code_span(event.comments)}"
        case events.CandidateRejected():
            reason = _format_code_span(event.reason)
            task = _format_code_span(event.task)
            yield f"{task}, attempt {event.attempt}: {event.rejection_kind}, {reason}"
        case events.CandidateLanded():
            yield f"{_format_code_span(event.task)}, attempt {event.attempt}: landed as {event.commit[:12]}"
        case events.TaskChanged() if event.state is not TaskStatus.OPEN:
            details = "; ".join(event.proofs) or event.reason or ""
            yield f"{_format_code_span(event.task)}: {event.state}, {_format_code_span(details)}"


def _format_code_span(text: str) -> str:
    """Format `text` as inline code, so that no part of it becomes a link or a heading."""
    line = collapse_whitespace(text)[:_MAX_TEXT_LENGTH].replace("`", "'").strip()
    return line and f"`{line}`"
