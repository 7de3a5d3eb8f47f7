"""Replaces C and C++ preprocessor constructs with spaces, since one macro can make a class unparsable.

Byte offsets are preserved. Macros are not expanded; they are detected by their spelling and position.
"""

import re
from typing import NamedTuple

_COMMENT_OR_LITERAL = re.compile(
    rb"""(?xs) //[^\n]* | /\*.*?(?:\*/|\Z) | R"(\w*)\(.*?(?:\)\1"|\Z)
    | "(?:[^"\\\n]|\\.)*+"? | (?<![0-9A-Fa-f])'(?:[^'\\\n]|\\.){1,8}'"""
)
# Groups: directive name, first word of its argument.
_PREPROCESSOR_DIRECTIVE = re.compile(rb"(?m)^[ \t]*\#[ \t]*(\w*)[ \t]*(\w*)(?:[^\n\\]|\\\r?\n|\\)*+")
_MACRO_NAME = rb"\b(?:_*[A-Z][A-Z0-9_]{2,}+|(?:[A-Z][A-Za-z]*+_)+[A-Z]{2,}|__attr\w+|__declspec)\b"
_MACRO_ARGUMENTS = rb"\s*+\((?:[^();]|\((?:[^();]|\([^();]*+\))*+\))*+\)"
_METHOD_QUALIFIER = rb"(?:const|noexcept|override|final)\b"
_MACRO_INVOCATION = b"%s(?:%s)?+" % (_MACRO_NAME, _MACRO_ARGUMENTS)
_SUBPATTERNS = {
    b"macro": _MACRO_NAME,
    b"arguments": _MACRO_ARGUMENTS,
    b"use": _MACRO_INVOCATION,
    b"qualifier": _METHOD_QUALIFIER,
}
# Group 1 of each pattern is blanked.
_UNPARSABLE_MACRO_PATTERNS = [
    re.compile(pattern % _SUBPATTERNS, re.VERBOSE | re.MULTILINE)
    for pattern in (
        # API(int) open(void);
        rb"^[ \t]*+ (?:extern\ )? %(macro)s (%(arguments)s) (?= \s*+ (?!%(qualifier)s\s*[;{=]) [\w*}] )",
        # class API Parser {
        rb"\b(?:class|struct|union|enum) \s++ (%(use)s) (?= \s++ (?!final\b) \w++ \s*+ (?:[{:<]|final\b) )",
        # namespace net VISIBLE(default) {
        rb"\bnamespace \s++ [\w:]++ \s++ (%(use)s)",
        # int open(void) NOTHROW __nonnull((1));
        rb"""\) (?:\s*+%(qualifier)s)*+ ((?: \s++ (?:%(macro)s|__\w++) (?:%(arguments)s)?+ ){1,8}+)
            (?= \s*+ (?:[;{:=]|->|%(qualifier)s) )""",
        # char *CALL open(void);
        rb"(?:\*|\b(?:void|int|long|char|double)\b) ((?:\s*+%(use)s){1,3}+) (?= \s++ \w++ \s*+ \( )",
        # typedef int (CALL *opener)(void);
        rb"\( \s*+ (%(macro)s) (?= [\s*]++ \w++ \s*+ \) \s*+ \( )",
        # API int open(void);
        rb"(%(macro)s) (?= \s++ (?:const\s++)?+ (?!operator\b) \w++ (?:[\s*&]++[\w~]|\s*+<|::) )",
        # END_NAMESPACE }
        rb"^[ \t]*+ (%(macro)s) (?= (?:\s++%(macro)s){0,8}+ \s*+ (?:[}~]|\Z) )",
    )
]
# Matches the text before the opening brace of a function, an initializer or an enum.
_search_body_prefix = re.compile(rb"(?:\)(?:\s*+%s)*+|=|\benum\b[\w\s:]*+)\s*+\Z" % _METHOD_QUALIFIER).search
_MAX_BODY_PREFIX_BYTES = 200
_BLANKING_TABLE = bytes(byte if byte in b"\r\n" else 32 for byte in range(256))


class MacroDefinition(NamedTuple):
    name: str
    start_byte: int
    end_byte: int


def preprocess_source(source: bytes) -> tuple[bytes, list[MacroDefinition]]:
    """Return `source` with comments, directives, bodies and macro uses blanked, and its macro definitions."""
    code = bytearray(source)
    for match in _COMMENT_OR_LITERAL.finditer(source):
        has_quotes = match[0][:1] == b'"'  # Quotes are retained for `extern "C"`.
        _blank_range(code, match.start() + has_quotes, match.end() - has_quotes)
    macros = _blank_directives(code)
    for pattern in _UNPARSABLE_MACRO_PATTERNS:
        for match in pattern.finditer(bytes(code)):
            _blank_range(code, *match.span(1))
    _blank_bodies(code)
    return bytes(code), macros


def _blank_range(code: bytearray, start: int, end: int) -> None:
    code[start:end] = code[start:end].translate(_BLANKING_TABLE)


def _blank_directives(code: bytearray) -> list[MacroDefinition]:
    """Blank directives. Of alternative branches that each open a declaration, retain only the first."""
    macros = []
    branches: list[tuple[int, bool]] = []  # (start offset, is_blanked) for each open `#if`
    for match in _PREPROCESSOR_DIRECTIVE.finditer(bytes(code)):
        _blank_range(code, *match.span())
        if match[1] == b"define" and match[2]:
            macros.append(MacroDefinition(match[2].decode(), *match.span()))
        elif match[1].startswith(b"if"):
            branches.append((match.end(), match[2] == b"0"))
        elif branches and match[1].startswith((b"el", b"endif")):
            start, is_blanked = branches.pop()
            if is_blanked:
                _blank_range(code, start, match.start())
            if match[1] != b"endif":
                branch = code[start : match.start()].rstrip()
                is_balanced = branch[-1:] in b";}" and branch.count(b"{") == branch.count(b"}")
                branches.append((match.end(), not is_balanced))
    return macros


def _blank_bodies(code: bytearray) -> None:
    depth = start = 0
    for brace_match in re.finditer(rb"[{}]", bytes(code)):
        offset = brace_match.start()
        if depth:
            depth += 1 if brace_match[0] == b"{" else -1
            if not depth:
                _blank_range(code, start, offset)
        elif brace_match[0] == b"{" and _search_body_prefix(
            code, max(offset - _MAX_BODY_PREFIX_BYTES, 0), offset
        ):
            depth, start = 1, offset + 1
