import json
import os

import pytest

from loomwork.workers.base.errors import InvalidRequestError


@pytest.fixture
def export_path(harness):
    return str(harness.directory / "facts.jsonl")


def list_active_texts(fact_operations, **options):
    return [fact.text for fact in fact_operations.list_facts(**options).facts]


def test_export_and_import_preserve_facts_and_links(fact_operations, curation_operations, export_path):
    constraint = fact_operations.save_fact(
        "Money is in cents.", type="constraint", tags=["money"], evidence=["cart.py#total"]
    )
    dependent = fact_operations.save_fact("Refunds take a day.", evidence=["https://example.com/refunds"])
    curation_operations.link_facts(dependent.id, "depends_on", constraint.id)
    curation_operations.export_facts(export_path)
    expected_facts = [vars(fact) | {"id": ""} for fact in fact_operations.list_facts().facts]
    fact_operations.delete_fact(constraint.id)
    fact_operations.delete_fact(dependent.id)
    assert (
        curation_operations.import_facts(export_path).fact_count,
        curation_operations.import_facts(export_path).fact_count,
    ) == (2, 0)
    assert [vars(fact) | {"id": ""} for fact in fact_operations.list_facts().facts] == expected_facts
    assert [
        link.kind
        for link in curation_operations.check_fact(
            fact_operations.list_facts(tags=["money"]).facts[0].id
        ).links
    ] == ["depends_on"]


def test_every_saved_fact_passes_import_validation(
    harness, fact_operations, curation_operations, export_path
):
    harness.write_files({"a\tb.txt": "x"})
    for tag_prefix in "ab":
        fact_operations.save_fact(
            "Money is in cents.", tags=[f"{tag_prefix}{number}" for number in range(40)]
        )
    fact_operations.save_fact("Tabs occur.", paths=["a\tb.txt"])
    with pytest.raises(InvalidRequestError, match="limit is 4,000"):
        fact_operations.save_fact(
            "See db://me:pass@host.".rjust(4000, "x")
        )  # exceeds the limit after redaction
    curation_operations.export_facts(export_path)
    assert curation_operations.import_facts(export_path).duplicate_count == 2
    # The restated fact has 80 tags, more than one call accepts. Removing a tag must still work.
    curation_operations.update_tags("f1", ["a0"], remove=True)
    assert list_active_texts(fact_operations, tags=["a0"]) == []
    assert list_active_texts(fact_operations, tags=["a1", "b39"]) == ["Money is in cents."]


def test_import_does_not_supersede_fact_that_is_active_in_export(
    fact_operations, curation_operations, export_path
):
    old, new = (
        fact_operations.save_fact("The API listens on port 8080."),
        fact_operations.save_fact("The API listens on port 8443."),
    )
    curation_operations.set_status(old.id, "active")
    curation_operations.export_facts(export_path)
    fact_operations.delete_fact(new.id)
    assert curation_operations.import_facts(export_path).fact_count == 1
    assert fact_operations.list_facts().total == 2


def test_fact_superseded_only_in_export_becomes_conflict(fact_operations, curation_operations, export_path):
    old, new = fact_operations.save_fact("Builds are slow."), fact_operations.save_fact("We bought a cache.")
    fact_operations.supersede_fact(old.id, new.id)
    curation_operations.export_facts(export_path)
    fact_operations.delete_fact(new.id)
    curation_operations.set_status(old.id, "active")
    curation_operations.import_facts(export_path)
    (conflict,) = curation_operations.list_conflicts().conflicts
    assert conflict.older.id == old.id
    fact_operations.resolve_conflicts(old.id, "both")
    curation_operations.import_facts(export_path)
    assert curation_operations.list_conflicts().total == 0


def test_pagination_is_complete_after_importing_older_facts(harness, fact_operations, curation_operations):
    fact_operations.save_fact("Logs rotate nightly.")
    records = ({"text": "Money is in cents.", "created": 1}, {"text": "Refunds take a day.", "created": 2})
    harness.write_files({"old.jsonl": "\n".join(map(json.dumps, records))})
    curation_operations.import_facts("old.jsonl")
    assert [
        text for offset in range(3) for text in list_active_texts(fact_operations, limit=1, offset=offset)
    ] == list_active_texts(fact_operations)


def test_import_error_distinguishes_string_version_from_number(harness, curation_operations):
    harness.write_files({"facts.jsonl": json.dumps({"format": "loomwork-facts", "version": "1"})})
    with pytest.raises(InvalidRequestError, match="Unsupported export version '1'; expected the number 1"):
        curation_operations.import_facts("facts.jsonl")


@pytest.mark.parametrize("target", ["", "missing/facts.jsonl", "~nobody-here/facts.jsonl", "pipe", "cart.py"])
def test_export_rejects_invalid_destination(harness, curation_operations, target):
    os.mkfifo(harness.root / "pipe")
    with pytest.raises(InvalidRequestError):
        curation_operations.export_facts(target)


def test_export_follows_symlink(harness, fact_operations, curation_operations, export_path):
    (harness.root / "link").symlink_to(export_path)
    fact_operations.save_fact("Money is in cents.")
    curation_operations.export_facts("link")
    assert curation_operations.import_facts(export_path).duplicate_count == 1
