"""Classification of the relation between a newer fact and an older one.

Superseding a true fact is the worst error, so REPLACES needs lexical evidence: a single-valued attribute of
the same subject has a new value, the statement is negated, or the newer fact names what was abandoned.
Semantic similarity can cause a conflict, but never a replacement.
"""

from loomwork.memory.facts.contradiction import lexicon, values
from loomwork.memory.facts.contradiction.heuristics import is_possible_contradiction
from loomwork.memory.facts.contradiction.number_changes import has_new_bound
from loomwork.memory.facts.contradiction.relation_types import FactRelation, classify_conflict
from loomwork.memory.facts.contradiction.same_subject import classify_different_verb, classify_same_verb
from loomwork.memory.facts.contradiction.statements import FactStatement, has_no_subject, parse_statements
from loomwork.memory.facts.contradiction.tokens import get_token_keys
from loomwork.memory.facts.contradiction.transitions import classify_transition

_MAX_SENTENCES = 8


def classify_relation(old_text: str, new_text: str, similarity: float | None) -> FactRelation:
    """Return the relation of `new_text` to `old_text`. `similarity` is None without embeddings."""
    old_statements, new_statements = parse_statements(old_text), parse_statements(new_text)
    if max(len(old_statements), len(new_statements)) > _MAX_SENTENCES:
        return FactRelation.COEXISTS
    # Shared leading sentences are context. The first sentences that differ determine the relation.
    while (
        old_statements
        and new_statements
        and old_statements[0].all_words == new_statements[0].all_words
        and get_token_keys(old_statements[0].tokens) == get_token_keys(new_statements[0].tokens)
    ):
        old_statements, new_statements = old_statements[1:], new_statements[1:]
    if not old_statements or not new_statements:
        return FactRelation.COEXISTS
    if similarity is None:
        similarity = _compute_lexical_similarity(old_statements[0], new_statements[0])
    relation = _classify_statements(old_statements[0], new_statements[0], similarity)
    if relation is FactRelation.REPLACES:
        has_unrepeated_statements = any(old not in new_statements for old in old_statements[1:])
        is_narrower = any(
            new.all_words & {"only", "except", "unless"} or new.is_hedged for new in new_statements[1:]
        )
        return FactRelation.CONFLICTS if has_unrepeated_statements or is_narrower else relation
    # Either fact may start with a heading.
    if len(old_statements) != len(new_statements):
        for old, new in ((old_statements[1:], new_statements), (old_statements, new_statements[1:])):
            if old and new and _classify_statements(old[0], new[0], similarity) is FactRelation.REPLACES:
                return FactRelation.CONFLICTS
    if relation is FactRelation.COEXISTS and is_possible_contradiction(
        old_statements, new_statements, similarity
    ):
        return FactRelation.RESEMBLES
    return relation


def _compute_lexical_similarity(old: FactStatement, new: FactStatement) -> float:
    """Estimate similarity from shared words, on the scale of the embedding model."""
    return 0.25 + 1.5 * len(old.content & new.content) / (len(old.content) + len(new.content) or 1)


def _classify_statements(old: FactStatement, new: FactStatement, similarity: float) -> FactRelation:
    if has_new_bound(old, new):
        return FactRelation.REPLACES
    if new.is_hedged or new.all_words & lexicon.ADDITIVE_WORDS or not old.tokens or not new.tokens:
        return FactRelation.COEXISTS
    relation = classify_transition(old, new)
    if not relation and old.verb and new.verb and old.topic == new.topic:
        classify = classify_same_verb if old.verb == new.verb else classify_different_verb
        relation = classify(old, new, similarity)
    if not relation:
        has_new_owner = old.main_verb == new.main_verb in lexicon.OWNERSHIP_VERBS and get_token_keys(
            old.complement
        ) == get_token_keys(new.complement)
        relation = classify_conflict(has_new_owner)
    has_indefinite_subject = any(
        statement.subject and statement.subject[0].article in lexicon.INDEFINITE_DETERMINERS
        for statement in (old, new)
    )
    if has_indefinite_subject and not values.find_dimensions(new.complement):
        return FactRelation.COEXISTS
    if relation is FactRelation.REPLACES and (old.is_hedged or has_indefinite_subject or has_no_subject(old)):
        return FactRelation.CONFLICTS
    return relation
