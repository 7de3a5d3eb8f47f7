"""An agent can use all of git: the user's repository is unchanged, and its commit has exactly its edits."""

import os
import random
import subprocess

import pytest

from tests.support.harness import RESULT_BRANCH, WRITE_FILE_SCRIPT, build_checklist
from tests.support.paths import PROJECT_ROOT

LATEST_GIT = PROJECT_ROOT / ".tools" / "git-latest" / "bin" / "git"
FILES = {"shared": "".join(f"line {number}\n" for number in range(40)), "draft": "committed\n"}


@pytest.fixture
def latest_git(harness, require_program):
    directory = harness.directory / "latest-git"
    directory.mkdir()
    (directory / "git").symlink_to(require_program(str(LATEST_GIT)))
    harness.environment["PATH"] = f"{directory}{os.pathsep}{harness.environment['PATH']}"


def read_git_state(harness):
    """Return the user's refs, reflogs, stash, config, hooks and index. Loomwork's own refs are excluded."""
    git_dir = harness.root / ".git"
    paths = (path.relative_to(git_dir).as_posix() for path in git_dir.rglob("*") if path.is_file())
    return {
        path: (git_dir / path).read_bytes()
        for path in paths
        if not path.startswith("objects/") and "loomwork" not in path
    }


def list_changes(harness, task):
    commit = harness.run_git("log", "--format=%H", f"--grep=^Loomwork-Task: {task}$", RESULT_BRANCH)
    return set(harness.run_git("diff", "--numstat", "--no-renames", f"{commit}^", commit).splitlines())


# No command here discards or hides an edit, so each task's expected diff is known.
COMMIT_SCRIPT = "git add -A; git commit -qm step --allow-empty"
GIT_COMMANDS = [
    COMMIT_SCRIPT,
    "git stash -u; git stash pop",
    "git stash -u; git gc -q --prune=now; git stash pop; git stash clear",
    "git checkout -B side-$$",
    "git branch -D feature; git branch by-agent; git tag -f v1",
    "git checkout --detach; git branch -f main HEAD",
    "git add -A; git commit -q --amend --no-edit --allow-empty",
    "git reset --soft v0",
    "git reset --mixed v0",
    f"{COMMIT_SCRIPT}; git rebase --force-rebase v0",
    "git config user.email agent@example.com; git config core.autocrlf input",
    'echo "exit 0" > "$(git rev-parse --git-common-dir)/hooks/post-merge"',
    "git gc -q --prune=now",
    "git pack-refs --all; git repack -adq",
]
FIRST_COMMANDS = ["true", "git checkout -b work v0", "git reset --hard v0", "git checkout feature"]


@pytest.mark.parametrize("seed", range(int(os.environ.get("PROPERTY_SEEDS", "4"))))
def test_random_git_commands_land_only_task_edits_and_leave_repository_unchanged(harness, seed):
    generator, tasks = random.Random(seed), [f"t{number}" for number in range(5)]
    harness.create_project(build_checklist(*tasks, verify="true"), FILES)
    harness.run_git("tag", "v0")
    harness.run_git("switch", "-c", "feature")
    harness.commit_files({"feature-file": "not for the result\n"})
    harness.run_git("switch", "main")
    harness.write_files({"draft": "private\n", ".git/hooks/pre-commit": "#!/bin/sh\nexit 1\n"})
    harness.run_git("stash")
    for number, task in enumerate(tasks):
        edits = [
            f"echo one > {task}-one",
            f"sed 's/^line {number * 8}$/{task}/' shared > new; mv new shared",
            f"mkdir {task}; echo two > {task}/two",
        ]
        first_command = generator.choice(FIRST_COMMANDS)
        # On the feature branch, a reset or rebase would turn that branch's commit into the agent's change.
        commands = [line for line in GIT_COMMANDS if "feature" not in first_command or "v0" not in line]
        steps = [step for edit in edits for step in (edit, *generator.sample(commands, 2))]
        (harness.artifact_directory / task).write_text("\n".join([first_command, *steps, "true"]))
    expected_state = read_git_state(harness)
    harness.run_fan('sh "$ARTIFACTS/$LOOMWORK_TASK"', "--attempts", "1", "--workers", "2").assert_exit_code(0)
    assert read_git_state(harness) == expected_state
    for task in tasks:
        assert list_changes(harness, task) == {f"1\t0\t{task}-one", "1\t1\tshared", f"1\t0\t{task}/two"}
    harness.run_git("fsck", "--strict")


