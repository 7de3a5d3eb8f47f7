"""How the errors of Gemini CLI, opencode, Copilot CLI and ACP agents are classified."""

import json

import pytest

from loomwork.workers.agents.adapters.acp_client import classify_error
from loomwork.workers.agents.adapters.presets import PRESETS
from loomwork.workers.agents.base import AgentExitStatus, AgentInvocation
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.processes.runner import ProcessExit, ProcessTimeouts
from tests.support.agents import COPILOT, GEMINI, OPENCODE, serve_scripted_model
from tests.support.harness import build_checklist
from tests.support.model_server import ScriptedHttpError

UNAVAILABLE, RATE_LIMITED = AgentExitStatus.UNAVAILABLE, AgentExitStatus.RATE_LIMITED
REFUSED, FAILED = AgentExitStatus.REFUSED, AgentExitStatus.FAILED
QUOTA_MESSAGE = "You exceeded your current quota, please check your plan and billing details."


def parse_output(directory, preset_name, events, exit_code=1):
    """Return the exit status and the parser after `events`, of which a string is a line of stderr."""
    invocation = AgentInvocation(
        directory, {"HOME": str(directory)}, "", directory / "log", ProcessTimeouts(60)
    )
    parser = PRESETS[preset_name].create_event_parser(invocation, SecretRedactor({}), directory)
    for event in events:
        parser.feed_chunk(f"{event if isinstance(event, str) else json.dumps(event)}\n".encode())
    return parser.resolve_exit_status(ProcessExit(exit_code, None)), parser


@pytest.mark.parametrize(
    ("error_type", "message", "exit_code", "expected_status", "expected_seconds"),
    [
        ("TerminalQuotaError", "You have exhausted your daily quota on this model.", 173, RATE_LIMITED, None),
        ("TerminalQuotaError", "Your quota will reset after 2h5m30s.", 173, RATE_LIMITED, 7530),
        ("TerminalQuotaError", "Quota exceeded.\nSuggested retry after 400s.", 1, RATE_LIMITED, 400),
        ("RetryableQuotaError", f"{QUOTA_MESSAGE} limit: 10. Please retry in 900ms", 173, RATE_LIMITED, None),
        ("TerminalQuotaError", f"{QUOTA_MESSAGE} limit: 0. Please retry in 400s", 173, UNAVAILABLE, None),
        ("TerminalQuotaError", "Your project has exceeded its monthly spending cap.", 144, UNAVAILABLE, None),
        ("ModelNotFoundError", "Requested entity was not found.", 148, UNAVAILABLE, None),
        ("ValidationRequiredError", "Verify your account to continue.", 1, UNAVAILABLE, None),
        ("ApiError", "User location is not supported for the API use.", 144, UNAVAILABLE, None),
        ("ApiError", "The input token count exceeds the maximum.", 144, REFUSED, None),
        ("TypeError", "fetch failed", 1, RATE_LIMITED, None),
        ("FatalTurnLimitedError", "Reached max session turns for this session.", 53, FAILED, None),
    ],
)
def test_gemini_result_error(tmp_path, error_type, message, exit_code, expected_status, expected_seconds):
    result = {"type": "result", "status": "error", "error": {"type": error_type, "message": message}}
    status, parser = parse_output(tmp_path, "gemini", [{"type": "init"}, result], exit_code)
    assert (status, parser.error, parser.retry_after_seconds) == (expected_status, message, expected_seconds)


@pytest.mark.parametrize(
    ("name", "details", "expected_status"),
    [
        ("APIError", {"message": "Quota exceeded. Check your plan and billing details."}, UNAVAILABLE),
        ("APIError", {"message": "To use Codex with your ChatGPT plan, upgrade to Plus"}, UNAVAILABLE),
        ("APIError", {"message": "Your credit balance is too low", "statusCode": 400}, UNAVAILABLE),
        ("APIError", {"message": f"{QUOTA_MESSAGE} See /docs/rate-limits.", "statusCode": 429}, RATE_LIMITED),
        ("APIError", {"message": "Server error.", "isRetryable": True}, RATE_LIMITED),
        ("ProviderAuthError", {"message": "The key is missing"}, UNAVAILABLE),
        ("UnknownError", {"message": "Model not found: scripted/none"}, UNAVAILABLE),
        ("ContextOverflowError", {"message": "Input exceeds context window of this model"}, REFUSED),
        ("MessageOutputLengthError", {}, FAILED),
    ],
)
def test_opencode_error_event(tmp_path, name, details, expected_status):
    event = {"type": "error", "error": {"name": name, "data": details}}
    assert parse_output(tmp_path, "opencode", [event])[0] is expected_status


