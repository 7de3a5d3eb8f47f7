"""Runs under the default sandbox: the user's checkout and Loomwork's state are read-only, and no more."""

import json
import subprocess
from contextlib import closing

import pytest

from tests.support.agents import (
    CLAUDE,
    CODEX,
    GEMINI,
    OPENCODE,
    create_sequential_script,
    serve_scripted_model,
)
from tests.support.cluster import TemporalCluster
from tests.support.harness import WRITE_FILE_SCRIPT, build_checklist, wait_until
from tests.support.mcp_client import connect_mcp_client
from tests.support.paths import PROJECT_ROOT

READ_ONLY_ERROR = "Read-only file system"


@pytest.fixture(autouse=True)
def require_bubblewrap(require_program):
    require_program("bwrap")


def test_agents_setup_and_verify_cannot_change_the_files_of_the_user(harness):
    home, goal_path = harness.directory / "home", harness.directory / "goals/goal.md"
    linked_worktree = harness.directory / "linked"
    harness.commit_files({"README": "A project\n"})
    harness.run_git("worktree", "add", "-q", "-b", "side", str(linked_worktree))
    harness.run_git("config", "--global", "include.path", "included.ini")
    harness.write_files({"../home/included.ini": "", "../goals/goal.md": build_checklist("a", "b")})
    existing_files = [
        goal_path,
        home / ".gitconfig",
        home / "included.ini",
        harness.root / "README",
        harness.root / ".git/config",
        linked_worktree / "README",
    ]
    new_files = [
        harness.root / "new",
        harness.root / ".git/hooks/post-merge",
        harness.state_directory / "new",
    ]
    command = harness.create_script(f"""
        exec 2>> "$ARTIFACTS/errors"
        for file in {" ".join(map(str, [*existing_files, *new_files]))}; do
            echo '#changed' >> $file; sed -i '1i#changed' $file; mv $file $file.moved; rm -f $file
        done
        for file in "$LOOMWORK_HOME"/projects/*/loomwork.db; do echo changed > $file; done
        mkdir -p {home}/.config/git; echo '#changed' > {home}/.config/git/config
        git config --global alias.changed status; git -C {harness.root} branch changed
        echo $0 $1 >> "$ARTIFACTS/callers"
    """)
    original_state = harness.capture_checkout_state()
    original_contents = [path.read_text() for path in existing_files]

    # The second task runs after the first tick has been written to the goal file.
    harness.run_fan(
        f"{command} agent; {WRITE_FILE_SCRIPT}",
        *("--setup", f"{command} setup", "--verify", f"{command} verify", "--reviewer", f"{command} query"),
        command="loop",
        goal=goal_path,
    ).assert_exit_code(0)

    assert set(harness.read_artifact("callers").split()[1::2]) == {"agent", "setup", "verify", "query"}
    assert READ_ONLY_ERROR in harness.read_artifact("errors")
    original_contents[0] = original_contents[0].replace("[ ]", "[x]")
    assert [path.read_text() for path in existing_files] == original_contents
    assert not any(path.exists() for path in (*new_files, home / ".config"))
    assert harness.capture_checkout_state() == original_state
    assert harness.run_cli("status", "--json").states == {"a": "done", "b": "done"}


def test_plan_outside_the_checkout_stays_protected_after_a_status_is_written(harness):
    harness.commit_files({"README": "A project\n"})
    plan_path = harness.directory / "plans/work.plan.md"
    plan = """---
name: Work
todos:
  - {id: a, content: Write a, status: pending}
  - {id: b, content: Write b, status: pending}
  - {id: c, content: Write c, status: pending, dependencies: [a]}
---
"""
    harness.write_files({"../plans/work.plan.md": plan})
    agent_script = f"""
        if [ "$LOOMWORK_TASK_ID" = b ]; then
            touch "$ARTIFACTS/started"
            until [ -e "$ARTIFACTS/ticked" ]; do sleep 0.05; done
            echo changed 2> "$ARTIFACTS/errors" >> {plan_path}
        fi
        until [ -e "$ARTIFACTS/started" ]; do sleep 0.05; done
        {WRITE_FILE_SCRIPT}
    """
    process = harness.start_fan(agent_script, "--verify", "true", "--workers", "2", goal=plan_path)
    wait_until(lambda: "completed" in plan_path.read_text() and len(list(plan_path.parent.iterdir())) == 1)
    (harness.artifact_directory / "ticked").touch()
    process.wait().assert_exit_code(0)
    assert plan_path.read_text() == plan.replace("pending", "completed")
    assert READ_ONLY_ERROR in harness.read_artifact("errors")


