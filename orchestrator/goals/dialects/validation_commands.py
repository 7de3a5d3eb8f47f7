"""Joins the commands in a plan's validation section into one verify command."""

import re
from collections.abc import Iterator

from loomwork.orchestrator.goals.dialects.vocabulary import is_commands_heading
from loomwork.orchestrator.goals.parser.blocks import CODE_SPAN, MarkdownBlock, MarkdownBlockKind
from loomwork.orchestrator.goals.parser.plan import PlanDocument
from loomwork.orchestrator.goals.parser.task_settings import join_commands

_SHELL_LANGUAGES = frozenset({"", "sh", "bash", "zsh", "shell", "console"})
_COMMAND_CAPTION = re.compile(r"[*_]*[\w /-]{1,30}[*_]*:[*_]* *")
_BEFORE_COMMENT = re.compile(r"""(?:'[^']*'|"(?:\\.|[^"\\])*+"|\\.|(?<=\S)#|[^#'"\\])*+""")
# Multi-line shell constructs cannot be joined line by line, and a placeholder cannot be run.
_SCRIPT_OR_PLACEHOLDER = re.compile(r"^(?:if|for|while|until|case|function|\[\w)\b|<<|[{(|&]$|<[a-z][\w -]*>")


def extract_verify_command(plan: PlanDocument) -> str | None:
    """Return the joined command, or None if there are no commands or they cannot be joined safely."""
    sections = (
        section
        for section in plan.sections
        if any(is_commands_heading(ancestor.title) for ancestor in section.path)
    )
    commands = []
    for block in (block for section in sections for block in section.blocks):
        block_commands = []  # within a fence, `cd` and `export` apply to the following lines
        for line in _extract_command_lines(block):
            match = _BEFORE_COMMENT.match(line)
            assert match
            command = match[0].strip()
            if line[match.end() :][:1] not in ("", "#") or _SCRIPT_OR_PLACEHOLDER.search(command):
                return None
            block_commands += [_group_command(command)] if command else []
        commands += [" && ".join(block_commands)] if block_commands else []
    return join_commands(list(dict.fromkeys(commands))) if commands else None


def _group_command(command: str) -> str:
    return f"{{ {command.rstrip(';')}; }}" if ";" in command or "||" in command else command


def _extract_command_lines(block: MarkdownBlock) -> Iterator[str]:
    if block.kind is MarkdownBlockKind.CODE and block.language in _SHELL_LANGUAGES:
        lines = [line.strip() for line in re.sub(r"\s*\\\n\s*", " ", block.text).split("\n")]
        prompt_lines = [line[2:] for line in lines if line.startswith("$ ")]
        yield from prompt_lines or lines
    elif block.kind is MarkdownBlockKind.TEXT:
        text = block.item.title if block.is_item_start and block.item else block.text
        caption_match = _COMMAND_CAPTION.match(text)
        span_match = CODE_SPAN.match(text, caption_match.end() if caption_match else 0)
        if span_match and (block.is_item_start or span_match.end() == len(text)):
            yield span_match[2].strip()
