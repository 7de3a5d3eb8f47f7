"""Distinguishes workers' facts from the user's, which a worker's fact never supersedes."""

from loomwork.memory.facts.storage.repository import ALL_FACTS, FactRepository, FactRow

# Stored values of `fact_history.event`.
PROMOTED_EVENT, _ADOPTED_EVENT = "promoted", "adopted by the user"
# True for a fact that was promoted, and that the user has not adopted since.
IS_WORKER_FACT_SQL = (
    f"(SELECT event FROM fact_history WHERE fact = facts.id AND event IN ('{PROMOTED_EVENT}', "
    f"'{_ADOPTED_EVENT}') ORDER BY id DESC LIMIT 1) IS '{PROMOTED_EVENT}'"
)


def is_worker_fact(repository: FactRepository, row: FactRow) -> bool:
    return bool(repository.get_rows([row.number], ALL_FACTS.add_condition(IS_WORKER_FACT_SQL)))


def is_user_fact(repository: FactRepository, row: FactRow) -> bool:
    """A fact that is pending in a session is neither the user's nor a worker's."""
    return not (row.session or is_worker_fact(repository, row))


def adopt_fact(repository: FactRepository, row: FactRow) -> None:
    """Make `row` the user's fact, if it is a worker's."""
    if is_worker_fact(repository, row):
        repository.record_event(row, _ADOPTED_EVENT)
