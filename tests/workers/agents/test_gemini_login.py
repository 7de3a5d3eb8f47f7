"""Gemini CLI with a Google login, against a mock of Google's OAuth and Code Assist hosts."""

import json
import select
import time
from typing import override

import pytest

from tests.support.agents import APPROVING_REVIEW, GEMINI, create_sequential_script
from tests.support.harness import build_checklist
from tests.support.provider_proxy import ProviderHandler, serve_default_provider

ACCESS_TOKEN = "refreshed-access-token"
HANDSHAKE_LATENCY_SECONDS = 0.2
INELIGIBLE_MESSAGE = "This client cannot be used with your account."


class CodeAssistHandler(ProviderHandler):
    """Serves an account that has a licence only in the project `company`."""

    @override
    def end_headers(self):
        super().end_headers()
        if self.command == "CONNECT":
            # Node fails a request with "socket hang up" if the TLS handshake's response arrives before the
            # request has its socket. Only a server without latency can respond that early.
            select.select([self.connection], [], [])
            time.sleep(HANDSHAKE_LATENCY_SECONDS)

    @override
    def do_POST(self):
        content = self.rfile.read(int(self.headers.get("content-length", 0)))
        if self.path == "/token":
            self.send_json(200, {"access_token": ACCESS_TOKEN, "expires_in": 3600})
        elif self.headers["authorization"] != f"Bearer {ACCESS_TOKEN}":
            self.send_json(401, {})
        elif self.path == "/tokeninfo":
            self.send_json(200, {"expires_in": 3600, "scope": "openid"})
        elif self.path.endswith(":loadCodeAssist"):
            project = json.loads(content).get("cloudaicompanionProject")
            account = {"currentTier": {"id": "standard-tier"}, "cloudaicompanionProject": project}
            self.send_json(200, account | {"ineligibleTiers": [{"reasonMessage": INELIGIBLE_MESSAGE}]})
        elif ":streamGenerateContent" in self.path:
            request, step = self.run_script(json.loads(content)["request"])
            response = request.api.format_stream(step, request.body).removeprefix("data: ").strip()
            self.send_text(200, "text/event-stream", f'data: {{"response": {response}}}\n\n')
        else:
            self.send_json(200, {})


@pytest.fixture(autouse=True)
def log_in(harness, require_program):
    require_program("gemini")
    harness.create_project(build_checklist("note", verify="true"))
    settings = {
        "security": {"auth": {"selectedType": "oauth-personal"}},
        "model": {"name": "gemini-2.5-pro"},
        "privacy": {"usageStatisticsEnabled": False},
    }
    expired_login = {"access_token": "expired", "refresh_token": "refresh", "expiry_date": 1}
    for name, content in {"settings.json": settings, "oauth_creds.json": expired_login}.items():
        harness.write_files({harness.directory / "home/.gemini" / name: json.dumps(content)})


def test_licensed_account_refreshes_its_token_as_worker_and_reviewer(harness):
    approve_change = create_sequential_script(GEMINI.build_structured_answer(APPROVING_REVIEW))
    write_note = create_sequential_script(GEMINI.build_shell_call("echo 1 > note.txt"))
    harness.write_files({".env": "GOOGLE_CLOUD_PROJECT=company\n"})

    def build_response(request):
        return (write_note if GEMINI.shell_tool in request.tools else approve_change)(request)

    with serve_default_provider(harness, (), build_response, CodeAssistHandler) as provider:
        result = harness.run_cli("fan", "goal.md", "--agent", "gemini", "--reviewer", "gemini")
    assert "Billing for gemini: subscription" in result.assert_exit_code(0).stderr
    assert len(provider.requests) == 3 and "note.txt" in harness.list_files()
    login_path = harness.directory / "home/.gemini/oauth_creds.json"
    assert json.loads(login_path.read_text())["access_token"] == ACCESS_TOKEN


def test_ineligible_account_stops_the_run_with_the_reason(harness):
    with serve_default_provider(harness, (), create_sequential_script(), CodeAssistHandler) as provider:
        result = harness.run_cli("fan", "goal.md", "--agent", "gemini", "--reviewer", "none")
    assert INELIGIBLE_MESSAGE in result.assert_exit_code(3).stderr
    assert not provider.requests
