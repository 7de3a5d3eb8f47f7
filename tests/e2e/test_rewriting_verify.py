"""A verify command that rewrites a tracked file on every run costs no attempt."""

import pytest

from tests.support.harness import WRITE_FILE_SCRIPT, build_checklist

REPLACE_STAMP_SCRIPT = """{ echo "built: $(date) $$"; tail -n +2 stamp; } > next; mv next stamp"""
REPLACE_BINARY_STAMP_SCRIPT = r"printf '\0%s' $$ > stamp"
FILES = {"stamp": "built: never\nname: old\n"}


@pytest.mark.parametrize("verify", [REPLACE_STAMP_SCRIPT, "date >> stamp", "date > stamp"])
def test_timestamp_costs_no_attempt_and_never_lands(harness, verify):
    harness.create_project(
        build_checklist("a", "b", "c", verify=harness.create_script(verify)), {"stamp": "never\n"}
    )
    harness.run_fan(f"{WRITE_FILE_SCRIPT}; {verify}", "--workers", "3", "--attempts", "1").assert_exit_code(0)
    assert harness.ticked_tasks == ["a", "b", "c"]
    assert harness.read_file("stamp") == harness.read_file("stamp", "main")
    harness.commit_files({"newer": ""})
    harness.write_files({"stamp": "built: by the user's own run\n"})
    harness.run_cli("apply").assert_exit_code(0)


def test_binary_rewrite_never_lands_and_costs_no_extra_check(harness):
    verify = harness.create_script(f'echo run >> "$ARTIFACTS/runs"; {REPLACE_BINARY_STAMP_SCRIPT}')
    harness.create_project(build_checklist("a", "b", verify=verify), {"stamp": "\0never"})
    agent_script = f'{WRITE_FILE_SCRIPT}; test "$LOOMWORK_TASK" = a || {REPLACE_BINARY_STAMP_SCRIPT}'
    harness.run_fan(agent_script, "--workers", "1", "--attempts", "1").assert_exit_code(0)
    assert harness.read_file("stamp") == "\0never"
    assert len(harness.read_artifact("runs").split()) == 4  # two for the base, and one for each task


def test_allowed_edit_to_volatile_binary_file_lands(harness):
    goal = build_checklist(("a", "allow: stamp"), verify=harness.create_script(REPLACE_BINARY_STAMP_SCRIPT))
    harness.create_project(goal, {"stamp": "\0never"})
    harness.run_fan(r"printf '\0edited' > stamp", "--attempts", "1").assert_exit_code(0)
    assert harness.read_file("stamp") == "\0edited"


def test_edit_beside_timestamp_lands(harness):
    harness.create_project(build_checklist("a", verify=harness.create_script(REPLACE_STAMP_SCRIPT)), FILES)
    harness.run_fan(
        rf"printf 'built: never\nname: new\n' > stamp; {REPLACE_STAMP_SCRIPT}", "--attempts", "1"
    ).assert_exit_code(0)
    assert harness.read_file("stamp") == "built: never\nname: new"


def test_timestamp_alone_is_no_change(harness):
    harness.create_project(build_checklist("a", verify=harness.create_script(REPLACE_STAMP_SCRIPT)), FILES)
    assert (
        "changed nothing"
        in harness.run_fan(REPLACE_STAMP_SCRIPT, "--attempts", "1").assert_exit_code(1).tasks["a"]["reason"]
    )


@pytest.mark.parametrize("rewrite", [REPLACE_STAMP_SCRIPT, REPLACE_BINARY_STAMP_SCRIPT])
def test_formatter_output_is_included_and_landed_tree_was_graded(harness, rewrite):
    verify = f"""
        git rev-parse 'HEAD^{{tree}}' >> "$ARTIFACTS/graded"; {rewrite}
        for file in *.txt; do grep -q FORMATTED $file || {{ echo FORMATTED > $file; status=1; }}; done
        exit ${{status:-0}}
    """
    harness.create_project(
        build_checklist("a", verify=harness.create_script(verify)), FILES | {"old.txt": "unformatted\n"}
    )
    harness.run_fan(WRITE_FILE_SCRIPT, "--attempts", "1").assert_exit_code(0)
    assert (harness.read_file("a.txt"), harness.read_file("old.txt")) == ("FORMATTED", "FORMATTED")
    assert harness.run_git("rev-parse", "loomwork/goal^{tree}") in harness.read_artifact("graded")


def test_endless_rewrite_of_another_file_is_rejected(harness):
    verify = f"{REPLACE_STAMP_SCRIPT}; test ! -f a.txt || echo again >> a.txt"
    harness.create_project(build_checklist("a", verify=harness.create_script(verify)), FILES)
    assert (
        "rewrites"
        in harness.run_fan(WRITE_FILE_SCRIPT, "--attempts", "1").assert_exit_code(1).tasks["a"]["reason"]
    )


def test_timestamp_of_task_verify_costs_no_attempt(harness):
    task_verify = harness.create_script(f"{REPLACE_STAMP_SCRIPT}; test -f a.txt")
    harness.create_project(build_checklist(("a", f"verify: {task_verify}"), verify="true"), FILES)
    harness.run_fan(WRITE_FILE_SCRIPT, "--attempts", "1").assert_exit_code(0)
