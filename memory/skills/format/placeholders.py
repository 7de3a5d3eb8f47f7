"""Translate `{{name}}` placeholders in a command into references to environment variables.

A value is never part of the text that the shell parses. Quoting is tracked only to keep the value a single
word, and to reject positions where a second interpreter would receive it as code.
"""

import re
from dataclasses import dataclass, field
from itertools import pairwise

from loomwork.workers.base.errors import InvalidRequestError

_PLACEHOLDER = re.compile(r"\{\{ *([A-Za-z_][A-Za-z0-9_]*) *\}\}")
_PLACEHOLDER_OR_SHELL_TOKEN = re.compile(rf"{_PLACEHOLDER.pattern}|\$?\(\(|\$\(|\[\[|<<|\s|.")
_EXPANSION_BY_QUOTE = {"'": "'\"${%s}\"'", '"': "${%s}", "": '"${%s}"'}
_UNSUPPORTED_SYNTAX = {
    "`": "backticks",
    "<<": "a here-document",
    "$((": "arithmetic",
    "((": "arithmetic",
    "[[": "a [[ test",
}
_EVAL_COMMAND = re.compile(r"(?:.*/)?(?:eval|ssh|trap|let|watch)")
_INTERPRETER_COMMAND = re.compile(
    r"(?:.*/)?(?:(?:ba|da|z|k|fi)?sh|su|python[\d.]*|node|perl|ruby|php|psql|mysql)"
)
_SCRIPT_PATH = re.compile(r"[^-].*\.(?:py|sh|[cm]?[jt]s|rb|pl|php)")
_CODE_FLAG = re.compile(r"-[a-zA-Z]*[ceEpr]|--eval|--print|--command")
_COMMAND_PREFIX = re.compile(
    r"\w+=.*|-.*|[\d.]+[smh]?|[!{]|sudo|env|command|exec|timeout|xargs|if|then|else|do|while"
)


@dataclass
class _PartialShellCommand:
    """The state of the simple command that is being parsed."""

    quote: str = ""
    words: list[str] = field(default_factory=lambda: [""])

    @property
    def is_code_argument(self) -> bool:
        previous_words = self.words[:-1]
        program = next((word for word in previous_words if not _COMMAND_PREFIX.fullmatch(word)), "")
        # Flags after a script name belong to the script, not to the interpreter.
        is_interpreter_option = any(
            _INTERPRETER_COMMAND.fullmatch(word) and not _SCRIPT_PATH.fullmatch(next_word)
            for word, next_word in pairwise(previous_words)
        )
        return bool(
            (is_interpreter_option and _CODE_FLAG.fullmatch(previous_words[-1]))
            or _EVAL_COMMAND.fullmatch(program)
        )


def get_environment_variable_name(placeholder_name: str) -> str:
    return f"SKILL_{placeholder_name}_VALUE"


def translate_placeholders(command: str) -> tuple[str, list[str]]:
    """Return the translated shell code, and the names of the placeholders in `command`."""
    parts: list[str] = []
    command_stack, names = [_PartialShellCommand()], []
    unsupported_syntax, position = "", 0
    while match := _PLACEHOLDER_OR_SHELL_TOKEN.match(command, position):
        current, token, end = command_stack[-1], match[0], match.end()
        if name := match[1]:
            if current.quote != "'" and parts[-1:] == ["$"]:
                raise _build_placeholder_error(
                    command, name, "right after a $", "Write \\$ for a dollar sign."
                )
            if unsupported_syntax:
                raise _build_placeholder_error(
                    command, name, f"in or after {unsupported_syntax}", "Move that part into a script."
                )
            if any(enclosing_command.is_code_argument for enclosing_command in command_stack):
                next_step = "Pass the value as an argument, as in: sh -c 'echo \"$1\"' sh {{name}}"
                raise _build_placeholder_error(
                    command, name, "where its value would be run as code", next_step
                )
            names.append(name)
            current.words[-1] += "?"  # Any character: the word must be non-empty, and its value is unknown.
            token = _EXPANSION_BY_QUOTE[current.quote] % get_environment_variable_name(name)
        elif token == "\\" and current.quote != "'":
            token = command[position : (end := end + 1)]
        elif token == "#" and not current.quote and not current.words[-1]:
            token = command[position:].partition("\n")[0]
            end = position + len(token)
        elif token in _UNSUPPORTED_SYNTAX and (
            not current.quote or (current.quote == '"' and token[0] in "`$")
        ):
            unsupported_syntax = _UNSUPPORTED_SYNTAX[token]
        else:
            _consume_token(command_stack, token)
        parts.append(token)
        position = end
    return "".join(parts), names


def _consume_token(command_stack: list[_PartialShellCommand], token: str) -> None:
    current = command_stack[-1]
    if token in ("'", '"') and current.quote in ("", token):
        current.quote = "" if current.quote else token
    elif (token == "$(" and current.quote != "'") or (token == "(" and not current.quote):
        command_stack.append(_PartialShellCommand())
    elif current.quote:
        current.words[-1] += token
    elif token == ")" and len(command_stack) > 1:
        command_stack.pop()
    elif token in ";&|\n":
        current.words = [""]
    elif not token.isspace():
        current.words[-1] += token
    elif current.words[-1]:
        current.words.append("")


def _build_placeholder_error(command: str, name: str, location: str, next_step: str) -> InvalidRequestError:
    return InvalidRequestError(
        f"{{{{{name}}}}} cannot be used {location}.", evidence=command[:500], next_step=next_step
    )
