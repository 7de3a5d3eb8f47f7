"""State stored by a released version opens, and a database that cannot be opened is never overwritten."""

import hashlib
import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import create_engine

from loomwork.memory.database.store import SqliteStore, run_migrations
from tests.compatibility.write_state import ORIGINAL_OUTPUT

ARCHIVES = sorted(Path(__file__).with_name("data").glob("*.tar.gz"))


def extract_archive(harness, archive_path):
    shutil.rmtree(harness.root)
    with tarfile.open(archive_path) as archive:
        archive.extractall(harness.directory, filter="data")


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def database_path(request, harness):
    extract_archive(harness, request.param)
    return next(harness.state_directory.glob("projects/*/loomwork.db"))


def test_released_state_is_readable_and_its_run_resumes(harness, database_path):
    def run_json_command(*arguments):
        return harness.run_cli(*arguments, "--json").assert_exit_code(0).json

    assert harness.run_cli("status", "--json").states == {"one": "done", "two": "failed"}
    assert "two.txt" in run_json_command("show", "two")["attempts"][0]["diff"]
    facts = run_json_command("memory", "recall", "limit names")["results"]
    assert {(fact["text"], fact["freshness"]) for fact in facts} == {
        ("The limit is 9 items.", "verified"),
        ("I like short names.", None),
    }
    assert len(run_json_command("memory", "timeline", "f2")["events"]) == 3
    assert run_json_command("session", "summaries", "parser")["notes"]
    assert run_json_command("wiki", "query", "invoices")["pages"][0]["name"] == "billing"
    assert run_json_command("workflow", "status")["guard"] == "block"
    assert "legal" in [team["name"] for team in run_json_command("review", "teams")["teams"]]
    (version,) = run_json_command("skill", "stats", "greet")["versions"]
    assert (version["version"], version["measured"]["succeeded"]) == ("1.2.3", 1)
    assert (
        harness.run_cli("recall", hashlib.sha256(ORIGINAL_OUTPUT).hexdigest()[:20]).stdout.encode()
        == ORIGINAL_OUTPUT
    )
    harness.run_fan("mv two.txt second.txt").assert_exit_code(0)
    assert harness.list_landed_subjects() == ["one", "two"] and harness.read_file("second.txt") == "two"


@pytest.mark.parametrize("archive_path", ARCHIVES[1:], ids=lambda path: path.name)  # 0.1.0 has none of these
def test_released_inbox_rejection_lessons_and_metric_are_usable(harness, archive_path):
    extract_archive(harness, archive_path)
    inbox_items = harness.run_cli("inbox", "--json").json["items"]
    assert {item["task"]: item["kind"] for item in inbox_items} == {"greet": "approval", "ask": "question"}
    assert "Reuse the existing report." in harness.run_cli("memory", "lessons").stdout
    metric = harness.run_cli("status", "metric.md", "--json").json["metric"]
    assert metric == {"base": 3, "best": 2, "target": 2}

    harness.run_cli("approve", "greet").assert_exit_code(0)
    harness.run_cli("answer", "ask", "Euros.").assert_exit_code(0)
    result = harness.run_fan("grep -o Euros | head -1 >> draft.txt", goal="review.md")
    assert result.states == {"keep": "done", "drop": "rejected", "greet": "done", "ask": "done"}
    assert harness.read_file("draft.txt", "loomwork/review").split() == ["draft", "Euros"]


@pytest.mark.parametrize("fault", ["newer", "corrupt"])
def test_unusable_database_is_rejected_and_not_modified(harness, database_path, fault):
    if fault == "newer":
        with closing(sqlite3.connect(database_path)) as connection, connection:
            connection.execute("UPDATE alembic_version SET version_num = '9999'")
    else:
        database_path.write_bytes(b"x" * 100 + database_path.read_bytes()[100:])
    original_bytes = database_path.read_bytes()
    for result in (
        harness.run_fan(),
        harness.run_cli("status"),
        harness.run_cli("memory", "save", "Something."),
    ):
        assert fault in result.assert_exit_code(3).stderr
    assert database_path.read_bytes() == original_bytes


def test_migrated_schema_equals_new_database_schema(tmp_path):
    def read_schema(path):
        with closing(sqlite3.connect(path)) as connection:
            names = connection.execute("SELECT type, name FROM sqlite_master WHERE name NOT LIKE '%alembic%'")
            return {
                (kind, name): connection.execute(f"PRAGMA {kind}_info({name})").fetchall()
                for kind, name in names.fetchall()
            }

    SqliteStore(tmp_path / "new.db").close()
    engine = create_engine(f"sqlite:///{tmp_path}/old.db")
    with engine.begin() as connection:
        run_migrations(connection, "0001")
    engine.dispose()
    SqliteStore(tmp_path / "old.db").close()
    assert read_schema(tmp_path / "old.db") == read_schema(tmp_path / "new.db")
