"""Claude Code and Codex with a subscription, on their default provider: logins, transports and errors."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio

from loomwork.workers.agents.adapters.presets import PRESETS
from loomwork.workers.agents.base import AgentExitStatus, AgentInvocation
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.processes.runner import ProcessRunner, ProcessTimeouts
from loomwork.workers.processes.tags import ProcessTag
from tests.support.agents import APPROVING_REVIEW, CLAUDE, CODEX, DUMMY_API_KEY, create_sequential_script
from tests.support.harness import WRITE_FILE_SCRIPT, build_checklist, wait_until
from tests.support.model_server import ScriptedHttpError
from tests.support.provider_proxy import serve_default_provider

RATE_LIMITED, UNAVAILABLE, REFUSED = (
    AgentExitStatus.RATE_LIMITED,
    AgentExitStatus.UNAVAILABLE,
    AgentExitStatus.REFUSED,
)
RESET_TIME = int(time.time()) + 3 * 24 * 3600
PROVIDER_MESSAGE = "The provider's own words"


def create_error(status, kind="invalid_request_error", headers=None, **details):
    return ScriptedHttpError(status, kind, headers or {}, {"message": PROVIDER_MESSAGE} | details)


def create_workspace_error(reason):
    return create_error(429, "usage_limit_reached", {"x-codex-rate-limit-reached-type": reason})


CLAUDE_ERRORS = {
    "credits": (create_error(400, message="Your credit balance is too low"), UNAVAILABLE, "Credit balance"),
    "spend limit": (
        create_error(400, message="You have reached your specified API usage limits."),
        UNAVAILABLE,
        "specified API usage limits",
    ),
    "token": (create_error(401, "authentication_error"), UNAVAILABLE, PROVIDER_MESSAGE),
    "permission": (create_error(403, "permission_error"), UNAVAILABLE, PROVIDER_MESSAGE),
    "model": (create_error(404, "not_found_error", message="model: x"), UNAVAILABLE, "selected model"),
    "overload": (create_error(529, "overloaded_error"), RATE_LIMITED, PROVIDER_MESSAGE),
    "size": (create_error(400, message="prompt is too long"), REFUSED, "Prompt is too long"),
    "unknown": (create_error(400), REFUSED, PROVIDER_MESSAGE),
}
CODEX_ERRORS = {
    "credits": (create_workspace_error("workspace_member_credits_depleted"), UNAVAILABLE, "out of credits"),
    "spend cap": (create_workspace_error("workspace_owner_usage_limit_reached"), UNAVAILABLE, "spend cap"),
    "spend limit": (create_error(429, code="project_spend_limit_exceeded"), UNAVAILABLE, "spend limit"),
    "quota": (create_error(429, "insufficient_quota"), UNAVAILABLE, "Quota exceeded"),
    "plan": (create_error(429, "usage_not_included"), UNAVAILABLE, "upgrade to Plus"),
    "model": (
        create_error(400, message="The 'x' model is not supported when using Codex with a ChatGPT account."),
        UNAVAILABLE,
        "ChatGPT account",
    ),
    "overload": (create_error(503, code="server_is_overloaded"), RATE_LIMITED, "at capacity"),
    "long wait": (create_error(429, "rate_limit_error", {"retry-after": "3600"}), RATE_LIMITED, "429"),
    "size": (create_error(400, code="context_length_exceeded"), REFUSED, "context window"),
    "policy": (create_error(400, code="cyber_policy"), REFUSED, PROVIDER_MESSAGE),
}


@pytest.fixture(params=[CLAUDE, CODEX], ids=lambda program: program.name)
def program(request, require_program):
    require_program(request.param.name)
    return request.param


def invoke_preset(harness, program, log_name="output.log"):
    """Run the adapter once in the repository, without a supervisor."""
    invocation = AgentInvocation(
        harness.root, harness.environment, "Go", harness.directory / log_name, ProcessTimeouts(120)
    )
    runner = ProcessRunner(ProcessTag.from_random(), SecretRedactor({}))
    return trio.run(PRESETS[program.name].run, invocation, runner)


def run_goal(harness, program, *arguments):
    return harness.run_cli(
        "fan", "goal.md", "--json", "--agent", program.name, "--reviewer", "none", *arguments
    )


@pytest.mark.parametrize(
    ("program", "error", "expected_status", "expected_text"),
    [
        pytest.param(program, *case, id=f"{program.name}-{name}")
        for program, cases in ((CLAUDE, CLAUDE_ERRORS), (CODEX, CODEX_ERRORS))
        for name, case in cases.items()
    ],
    indirect=["program"],
)
def test_provider_error_is_classified_and_quoted(harness, program, error, expected_status, expected_text):
    with serve_default_provider(harness, program, lambda _: error):
        result = invoke_preset(harness, program)
    assert result.exit_status is expected_status, result.message
    assert expected_text in result.message and "\n" not in result.message


def test_usage_limit_pauses_until_it_resets(harness, program):
    headers = {"anthropic-ratelimit-unified-status": "rejected"}
    headers["anthropic-ratelimit-unified-reset"] = str(RESET_TIME)
    error = create_error(429, "usage_limit_reached", headers, resets_at=RESET_TIME, plan_type="plus")
    with serve_default_provider(harness, program, lambda _: error):
        start_time = time.time()
        result = invoke_preset(harness, program)
    assert result.exit_status is RATE_LIMITED and "limit" in result.message
    assert RESET_TIME - time.time() <= result.retry_after_seconds <= RESET_TIME - start_time + 60


def test_revoked_login_is_unavailable(harness, program):
    script = create_sequential_script()
    with serve_default_provider(harness, program, script, is_login_expired=True, is_login_revoked=True):
        result = invoke_preset(harness, program)
    assert result.exit_status is UNAVAILABLE, result.message


@pytest.mark.parametrize("outage", ["is_login_server_down", "is_network_down"])
def test_outage_during_a_token_refresh_is_temporary(harness, program, outage):
    script = create_sequential_script()
    with serve_default_provider(harness, program, script, is_login_expired=True, **{outage: True}):
        result = invoke_preset(harness, program)
    assert result.exit_status is RATE_LIMITED, result.message


@pytest.mark.parametrize("sandbox_arguments", [(), ("--sandbox",)], ids=["default", "strict"])
def test_concurrent_workers_share_one_token_refresh(harness, program, require_program, sandbox_arguments):
    require_program("bwrap")
    harness.create_project(build_checklist("a", "b", "c", verify="true"))
    script = create_sequential_script(program.build_shell_call(WRITE_FILE_SCRIPT))
    with serve_default_provider(
        harness, program, script, is_login_expired=True, on_refresh=lambda: threading.Event().wait(3)
    ) as provider:  # the slow response lets the other workers start with the expired token
        run_goal(harness, program, "--workers", "3", "--attempts", "1", *sandbox_arguments).assert_exit_code(
            0
        )
    assert sorted(harness.ticked_tasks) == ["a", "b", "c"] and provider.refresh_count == 1
    login_path = ".claude/.credentials.json" if program is CLAUDE else ".codex/auth.json"
    assert provider.refresh_token in (harness.directory / "home" / login_path).read_text()


@pytest.mark.parametrize("program", [CODEX], indirect=True, ids=["codex"])
def test_codex_that_loses_a_refresh_race_is_resumed(harness, program):
    refresh_started, loser_log_path = threading.Event(), harness.directory / "loser.log"

    def delay_response():
        refresh_started.set()
        wait_until(lambda: loser_log_path.exists() and "turn.failed" in loser_log_path.read_text())

    script = create_sequential_script()
    with (
        serve_default_provider(harness, program, script, is_login_expired=True, on_refresh=delay_response),
        ThreadPoolExecutor() as executor,
    ):
        winner = executor.submit(invoke_preset, harness, program)
        assert refresh_started.wait(60)
        loser_result = invoke_preset(harness, program, loser_log_path.name)
    assert winner.result().exit_status is AgentExitStatus.FINISHED
    assert (loser_result.exit_status, loser_result.retry_after_seconds) == (RATE_LIMITED, 0)
    assert "already used" in loser_result.message


@pytest.mark.parametrize("program", [CLAUDE], indirect=True, ids=["claude"])
def test_strict_sandbox_keeps_the_settings_beside_the_login_read_only(harness, program, require_program):
    require_program("bwrap")
    harness.create_project(build_checklist("a", verify="true"))
    directory = harness.directory / "home/.claude"
    harness.write_files({directory / "CLAUDE.md": "Original"})
    paths = [str(directory / name) for name in ("CLAUDE.md", "settings.json", "agents/new.md")]
    harness.commit_files(
        {"write.sh": f"for path in {' '.join(paths)}; do mkdir -p ${{path%/*}}; echo 1 > $path; done"}
    )
    script = create_sequential_script(program.build_shell_call(f"sh write.sh; {WRITE_FILE_SCRIPT}"))
    with serve_default_provider(harness, program, script) as provider:
        run_goal(harness, program, "--sandbox").assert_exit_code(0)
    assert provider.requests[-1].tool_results[0].count("Read-only file system") == len(paths)
    assert (directory / "CLAUDE.md").read_text() == "Original"
    assert not (directory / "settings.json").exists() and not (directory / "agents").exists()


@pytest.mark.parametrize("program", [CODEX], indirect=True, ids=["codex"])
@pytest.mark.parametrize("upgrade_status", [101, 403, 502])
def test_codex_uses_a_websocket_or_falls_back_to_https(harness, program, upgrade_status):
    script = create_sequential_script()
    with serve_default_provider(harness, program, script, upgrade_status=upgrade_status) as provider:
        result = invoke_preset(harness, program)
    assert (result.exit_status, result.message) == (AgentExitStatus.FINISHED, "Done.")
    assert provider.websocket_request_count == (upgrade_status == 101)


@pytest.mark.parametrize("program", [CODEX], indirect=True, ids=["codex"])
def test_wrapped_codex_switches_to_http_without_retries(harness, program):
    with serve_default_provider(harness, program, create_sequential_script()) as provider:
        (harness.directory / "home/.codex/auth.json").unlink()
        result = harness.run_cli(
            *("wrap", "codex", "exec", "Go"),
            CODEX_API_KEY=DUMMY_API_KEY,
            SSL_CERT_FILE=harness.environment["CODEX_CA_CERTIFICATE"],
        ).assert_exit_code(0)
    assert (len(provider.requests), provider.websocket_request_count) == (1, 0)
    assert "Reconnecting" not in result.stderr


@pytest.mark.parametrize("program", [CODEX], indirect=True, ids=["codex"])
def test_run_without_credits_uses_no_attempt_and_quotes_the_provider(harness, program):
    harness.create_project(build_checklist("a", verify="true"))
    with serve_default_provider(harness, program, lambda _: CODEX_ERRORS["credits"][0]) as provider:
        result = run_goal(harness, program).assert_exit_code(3)
    assert "Your workspace is out of credits" in result.json["reason"]
    assert result.states == {"a": "open"} and len(provider.requests) == 1


def test_judge_planner_worker_and_reviewer_use_the_fallback(harness, require_program):
    require_program("claude"), require_program("codex")
    harness.create_project("# Notes\n\nWrite the notes.\n\nVERIFY: true\n")
    answers_by_field = {
        "clear": {"clear": True, "questions": []},
        "tasks": {"tasks": [{"id": "a", "title": "a"}]},
        "approved": APPROVING_REVIEW,
    }
    worker_script, answered_fields = (
        create_sequential_script(CODEX.build_shell_call(WRITE_FILE_SCRIPT)),
        set(),
    )

    def build_response(request):
        if "/messages" in request.path:
            return CLAUDE_ERRORS["credits"][0]
        if not (output_format := request.body.get("text", {}).get("format")):
            return worker_script(request)
        (field,) = output_format["schema"]["properties"].keys() & answers_by_field
        answered_fields.add(field)
        return CODEX.build_structured_answer(answers_by_field[field])

    with serve_default_provider(harness, (CLAUDE, CODEX), build_response):
        result = harness.run_cli(
            *("orchestrate", "goal.md", "--json", "--workers", "2", "--fallback-agent", "codex"),
            *("--agent", "claude", "--planner", "claude"),
        ).assert_exit_code(0)
    assert answered_fields == answers_by_field.keys() and "a.txt" in harness.list_files()
    assert any("`claude` is disabled" in note and "Credit balance" in note for note in result.json["notes"])
