"""The outcome of each briefed task is counted once, and lowers the rank of facts that do not help."""

from contextlib import closing

import anyio
import pytest

from loomwork.memory import briefing_log as briefing_log_module
from loomwork.memory.briefing_log import BriefingLog
from loomwork.memory.database.store import SqliteStore
from loomwork.memory.project import Project


@pytest.fixture
def briefing_log(harness, memory):
    with closing(SqliteStore(Project.containing(harness.root).database_path)) as store:
        yield BriefingLog(store)


def list_outcomes(briefing_log, *arguments):
    items = briefing_log.list_items(*arguments) if arguments else briefing_log.list_top_items(50)[0]
    return {item.id: {task.task: task.outcome for task in item.tasks} for item in items}


def test_outcome_follows_rejections_and_landings(briefing_log, fact_operations):
    fact_operations.save_fact("Carts are small.")
    fact_operations.save_fact("Names are short.", scope="global")
    for task in ("direct", "retried", "failed", "revoked", "running"):
        briefing_log.record_briefing("goal", task, ["f1"])
    for task in ("retried", "failed"):
        briefing_log.record_failure("goal", task)
    briefing_log.record_briefing("goal", "retried", ["f1", "g1"])
    for task in ("direct", "retried", "revoked"):
        briefing_log.record_landing("goal", task)
    briefing_log.record_failure("goal", "revoked", revokes_landing=True)
    expected_outcomes = {"direct": "landed", "retried": "retried", "failed": "failed", "revoked": "failed"}
    assert list_outcomes(briefing_log) == {
        "f1": expected_outcomes | {"running": "pending"},
        "g1": {"retried": "landed"},
    }
    (top_item,), total = briefing_log.list_top_items(1)
    assert (top_item.id, sum(top_item.task_counts.values()), total) == ("f1", 5, 2)
    assert list_outcomes(briefing_log, "goal", ["direct"]) == {"f1": {"direct": "landed"}}
    fact_operations.delete_fact("f1")
    assert list(list_outcomes(briefing_log)) == ["g1"]


@pytest.mark.parametrize(
    ("template", "group"), [("The invoice supports {}.", "facts"), ("Never edit {}.", "rules")]
)
def test_fact_without_successful_tasks_ranks_last(briefing_log, memory, fact_operations, template, group):
    def list_briefed_ids():
        return [fact.id for fact in getattr(anyio.run(memory.build_briefing, "Fix the invoice"), group)]

    for word in ("Atlas", "Borealis", "Cosmos"):
        assert not fact_operations.save_fact(template.format(word)).conflicting_ids
    best_id, second_id, third_id = list_briefed_ids()
    for task in "abc":
        briefing_log.record_briefing("goal", task, [best_id])
        briefing_log.record_failure("goal", task)
        briefing_log.record_briefing("other", task, [second_id])
        briefing_log.record_landing("other", task)
    assert list_briefed_ids() == [second_id, third_id, best_id]


def test_log_keeps_only_the_latest_rows(briefing_log, fact_operations, monkeypatch):
    monkeypatch.setattr(briefing_log_module, "MAX_LOG_ROWS", 2)
    fact_operations.save_fact("Carts are small.")
    for task in "abc":
        briefing_log.record_briefing("goal", task, ["f1"])
    assert list(list_outcomes(briefing_log)["f1"]) == ["c", "b"]
