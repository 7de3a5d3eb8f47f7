"""Runs on three worker nodes with a real Temporal server, including the failure of each component."""

import json
import signal
import subprocess
from contextlib import closing

import pytest

from tests.support.cluster import TemporalCluster
from tests.support.harness import build_checklist, is_alive, wait_until
from tests.support.mcp_client import TOOL_SHELL_FUNCTION
from tests.support.sample_projects import EDIT_SHELL_FUNCTION, FIX_PYTHON_SCRIPT, UNITTEST_PROJECT

TASKS = ("a", "b", "c")
# The first execution of task `a` records its node and pid, and blocks until `release_agent` is called.
AGENT_SCRIPT = """
    echo "$HOST" > "$LOOMWORK_TASK_ID.txt"; echo "$LOOMWORK_TASK_ID" >> "$ARTIFACTS/starts"
    if test "$LOOMWORK_TASK_ID" = a && mkdir "$ARTIFACTS/first"; then
        echo early > draft; echo "$HOST $$" > "$ARTIFACTS/waiting"
        until test -f "$ARTIFACTS/released"; do sleep 0.05; done
    fi
"""


@pytest.fixture
def cluster(harness, require_program):
    harness.create_project(
        build_checklist(*((name, f"verify: test -f {name}.txt") for name in TASKS), verify="true"),
        UNITTEST_PROJECT,
    )
    with closing(TemporalCluster(harness, require_program("temporal"))) as cluster:
        cluster.add_worker_nodes(3)
        yield cluster


def start_blocked_run(cluster, agent_script=AGENT_SCRIPT):
    """Return the run's process, and the worker node and pid of the blocked agent."""
    cluster.harness.environment["LOOMWORK_HOST_TIMEOUT"] = "5s"  # the caller is about to cause a failure
    run_process = cluster.harness.start_fan(agent_script, *cluster.flags)
    wait_until(lambda: cluster.harness.read_artifact("waiting").endswith("\n"))
    node, pid = map(int, cluster.harness.read_artifact("waiting").split())
    return run_process, cluster.worker_nodes[node], pid


def release_agent(harness):
    (harness.artifact_directory / "released").touch()


def assert_each_landed_once(cluster, run_process):
    harness = cluster.harness
    run_process.wait().assert_exit_code(0)
    assert sorted(harness.list_landed_subjects()) == harness.ticked_tasks == list(TASKS)
    assert harness.list_files() >= {f"{name}.txt" for name in TASKS}
    assert (
        not cluster.list_transport_refs()
        and not harness.list_worktrees("slot")
        and not harness.list_worktrees("lane")
    )


def list_rescued_file_sets(harness):
    return [
        harness.list_files(ref)
        for ref in harness.run_git(
            "for-each-ref", "--format=%(refname)", "refs/loomwork/goal/rescued"
        ).split()
    ]


def test_remote_run_relays_memory_and_events_without_sending_secrets(harness, cluster):
    secret = "s3cret-value-of-the-user"
    harness.environment["DEPLOY_TOKEN"] = secret
    harness.write_files({"goal.md": build_checklist("fix-add", verify=f"TOKEN={secret} python -m unittest")})
    harness.run_cli("memory", "save", "No new dependencies.", "--type", "constraint")
    agent_script = f"""{TOOL_SHELL_FUNCTION}{EDIT_SHELL_FUNCTION}
        cat > $ARTIFACTS/prompt; tool memory_recall '{{"query": "dependencies"}}' > $ARTIFACTS/recalled
        tool memory_save '{{"text": "Sums are exact."}}'; yes loud | head -c 3000000; echo Thinking
        until test -f $ARTIFACTS/released; do sleep 0.05; done
        test $LOOMWORK_ATTEMPT = 1 && touch first || {FIX_PYTHON_SCRIPT}
        loomwork memory recall dependencies > $ARTIFACTS/recalled-by-command
        echo LOOMWORK_FACT: Products are rounded.; echo LOOMWORK_TOKENS: 500
    """
    run_process = harness.start_fan(agent_script, *cluster.flags, "--reviewer", "true")
    wait_until(lambda: '"action": "Thinking"' in run_process.stderr_path.read_text())
    release_agent(harness)
    result = run_process.wait().assert_exit_code(0)
    assert harness.ticked_tasks == ["fix-add"]
    assert "first" in harness.list_files()
    assert result.json["tokens"] > 1000
    assert "AssertionError: -1 != 5" in harness.read_artifact("prompt")
    assert "No new dependencies" in harness.read_artifact("prompt")
    assert "No new dependencies" in harness.read_artifact("recalled")
    assert harness.run_cli("memory", "recall", "sums", "--json").json["results"][0]["scope"] == "project"
    assert "No new dependencies" in harness.read_artifact("recalled-by-command")
    assert "Products are rounded." in harness.run_cli("memory", "list", "--scope", "project").stdout
    (lesson,) = harness.run_cli("memory", "lessons", "--json").json["lessons"]
    assert lesson["fix_paths"] == ["calc.py"] and secret not in lesson["text"]
    assert "Thinking" in harness.run_cli("show", "fix-add").stdout and not cluster.list_transport_refs()
    transport_objects = subprocess.check_output(
        ["git", "cat-file", "--batch-all-objects", "--batch"], cwd=cluster.transport
    )
    assert b"[secret DEPLOY_TOKEN]" in transport_objects and secret.encode() not in transport_objects
    for workflow in json.loads(cluster.run_temporal_cli("workflow", "list")):
        assert int(workflow["historySizeBytes"]) < 10_000
    cluster.kill_server()
    assert not any(secret.encode() in file.read_bytes() for file in harness.directory.glob("temporal.db*"))