def test_agent_cannot_write_other_worktrees_even_if_they_are_created_later(harness):
    harness.create_project(build_checklist("a", verify="true"))
    agent_script = f"""
        touch "$ARTIFACTS/started"
        until [ -d ../../slot-9/tree ]; do sleep 0.05; done
        for worktree in ../../slot-9/tree ../../lane-1/tree; do touch $worktree/new 2>> errors; done
        mkdir ../build && {WRITE_FILE_SCRIPT}
    """
    process = harness.start_fan(agent_script, "--attempts", "1")
    wait_until((harness.artifact_directory / "started").exists)
    (harness.list_worktrees("slot")[0].parent.with_name("slot-9") / "tree").mkdir(parents=True)
    process.wait().assert_exit_code(0)
    assert harness.read_file("errors").count(READ_ONLY_ERROR) == 2 and "a.txt" in harness.list_files()


@pytest.mark.parametrize("layout", ["missing", "symlink", "xdg"])
def test_agent_cannot_change_the_global_git_configuration(harness, layout):
    home = harness.directory / "home"
    harness.create_project(build_checklist("a", verify="true"))
    config_path = {"missing": home / ".gitconfig", "symlink": home / "dotfiles/git/config"}.get(
        layout, home / ".config/git/config"
    )
    config_path.parent.mkdir(parents=True, exist_ok=True)
    (home / ".gitconfig").rename(config_path)
    if layout == "missing":
        config_path.unlink()
    elif layout == "symlink":
        (home / ".gitconfig").symlink_to(config_path)

    def read_home():
        return {path: path.is_file() and path.read_text() for path in home.rglob("*")}

    original_home = read_home()
    harness.run_fan(f"! git config --global alias.new status && {WRITE_FILE_SCRIPT}").assert_exit_code(0)
    assert read_home() == original_home


def test_pool_and_caches_inside_the_checkout_stay_writable(harness):
    files = {".gitignore": ".state\n.cache\ndata\n", "loomwork.toml": 'sandbox-writable = ["data"]\n'}
    harness.create_project(build_checklist("a", verify="true"), files)
    (harness.root / "data").mkdir()
    agent_script = f"""
        touch "$UV_CACHE_DIR/new" {harness.root}/data/new {harness.root}/.cache/new "$LOOMWORK_HOME/new"
        {WRITE_FILE_SCRIPT}
    """
    harness.run_fan(
        agent_script, LOOMWORK_HOME=str(harness.root / ".state"), UV_CACHE_DIR=str(harness.root / ".cache/uv")
    ).assert_exit_code(0)
    assert set(harness.root.rglob("new")) == {harness.root / ".cache/uv/new", harness.root / "data/new"}


def test_checkout_that_is_the_home_directory_stays_writable_except_for_git_and_the_goal(harness):
    harness.create_project(build_checklist("a", verify="true"))
    agent_script = f"touch ~/new ~/.git/new; echo changed >> ~/goal.md; {WRITE_FILE_SCRIPT}"
    harness.run_fan(agent_script, HOME=str(harness.root)).assert_exit_code(0)
    assert list(harness.root.rglob("new")) == [harness.root / "new"]
    assert "changed" not in (harness.root / "goal.md").read_text()


def test_loomwork_commands_work_in_a_slot(harness):
    harness.create_project(build_checklist("a", verify="true"), {"app.py": "import lib\n", "lib.py": ""})
    harness.run_cli("skill", "create", "notes", "Write notes.", "--step", "Group by area").assert_exit_code(0)
    harness.run_cli("skill", "publish", "notes").assert_exit_code(0)
    agent_script = """
        set -e
        seq 20000 | sed 's/.*/INFO request & served/' | loomwork compress > compressed
        loomwork recall "$(grep -o 'recall:[0-9a-f]*' compressed | tail -1)" --lines 9999-9999 > recalled
        loomwork code dependants lib.py > dependants
        loomwork skill run notes > skill
        loomwork status --json > status
    """
    harness.run_fan(agent_script, "--attempts", "1").assert_exit_code(0)
    assert "request 9999 served" in harness.read_file("recalled")
    assert harness.read_file("dependants") == "app.py" and "Group by area" in harness.read_file("skill")
    assert json.loads(harness.read_file("status"))["running"]


