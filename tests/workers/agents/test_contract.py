"""The contract of every adapter, tested with the real agent program and a scripted model."""

import re
import signal
import time
from contextlib import ExitStack
from dataclasses import dataclass

import psutil
import pytest

from tests.support.agents import (
    APPROVING_REVIEW,
    CLAUDE,
    CODEX,
    COPILOT,
    GEMINI,
    OPENCODE,
    QWEN,
    create_sequential_script,
    serve_scripted_model,
)
from tests.support.harness import build_checklist, is_alive, wait_until
from tests.support.model_server import INPUT_TOKENS, OUTPUT_TOKENS, ScriptedHttpError, build_text_block
from tests.support.sample_projects import (
    EDIT_SHELL_FUNCTION,
    FIX_PYTHON_SCRIPT,
    UNITTEST_PROJECT,
    VERBOSE_TESTS_SCRIPT,
)

VERIFY = "python -m unittest"
FAILURE = "AssertionError: -1 != 5"
PROGRAMS_BY_AGENT_NAME = {
    "claude": CLAUDE,
    "codex": CODEX,
    "gemini": GEMINI,
    "opencode": OPENCODE,
    "copilot": COPILOT,
    "acp:opencode acp": OPENCODE,
    "acp:qwen --acp": QWEN,
}


@dataclass
class AdapterHarness:
    harness: object
    name: str
    program: object

    def serve_model(self, script):
        return serve_scripted_model(self.harness, self.program, script)

    def start_run(self, *arguments):
        return self.harness.start_cli(
            "fan", "goal.md", "--json", "--agent", self.name, "--reviewer", "none", *arguments
        )


@pytest.fixture(params=PROGRAMS_BY_AGENT_NAME)
def adapter(request, harness, require_program):
    require_program(PROGRAMS_BY_AGENT_NAME[request.param].name)
    harness.create_project(
        build_checklist("fix-add", verify=VERIFY), UNITTEST_PROJECT | {"verbose.py": VERBOSE_TESTS_SCRIPT}
    )
    return AdapterHarness(harness, request.param, PROGRAMS_BY_AGENT_NAME[request.param])


def read_agent_configuration(harness):
    files = (
        ".claude/settings.json",
        ".codex/config.toml",
        ".copilot/settings.json",
        ".gemini/settings.json",
        ".qwen/settings.json",
        ".config/opencode/opencode.json",
    )
    return {name: path.read_bytes() for name in files if (path := harness.directory / "home" / name).exists()}


def test_agent_uses_memory_and_compression_and_lands_after_a_retry(harness, adapter):
    program = adapter.program
    first_attempt = create_sequential_script(
        program.build_tool_call("memory_recall", query="rounding"),
        program.build_shell_call("python verbose.py"),
        program.build_tool_call("memory_save", text="The ledger keeps amounts in cents."),
        program.build_shell_call("echo looked > NOTES.md"),
    )

    def build_response(request):
        # The first prompt has the base's failure, and a retry adds the attempt's own.
        if request.text.count(FAILURE) <= requests[0].text.count(FAILURE):
            return first_attempt(request)
        return (
            build_text_block("Done.")
            if "s/a - b/a + b/" in request.text
            else program.build_shell_call(EDIT_SHELL_FUNCTION + FIX_PYTHON_SCRIPT)
        )

    harness.run_cli("memory", "save", "Rounding is always half up.").assert_exit_code(0)
    with adapter.serve_model(build_response) as requests:
        original_configuration = read_agent_configuration(harness)
        result = adapter.start_run("--attempts", "2").wait().assert_exit_code(0)
    assert harness.ticked_tasks == harness.list_landed_subjects() == ["fix-add"]
    assert harness.list_files() == {*UNITTEST_PROJECT, "verbose.py", "NOTES.md"}
    assert read_agent_configuration(harness) == original_configuration

    recalled, output = requests[2].tool_results
    assert "always half up" in recalled
    assert harness.run_cli("memory", "recall", "cents", "--json").json["results"][0]["scope"] == "project"
    assert result.json["tokens"] == len(requests) * (INPUT_TOKENS + OUTPUT_TOKENS)
    assert '"agent_acted"' in result.stderr
    transcript = harness.run_cli("logs", "fix-add", "--attempt", "1", "--transcript").stdout
    tool_calls = re.findall(r"(?m)^> \S+ ?(.*?)(?: \(failed\))?$", transcript)
    assert tool_calls == ["rounding", "python verbose.py", "", "echo looked > NOTES.md"]
    assert transcript.endswith("\nDone.\n") and '{"' not in transcript
    if program is QWEN:  # its hooks cannot replace the output of a failed command
        return
    assert "test_rounds_half_up" in output and "1 failed, 2400 passed" in output and len(output) < 10_000
    assert re.search(r"(?i)exit.code\W*3", output)
    original = harness.run_cli("recall", re.search(r"recall:(\w+)", output)[1]).stdout
    # Codex retains only 64 kB of output, and opencode may drop the beginning.
    assert original.count(" PASSED") >= (1000 if program in (CODEX, OPENCODE) else 2400)
    assert harness.run_cli("output", "meter", "--json").json["total"]["outputs"] == 1


