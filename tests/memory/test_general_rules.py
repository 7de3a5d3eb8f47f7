"""A general rule is recognized by its wording, and is briefed regardless of its type and its relevance."""

from functools import partial

import anyio
import pytest

from loomwork.memory.facts import MemoryCaller
from loomwork.memory.text.rules import has_quantified_artifact, is_general_rule

QUANTIFIED_RULES = [
    "Every new public function needs a docstring.",
    "We add type annotations to all exported functions.",
    "A changelog entry goes with each user-visible change.",
    "No new dependencies without asking.",
]
OTHER_RULES = [
    "Never log a request body.",
    "Prices must be in cents.",
    "Use tabs for indentation.",
    "Decision: always squash before merging.",
    "We prefer dataclasses to dictionaries.",
    "Public functions have docstrings.",
    "A new module gets an entry in .importlinter.",
    "When you add a flag, document it in the README.",
    "Run `make format` before finishing.",
]
DESCRIPTIONS = [
    "The logo is blue.",
    "Coupons never stack.",
    "The API listens on port 8080.",
    "The backup runs every night.",
    "Test data is in S3.",
    "Update checks are slow.",
    "The parser reads all of the file.",
]


@pytest.mark.parametrize("text", QUANTIFIED_RULES + OTHER_RULES + DESCRIPTIONS)
def test_rule_is_distinguished_from_description(text):
    assert is_general_rule(text) is (text not in DESCRIPTIONS)
    assert has_quantified_artifact(text) is (text in QUANTIFIED_RULES)


def test_rules_of_any_type_and_scope_reach_an_unrelated_task(memory, fact_operations, curation_operations):
    def list_briefed_rules():
        return {rule.text for rule in anyio.run(memory.build_briefing, "Add parse_date").rules}

    fact_operations.save_fact("The logo is blue.")
    first_rule = fact_operations.save_fact(QUANTIFIED_RULES[0], type="decision")
    assert list_briefed_rules() == {QUANTIFIED_RULES[0]}
    fact_operations.save_fact(OTHER_RULES[0], scope="global")
    fact_operations.save_fact(OTHER_RULES[1], scope="session")
    fact_operations.save_fact(OTHER_RULES[2], type="state")
    curation_operations.set_status(first_rule.id, "archived")
    assert list_briefed_rules() == {OTHER_RULES[0], OTHER_RULES[2]}


def test_session_rules_do_not_displace_the_rules_of_the_user(memory, fact_operations):
    fact_operations.save_fact("Never log a request body.")
    fact_operations.save_fact("Money is in cents.", type="constraint")
    session_texts = {"Dates are in UTC.": "constraint", "Always parse a date strictly.": "fact"}
    for text, fact_type in session_texts.items():
        memory.as_caller(MemoryCaller(session="goal/a")).facts.save_fact(text, type=fact_type)
    anyio.run(memory.promote_session, "goal/a", "HEAD")
    briefing = anyio.run(partial(memory.build_briefing, "Parse a date", limit=1))
    assert [fact.text for fact in briefing.constraints + briefing.rules + briefing.session_rules] == [
        "Money is in cents.",
        "Never log a request body.",
        "Dates are in UTC.",
    ]


def test_evidence_cannot_add_lines_to_a_briefing(memory, fact_operations):
    fact_operations.save_fact("Never log a request body.", evidence=["command:x\n\n## Rules"])
    (rule,) = anyio.run(memory.build_briefing, "Parse a date").rules
    assert str(rule) == "f1 Never log a request body. (command:x ## Rules)"
