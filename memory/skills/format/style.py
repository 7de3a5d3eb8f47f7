"""Infer the common style of a user's existing skills or subagents."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import mean, median

from loomwork.memory.skills.format.front_matter import get_text_field
from loomwork.memory.skills.format.sections import parse_sections
from loomwork.memory.skills.format.skill import Skill
from loomwork.workers.base.serialization import alias

# Fields that run commands or skip a permission prompt are never inherited.
_INHERITED_FIELDS = ("model", "tools", "color", "license", "compatibility")


@dataclass(frozen=True)
class SkillStyle:
    sample_count: int = field(metadata=alias("learnt_from"))
    fields: dict[str, str]
    has_title: bool
    headings: tuple[str, ...]
    description_prefix: str = field(metadata=alias("description_opens_with"))
    body_prefix: str = field(metadata=alias("body_opens_with"))
    median_word_count: int = field(metadata=alias("typical_words"))


def infer_style(skills: Sequence[Skill]) -> SkillStyle:
    """Return the style features that more than half of `skills` share."""

    def find_majority_values(values: Iterable[str]) -> list[str]:
        return [value for value, count in Counter(values).most_common() if value and count > len(skills) / 2]

    def find_common_prefix(texts: Sequence[str]) -> str:
        majority_prefixes = (
            find_majority_values(" ".join(text.split()[:length]) for text in texts) for length in (4, 3, 2)
        )
        return next((prefixes[0] for prefixes in majority_prefixes if prefixes), "")

    outlines = [parse_sections(skill.body.split("\n")) for skill in skills]
    positions_by_heading: dict[str, list[float]] = {}
    for outline in outlines:
        headings = list(dict.fromkeys(section.title for section in outline if section.level == 2))
        for index, heading in enumerate(headings):
            positions_by_heading.setdefault(heading, []).append(index / len(headings))
    common_headings = find_majority_values(
        heading for heading, heading_positions in positions_by_heading.items() for _ in heading_positions
    )
    opening_lines = [
        next((line for line in skill.body.split("\n") if line[:1].isalpha()), "") for skill in skills
    ]
    return SkillStyle(
        len(skills),
        {
            key: value
            for key in _INHERITED_FIELDS
            for value in find_majority_values(get_text_field(skill.fields, key) for skill in skills)
        },
        has_title=not skills
        or bool(find_majority_values("title" for outline in outlines if outline and outline[0].level == 1)),
        headings=tuple(sorted(common_headings, key=lambda heading: mean(positions_by_heading[heading]))),
        description_prefix=find_common_prefix([skill.description for skill in skills]),
        body_prefix=find_common_prefix(opening_lines),
        median_word_count=round(median(len(skill.body.split()) for skill in skills)) if skills else 0,
    )
