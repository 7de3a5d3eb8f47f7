"""Writes the archive of state that later versions must open: python -m tests.compatibility.write_state"""

import subprocess
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path

from tests.support.harness import WRITE_FILE_SCRIPT, CliHarness, build_checklist

ORIGINAL_OUTPUT = b"".join(b"tests/test_a.py::test_%d PASSED\n" % number for number in range(200))
REVIEW_AGENT_SCRIPT = f"""
    case $LOOMWORK_TASK_ID in
    greet) echo hi > greeting; echo hi > tests/expected;;
    ask) echo draft > draft.txt; echo 'LOOMWORK_QUESTION: Which currency?';;
    *) {WRITE_FILE_SCRIPT};;
    esac
"""
SHORTEN_LIST_SCRIPT = "sed -i.bak 1d items; rm items.bak"


def populate_review_goal(harness):
    """Leave an approval and a question in the inbox, and reject a landed task with a note."""
    goal = build_checklist("keep", "drop", "greet", "ask", verify="cmp greeting tests/expected")
    harness.write_files({"review.md": goal})
    harness.run_fan(REVIEW_AGENT_SCRIPT, goal="review.md").assert_exit_code(1)
    harness.run_cli("reject", "drop", "--note", "Reuse the existing report.").assert_exit_code(0)


def populate_metric_goal(harness):
    goal = "# Shorten the list\n\nVERIFY: true\nMINIMIZE: grep -c . items\nTARGET: 2\n"
    harness.write_files({"metric.md": goal})
    harness.run_orchestrate(SHORTEN_LIST_SCRIPT, "--workers", "1", goal="metric.md").assert_exit_code(0)


def populate_state(harness):
    harness.create_project(
        build_checklist("one", "two", verify="test ! -f two.txt"),
        {
            "cart.py": "def total(): ...\n",
            "greeting": "hello\n",
            "tests/expected": "hello\n",
            "items": "a\nb\nc\n",
        },
    )
    populate_review_goal(harness)
    populate_metric_goal(harness)
    harness.run_fan(WRITE_FILE_SCRIPT, "--attempts", "1").assert_exit_code(1)
    for arguments in (
        ["memory", "save", "The limit is 5 items."],
        ["memory", "save", "The limit is 9 items.", "--evidence", "cart.py#total", "--tags", "cart"],
        ["memory", "save", "I like short names.", "--scope", "global"],
        ["session", "summarize", "Fixed the parser."],
        ["wiki", "ingest", "Billing", "Invoices go out monthly."],
        ["workflow", "guard", "block"],
        ["review", "define-team", "legal", "Licences"],
        ["skill", "save", "greet", "Greet.", "--step", "true", "--verify", "true"],
        ["skill", "publish", "greet", "--version", "1.2.3"],
        ["skill", "execute", "greet"],
        ["clean"],
    ):
        harness.run_cli(*arguments).assert_exit_code(0)
    subprocess.run(
        ["loomwork", "compress"],
        input=ORIGINAL_OUTPUT,
        env=harness.environment,
        check=True,
        capture_output=True,
    )


def filter_archive_entry(entry):
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return None if entry.name.endswith((".sample", ".lock")) else entry


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        populate_state(harness := CliHarness(Path(directory)))
        with tarfile.open(
            Path(__file__).with_name("data") / f"{version('loomwork')}.tar.gz", "x:gz"
        ) as archive:
            for path in (harness.root, harness.state_directory):
                archive.add(path, path.name, filter=filter_archive_entry)
