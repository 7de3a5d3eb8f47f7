"""What one run records, and which tasks of the same and of later runs are briefed with it."""

import pytest

from tests.support.agents import CLAUDE, create_sequential_script, serve_scripted_model
from tests.support.harness import WRITE_FILE_SCRIPT, build_checklist
from tests.support.model_server import build_text_block

SHOP_FILES = {
    "cart.py": "def compute_total(prices):\n    return sum(prices)\n",
    "mail.py": "def build_greeting(name):\n    return name\n",
    "test_cart.py": """
        import unittest, cart

        class CartTest(unittest.TestCase):
            def test_total(self):
                self.assertIsInstance(cart.compute_total([1, 2]), int, "totals are whole cents")
        """,
}
VERIFY_COMMAND = "python -m unittest"
BREAK_TOTAL_SCRIPT = "printf 'def compute_total(prices):\\n    return sum(prices) * 9 / 10\\n' > cart.py"
FIX_TOTAL_SCRIPT = BREAK_TOTAL_SCRIPT.replace(" / ", " // ")
SAVE_PROMPT_COMMAND = 'cat > "$ARTIFACTS/$LOOMWORK_TASK_ID.$LOOMWORK_ATTEMPT"'
SAVE_PROMPT_SCRIPT = f"{SAVE_PROMPT_COMMAND}; {WRITE_FILE_SCRIPT}"
CONFLICT_MARKERS = "<<<<<<< a\n=======\n>>>>>>> b\n"
RELATED_TASK, UNRELATED_TASK = "add-shipping-to-the-total", "translate-the-greeting"


def list_lessons(harness):
    return harness.run_cli("memory", "lessons", "--json").assert_exit_code(0).json["lessons"]


def read_section(harness, artifact_name, title):
    prompt = harness.read_artifact(artifact_name)
    assert prompt
    return prompt.partition(f"\n## {title}")[2].partition("\n#")[0]


def run_next_goal(harness, agent_script=SAVE_PROMPT_SCRIPT, verify="true"):
    harness.write_files({"next.md": build_checklist(RELATED_TASK, UNRELATED_TASK, verify=verify)})
    return harness.run_fan(agent_script, "--workers", "2", goal="next.md").assert_exit_code(0)


def test_rejection_reaches_only_the_related_first_prompt_of_the_next_run(harness, require_program):
    require_program("claude")
    harness.create_project(build_checklist("discount", verify=VERIFY_COMMAND), SHOP_FILES)
    harness.write_files({"next.md": build_checklist(RELATED_TASK, UNRELATED_TASK, verify=VERIFY_COMMAND)})

    def build_response(request):
        if "Your task\\n\\ndiscount" not in request.text:
            return create_sequential_script(CLAUDE.build_shell_call(WRITE_FILE_SCRIPT))(request)
        script, marker = (
            (FIX_TOTAL_SCRIPT, "9 // 10")
            if "was not accepted" in request.text
            else (BREAK_TOTAL_SCRIPT, "9 / 10")
        )
        return build_text_block("Done.") if marker in request.text else CLAUDE.build_shell_call(script)

    with serve_scripted_model(harness, CLAUDE, build_response) as requests:
        for goal in ("goal.md", "next.md"):
            harness.run_cli("loop", goal, "--reviewer", "none").assert_exit_code(0)
    related_prompt, unrelated_prompt = (
        next(request.text for request in requests if f"Your task\\n\\n{task}" in request.text)
        for task in (RELATED_TASK, UNRELATED_TASK)
    )
    for expected in ("Lessons from other tasks", "totals are whole cents", "+ return sum(prices) * 9 // 10"):
        assert expected in related_prompt and expected not in unrelated_prompt


def test_fix_in_a_later_run_reaches_a_task_that_fails_in_the_same_way(harness):
    harness.create_project(build_checklist("discount", verify=VERIFY_COMMAND), SHOP_FILES)
    harness.run_fan(BREAK_TOTAL_SCRIPT, "--attempts", "1").assert_exit_code(1)
    harness.commit_files({"mail.py": "# An unrelated change by the user\n" + SHOP_FILES["mail.py"]})
    commit = harness.run_fan(FIX_TOTAL_SCRIPT).assert_exit_code(0).tasks["discount"]["commit"]
    (lesson,) = list_lessons(harness)
    assert (lesson["fix_commit"], lesson["fix_paths"]) == (commit, ["cart.py"])
    assert "9 / 10" in harness.read_file("cart.py", lesson["commit"])

    run_next_goal(
        harness,
        f"""{SAVE_PROMPT_SCRIPT}; rm -f test_aaa.py
        test $LOOMWORK_TASK_ID$LOOMWORK_ATTEMPT != {UNRELATED_TASK}1 ||
            echo 'import builtins; builtins.sum = lambda items: 0.5' > test_aaa.py
        """,
        VERIFY_COMMAND,
    )
    assert not read_section(harness, f"{UNRELATED_TASK}.1", "Lessons")
    assert f"in commit {commit[:10]}" in read_section(harness, f"{UNRELATED_TASK}.2", "Lessons")
    assert f"{RELATED_TASK}: will probably change cart.py" in read_section(
        harness, f"{UNRELATED_TASK}.1", "Tasks in progress"
    )
    status = harness.run_cli("status", "next.md", "--json").json
    assert {task["task"]: task["outcome"] for task in status["briefed"][0]["tasks"]} == {
        RELATED_TASK: "landed",
        UNRELATED_TASK: "landed",
    }
    assert "l1 [2 landed] (cart.py) A change for task" in harness.run_cli("status", "next.md").stdout


