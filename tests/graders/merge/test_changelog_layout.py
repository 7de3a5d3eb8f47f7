"""Two tasks add changelog entries. The result has the layout that one author would have given it."""

from itertools import product
from typing import NamedTuple

import pytest

from loomwork.graders.merge.structural.files import ProjectFacts, merge_file


class ChangelogStyle(NamedTuple):
    path: str
    title: str
    heading_template: str
    item_gap: str
    section_gap: str

    def render_sections(self, items_by_heading):
        sections = (
            (
                self.heading_template.format(heading) + self.item_gap.join(f"- {item}" for item in items)
            ).rstrip()
            for heading, items in items_by_heading.items()
        )
        return f"{self.title}{self.section_gap.join(sections)}\n".encode()


FORMATS = [
    ("CHANGELOG.md", "# Changelog\n\n", "## {}\n\n"),
    ("CHANGELOG.md", "", "## {}\n"),
    ("CHANGES.rst", "", "{}\n==========\n\n"),
]
STYLES = [
    ChangelogStyle(*fields, item_gap, section_gap)
    for fields, item_gap, section_gap in product(FORMATS, ("\n", "\n\n"), ("\n\n", "\n\n\n"))
]
RELEASES = {"1.1": ["Fix a,\n  and wrap.", "Fix b."], "1.0": ["Add c.", "Add d."]}


@pytest.mark.parametrize("base_items", [None, [], ["Old."]], ids=["no section", "empty section", "one item"])
@pytest.mark.parametrize("is_prepended", [False, True])
def test_entries_of_one_section_are_spaced_like_the_other_sections(base_items, is_prepended):
    for style in STYLES:

        def render_with_items(*items, style=style):
            items = [*items, *(base_items or ())] if is_prepended else [*(base_items or ()), *items]
            has_section = items or base_items is not None
            return style.render_sections({"Unreleased": items} | RELEASES if has_section else RELEASES)

        versions = render_with_items(), render_with_items("Target."), render_with_items("Incoming.")
        merged = merge_file(style.path, *versions, ProjectFacts())
        assert merged.decode() == render_with_items("Target.", "Incoming.").decode(), style


@pytest.mark.parametrize("style", STYLES)
def test_two_new_sections_are_spaced_like_the_other_sections(style):
    target, incoming = {"Added": ["Target."]}, {"Fixed": ["Incoming."]}
    base, *sides, expected = (
        style.render_sections(sections | RELEASES) for sections in ({}, target, incoming, target | incoming)
    )
    assert merge_file(style.path, base, *sides, ProjectFacts()).decode() == expected.decode()
