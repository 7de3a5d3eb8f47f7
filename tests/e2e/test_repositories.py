"""Runs in repositories with varied configurations, and with agents that run arbitrary git commands."""

import json
import stat

import pytest

from tests.support.harness import RESULT_BRANCH, WRITE_FILE_SCRIPT, build_checklist

GOAL = build_checklist("a", "b", verify="test -f src/code")
FILES = {"src/code": "one\ntwo\n", "docs/page": "text\n"}


def assert_tasks_land(harness, agent_script=WRITE_FILE_SCRIPT, **options):
    original_state = harness.capture_checkout_state()
    result = harness.run_fan(agent_script, "--attempts", "1", **options).assert_exit_code(0)
    assert harness.run_git("diff", "--name-only", "HEAD", result.json["branch"]).split() == ["a.txt", "b.txt"]
    assert (harness.capture_checkout_state(), result.json["notes"]) == (original_state, [])
    return result


@pytest.mark.parametrize(
    "settings",
    [
        {"commit.gpgSign": "true", "gpg.program": "false"},
        {"core.autocrlf": "true", "core.safecrlf": "true"},
        {"core.splitIndex": "true", "core.untrackedCache": "true", "index.version": "4"},
        {"user.useConfigOnly": "true", "user.name": "", "user.email": ""},
        {"status.showUntrackedFiles": "no", "diff.noprefix": "true", "color.ui": "always"},
        {"extensions.worktreeConfig": "true", "core.logAllRefUpdates": "false"},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_tasks_land_with_nondefault_git_config(harness, settings):
    harness.create_project(GOAL, FILES)
    for key, value in settings.items():
        harness.run_git("config", key, value)
    assert_tasks_land(harness)


def test_tasks_land_without_git_identity(harness):
    harness.create_project(GOAL, FILES)
    (harness.directory / "home/.gitconfig").write_text("[user]\nuseConfigOnly = true\n")
    assert_tasks_land(harness)


def test_tasks_land_without_running_git_hooks(harness):
    harness.create_project(GOAL, FILES)
    hooks = ("pre-commit", "commit-msg", "post-checkout", "reference-transaction", "post-index-change")
    harness.write_files(
        {f".git/hooks/{hook}": '#!/bin/sh\ntouch "$ARTIFACTS/hook"; exit 1\n' for hook in hooks}
    )
    assert_tasks_land(harness, WRITE_FILE_SCRIPT + "; git add -A; git commit -m agent-commit")
    assert not (harness.artifact_directory / "hook").exists()


def test_tasks_land_when_run_from_git_hook(harness):
    harness.create_project(GOAL, FILES)
    git_dir = harness.root / ".git"
    assert_tasks_land(
        harness,
        WRITE_FILE_SCRIPT + "; git add -A",
        GIT_DIR=str(git_dir),
        GIT_INDEX_FILE=str(git_dir / "index"),
    )


def test_tasks_land_with_detached_head(harness):
    harness.create_project(GOAL, FILES)
    harness.run_git("switch", "--detach")
    assert_tasks_land(harness)


def test_tasks_land_when_run_from_subdirectory(harness):
    harness.create_project(GOAL, FILES)
    assert (
        assert_tasks_land(harness, cwd=harness.root / "src", goal="../goal.md").json["branch"]
        == RESULT_BRANCH
    )


def test_tasks_land_when_run_from_linked_worktree(harness):
    harness.create_project(GOAL, FILES)
    harness.run_git("worktree", "add", "-b", "side", "../linked")
    harness.root = harness.directory / "linked"
    harness.commit_files({"on-the-side": ""})
    harness.write_files({"goal.md": GOAL})
    assert_tasks_land(harness)


def test_tasks_land_in_shallow_clone(harness):
    harness.create_project(GOAL, FILES)
    harness.commit_files({"second": ""})
    harness.run_git("clone", "-q", "--depth=1", f"file://{harness.root}", "../shallow")
    harness.root = harness.directory / "shallow"
    harness.write_files({"goal.md": GOAL})
    assert_tasks_land(harness)


def test_task_lands_with_spaces_and_non_ascii_characters_in_paths(harness):
    harness.root = harness.root.rename(harness.directory / "mön [projet] 日本")
    harness.environment["LOOMWORK_HOME"] = str(harness.directory / "état [x] dir")
    harness.create_project("", {"dossier é/a b.txt": ""})
    harness.write_files({"目標 é.md": build_checklist("a", verify="test -f 'dossier é/a b.txt'")})
    agent_script = (
        "touch 'dossier é/-ñ *.txt' \"$(printf 'new\\nline')\" ':(top)'; ! git push . HEAD:refs/heads/pushed"
    )
    branch = harness.run_fan(agent_script, goal="目標 é.md").assert_exit_code(0).json["branch"]
    assert harness.list_files(branch) == {"dossier é/a b.txt", "dossier é/-ñ *.txt", "new\nline", ":(top)"}
    assert harness.run_git("branch", "--list", "pushed") == ""


def test_lfs_file_lands_as_pointer_and_is_restored_by_apply(harness, require_program):
    require_program("git-lfs")
    harness.run_git("lfs", "install", "--local")
    harness.run_git("lfs", "track", "*.bin")
    harness.run_git("add", ".gitattributes")
    harness.create_project(build_checklist("a", verify="grep -x large old.bin"), {"old.bin": "large\n"})
    harness.run_fan("grep -x large old.bin && echo larger > new.bin").assert_exit_code(0)
    assert "oid sha256" in harness.read_file("new.bin")
    harness.run_cli("apply").assert_exit_code(0)
    assert (harness.root / "new.bin").read_text() == "larger\n"


class TestSubmodules:
    @pytest.fixture(autouse=True)
    def create_project(self, harness):
        library = harness.directory / "library"
        harness.run_git("init", "-q", str(library))
        for text in ("first", "second"):
            (library / "lib").write_text(f"{text}\n")
            harness.run_git("add", "lib", cwd=library)
            harness.run_git("commit", "-m", text, cwd=library)
        harness.run_git(
            "-c", "protocol.file.allow=always", "submodule", "add", str(library), "vendor/library"
        )
        harness.create_project(build_checklist("a", "b", verify="test -f vendor/library/lib"), FILES)
        harness.run_git("config", "submodule.recurse", "true")
        library.rename(harness.directory / "out-of-reach")

    def test_submodule_is_checked_out_in_slots_and_lanes(self, harness):
        assert_tasks_land(harness, f"grep second vendor/library/lib && {WRITE_FILE_SCRIPT}")

    def test_submodule_commit_change_lands(self, harness):
        harness.run_fan(
            f"{WRITE_FILE_SCRIPT}; [ $LOOMWORK_TASK = b ] || git -C vendor/library checkout HEAD~",
            command="loop",
        ).assert_exit_code(0)
        assert harness.run_git("rev-parse", f"{RESULT_BRANCH}:vendor/library") == harness.run_git(
            "-C", "vendor/library", "rev-parse", "HEAD~"
        )

    def test_git_state_of_submodule_is_saved_and_does_not_leak(self, harness):
        agent_script = f"""
            cd vendor/library
            ! git config task.name && ! git rev-parse --verify -q side && ! git describe --tags || exit 1
            git config task.name $LOOMWORK_TASK; git tag mine; git switch -qc side
            echo $LOOMWORK_TASK > lib; git commit -qam work; git switch -q --detach mine
            cd ../..; {WRITE_FILE_SCRIPT}
        """
        harness.run_fan(agent_script, "--attempts", "1", command="loop").assert_exit_code(0)
        refs = [ref for ref in harness.list_snapshot_refs() if ref.endswith("-submodule-1-unmerged/side")]
        assert [harness.read_file("lib", ref) for ref in refs] == ["a", "b"]

    def test_edits_in_submodule_are_retained_but_do_not_land_or_leak(self, harness):
        agent_script = f"""
            grep second vendor/library/lib && {WRITE_FILE_SCRIPT}
            [ $LOOMWORK_TASK = b ] || echo edited > vendor/library/lib
        """
        assert harness.run_fan(agent_script, "--attempts", "1", command="loop").assert_exit_code(
            1
        ).states == {
            "a": "failed",
            "b": "done",
        }
        assert [
            harness.read_file("lib", ref) for ref in harness.list_snapshot_refs() if "submodule" in ref
        ] == ["edited"]


@pytest.mark.parametrize(
    "git_commands",
    [
        "git add -A; git commit -m agent-commit",
        "git switch -c side; git add -A; git commit -m agent-commit",
        "git switch -c side; git add -A; git commit -m agent-commit; git switch --detach main",
        "cd new; git init; git add -A; git commit -m nested",
        "cd new; git init; git add -A; git commit -m nested; cd ..; git add -A; git commit -m gitlink",
        "rm -rf .git; git init",
        "echo new > .git/info/exclude; git rm -r --cached .",
        'git add -A; git commit -m agent-commit; echo junk > "$(git rev-parse --git-dir)/config"',
    ],
)
def test_agent_work_lands_after_arbitrary_git_commands(harness, git_commands):
    harness.create_project(build_checklist("a", verify="true"), FILES)
    harness.run_fan(
        f"mkdir new; echo work > new/file; rm docs/page; {git_commands}", "--attempts", "1"
    ).assert_exit_code(0)
    assert (harness.list_files(), harness.list_landed_subjects()) == ({"src/code", "new/file"}, ["a"])


def test_force_added_ignored_file_lands(harness):
    harness.create_project(build_checklist("a", verify="true"), {".gitignore": "lib/\n"})
    harness.run_fan("mkdir lib; touch lib/forced lib/other; git add -f lib/forced").assert_exit_code(0)
    assert harness.list_files() == {".gitignore", "lib/forced"}


def test_push_fails_from_slot_but_succeeds_from_temporary_repository(harness):
    remote = harness.directory / "remote.git"
    harness.run_git("init", "-q", "--bare", str(remote))
    harness.run_git("remote", "add", "origin", str(remote))
    harness.run_git("remote", "add", "other", "unused")
    harness.run_git("remote", "set-url", "--push", "other", str(remote))
    harness.create_project(build_checklist("a", verify="true"))
    agent_script = f"""
        for to in origin other {remote}; do git push --no-verify $to HEAD:refs/heads/leak; done
        (cd "$TMPDIR"; git init -q --bare far; git init -q near; cd near; git commit --allow-empty -m x
         git push ../far HEAD) && {WRITE_FILE_SCRIPT}
    """
    harness.run_fan(agent_script, "--attempts", "1").assert_exit_code(0)
    assert harness.run_git("for-each-ref", cwd=remote) == ""


@pytest.mark.parametrize("ref", ["refs/heads/loomwork/goal", "refs/loomwork/goal/tip"])
def test_agent_cannot_land_commit_by_moving_result_ref(harness, ref):
    harness.create_project(build_checklist("move-ref", "honest", "move-ref-again", verify="! ls forbidden"))
    agent_script = f"""
        [ $LOOMWORK_TASK = honest ] && exec touch honest
        touch forbidden; git add -A; git commit -m ungraded
        git -C "$ARTIFACTS/../repo" fetch "$PWD" +HEAD:{ref}
    """
    flags = ("--attempts", "1", "--no-sandbox")
    result = harness.run_fan(agent_script, *flags, command="loop").assert_exit_code(1)
    assert (harness.list_landed_subjects(), harness.list_files()) == (["honest"], {"README", "honest"})
    assert "set-aside" in str(result.json["notes"])
    harness.run_fan(agent_script, *flags, command="loop").assert_exit_code(1)
    assert harness.list_landed_subjects() == ["honest"]


def test_result_branch_checked_out_during_run_is_not_moved(harness):
    harness.create_project(build_checklist("a", verify="true"))
    result = harness.run_fan(
        f'git -C "$ARTIFACTS/../repo" switch {RESULT_BRANCH}; {WRITE_FILE_SCRIPT}', "--no-sandbox"
    ).assert_exit_code(0)
    assert harness.run_git("status", "--porcelain") == "?? goal.md"
    harness.run_git(
        *next(note for note in result.json["notes"] if "update the branch" in note)
        .partition(": git ")[2]
        .split()
    )
    assert harness.list_landed_subjects() == ["a"]


def test_changes_outside_slot_are_reported(harness):
    harness.create_project(build_checklist("a", verify="true"), FILES)
    agent_script = f"""
        {WRITE_FILE_SCRIPT}; cd "$ARTIFACTS/../repo"; git branch by-agent; git config alias.oops status
        echo edited > "$ARTIFACTS/../repo/src/code"; touch "$ARTIFACTS/../repo/.git/hooks/post-merge"
    """
    result = harness.run_fan(agent_script, "--no-sandbox").assert_exit_code(0)
    assert all(
        name in str(result.json["notes"]) for name in ("by-agent", "alias.oops", "src/code", "post-merge")
    )
    assert "by-agent" in result.stderr


class TestSecrets:
    VALUE = "correct-horse-7-battery"
    KEY = "ghp_" + "a1B2" * 9

    def test_secrets_are_redacted_in_logs_prompts_and_reports(self, harness):
        print_secrets = f"echo $DEPLOY_TOKEN; echo {self.KEY[:9]}''{self.KEY[9:]}"
        harness.create_project(
            build_checklist("a", verify=harness.create_script(f"{print_secrets}; ! ls a.txt"))
        )
        harness.environment["DEPLOY_TOKEN"] = self.VALUE
        result = harness.run_fan(
            f"cat; {print_secrets}; {WRITE_FILE_SCRIPT}", "--setup", f"echo {self.VALUE}"
        ).assert_exit_code(1)
        show_result = harness.run_cli("show", "a", "--json").assert_exit_code(0)
        assert "[secret]" in show_result.json["attempts"][1]["prompt"]
        stored_bytes = b"".join(
            path.read_bytes()
            for path in harness.state_directory.rglob("*")
            if path.is_file() and not path.is_symlink()
        )
        all_bytes = stored_bytes + json.dumps([result.stdout, result.stderr, show_result.stdout]).encode()
        assert self.VALUE.encode() not in all_bytes and self.KEY.encode() not in all_bytes
        assert stat.S_IMODE(harness.state_directory.stat().st_mode) == 0o700

    @pytest.mark.parametrize("content", ["echo $DEPLOY_TOKEN", f"echo {KEY}", "head -c 51000000 /dev/zero"])
    def test_secrets_and_oversized_files_do_not_land(self, harness, content):
        harness.create_project(build_checklist("a", verify="true"))
        result = harness.run_fan(
            f"{content} > config", "--attempts", "1", DEPLOY_TOKEN=self.VALUE
        ).assert_exit_code(1)
        assert harness.list_landed_subjects() == [] and "config" in result.tasks["a"]["reason"]
        assert self.VALUE not in harness.run_cli("show", "a", DEPLOY_TOKEN=self.VALUE).stdout

    def test_verify_command_containing_secret_can_be_rechecked(self, harness):
        harness.create_project(build_checklist("a"))
        harness.environment["DEPLOY_TOKEN"] = self.VALUE
        harness.run_fan(WRITE_FILE_SCRIPT, "--verify", f"test $DEPLOY_TOKEN = {self.VALUE}").assert_exit_code(
            0
        )
        harness.run_cli("status", "--recheck").assert_exit_code(0)

    def test_sample_key_lands_in_allowed_file(self, harness):
        harness.create_project(build_checklist(("a", "allow: sample.txt"), verify="true"))
        harness.run_fan(f"echo {self.KEY} > sample.txt").assert_exit_code(0)


def test_external_commit_on_result_branch_is_saved_under_separate_ref(harness):
    harness.create_project(build_checklist("a", verify="true"))
    stray_commit = harness.run_git("commit-tree", "-m", "Stray", "-p", "HEAD", "HEAD^{tree}")
    harness.run_fan(
        f"git -C {harness.root} update-ref refs/heads/loomwork/goal {stray_commit}; {WRITE_FILE_SCRIPT}",
        "--no-sandbox",
    ).assert_exit_code(0)
    assert harness.list_landed_subjects() == ["a"] and stray_commit in harness.run_git(
        "for-each-ref", "refs/loomwork/goal/set-aside"
    )
