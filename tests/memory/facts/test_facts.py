import subprocess
import sys
import time
from pathlib import Path

import anyio
import pytest

from loomwork.memory.facts import MemoryCaller, open_memory
from loomwork.workers.base.errors import InvalidRequestError
from tests.support.mcp_client import connect_mcp_client


def recall_texts(fact_operations, query, **options):
    return [fact.text for fact in fact_operations.recall(query, **options).results]


def test_newer_fact_supersedes_fact_with_old_value(fact_operations, curation_operations):
    old = fact_operations.save_fact("The API listens on port 8080.")
    unrelated = fact_operations.save_fact("The admin console listens on port 9000.")
    new = fact_operations.save_fact("The API listens on port 8443.")
    assert (unrelated.superseded_ids, new.superseded_ids) == ((), (old.id,))
    assert recall_texts(fact_operations, "API port")[0] == "The API listens on port 8443."
    assert "The API listens on port 8080." not in recall_texts(fact_operations, "API port")
    assert [event.id for event in curation_operations.get_timeline(new.id).events] == [old.id, new.id, old.id]
    assert fact_operations.save_fact("the API listens on port 8443").is_duplicate


def test_no_fact_in_coexisting_labelled_pairs_is_superseded(fact_operations, curation_operations):
    lines = (
        line for file in Path(__file__).with_name("data").iterdir() for line in file.read_text().splitlines()
    )
    pairs = [line.split(" | ")[1:] for line in lines if line.startswith("coexist")]
    assert len(pairs) > 100
    for pair in pairs:
        old, new = map(fact_operations.save_fact, pair)
        assert not new.superseded_ids and old.id != new.id, pair
        curation_operations.set_status(old.id, "archived")
        curation_operations.set_status(new.id, "archived")


@pytest.mark.parametrize(("keep", "expected_indexes"), [("this", {1}), ("other", {0}), ("both", {0, 1})])
def test_conflicting_facts_stay_active_until_resolved(
    fact_operations, curation_operations, keep, expected_indexes
):
    pair = ["The service uses Redis.", "The service uses Postgres."]
    old, new = map(fact_operations.save_fact, pair)
    assert (new.superseded_ids, new.conflicting_ids) == ((), (old.id,))
    assert recall_texts(fact_operations, "what does the service use") == pair[::-1]
    fact_operations.resolve_conflicts(new.id, keep)
    assert set(recall_texts(fact_operations, "service")) == {pair[index] for index in expected_indexes}
    assert curation_operations.list_conflicts().total == 0


def test_recall_as_of_returns_facts_active_on_that_date(fact_operations, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: 1_600_000_000.0)
        fact_operations.save_fact("The timeout is 30 seconds.")
    fact_operations.save_fact("The timeout is 60 seconds.")
    assert recall_texts(fact_operations, "timeout", as_of="2021-01-01") == ["The timeout is 30 seconds."]
    assert recall_texts(fact_operations, "timeout", as_of="2019-01-01") == []


def test_evidence_is_checked_against_callers_worktree(harness, memory, fact_operations, curation_operations):
    file_fact_id = fact_operations.save_fact("Carts are small.", paths=["cart.py"]).id
    symbol_fact_id = fact_operations.save_fact("Totals ignore tax.", evidence=["cart.py#total"]).id
    harness.run_git(
        "worktree", "add", "-q", "--detach", str(second_worktree := harness.directory / "second-worktree")
    )

    def get_freshness(operations=curation_operations):
        return [operations.check_fact(id).fact.freshness for id in (file_fact_id, symbol_fact_id)]

    source = (harness.root / "cart.py").read_text()
    harness.write_files({"cart.py": source.replace("5", "50")})
    assert get_freshness() == ["stale-modified", "verified"]
    harness.write_files({"cart.py": source.replace("total", "subtotal")})
    assert get_freshness()[1] == "verified"
    harness.write_files({"cart.py": source.replace("sum(", "max(")})
    assert get_freshness()[1] == "stale-modified"
    harness.run_git("checkout", "cart.py")
    harness.run_git("mv", "cart.py", "basket.py")
    harness.run_git("commit", "-qm", "Rename")
    assert get_freshness() == ["verified", "verified"]
    harness.run_git("rm", "-q", "basket.py")
    assert get_freshness() == ["stale-missing", "stale-missing"]
    assert get_freshness(memory.as_caller(MemoryCaller(second_worktree)).curation) == ["verified", "verified"]
    assert (
        set(curation_operations.archive_missing_facts().ids) == {file_fact_id, symbol_fact_id}
        and fact_operations.list_facts().total == 0
    )


