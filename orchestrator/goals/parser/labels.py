"""Parses `key: value` lines in any Markdown formatting. Values are taken from the raw source."""

import re
from collections.abc import Container, Sequence
from dataclasses import dataclass

from loomwork.orchestrator.goals.parser.blocks import (
    CODE_SPAN,
    MarkdownBlock,
    MarkdownBlockKind,
    find_enclosing_item,
)
from loomwork.orchestrator.goals.parser.source import GoalSource

_COMMAND_KEYS = frozenset({"verify", "reviewer", "setup", "run", "agent", "minimize", "maximize"})
_SHELL_LANGUAGES = frozenset({"", "sh", "bash", "zsh", "shell", "text"})
_LABEL_PREFIX = re.compile(
    r"(?:[-+*]\s+)?(?P<open>[*_`]{0,4})(?P<key>known[-_\s]failing|[a-z]+)(?P<close>[*_`]{0,4})\s*:(?!:)",
    re.IGNORECASE,
)
_SHELL_SYNTAX = re.compile(r"&&|[|$<>=]|(?:^|\s)--?\w")
_COMPARISON_OPERATOR = re.compile(r"[<>=]")
_SENTENCE_START = re.compile(r"(?:[A-Z][a-z]+|the|an|that|it) [a-z]+\s")
_PLAIN_WORD = re.compile(r"[^\W\d_]+(?:['\u2019][a-z]+)?[.,;:!?]?")
_PROSE_WORD = re.compile(r"the|an|that|this|it|is|are|be|we|you|your|should|must|sure|please", re.IGNORECASE)
# Commas and spaces inside backticks, quotes or brackets (test_a[1, 2], *.{js,ts}) are not separators.
_QUOTED_OR_BRACKETED_TEXT = r"`[^`]*`|\"[^\"]*\"|\[[^\[\]]*\]|\{[^{}]*\}|\([^()]*\)"
_COMMA_SEPARATED_ITEM = re.compile(rf"(?:{_QUOTED_OR_BRACKETED_TEXT}|[^,\n])+")
_SPACE_SEPARATED_ITEM = re.compile(rf"(?:{_QUOTED_OR_BRACKETED_TEXT}|\S)+")
_COMPLETE_NAME = re.compile(r"\.\w+$|/$|\*|::|^test_|^Test[A-Z]|^\".*\"$")


@dataclass(frozen=True, slots=True)
class GoalLabel:
    key: str  # lower case, with hyphens
    value: str  # a shell command, or a list that has not been split yet
    line: int
    block_count: int = 1  # the number of blocks that the label spans


def parse_label(
    source: GoalSource, blocks: Sequence[MarkdownBlock], index: int, keys: Container[str]
) -> GoalLabel | None:
    """Parse the label that starts at `blocks[index]`. Return None if it is prose or not one of `keys`."""
    block = blocks[index]
    match = _LABEL_PREFIX.match(block.text_with_comments)
    if not match or (key := re.sub(r"[_\s]", "-", match["key"].lower())) not in keys:
        return None
    is_uppercase_key = match["key"].isupper()
    if (
        block.kind is MarkdownBlockKind.HEADING
        and block.raw_text.lstrip().startswith("#")
        and not is_uppercase_key
    ):
        return None
    value = _strip_emphasis(block.text_with_comments[match.end() :], match["open"], match["close"])
    end = index + 1
    continuation_character = "\\" if key in _COMMAND_KEYS else ","
    while value.endswith(continuation_character) and end < len(blocks) and blocks[end].is_continuation:
        value += "\n" + blocks[end].text_with_comments
        end += 1
    if not value:
        value, end = _parse_value_below(blocks, index, key)
        if not value and is_uppercase_key and key in _COMMAND_KEYS:
            source.add_error(
                block.line,
                f"{match['key']}: has no command",
                "Write the command after the colon, or in a ```sh fence directly below.",
            )
    elif key == "agent" and not (match["key"].islower() or is_uppercase_key or unwrap_code_span(value)):
        return None  # `Agent: Backend` names a role
    elif (
        key in ("minimize", "maximize")
        and match["key"].istitle()
        and " " not in (unwrap_code_span(value) or "")
    ):
        return None  # `Minimize: latency` is prose
    elif key in _COMMAND_KEYS:
        value = _parse_command(source, block.line, value, is_uppercase_key)
    elif key == "files" and _is_sentence(value):
        return None
    return GoalLabel(key, value, block.line, end - index) if value else None