def test_killed_worker_saves_partial_work_on_restart(harness, cluster):
    run_process, node, pid = start_blocked_run(
        cluster,
        AGENT_SCRIPT
        + 'test $LOOMWORK_TASK_ID != a || until test -f "$ARTIFACTS/released"; do sleep 0.05; done',
    )
    node.worker.send_signal(signal.SIGKILL)
    node.worker.wait()
    cluster.start_worker(node)
    wait_until(lambda: "Joined" in node.worker.stderr_path.read_text())
    assert not is_alive(pid)
    release_agent(harness)
    assert_each_landed_once(cluster, run_process)
    assert "draft" not in harness.list_files() and [
        "draft" in files for files in list_rescued_file_sets(harness)
    ] == [True]


def test_result_from_timed_out_worker_is_saved_but_not_landed(harness, cluster):
    block_retry_script = (
        "test $LOOMWORK_TASK_ID != a || test -f draft || "
        'until test -f "$ARTIFACTS/resumed"; do sleep 0.05; done'
    )
    run_process, node, _ = start_blocked_run(cluster, AGENT_SCRIPT + block_retry_script)
    node.worker.send_signal(signal.SIGSTOP)
    release_agent(harness)  # the stopped worker's agent finishes, with work that would pass
    wait_until(lambda: harness.read_artifact("starts").count("a") == 2)
    node.worker.send_signal(signal.SIGCONT)
    wait_until(
        lambda: any(
            "draft" in harness.run_git("ls-tree", line.split()[0], cwd=cluster.transport)
            for line in cluster.list_transport_refs().splitlines()
        )
    )
    (harness.artifact_directory / "resumed").touch()
    assert_each_landed_once(cluster, run_process)
    assert "draft" not in harness.list_files() and any(
        "draft" in files for files in list_rescued_file_sets(harness)
    )


def test_restarted_supervisor_resumes_running_attempt(harness, cluster):
    run_process, _, pid = start_blocked_run(cluster)
    run_process.send_signal(signal.SIGKILL)
    run_process.wait()
    restarted_process = harness.start_fan(AGENT_SCRIPT, *cluster.flags)
    wait_until(lambda: '"attempt_started"' in restarted_process.stderr_path.read_text())
    assert is_alive(pid)
    release_agent(harness)
    assert_each_landed_once(cluster, restarted_process)
    assert harness.read_artifact("starts").count("a") == 1 and "draft" in harness.list_files()


def test_run_survives_server_restart(harness, cluster):
    run_process, _, _ = start_blocked_run(cluster)
    cluster.kill_server()
    release_agent(harness)
    cluster.start_server()
    assert_each_landed_once(cluster, run_process)


def test_sigint_stops_remote_agent_and_saves_its_work(harness, cluster):
    run_process, _, pid = start_blocked_run(cluster)
    run_process.send_signal(signal.SIGINT)
    run_process.wait().assert_exit_code(130)
    wait_until(lambda: not is_alive(pid))
    assert_each_landed_once(cluster, harness.start_fan(AGENT_SCRIPT, *cluster.flags))
    assert "draft" in harness.list_files()