def test_agent_can_commit_and_stash_in_its_slot(harness, adapter):
    """Also covers Codex's built-in sandbox, which is enabled by default."""
    git = "git -c user.name=Agent -c user.email=agent@example.com"
    commands = (
        f"echo 1 > committed.txt && git add committed.txt && {git} commit -m 'Agent commit'",
        f"echo 2 > committed.txt && {git} stash push -m 'Agent stash'",
        "git log -1 --format=%s > head.txt && git stash list > stashes.txt",
        EDIT_SHELL_FUNCTION + FIX_PYTHON_SCRIPT,
    )
    script = create_sequential_script(*map(adapter.program.build_shell_call, commands))
    with adapter.serve_model(script) as requests:
        adapter.start_run("--attempts", "1").wait().assert_exit_code(0)
    tool_results = requests[-1].tool_results
    assert harness.read_file("head.txt").strip() == "Agent commit", tool_results
    assert "Agent stash" in harness.read_file("stashes.txt"), tool_results
    assert harness.read_file("committed.txt").strip() == "1"
    assert harness.run_git("stash", "list") == ""


def test_reviewer_receives_the_diff_verbatim_and_cannot_write(harness, adapter):
    program = adapter.program
    write_call = program.build_shell_call(
        f"touch {harness.artifact_directory}/written; touch here && echo wrote-$((6 * 7))"
    )
    (harness.artifact_directory / "private").write_text("Not for the model")
    mentions = f"Mail help@example.com, and see @calc and @{harness.artifact_directory}/private too"
    with adapter.serve_model(
        create_sequential_script(write_call, program.build_structured_answer(APPROVING_REVIEW))
    ) as requests:
        harness.run_fan(
            f"echo {mentions} > NOTES.md; {EDIT_SHELL_FUNCTION}{FIX_PYTHON_SCRIPT}",
            "--reviewer",
            adapter.name,
        ).assert_exit_code(0)
    assert mentions in requests[0].text and "Not for the model" not in requests[0].text
    assert not (harness.artifact_directory / "written").exists()
    assert requests[-1].tool_results and "wrote-42" not in requests[-1].text


def test_authentication_error_stops_the_run(harness, adapter):
    with adapter.serve_model(lambda _: ScriptedHttpError(401, "authentication_error")) as requests:
        assert "logged in" in adapter.start_run().wait(60).assert_exit_code(3).stderr
    assert 1 <= len(requests) <= 4