@pytest.mark.parametrize("is_configured", [False, True])
def test_pnpm_uses_the_store_of_the_user(harness, require_program, is_configured):
    pnpm = require_program(str(PROJECT_ROOT / ".tools/javascript/package-managers/node_modules/.bin/pnpm"))
    store_setting = f"storeDir: {harness.directory}/store\n" * is_configured
    files = {"package.json": "{}", "pnpm-workspace.yaml": f"packages: []\n{store_setting}"}
    harness.create_project(build_checklist("a", verify="true"), files)
    harness.run_fan(f"{pnpm} store path > store", "--setup", "none").assert_exit_code(0)
    expected = subprocess.check_output(
        f"{pnpm} store path", shell=True, cwd=harness.root, env=harness.environment
    )
    assert harness.read_file("store") == expected.decode().strip()


@pytest.mark.parametrize("source", ["flag", "file", "mcp"])
def test_no_sandbox_disables_both_modes(harness, source):
    config = f"sandbox = {str(source != 'file').lower()}\n"
    harness.create_project(build_checklist("a", verify="true"), {"loomwork.toml": config})
    agent_script = f"touch {harness.root}/new; {WRITE_FILE_SCRIPT}"
    if source == "mcp":
        with connect_mcp_client(harness) as client:
            client.call_tool("run_start", goal="goal.md", mode="fan", agent=agent_script, sandbox=False)
            assert client.call_tool("run_watch", seconds=120)["met"]
    else:
        harness.run_fan(agent_script, *["--no-sandbox"] * (source == "flag")).assert_exit_code(0)
    assert (harness.root / "new").exists()


@pytest.mark.parametrize(("flags", "expected_count"), [([], 1), (["--no-sandbox"], 0)])
def test_run_reports_once_that_bubblewrap_does_not_work(harness, flags, expected_count):
    harness.create_project(build_checklist("a", "b", verify="true"))
    harness.write_files({"../bin/bwrap": "#!/bin/sh\nexit 1\n"})
    path = f"{harness.directory}/bin:{harness.environment['PATH']}"
    result = harness.run_fan(WRITE_FILE_SCRIPT, *flags, PATH=path).assert_exit_code(0)
    assert result.messages.count("bubblewrap cannot create a sandbox") == expected_count
    assert "bubblewrap" not in result.messages.partition("attempt 1 started")[2]


@pytest.mark.parametrize("program", [CLAUDE, CODEX, GEMINI, OPENCODE], ids=lambda program: program.name)
def test_preset_can_use_git_in_its_slot_but_cannot_write_the_checkout(harness, require_program, program):
    require_program(program.name)
    harness.create_project(build_checklist("a", verify="true"))
    # In a script, the path is hidden from the permission rules of the program itself.
    step = program.build_shell_call(
        harness.create_script(f"touch {harness.root}/new a.txt; git add a.txt && git ls-files > tracked")
    )
    with serve_scripted_model(harness, program, create_sequential_script(step)):
        harness.run_cli("fan", "goal.md", "--agent", program.name, "--reviewer", "none").assert_exit_code(0)
    assert "a.txt" in harness.read_file("tracked") and not (harness.root / "new").exists()


def test_worker_node_applies_the_sandbox_setting_of_each_run(harness, require_program):
    harness.create_project("")
    with closing(TemporalCluster(harness, require_program("temporal"))) as cluster:
        cluster.add_worker_nodes(1)
        for name, flags in (("default", []), ("unconfined", ["--no-sandbox"])):
            harness.write_files({f"{name}.md": build_checklist(name, verify="true")})
            agent_script = f'touch "$LOOMWORK_HOME/{name}.new"; {WRITE_FILE_SCRIPT}'
            harness.run_fan(agent_script, *cluster.flags, *flags, goal=f"{name}.md").assert_exit_code(0)
    assert [path.stem for path in cluster.worker_nodes[0].state_directory.glob("*.new")] == ["unconfined"]
