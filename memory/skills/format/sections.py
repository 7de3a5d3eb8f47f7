"""Find the sections of a skill's Markdown, and append list items to them without changing other text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

# Groups: the number of an ordered item, item text.
_LIST_ITEM = re.compile(r"(?:[-*+]|(\d+)[.)]) +(.*)")
RULES_SECTION_TITLE = "Intuition"  # The section of SKILL.md that lists the rules, under `RULE_HEADINGS`.
RULE_HEADINGS = {"always": "Always", "except-when": "Except when", "edge-cases": "Edge cases"}


@dataclass(frozen=True)
class SkillSection:
    title: str
    level: int
    start: int  # Line index of the heading.
    body_end: int  # Line index of the next heading.
    end: int  # Line index of the next heading that is not a subsection.


def parse_sections(lines: Sequence[str]) -> list[SkillSection]:
    from markdown_it import MarkdownIt

    tokens = MarkdownIt().disable("inline").parse("\n".join(lines))
    headings = [
        (tokens[index + 1].content, int(token.tag[1]), token.map[0])
        for index, token in enumerate(tokens)
        if token.type == "heading_open" and token.level == 0 and token.map
    ]
    sections, end_indexes_by_level = [], [len(lines)] * 7
    for title, level, start in reversed(headings):
        sections.append(
            SkillSection(title, level, start, end_indexes_by_level[6], end_indexes_by_level[level])
        )
        end_indexes_by_level[level:] = [start] * (7 - level)
    return sections[::-1]


def find_section(lines: Sequence[str], title: str, parent: SkillSection | None = None) -> SkillSection | None:
    start, end = (parent.start + 1, parent.end) if parent else (0, len(lines))
    sections = (section for section in parse_sections(lines) if start <= section.start < end)
    return next((section for section in sections if section.title.casefold() == title.casefold()), None)


def append_list_items(
    body: str, headings: Sequence[str], items: Sequence[str], *, is_numbered: bool = False
) -> str:
    """Append the `items` that are not yet listed under the nested `headings`, creating missing headings."""
    lines = body.rstrip().split("\n")
    section = None
    for title in headings:
        parent = section
        if not (section := find_section(lines, title, parent)):
            insertion_index = _skip_trailing_blank_lines(lines, parent.end if parent else len(lines))
            level = min(6, parent.level + 1) if parent else 2
            lines[insertion_index:insertion_index] = ["", f"{'#' * level} {title}"]
            section = SkillSection(
                title, level, insertion_index + 1, insertion_index + 2, insertion_index + 2
            )
    assert section
    item_matches = [
        match for line in lines[section.start : section.body_end] if (match := _LIST_ITEM.fullmatch(line))
    ]
    existing_items = {match[2] for match in item_matches}
    new_items = [
        item
        for item in dict.fromkeys(" ".join(item.split()) for item in items)
        if item and item not in existing_items
    ]
    new_lines = [
        f"{number}. {item}" if is_numbered else f"- {item}"
        for number, item in enumerate(new_items, len(item_matches) + 1)
    ]
    insertion_index = _skip_trailing_blank_lines(lines, section.body_end)
    lines[insertion_index:insertion_index] = ["", *new_lines] if new_lines and not item_matches else new_lines
    return "\n".join(lines) + "\n"


def _skip_trailing_blank_lines(lines: Sequence[str], end: int) -> int:
    while end and not lines[end - 1].strip():
        end -= 1
    return end
