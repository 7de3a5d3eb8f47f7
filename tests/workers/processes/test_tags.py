"""No descendant outlives its command or its run, even if it clears its environment and daemonizes."""

import os
import resource
import signal
import subprocess
import sys

import pytest

from tests.support.harness import WRITE_FILE_SCRIPT, build_checklist, is_alive, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the tests use setsid and RLIMIT_LOCKS")
RLIMIT_LOCKS = 10

# Each process has an empty environment, its own session and no parent. The second ignores SIGTERM.
DAEMONIZE_SCRIPT = """
    (env -i setsid sleep 300 </dev/null >/dev/null 2>&1 & echo $! >> "$ARTIFACTS/pids")
    (trap '' TERM; env -i setsid sleep 300 </dev/null >/dev/null 2>&1 & echo $! >> "$ARTIFACTS/pids")
"""
# Python also closes the descriptors that its child would inherit. It then sleeps for argv[1] seconds.
SPAWN_WITHOUT_DESCRIPTORS = """python -c '
import subprocess, sys, time
print(subprocess.Popen(["/bin/sleep", "300"], env={}, start_new_session=True).pid, flush=True)
time.sleep(float(sys.argv[1]))' """


@pytest.fixture(params=["limit", "marker"])
def start_run(request, harness):
    """Return a function that starts `fan`. A finite hard limit leaves it with the mechanisms of macOS."""
    harness.create_project(build_checklist("a", verify="true"))
    processes = []

    def restrict_limit():
        if request.param == "marker":
            resource.setrlimit(RLIMIT_LOCKS, (100, 100))

    def start_fan(agent_script, *flags):
        argv = ["fan", "goal.md", "--agent", harness.create_script(agent_script), *flags]
        processes.append(
            subprocess.Popen(argv, cwd=harness.root, env=harness.environment, preexec_fn=restrict_limit)
        )
        return processes[-1]

    yield start_fan
    for process in processes:
        process.kill()
        process.wait()
    for pid in filter(is_alive, read_pids(harness)):
        os.kill(pid, signal.SIGKILL)


def read_pids(harness):
    return list(map(int, harness.read_artifact("pids").split()))


@pytest.mark.parametrize("flags", [[], ["--no-sandbox"]], ids=["default", "no_sandbox"])
def test_daemons_are_terminated_when_their_command_ends(harness, start_run, flags):
    agent_script = (
        f'{SPAWN_WITHOUT_DESCRIPTORS} 2 >> "$ARTIFACTS/pids"\n{DAEMONIZE_SCRIPT}\n{WRITE_FILE_SCRIPT}'
    )
    verify = 'for pid in $(cat "$ARTIFACTS/pids"); do ! ps -o stat= -p $pid | grep -v Z || exit 1; done'
    verify_flags = ["--verify", f"test ! -f a.txt || {harness.create_script(verify)}", "--attempts", "1"]
    assert start_run(agent_script, *verify_flags, *flags).wait() == 0
    assert len(read_pids(harness)) == 3 and not any(map(is_alive, read_pids(harness)))
    assert not list((harness.directory / "tmp").iterdir())


def test_only_the_daemons_of_a_killed_run_are_terminated(harness, start_run):
    agent_script = f'{DAEMONIZE_SCRIPT}\n{SPAWN_WITHOUT_DESCRIPTORS} 300 >> "$ARTIFACTS/pids"'
    process = start_run(agent_script, "--no-sandbox")
    wait_until(lambda: len(read_pids(harness)) == 3)
    (slot,) = harness.list_worktrees("slot")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, cwd=slot) as unrelated_process:
        process.kill()
        wait_until(lambda: not any(map(is_alive, read_pids(harness))))
        wait_until(lambda: not any(harness.directory.glob("tmp/loomwork-tag-*")))
        assert unrelated_process.poll() is None
