"""Redaction changes what is stored and shown, never what an agent receives or a command does."""

import json
import shlex
import signal
import subprocess
from contextlib import closing

import pytest

from loomwork.workers.base.secrets import SecretRedactor
from tests.support.agents import CLAUDE, serve_scripted_model
from tests.support.cluster import TemporalCluster
from tests.support.harness import wait_until
from tests.support.model_server import build_text_block
from tests.workers.agents.test_contract import PROGRAMS_BY_AGENT_NAME

SECRET_TOKEN = "correct-horse-7-battery"
SECRET_VARIABLES = {"POSTGRES_PASSWORD": "postgres", "DEPLOY_TOKEN": SECRET_TOKEN}
TITLE = "Add db/postgres.py"
DETAILS = f"Log in with {SECRET_TOKEN} first."
GOAL = f"# Storage\n\nVERIFY: true\n\n- [ ] {TITLE}\n  - id: db\n  {DETAILS}\n"
CREATE_MODULE_SCRIPT = "mkdir -p db; echo PORT = 5432 > db/postgres.py"


@pytest.fixture(autouse=True)
def set_secret_variables(harness):
    harness.environment |= SECRET_VARIABLES


def find_files_with_token(harness):
    paths = (
        path for root in (harness.state_directory, harness.directory / "tmp") for path in root.rglob("*")
    )
    return [path for path in paths if path.is_file() and SECRET_TOKEN.encode() in path.read_bytes()]


def format_answer_command(harness, role, answer):
    return harness.create_script(f'cat > "$ARTIFACTS/{role}"; echo {shlex.quote(json.dumps(answer))}')


def test_worker_and_reviewer_receive_unredacted_task(harness):
    harness.create_project(GOAL)
    result = harness.run_fan(
        f'cat > "$ARTIFACTS/worker"; {CREATE_MODULE_SCRIPT}', "--reviewer", 'cat > "$ARTIFACTS/reviewer"'
    )
    result.assert_exit_code(0)
    for role in ("worker", "reviewer"):
        assert TITLE in harness.read_artifact(role) and DETAILS in harness.read_artifact(role)
    assert harness.list_landed_subjects() == [TITLE]
    assert "postgres" not in next(harness.state_directory.rglob("db.1/prompt.md")).read_text()
    assert not find_files_with_token(harness) and SECRET_TOKEN not in result.stdout + result.stderr


def test_plan_keeps_paths_and_commands_but_stores_no_secret(harness):
    harness.create_project(f"# Storage\n\n{TITLE}. {DETAILS}\n\nVERIFY: true\n")
    verify = f"test -f db/postgres.py && test $DEPLOY_TOKEN = {SECRET_TOKEN}"
    step = {"id": "db", "title": TITLE, "details": DETAILS, "verify": verify}
    flags = ("--planner", format_answer_command(harness, "planner", {"tasks": [step]}))
    harness.run_orchestrate("true", *flags, "--plan-only").assert_exit_code(0)
    harness.run_orchestrate(f'cat > "$ARTIFACTS/worker"; {CREATE_MODULE_SCRIPT}', *flags).assert_exit_code(0)
    for role in ("planner", "worker"):
        assert TITLE in harness.read_artifact(role) and DETAILS in harness.read_artifact(role)
    assert verify in harness.read_artifact("worker") and not find_files_with_token(harness)


def test_retry_prompt_redacts_secrets_but_not_paths_even_after_restart(harness):
    verify = harness.create_script(
        "test -f a || exit 0; echo FAILED tests/test_postgres.py $DEPLOY_TOKEN; false"
    )
    harness.create_project(f"VERIFY: {verify}\n\n- [ ] a\n")
    agent_script = 'cat > "$ARTIFACTS/prompt-$LOOMWORK_ATTEMPT"; echo $LOOMWORK_ATTEMPT > a'
    harness.run_fan(agent_script, "--attempts", "2").assert_exit_code(1)
    harness.run_fan(agent_script, "--attempts", "1").assert_exit_code(1)
    for attempt in (2, 3):
        assert "FAILED tests/test_postgres.py [secret]" in harness.read_artifact(f"prompt-{attempt}")


def test_known_failure_matches_test_name_read_from_log(harness):
    tap_command = harness.create_script(
        r"printf 'TAP version 13\n1..2\nok 1 - adds\nnot ok 2 - postgres connects\n'; false"
    )
    harness.create_project(f"VERIFY: {tap_command}\nKNOWN-FAILING: postgres connects\n\n- [ ] a\n")
    harness.run_fan("touch a", "--attempts", "1").assert_exit_code(0)


def test_restart_grades_saved_work_without_calling_agent_again(harness):
    verify = harness.create_script("""
        test -f db/postgres.py && mkdir "$ARTIFACTS/grading" && sleep 60
        true
    """)
    harness.create_project(GOAL.replace("true", verify))
    agent_script = f'echo call >> "$ARTIFACTS/calls"; {CREATE_MODULE_SCRIPT}'
    process = harness.start_fan(agent_script)
    wait_until((harness.artifact_directory / "grading").exists)
    process.send_signal(signal.SIGKILL)
    process.wait()
    harness.run_fan(agent_script).assert_exit_code(0)
    assert harness.read_artifact("calls") == "call\n"