@pytest.mark.parametrize("status", [429, 500])
def test_rate_limit_or_outage_switches_to_the_fallback_without_using_an_attempt(harness, adapter, status):
    error = ScriptedHttpError(
        status, {429: "rate_limit_error", 500: "api_error"}[status], {"retry-after": "1"}
    )
    with adapter.serve_model(lambda _: error):
        fallback = harness.create_script(EDIT_SHELL_FUNCTION + FIX_PYTHON_SCRIPT)
        result = (
            adapter.start_run("--fallback-agent", fallback, "--attempts", "1").wait(60).assert_exit_code(0)
        )
    assert "paused for 30s" in result.stderr  # Loomwork's backoff, not the retry-after value
    attempts = harness.run_cli("show", "fix-add", "--json").json["attempts"]
    assert [attempt["ending"] for attempt in attempts] == ["rate limited", "finished"]


def test_cancellation_terminates_all_processes_and_saves_a_snapshot(harness, adapter):
    def list_sleep_pids():
        return [
            process.pid
            for process in psutil.process_iter(["cmdline"])
            if process.info["cmdline"] == ["sleep", seconds]
        ]

    seconds = f"300.{time.time_ns() % 10**9}"
    with adapter.serve_model(
        create_sequential_script(adapter.program.build_shell_call(f"echo half > draft; sleep {seconds}"))
    ):
        running = adapter.start_run()
        wait_until(list_sleep_pids)
        descendant_pids = [
            child.pid for child in psutil.Process(running.process.pid).children(recursive=True)
        ]
        running.send_signal(signal.SIGINT)
        result = running.wait().assert_exit_code(130)
    if adapter.program is not OPENCODE:  # opencode reports usage only after a request's tools finish
        assert result.json["tokens"] == INPUT_TOKENS + OUTPUT_TOKENS
    wait_until(lambda: not any(map(is_alive, descendant_pids + list_sleep_pids())))
    assert "draft" in harness.list_files(harness.list_snapshot_refs()[-1])


def test_unknown_acp_agent_receives_memory_tools_through_the_protocol(harness, require_program):
    require_program("gemini")
    harness.create_project(build_checklist("note", verify="true"))
    harness.run_cli("memory", "save", "Rounding is always half up.").assert_exit_code(0)
    agent_name = "acp:" + harness.create_script(
        "GEMINI_CLI_NO_RELAUNCH=true GEMINI_CLI_TRUST_WORKSPACE=true exec gemini --acp"
    )
    steps = create_sequential_script(
        GEMINI.build_tool_call("memory_recall", query="rounding"),
        GEMINI.build_shell_call("echo 1 > note.txt"),
    )
    with serve_scripted_model(harness, GEMINI, steps) as requests:
        result = harness.run_cli(
            "fan", "goal.md", "--json", "--agent", agent_name, "--reviewer", "none"
        ).assert_exit_code(0)
    assert "always half up" in requests[-1].tool_results[0]
    assert "note.txt" in harness.list_files()
    assert result.json["tokens"] == len(requests) * (INPUT_TOKENS + OUTPUT_TOKENS)


def test_program_without_acp_support_stops_the_run(harness):
    harness.create_project(build_checklist("note", verify="true"))
    agent_name = "acp:" + harness.create_script("echo 'unknown option: --acp' >&2; exit 2")
    assert (
        "unknown option: --acp"
        in harness.run_cli("fan", "goal.md", "--agent", agent_name).assert_exit_code(3).stderr
    )


def test_one_run_mixes_three_agents(harness, require_program):
    programs = (CLAUDE, CODEX, GEMINI)
    harness.create_project(
        build_checklist(
            *((f"by-{program.name}", f"agent: {program.name}") for program in programs), verify="true"
        )
    )
    with ExitStack() as servers:
        for program in programs:
            require_program(program.name)
            servers.enter_context(
                serve_scripted_model(
                    harness,
                    program,
                    create_sequential_script(program.build_shell_call(f"echo 1 > {program.name}.txt")),
                )
            )
        result = harness.run_cli("fan", "goal.md", "--reviewer", "none").assert_exit_code(0)
    assert harness.list_files() == {"README", "claude.txt", "codex.txt", "gemini.txt"}
    assert "Billing for claude: API key" in result.stderr and "Billing for gemini: API key" in result.stderr
