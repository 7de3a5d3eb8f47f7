"""The progress messages that describe a run's startup, its base and its rejected candidates."""

import json

import pytest

from loomwork.graders.gate.verdicts import RejectionKind
from loomwork.orchestrator.journal import events
from loomwork.orchestrator.journal.queries import TaskRecord
from loomwork.orchestrator.reports.formatting import ProgressFormatter, format_event_message
from loomwork.orchestrator.reports.progress_log import JsonProgressLog, TextProgressLog
from loomwork.orchestrator.reports.run_view import RunView
from loomwork.orchestrator.reports.summary import format_goal_summary, format_task_lines
from loomwork.orchestrator.reports.terminal import render_frame
from loomwork.orchestrator.run.goal_report import GoalReport
from loomwork.workers.agents.base import AgentExitStatus
from tests.support.harness import build_checklist

COMMIT = "1234567" + "0" * 33
RUN_STARTED = events.RunStarted("goal.md", "The goal", "loomwork/goal", worker_count=4, lane_count=4)
TASK_ADDED = events.TaskAdded("a", position=0, title="Task a", after=())
BASE_CHECK_STARTED = events.CheckStarted(1, task=None, commit=COMMIT, command="true")
BASE_EVENTS = [
    BASE_CHECK_STARTED,
    events.CheckEnded(1, task=None, is_passing=True),
    events.BaseGraded(COMMIT, True, "passes", ()),
]
ATTEMPT_STARTED = events.AttemptStarted("a", 1, "agent", "ref", "directory", ())
STARTUP_PHASES = [
    ([], "Preparing the run"),
    ([RUN_STARTED], "Running setup and grading the base"),
    ([RUN_STARTED, TASK_ADDED, BASE_CHECK_STARTED], "Running setup and grading the base"),
    ([RUN_STARTED, *BASE_EVENTS], "Planning the tasks"),
]


def build_run_view(run_events):
    run_view = RunView()
    for event in run_events:
        run_view.apply_entry(events.JournalEntry(run=1, time=1.0, event=event))
    return run_view


def capture_heartbeat(run_events, capsys):
    JsonProgressLog(build_run_view(run_events)).refresh_output()
    return json.loads(capsys.readouterr().err)["message"]


@pytest.mark.parametrize(("run_events", "expected"), STARTUP_PHASES)
def test_heartbeat_names_startup_phase_instead_of_counts(run_events, expected, capsys):
    assert capture_heartbeat(run_events, capsys) == expected


@pytest.mark.parametrize(("run_events", "expected"), STARTUP_PHASES)
def test_live_view_names_startup_phase_instead_of_counts(run_events, expected):
    lines = render_frame(build_run_view(run_events), now=1.0, width=80, height=24)
    assert [line.plain for line in lines[2:]] == [expected]


def test_heartbeat_omits_zero_counts_after_startup(capsys):
    run_events = [RUN_STARTED, TASK_ADDED, *BASE_EVENTS]
    assert capture_heartbeat(run_events, capsys) == "0 of 1 done"
    assert capture_heartbeat([*run_events, ATTEMPT_STARTED], capsys) == "1 running, 0 of 1 done"


def test_failing_base_is_reported():
    event = events.BaseGraded(COMMIT, False, "failed in test_add", ("test_add",))
    expected = "On 1234567, verify failed in test_add; the run starts from a failing base"
    assert format_event_message(event) == expected


def test_each_rejection_kind_has_its_own_message():
    messages = {
        format_event_message(events.CandidateRejected("a", 1, kind, "reason", "")) for kind in RejectionKind
    }
    assert len(messages) == len(RejectionKind)


def test_rejection_without_attempt_names_its_kind():
    event = events.CandidateRejected("a", 0, RejectionKind.CHECK_FAILED, "verify exited with 1", "")
    assert format_event_message(event) == "the candidate failed a check: verify exited with 1"


@pytest.mark.parametrize(
    ("final_reason", "expected"), [("it removes test_a", "blocked"), ("no attempts", "blocked: no attempts")]
)
def test_text_log_prints_a_reason_once(final_reason, expected, capsys):
    log = TextProgressLog()
    for event in (
        events.NoticeEvent("Started"),
        events.CandidateRejected("a", 1, RejectionKind.PROTECTED, "it removes test_a", ""),
        events.TaskChanged("a", events.TaskStatus.BLOCKED, None, final_reason, (), ()),
    ):
        log(events.JournalEntry(run=1, time=1.0, event=event))
    output = capsys.readouterr().err
    assert output.count("it removes test_a") == 1 and output.endswith(f" a: {expected}\n")


@pytest.mark.parametrize(
    ("first_event", "wait_kind", "expected"),
    [
        (
            events.AttemptEnded("a", 1, AgentExitStatus.ASKED, COMMIT),
            events.WaitKind.QUESTION,
            ["waits for you in `loomwork inbox` (question): text"],
        ),
        (
            events.CandidateRejected("a", 1, RejectionKind.PROTECTED, "text", ""),
            events.WaitKind.APPROVAL,
            ["attempt 1 changed protected files: text", "waits for you in `loomwork inbox` (approval)"],
        ),
    ],
)
def test_waiting_task_is_reported_in_one_line(first_event, wait_kind, expected):
    run_events = (
        first_event,
        events.InputRequested("a", wait_kind, "text", "", ""),
        events.TaskChanged("a", events.TaskStatus.BLOCKED, None, "text", (), ()),
    )
    assert list(filter(None, map(ProgressFormatter().format_event, run_events))) == expected


def test_review_rejection_quotes_the_findings():
    event = events.CandidateRejected("a", 1, RejectionKind.REVIEW, "the reviewer rejected it", "No\ntest")
    assert format_event_message(event) == "attempt 1 was rejected in review: No test"


def test_answered_query_names_its_role_and_outcome():
    assert format_event_message(events.QueryAnswered("reviewer", "a", True, "")) == "the reviewer approved"


def test_summary_offers_approve_before_an_edit_of_the_goal_file():
    task = TaskRecord("a", "Task a", events.TaskStatus.BLOCKED, (), paths_to_allow=("test_a.py",))
    text = "\n".join(format_task_lines(task, "goal.md"))
    assert text.index("loomwork approve a --goal goal.md") < text.index("- allow: test_a.py")


@pytest.mark.parametrize("waiting_task_count", [0, 1, 2])
def test_summary_names_the_inbox_if_several_tasks_wait(waiting_task_count):
    report = GoalReport("goal.md", "loomwork/goal", False, [], waiting_task_count=waiting_task_count)
    assert ("loomwork inbox" in format_goal_summary(report)) == (waiting_task_count == 2)


def test_merge_conflict_is_reported_as_merge_conflict(harness):
    harness.create_project(build_checklist("a", "b", verify="true"), {"shared.txt": "original\n"})
    # Each agent waits for the other, so that both start from the base.
    agent_script = """
        touch $ARTIFACTS/$LOOMWORK_TASK_ID
        until test -f $ARTIFACTS/a && test -f $ARTIFACTS/b; do sleep 0.05; done
        echo $LOOMWORK_TASK_ID > shared.txt
    """
    result = harness.run_fan(agent_script, "--workers", "2", "--attempts", "1")
    rejection = next(event for event in result.events if event["event"] == "candidate_rejected")
    assert rejection["message"].startswith("attempt 1 has a merge conflict: ")
    details = harness.run_cli("show", rejection["task"], "--attempt", "1").assert_exit_code(0).stdout
    assert "; has a merge conflict\n" in details