def is_explicit_label(block: MarkdownBlock) -> bool:
    """Return True if the key is all lowercase or all uppercase, or if `Verify` is followed by a command.

    This excludes prose in other tools' plans, such as `After: faster`.
    """
    match = _LABEL_PREFIX.match(block.text_with_comments)
    if not match:
        return False
    value = _strip_emphasis(block.text_with_comments[match.end() :], match["open"], match["close"])
    key = match["key"]
    return (
        key.islower()
        or (key.isupper() and key != "ID")
        or (key == "Verify" and " " in (unwrap_code_span(value) or ""))
    )


def get_raw_key(block: MarkdownBlock) -> str:
    return match["key"] if (match := _LABEL_PREFIX.match(block.text_with_comments)) else ""


def unwrap_code_span(text: str) -> str | None:
    """Return the content between the backticks if `text` is exactly one code span, else None."""
    match = CODE_SPAN.match(text)
    return match[2].strip() if match and match.end() == len(text) else None


def split_commas(value: str) -> list[str]:
    return [piece for item in _COMMA_SEPARATED_ITEM.findall(value) if (piece := item.strip())]


def split_names(value: str) -> list[str]:
    """Split paths or test names on commas, and also on spaces if every word looks like a complete name."""
    names: list[str] = []
    for piece in split_commas(value):
        if spans := CODE_SPAN.findall(piece):
            names += [content.strip() for _, content in spans]
            continue
        words = _SPACE_SEPARATED_ITEM.findall(piece)
        are_separate_names = all(_COMPLETE_NAME.search(word) for word in words) or all(
            "/" in word for word in words
        )
        names += [
            name[1:-1] if name[0] == name[-1] == '"' else name
            for name in (words if are_separate_names else [piece])
        ]
    return names


def _strip_emphasis(text: str, opening_markup: str, closing_markup: str) -> str:
    """Remove from `text` the emphasis markup that closes after the colon or at the end of the line."""
    pending = opening_markup[::-1].removeprefix(closing_markup)
    while pending and text.startswith(pending[0]):
        pending, text = pending[1:], text[1:]
    return text.strip().removesuffix(pending).strip()


def _parse_value_below(blocks: Sequence[MarkdownBlock], index: int, key: str) -> tuple[str, int]:
    """Parse the fence, bullets or code spans below an empty label. Return the value and the end index."""
    label, end = blocks[index], index + 1
    if end < len(blocks) and blocks[end].kind is MarkdownBlockKind.CODE:
        return (blocks[end].text.strip(), end + 1) if blocks[end].language in _SHELL_LANGUAGES else ("", end)
    values: list[str] = []
    while end < len(blocks) and (next_block := blocks[end]).kind is MarkdownBlockKind.TEXT:
        if next_block.is_item_start and next_block.item:
            is_label_value = (
                next_block.item.parent is find_enclosing_item(label.item, label.column)
                and next_block.item.mark_offset is None
            )
        else:
            is_label_value = next_block.is_continuation and unwrap_code_span(next_block.text) is not None
        value = unwrap_code_span(next_block.text) if key in _COMMAND_KEYS else next_block.text
        if not is_label_value or not value or _LABEL_PREFIX.match(next_block.text):
            break
        values.append(value)
        end += 1
    return "\n".join(values), end


def _parse_command(source: GoalSource, line: int, value: str, is_uppercase_key: bool) -> str:
    """Return the command in `value`, or "" if `value` is a sentence."""
    if len(value) > 4 and value.startswith("**") and value.endswith("**"):
        value = value[2:-2]
    text_outside_spans, span_count = CODE_SPAN.subn("", value)
    if (
        not is_uppercase_key
        and _SENTENCE_START.match(value)
        and not _SHELL_SYNTAX.search(_COMPARISON_OPERATOR.sub("", text_outside_spans))
    ):
        return ""
    if _SHELL_SYNTAX.search(text_outside_spans) and not (span_count > 1 and value.startswith("`")):
        return value
    if span_count == 1 and (span_match := CODE_SPAN.match(value)):
        return span_match[2].strip()
    if not is_uppercase_key and _is_sentence(value):
        return ""
    if span_count:
        source.add_error(line, "the command is ambiguous", "Put the whole command in one pair of backticks.")
    return value


def _is_sentence(value: str) -> bool:
    """Return False if in doubt: running a sentence fails visibly, but dropping a command would be silent."""
    words = value.split()
    plain_word_count = next(
        (index for index, word in enumerate(words) if not _PLAIN_WORD.fullmatch(word)), len(words)
    )
    return plain_word_count > 1 and (
        (words[0].istitle() and words[1].islower())
        or any(_PROSE_WORD.fullmatch(word) for word in words[:plain_word_count])
        or (plain_word_count == len(words) > 2 and value.endswith("."))
    )