def test_session_facts_supersede_nothing_until_promoted(harness, memory, fact_operations):
    old = fact_operations.save_fact("The limit is 5 items.")
    worker_operations = memory.as_caller(MemoryCaller(session="session-1")).facts
    new, stale = (
        worker_operations.save_fact("The limit is 9 items."),
        worker_operations.save_fact("Carts are small.", paths=["cart.py"]),
    )
    assert {fact.id: fact.is_unverified for fact in fact_operations.recall("limit").results} == {
        old.id: False,
        new.id: True,
    }
    for forbidden_operation in (
        lambda: worker_operations.delete_fact(old.id),
        lambda: worker_operations.promote_session("session-1"),
    ):
        with pytest.raises(InvalidRequestError, match="worker"):
            forbidden_operation()
    harness.write_files({"cart.py": "changed\n"})
    promotion = fact_operations.promote_session("session-1")
    assert (promotion.promoted_ids, promotion.superseded_ids) == ((new.id,), (old.id,))
    assert [fact.id for fact in promotion.stale_facts] == [stale.id]


def test_multi_hop_recall_finds_linked_fact(fact_operations):
    for number in range(40):
        fact_operations.save_fact(f"The manager of Person{number} is Boss{number}.")
    fact_operations.save_fact("The billing service is owned by Zelda Quill.")
    fact_operations.save_fact("Zelda Quill is based in Lisbon.")
    assert "Zelda Quill is based in Lisbon." in recall_texts(
        fact_operations, "Where is the owner of the billing service?", limit=3
    )


def test_misleading_feedback_lowers_rank(fact_operations):
    fact_operations.save_fact("Retries back off in the uploader.")
    newer = fact_operations.save_fact("Retries are logged in the mailer.")
    assert fact_operations.recall("retries").results[0].id == newer.id
    fact_operations.record_feedback(newer.id, "misleading")
    assert fact_operations.recall("retries").results[1].id == newer.id


@pytest.mark.parametrize("query", ['"', "a AND (", "x:y NEAR/2 *", "'; DROP TABLE facts; --", "\ud800 漢字"])
def test_query_is_not_interpreted_as_fts_or_sql_syntax(fact_operations, query):
    fact_operations.save_fact("Something is known.")
    assert fact_operations.recall(query).results == ()


def test_secrets_are_redacted_before_storage(harness):
    secret = "hunter2-very-secret-value"
    harness.run_cli(
        "memory", "save", f"The key is {secret}, or ghp_{'a1' * 18}", DEPLOY_TOKEN=secret
    ).assert_exit_code(0)
    stored_bytes = b"".join(
        path.read_bytes() for path in harness.state_directory.rglob("*") if path.is_file()
    )
    assert b"The key is" in stored_bytes and b"hunter2" not in stored_bytes and b"a1a1a1" not in stored_bytes


def test_cli_and_mcp_recall_same_facts_after_repository_move(harness, fact_operations):
    saved = harness.run_cli("memory", "save", "Builds need Node 20.", "--tags", "ci", "--json").json
    assert (saved["superseded"], saved["conflicts"]) == ([], [])
    harness.run_cli(
        "memory", "save", "I like short names.", "--scope", "global", cwd=harness.artifact_directory
    ).assert_exit_code(0)
    harness.root = harness.root.rename(harness.directory / "moved")
    with connect_mcp_client(harness) as client:
        mcp_result = client.call_tool("memory_recall", query="node names", limit=5)
    assert mcp_result == harness.run_cli("memory", "recall", "node names", "--json").json
    assert {fact["scope"] for fact in mcp_result["results"]} == {"project", "global"}


def test_session_notes_are_searched_pruned_and_expired(harness, memory, monkeypatch):
    session_operations = memory.as_caller().sessions
    session_operations.save_summary("Fixed the parser.", tags=["parser"])
    session_operations.save_handoff("The lexer is next.", ttl_hours=1)
    result = harness.run_cli(
        "task", "run", "--title", "Lint", "--", "sh", "-c", "echo out; exit 4"
    ).assert_exit_code(4)
    assert result.stdout == "out\n" and "The lexer is next." in result.stderr
    session_operations.start_task("Write the lexer")
    session_operations.save_checkpoint("Numbers work.")
    session_operations.finish_task("All done.")
    assert [note.tags for note in session_operations.search_summaries(branch="main").notes] == [
        ("finished",),
        ("failed",),
        ("parser",),
    ]
    assert [note.title for note in session_operations.search_summaries("numbers").notes] == [
        "Write the lexer"
    ]
    assert session_operations.prune_summaries(max_count=1).removed_count == 2
    expired_time = time.time() + 3601
    monkeypatch.setattr(time, "time", lambda: expired_time)
    assert session_operations.list_handoffs().notes == ()


