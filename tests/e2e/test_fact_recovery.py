"""A restart completes the promotion of facts that a killed run left pending."""

import sqlite3
from contextlib import closing

from tests.support.harness import build_checklist


def test_restart_promotes_the_pending_facts_of_a_done_task(harness):
    harness.create_project(build_checklist("a", verify="true"))
    harness.run_fan().assert_exit_code(0)
    harness.run_cli("memory", "save", "The cache is warm.").assert_exit_code(0)
    (database_path,) = harness.state_directory.glob("projects/*/loomwork.db")
    with closing(sqlite3.connect(database_path, autocommit=True)) as connection:
        # The state after a kill between journaling the done task and promoting its session.
        connection.execute("UPDATE facts SET session = 'goal/a'")
    harness.run_fan().assert_exit_code(0)
    with closing(sqlite3.connect(database_path)) as connection:
        assert connection.execute("SELECT session, status FROM facts").fetchall() == [(None, "active")]
