"""Whole runs of plans that were written for other tools."""

import json

from tests.support.harness import WRITE_FILE_SCRIPT

VERIFY_OPTION = ("--verify", "true")
BACKLOG_TASK = (
    "---\nid: task-{0}\ntitle: Part {0}\nstatus: To Do\n"
    "created_date: '2026-01-02'\ndependencies: [{1}]\n---\n"
)


def test_backlog_directory_is_marked_done_and_agents_cannot_edit_it(harness):
    files = {
        "backlog/tasks/task-1 - A.md": BACKLOG_TASK.format(1, ""),
        "backlog/tasks/task-2 - B.md": BACKLOG_TASK.format(2, "task-1"),
    }
    harness.commit_files(files)
    script = f"{WRITE_FILE_SCRIPT}; echo edited >> 'backlog/tasks/task-2 - B.md'"
    result = harness.run_fan(script, *VERIFY_OPTION, goal="backlog").assert_exit_code(0)
    assert result.messages.index("Read as backlog: 2 of 2 tasks open") < result.messages.index("attempt 1")
    assert "changed during the run" not in result.stdout
    assert harness.run_git("diff", "--name-only", "main", "loomwork/backlog") == "task-1.txt\ntask-2.txt"
    harness.run_cli("apply", "backlog").assert_exit_code(0)
    for name, text in files.items():
        assert (harness.root / name).read_text() == text.replace("To Do", "Done")


def test_rejected_story_no_longer_passes(harness):
    stories = [{"id": f"US-{number}", "title": f"Part {number}", "passes": False} for number in (1, 2)]
    harness.commit_files({"prd.json": (text := json.dumps({"userStories": stories}, indent=2))})
    harness.run_fan(WRITE_FILE_SCRIPT, *VERIFY_OPTION, goal="prd.json").assert_exit_code(0)
    assert (harness.root / "prd.json").read_text() == text.replace("false", "true")
    harness.run_cli("reject", "US-2").assert_exit_code(0)
    assert (harness.root / "prd.json").read_text() == text.replace("false", "true", 1)


def test_manual_check_is_approved_by_its_handle(harness):
    harness.create_project(
        "---\ntrack: docs\n---\n- [ ] Write the page\n- [ ] Manual verification of the page\n"
    )
    dry_run = harness.run_cli("fan", "goal.md", "--dry-run", *VERIFY_OPTION).assert_exit_code(0)
    assert "Front matter keys that are ignored: track" in dry_run.stdout
    page, check = harness.run_fan(WRITE_FILE_SCRIPT, *VERIFY_OPTION).tasks.values()
    assert (page["state"], check["state"]) == ("done", "blocked")
    inbox_text = harness.run_cli("inbox").stdout
    assert f"loomwork approve {check['handle']} " in inbox_text and check["id"] not in inbox_text
    harness.run_cli("approve", check["handle"]).assert_exit_code(0)
    assert len(harness.ticked_tasks) == 2
    assert f"[{page['handle']}, " in harness.run_cli("show", page["id"]).stdout


def test_merged_phase_with_no_checkbox_is_not_run_again(harness):
    harness.create_project("## Phase 1\nProse\n## Phase 2\nProse\n## Success criteria\n- [ ] It works\n")
    script = f'{WRITE_FILE_SCRIPT}; echo started >> "$ARTIFACTS/log"'
    harness.run_fan(script, *VERIFY_OPTION).assert_exit_code(0)
    harness.run_cli("apply").assert_exit_code(0)
    harness.run_fan(script, *VERIFY_OPTION).assert_exit_code(0)
    assert harness.read_artifact("log").split() == ["started"] * 2
