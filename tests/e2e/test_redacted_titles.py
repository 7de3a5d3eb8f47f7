"""Rewording a task reopens it even if the journal has only its redacted title."""

import pytest


@pytest.mark.parametrize(
    "subject",
    ["db/postgres.py", "a client for redis://app:hunter22@localhost"],
    ids=["reversible", "irreversible"],
)
def test_reworded_task_with_redacted_title_is_reopened(harness, subject):
    harness.environment["POSTGRES_PASSWORD"] = "postgres"
    harness.create_project(f"VERIFY: true\n\n- [ ] Add {subject}\n")
    harness.run_fan().assert_exit_code(0)
    assert harness.run_cli("status", "--json").json["met"]
    goal_path = harness.root / "goal.md"
    goal_path.write_text(goal_path.read_text().replace("Add ", "Rewrite "))
    assert not harness.run_cli("status", "--json").json["met"]
    harness.run_fan("true", "--attempts", "1").assert_exit_code(1)
    assert harness.ticked_tasks == []
