"""Setup commands, included files, and isolation between successive uses of a worktree."""

import random

import pytest

from loomwork.workers.base.files import list_ancestors
from loomwork.workers.git.repository import Repository
from loomwork.workers.pool.git_settings import GitSettings
from loomwork.workers.pool.index import PrivateIndex, WorktreeScan
from tests.support.harness import WRITE_FILE_SCRIPT, build_checklist

SETUP_COMMAND = (
    'pwd >> "$ARTIFACTS/setups"; ! grep broken requirements.txt && mkdir deps && cp requirements.txt deps/lib'
)
FILES = {
    ".gitignore": "deps/\n*.log\n.env\nconfig/local.*\n",
    "requirements.txt": "one\n",
    "src/code": "code\n",
}
LOOP_OPTIONS = {"command": "loop"}


def test_setup_runs_once_for_each_worktree_and_the_pool_persists(harness):
    harness.create_project(build_checklist("a", "b", "c", verify="test -f deps/lib"), FILES)
    harness.run_fan(
        "test -f deps/lib && " + WRITE_FILE_SCRIPT, "--setup", SETUP_COMMAND, **LOOP_OPTIONS
    ).assert_exit_code(0)
    harness.write_files({"other.md": build_checklist("d", verify="test -f deps/lib")})
    harness.run_fan(
        WRITE_FILE_SCRIPT, "--setup", SETUP_COMMAND, goal="other.md", **LOOP_OPTIONS
    ).assert_exit_code(0)
    assert sorted(harness.read_artifact("setups").split()) == sorted(
        map(str, harness.list_worktrees("lane") + harness.list_worktrees("slot"))
    )
    assert len(harness.read_artifact("setups").split()) == 2
    assert not any(path.is_relative_to(harness.root) for path in harness.list_worktrees("slot"))


def test_setup_reruns_after_manifest_change_and_its_failure_fails_attempt(harness):
    harness.create_project(build_checklist(("a", "verify: grep two deps/lib"), verify="true"), FILES)
    agent_script = """
        cat > "$ARTIFACTS/prompt"
        if [ $LOOMWORK_ATTEMPT = 1 ]; then echo broken; else echo two; fi > requirements.txt
    """
    harness.run_fan(agent_script, "--setup", SETUP_COMMAND).assert_exit_code(0)
    assert "since setup exited" in harness.read_artifact("prompt")
    assert harness.read_file("requirements.txt") == "two"


def test_changes_made_by_setup_do_not_land(harness):
    harness.create_project(build_checklist("a", verify="test -f made && grep -x code src/code"), FILES)
    harness.run_fan(WRITE_FILE_SCRIPT, "--setup", "touch made; echo changed > src/code").assert_exit_code(0)
    assert harness.run_git("diff", "--name-only", "main", "loomwork/goal") == "a.txt"


def test_included_files_are_copied_in_and_never_land(harness):
    harness.create_project(
        build_checklist("a", "b", verify="grep secret .env config/local.ini && ! ls other.log"), FILES
    )
    harness.write_files(
        {".worktreeinclude": ".env\nlocal.*\nnotes\n", ".env": "secret", "config/local.ini": "secret"}
    )
    harness.write_files({"other.log": "", "notes": "not ignored"})
    agent_script = """
        grep secret .env && ! ls notes && echo edited > .env && : > .gitignore && touch config/$LOOMWORK_TASK
    """
    harness.run_fan(agent_script + "git add -f .env", **LOOP_OPTIONS).assert_exit_code(0)
    assert harness.list_files() == {*FILES, "config/a", "config/b"}
    assert (harness.root / ".env").read_text() == "secret"


LEAKS = {
    "ignored file": ("touch x.log", "! ls x.log"),
    "empty directory": ("mkdir empty", "! ls -d empty"),
    "read-only directory": ("mkdir -p deps/ro/in; touch deps/ro/in/f; chmod -R a-w deps/ro", "! ls deps/ro"),
    "new setup artifact": ("touch deps/extra", "! ls deps/extra"),
    "deleted setup artifact": ("rm -r deps", "grep one deps/lib"),
    "replaced setup artifact": ("rm deps/lib; echo other > deps/lib", "grep one deps/lib"),
    "setup artifact modified in place": ("echo other > deps/lib", "grep one deps/lib"),
    "skip-worktree edit": (
        "git update-index --skip-worktree src/code; echo x > src/code",
        "grep code src/code",
    ),
    "nested repository": ("git init -q nested; touch nested/f", "! ls -d nested"),
    "repository in a tracked directory": ("git init -q src", "! ls -d src/.git"),
    "temp file": ('touch "$TMPDIR/t"', '! ls "$TMPDIR/t"'),
    "stale lock": ('touch "$(git rev-parse --git-dir)/index.lock"', "git add -n ."),
    "merge in progress": (
        'git rev-parse HEAD > "$(git rev-parse --git-dir)/MERGE_HEAD"',
        "! git rev-parse MERGE_HEAD",
    ),
    "branch": ("git switch -qc side", "! git symbolic-ref HEAD"),
    "deleted .git": ("rm .git", "git rev-parse HEAD"),
    "deleted git directory": ('rm -r "$(git rev-parse --git-dir)"', "git rev-parse HEAD"),
    "file replaced by directory": ("rm src/code; mkdir src/code; touch src/code/f", "grep code src/code"),
    "directory replaced by symlink": ("mv src real; ln -s real src", "test ! -L src && grep code src/code"),
    "deleted slot": ('rm -rf "$PWD"', "grep one deps/lib"),
}