@pytest.mark.parametrize(
    ("error", "expected_status"),
    [
        ({"errorType": "quota", "errorCode": "quota_exceeded", "statusCode": 429}, UNAVAILABLE),
        ({"errorType": "quota", "errorCode": "session_quota_exceeded", "statusCode": 402}, REFUSED),
        ({"errorType": "rate_limit", "errorCode": "user_weekly_rate_limited"}, RATE_LIMITED),
        ({"errorType": "policy"}, UNAVAILABLE),
        ({"errorType": "context_limit", "statusCode": 400}, REFUSED),
    ],
)
def test_copilot_session_error(tmp_path, error, expected_status):
    events = [
        {"type": "session.error", "data": error | {"message": "Why"}},
        {"type": "result", "exitCode": 1},
    ]
    status, parser = parse_output(tmp_path, "copilot", events)
    assert (status, parser.error) == (expected_status, "Why")


@pytest.mark.parametrize(
    ("line", "expected_status"),
    [
        ("Error: No authentication information found.", UNAVAILABLE),
        ("Error: No session, task, or name matched '0cb916db'.", FAILED),
    ],
)
def test_copilot_startup_error(tmp_path, line, expected_status):
    assert parse_output(tmp_path, "copilot", [line])[0] is expected_status


@pytest.mark.parametrize(
    ("code", "text", "expected_status"),
    [
        (-32000, "Please run /login", UNAVAILABLE),
        (-32603, "Internal error (code -32603) 429 insufficient_quota", UNAVAILABLE),
        (-32603, "Internal error (code -32603) HTTP 503.", RATE_LIMITED),
        (-32603, "Internal error (code -32603) 400 The prompt is too long", REFUSED),
        (-32603, "Internal error (code -32603) at agent.js:401:9, in version 1.500.2", FAILED),
    ],
)
def test_acp_request_error(code, text, expected_status):
    assert classify_error(code, text) == expected_status


@pytest.mark.parametrize(
    ("program", "http_status", "message"),
    [
        (GEMINI, 400, "Your project has exceeded its monthly spending cap."),
        (OPENCODE, 429, QUOTA_MESSAGE),
        (COPILOT, 402, "You've run out of your AI credits."),
    ],
    ids=["gemini", "opencode", "copilot"],
)
def test_exhausted_credits_stop_the_run_and_are_quoted(
    harness, require_program, program, http_status, message
):
    require_program(program.name)
    harness.create_project(build_checklist("note", verify="true"))
    error = ScriptedHttpError(http_status, "error", {"retry-after": "1"}, {"message": message})
    with serve_scripted_model(harness, program, lambda _: error) as requests:
        result = harness.run_cli("fan", "goal.md", "--agent", program.name, "--reviewer", "none")
    assert message in result.assert_exit_code(3).stdout + result.stderr
    assert len(requests) <= 3
    attempts = harness.run_cli("show", "note", "--json").json["attempts"]
    assert [attempt["ending"] for attempt in attempts] == ["unavailable"]


@pytest.mark.parametrize(("http_status", "expected_status"), [(429, RATE_LIMITED), (400, REFUSED)])
def test_claude_waits_for_a_reset_only_after_a_limit_error(tmp_path, http_status, expected_status):
    events = [
        {"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": 2**32}},
        {"type": "result", "is_error": True, "terminal_reason": "api_error", "api_error_status": http_status},
    ]
    status, parser = parse_output(tmp_path, "claude", events)
    assert (status, bool(parser.retry_after_seconds)) == (expected_status, http_status == 429)
