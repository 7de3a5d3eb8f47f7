"""Single commands under a `SandboxPolicy`, with real bubblewrap."""

import os
import random
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
import trio

from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.pool.protected_paths import reserve_git_config_paths
from loomwork.workers.processes.runner import (
    ProcessRunner,
    ProcessSpec,
    ProcessTimeouts,
    TerminationReason,
    build_shell_argv,
)
from loomwork.workers.processes.tags import ProcessTag
from loomwork.workers.sandbox import SandboxMode, SandboxPolicy, can_nest_sandbox, find_command_process
from loomwork.workers.sandbox.placeholders import reserve_path
from tests.support.paths import PROJECT_ROOT

DEFAULT_POLICY = SandboxPolicy(SandboxMode.DEFAULT)
in_both_modes = pytest.mark.parametrize("mode", [SandboxMode.DEFAULT, SandboxMode.STRICT])


@pytest.fixture
def run_command(tmp_path, monkeypatch, require_program):
    """Return an async function that runs a script or an argv, and returns its exit and its output."""
    require_program("bwrap")
    monkeypatch.setenv("LOOMWORK_HOME", str(tmp_path / "state"))
    runner = ProcessRunner(ProcessTag.from_random(), SecretRedactor({}))

    async def run_under_policy(policy, command, name="work", on_output=None, **variables):
        (directory := tmp_path / name).mkdir(parents=True, exist_ok=True)
        (temp_directory := tmp_path / "tmp" / name).mkdir(parents=True, exist_ok=True)
        process_spec = ProcessSpec(
            build_shell_argv(command) if isinstance(command, str) else command,
            directory,
            os.environ | {"TMPDIR": str(temp_directory)} | variables,
            temp_directory / "log",
            ProcessTimeouts(280),
        )
        process_exit = await runner.run(policy.wrap_command(process_spec), on_output)
        return process_exit, process_spec.log_path.read_text()

    return run_under_policy


@in_both_modes
@pytest.mark.parametrize("seed", range(4))
def test_longest_matching_path_decides_what_is_writable(run_command, tmp_path, mode, seed):
    generator, directories = random.Random(seed), [tmp_path / "root"]
    for index in range(20):
        directories.append(generator.choice(directories) / f"{generator.choice(['a', 'a b', 'a-'])}{index}")
        directories[-1].mkdir(parents=True)
    writable_paths, read_only_paths = generator.sample(directories, 6), generator.sample(directories, 6)

    def is_expected_writable(directory):
        for path in (directory, *directory.parents):
            if path in (*writable_paths, *read_only_paths):
                return path not in read_only_paths
        return mode is SandboxMode.DEFAULT

    policy = SandboxPolicy(mode, tuple(writable_paths), (*read_only_paths, tmp_path / "missing"))
    trio.run(run_command, policy, ["touch", *(str(directory / "new") for directory in directories)])
    assert [(directory / "new").exists() for directory in directories] == list(
        map(is_expected_writable, directories)
    )