@pytest.mark.parametrize("leak", LEAKS)
def test_attempt_state_does_not_leak_into_next_task(harness, leak):
    leak_command, check_command = LEAKS[leak]
    harness.create_project(build_checklist(("leaking", "verify: false"), "next", verify="true"), FILES)
    agent_script = f"""
        if [ $LOOMWORK_TASK = leaking ]; then touch failed-work; {leak_command}; exit 0; fi
        {check_command} && test -z "$(git status --porcelain)" && touch next.txt
    """
    result = harness.run_fan(
        agent_script, "--setup", SETUP_COMMAND, "--attempts", "1", **LOOP_OPTIONS
    ).assert_exit_code(1)
    assert result.states == {"leaking": "failed", "next": "done"}
    assert harness.list_files() == {*FILES, "next.txt"}
    assert len(harness.list_worktrees("slot")) == 1


def test_repeatedly_modified_setup_artifact_causes_one_extra_setup(harness):
    harness.create_project(
        build_checklist("a", "b", "c", verify="! grep used deps/lib && echo used >> deps/lib"), FILES
    )
    harness.run_fan(WRITE_FILE_SCRIPT, "--setup", SETUP_COMMAND, **LOOP_OPTIONS).assert_exit_code(0)
    assert harness.read_artifact("setups").count("lane") == 2


def test_work_that_depends_on_ignored_file_fails_and_file_is_retained(harness):
    harness.create_project(build_checklist(("a", "verify: test -f needed.log"), verify="true"), FILES)
    harness.run_fan(
        'cat > "$ARTIFACTS/prompt"; echo retained > needed.log; ' + WRITE_FILE_SCRIPT
    ).assert_exit_code(1)
    assert "Git ignores these" in harness.read_artifact("prompt")
    assert {path.read_text() for path in harness.state_directory.rglob("leftovers/needed.log")} == {
        "retained\n"
    }


def test_files_created_by_check_are_removed_before_next_check(harness):
    harness.create_project(
        build_checklist(
            "a", "b", verify="! ls stamp.log stamp 2>/dev/null | grep . && touch stamp.log stamp"
        ),
        FILES,
    )
    harness.run_fan(**LOOP_OPTIONS).assert_exit_code(0)


def test_file_written_to_idle_lane_does_not_affect_verify(harness):
    harness.create_project(build_checklist("a", verify="test -f planted.log"), FILES)
    harness.run_fan(
        "for lane in ../../lane-*/tree; do touch $lane/planted.log; done; sleep 0.1; " + WRITE_FILE_SCRIPT,
        "--no-sandbox",
    ).assert_exit_code(1)
    assert harness.ticked_tasks == []


def test_each_worktree_has_unique_port_and_temporary_directory(harness):
    record_command = (
        'test $PORT = $LOOMWORK_PORT && test -d "$TMPDIR" && echo $PWD $PORT $TMPDIR >> "$ARTIFACTS/seen"'
    )
    harness.create_project(build_checklist("a", "b", "c", verify=record_command))
    harness.run_fan(record_command + " && " + WRITE_FILE_SCRIPT).assert_exit_code(0)
    records = {tuple(line.split()) for line in harness.read_artifact("seen").splitlines()}
    assert len(records) >= 4
    assert all(len(set(column)) == len(records) for column in zip(*records, strict=True))
    assert not list((harness.directory / "tmp").iterdir())


@pytest.mark.parametrize("seed", range(2))
def test_worktree_matches_each_randomly_generated_tree(harness, tmp_path, seed):
    harness.commit_files({"start": ""})
    repository, generator = Repository.from_directory(harness.root), random.Random(seed)
    (worktree := tmp_path / "worktree").mkdir()
    index, files = PrivateIndex(GitSettings.from_repository(repository), worktree, tmp_path / "index"), {}
    for step in range(40):
        for path in generator.sample(["a", "a/b", "a/b/c", "d/*", "d/e f", "d/g/é", ":h", "-i"], 2):
            if files.pop(path, None) is None or generator.random() < 0.5:
                files = {
                    other_path: entry
                    for other_path, entry in files.items()
                    if path not in list_ancestors(other_path) and other_path not in list_ancestors(path)
                }
                files[path] = (generator.choice(["100644"] * 4 + ["100755", "120000"]), f"text{step}")
        entries = "".join(
            f"{mode} {repository.git.read_output('hash-object', '-w', '--stdin', stdin=text.encode())}"
            f"\t{path}\n"
            for path, (mode, text) in files.items()
        )
        with repository.git.open_temporary_index("--empty") as git:
            git.run("update-index", "--index-info", stdin=entries.encode())
            tree = git.read_output("write-tree")
        index.check_out(tree)
        assert index.git.read_output("write-tree") == tree
        assert index.scan_worktree() == WorktreeScan([], [])
        actual_paths = {path.relative_to(worktree).as_posix() for path in worktree.rglob("*")}
        assert actual_paths == {part for path in files for part in (path, *list_ancestors(path))}