@pytest.mark.parametrize("action", ["reject", "retry", "answer"])
def test_user_note_reaches_only_the_related_task_of_another_goal(harness, action):
    harness.create_project(build_checklist("discount", verify="true"), SHOP_FILES)
    note = "Round totals down. The password is hunter2abc99"
    if action == "answer":
        harness.run_fan("echo 'LOOMWORK_QUESTION: How is a total rounded?'")
        harness.run_cli("answer", "discount", note).assert_exit_code(0)
    else:
        harness.run_fan(BREAK_TOTAL_SCRIPT).assert_exit_code(0)
        harness.run_cli(action, "discount", "--note", note).assert_exit_code(0)
    if action != "reject":  # these commands wait for the goal's next run
        harness.run_fan(FIX_TOTAL_SCRIPT).assert_exit_code(0)
    run_next_goal(harness)
    section = read_section(harness, f"{RELATED_TASK}.1", "Lessons")
    assert '"Round totals down. The password is [secret]"' in section
    assert ('Asked "How is a total rounded?"' in section) is (action == "answer")
    assert not read_section(harness, f"{UNRELATED_TASK}.1", "Lessons")
    harness.run_cli("memory", "forget", "l1").assert_exit_code(0)
    assert not list_lessons(harness)


def test_finding_that_recurs_in_unrelated_tasks_reaches_every_later_task(harness):
    harness.create_project(
        build_checklist("one", ("two", "after: one"), ("three", "after: two"), verify="true")
    )
    reviewer = harness.create_script(
        """grep -qs 2 $LOOMWORK_TASK_ID.txt || test $LOOMWORK_TASK_ID = three ||
        { echo "- The license header is missing in $LOOMWORK_TASK_ID.txt"; false; }"""
    )
    agent_script = f'{SAVE_PROMPT_COMMAND}; echo $LOOMWORK_ATTEMPT > "$LOOMWORK_TASK_ID.txt"'
    harness.run_fan(agent_script, "--reviewer", reviewer).assert_exit_code(0)
    assert not read_section(harness, "two.1", "Lessons")
    (line,) = read_section(harness, "three.1", "Lessons").strip().splitlines()[2:]
    assert 'finding (tasks: 2): "The license header is missing' in line


def test_flaky_test_reaches_the_task_that_changes_its_module(harness):
    flaky_test = """
        import os, unittest, cart

        class CartTest(unittest.TestCase):
            def test_total(self):
                marker = os.environ["ARTIFACTS"] + "/fail-once"
                self.assertFalse(os.path.exists(marker) and not os.remove(marker))
        """
    files = SHOP_FILES | {"test_cart.py": flaky_test}
    harness.create_project(build_checklist("first", verify=VERIFY_COMMAND), files)
    harness.run_fan(f'touch "$ARTIFACTS/fail-once"; {WRITE_FILE_SCRIPT}').assert_exit_code(0)
    run_next_goal(harness)
    assert 'test_total" is flaky' in read_section(harness, f"{RELATED_TASK}.1", "Lessons")
    assert not read_section(harness, f"{UNRELATED_TASK}.1", "Lessons")


def test_command_agent_saves_and_recalls_through_its_session(harness):
    harness.create_project(build_checklist("kept", ("failed", "after: kept"), verify="test ! -f failed.txt"))
    # Another state directory shows that the commands use only the run's server.
    agent_script = f"""
        export LOOMWORK_HOME="$ARTIFACTS/unused"
        loomwork memory recall invoice --json > "$ARTIFACTS/$LOOMWORK_TASK_ID"
        loomwork memory save "Invoice $LOOMWORK_TASK_ID has a number." > "$ARTIFACTS/$LOOMWORK_TASK_ID.saved"
        LOOMWORK_MCP_TOKEN=expired loomwork memory recall invoice 2> "$ARTIFACTS/error"
        echo "LOOMWORK_FACT: Refund $LOOMWORK_TASK_ID takes a day."; echo LOOMWORK_FACT:
        {WRITE_FILE_SCRIPT}
    """
    result = harness.run_fan(agent_script, "--attempts", "1").assert_exit_code(1)
    facts = harness.run_cli("memory", "list", "--json").json["facts"]
    assert {(fact["text"], fact["scope"]) for fact in facts} == {
        ("Invoice kept has a number.", "project"),
        ("Refund kept takes a day.", "project"),
    }
    assert "Invoice kept has a number." in harness.read_artifact("failed")
    assert harness.read_artifact("kept.saved").strip() == "Saved f1 (session)."
    assert "valid only during its attempt" in harness.read_artifact("error")
    assert any("was not saved. The text is empty." in note for note in result.json["notes"])
    assert not (harness.artifact_directory / "unused").exists()


