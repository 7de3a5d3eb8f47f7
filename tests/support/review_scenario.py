"""A review of a goal's result, which must have the same outcome through every interface.

An interface is an object with `list_inbox()`, which returns `{task id: kind}`, and with `approve_task(task)`,
`answer_task(task, text)`, `reject_task(task, note)` and `retry_task(task, note)`, which are blocking.
"""

from tests.support.harness import build_checklist

EXPECTED_TEXT_CHECK = 'test "$(cat greeting)" = "$(cat tests/expected)"\n'
_AGENT_SCRIPT = """
    cat > "$ARTIFACTS/$LOOMWORK_TASK_ID.$LOOMWORK_ATTEMPT"
    case $LOOMWORK_TASK_ID.$LOOMWORK_ATTEMPT in
        greet.*) echo hi > greeting; echo hi > tests/expected;;
        port.1) echo draft > port.txt; echo "LOOMWORK_QUESTION: Which port?";;
        *) echo "attempt $LOOMWORK_ATTEMPT" >> "$LOOMWORK_TASK_ID.txt";;
    esac
"""


class CliInterface:
    def __init__(self, harness):
        self._harness = harness

    def _run_command(self, *arguments):
        return self._harness.run_cli(*arguments, "--json").assert_exit_code(0).json

    def list_inbox(self):
        return {item["task"]: item["kind"] for item in self._run_command("inbox")["items"]}

    def approve_task(self, task):
        self._run_command("approve", task)

    def answer_task(self, task, text):
        self._run_command("answer", task, text)

    def reject_task(self, task, note):
        self._run_command("reject", task, "--note", note)

    def retry_task(self, task, note):
        self._run_command("retry", task, "--note", note)


class McpInterface:
    def __init__(self, client):
        self._client = client

    def list_inbox(self):
        return {item["task"]: item["kind"] for item in self._client.call_tool("run_inbox")["items"]}

    def approve_task(self, task):
        self._client.call_tool("run_approve", task=task)

    def answer_task(self, task, text):
        self._client.call_tool("run_answer", task=task, text=text)

    def reject_task(self, task, note):
        self._client.call_tool("run_reject", task=task, note=note)

    def retry_task(self, task, note):
        self._client.call_tool("run_retry", task=task, note=note)


def create_greeting_project(harness, *tasks):
    """Create a project in which a change to `greeting` passes only with an edit of its expected value."""
    files = {"greeting": "hello\n", "tests/expected": "hello\n", "check.sh": EXPECTED_TEXT_CHECK}
    harness.create_project(build_checklist(*tasks, verify="sh check.sh"), files)


def run_until_blocked(harness):
    tasks = "unwanted", "rough", "greet", "port", ("deploy", "agent: none", "after: greet")
    create_greeting_project(harness, *tasks)
    result = _run_goal(harness).assert_exit_code(1)
    assert result.states == {
        "unwanted": "done",
        "rough": "done",
        "greet": "blocked",
        "port": "blocked",
        "deploy": "skipped",
    }


def review_and_assert_result(harness, interface):
    """Review the result of `run_until_blocked` through `interface`, run the goal again, and apply it."""
    assert interface.list_inbox() == {"greet": "approval", "port": "question"}
    prompts = set(harness.artifact_directory.iterdir())
    interface.approve_task("greet")
    assert interface.list_inbox() == {"port": "question", "deploy": "manual"}
    interface.approve_task("deploy")
    interface.reject_task("unwanted", "Out of scope")
    assert harness.list_landed_subjects() == ["rough", "greet", "deploy"]
    interface.answer_task("port", "Use 8080")
    interface.retry_task("rough", "Polish it")
    assert interface.list_inbox() == {}
    assert set(harness.artifact_directory.iterdir()) == prompts, "an agent was called"

    result = _run_goal(harness).assert_exit_code(1)
    assert {task: state for task, state in result.states.items() if state != "done"} == {
        "unwanted": "rejected"
    }
    approved_tasks = [task for task in result.tasks.values() if "the user approved it" in task["proofs"]]
    assert {task["id"]: task["proof_level"] for task in approved_tasks} == {
        "greet": "tested",
        "deploy": "reviewed",
    }
    assert {path.name for path in set(harness.artifact_directory.iterdir()) - prompts} == {
        "port.2",
        "rough.2",
    }
    assert "Which port?" in harness.read_artifact("port.2") and "Use 8080" in harness.read_artifact("port.2")
    assert "Polish it" in harness.read_artifact("rough.2")
    assert (
        sorted(harness.list_landed_subjects())
        == sorted(harness.ticked_tasks)
        == ["deploy", "greet", "port", "rough"]
    )
    assert result.json["next_command"] == "loomwork apply goal.md"

    assert harness.run_cli("apply", "--json").assert_exit_code(0).json["unfinished"] == ["unwanted"]
    contents = {path.name: path.read_text() for path in harness.root.glob("*.txt")}
    assert contents == {"rough.txt": "attempt 1\nattempt 2\n", "port.txt": "draft\nattempt 2\n"}
    assert harness.read_file("greeting", "HEAD") == "hi"


def _run_goal(harness):
    return harness.run_fan(_AGENT_SCRIPT, "--attempts", "1", command="loop")
