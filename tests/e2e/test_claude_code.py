"""The real Claude Code program, against a scripted model on loopback."""

from functools import partial

import pytest

from tests.support.agents import CLAUDE, serve_scripted_model
from tests.support.harness import build_checklist
from tests.support.model_server import (
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    ScriptedHttpError,
    build_text_block,
    build_tool_use_block,
)
from tests.support.sample_projects import EDIT_SHELL_FUNCTION, FIX_PYTHON_SCRIPT, UNITTEST_PROJECT

VERIFY_COMMAND = "python -m unittest"
FIX_TOOL_CALL = build_tool_use_block("Bash", command=EDIT_SHELL_FUNCTION + FIX_PYTHON_SCRIPT)
CHANGE_DOUBLE_SCRIPT = (
    "edit calc.py 's/2 \\* a/3 * a/'; edit test_calc.py 's/, 4)/, 6)/'; " + FIX_PYTHON_SCRIPT
)
APPROVAL = build_tool_use_block("StructuredOutput", approved=True, score=9, findings=[])


@pytest.fixture
def serve_model(harness, require_program):
    require_program("claude")
    harness.create_project(build_checklist("fix-add", verify=VERIFY_COMMAND), UNITTEST_PROJECT)

    return partial(serve_scripted_model, harness, CLAUDE)


def is_query(request):
    return "StructuredOutput" in request.tools


def create_model_script(answer, worker_step=FIX_TOOL_CALL):
    """Return a model script in which the worker replies with `worker_step`, and queries get `answer`."""

    def build_response(request):
        if is_query(request):
            return answer(request) if callable(answer) else answer
        return build_text_block("Done.") if request.reply_count else worker_step

    return build_response


def run_goal(harness, *arguments, command="fan"):
    return harness.run_cli(command, "goal.md", "--json", *arguments)


def test_task_lands_after_retry_of_failed_verify(harness, serve_model):
    def build_response(request):
        if is_query(request):
            return APPROVAL
        # The conversation is resumed, with the failure. The first prompt has the base's failure too.
        if "AssertionError: -1 != 5" in request.text.partition("The work was not accepted")[2]:
            return build_text_block("Done.") if "a + b" in request.text else FIX_TOOL_CALL
        if request.reply_count:
            return build_text_block("All tests pass.")
        return build_tool_use_block(
            "Write", file_path=f"{harness.list_worktrees('slot')[0]}/NOTES.md", content="I looked.\n"
        )

    with serve_model(build_response) as requests:
        result = run_goal(harness, "--workers", "4", "--verify").assert_exit_code(0)
    assert "Agent: claude (detected)" in result.stderr
    assert harness.ticked_tasks == harness.list_landed_subjects() == ["fix-add"]
    assert "a + b" in harness.read_file("calc.py")
    assert harness.list_files() == {*UNITTEST_PROJECT, "NOTES.md"}
    assert [attempt["verdict"] for attempt in harness.run_cli("show", "fix", "--json").json["attempts"]] == [
        "red",
        "landed",
    ]
    assert result.json["tokens"] == len(requests) * (INPUT_TOKENS + OUTPUT_TOKENS)
    assert result.json["cost_usd"] > 0


def test_task_proved_by_own_verify_skips_review(harness, serve_model):
    harness.write_files(
        {
            "goal.md": build_checklist(
                ("fix-add", f"verify: {VERIFY_COMMAND} test_calc"), verify=VERIFY_COMMAND
            )
        }
    )
    with serve_model(create_model_script(APPROVAL)) as requests:
        run_goal(harness).assert_exit_code(0)
    assert not any(map(is_query, requests))


def test_reviewer_has_only_read_tools(harness, serve_model):
    def answer_query(request):
        return (
            APPROVAL
            if request.reply_count
            else build_tool_use_block("Bash", command=f"touch {harness.artifact_directory}/written")
        )

    with serve_model(create_model_script(answer_query)) as requests:
        run_goal(harness).assert_exit_code(0)
    assert not (harness.artifact_directory / "written").exists()
    assert {"Bash", "Write", "Edit"}.isdisjoint(next(filter(is_query, requests)).tools)


@pytest.mark.parametrize(
    "answer",
    [
        build_text_block("Looks good to me. APPROVED."),
        ScriptedHttpError(400, "invalid_request_error"),
        build_tool_use_block("StructuredOutput", approved=True, score=3, findings=["It is a stub"]),
        build_tool_use_block("StructuredOutput", approved=False, score=9, findings=[]),
    ],
    ids=["prose", "error", "low score", "rejection"],
)
def test_task_does_not_land_without_valid_approval(harness, serve_model, answer):
    with serve_model(create_model_script(answer)):
        run_goal(harness, "--attempts", "1").assert_exit_code(1)
    assert harness.ticked_tasks == harness.list_landed_subjects() == []