def test_default_mode_leaves_the_rest_of_the_machine_unchanged(run_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # the length of a socket's path is limited
    script = f"""
        set -e
        cd {tmp_path}
        ls /dev; readlink /proc/self/ns/net /proc/self/ns/pid /proc/self/ns/ipc; id -u
        echo > /dev/null; head -c 1 /dev/urandom > outside; ln -f outside "$TMPDIR/link"
        {sys.executable} -c 'import os, socket; os.openpty(); socket.socket(socket.AF_UNIX).connect("socket")'
    """
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("socket")
        server.listen()
        sandboxed_result = trio.run(
            run_command, DEFAULT_POLICY.with_paths(read_only=[Path(os.devnull)]), script
        )
        assert sandboxed_result == trio.run(run_command, SandboxPolicy(), script)
    assert sandboxed_result[0].code == 0


def test_caches_in_the_checkout_are_writable_but_shared_packages_are_not(run_command, tmp_path):
    (modules := tmp_path / "checkout/node_modules").mkdir(parents=True)
    (tmp_path / "work").mkdir()
    (tmp_path / "work/node_modules").symlink_to(modules)
    maven_repository = tmp_path / "checkout/.m2/repository"
    script = f"touch node_modules/new node_modules/.vite-temp/new {maven_repository}/new"
    policy = DEFAULT_POLICY.with_paths(read_only=[modules.parent])
    trio.run(lambda: run_command(policy, script, MAVEN_OPTS=f"-Xmx1g -Dmaven.repo.local={maven_repository}"))
    assert set(modules.parent.rglob("new")) == {modules / ".vite-temp/new", maven_repository / "new"}


def test_nested_sandbox_starts_and_cannot_make_a_path_writable(run_command, tmp_path):
    if not can_nest_sandbox():
        pytest.skip("this machine does not allow nested sandboxes")
    (checkout := tmp_path / "checkout").mkdir()
    argv = [
        "bwrap",
        "--unshare-all",
        "--bind",
        "/",
        "/",
        "--proc",
        "/proc",
        "touch",
        "new",
        f"{checkout}/new",
    ]
    trio.run(run_command, DEFAULT_POLICY.with_paths(read_only=[checkout]), argv)
    assert list(tmp_path.rglob("new")) == [tmp_path / "work/new"]


@in_both_modes
@pytest.mark.parametrize(
    ("command", "expected_code"),
    [("exit 75", 75), ("kill -KILL $$", 128 + signal.SIGKILL), (["/missing"], 127), (["/"], 126)],
)
def test_exit_code_is_that_of_the_command(run_command, mode, command, expected_code):
    assert trio.run(run_command, SandboxPolicy(mode), command)[0].code == expected_code


@in_both_modes
def test_command_that_signals_its_process_group_keeps_its_exit_code(run_command, mode):
    script = "trap '' TERM; kill 0; exit 3"
    assert trio.run(run_command, SandboxPolicy(mode), script)[0].code == 3


@in_both_modes
def test_terminated_command_gets_the_grace_period(run_command, tmp_path, mode):
    script = "trap 'sleep 0.01; : > cleaned; exit' TERM; echo ready; while :; do sleep 0.05; done"
    process_exit, _ = trio.run(run_command, SandboxPolicy(mode), script, "work", lambda chunk: True)
    assert process_exit.termination_reason is TerminationReason.ABORTED
    assert (tmp_path / "work/cleaned").exists()


@in_both_modes
def test_command_outlives_the_thread_that_started_it(run_command, tmp_path, mode):
    """Trio starts a process from a worker thread, which exits when it has been idle for 10 s."""
    process_spec = ProcessSpec(
        build_shell_argv("echo ready; read -r _"), tmp_path, {}, tmp_path / "log", ProcessTimeouts(60)
    )

    def start_command():
        argv = SandboxPolicy(mode).wrap_command(process_spec).argv
        process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        process.stdout.readline()
        return process

    with ThreadPoolExecutor() as executor:
        process = executor.submit(start_command).result()
    process.communicate(b"\n")
    assert process.returncode == 0


@pytest.mark.parametrize("mode", SandboxMode)
def test_command_process_is_found_inside_the_sandbox(run_command, tmp_path, mode):
    # The orphaned `cat` exits at the end of stdin.
    argv = ["sh", "-c", "exec 3<&0; (cat <&3 &); echo ready; cat; true"]
    process_spec = ProcessSpec(argv, tmp_path, {}, tmp_path / "log", ProcessTimeouts(60))
    sandbox_argv = SandboxPolicy(mode).wrap_command(process_spec).argv
    with subprocess.Popen(sandbox_argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert find_command_process(psutil.Process(process.pid)).cmdline() == argv


def test_gradle_build_does_not_use_the_daemon_of_another_sandbox(run_command, tmp_path, require_program):
    gradle = require_program(str(PROJECT_ROOT / ".tools/gradle/bin/gradle"))
    policy = DEFAULT_POLICY.with_paths(read_only=[tmp_path / "pool"])
    script = f"""
        echo "new File(rootDir, 'output').text = ''" > settings.gradle
        GRADLE_USER_HOME={tmp_path}/gradle {gradle} --offline --quiet help > /dev/null
    """

    async def run_builds():
        first_build_done = trio.Event()
        async with trio.open_nursery() as nursery:
            first_script = f"{script}\necho done; sleep 280"  # its daemon stays idle
            nursery.start_soon(run_command, policy, first_script, "pool/1", lambda _: first_build_done.set())
            await first_build_done.wait()
            result = await run_command(policy, script, "pool/2")
            nursery.cancel_scope.cancel()
        return result

    process_exit, output = trio.run(run_builds)
    assert process_exit.code == 0 and len(list(tmp_path.glob("pool/*/output"))) == 2, output


@pytest.mark.parametrize("is_directory", [False, True])
def test_placeholder_is_removed_by_its_last_user(tmp_path, is_directory):
    with ExitStack() as second_run:
        with reserve_path(tmp_path / "config", is_directory=is_directory):
            second_run.enter_context(reserve_path(tmp_path / "config", is_directory=is_directory))
        assert (tmp_path / "config").exists()
    assert not (tmp_path / "config").exists()


def test_placeholder_of_a_killed_run_is_removed_but_files_of_the_user_are_kept(tmp_path):
    with reserve_path(tmp_path / "edited"), reserve_path(tmp_path / "placeholder"):
        (tmp_path / "edited").write_text("[user]\n")
        (tmp_path / "placeholder").copy(tmp_path / "abandoned", preserve_metadata=True)
    (tmp_path / "empty").touch()
    with reserve_path(tmp_path / "abandoned"), reserve_path(tmp_path / "empty"):
        pass
    assert {path.name for path in tmp_path.iterdir()} == {"edited", "empty"}


def test_placeholder_of_a_killed_run_does_not_hide_a_later_xdg_configuration(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.delenv("GIT_CONFIG_GLOBAL", raising=False)
    with reserve_path(tmp_path / "placeholder"):
        (tmp_path / "placeholder").copy(tmp_path / ".gitconfig", preserve_metadata=True)
    (tmp_path / "git").mkdir()
    (tmp_path / "git/config").write_text("[user]\n")
    with ExitStack() as exit_stack:
        reserve_git_config_paths(exit_stack)
        assert not (tmp_path / ".gitconfig").exists()
