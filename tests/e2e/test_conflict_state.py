"""A conflict persists until it is resolved, and its resolution keeps the work of both sides."""

import pytest

from loomwork.workers.git.models import Snapshot
from loomwork.workers.git.repository import Repository
from tests.support.harness import RESULT_BRANCH, build_checklist

FILES = {
    ".gitattributes": "*.lock -merge\n",
    "deps.lock": "start\n",
    "image": "\0start\n",
    "list": "start\n",
    "source/x": "x\n" * 9,
    "source/y": "y\n" * 9,
}
ACCEPT_CONFLICT_SCRIPT = (
    "for notice in .loomwork-conflict-*; do test ! -f $notice || echo resolved >> $notice; done"
)
SPLIT_DIRECTORY_SCRIPT = "mkdir left right; mv source/x left; mv source/y right"
# The conflicted path, the edit of task a, the edit of task b, and a resolution.
CONFLICTS_WITHOUT_MARKERS = {
    "unmergeable": ("deps.lock", "echo a >> deps.lock", "echo b >> deps.lock", "echo b >> deps.lock"),
    "binary": ("image", "echo a >> image", "echo b >> image", "echo b >> image"),
    "delete/modify": ("list", "rm list", "echo b >> list", "rm list; echo b > b.txt"),
    "modify/delete": ("list", "echo a >> list", "rm list", "mv list moved"),
    "directory split": ("source", SPLIT_DIRECTORY_SCRIPT, "echo z > source/z", "mv source/z left"),
}


def run_conflicting_tasks(harness, first_edit, second_edit, retry, *flags):
    """Both tasks start from the base, and task a lands first."""
    if not (harness.root / "goal.md").exists():
        harness.create_project(build_checklist("a", "b", verify="true"), FILES)
    agent_script = f"""
        case $LOOMWORK_TASK.$LOOMWORK_ATTEMPT in
        a.1) until test -f "$ARTIFACTS/started"; do sleep 0.05; done; {first_edit};;
        b.1) touch "$ARTIFACTS/started"; {second_edit}
             until grep -q 'x] a' '{harness.root}/goal.md'; do sleep 0.05; done;;
        *) cat > "$ARTIFACTS/prompt"; {retry};;
        esac
    """
    return harness.run_fan(agent_script, "--workers", "2", *flags)


@pytest.mark.parametrize("kind", CONFLICTS_WITHOUT_MARKERS)
def test_conflict_without_markers_persists_across_attempts_and_restarts(harness, kind):
    path, first_edit, second_edit, resolution = CONFLICTS_WITHOUT_MARKERS[kind]
    for _ in range(2):
        result = run_conflicting_tasks(harness, first_edit, second_edit, "echo $LOOMWORK_ATTEMPT > unrelated")
        assert f"the conflict in {path} was left" in result.assert_exit_code(1).tasks["b"]["reason"]
        assert harness.list_landed_subjects() == harness.ticked_tasks == ["a"]
        assert f"- {path}" in harness.read_artifact("prompt") and "no markers" in harness.read_artifact(
            "prompt"
        )
    run_conflicting_tasks(harness, first_edit, second_edit, resolution).assert_exit_code(0)
    assert harness.list_landed_subjects() == ["a", "b"]
    assert not any(name.startswith(".loomwork") for name in harness.list_files())


def test_hard_reset_does_not_resolve_conflict(harness):
    edits = "echo a >> deps.lock", "echo b >> deps.lock", "git reset -q --hard; touch b.txt"
    result = run_conflicting_tasks(harness, *edits, "--attempts", "2").assert_exit_code(1)
    assert "deps.lock was left" in result.tasks["b"]["reason"]
    assert harness.ticked_tasks == ["a"]


@pytest.mark.parametrize("kind", ["delete/modify", "directory split"])
@pytest.mark.parametrize(
    "discard", ["git reset -q --hard", "git stash -q", "git stash -qu", "git reset -q --hard; git clean -fdq"]
)
def test_discarding_own_side_with_git_does_not_resolve_conflict(harness, kind, discard):
    path, first_edit, second_edit, _ = CONFLICTS_WITHOUT_MARKERS[kind]
    retry = f"{discard}; echo $LOOMWORK_ATTEMPT > b.txt"
    result = run_conflicting_tasks(harness, first_edit, second_edit, retry, "--attempts", "3")
    assert f"the conflict in {path} was left" in result.assert_exit_code(1).tasks["b"]["reason"]
    assert harness.ticked_tasks == ["a"]


