"""Plans that a planner writes, dry runs, and goals that change during a run."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from loomwork.orchestrator.goals.goal_file import GoalFile
from tests.support.agents import APPROVING_REVIEW, CLAUDE, create_sequential_script, serve_scripted_model
from tests.support.harness import WRITE_FILE_SCRIPT, build_checklist
from tests.support.paths import PROJECT_ROOT

GOAL_TEMPLATE = (
    "# Add billing\n\nBuild invoices in shop/cart.py, an export to CSV, and an admin page.\n\nVERIFY: {}\n"
)
PLAN = [
    {"id": "model", "title": "Write the model", "files": ["model.txt"], "verify": "test -f model.txt"},
    {"id": "export", "title": "Write the export", "after": ["model"]},
]


def build_planner_command(tasks):
    answer = shlex.quote(json.dumps({"tasks": tasks}))
    return f'cat > "$ARTIFACTS/plan-prompt"; echo >> "$ARTIFACTS/plans"; echo {answer}'


def test_saved_plan_can_be_edited_and_is_reused(harness):
    harness.create_project(GOAL_TEMPLATE.format("true"), {"shop/cart.py": ""})
    harness.run_cli("memory", "save", "No new dependencies.", "--type", "constraint")
    plan_path = Path(
        harness.run_orchestrate(WRITE_FILE_SCRIPT, "--planner", build_planner_command(PLAN), "--plan-only")
        .assert_exit_code(0)
        .json["plan"]
    )
    assert "No new dependencies." in harness.read_artifact(
        "plan-prompt"
    ) and "- shop/cart.py" in harness.read_artifact("plan-prompt")
    assert not harness.run_git("branch", "--list", "loomwork/*")
    plan_path.write_text(plan_path.read_text().replace("Write the export", "Write my export"))
    harness.run_orchestrate(WRITE_FILE_SCRIPT, "--planner", build_planner_command(PLAN)).assert_exit_code(0)
    assert harness.list_landed_subjects() == ["Write the model", "Write my export"]
    assert harness.read_artifact("plans") == "\n" and plan_path.read_text().count("[x]") == 2


def test_planner_verify_does_not_replace_goal_verify(harness):
    harness.create_project(GOAL_TEMPLATE.format("test -f never"))
    result = harness.run_orchestrate(
        WRITE_FILE_SCRIPT, "--planner", build_planner_command(PLAN[:1]), "--max-cycles", "1"
    ).assert_exit_code(1)
    assert "done" not in result.states.values()


@pytest.mark.parametrize(
    "tasks", [[], [PLAN[1]], [PLAN[0], PLAN[0]], [PLAN[0] | {"after": ["export"]}, PLAN[1]], "prose"]
)
def test_goal_is_one_task_if_plan_is_invalid(harness, tasks):
    harness.create_project(GOAL_TEMPLATE.format("true"))
    assert (
        len(
            harness.run_orchestrate(WRITE_FILE_SCRIPT, "--planner", build_planner_command(tasks))
            .assert_exit_code(0)
            .tasks
        )
        == 1
    )
    assert "could not be used" in harness.read_artifact("plan-prompt")


def test_repeatedly_failing_task_is_split_once(harness):
    harness.create_project(
        build_checklist(("build-the-export-to-csv", "verify: test -f never"), verify="true")
    )
    agent_script = 'echo $LOOMWORK_ATTEMPT > "$LOOMWORK_TASK_ID"'
    steps = [{"id": "first", "title": "First half"}, {"id": "second", "title": "Second half"}]
    harness.run_orchestrate(
        agent_script, "--planner", build_planner_command(steps), "--attempts", "1", "--max-cycles", "4"
    ).assert_exit_code(1)
    assert (harness.read_artifact("plans"), harness.list_landed_subjects(), harness.ticked_tasks) == (
        "\n",
        ["First half"],
        [],
    )


def test_step_of_split_task_does_not_complete_task_with_same_id(harness):
    tasks = ("api", "verify: test -f never"), ("api-docs", "verify: test -f never")
    harness.create_project(build_checklist(*tasks, verify="true"))
    steps = [{"id": "docs", "title": "Read the docs"}, {"id": "rest", "title": "The rest"}]
    agent_script = 'echo $LOOMWORK_ATTEMPT > "$LOOMWORK_TASK_ID"'
    planner_command = f"test $LOOMWORK_TASK_ID = api && {{ {build_planner_command(steps)}; }}"
    result = harness.run_orchestrate(
        agent_script, "--planner", planner_command, "--attempts", "1", "--max-cycles", "2"
    ).assert_exit_code(1)
    assert (harness.list_landed_subjects(), harness.ticked_tasks, result.states["api-docs"]) == (
        ["Read the docs"],
        [],
        "failed",
    )


def test_long_plan_is_extracted_from_command_output(harness):
    harness.create_project(GOAL_TEMPLATE.format("true"))
    long_plan = [PLAN[0] | {"details": "Mind the rounding. " * 1000}, PLAN[1]]
    planner_command = f"echo '{{\"level\": 1}}'; {build_planner_command(long_plan)}; echo LOOMWORK_TOKENS: 5"
    assert (
        len(
            harness.run_orchestrate(WRITE_FILE_SCRIPT, "--planner", planner_command, "--plan-only")
            .assert_exit_code(0)
            .tasks
        )
        == 2
    )


@pytest.mark.parametrize(
    ("sentence", "is_planned"),
    [("Fix the typo in the README title", False), ("Rewrite the whole billing system with a new API", True)],
)
def test_one_sentence_goal_is_planned_only_if_complex(harness, require_program, sentence, is_planned):
    require_program("claude")
    harness.commit_files({"README": "A projcet\n"})

    def build_response(request):
        if "You are planning" in request.text:
            assert "Bash" not in request.tools
            return CLAUDE.build_structured_answer({"tasks": [{"id": "all", "title": sentence}]})
        if "StructuredOutput" in request.tools:
            return CLAUDE.build_structured_answer(
                {"clear": True, "questions": []} if "clear enough" in request.text else APPROVING_REVIEW
            )
        return create_sequential_script(CLAUDE.build_shell_call("echo A project > README"))(request)

    with serve_scripted_model(harness, CLAUDE, build_response) as requests:
        result = harness.run_cli("orchestrate", sentence, "--verify", "true", "--json").assert_exit_code(0)
    assert bool(result.json["plan"]) == is_planned
    assert (
        "How to go about it" in next(request for request in requests if "Bash" in request.tools).text
    ) == is_planned


def test_goal_is_read_from_stdin(harness):
    harness.commit_files({"README": ""})
    command = ["fan", "-", "--agent", WRITE_FILE_SCRIPT, "--json"]
    goal = build_checklist("a", verify="true")
    output = subprocess.check_output(
        command, input=goal, cwd=harness.root, env=harness.environment, text=True
    )
    assert "a.txt" in harness.list_files(json.loads(output)["branch"])


def test_dry_run_reports_dialect_waves_commands_and_ignored_items(harness):
    non_task_text = "\n```\n- [ ] fenced\n```\n\n## Rubric\n- [ ] Readable\n"
    harness.create_project(
        build_checklist("a", ("b", "verify: test -f b.txt"), ("c", "after: a, b"), verify="true")
        + non_task_text
    )
    report = harness.run_fan(WRITE_FILE_SCRIPT, "--dry-run").assert_exit_code(0).json
    assert (report["dialect"], report["waves"], report["widest"]) == ("checklist", [["a", "b"], ["c"]], 2)
    assert {"true", "test -f b.txt"} <= set(report["commands"])
    assert [item["text"] for item in report["passed_over"] if item["reason"]] == ["fenced", "Readable"]
    assert not harness.state_directory.exists()


def test_tasks_added_during_run_start_only_if_they_have_no_verify(harness):
    harness.create_project(build_checklist("a", "b", verify="true"))
    added_tasks = (
        "- [ ] plain\n  - id: plain\n  - after: a\n"
        "- [ ] risky\n  - id: risky\n  - verify: touch $ARTIFACTS/ran\n"
    )
    agent_script = f"""
        test $LOOMWORK_TASK_ID = b && exit
        test $LOOMWORK_TASK_ID = a && cp $ARTIFACTS/edited {harness.root}/goal.md
        {WRITE_FILE_SCRIPT}
    """
    (harness.artifact_directory / "edited").write_text(
        (harness.root / "goal.md").read_text().replace("[ ] b", "[x] b") + added_tasks
    )
    result = harness.run_fan(agent_script, "--no-sandbox").assert_exit_code(1)
    assert result.states == {"a": "done", "b": "failed", "plain": "done", "risky": "open"}
    assert harness.ticked_tasks == ["a", "plain"] and not (harness.artifact_directory / "ran").exists()
    harness.run_fan().assert_exit_code(0)


def test_task_reworded_during_run_is_not_run_twice(harness):
    harness.create_project("VERIFY: true\n\n- [ ] Write the frist file\n")
    (harness.artifact_directory / "edited").write_text("VERIFY: true\n\n- [ ] Write the first file\n")
    result = harness.run_fan(
        f"cp $ARTIFACTS/edited {harness.root}/goal.md; {WRITE_FILE_SCRIPT}", "--no-sandbox"
    )
    assert len(result.tasks) == 1 and any(
        "next run: Write the first file" in note for note in result.json["notes"]
    )


def test_spec_kit_plan_is_run_and_ticked_in_place(harness):
    plan = (PROJECT_ROOT / "tests/orchestrator/goals/data/spec-kit.md").read_text()
    harness.create_project(plan)
    harness.run_fan(WRITE_FILE_SCRIPT, "--verify", "true").assert_exit_code(0)
    ticked_plan = (harness.root / "goal.md").read_text()
    assert re.findall(r"\[ \] (T\d+)", ticked_plan) == ["T013"]  # the optional one
    assert ticked_plan.lower().replace("[x]", "[ ]") == plan.lower().replace("[x]", "[ ]")


def test_task_changed_after_adoption_and_its_parent_are_not_ticked(tmp_path):
    (path := tmp_path / "goal.md").write_text("- [ ] Auth\n  - id: auth\n- [ ] Add tests for login\n")
    goal_file = GoalFile(path)
    path.write_text(
        text := "- [ ] Auth\n  - id: auth\n  - [ ] Log out\n    - id: out\n- [ ] Add tests for billing\n"
    )
    assert [task.title for task in goal_file.adopt_new_tasks()] == ["Log out", "Add tests for billing"]
    path.write_text(text.replace("id: out", "id: out\n    - verify: false"))
    assert "out" in goal_file.sync_checkboxes({"auth", "out"}) and "[x]" not in path.read_text()