def test_typed_goal_keeps_secret_out_of_branch_name(harness):
    harness.commit_files({"README": ""})
    agent_script = f'cat > "$ARTIFACTS/worker"; {CREATE_MODULE_SCRIPT}'
    result = harness.run_orchestrate(
        agent_script, "--verify", "true", goal=f"Use {SECRET_TOKEN} in db/postgres.py"
    ).assert_exit_code(0)
    assert f"Use {SECRET_TOKEN} in db/postgres.py" in harness.read_artifact("worker")
    assert SECRET_TOKEN not in harness.run_git("for-each-ref") + harness.run_git("log", result.json["branch"])


def test_secret_in_title_reaches_no_id_ref_or_commit(harness):
    harness.create_project(f"VERIFY: true\n\n- [ ] Use {SECRET_TOKEN} in the client\n")
    result = harness.run_fan(CREATE_MODULE_SCRIPT).assert_exit_code(0)
    git_text = harness.run_git("for-each-ref") + harness.run_git("log", result.json["branch"])
    assert SECRET_TOKEN not in git_text + result.stdout + result.stderr
    assert "Loomwork-Task: use-secret-in-the-client-" in git_text and not find_files_with_token(harness)


def test_fact_can_cite_path_that_contains_password_word(harness):
    harness.environment["DB_PASSWORD"] = "swordfish"
    harness.commit_files({"db/swordfish.py": "pass\n"})
    text = "The postgres login is app and swordfish."
    harness.run_cli("memory", "save", text, "--evidence", "db/swordfish.py").assert_exit_code(0)
    (fact,) = harness.run_cli("memory", "recall", "login", "--json").json["results"]
    assert fact["text"] == text.replace("swordfish", "[secret DB_PASSWORD]")
    assert fact["freshness"] == "verified"


def test_judge_receives_unredacted_goal(harness, require_program):
    require_program(CLAUDE.name)
    harness.create_project(f"# Storage\n\n{TITLE}. {DETAILS}\n\nVERIFY: true\n")
    with serve_scripted_model(harness, CLAUDE, lambda request: build_text_block("No answer.")) as requests:
        process = harness.start_cli("orchestrate", "goal.md", "--agent", "claude")
        wait_until(lambda: any(harness.state_directory.rglob("judge-*/prompt.md")) and requests)
        process.send_signal(signal.SIGTERM)
        process.wait()
    assert TITLE in requests[0].text and DETAILS in requests[0].text


@pytest.mark.parametrize("adapter", PROGRAMS_BY_AGENT_NAME)
def test_preset_receives_unredacted_task_and_kill_leaves_no_copy(harness, require_program, adapter):
    program = PROGRAMS_BY_AGENT_NAME[adapter]
    require_program(program.name)
    harness.create_project(GOAL)
    with serve_scripted_model(
        harness, program, lambda request: program.build_shell_call("sleep 60")
    ) as requests:
        process = harness.start_cli("fan", "goal.md", "--agent", adapter, "--reviewer", "none")
        wait_until(lambda: any(TITLE in request.text and DETAILS in request.text for request in requests))
        process.send_signal(signal.SIGKILL)
        process.wait()
        wait_until(lambda: not any(harness.state_directory.glob("projects/*/goals/goal/*/db.1/tmp*")))
    assert not find_files_with_token(harness)


@pytest.mark.parametrize("node_variables", [{}, {"POSTGRES_PASSWORD": "different"}])
def test_worker_node_receives_unredacted_task_without_secret_in_transport(
    harness, require_program, node_variables
):
    harness.create_project(GOAL.replace("true", "test -f db/postgres.py"))
    with closing(TemporalCluster(harness, require_program("temporal"))) as cluster:
        cluster.add_worker_nodes(1, DEPLOY_TOKEN=SECRET_TOKEN, **node_variables)
        agent_script = (
            f'cat > "$ARTIFACTS/worker"; echo "$LOOMWORK_TASK" > "$ARTIFACTS/title"; {CREATE_MODULE_SCRIPT}'
        )
        harness.run_fan(
            agent_script, *cluster.flags, "--reviewer", 'cat > "$ARTIFACTS/reviewer"'
        ).assert_exit_code(0)
    for role in ("worker", "reviewer"):
        assert TITLE in harness.read_artifact(role) and DETAILS in harness.read_artifact(role)
    assert harness.read_artifact("title") == f"{TITLE}\n"
    objects = subprocess.check_output(
        ["git", "cat-file", "--batch-all-objects", "--batch"], cwd=cluster.transport
    )
    assert SECRET_TOKEN.encode() not in objects and not find_files_with_token(harness)
    assert "postgres" not in next(harness.state_directory.rglob("db.1/prompt.md")).read_text()


@pytest.mark.parametrize(
    "template",
    ["{}", "PGPASSWORD={} psql", '{{"password": "{}"}}', "the password is {}.", "mysql -p{}", "db://u:{}@h"],
)
def test_word_used_as_credential_is_not_restored(template):
    redactor, text = SecretRedactor({"DB_PASSWORD": "swordfish"}), template.format("swordfish")
    assert "swordfish" not in redactor.restore_words(redactor.redact_text(text)) + redactor.mask_credentials(
        text
    )
    assert redactor.resolve_references(redactor.replace_with_references(text)) == text
