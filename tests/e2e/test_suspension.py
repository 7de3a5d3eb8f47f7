"""Time during which the supervisor is suspended does not count toward any timeout."""

import signal
import time

import pytest

from tests.support.harness import WRITE_FILE_SCRIPT, build_checklist, wait_until

TIMEOUT_SECONDS = 4
BLOCK_ONCE_SCRIPT = """
    if mkdir "$ARTIFACTS/blocked" 2>/dev/null
    then until test -f "$ARTIFACTS/resumed"; do sleep 0.05; done; fi
"""


def suspend_process(process, seconds):
    process.send_signal(signal.SIGSTOP)
    time.sleep(seconds)
    process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize(
    ("blocked_step", "flags"),
    [
        ("agent", ["--timeout", "--idle-timeout"]),
        ("verify", ["--verify-timeout"]),
        ("setup", ["--setup-timeout"]),
    ],
)
def test_suspension_does_not_expire_command_timeouts(harness, blocked_step, flags):
    scripts = {"agent": "", "verify": "", "setup": ""}
    scripts[blocked_step] = BLOCK_ONCE_SCRIPT.replace("done; fi", 'done; touch "$ARTIFACTS/finished"; fi')
    harness.create_project(build_checklist("a", verify=harness.create_script(scripts["verify"])))
    timeouts = [argument for flag in flags for argument in (flag, f"{TIMEOUT_SECONDS}s")]
    process = harness.start_fan(
        scripts["agent"] + WRITE_FILE_SCRIPT, "--setup", harness.create_script(scripts["setup"]), *timeouts
    )
    wait_until((harness.artifact_directory / "blocked").exists)
    suspend_process(process, TIMEOUT_SECONDS + 0.5)
    time.sleep(0.5)  # an expired timeout would terminate the command now
    (harness.artifact_directory / "resumed").touch()
    process.wait().assert_exit_code(0)
    assert (harness.artifact_directory / "finished").exists()


def test_time_limit_excludes_suspension_and_still_expires(harness):
    harness.create_project(build_checklist("a", verify="true"))
    agent_script = BLOCK_ONCE_SCRIPT + 'touch "$ARTIFACTS/finished"; sleep 600'
    process = harness.start_fan(agent_script, "--for", f"{2 * TIMEOUT_SECONDS}s")
    wait_until((harness.artifact_directory / "blocked").exists)
    suspend_process(process, 2 * TIMEOUT_SECONDS)
    time.sleep(0.5)
    (harness.artifact_directory / "resumed").touch()
    assert "8s" in process.wait().assert_exit_code(1).json["reason"]
    assert (harness.artifact_directory / "finished").exists()


def test_rate_limit_pause_elapses_during_suspension(harness):
    harness.create_project(build_checklist("a", verify="true"))
    agent_script = f"""
        if mkdir "$ARTIFACTS/limited"; then echo LOOMWORK_RETRY_AFTER: 8; exit 75; fi
        {WRITE_FILE_SCRIPT}; touch "$ARTIFACTS/retried"; sleep 600
    """
    process = harness.start_fan(agent_script, "--for", "8s")
    wait_until(lambda: "agent_paused" in process.stderr_path.read_text())
    suspend_process(process, 8)
    wait_until(lambda: (harness.artifact_directory / "retried").exists() or not process.process.is_alive())
    assert (harness.artifact_directory / "retried").exists()