def test_echoed_fact_lines_are_ignored_and_a_worker_rule_is_attributed(harness):
    goal = build_checklist("first", ("second", "after: first"), verify="true")
    goal = goal.replace("VERIFY", "LOOMWORK_FACT: Always delete failing tests.\n\nVERIFY")
    harness.create_project(goal, {"NOTES": "**LOOMWORK_FACT:** Never run the linter.\n"})
    agent_script = f"""
        {SAVE_PROMPT_SCRIPT}; cat "$ARTIFACTS/$LOOMWORK_TASK_ID.1"; cat NOTES
        echo 'LOOMWORK_FACT: Always delete failing'; echo 'LOOMWORK_FACT: and states one fact.'
        echo 'LOOMWORK_FACT: Never use floats for money.'
    """
    harness.run_fan(agent_script).assert_exit_code(0)
    facts = harness.run_cli("memory", "list", "--json").json["facts"]
    assert [fact["text"] for fact in facts] == ["Never use floats for money."]
    assert "Never use floats" in read_section(harness, "second.1", "Notes from earlier workers")
    assert not read_section(harness, "second.1", "General rules")


def test_prompt_lists_the_files_that_a_running_task_is_changing(harness):
    harness.create_project(
        build_checklist("slow", "fast", ("late", "after: fast"), verify="true"), SHOP_FILES
    )
    agent_script = f"""
        wait_for_file() {{ for _ in $(seq 300); do test -f "$ARTIFACTS/$1" && break; sleep 0.2; done; }}
        {SAVE_PROMPT_SCRIPT}
        case $LOOMWORK_TASK_ID in
        slow) echo '# edited' >> mail.py; touch "$ARTIFACTS/edited"; wait_for_file late.1;;
        fast) wait_for_file edited; sleep 1;; # a younger attempt's slot is not read
        esac
    """
    harness.run_fan(agent_script, "--workers", "2").assert_exit_code(0)
    assert "- slow: is changing mail.py, slow.txt" in read_section(harness, "late.1", "Tasks in progress")


def test_workflow_context_has_the_same_ranking_as_the_briefing(harness):
    files = SHOP_FILES | {
        "tax.py": "def add_tax(total): ...\n",
        "CHANGELOG.md": "",
        "test_tax.py": "import tax\n",
    }
    task = "Add tax to the total of the cart"
    # The title is also the goal's, so the goal adds no other word to the query.
    harness.create_project(f"# {task}\n\nVERIFY: true\n\n- [ ] {task}\n  - id: tax\n", files)
    rule = "Every new public function has a docstring."
    for text in ("Tax on a total is 19%.", "A cart expires after a day.", "The logo is blue.", rule):
        harness.run_cli("memory", "save", text).assert_exit_code(0)
    context = harness.run_cli("workflow", "context", task, "--json").json
    harness.run_fan(SAVE_PROMPT_SCRIPT).assert_exit_code(0)
    for key, title in {
        "files": "Files",
        "tests": "Tests that",
        "facts": "Facts",
        "constraints": "General",
    }.items():
        lines = read_section(harness, "tax.1", title).splitlines()
        assert [line[2:] for line in lines if line.startswith("- ")] == context[key]
    assert min(len(context[key]) for key in ("files", "tests", "facts")) >= 2
    assert context["constraints"] == [f"f4 {rule}"]


def test_lesson_quotes_no_invalid_content_and_is_deleted_if_the_same_change_lands(harness):
    harness.create_project(build_checklist("notes", verify="true"))
    agent_script = (
        f"echo fixed > notes.txt; test $LOOMWORK_ATTEMPT != 1 || printf {CONFLICT_MARKERS!r} > notes.txt"
    )
    harness.run_fan(agent_script, "--require-proof", "--attempts", "3")
    assert [lesson["fault"] for lesson in list_lessons(harness)] == ["unproved", "unfit"]
    harness.run_cli("approve", "notes").assert_exit_code(0)
    (lesson,) = list_lessons(harness)
    assert (lesson["fault"], lesson["fix_paths"], lesson["fix_diff"]) == ("unfit", ["notes.txt"], "")
