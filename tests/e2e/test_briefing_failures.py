"""A failure of the memory, or to rank the briefing's files, does not stop a run."""

import sqlite3
from contextlib import closing

from tests.support.harness import WRITE_FILE_SCRIPT, build_checklist


def test_run_survives_an_undecodable_path_and_a_damaged_commit_record(harness):
    harness.create_project(build_checklist("cart", verify="true"), {"cart/caf\udce9.py": "cart = 0\n"})
    harness.run_fan(f'cat > "$ARTIFACTS/prompt"; {WRITE_FILE_SCRIPT}').assert_exit_code(0)
    assert b"- cart/caf" in (harness.artifact_directory / "prompt").read_bytes()

    (path,) = harness.state_directory.glob("projects/*/code/commits/cache.db")
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE commits SET record = '[]'")
    harness.write_files({"other.md": build_checklist("refund", verify="true")})
    result = harness.run_cli("fan", "other.md", "--json", "--agent", WRITE_FILE_SCRIPT).assert_exit_code(0)
    assert any("briefings listed no files" in note for note in result.json["notes"])


def test_run_survives_a_corrupt_global_store(harness):
    harness.create_project(build_checklist("cart", verify="true"))
    (path := harness.state_directory / "global" / "facts.db").parent.mkdir(parents=True)
    path.write_bytes(b"not a database" * 100)
    result = harness.run_fan(f"{WRITE_FILE_SCRIPT}; echo 'LOOMWORK_FACT: Carts expire.'").assert_exit_code(0)
    assert any("may have omitted constraints" in note and str(path) in note for note in result.json["notes"])