def test_invalid_connection_options_are_rejected(harness):
    harness.create_project(build_checklist("a", verify="true"))
    assert "--transport" in harness.run_fan("true", "--temporal", "127.0.0.1:1").assert_exit_code(2).stderr
    flags_with_credentials = [
        "--temporal",
        "127.0.0.1:1",
        "--transport",
        "https://me:password@127.0.0.1:1/x.git",
    ]
    assert (
        "contains credentials" in harness.run_fan("true", *flags_with_credentials).assert_exit_code(2).stderr
    )
    assert (
        "cannot be reached"
        in harness.run_cli("worker", "--temporal", "127.0.0.1:1").assert_exit_code(3).stderr
    )


def test_worker_node_secret_is_neither_pushed_nor_landed(harness, cluster):
    agent_script = (
        "echo 1 > $LOOMWORK_TASK_ID.txt; test $LOOMWORK_ATTEMPT = 2 || echo $DEPLOY_TOKEN > leak.txt"
    )
    run_process = harness.start_fan(agent_script, *cluster.flags)
    assert_each_landed_once(cluster, run_process)
    transport_objects = subprocess.check_output(
        ["git", "cat-file", "--batch-all-objects", "--batch"], cwd=cluster.transport
    )
    assert "leak.txt" not in harness.list_files() and b"the-hosts-own-value" not in transport_objects
    flags_with_secret = ["--verify", f"KEY=ghp_{'a1' * 18} true", "--redo"]
    assert (
        "contains a literal secret, which cannot be sent to worker nodes"
        in harness.run_fan(agent_script, *cluster.flags, *flags_with_secret).assert_exit_code(2).stderr
    )


def test_push_failure_keeps_snapshot_and_does_not_rerun_agent(harness, cluster):
    hook = cluster.transport / "hooks" / "pre-receive"
    hook.write_text("#!/bin/sh\n! grep -q /work/\n")
    hook.chmod(0o755)
    release_agent(harness)
    assert (
        "refs/loomwork-unsent"
        in harness.run_fan(AGENT_SCRIPT, *cluster.flags, "--only", "a").assert_exit_code(3).stderr
    )
    assert harness.read_artifact("starts") == "a\n"


def test_remote_agent_asks_through_tool_and_its_discarded_work_is_kept(harness, cluster):
    harness.write_files({"goal.md": build_checklist("a", verify="true")})
    agent_script = f"""{TOOL_SHELL_FUNCTION}
        if grep -q "The user answers: Euro"; then git reset -q --hard; echo Euro > a.txt
        else echo "# draft" >> calc.py; tool ask_user '{{"question": "Which currency?"}}'; fi
    """
    harness.run_fan(agent_script, *cluster.flags).assert_exit_code(1)
    assert harness.run_cli("inbox", "--json").json["items"][0]["text"] == "Which currency?"
    harness.run_cli("answer", "a", "Euro").assert_exit_code(0)
    notes = harness.run_fan(agent_script, *cluster.flags).assert_exit_code(0).json["notes"]
    (ref,) = [note.split()[-1] for note in notes if "discarded" in note]
    assert "# draft" in harness.read_file("calc.py", ref)
    harness.run_cli("reject", "a").assert_exit_code(0)
    assert not harness.list_landed_subjects()


def test_each_pair_of_noisy_measurements_runs_on_one_node(harness, cluster):
    benchmark = """
        echo "$HOST" >> "$ARTIFACTS/hosts"
        echo "$(cat delay).$(($(wc -l < "$ARTIFACTS/hosts") % 7))"
    """
    harness.commit_files({"delay": "100", "bench.sh": benchmark})
    harness.write_files({"goal.md": "VERIFY: true\nMINIMIZE: sh bench.sh\nTARGET: 60\n"})
    result = harness.run_orchestrate("echo 50 > delay", "--workers", 1, *cluster.flags).assert_exit_code(0)
    assert result.json["metric"]["best"] == pytest.approx(50, abs=2)
    hosts = harness.read_artifact("hosts").split()[5:]
    assert len(hosts) > 40 and hosts[::2] == hosts[1::2]
