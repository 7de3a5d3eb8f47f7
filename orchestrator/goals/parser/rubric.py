"""Parses a goal's rubric: the section with the requirements for the finished work."""

import re
from dataclasses import replace

from loomwork.orchestrator.goals.models import RubricItem
from loomwork.orchestrator.goals.parser.blocks import MarkdownBlock, MarkdownBlockKind, MarkdownListItem
from loomwork.orchestrator.goals.parser.labels import parse_label, unwrap_code_span
from loomwork.orchestrator.goals.parser.source import GoalSource

_RUBRIC_HEADING = re.compile(
    r"[\W\d_]*(?:(?:the|review|grading|scoring|acceptance)\s)?rubrics?(?:\s\(.*\))?[\W_]*", re.IGNORECASE
)


def is_rubric_heading(text: str) -> bool:
    return bool(_RUBRIC_HEADING.fullmatch(text))


def parse_rubric(source: GoalSource, blocks: list[MarkdownBlock]) -> list[RubricItem]:
    """Build an item for each paragraph, top-level bullet, checkbox and command, including nested bullets."""
    texts = [block.item.title if block.is_item_start and block.item else block.text for block in blocks]
    # Strip the checkbox, because a `run:` label may follow it.
    blocks = [
        replace(block, text_with_comments=block.text_with_comments[3:].strip())
        if block.checkbox_item
        else block
        for block in blocks
    ]
    entries: list[tuple[list[str], str | None]] = []
    is_in_prose = False  # whether the last entry is prose, which later blocks can extend
    index = 0
    while index < len(blocks):
        block, text = blocks[index], texts[index]
        label = parse_label(source, blocks, index, {"run"})
        index += label.block_count if label else 1
        has_continuation = index < len(blocks) and blocks[index].is_continuation
        is_single_line = (
            block.kind is MarkdownBlockKind.TEXT and not block.is_continuation and not has_continuation
        )
        if command := label.value if label else unwrap_code_span(text) if is_single_line else None:
            entries.append(([text if command in text else f"run: {command}"], command))
            is_in_prose = False
        elif is_in_prose and block.is_continuation:
            entries[-1][0].append(f" {text}")
        elif is_in_prose and (block.kind is MarkdownBlockKind.CODE or _is_detail(block, block.item)):
            entries[-1][0].append(f"\n{block.raw_text}")
        elif text:
            entries.append(([text], None))
            is_in_prose = True
    return [RubricItem("".join(parts), command) for parts, command in entries]


def _is_detail(block: MarkdownBlock, item: MarkdownListItem | None) -> bool:
    return item is not None and (
        not block.is_item_start or (item.parent is not None and item.mark_offset is None)
    )