def test_resolved_notice_accepts_landed_version(harness):
    edits = "echo a >> deps.lock", "echo b >> deps.lock; touch b.txt"
    run_conflicting_tasks(harness, *edits, ACCEPT_CONFLICT_SCRIPT).assert_exit_code(0)
    assert harness.read_file("deps.lock").split() == ["start", "a"] and "b.txt" in harness.list_files()


def test_later_change_by_user_does_not_resolve_conflict(harness):
    edits = "echo a >> deps.lock", "echo b >> deps.lock", "echo $LOOMWORK_ATTEMPT > unrelated"
    run_conflicting_tasks(harness, *edits, "--attempts", "2").assert_exit_code(1)
    harness.run_cli("apply").assert_exit_code(0)
    harness.commit_files({"deps.lock": "start\na\nuser\n"})
    assert (
        "deps.lock was left"
        in run_conflicting_tasks(harness, *edits).assert_exit_code(1).tasks["b"]["reason"]
    )


def test_resolution_persists_after_failed_attempt(harness):
    retry = "if test -f failing; then rm failing; else echo b >> deps.lock; touch failing; fi"
    harness.create_project(build_checklist("a", "b", verify="test ! -f failing"), FILES)
    run_conflicting_tasks(harness, "echo a >> deps.lock", "echo b >> deps.lock", retry).assert_exit_code(0)
    assert harness.read_file("deps.lock").split() == ["start", "a", "b"]


@pytest.mark.parametrize(
    ("first_edit", "second_edit", "retry", "evidence"),
    [
        ("echo alpha >> list", "echo b >> list", r"printf 'start\nb\n' > list", "  alpha"),
        ("echo alpha >> list", "echo b >> list", r"printf 'start\nb\n# resolved\n' > list", "  alpha"),
        ("echo alpha >> deps.lock", "echo b >> deps.lock", r"printf 'start\nb\n' > deps.lock", "  alpha"),
        ("echo a >> image", "echo b >> image", r"printf '\0start\nb\n' > image", "replaces"),
        ("rm list", "echo b >> list", ACCEPT_CONFLICT_SCRIPT, "deleted this file"),
        ("echo alpha >> list", "rm list", "rm -f list", "  alpha"),
        (": > list", "echo b >> list", r"printf 'start\nb\n' > list", "restores them"),
    ],
)
def test_keeping_only_own_side_is_rejected(harness, first_edit, second_edit, retry, evidence):
    for _ in range(2):
        result = run_conflicting_tasks(
            harness, first_edit, second_edit, retry, "--attempts", "2"
        ).assert_exit_code(1)
        assert "discards work that has landed" in result.tasks["b"]["reason"]
        assert harness.list_landed_subjects() == harness.ticked_tasks == ["a"]
    assert evidence in harness.read_artifact("prompt")


@pytest.mark.parametrize(
    "retry",
    [
        "echo 'call(alpha, beta)' > list",
        "echo rewritten > list",
        r"printf 'call(beta)\nrenamed(alpha)\n' > list",
        "echo 'call(beta)' > list; echo '  call(alpha)' > moved",
    ],
)
def test_resolution_that_keeps_both_sides_lands(harness, retry):
    run_conflicting_tasks(
        harness, "echo 'call(alpha)' > list", "echo 'call(beta)' > list", retry
    ).assert_exit_code(0)
    assert harness.list_landed_subjects() == ["a", "b"]


def test_own_side_that_includes_other_side_lands(harness):
    own_edit = "echo 'call(alpha, beta)' > list"
    run_conflicting_tasks(harness, "echo 'call(alpha)' > list", own_edit, own_edit).assert_exit_code(0)
    assert harness.read_file("list") == "call(alpha, beta)"


def test_directory_split_is_conflict_for_merge_and_apply(harness):
    harness.create_project(build_checklist("a", verify="true"), FILES)
    harness.run_fan("echo z > source/z").assert_exit_code(0)
    base_commit = harness.run_git("rev-parse", "HEAD")
    for name, directory in (("x", "left"), ("y", "right")):
        (harness.root / directory).mkdir()
        harness.run_git("mv", f"source/{name}", directory)
    harness.run_git("commit", "-m", "Split the directory")
    repository = Repository.from_directory(harness.root).configure_for_writing({})
    snapshot = Snapshot(repository.resolve_revision(RESULT_BRANCH), repository.resolve_revision(base_commit))
    assert repository.merge_snapshot(snapshot, repository.resolve_head()).conflicted_paths == ("source",)
    assert "conflicts" in harness.run_cli("apply").assert_exit_code(1).stderr
    assert "source/z" not in harness.list_files("main")
