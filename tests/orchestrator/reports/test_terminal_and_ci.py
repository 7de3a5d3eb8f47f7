"""A run's output on a terminal and in CI, and its report files."""

import json
import re
import subprocess
import typing
from xml.etree import ElementTree

from markdown_it import MarkdownIt

from loomwork.orchestrator.journal.events import JournalEvent, get_event_kind
from loomwork.workers.base.serialization import get_serialized_names
from tests.support.harness import WRITE_FILE_SCRIPT, build_checklist, wait_until
from tests.support.paths import PROJECT_ROOT
from tests.support.ui_drivers import PseudoTerminal

HOSTILE_TITLE = "x \x1b]0;title\x07 ::add-mask::a ##[error]b <b>|[c](http://d) @someone"


def test_live_view_fits_80_columns_with_200_tasks_and_respects_no_color(harness):
    titles = "".join(f"- [ ] Task {number} \x1b[31m{'with a long title ' * 9}\n" for number in range(200))
    harness.create_project(f"VERIFY: true\n\n{titles}")
    terminal = PseudoTerminal(
        harness, "fan", "goal.md", "--workers", "8", "--agent", "echo Thinking; sleep 300", NO_COLOR="1"
    )
    wait_until(lambda: terminal.text.count("1 Thinking") == 8)
    assert "0 of 200" in terminal.text and not re.search(
        rb"\x1b\[[\d;]*[39][0-8](;[\d;]*)?m", terminal.raw_output
    )
    terminal.send_interrupt()
    assert (
        terminal.wait() == 130 and "Next: fan goal.md" in terminal.text and not terminal.screen.cursor.hidden
    )


def test_logs_command_follows_output_of_running_task(harness):
    harness.create_project(build_checklist("a", verify="true"))
    run_process = harness.start_fan(
        f"echo first; until test -f $ARTIFACTS/go; do sleep 0.05; done; echo second; {WRITE_FILE_SCRIPT}"
    )
    wait_until(lambda: "attempt_started" in run_process.stderr_path.read_text())
    logs_process = harness.start_cli("logs", "a")
    wait_until(lambda: "first" in logs_process.stdout_path.read_text())
    (harness.artifact_directory / "go").touch()
    assert logs_process.wait().assert_exit_code(0).stdout.split() == ["first", "second"]


def test_each_event_is_a_documented_json_line_when_stderr_is_not_a_terminal(harness):
    harness.create_project(build_checklist("a", verify="true"))
    result = harness.run_fan(WRITE_FILE_SCRIPT).assert_exit_code(0)
    assert len(result.events) == len(result.stderr.splitlines())
    landed_event = next(event for event in result.events if event["event"] == "candidate_landed")
    assert (landed_event["run"], landed_event["task"], landed_event["attempt"], landed_event["commit"]) == (
        1,
        "a",
        1,
        result.tasks["a"]["commit"],
    )
    assert landed_event["duration_seconds"] > 0 and landed_event["tokens"] > 0
    documented_names = set(re.findall(r"`(\w+)`", (PROJECT_ROOT / "docs/ci.md").read_text()))
    assert documented_names >= {key for event in result.events for key in event}
    assert documented_names >= {
        name
        for event_type in typing.get_args(JournalEvent)
        for name in (get_event_kind(event_type), *get_serialized_names(event_type).values())
    }
    assert not harness.run_fan(WRITE_FILE_SCRIPT, "--log-format", "text").events


def test_reports_and_annotations_escape_text_from_agents(harness):
    harness.create_project(f"VERIFY: true\n\n- [ ] Fine\n  - id: fine\n- [ ] {HOSTILE_TITLE}\n  - id: bad\n")
    agent_script = f"""
        test $LOOMWORK_TASK_ID = fine && {WRITE_FILE_SCRIPT} && exit
        printf '::error::e\\nLOOMWORK_BLOCKED: %s' "$LOOMWORK_TASK"
    """
    flags = [
        "--junit",
        harness.artifact_directory / "junit",
        "--report",
        harness.artifact_directory / "report",
        "--log-format",
        "text",
    ]
    flags += ["--on-end", 'cat > "$ARTIFACTS/$LOOMWORK_EXIT_CODE"']
    github_variables = {
        "GITHUB_ACTIONS": "true",
        "GITHUB_STEP_SUMMARY": str(harness.artifact_directory / "summary"),
    }
    result = harness.run_cli(
        "fan", "goal.md", "--agent", agent_script, *flags, **github_variables
    ).assert_exit_code(1)
    output = result.stdout + result.stderr
    workflow_commands = [line for line in output.splitlines() if line.lstrip().startswith("::")]
    assert len(workflow_commands) == 2 and all(
        line.startswith("::error file=goal.md,title=") for line in workflow_commands
    )
    assert "##[" not in output and "\x1b" not in output
    cases = ElementTree.parse(harness.artifact_directory / "junit").findall(".//testcase")
    assert [case.find("failure") is not None for case in cases][:2] == [False, True]
    html = MarkdownIt().enable("table").render(harness.read_artifact("report"))
    assert (
        "<b>" not in html
        and "<a " not in html
        and harness.read_artifact("report").strip() == harness.read_artifact("summary").strip()
    )
    assert json.loads(harness.read_artifact("1"))["met"] is False


def test_example_workflow_passes_actionlint(require_program):
    subprocess.run([require_program("actionlint"), PROJECT_ROOT / "examples/github-workflow.yml"], check=True)
