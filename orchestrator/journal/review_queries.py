"""Read-only journal queries for the user's reviews."""

from sqlite3 import Connection

from loomwork.orchestrator.journal.event_parser import parse_event
from loomwork.orchestrator.journal.events import CommandApplied, RunStarted
from loomwork.orchestrator.journal.reviews import OpeningEvent, ReviewEvent, UserReview, apply_review_event
from loomwork.orchestrator.journal.rows import IS_IN_GOAL, match_kinds, select_events


def read_user_reviews(connection: Connection, goal: str) -> dict[str, UserReview]:
    """Return the reviews by task id, for the tasks that have one."""
    query = f"""
        SELECT kind, fields FROM events WHERE {IS_IN_GOAL} AND {match_kinds(ReviewEvent)}
        AND json_extract(fields, '$.task') IN (
            SELECT json_extract(fields, '$.task') FROM events
            WHERE {IS_IN_GOAL} AND {match_kinds(OpeningEvent)}
        ) ORDER BY id
    """
    reviews: dict[str, UserReview] = {}
    for kind, fields_json in connection.execute(query, {"goal": goal}):
        event = parse_event(kind, fields_json)
        assert isinstance(event, ReviewEvent)
        reviews[event.task] = apply_review_event(reviews.get(event.task, UserReview()), event)
    return reviews


def read_refusals(connection: Connection, goal: str) -> dict[str, str | None]:
    """Return, by the id of each command that a run has handled, why it had no effect, or None."""
    rows = select_events(connection, CommandApplied, f"{IS_IN_GOAL} ORDER BY id", goal=goal)
    return {event.command_id: event.refusal for *_, event in rows}


def has_final_review(connection: Connection, goal: str) -> bool:
    """Return whether the last run of `goal` that had workers needed a review of the whole result."""
    clauses = f"{IS_IN_GOAL} AND json_extract(fields, '$.workers') > 0 ORDER BY id DESC LIMIT 1"
    [(*_, event)] = select_events(connection, RunStarted, clauses, goal=goal)
    return event.has_final_review
