"""Runs a CLI command that kills itself with SIGKILL after a given number of durable steps."""

import itertools
import os
import shutil
import signal
from functools import wraps

from tests.support import cli_process

# A journal write that has only these events changes no state.
_PROGRESS_EVENT_KINDS = {"check_started", "check_ended", "base_graded", "notice"}


def iterate_crashes(harness, *arguments):
    """Kill the command after each of its steps in turn, from the same initial state, and yield each time."""
    directories = harness.root, harness.state_directory
    for directory in directories:
        shutil.copytree(directory, f"{directory}.initial", symlinks=True)
    log_path = harness.directory / "crash.log"
    for step_count in itertools.count(1):
        process = cli_process.forkserver_context.Process(
            target=_run_until_step,
            args=(step_count, list(arguments), harness.root, harness.environment, log_path),
        )
        process.start()
        process.join()
        if process.exitcode != -signal.SIGKILL:
            assert process.exitcode == 0, log_path.read_text()
            return
        yield step_count
        for directory in directories:
            shutil.rmtree(directory)
            shutil.copytree(f"{directory}.initial", directory, symlinks=True)


def _run_until_step(step_count, arguments, directory, environment, log_path):
    from loomwork.orchestrator.goals.goal_file import GoalFile
    from loomwork.orchestrator.inbox.command_inbox import CommandInbox
    from loomwork.orchestrator.run.event_sink import JournalEventSink
    from loomwork.workers.git.repository import Repository

    step_numbers = itertools.count(1)

    def finish_step():
        if next(step_numbers) == step_count:
            os.kill(os.getpid(), signal.SIGKILL)

    def count_calls(owner, name, read_state=lambda: object()):
        method = getattr(owner, name)

        @wraps(method)
        def call_method(*method_arguments):
            previous_state = read_state()
            result = method(*method_arguments)
            if read_state() != previous_state:
                finish_step()
            return result

        setattr(owner, name, call_method)

    publish_entries = JournalEventSink.publish_entries

    async def publish_after_step(sink, entries):
        if not _PROGRESS_EVENT_KINDS.issuperset(entry.event.kind for entry in entries):
            finish_step()
        await publish_entries(sink, entries)

    JournalEventSink.publish_entries = publish_after_step
    count_calls(CommandInbox, "enqueue_command")
    count_calls(CommandInbox, "remove_command")
    count_calls(Repository, "update_refs", lambda: Repository.from_directory(directory).list_refs())
    count_calls(GoalFile, "sync_checkboxes", (directory / "goal.md").read_text)
    cli_process.run_cli(arguments, directory, environment, log_path, log_path)
