"""Usage on worker nodes is counted exactly once, also when a node is lost."""

import signal
from contextlib import closing

import pytest

from tests.support.cluster import TemporalCluster
from tests.support.harness import WRITE_FILE_SCRIPT, build_checklist, wait_until

AGENT_SCRIPT = f"""
    if mkdir "$ARTIFACTS/first"; then
        echo "$HOST" > "$ARTIFACTS/node"; echo LOOMWORK_TOKENS: 700; sleep 600
    fi
    {WRITE_FILE_SCRIPT}; echo LOOMWORK_TOKENS: 40
"""


@pytest.fixture
def cluster(harness, require_program):
    harness.create_project(build_checklist("a", verify="true"))
    with closing(TemporalCluster(harness, require_program("temporal"))) as cluster:
        cluster.add_worker_nodes(2)
        yield cluster


def start_run(cluster, **variables):
    """Return the run, and the worker process whose agent has reported 700 tokens."""
    run_process = cluster.harness.start_fan(AGENT_SCRIPT, *cluster.flags, **variables)
    wait_until(lambda: '"action": "LOOMWORK_TOKENS: 700"' in run_process.stderr_path.read_text())
    return run_process, cluster.worker_nodes[int(cluster.harness.read_artifact("node"))].worker


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM])
def test_attempt_on_lost_node_is_counted(cluster, signal_number):
    run_process, worker = start_run(cluster, LOOMWORK_HOST_TIMEOUT="5s")
    worker.send_signal(signal_number)
    assert run_process.wait().assert_exit_code(0).json["tokens"] == 740


def test_attempt_collected_by_next_run_is_counted_once(harness, cluster):
    run_process, worker = start_run(cluster)
    worker.send_signal(signal.SIGSTOP)
    run_process.send_signal(signal.SIGINT)
    first_run = run_process.wait().assert_exit_code(130)
    worker.send_signal(signal.SIGCONT)
    second_run = harness.run_fan(AGENT_SCRIPT, *cluster.flags).assert_exit_code(0)
    events = first_run.events + second_run.events
    assert [event["tokens"] for event in events if event["event"] == "spent"] == [700, 40]


def test_interrupted_reviewer_is_counted(harness, cluster):
    reviewer_command = harness.create_script(
        'echo LOOMWORK_TOKENS: 700; touch "$ARTIFACTS/blocked"; sleep 600'
    )
    run_process = harness.start_fan(
        f"{WRITE_FILE_SCRIPT}; echo LOOMWORK_TOKENS: 40", *cluster.flags, "--reviewer", reviewer_command
    )
    wait_until((harness.artifact_directory / "blocked").exists)
    run_process.send_signal(signal.SIGINT)
    assert run_process.wait().assert_exit_code(130).json["tokens"] == 740
