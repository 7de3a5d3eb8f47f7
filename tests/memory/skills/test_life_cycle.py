import json
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import skills_ref

from tests.support.agents import CLAUDE, create_sequential_script, serve_scripted_model
from tests.support.harness import WRITE_FILE_SCRIPT, CliHarness
from tests.support.mcp_client import connect_mcp_client

DESCRIPTION = "Write release notes from the git log. Use when cutting a release."


def run_skill_command(user, *arguments, exit_code=0):
    return user.run_cli("skill", *arguments, "--json").assert_exit_code(exit_code).json


def create_draft(user, name="release-notes"):
    return Path(
        run_skill_command(user, "create", name, DESCRIPTION, "--step", "Group the commits by area")["path"]
    )


@pytest.fixture
def team(harness, tmp_path):
    """Return the harnesses of two users with separate homes, and the bare repository that they share."""
    (tmp_path / "teammate").mkdir()
    teammate, registry = CliHarness(tmp_path / "teammate"), tmp_path / "registry.git"
    teammate.run_git("config", "--global", "user.name", "Teammate")
    harness.run_git("init", "-q", "--bare", str(registry))
    for user in (harness, teammate):
        run_skill_command(user, "configure", "--remote", registry)
    return harness, teammate, registry


def test_two_users_publish_pull_measure_and_update_a_skill(team):
    user, teammate, registry = team
    directory = create_draft(user)
    assert run_skill_command(user, "publish", "release-notes")["pushed"]
    (tag,) = user.run_git("tag", cwd=registry).split()
    first_version = tag.removeprefix("release-notes/v")
    pulled_directory = Path(run_skill_command(teammate, "pull", "release-notes")["folder"])
    assert (pulled_directory / "SKILL.md").read_bytes() == (directory / "SKILL.md").read_bytes()

    run_skill_command(user, "link", "release-notes")
    run_skill_command(
        user,
        "mark",
        run_skill_command(user, "run", "release-notes", "--agent", "test-agent")["run_id"],
        "failed",
        "--note",
        "Skip merges",
    )
    run_skill_command(teammate, "sync")
    assert run_skill_command(teammate, "stats", "release-notes")["offered_rules"] == [
        {"note": "Skip merges", "failures": 1}
    ]
    run_skill_command(teammate, "rule", "release-notes", "Skip merges")
    second_version = run_skill_command(teammate, "publish", "release-notes")["version"]

    run_skill_command(user, "rule", "release-notes", "A conflicting rule")
    tags = user.run_git("for-each-ref", "refs/tags", cwd=registry)
    assert (
        second_version in run_skill_command(user, "publish", "release-notes", exit_code=2)["error"]["problem"]
    )
    assert user.run_git("for-each-ref", "refs/tags", cwd=registry) == tags
    assert "A conflicting rule" in (directory / "SKILL.md").read_text()

    newer_version = run_skill_command(user, "link", "--check")["links"][0]["newer"]
    assert (newer_version["version"], "Teammate" in newer_version["author"]) == (second_version, True)
    assert run_skill_command(user, "run", "release-notes")["version"] == first_version
    assert run_skill_command(user, "link", "--all")["links"][0]["version"] == second_version
    assert (
        "+- Skip merges"
        in user.run_cli(
            "skill", "diff", f"release-notes@{first_version}", f"release-notes@{second_version}"
        ).stdout
    )
    run_skill_command(user, "unlink", "release-notes")
    assert not list((user.directory / "home").glob(".*/skills/*"))


def test_a_failed_push_loses_nothing(team):
    user, _, registry = team
    create_draft(user)
    moved_registry = registry.rename(registry.with_name("moved.git"))
    assert "sync" in run_skill_command(user, "publish", "release-notes", exit_code=3)["error"]["next_step"]
    moved_registry.rename(registry)
    assert (
        len(run_skill_command(user, "sync")["pushed"]) == len(user.run_git("tag", cwd=registry).split()) == 1
    )


def test_a_skill_whose_tests_fail_is_not_published(harness):
    (create_draft(harness) / "tests" / "check.sh").write_text("echo Assertion failed; exit 1\n")
    assert (
        "Assertion failed"
        in run_skill_command(harness, "publish", "release-notes", exit_code=2)["error"]["evidence"]
    )
    assert run_skill_command(harness, "list")["skills"][0]["version"] is None