@pytest.mark.parametrize(
    "command",
    [
        "git checkout -b work main",
        "git reset --hard main",
        "git reset --soft main",
        "git reset main; git reset --hard",
        "git checkout main; git reflog expire --expire=now --all",
        "git checkout main; git reset --soft HEAD@{1}",
    ],
)
def test_switching_base_retains_work_of_previous_task(harness, command):
    harness.create_project(build_checklist("a", "b", verify="true"), FILES)
    agent_script = f"""
        if [ $LOOMWORK_TASK = a ]; then sed -i.old 's/^line 1$/a/' shared; rm shared.old draft
        else {command}; sed -i.old 's/^line 30$/b/' shared; rm shared.old; fi
        {WRITE_FILE_SCRIPT}
    """
    harness.run_fan(agent_script, "--attempts", "1", command="loop").assert_exit_code(0)
    assert list_changes(harness, "b") == {"1\t0\tb.txt", "1\t1\tshared"}


def test_checking_out_older_branch_does_not_remove_newer_user_commit(harness):
    harness.create_project(build_checklist("a", verify="true"), FILES)
    harness.run_git("switch", "-c", "newer")
    harness.commit_files({"by-user": "new\n"})
    harness.run_fan(f"git checkout -b work main; {WRITE_FILE_SCRIPT}", "--attempts", "1").assert_exit_code(0)
    assert harness.list_files() == {*FILES, "by-user", "a.txt"}


def test_edit_on_old_base_conflicts_with_landed_work(harness):
    harness.create_project(build_checklist("a", "b", verify="true"), FILES)
    agent_script = "git checkout -b work main; echo $LOOMWORK_TASK > draft"
    result = harness.run_fan(agent_script, "--attempts", "1", command="loop").assert_exit_code(1)
    assert "conflict" in result.tasks["b"]["reason"] and harness.read_file("draft") == "a"


@pytest.mark.parametrize(
    "command",
    ["git revert --no-edit HEAD", "git checkout HEAD~; git checkout -; git rm by-user", "git rm by-user"],
)
def test_undoing_commit_lands_as_change(harness, command):
    harness.create_project(build_checklist("a", verify="true"), FILES)
    harness.commit_files({"by-user": "new\n"})
    harness.run_fan(command, "--attempts", "1").assert_exit_code(0)
    assert harness.list_files() == set(FILES)


def test_merging_branch_lands_as_change(harness):
    harness.create_project(build_checklist("a", verify="true"), FILES)
    harness.run_git("switch", "-c", "feature")
    harness.commit_files({"feature-file": "new\n"})
    harness.run_git("switch", "main")
    harness.run_fan("git merge feature", "--attempts", "1").assert_exit_code(0)
    assert harness.list_files() == {*FILES, "feature-file"}


def test_abandoned_branches_and_stashes_are_retained(harness):
    harness.create_project(build_checklist("a", verify="true"), FILES)
    agent_script = f"""
        for name in one two; do git switch -c $name main; touch $name; git add .; git commit -m $name; done
        git switch main; echo stashed > draft; git stash; {WRITE_FILE_SCRIPT}
    """
    result = harness.run_fan(agent_script, "--attempts", "1").assert_exit_code(0)
    harness.run_git("gc", "--prune=now")
    unmerged_ref, stash_ref = (
        next(ref for ref in harness.list_snapshot_refs() if ref.endswith(suffix))
        for suffix in ("-unmerged", "-stash")
    )
    assert {"one", "two"} <= set(harness.list_landed_subjects(unmerged_ref)) and harness.read_file(
        "draft", stash_ref
    ) == "stashed"
    assert stash_ref in result.json["notes"][0]


def test_sandboxed_agent_can_commit(harness, require_program):
    require_program("bwrap")
    harness.create_project(build_checklist("a", verify="true"), FILES)
    agent_script = "git mv draft moved && git commit -m agent-commit && git stash list && touch committed"
    harness.run_fan(agent_script, "--sandbox", "--attempts", "1").assert_exit_code(0)
    assert harness.list_files() == {"shared", "moved", "committed"}