def test_false_positives_expire_and_patterns_are_detected(harness, memory, fact_operations):
    insight_operations = memory.as_caller().insights
    insight_operations.record_false_positive(
        "The list is copied needlessly", "It may be a generator", paths=["cart.py"]
    )
    assert insight_operations.list_false_positives("the list is copied needlessly here").results
    assert not insight_operations.list_false_positives("The list is never checked").results
    harness.write_files({"cart.py": "changed\n"})
    assert not insight_operations.list_false_positives().results
    for component in ("uploader", "mailer", "importer"):
        fact_operations.save_fact(f"A race condition broke the {component}.")
    assert insight_operations.find_patterns().patterns[0].topic == "race condition"
    assert "race condition" in str(insight_operations.list_suggestions())


def write_facts(root, writer_index):
    async def save_facts():
        async with open_memory(root) as memory:
            for index in range(10):
                fact_operations = memory.as_caller().facts
                fact_operations.save_fact(
                    f"Module m{writer_index}x{index} exports thing{writer_index}y{index}.", tags=["distinct"]
                )
                fact_operations.save_fact(
                    f"The build number is {writer_index * 100 + index}.", tags=["superseding"]
                )

    anyio.run(save_facts)


def test_concurrent_writers_lose_no_fact_and_leave_one_value_active(harness, fact_operations):
    code = (
        "import sys, tests.memory.facts.test_facts as test; test.write_facts(sys.argv[1], int(sys.argv[2]))"
    )
    writers = [
        subprocess.Popen([sys.executable, "-c", code, harness.root, str(index)]) for index in range(16)
    ]
    assert [writer.wait() for writer in writers] == [0] * 16
    assert fact_operations.list_facts(tags=["distinct"]).total == 160
    assert fact_operations.list_facts(tags=["superseding"]).total == 1


requires_onnxruntime = pytest.mark.skipif(
    sys.version_info >= (3, 15), reason="onnxruntime has no build for this Python"
)


@requires_onnxruntime
def test_embedding_search_finds_fact_without_shared_terms(fact_operations, monkeypatch, model_directory):
    fact_operations.save_fact("Customers pay by credit card.")
    fact_operations.save_fact("Logs rotate nightly.")
    assert recall_texts(fact_operations, "billing method") == []
    monkeypatch.setenv("LOOMWORK_MODEL_DIR", str(model_directory))
    assert recall_texts(fact_operations, "billing method")[0] == "Customers pay by credit card."


@requires_onnxruntime
def test_offline_mode_prevents_model_download(harness):
    assert "LOOMWORK_OFFLINE" in harness.run_cli("memory", "reindex").assert_exit_code(2).stderr
    harness.run_cli("memory", "save", "Something.").assert_exit_code(0)
    assert not (harness.state_directory / "fetching").exists()


def test_text_with_leading_dash_prints_usage_hint(harness):
    harness.commit_files({"a": ""})
    assert (
        "Put `--` before the text"
        in harness.run_cli("memory", "save", "- Money is in cents.").assert_exit_code(2).stderr
    )
    harness.run_cli("memory", "save", "--", "- Money is in cents.").assert_exit_code(0)


def test_deleted_fact_is_erased_from_all_state_files(harness, fact_operations):
    sensitive_fact = fact_operations.save_fact("The codeword is zanzibarx.", tags=["quokkaz"])
    fact_operations.save_fact("Logs rotate nightly.")
    fact_operations.delete_fact(sensitive_fact.id)
    # Read in a subprocess: closing the database file in this process would release SQLite's locks.
    result = subprocess.run(
        ["grep", "-rlaE", "zanzibarx|quokkaz", harness.state_directory], capture_output=True
    )
    assert (result.returncode, result.stdout) == (1, b"")
    assert recall_texts(fact_operations, "logs") == ["Logs rotate nightly."]


@pytest.mark.parametrize("is_promoted", [True, False])
def test_resolution_in_favor_of_session_fact_is_deferred_until_promotion(
    memory, fact_operations, is_promoted
):
    old = fact_operations.save_fact("The service uses Redis.")
    memory.as_caller(MemoryCaller(session="session-1")).facts.save_fact("The service uses Postgres.")
    assert fact_operations.resolve_conflicts(old.id, "other").outcome == "to be retired on promotion"
    if is_promoted:
        fact_operations.promote_session("session-1")
    else:
        anyio.run(memory.reject_session, "session-1")
    assert recall_texts(fact_operations, "service") == [
        f"The service uses {'Postgres' if is_promoted else 'Redis'}."
    ]


def test_as_of_accepts_local_time_printed_by_timeline(harness, fact_operations, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: 1_600_000_000.0)
        fact_operations.save_fact("The timeout is 30 seconds.")
    printed_time = harness.run_cli("memory", "timeline", "f1", TZ="JST-9").stdout.partition(" f1")[0]
    assert (
        "30 seconds"
        in harness.run_cli("memory", "recall", "timeout", "--as-of", printed_time, TZ="JST-9").stdout
    )
