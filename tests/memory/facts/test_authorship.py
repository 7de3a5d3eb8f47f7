"""A worker's fact never replaces or demotes one of the user's."""

import anyio
import pytest

from loomwork.memory.facts import MemoryCaller
from loomwork.workers.base.errors import InvalidRequestError

OLD_TEXT, NEW_TEXT = "The limit is 5 items.", "The limit is 9 items."


def save_as_worker(memory, text, **options):
    """Save `text` in a task's session, and promote it as a run does."""
    memory.as_caller(MemoryCaller(session="goal/a")).facts.save_fact(text, **options)
    return anyio.run(memory.promote_session, "goal/a", "HEAD")


def list_texts(fact_operations):
    return [fact.text for fact in fact_operations.list_facts().facts]


def list_briefed_constraints(memory):
    return [fact.text for fact in anyio.run(memory.build_briefing, "Parse a date").constraints]


def test_worker_fact_conflicts_with_user_fact(memory, fact_operations):
    fact_operations.save_fact(OLD_TEXT, type="constraint")
    assert not save_as_worker(memory, NEW_TEXT).superseded_ids
    assert list_briefed_constraints(memory) == [OLD_TEXT]
    (conflict,) = fact_operations.list_facts(type="fact").facts
    fact_operations.resolve_conflicts(conflict.id, "this")
    assert list_texts(fact_operations) == [NEW_TEXT]


def test_worker_fact_supersedes_earlier_worker_fact(memory, fact_operations):
    save_as_worker(memory, OLD_TEXT)
    save_as_worker(memory, NEW_TEXT)
    assert list_texts(fact_operations) == [NEW_TEXT]


def test_worker_cannot_request_retirement_of_user_fact(memory, fact_operations):
    old = fact_operations.save_fact(OLD_TEXT)
    worker_operations = memory.as_caller(MemoryCaller(session="goal/a")).facts
    new = worker_operations.save_fact(NEW_TEXT)
    with pytest.raises(InvalidRequestError, match="the user saved"):
        worker_operations.supersede_fact(old.id, new.id)
    with pytest.raises(InvalidRequestError, match="the user saved"):
        worker_operations.resolve_conflicts(new.id, "this")


def test_worker_duplicate_keeps_type_of_user_fact(memory, fact_operations):
    fact_operations.save_fact(OLD_TEXT, type="constraint")
    save_as_worker(memory, OLD_TEXT, type="state")
    assert list_briefed_constraints(memory) == [OLD_TEXT]


def test_fact_that_user_promotes_or_saves_again_is_the_users(memory, fact_operations):
    save_as_worker(memory, "Money is in cents.", type="constraint")
    fact_operations.save_fact("Dates are in UTC.", type="constraint", scope="session")
    assert list_briefed_constraints(memory) == []
    fact_operations.promote_session()
    fact_operations.save_fact("Money is in cents.")
    assert set(list_briefed_constraints(memory)) == {"Money is in cents.", "Dates are in UTC."}
