"""The relations between two facts, and the similarity levels that the rules use."""

from enum import Enum, auto

from loomwork.memory.facts.contradiction.statements import FactStatement

LOW_SIMILARITY, MEDIUM_SIMILARITY, HIGH_SIMILARITY = 0.4, 0.55, 0.8


class FactRelation(Enum):
    COEXISTS = auto()
    RESEMBLES = auto()  # a possible contradiction in different wording
    CONFLICTS = auto()
    REPLACES = auto()


def classify_replacement(old: FactStatement, new: FactStatement) -> FactRelation:
    """Return REPLACES, or CONFLICTS if either statement is a past event and `new` is not a change."""
    is_history = (old.is_past or new.is_past) and not new.is_change
    return FactRelation.CONFLICTS if is_history else FactRelation.REPLACES


def classify_conflict(condition: object) -> FactRelation:
    return FactRelation.CONFLICTS if condition else FactRelation.COEXISTS
