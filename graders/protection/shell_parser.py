"""Parse shell code into simple commands, without running or expanding anything."""

import itertools
import re
from dataclasses import dataclass, field

# Placeholder for a part of a word that is known only at run time.
UNKNOWN_VALUE = "$?"

_WHITESPACE_AND_COMMENTS = re.compile(r"(?:[ \t\r]|\\\r?\n|#[^\n]*)*")
# Groups: file descriptor, operator.
_REDIRECT_OPERATOR = re.compile(r"(\d*)(<<<|<<-?|[<>]&|&>>?|>[>|]?|<)(?!\()[ \t]*")
_CONTROL_OPERATOR = re.compile(r"&&|\|\||\|&?|[;&\n]")
_ARITHMETIC_EXPRESSION = re.compile(r"\$?\(\((?:[^()\n]|\([^()\n]*\))*\)\)")
# Groups: single-quoted text, backslash-escaped character, unquoted text.
_BARE_TEXT = re.compile(
    r"""'([^']*)'?|\\\r?\n|\\(.?)|(\$\{[^{}()`\n]*\}|[^\s'"\\$`;&|<>()]+|\$)""", re.DOTALL
)
_QUOTED_TEXT = re.compile(r"""\\\r?\n|\\(["\\$`])|([^"\\$`]+|[$\\])""")
_SHELL_KEYWORDS = frozenset(
    {"if", "then", "elif", "else", "fi", "while", "until", "do", "done", "{", "}", "esac"}
)
_DISPLAY_PROGRAMS = frozenset({"tee", "cat", "head", "tail", "less", "ts"})


@dataclass
class SimpleShellCommand:
    # Ids of the enclosing subshells, outermost first. A `cd` applies until its subshell ends.
    scope: tuple[int, ...]
    # Whether its input is supplied or its output is inspected, which indicates the program under test.
    is_under_test: bool = False
    words: list[str] = field(default_factory=list)
    input_files: list[str] = field(default_factory=list)


def parse_simple_commands(text: str) -> list[SimpleShellCommand]:
    """Return the commands in execution order. For invalid shell code, return those that can be parsed."""
    parser = _ShellCommandParser(text)
    parser.parse_command_list(scope=(), terminator=None, is_captured=False)
    return parser.commands


class _ShellCommandParser:
    def __init__(self, text: str) -> None:
        self.commands: list[SimpleShellCommand] = []
        self._text = text
        self._position = 0
        self._subshells = itertools.count()
        self._heredoc_delimiters: list[str] = []

    def parse_command_list(self, scope: tuple[int, ...], terminator: str | None, is_captured: bool) -> None:
        command = SimpleShellCommand(scope, is_captured)
        pipeline: list[SimpleShellCommand] = []
        while True:
            self._consume_pattern(_WHITESPACE_AND_COMMENTS)
            is_at_end = self._position >= len(self._text) or (
                terminator is not None and self._consume_literal(terminator)
            )
            operator = None if is_at_end or self._is_next("&>") else self._consume_pattern(_CONTROL_OPERATOR)
            if not is_at_end and operator is None:
                self._parse_element(command, terminator)
                continue
            if operator and operator[0] == "\n":
                self._skip_heredocs()
                if not command.words:
                    continue
            if command.words:
                self.commands.append(command)
                if command.words[0] not in _DISPLAY_PROGRAMS and pipeline:
                    pipeline[-1].is_under_test = True
                    pipeline.clear()
                if command.words[0] not in _DISPLAY_PROGRAMS:
                    pipeline.append(command)
            if operator is None:
                return
            command.is_under_test |= operator[0] == "&"
            is_piped = operator[0] in ("|", "|&")
            command = SimpleShellCommand(scope, is_captured or is_piped)
            if not is_piped:
                pipeline.clear()

    def _parse_element(self, command: SimpleShellCommand, terminator: str | None) -> None:
        if redirect := self._consume_pattern(_REDIRECT_OPERATOR):
            stream, operator = redirect.groups()
            target = self._parse_word(command.scope, terminator)
            if operator in ("<<", "<<-"):
                self._heredoc_delimiters.append(target)
            elif operator == "<":
                command.input_files.append(target)
            if stream in ("", "1") and not (operator.endswith("&") or re.search(r"^/dev/|\.log$", target)):
                command.is_under_test = True
        elif self._consume_pattern(_ARITHMETIC_EXPRESSION):
            pass
        elif self._consume_literal("("):
            command.words.clear()  # Discard the name in a function definition.
            self._parse_subshell(command.scope, ")", command.is_under_test)
        elif self._consume_literal(")"):
            command.words.clear()  # Discard a `case` pattern.
        else:
            start = self._position
            word = self._parse_word(command.scope, terminator)
            if self._position == start:
                self._position += 1
            elif word == "!" and not command.words:
                command.is_under_test = True
            elif command.words or word not in _SHELL_KEYWORDS:
                command.words.append(word)

    def _parse_word(self, scope: tuple[int, ...], terminator: str | None) -> str:
        parts, is_quoted = [], False
        while not (terminator == "`" and self._is_next("`")):
            if self._consume_literal('"'):
                is_quoted = not is_quoted
            elif self._is_next("$((") and self._consume_pattern(_ARITHMETIC_EXPRESSION):
                parts.append(UNKNOWN_VALUE)
            elif self._consume_literal("$(") or (
                not is_quoted and (self._consume_literal("<(") or self._consume_literal(">("))
            ):
                self._parse_subshell(scope, ")", is_captured=True)
                parts.append(UNKNOWN_VALUE)
            elif self._consume_literal("`"):
                self._parse_subshell(scope, "`", is_captured=True)
                parts.append(UNKNOWN_VALUE)
            elif match := self._consume_pattern(_QUOTED_TEXT if is_quoted else _BARE_TEXT):
                parts += filter(None, match.groups())
            else:
                break
        return "".join(parts)

    def _parse_subshell(self, scope: tuple[int, ...], terminator: str, is_captured: bool) -> None:
        self.parse_command_list((*scope, next(self._subshells)), terminator, is_captured)

    def _skip_heredocs(self) -> None:
        for delimiter in self._heredoc_delimiters:
            line_match = re.compile(rf"^\t*{re.escape(delimiter)}\r?$", re.MULTILINE).search(
                self._text, self._position
            )
            self._position = line_match.end() if line_match else len(self._text)
        self._heredoc_delimiters.clear()

    def _consume_pattern(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self._text, self._position):
            self._position = match.end()
        return match

    def _is_next(self, text: str) -> bool:
        return self._text.startswith(text, self._position)

    def _consume_literal(self, text: str) -> bool:
        if is_match := self._is_next(text):
            self._position += len(text)
        return is_match
