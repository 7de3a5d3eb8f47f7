import json

import pytest

from loomwork.workers.agents.adapters.base import NO_LOGIN
from loomwork.workers.agents.adapters.copilot import CopilotCli
from tests.support.agents import COPILOT, DUMMY_API_KEY, serve_scripted_model
from tests.support.harness import build_checklist
from tests.support.model_server import INPUT_TOKENS, OUTPUT_TOKENS, build_text_block


def test_retry_resumes_the_session_in_the_strict_sandbox(harness, require_program):
    require_program("copilot")
    require_program("bwrap")
    harness.create_project(build_checklist("note", verify="test -f second.txt"))
    harness.environment["COPILOT_GITHUB_TOKEN"] = DUMMY_API_KEY
    harness.write_files({harness.directory / "home/.copilot/settings.json": '{"beep": false}'})
    steps = [
        COPILOT.build_shell_call('echo "[$COPILOT_GITHUB_TOKEN]" > first.txt'),
        build_text_block("Done."),
        COPILOT.build_shell_call("echo 2 > second.txt"),  # reached only with the first attempt's replies
        build_text_block("Done."),
    ]
    with serve_scripted_model(harness, COPILOT, lambda request: steps[request.reply_count]) as requests:
        arguments = ("--agent", "copilot", "--reviewer", "none", "--attempts", "2", "--sandbox", "--json")
        result = harness.run_cli("fan", "goal.md", *arguments).assert_exit_code(0)
    assert len(requests) == 4 and result.json["tokens"] == 4 * (INPUT_TOKENS + OUTPUT_TOKENS)
    assert harness.read_file("first.txt").strip() == "[]"


@pytest.mark.parametrize(
    ("variables", "config", "expected_billing"),
    [
        ({"GH_TOKEN": "a"}, {}, NO_LOGIN),
        ({}, {"loggedInUsers": [{"login": "user"}]}, "subscription"),
        ({"GH_TOKEN": "a", "COPILOT_GITHUB_TOKEN": "b"}, {}, "subscription ($COPILOT_GITHUB_TOKEN)"),
        (
            {"GH_TOKEN": "a", "COPILOT_PROVIDER_BASE_URL": "b"},
            {},
            "custom provider ($COPILOT_PROVIDER_BASE_URL)",
        ),
    ],
)
def test_billing_follows_the_precedence_of_logins(tmp_path, variables, config, expected_billing):
    (tmp_path / "config.json").write_text(f"// This file is managed automatically.\n{json.dumps(config)}")
    environment = {"COPILOT_HOME": str(tmp_path), "PATH": str(tmp_path), **variables}
    assert CopilotCli().describe_billing(environment) == expected_billing