@pytest.mark.parametrize(
    ("entry", "directory", "problem"),
    [
        ("120000 blob {link}\tout", "bad", "is a link"),
        ("040000 tree {inner_tree}\t..", "bad", "not safe to write"),
        ("040000 tree {inner_tree}\t.git", "bad", "not safe to write"),
        ("100644 blob {link}\tout", "other", "has no directory skills/bad/"),
    ],
)
def test_pulled_skill_cannot_write_outside_its_directory(team, entry, directory, problem):
    user, _, registry = team

    def run_git(*arguments, stdin):
        return subprocess.check_output(
            ["git", "-C", registry, *arguments], input=stdin, text=True, env=user.environment
        ).strip()

    blob = run_git("hash-object", "-w", "--stdin", stdin="---\nname: bad\ndescription: Bad.\n---\nText\n")
    link_blob = run_git("hash-object", "-w", "--stdin", stdin=str(user.artifact_directory))
    inner_tree = run_git("mktree", stdin=f"100644 blob {blob}\tescaped\n")
    tree = run_git(
        "mktree",
        stdin=f"100644 blob {blob}\tSKILL.md\n{entry.format(link=link_blob, inner_tree=inner_tree)}\n",
    )
    for name in (directory, "skills"):
        tree = run_git("mktree", stdin=f"040000 tree {tree}\t{name}\n")
    run_git("tag", "bad/v1.0.0", run_git("commit-tree", tree, stdin="Bad\n"), stdin="")
    for command in ("pull", "link"):
        assert problem in run_skill_command(user, command, "bad", exit_code=2)["error"]["problem"]
    assert not list(user.directory.rglob("escaped")) and not list(user.directory.rglob("out"))
    user.run_cli("skill", "pull", "../bad").assert_exit_code(2)


@pytest.mark.parametrize(
    "front_matter",
    [
        "name: a-skill\ndescription: Fine.",
        "name: a-skill\ndescription: Fine.\nlicense: MIT\nmetadata:\n  version: '1'",
        "name: A-Skill\ndescription: Fine.",
        "name: other\ndescription: Fine.",
        "name: a--skill\ndescription: Fine.",
        "name: a-skill",
        "name: a-skill\ndescription: " + "x" * 1025,
        "name: a-skill\ndescription: Fine.\ncolour: red",
        "name: a-skill\ndescription: Fine.\ncompatibility: " + "x" * 501,
        "name: [a-skill",
    ],
    ids=range(10),
)
def test_validate_agrees_with_the_reference(harness, front_matter):
    harness.write_files({"a-skill/SKILL.md": f"---\n{front_matter}\n---\nText\n"})
    result = harness.run_cli("skill", "validate", "./a-skill", "--json").json
    assert result["valid"] == (not skills_ref.validate(harness.root / "a-skill"))


def test_interview_resumes_and_writes_answers_to_skill(harness):
    directory, phases = Path(run_skill_command(harness, "create", "triage")["path"]), []
    while question := (state := run_skill_command(harness, "interview", "triage"))["question"]:
        phases.append(state["phase"])
        run_skill_command(
            harness,
            "interview",
            "triage",
            question,
            "none" if question == "corrections" else f"My {question}.",
        )
    assert list(dict.fromkeys(phases)) == ["genesis", "artifacts", "intuition", "dry run"]
    assert all(
        f"My {part}." in (directory / "SKILL.md").read_text() for part in ("purpose", "always", "edge-cases")
    )
    assert not skills_ref.validate(directory)


def test_user_skills_are_listed_once_and_never_overwritten(harness):
    directory = create_draft(harness)
    run_skill_command(harness, "publish", "release-notes")
    user_files = {"SKILL.md": "---\nname: release-notes\ndescription: Custom.\n---\nCustom\n"}
    harness.write_files({f".claude/skills/release-notes/{name}": text for name, text in user_files.items()})
    harness.write_files(
        {".claude/agents/dba.md": "---\nname: dba\ndescription: Tunes slow queries.\n---\nText\n"}
    )
    harness.write_files(
        {".agents/skills/knack/meta.knack.yaml": "slug: knack\nname: Knack\ndescription: Sorts receipts.\n"}
    )
    harness.write_files({".agents/skills/knack/SKILL.md": "# Knack\n\nSort them.\n"})
    shutil.rmtree(directory)
    assert sorted(entry["name"] for entry in run_skill_command(harness, "list")["skills"]) == [
        "dba",
        "knack",
        "release-notes",
    ]
    with connect_mcp_client(harness) as client:
        assert client.call_tool("skill_search", query="slow query")["skills"][0]["name"] == "dba"
    assert (
        "--force"
        in run_skill_command(harness, "link", "release-notes", "--local", exit_code=2)["error"]["next_step"]
    )
    (backup_path,) = run_skill_command(harness, "link", "release-notes", "--local", "--force")["moved_away"]
    assert Path(backup_path, "SKILL.md").read_text() == user_files["SKILL.md"]


