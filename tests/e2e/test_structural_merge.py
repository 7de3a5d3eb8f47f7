"""Conflicts that need no agent, in a run, in `apply` and in a team's merge."""

import json
from pathlib import Path

import pytest

from tests.support.harness import RESULT_BRANCH, build_checklist
from tests.support.merge_projects import MERGE_PROJECTS, SHARED_CACHE_VARIABLES

CHANGELOG = "# Changelog\n\n- Start\n"
ADD_ENTRY_SCRIPT = 'echo "- $LOOMWORK_TASK" >> CHANGELOG.md'
COUNT_CALL_SCRIPT = 'echo "$LOOMWORK_TASK" >> "$ARTIFACTS/calls"'


def read_merged_paths(harness, revision):
    trailer = "--format=%(trailers:key=Loomwork-Merged-Structurally,valueonly)"
    return json.loads(harness.run_git("log", "-1", trailer, revision) or "[]")


@pytest.mark.parametrize("language", MERGE_PROJECTS)
def test_tasks_that_add_to_the_same_files_take_one_agent_call_each(harness, require_program, language):
    project, task_ids = MERGE_PROJECTS[language], ["alpha", "beta", "gamma"]
    require_program(project.verify.split()[0])
    harness.create_project(build_checklist(*task_ids, verify=project.verify), project.files)
    harness.run_fan(project.agent_script, **SHARED_CACHE_VARIABLES).assert_exit_code(0)
    assert sorted(harness.read_artifact("calls").split()) == task_ids
    assert read_merged_paths(harness, RESULT_BRANCH) == sorted(project.shared_paths)
    assert read_merged_paths(harness, f"{RESULT_BRANCH}~2") == []
    for path in project.shared_paths:
        assert all(task_id in harness.read_file(path) for task_id in task_ids)
    entries = [line.split()[-1] for line in harness.read_file("CHANGELOG.md").splitlines()[-3:]]
    assert entries == harness.list_landed_subjects()


def test_agent_gets_the_original_conflict_and_the_failure_of_the_merge(harness):
    verify = "test $(grep -c ^- CHANGELOG.md) -le 2 || { echo too many entries; exit 1; }"
    harness.create_project(build_checklist("a", "b", verify=verify), {"CHANGELOG.md": CHANGELOG})
    agent_script = f"""
        if [ $LOOMWORK_ATTEMPT = 1 ]; then {ADD_ENTRY_SCRIPT}; exit; fi
        cp CHANGELOG.md "$ARTIFACTS/received"; cat > "$ARTIFACTS/prompt"
        printf '# Changelog\\n\\n- Start\\n- a and b\\n' > CHANGELOG.md
    """
    harness.run_fan(agent_script).assert_exit_code(0)
    assert "<<<<<<< " in harness.read_artifact("received")
    prompt = harness.read_artifact("prompt").partition("## What happened before")[2]
    assert "An automatic merge kept both sides" in prompt
    assert "\ntoo many entries" in prompt
    assert read_merged_paths(harness, RESULT_BRANCH) == []


@pytest.mark.parametrize("command", ["apply", "fan"])
def test_new_commits_of_the_user_are_merged_without_an_agent(harness, command):
    harness.create_project(build_checklist("a", verify="true"), {"CHANGELOG.md": CHANGELOG})
    agent_script = f"{COUNT_CALL_SCRIPT}; {ADD_ENTRY_SCRIPT}"
    harness.run_fan(agent_script).assert_exit_code(0)
    harness.commit_files({"CHANGELOG.md": f"{CHANGELOG}- The user's\n"})
    (harness.run_cli("apply") if command == "apply" else harness.run_fan(agent_script)).assert_exit_code(0)
    revision = "main" if command == "apply" else RESULT_BRANCH
    assert harness.read_file("CHANGELOG.md", revision) == f"{CHANGELOG}- The user's\n- a"
    assert read_merged_paths(harness, revision) == ["CHANGELOG.md"]
    assert (harness.read_artifact("calls"), harness.ticked_tasks) == ("a\n", ["a"])


def test_team_work_is_merged_or_gets_the_reason(harness):
    harness.commit_files({"loomwork.toml": 'verify = "true"\n', "a.json": '{"a": 1}\n'})
    directories = {
        name: Path(harness.run_cli("team", "spawn", name, "Work", "--json").json["path"]) for name in "bc"
    }
    harness.commit_files({"a.json": '{"a": 1, "c": 1}\n'})
    results = {}
    for name, directory in directories.items():
        (directory / "a.json").write_text(f'{{"a": 1, "{name}": 2}}\n')
        results[name] = harness.run_cli("team", "finalize", name, "merge", "--json").json
    assert (results["b"]["status"], results["c"]["status"]) == ("merged", "conflict")
    assert (harness.root / "a.json").read_text() == '{"a": 1, "c": 1, "b": 2}\n'
    assert read_merged_paths(harness, "main") == ["a.json"]
    assert "a.json: both sides add `1`" in results["c"]["evidence"]


def test_lock_file_is_regenerated_in_a_lane_before_setup_needs_it(harness, require_program):
    require_program("npm")
    scripts = {"postinstall": 'touch "$ARTIFACTS/script"', "prepare": 'touch "$ARTIFACTS/script"'}
    packages = {
        f"libs/{name}/package.json": json.dumps({"name": name, "version": "1.0.0", "scripts": scripts})
        for name in "ab"
    }
    lock = {"name": "app", "lockfileVersion": 3, "packages": {"": {"name": "app"}}}
    files = {"package.json": '{"name": "app"}\n', "package-lock.json": json.dumps(lock), **packages}
    verify = "npm ls --package-lock-only"
    harness.create_project(build_checklist("a", "b", verify=verify), files | {".gitignore": "node_modules\n"})
    original_state = harness.capture_checkout_state()
    agent_script = f"{COUNT_CALL_SCRIPT}; npm install --ignore-scripts ./libs/$LOOMWORK_TASK"
    variables = {"npm_config_offline": "true", "npm_config_update_notifier": "false"}
    harness.run_fan(agent_script, "--setup", "npm ci --ignore-scripts", **variables).assert_exit_code(0)
    assert sorted(harness.read_artifact("calls").split()) == ["a", "b"]
    assert read_merged_paths(harness, RESULT_BRANCH) == ["package-lock.json", "package.json"]
    assert {"node_modules/a", "node_modules/b"} <= json.loads(harness.read_file("package-lock.json"))[
        "packages"
    ].keys()
    assert not (harness.artifact_directory / "script").exists()
    assert harness.capture_checkout_state() == original_state
