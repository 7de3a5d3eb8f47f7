"""Configures markdown-it's block parser with size limits and a few deviations from CommonMark."""

import re
from functools import cache

from markdown_it import MarkdownIt, rules_block
from markdown_it.rules_block import StateBlock
from markdown_it.token import Token

from loomwork.orchestrator.goals.parser.source import (
    MAX_CHECKBOXES,
    MAX_DEPTH,
    MAX_TASKS,
    SPLIT_GOAL_HINT,
    GoalSource,
)
from loomwork.workers.base.errors import InvalidRequestError

CHECKBOX_PATTERN = re.compile(r"\[[ xX~/-]\](?:\\?\*)?(?=\s|$)")
_NUMBERED_CHECKBOX = re.compile(rf"\d{{1,9}}[.)][ \t]+{CHECKBOX_PATTERN.pattern}")
_BULLET_ITEM_START = re.compile(r"[-+*] \S")
_VERBATIM_TAG = re.compile(r"<(?:pre|script|style|textarea)\b", re.IGNORECASE)
_MAX_LAZY_LINES = 4
_MAX_LEVEL = 2 * MAX_DEPTH  # a list and its item each count as one level


def parse_block_tokens(source: GoalSource) -> list[Token]:
    """Return the block tokens of `source`, after erasing from it the comments that start a line."""
    tokens = _parse_tokens(source)
    comments = [token for token in tokens if token.type == "comment"]
    for comment in comments:
        assert comment.map
        first, end = comment.map
        prefix = source.lines[first].partition("<!--")[0]
        suffix = source.lines[end - 1].partition("-->")[2]
        source.lines[first:end] = [""] * (end - first)
        source.lines[end - 1] = prefix + suffix.lstrip()
    # In Markdown a comment ends a list, which would separate a task from the settings below it.
    return _parse_tokens(source) if comments else tokens


def build_task_limit_error(source: GoalSource, line: int) -> InvalidRequestError:
    return source.build_error(
        line, f"the goal has more than {MAX_TASKS:,} tasks or {MAX_CHECKBOXES:,} checkboxes", SPLIT_GOAL_HINT
    )


def _parse_tokens(source: GoalSource) -> list[Token]:
    parser = _create_parser()
    tokens: list[Token] = []
    environment = {"source": source, "checkbox_count": 0}
    parser.block.parse("\n".join([*source.lines, ""]), parser, environment, tokens)
    return tokens


@cache
def _create_parser() -> MarkdownIt:
    # markdown-it silently drops text beyond maxNesting, so `_apply_guard_rule` raises before that depth.
    parser = MarkdownIt("commonmark", {"maxNesting": _MAX_LEVEL + 3}).disable("reference")
    rules = parser.block.ruler
    rules.before("code", "guard", _apply_guard_rule)
    rules.before("list", "numbered_checkbox", _apply_numbered_checkbox_rule, {"alt": ["paragraph"]})
    rules.at("html_block", _apply_html_rule, {"alt": ["paragraph", "blockquote"]})
    rules.at("blockquote", _apply_blockquote_rule, {"alt": ["paragraph", "blockquote", "list"]})
    return parser


def _get_content_offset(state: StateBlock, line: int) -> int:
    return state.bMarks[line] + state.tShift[line]


def _apply_guard_rule(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """Enforce the size limits, and parse a list item's first line as a paragraph. Runs before other rules."""
    source: GoalSource = state.env["source"]
    if state.level > _MAX_LEVEL:
        raise source.build_error(
            line + 1, f"lists are nested more than {MAX_DEPTH} deep", "Flatten the list."
        )
    if not state.level or state.tokens[-1].type != "list_item_open" or state.is_code_block(line):
        return False
    start = _get_content_offset(state, line)
    if CHECKBOX_PATTERN.match(state.src, start):
        state.env["checkbox_count"] += 1
        if state.env["checkbox_count"] > MAX_CHECKBOXES:
            raise build_task_limit_error(source, line + 1)
    elif not state.src[start].isalpha():
        return False
    next_line = line + 1
    if not (
        _BULLET_ITEM_START.match(state.src, _get_content_offset(state, next_line))
        and rules_block.list_block(state, next_line, end, True)
    ):
        return rules_block.paragraph(state, line, end, silent)
    # Fast path for a one-line item, the common case in a long checklist: skip the paragraph rule.
    state.line = next_line
    state.push("line", "", 0).map = [line, next_line]
    return True


def _apply_numbered_checkbox_rule(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """Let `4. [ ]` interrupt a paragraph. CommonMark allows that only for `1.`."""
    return (
        silent
        and not state.is_code_block(line)
        and bool(_NUMBERED_CHECKBOX.match(state.src, _get_content_offset(state, line)))
    )


def _apply_blockquote_rule(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """Limit the scan for lazy continuation lines (no `>`), which is otherwise quadratic over many quotes."""
    if not state.src.startswith(">", _get_content_offset(state, line)):
        return False
    scan_line, lazy_line_count = line + 1, 0
    while not silent and scan_line < end and not state.isEmpty(scan_line):
        lazy_line_count += (
            state.src[_get_content_offset(state, scan_line)] != ">"
            or state.sCount[scan_line] < state.blkIndent
        )
        if lazy_line_count > _MAX_LAZY_LINES:
            end = scan_line
        scan_line += 1
    return rules_block.blockquote(state, line, end, silent)


def _apply_html_rule(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """Treat only comments and verbatim tags as HTML blocks, so that a list in `<details>` is parsed."""
    start = _get_content_offset(state, line)
    if not state.src.startswith("<", start) or state.is_code_block(line):
        return False
    if not state.src.startswith("<!--", start):
        return bool(_VERBATIM_TAG.match(state.src, start)) and rules_block.html_block(
            state, line, end, silent
        )
    if not silent:
        close_offset = state.src.find("-->", start)
        if close_offset < 0:
            source: GoalSource = state.env["source"]
            source.add_error(line + 1, "this comment is never closed", "End the comment with -->.")
            close_offset = len(state.src) - 1
        state.line = line + state.src.count("\n", start, close_offset) + 1
        state.push("comment", "", 0).map = [line, state.line]
    return True
