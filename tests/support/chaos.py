"""Kills and restarts a run at random times, and checks that every tick is valid and no work is lost."""

import os
import random
import signal
import time
from contextlib import suppress

import psutil

from tests.support.harness import RESULT_BRANCH, build_checklist, is_alive, wait_until

# Each attempt writes a unique file and then lists it in $ARTIFACTS/written. Every listed file must land.
_AGENT_SCRIPT = """
    echo $$ >> "$ARTIFACTS/pids"
    nohup sleep 300 >/dev/null 2>&1 & echo $! >> "$ARTIFACTS/pids"
    marker="$LOOMWORK_TASK-$LOOMWORK_ATTEMPT-$$"
    mkdir -p markers; echo work > "markers/$marker"; echo "markers/$marker" >> "$ARTIFACTS/written"
    sleep 0.$(($$ % 3))
    if [ $LOOMWORK_TASK = t1 ] && [ $LOOMWORK_ATTEMPT = 1 ]; then touch forbidden; else rm -f forbidden; fi
    if grep -q '^<<<' shared; then grep -v '^[<=>]' shared > new; mv new shared; fi
    case $LOOMWORK_TASK in t2|t3) grep -qx $LOOMWORK_TASK shared || echo $LOOMWORK_TASK >> shared;; esac
    touch "$LOOMWORK_TASK.txt"
"""
_TASK_IDS = [f"t{number}" for number in range(8)]


def run_with_random_kills(harness, seed, max_kills):
    """Run a goal to completion, killing it at most `max_kills` times. Return the number of kills."""
    generator = random.Random(seed)
    tasks = [
        (
            name,
            *(["after: t0"] if name > "t5" else []),
            *([f"verify: test -f {name}.txt"] if name < "t4" else []),
        )
        for name in _TASK_IDS
    ]
    harness.create_project(
        build_checklist(*tasks, verify="sleep 0.05; ! ls forbidden"), {"shared": "start\n"}
    )
    original_state, kill_count = harness.capture_checkout_state(), 0
    while kill_count < max_kills:
        process = harness.start_fan(_AGENT_SCRIPT, "--workers", "3", "--attempts", "5")
        process.process.join(generator.uniform(0.05, 1.2))
        if not process.process.is_alive():
            process.wait().assert_exit_code(0)
            break
        _kill_run(
            process.process.pid, generator.choice(["alone", "with its watchdog", "with all its children"])
        )
        process.wait()
        kill_count += 1
        _assert_ticks_valid(harness)
    harness.run_fan(_AGENT_SCRIPT, "--workers", "3", "--attempts", "5").assert_exit_code(0)
    _assert_ticks_valid(harness)
    assert harness.ticked_tasks == sorted(harness.list_landed_subjects()) == _TASK_IDS, (
        "a task was lost, or landed twice"
    )
    assert set(harness.read_artifact("written").split()) <= harness.list_files(), "work was lost"
    assert sorted(harness.read_file("shared").split()) == ["start", "t2", "t3"]
    wait_until(lambda: not any(map(_is_agent_process_alive, map(int, harness.read_artifact("pids").split()))))
    harness.run_git("fsck", "--strict")
    assert harness.capture_checkout_state() == original_state
    return kill_count


def _kill_run(pid, kill_mode):
    with suppress(psutil.NoSuchProcess, ProcessLookupError):
        os.kill(pid, signal.SIGSTOP)
        time.sleep(0.005)
        children = psutil.Process(pid).children(recursive=True)
        for child in children if kill_mode != "alone" else ():
            with suppress(psutil.Error):
                if kill_mode == "with all its children" or "tags.py" in str(child.cmdline()):
                    child.kill()
        os.kill(pid, signal.SIGKILL)


def _is_agent_process_alive(pid):
    with suppress(psutil.Error):
        return is_alive(pid) and "ARTIFACTS" in psutil.Process(pid).environ()
    return False


def _assert_ticks_valid(harness):
    if ticked_tasks := harness.ticked_tasks:
        files = harness.list_files(RESULT_BRANCH)
        assert {f"{task}.txt" for task in ticked_tasks} <= files and "forbidden" not in files, "a false tick"
