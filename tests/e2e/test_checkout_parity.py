"""A project that passes in the user's checkout passes in a lane."""

import os
import re
import stat
import subprocess
from pathlib import Path

import pytest

from tests.support.harness import RESULT_BRANCH, WRITE_FILE_SCRIPT, build_checklist, wait_until

PROJECT_FILES = {"src/code": "one\n", "docs/page": "text\n", "docs/other": "text\n"}


@pytest.mark.parametrize("data_directory", [".local/share", "Application Support"])
def test_default_worktree_paths_have_no_space_or_leading_dot(harness, data_directory):
    del harness.environment["LOOMWORK_HOME"]
    harness.environment["XDG_DATA_HOME"] = str(harness.directory / "home" / data_directory)
    harness.create_project(build_checklist("a", verify='pwd >> "$ARTIFACTS/paths"'))
    harness.run_fan(f'pwd >> "$ARTIFACTS/paths"; {WRITE_FILE_SCRIPT}').assert_exit_code(0)
    harness.run_cli("status", "--recheck").assert_exit_code(0)
    paths = [
        *harness.read_artifact("paths").splitlines(),
        harness.run_cli("team", "spawn", "api", "--json").assert_exit_code(0).json["path"],
    ]
    root = harness.directory / "home" / "loomwork-worktrees"
    assert all(Path(path).is_relative_to(root) for path in paths) and len(paths) >= 5
    assert not re.search(r" |/\.", "".join(paths)) and stat.S_IMODE(root.stat().st_mode) == 0o700


class TestPathDependencies:
    def test_go_replace_directive_resolves(self, harness, require_program):
        require_program("go")
        harness.write_files(
            {"../dep/go.mod": "module example.com/dep\n", "../dep/dep.go": "package dep\nconst N = 1\n"}
        )
        files = {
            "go.mod": "module app\nrequire example.com/dep v0.0.0\nreplace example.com/dep => ../dep\n",
            "main.go": 'package main\nimport "example.com/dep"\nfunc main() { _ = dep.N }\n',
        }
        harness.create_project(build_checklist("a", verify="go list -deps ."), files)
        harness.run_fan(f"go list -deps . && {WRITE_FILE_SCRIPT}", "--attempts", "1").assert_exit_code(0)

    def test_npm_file_dependency_of_subproject_resolves(self, harness, require_program):
        require_program("npm")
        harness.write_files(
            {"../tax/package.json": '{"name": "tax", "version": "1.0.0"}', "../tax/index.js": ""}
        )
        files = {
            "web/package.json": '{"dependencies": {"tax": "file:../../tax"}}',
            ".gitignore": "node_modules\n",
        }
        harness.create_project(build_checklist("a", verify="cd web && node -e 'require(\"tax\")'"), files)
        harness.run_fan(
            WRITE_FILE_SCRIPT, "--attempts", "1", npm_config_offline="true", npm_config_audit="false"
        ).assert_exit_code(0)

    def test_transitive_cargo_paths_and_symlinks_resolve(self, harness):
        harness.root = harness.root.rename(harness.directory / "artifacts" / "repo")
        harness.write_files(
            {"../../libs/x/Cargo.toml": 'y = { path = "../../artifacts/y" }', "../y/Cargo.toml": ""}
        )
        harness.write_files({"../data/file": "", "../build/file": ""})
        (harness.root / "data").symlink_to("../data")
        harness.run_git("add", "data")
        verify = "ls ../../libs/x/Cargo.toml ../../artifacts/y/Cargo.toml data/file && test ! -e ../build"
        files = {"Cargo.toml": 'x = { path = "../../libs/x" }\ntarget-dir = "../build"\n'}
        harness.create_project(build_checklist("a", "b", verify=verify), files)
        harness.run_fan(WRITE_FILE_SCRIPT, "--attempts", "1", command="loop").assert_exit_code(0)
        harness.run_cli("clean").assert_exit_code(0)
        assert (harness.directory / "libs/x/Cargo.toml").exists()

    def test_only_verify_can_write_to_a_dependency(self, harness, require_program):
        require_program("bwrap")
        harness.write_files({"../dep/go.mod": "", "../dep/source": "broken\n"})
        verify = "touch ../dep/build-output && { test ! -f a.txt || grep fixed ../dep/source; }"
        harness.create_project(build_checklist("a", verify=verify), {"go.work": "use ../dep\n"})
        agent_script = f"echo fixed > ../dep/source; {WRITE_FILE_SCRIPT}"
        harness.run_fan(agent_script, "--attempts", "1").assert_exit_code(1)
        assert (harness.directory / "dep/source").read_text() == "broken\n"
        assert (harness.directory / "dep/build-output").exists() and not harness.ticked_tasks

    def test_dependency_added_by_task_resolves(self, harness):
        harness.write_files({"../dep/go.mod": ""})
        harness.create_project(build_checklist(("a", "verify: test -f ../dep/go.mod"), verify="true"))
        harness.run_fan("echo 'replace dep => ../dep' > go.mod", "--attempts", "1").assert_exit_code(0)

    def test_path_back_into_repository_resolves_to_worktree(self, harness):
        files = {"go.work": "use ../repo/lib\n", "lib/go.mod": ""}
        harness.create_project(build_checklist(("a", "verify: test -f ../repo/a.txt"), verify="true"), files)
        harness.run_fan(WRITE_FILE_SCRIPT, "--attempts", "1").assert_exit_code(0)