def test_hooks_defined_in_config_do_not_run(harness, latest_git):
    harness.create_project(build_checklist("a", verify="true"), FILES)
    harness.run_git("config", "--global", "hook.My.Hook.command", 'touch "$ARTIFACTS/hook"; false')
    for event in ("pre-commit", "post-checkout", "post-index-change", "reference-transaction"):
        harness.run_git("config", "--global", "--add", "hook.My.Hook.event", event)
    harness.run_fan(
        "git commit --allow-empty -m agent-commit && " + WRITE_FILE_SCRIPT, "--attempts", "1"
    ).assert_exit_code(0)
    assert not (harness.artifact_directory / "hook").exists()
    harness.run_git("commit", "--allow-empty", "-m", "The hook works", check=False)
    assert (harness.artifact_directory / "hook").exists()


USE_GIT_SCRIPT = (
    f"git describe --tags && git log -p && {WRITE_FILE_SCRIPT} && {COMMIT_SCRIPT} && git switch --detach v0"
)


@pytest.mark.parametrize("option", ["--ref-format=reftable", "--object-format=sha256"])
def test_tasks_land_in_reftable_and_sha256_repositories(harness, latest_git, option):
    harness.root = harness.directory / "other"
    harness.run_git("init", "-q", "-b", "main", option, str(harness.root), cwd=harness.directory)
    harness.create_project(build_checklist("a", "b", verify="git describe --tags"), FILES)
    harness.run_git("tag", "v0")
    harness.run_fan(USE_GIT_SCRIPT, "--attempts", "1", command="loop").assert_exit_code(0)
    assert harness.list_files() == {*FILES, "a.txt", "b.txt"}


@pytest.mark.parametrize(
    "option", ["--depth=1", "--filter=blob:none", "--shared", "--separate-git-dir=store"]
)
def test_task_lands_in_each_clone_type(harness, option):
    harness.commit_files({"shared": "old\n"})
    harness.commit_files(FILES)
    harness.run_git("tag", "v0")
    harness.run_git("config", "uploadpack.allowFilter", "true")
    source = str(harness.root) if option == "--shared" else harness.root.as_uri()
    harness.run_git("clone", "-q", option, source, "clone", cwd=harness.directory)
    harness.root = harness.directory / "clone"
    harness.write_files({"goal.md": build_checklist("a", verify="git log -p")})
    harness.run_fan(USE_GIT_SCRIPT, "--attempts", "1").assert_exit_code(0)
    assert harness.list_files() == {*FILES, "a.txt"}
    harness.run_git("fsck")


def test_path_conditional_git_config_applies_in_slot(harness):
    harness.create_project(build_checklist("a", verify="true"), FILES)
    (harness.directory / "work.gitconfig").write_text("[user]\nemail = work@example.com\n")
    harness.run_git(
        "config",
        "--global",
        f"includeIf.gitdir:{harness.root}/.path",
        str(harness.directory / "work.gitconfig"),
    )
    harness.run_git("config", "core.worktree", str(harness.root))
    harness.run_fan("git config user.email > email; git rev-parse --show-toplevel > top").assert_exit_code(0)
    assert (harness.read_file("email"), harness.read_file("top")) == (
        "work@example.com",
        str(harness.list_worktrees("slot")[0]),
    )


def test_git_crypt_files_are_decrypted_in_worktrees_and_land_encrypted(harness, require_program):
    require_program("git-crypt")
    harness.run_git("crypt", "init")
    harness.commit_files({".gitattributes": "*.key filter=git-crypt diff=git-crypt\n"})
    harness.create_project(build_checklist("a", verify="grep -x plain old.key"), {"old.key": "plain\n"})
    harness.run_fan(
        "cp old.key new.key && git add -A && git commit -m agent-commit && { git crypt lock || true; }"
    ).assert_exit_code(0)
    blob = subprocess.check_output(["git", "cat-file", "blob", f"{RESULT_BRANCH}:new.key"], cwd=harness.root)
    assert blob.startswith(b"\0GITCRYPT")
    harness.run_cli("apply").assert_exit_code(0)
    assert (harness.root / "new.key").read_text() == "plain\n"


def test_commands_in_slot_use_project_memory(harness):
    harness.create_project(build_checklist("a", verify="true"), FILES)
    harness.run_cli("memory", "save", "The limit is 9 items.").assert_exit_code(0)
    harness.run_fan("loomwork memory recall limit > recalled").assert_exit_code(0)
    assert (
        "9 items" in harness.read_file("recalled")
        and len(list(harness.state_directory.glob("projects/*/"))) == 1
    )


