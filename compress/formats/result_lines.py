"""Detects the lines that every format must retain: test results, and errors with a source location."""

import re

_MAX_MATCHED_CHARACTERS = 1_000
_match_result_line = re.compile(
    r"""(?x) (?:FAILED|ERROR)\ \S+::\S+ | (?:FAIL|ERROR):\ \w+\ \( | \s*---\ FAIL:\ \S+ | \s*not\ ok\ \d+
    | test\ \S+\ \.\.\.\ FAILED | \s*●\ .+\ \u203a\ .+
    | \S+[:(]\d+(?:[:,]\d+)?\)?:\ (?:fatal\ )?error\b.{0,200}
    | error\[E\d+\]:.{0,200} | =+\ \d+\ (?:failed|passed).* | Tests:\ +\d.*
    | test\ result:\ .* | Ran\ \d+\ tests"""
).match


def find_result_line(line: str) -> str | None:
    return match[0].strip() if (match := _match_result_line(line[:_MAX_MATCHED_CHARACTERS])) else None