class TestSparseCheckout:
    @pytest.fixture(autouse=True)
    def create_sparse_checkout(self, harness):
        harness.create_project(
            build_checklist("a", "b", verify="test -f src/code && test ! -e docs/other"), PROJECT_FILES
        )
        harness.run_git("sparse-checkout", "set", "--sparse-index", "src")

    def test_worktrees_are_sparse(self, harness):
        expected_state = harness.capture_checkout_state()
        agent_script = f'test -z "$(git status --porcelain)" && test ! -e docs && {WRITE_FILE_SCRIPT}'
        assert harness.run_fan(agent_script, "--attempts", "1").assert_exit_code(0).json["notes"] == []
        assert (
            harness.list_files() == {*PROJECT_FILES, "a.txt", "b.txt"}
            and harness.capture_checkout_state() == expected_state
        )
        team_worktree = Path(
            harness.run_cli("team", "spawn", "api", "--json").assert_exit_code(0).json["path"]
        )
        assert (
            harness.run_git("status", "--porcelain", cwd=team_worktree) == ""
            and not (team_worktree / "docs").exists()
        )

    @pytest.mark.parametrize(
        ("agent_commands", "expected_diff"),
        [
            ("git sparse-checkout set docs", ""),
            ("git sparse-checkout disable", ""),
            ("git sparse-checkout add docs; echo edited > docs/page", "M\tdocs/page"),
            ("git sparse-checkout add docs; git rm docs/page", "D\tdocs/page"),
            ("mkdir docs; touch docs/new", "A\tdocs/new"),
            ("git read-tree HEAD", ""),
            ("rm -rf .git", ""),
        ],
    )
    def test_file_edits_outside_patterns_land_but_pattern_changes_do_not(
        self, harness, agent_commands, expected_diff
    ):
        agent_script = f"""
            if [ $LOOMWORK_TASK = a ]; then {agent_commands}
            else test -f src/code -a ! -e docs/other || exit; fi
            {WRITE_FILE_SCRIPT}
        """
        harness.run_fan(agent_script, "--attempts", "1", command="loop").assert_exit_code(0)
        assert (
            harness.run_git("diff", "--name-status", "main", RESULT_BRANCH, "--", "docs", "src")
            == expected_diff
        )

    def test_changed_file_outside_patterns_is_graded(self, harness):
        harness.write_files({"goal.md": build_checklist(("a", "verify: test -f docs/new"), verify="true")})
        harness.run_fan("mkdir docs; touch docs/new", "--attempts", "1").assert_exit_code(0)

    def test_recovery_after_a_kill_deletes_nothing(self, harness):
        agent_script = f"""
            {WRITE_FILE_SCRIPT}
            [ -e "$ARTIFACTS/killed" ] || {{ rm .git; touch "$ARTIFACTS/killed"; sleep 60; }}
        """
        process = harness.start_fan(agent_script, command="loop")
        wait_until((harness.artifact_directory / "killed").exists)
        process.send_signal(9)
        process.wait()
        harness.run_fan(agent_script).assert_exit_code(0)
        assert harness.list_files() == {*PROJECT_FILES, "a.txt", "b.txt"}

    def test_worktrees_are_complete_after_user_disables_sparse_checkout(self, harness):
        harness.run_fan().assert_exit_code(0)
        harness.run_git("sparse-checkout", "disable")
        harness.write_files({"other.md": build_checklist("c", verify="test -f docs/other")})
        harness.run_fan(goal="other.md").assert_exit_code(0)


def test_lfs_store_is_shared_and_pointer_files_are_preserved(harness, require_program):
    require_program("git-lfs")
    harness.run_git("lfs", "install", "--local")
    harness.run_git("lfs", "track", "*.bin")
    harness.run_git("add", ".gitattributes")
    verify = 'grep -x large used.bin && grep oid unused.bin && test -z "$(git diff)"'
    harness.create_project(
        build_checklist("a", verify=verify), {"used.bin": "large\n", "unused.bin": "larger\n"}
    )
    harness.write_files({"unused.bin": harness.read_file("unused.bin", "HEAD") + "\n"})
    harness.run_git("add", "unused.bin")
    agent_script = "echo new > new.bin; git add -A; git commit -m agent-commit; git checkout main"
    harness.run_fan(agent_script, "--attempts", "1").assert_exit_code(0)
    assert not list(harness.state_directory.glob("projects/*/pool/*/git/lfs/objects/*/*/*"))
    harness.run_cli("apply").assert_exit_code(0)
    assert (harness.root / "new.bin").read_text() == "new\n"


@pytest.mark.parametrize("directory", ["cache.log", "src/cache.log", "src"])
def test_read_only_directories_do_not_stop_a_run_without_root_privileges(harness, require_program, directory):
    command = f"mkdir -p {directory}/in.log; touch {directory}/in.log/file; chmod -R a-w {directory}"
    harness.create_project(
        build_checklist("a", "b", verify=command), {**PROJECT_FILES, ".gitignore": "*.log\n"}
    )
    agent_command = harness.create_script(f"{command}; {WRITE_FILE_SCRIPT}")
    command_prefix = (
        [require_program("setpriv"), "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
    )
    result = subprocess.run(
        [*command_prefix, "loomwork", "loop", "goal.md", "--agent", agent_command],
        cwd=harness.root,
        env=harness.environment,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert len(list(harness.state_directory.rglob(f"leftovers/{directory}/in.log/file"))) == 2