def test_file_recreated_on_old_base_conflicts_with_landed_file(harness):
    harness.create_project(build_checklist("a", "b", verify="true"), FILES)
    agent_script = "git checkout -b work main; { seq 20; echo $LOOMWORK_TASK; } > settings"
    result = harness.run_fan(agent_script, "--attempts", "1", command="loop").assert_exit_code(1)
    assert "conflict" in result.tasks["b"]["reason"] and harness.read_file("settings").endswith("a")


@pytest.mark.parametrize(
    "command", ["git checkout -b work main; git merge HEAD@{1}", "git commit --amend -m reworded"]
)
def test_deleting_file_of_previous_task_lands_as_change(harness, command):
    harness.create_project(build_checklist("a", "b", verify="true"), FILES)
    agent_script = (
        f"if [ $LOOMWORK_TASK = a ]; then touch debug; else {command}; git rm debug; fi; {WRITE_FILE_SCRIPT}"
    )
    harness.run_fan(agent_script, "--attempts", "1", command="loop").assert_exit_code(0)
    assert harness.list_files() == {*FILES, "a.txt", "b.txt"}


def test_unmerged_commit_is_reported_to_agent_and_survives_clean(harness):
    harness.create_project(build_checklist("a", verify="true"), FILES)
    agent_script = """
        if [ $LOOMWORK_ATTEMPT = 2 ]; then exec git cherry-pick -n $(grep -oE '[0-9a-f]{40}' | tail -1); fi
        git switch -c side; touch feature; git add feature; git commit -m feature; git checkout -; touch stray
    """
    result = harness.run_fan(agent_script).assert_exit_code(0)
    assert harness.list_files() == {*FILES, "feature", "stray"} and "-unmerged" in result.json["notes"][0]
    harness.run_cli("apply").assert_exit_code(0)
    harness.run_cli("clean").assert_exit_code(0)
    assert ["feature" in harness.list_files(ref) for ref in harness.list_snapshot_refs()] == [True]


class TestSubmodules:
    @pytest.fixture(autouse=True)
    def create_submodule(self, harness):
        library = harness.directory / "library"
        harness.run_git("init", "-q", str(library))
        harness.write_files({"../library/.gitignore": "lib/\n"})
        harness.run_git("add", ".", cwd=library)
        harness.run_git("commit", "-m", "Start", cwd=library)
        harness.run_git("config", "--global", "protocol.file.allow", "always")
        harness.run_git("submodule", "add", str(library), "sub")
        harness.create_project(build_checklist("a", "b", verify="true"), FILES)

    def test_new_submodule_lands_as_gitlink(self, harness):
        agent_script = (
            f'[ $LOOMWORK_TASK = b ] || git submodule add "$ARTIFACTS/../library" added; {WRITE_FILE_SCRIPT}'
        )
        harness.run_fan(agent_script, "--attempts", "1", command="loop").assert_exit_code(0)
        assert harness.run_git("ls-tree", RESULT_BRANCH, "added").startswith("160000 commit")

    def test_files_in_an_uninitialized_submodule_are_retained_and_fail_the_attempt(self, harness):
        harness.run_git("submodule", "deinit", "sub")
        agent_script = f"{WRITE_FILE_SCRIPT}; [ $LOOMWORK_TASK = b ] || touch sub/new.js"
        result = harness.run_fan(agent_script, "--attempts", "1", command="loop").assert_exit_code(1)
        assert result.states == {"a": "failed", "b": "done"}
        assert list(harness.state_directory.rglob("leftovers/sub/new.js"))

    def test_ignored_files_and_a_stash_are_retained_and_do_not_leak(self, harness):
        agent_script = f"""
            cd sub; test -z "$(git stash list)" -a ! -e lib || exit
            mkdir lib; touch lib/new.js; echo stashed >> .gitignore; git stash; cd ..; {WRITE_FILE_SCRIPT}
        """
        harness.run_fan(agent_script, "--attempts", "1", command="loop").assert_exit_code(0)
        assert len(list(harness.state_directory.rglob("leftovers/sub/lib/new.js"))) == 2
        assert len([ref for ref in harness.list_snapshot_refs() if ref.endswith("-stash")]) == 2