@pytest.mark.parametrize(
    ("edit", "is_justified", "state"),
    [
        (CHANGE_DOUBLE_SCRIPT, True, "done"),
        (CHANGE_DOUBLE_SCRIPT, False, "blocked"),
        ("edit test_calc.py 's/, 5)/, -1)/'", True, "blocked"),
        ("edit test_calc.py '/test_double/,+1d'; " + FIX_PYTHON_SCRIPT, True, "done"),
        ("edit test_calc.py '/test_add/,+1d'", True, "blocked"),
    ],
    ids=["permitted", "not permitted", "a test that failed before", "a deletion", "a failing test deleted"],
)
def test_reviewer_can_permit_only_justified_edits_to_passing_tests(
    harness, serve_model, edit, is_justified, state
):
    answer = build_tool_use_block(
        "StructuredOutput", approved=True, score=9, findings=[], test_edits_justified=is_justified
    )
    with serve_model(
        create_model_script(answer, build_tool_use_block("Bash", command=EDIT_SHELL_FUNCTION + edit))
    ):
        assert run_goal(harness, "--attempts", "1").states == {"fix-add": state}
    assert harness.ticked_tasks == harness.list_landed_subjects() == ["fix-add"] * (state == "done")


def test_reviewer_cannot_permit_edit_hidden_from_diff(harness, serve_model):
    (harness.root / ".git/info/attributes").write_text("test_calc.py -diff\n")
    answer = build_tool_use_block(
        "StructuredOutput", approved=True, score=9, findings=[], test_edits_justified=True
    )
    with serve_model(
        create_model_script(
            answer, build_tool_use_block("Bash", command=EDIT_SHELL_FUNCTION + CHANGE_DOUBLE_SCRIPT)
        )
    ):
        assert run_goal(harness, "--attempts", "1").states == {"fix-add": "blocked"}


def test_orchestrate_judges_goal_first_and_reviews_final_diff(harness, serve_model):
    harness.write_files(
        {"goal.md": f"# Fix the sums\n\nSomething is off in calc.py.\n\nVERIFY: {VERIFY_COMMAND}\n"}
    )
    judgement = {"clear": False, "questions": ["Which function?"]}

    def answer_query(request):
        return (
            build_tool_use_block("StructuredOutput", **judgement)
            if "clear enough" in request.text
            else APPROVAL
        )

    with serve_model(create_model_script(answer_query)) as requests:
        assert "Which function?" in run_goal(harness, command="orchestrate").assert_exit_code(2).stderr
        assert len(requests) == 1
        judgement["clear"] = True
        run_goal(harness, command="orchestrate").assert_exit_code(0)
    assert is_query(requests[-1]) and "+    return a + b" in requests[-1].text


def test_agent_can_declare_task_blocked(harness, serve_model):
    with serve_model(
        lambda _: build_text_block("I cannot do this.\n\n**LOOMWORK_BLOCKED:** the spec is missing")
    ):
        assert (
            run_goal(harness).assert_exit_code(1).tasks["fix-add"]["reason"].endswith("the spec is missing")
        )


def test_authentication_error_stops_run_without_waiting_for_retries(harness, serve_model):
    with serve_model(lambda _: ScriptedHttpError(401, "authentication_error")) as requests:
        assert "logged in" in run_goal(harness).assert_exit_code(3).stderr
        assert len(requests) <= 3
        del harness.environment["ANTHROPIC_API_KEY"]
        assert "logged in" in run_goal(harness).assert_exit_code(3).stderr


def test_rate_limit_uses_fallback_agent_without_counting_attempt(harness, serve_model):
    with serve_model(lambda _: ScriptedHttpError(429, "rate_limit_error", {"retry-after": "3600"})):
        fallback = harness.create_script(EDIT_SHELL_FUNCTION + FIX_PYTHON_SCRIPT)
        assert (
            "paused"
            in run_goal(harness, "--fallback-agent", fallback, "--reviewer", "none", "--attempts", "1")
            .assert_exit_code(0)
            .stderr
        )


def test_rate_limited_reviewer_does_not_approve(harness, serve_model):
    with serve_model(
        create_model_script(ScriptedHttpError(429, "rate_limit_error", {"retry-after": "3600"}))
    ):
        assert run_goal(harness, "--for", "15s").assert_exit_code(1).states == {"fix-add": "open"}
    assert harness.list_landed_subjects() == []


def test_terminated_attempt_counts_its_cost(harness, serve_model):
    rate_limit_error = ScriptedHttpError(429, "rate_limit_error", {"retry-after": "45"})
    with serve_model(lambda request: rate_limit_error if request.reply_count else FIX_TOOL_CALL):
        result = run_goal(
            harness, "--fallback-agent", "echo LOOMWORK_TOKENS: 1", "--reviewer", "none"
        ).assert_exit_code(0)
    assert result.json["cost_usd"] > 0
    assert result.json["tokens"] == INPUT_TOKENS + OUTPUT_TOKENS + 1


def test_budget_is_exceeded_by_at_most_one_request(harness, serve_model):
    with serve_model(lambda _: build_tool_use_block("Bash", command="echo more >> draft")) as requests:
        result = run_goal(harness, "--budget", "0.05").assert_exit_code(1)
    assert "budget" in result.json["reason"]
    assert 0.049 <= result.json["cost_usd"] <= 0.05 + result.json["cost_usd"] / len(requests) + 1e-9
    assert "draft" in harness.list_files(harness.list_snapshot_refs()[-1])


def test_budget_is_rejected_if_reviewer_reports_no_cost(harness, serve_model, require_program):
    require_program("codex")
    with serve_model(lambda _: build_text_block("Done.")) as requests:
        result = run_goal(harness, "--budget", "1", "--reviewer", "codex").assert_exit_code(2)
    assert "`codex` reports no cost" in result.stderr and not requests
