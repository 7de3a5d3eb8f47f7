"""Classifies a shell command by the kind of output that it produces."""

import os
import re
import shlex

from loomwork.compress.text.named_tuple import NamedTuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Literal

_FILE_READ_PROGRAMS = frozenset(
    {"cat", "bat", "batcat", "head", "tail", "sed", "awk", "nl", "less", "more", "tac"}
)
_FILTER_PROGRAMS = _FILE_READ_PROGRAMS | {"sort", "uniq", "tee", "cut", "tr"}
_SEARCH_PROGRAMS = frozenset({"grep", "egrep", "fgrep", "zgrep", "rg", "ag", "ack"})
_LISTING_PROGRAMS = frozenset({"ls", "find", "fd", "tree", "du", "glob"})
_EXEC_OPTIONS = {"find": {"-exec", "-execdir"}, "fd": {"-x", "-X", "--exec", "--exec-batch"}}
_SILENT_PROGRAMS = frozenset(
    {"", "cd", "pushd", "popd", "export", "set", "source", ".", "echo", "true", "done", "fi", "for"}
)
_COMMAND_PREFIXES = frozenset({"sudo", "env", "time", "command", "xargs", "timeout", "do", "then", "{"})
_is_log_file = re.compile(r"\.(?:log|out|err|output)(?:\.\d+)?$|/log/").search
_MAX_COMMAND_LENGTH = 20_000

type _CommandKind = Literal["file", "excerpt", "search", "listing", "other"]


class CommandClassification(NamedTuple):
    """`file` prints one complete file. `excerpt` prints file contents in any other way."""

    kind: _CommandKind
    arguments: tuple[str, ...] = ()


def classify_command(command: str) -> CommandClassification:
    classifications = [
        classification
        for pipeline in _split_pipelines(command)
        if (classification := _classify_pipeline(pipeline))
    ]
    kinds = {classification.kind for classification in classifications}
    if len(classifications) == 1 or kinds in ({"search"}, {"listing"}):
        return classifications[0]
    # Output cannot be attributed to individual commands, so one file read or search protects all of it.
    return CommandClassification("excerpt" if kinds & {"file", "excerpt", "search"} else "other")


def _classify_pipeline(pipeline: list[list[str]]) -> CommandClassification | None:
    for tokens in reversed(pipeline):
        program, *arguments = _strip_prefixes(tokens) or [""]
        program = os.path.basename(program).lower()
        operands = [token for token in arguments if not re.fullmatch(r"-.*|\+?\d+", token)]
        if program == "sed" and any(token.startswith(("-i", "--in-place")) for token in arguments):
            return None
        if program in _SEARCH_PROGRAMS or (program == "git" and "grep" in operands[:2]):
            return CommandClassification("search", tuple(token for token in arguments if token != "grep"))
        # The first operand of sed and awk is the script, not a file.
        if program in _FILE_READ_PROGRAMS and (file_paths := operands[program in ("sed", "awk") :]):
            if all(map(_is_log_file, file_paths)):
                break
            is_complete_file = program == "cat" and len(pipeline) == len(arguments) == 1
            return CommandClassification("file" if is_complete_file else "excerpt", tuple(file_paths))
        if program == "git" and "show" in operands[:2] and ":" in operands[-1]:
            return CommandClassification("file" if len(pipeline) == 1 else "excerpt", (operands[-1],))
        runs_program = _EXEC_OPTIONS.get(program, set()).intersection(arguments)
        runs_file_reader = _FILE_READ_PROGRAMS.intersection(arguments) and (runs_program or program == "git")
        if (
            runs_file_reader
            or (program in _FILE_READ_PROGRAMS and "xargs" in tokens)
            or "blame" in operands[:1]
        ):
            return CommandClassification("excerpt")
        if _is_diff_without_hunks(program, arguments):
            return CommandClassification("search")  # Every line was requested, like a search match.
        if program in _LISTING_PROGRAMS or (program == "git" and {"ls-files", "ls-tree"} & {*operands[:2]}):
            if _SEARCH_PROGRAMS.intersection(arguments):
                return CommandClassification("search")
            return CommandClassification("other" if runs_program else "listing")
        if program in _SILENT_PROGRAMS and len(pipeline) == 1:
            return None
        if program not in _FILTER_PROGRAMS:
            break
    return CommandClassification("other")


def _is_diff_without_hunks(program: str, arguments: list[str]) -> bool:
    """Return whether the output lacks parsable hunks: a non-unified diff, or one prefixed with a graph."""
    if program == "diff":
        return not any(re.match(r"-[A-Za-z]*[uU]|--unified", argument) for argument in arguments)
    return program == "git" and "--graph" in arguments


def _strip_prefixes(tokens: list[str]) -> list[str]:
    for index, token in enumerate(tokens):
        if token not in _COMMAND_PREFIXES and not re.match(r"\w+=|-|\d+[smh]?$", token):
            return tokens[index:]
    return []


def _split_pipelines(command: str) -> list[list[list[str]]]:
    lexer = shlex.shlex(command[:_MAX_COMMAND_LENGTH], posix=True, punctuation_chars="();<>|&\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    try:
        tokens = list(lexer)
    except ValueError:
        tokens = command[:_MAX_COMMAND_LENGTH].split()
    if (
        len(tokens) == 3
        and os.path.basename(tokens[0]) in ("sh", "bash", "zsh")
        and tokens[1] in ("-c", "-lc")
    ):
        return _split_pipelines(tokens[2])
    pipelines: list[list[list[str]]] = [[[]]]
    is_redirection_target = False
    for token in tokens:
        if token in ("|", "|&"):
            pipelines[-1].append([])
        elif token and not token.strip("();&|\n"):
            pipelines.append([[]])
        elif not is_redirection_target and token.strip("<>&"):
            pipelines[-1][-1].append(token)
        is_redirection_target = token in (">", ">>", ">&", "&>", "<<")
    return pipelines