def test_procedure_values_are_not_interpreted_by_shell(harness):
    value = "a b'; touch pwned; $(touch pwned) \"`touch pwned`"
    steps = [
        "--step",
        "printf %s {{word}} > unquoted",
        "--step",
        'printf %s "{{word}}" > double',
        "--step",
        "printf %s '{{word}}' > single",
    ]
    run_skill_command(
        harness,
        "save",
        "echo-it",
        "Echo a word.",
        *steps,
        "--verify",
        "cmp unquoted double && cmp unquoted single",
    )
    assert run_skill_command(harness, "execute", "echo-it", "--set", f"word={value}")["verified"]
    assert (harness.root / "unquoted").read_text() == value and not (harness.root / "pwned").exists()


@pytest.mark.parametrize(
    ("step", "exit_code"),
    [("python3 serve.py -p {{x}}", 0), ("python3 -W ignore -c {{x}}", 2), ("sh -ec 'echo {{x}}'", 2)],
)
def test_placeholder_is_allowed_after_script_flag_but_not_interpreter_flag(harness, step, exit_code):
    run_skill_command(
        harness, "save", "serve", "Serve.", "--step", step, "--verify", "true", exit_code=exit_code
    )


@pytest.mark.parametrize(
    ("assignment", "expected_problem"),
    [
        ("word", "The --set argument 'word' has no equals sign."),
        ("foo=1", "The procedure has no variable 'foo'."),
        ("word=" + "x" * 100_001, "The value of word exceeds 100,000 bytes."),
    ],
    ids=["no equals sign", "unknown variable", "oversized value"],
)
def test_invalid_assignment_error_names_cause(harness, assignment, expected_problem):
    run_skill_command(harness, "save", "echo-word", "Echo.", "--step", "echo {{word}}", "--verify", "true")
    result = run_skill_command(harness, "execute", "echo-word", "--set", assignment, exit_code=2)
    assert result["error"]["problem"] == expected_problem


@pytest.mark.parametrize(
    ("second_step", "verify_command", "expected_label"),
    [(" ", "true", "Step 2"), ("true", " ", "The verify command")],
)
def test_blank_command_error_names_command(harness, second_step, verify_command, expected_label):
    options = ("--step", "true", "--step", second_step, "--verify", verify_command)
    result = run_skill_command(harness, "save", "blank", "Blank.", *options, exit_code=2)
    assert result["error"]["problem"].startswith(f"{expected_label} must be a non-empty string")


def test_concurrent_writers_lose_no_record(harness):
    create_draft(harness)
    run_skill_command(harness, "publish", "release-notes")
    with ThreadPoolExecutor(8) as pool:
        list(
            pool.map(
                lambda _: run_skill_command(
                    harness, "mark", run_skill_command(harness, "run", "release-notes")["run_id"], "succeeded"
                ),
                range(8),
            )
        )
    (log_path,) = harness.state_directory.glob("skills/**/runs/????-??/????-??-??.jsonl")
    assert (
        sorted(json.loads(line)["event"] for line in log_path.read_text().splitlines())
        == ["marked"] * 8 + ["started"] * 8
    )


def test_run_includes_matching_skill_in_prompt_and_records_verdict(harness):
    create_draft(harness)
    run_skill_command(harness, "publish", "release-notes")
    harness.create_project(
        "VERIFY: test ! -f bad\n\n- [ ] Write the release notes\n  - id: notes\n- [ ] Update the license\n  "
        "- id: license\n"
    )
    agent_script = f"""
        cat > $ARTIFACTS/$LOOMWORK_TASK_ID; rm -f bad; {WRITE_FILE_SCRIPT}
        test $LOOMWORK_TASK_ID$LOOMWORK_ATTEMPT != notes1 || touch bad
    """
    harness.run_fan(agent_script).assert_exit_code(0)
    assert "Group the commits" in harness.read_artifact(
        "notes"
    ) and "Group the commits" not in harness.read_artifact("license")
    assert run_skill_command(harness, "stats", "release-notes")["versions"][0]["measured"] == {
        "succeeded": 1,
        "failed": 1,
        "rate": 0.5,
    }


def test_claude_code_sees_a_linked_skill(harness, require_program):
    require_program("claude")
    create_draft(harness)
    run_skill_command(harness, "publish", "release-notes")
    run_skill_command(harness, "link", "release-notes")
    with serve_scripted_model(harness, CLAUDE, create_sequential_script()) as requests:
        subprocess.run(
            ["claude", "-p"], input=b"/release-notes", cwd=harness.root, env=harness.environment, check=True
        )
    assert "Group the commits by area" in requests[0].text and "skill mark" in requests[0].text


def test_introspect_and_info_describe_the_commands(harness):
    commands_by_name = {
        command["command"]: command for command in harness.run_cli("introspect", "--json").json["commands"]
    }
    assert ["--workers"] in [option["flags"] for option in commands_by_name["loomwork fan"]["options"]]
    for mentioned_command in re.findall(r"`(loomwork (?:skill )?[a-z]+)", harness.run_cli("info").stdout):
        assert mentioned_command in commands_by_name
