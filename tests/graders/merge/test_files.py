"""Merges single files. Each example in `data/` has the versions of a merge as one text.

`«a¦b»` inserts `a` on the target side and `b` on the incoming side. `«a¦b¦c»` also gives the expected
result, which is `ab` by default, and `«o¦a¦b¦c»` gives the base's text first.
"""

import json
import re
import sys
from pathlib import Path

import pytest

from loomwork.graders.merge.structural.files import ProjectFacts, merge_file
from loomwork.graders.merge.structural.nodes import MergeDeclinedError

DEFAULT_FACTS = ProjectFacts()


def expand_versions(template):
    """Return the base, target, incoming and expected contents."""
    versions = [""] * 4
    for index, part in enumerate(re.split("[«»]", template)):
        match part.split("¦") if index % 2 else [part] * 4:
            case [target, incoming]:
                texts = ["", target, incoming, target + incoming]
            case [target, incoming, expected]:
                texts = ["", target, incoming, expected]
            case texts:
                pass
        versions = [version + text for version, text in zip(versions, texts, strict=True)]
    return [version.encode() for version in versions]


def assert_merged(path, template, facts=DEFAULT_FACTS):
    """Check the example as it is, with CRLF, and without the final newline."""
    for convert in (bytes, lambda text: text.replace(b"\n", b"\r\n"), bytes.rstrip):
        base, target, incoming, expected = map(convert, expand_versions(template))
        assert merge_file(path, base or None, target, incoming, facts).decode() == expected.decode()


def assert_declined(path, template, reason, facts=DEFAULT_FACTS):
    """Check both landing orders."""
    base, target, incoming, _ = expand_versions(template)
    for sides in ((target, incoming), (incoming, target)):
        with pytest.raises(MergeDeclinedError, match=reason):
            merge_file(path, base or None, *sides, facts)


def parametrize_examples(name):
    text = (Path(__file__).parent / "data" / f"{name}.txt").read_text("utf-8")
    examples = re.findall(r"(?ms)^=== (\S+): (.*?)\n(.*?)\n(?====|\Z)", text)
    assert len(examples) == text.count("=== ")
    parameters = [pytest.param(path, template, id=title) for path, title, template in examples]
    return pytest.mark.parametrize(("path", "template"), parameters)


@parametrize_examples("definitions")
def test_definitions_of_both_sides_are_kept(path, template):
    assert_merged(path, template)


@parametrize_examples("imports")
def test_imports_of_both_sides_are_kept(path, template):
    assert_merged(path, template)


@parametrize_examples("entries")
def test_entries_of_both_sides_are_kept(path, template):
    assert_merged(path, template)


@parametrize_examples("same_name")
def test_two_definitions_of_one_name_are_declined(path, template):
    assert_declined(path, template, "both sides define")


@parametrize_examples("same_node")
def test_two_changes_to_one_node_are_declined(path, template):
    assert_declined(path, template, "both sides change|one side changes")


@parametrize_examples("significant_order")
def test_insertions_whose_order_has_meaning_are_declined(path, template):
    assert_declined(path, template, "may matter")


@parametrize_examples("data_files")
def test_data_files_merge_by_key(path, template):
    assert_merged(path, template)


@parametrize_examples("prose")
def test_prose_of_both_sides_is_kept(path, template):
    assert_merged(path, template)


@parametrize_examples("data_and_prose_conflicts")
def test_real_conflict_in_data_or_prose_is_declined(path, template):
    assert_declined(
        path, template, "both sides|one side|may matter|different text|not valid|not supported|would change"
    )


@pytest.mark.parametrize(
    "template",
    [
        "import os\n«from m import z\n¦from m import b\n¦from m import b, z\n»",
        "import os\n«from m import b as b\n¦from m import z as z\n»",
        "from m import a\n«from m import b\n¦from m import z\n»",
    ],
    ids=["joined", "aliases", "one name per line"],
)
def test_imports_of_one_module_follow_the_style_of_a_linter(template):
    assert_merged("a.py", template, ProjectFacts(has_import_linter=lambda: True))


@pytest.mark.parametrize(
    ("path", "template", "reason"),
    [
        ("a.py", "A = 1\n«def f(:\n¦B = 1\n»", "syntax error"),
        ("a.py", "A = 1«\n¦\r\nB = 1\r\n¦\nC = 1\n¦»", "line endings"),
        ("a.py", "A = '\0'\n«B = 1\n¦C = 1\n»", "binary"),
        ("a.sh", "a\n«b\n¦c\n»", "not supported"),
        ("Dockerfile", "FROM a\n«RUN b\n¦RUN c\n»", "not supported"),
        ("a.py", "A = " + "[" * 2000 + "«1¦2»" + "]" * 2000, "nested too deeply"),
        ("a.py", "A = [«1, ¦2, »" + "0, " * 2000 + "«1¦2»]", "too many equal entries"),
        ("a.json", "[" + "0, " * 30_000 + "«1¦2»]", "more than 30,000"),
    ],
    ids=lambda value: value[:20],
)
def test_unsupported_input_is_declined(path, template, reason):
    assert_declined(path, template, reason)


def test_json_grammar_does_not_replace_the_json_module():
    assert_merged("a.json", "[1«, 2¦, 3»]")
    assert sys.modules["json"] is json
