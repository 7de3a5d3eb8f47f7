"""Memory during a run: briefings for workers, promotion of their facts, and the wiki log."""

import signal

from hypothesis import given
from hypothesis import strategies as st

from loomwork.orchestrator.run.prompts.briefing import format_briefing
from tests.support.agents import CLAUDE, create_sequential_script, serve_scripted_model
from tests.support.harness import WRITE_FILE_SCRIPT, build_checklist, wait_until
from tests.support.mcp_client import TOOL_SHELL_FUNCTION

SAVE_PROMPT_SCRIPT = f'cat > "$ARTIFACTS/$LOOMWORK_TASK_ID"; {WRITE_FILE_SCRIPT}'


def get_fact_scopes(harness):
    return {fact["text"]: fact["scope"] for fact in harness.run_cli("memory", "list", "--json").json["facts"]}


def test_only_facts_from_completed_tasks_reach_later_workers(harness, require_program):
    require_program("claude")
    harness.create_project(
        build_checklist(
            "invoice-export", "failing-task", ("invoice-import", "after: invoice-export"), verify="true"
        )
    )
    steps_by_task = {
        "invoice-export": [
            CLAUDE.build_tool_call("memory_save", text="Invoice ids are base36."),
            CLAUDE.build_shell_call(WRITE_FILE_SCRIPT),
        ],
        "failing-task": [CLAUDE.build_tool_call("memory_save", text="Invoice totals are guesses.")],
        "invoice-import": [
            CLAUDE.build_tool_call("memory_recall", query="invoice"),
            CLAUDE.build_shell_call(WRITE_FILE_SCRIPT),
        ],
    }

    def build_response(request):
        task = next(name for name in steps_by_task if f"Your task\\n\\n{name}" in request.text)
        return create_sequential_script(*steps_by_task[task])(request)

    with serve_scripted_model(harness, CLAUDE, build_response) as requests:
        harness.run_cli("loop", "goal.md", "--reviewer", "none", "--attempts", "1").assert_exit_code(1)
    first_request, *_, last_request = (
        request for request in requests if "Your task\\n\\ninvoice-import" in request.text
    )
    assert (
        "base36" in first_request.text
        and "base36" in last_request.tool_results[0]
        and "guesses" not in last_request.text
    )
    assert get_fact_scopes(harness) == {"Invoice ids are base36.": "project"}


def test_fact_is_unverified_until_its_task_is_done(harness):
    harness.create_project(build_checklist("a", verify="true"))
    agent_script = f"""{TOOL_SHELL_FUNCTION}
        tool memory_save '{{"text": "The cache is warm."}}'; touch $ARTIFACTS/saved
        until test -f $ARTIFACTS/go; do sleep 0.05; done; {WRITE_FILE_SCRIPT}
    """
    process = harness.start_fan(agent_script)
    wait_until((harness.artifact_directory / "saved").exists)
    assert harness.run_cli("memory", "recall", "cache", "--json").json["results"][0]["unverified"]
    process.send_signal(signal.SIGKILL), process.wait()
    harness.run_fan().assert_exit_code(0)
    assert get_fact_scopes(harness) == {"The cache is warm.": "project"}
    bodies = [
        entry["body"]
        for entry in harness.run_cli("wiki", "recent", "--event", "cycle", "--json").json["entries"]
    ]
    assert "`met`" in bodies[0] and "killed" in bodies[1]


def test_facts_from_losing_best_of_attempt_are_not_promoted(harness):
    harness.create_project(build_checklist("a", verify="test ! -f bad"))
    agent_script = f"""{TOOL_SHELL_FUNCTION}
        test $LOOMWORK_ATTEMPT = 1 && touch bad && word=Wrong || word=Right
        tool memory_save '{{"text": "'$word' ideas were had."}}'; {WRITE_FILE_SCRIPT}
    """
    harness.run_fan(agent_script, "--best-of", "2").assert_exit_code(0)
    assert get_fact_scopes(harness) == {"Right ideas were had.": "project"}


def test_briefing_contains_only_relevant_facts_and_files(harness):
    files = {"shop/cart.py": "class Cart: ...\n", "tests/test_cart.py": "import shop.cart\n", "other.py": ""}
    harness.create_project(build_checklist("prices", ("cart-coupons", "after: prices"), verify="true"), files)
    harness.run_cli("memory", "save", "No new dependencies.", "--type", "constraint")
    harness.run_cli("memory", "save", "Coupons never stack.")
    harness.run_cli("memory", "save", "The logo is blue.")
    harness.run_fan(SAVE_PROMPT_SCRIPT).assert_exit_code(0)
    briefing = harness.read_artifact("cart-coupons").partition("What is known")[2]
    for expected in (
        "No new dependencies",
        "never stack",
        "prices.txt",
        "shop/cart.py",
        "tests/test_cart.py",
    ):
        assert expected in briefing
    assert "logo" not in briefing and "other.py" not in briefing


@given(st.lists(st.text()), st.lists(st.text()), st.integers(0, 400))
def test_briefing_does_not_exceed_max_bytes(constraints, facts, max_bytes):
    assert (
        len(format_briefing(constraints, {"Facts": facts, "Files": ["a.py"]}, max_bytes).encode())
        <= max_bytes
    )


def test_reviewer_prompt_includes_known_false_positives(harness):
    harness.create_project(build_checklist("a", verify="true"))
    harness.run_cli(
        "memory", "false-positive", "The loop is unbounded", "Its caller has a timeout"
    ).assert_exit_code(0)
    harness.run_fan(WRITE_FILE_SCRIPT, "--reviewer", 'cat > "$ARTIFACTS/review"').assert_exit_code(0)
    assert "The loop is unbounded" in harness.read_artifact("review")


def test_every_cycle_is_logged_in_wiki(harness):
    harness.create_project(
        build_checklist("write-the-file-a.txt", verify="true").replace(
            "The goal", "Write [[files]] for a user"
        )
    )
    agent_script = 'echo $LOOMWORK_ATTEMPT > "$LOOMWORK_TASK_ID"; echo "LOOMWORK_TOKENS: 700"'
    reviewer_command = 'test -n "$LOOMWORK_TASK_ID" || ls follow-up-* || { echo Not enough; false; }'
    result = harness.run_orchestrate(agent_script, "--reviewer", reviewer_command).assert_exit_code(0)
    pages = harness.run_cli("wiki", "list", "--json").json["pages"]
    first_page, second_page = (
        harness.run_cli("wiki", "read", name).stdout for name in sorted(page["name"] for page in pages)
    )
    assert (
        result.json["tasks"][0]["commit"][:12] in first_page
        and "Not enough" in first_page
        and " tokens, $0.00" in first_page
    )
    assert result.json["tasks"][1]["commit"][:12] in second_page and "`met`" in second_page


def test_unusable_wiki_and_code_graph_do_not_stop_run(harness):
    harness.create_project(build_checklist("a", verify="true"), {"cart.py": ""})
    harness.run_cli("memory", "list").assert_exit_code(0)
    for name in ("wiki", "code"):
        next(harness.state_directory.glob("projects/*/loomwork.db")).with_name(name).touch()
    assert [note.split()[1] for note in harness.run_fan().assert_exit_code(0).json["notes"]] == [
        "wiki",
        "code",
    ]
