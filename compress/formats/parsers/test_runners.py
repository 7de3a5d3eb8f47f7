"""Test runners other than pytest. Passing tests are omitted; failures and totals are retained."""

import re

from loomwork.compress.formats.base import CONTEXT, DETAIL, KEY, NAME, NOISE, SUMMARY, UNKNOWN
from loomwork.compress.formats.parsers.base import PatternOutputParser, find_unranked_indexes, measure_indent

_is_source_snippet = re.compile(r"\s*+(?:> *)?\d* ?\|(?: |$)").match
_match_failure_report = re.compile(r"\s*+(?:●|FAIL) ++(.*)").match
_match_failure_preview = re.compile(r"[✕\u00d7] (.*?)(?: \(?\d+ ?ms\)?)?$").match


class UnittestOutputParser(PatternOutputParser):
    def __init__(self) -> None:
        super().__init__(
            (SUMMARY, r"Ran\ \d+\ tests?\ in | OK(?:$|\ \() | FAILED\ \("),
            (NAME, r"(?:FAIL|ERROR|UNEXPECTED\ SUCCESS):\ | .*\ \.\.\.\ (?:FAIL|ERROR|unexpected\ success)$"),
            (
                NOISE,
                r""".*\ \.\.\.\ (?:ok$|skipped\ |expected\ failure$) | ok$ | test\w*\ \([\w.]+\)$
                | [=-]{70}$ | [.sx]+$ | \?\ [ ^+-]*$""",
            ),
        )

    def assign_ranks(self, lines: list[str], ranks: bytearray) -> bool:
        has_match = super().assign_ranks(lines, ranks)
        for index in range(1, len(lines)):
            # A test with a docstring is named on the line above its result.
            if (
                ranks[index] == NAME
                and lines[index - 1].startswith("test")
                and lines[index - 1].endswith(")")
            ):
                ranks[index - 1] = NAME
        return has_match


class JavaScriptTestOutputParser(PatternOutputParser):
    """jest, vitest, mocha, node:test and similar runners."""

    _SUMMARY_HEADINGS = ("Summary of all failing tests", "✖ failing tests:")

    def __init__(self) -> None:
        super().__init__(
            (
                SUMMARY,
                r"""\ *(?:Tests|Test\ Suites|Test\ Files|Errors):?\ +\d | \u2139\ (?:tests|pass|fail)\ \d
                | \ +\d+\ (?:passing|failing|pending|passed|failed)\b | All\ files\ +\|""",
            ),
            (
                NOISE,
                r"""\s*+(?: [✓✔√○↓﹣]\  | PASS\  | ⎯+(?:\[\d+/\d+\]⎯)?$
                | Start\ at
                | Duration\ | Time:\ | Snapshots:\ +0 | Ran\ all\ test
                | \u2139\ (?:\w+\ 0$|duration_ms|suites)
                | (?:generatedMessage|operator|diff):\ | code:\ 'ERR_ASSERTION' | [·.]+$ )""",
            ),
            (NAME, r"\s*+(?:[✕\u00d7✖✗✘]\ |●\ (?!Console)|FAIL\ |\d+\)\ )"),
            (KEY, r"\s*+(?:Expected|Received|expected|actual)\b | \s*+[-+]\ "),
        )

    def assign_ranks(self, lines: list[str], ranks: bytearray) -> bool:
        _drop_source_snippets(lines, ranks)
        has_match = super().assign_ranks(lines, ranks)
        for index in reversed(list(find_unranked_indexes(ranks[:-1]))):
            is_above_pass = ranks[index + 1] == NOISE and not lines[index + 1].lstrip()[:1].isdigit()
            is_group = (
                lines[index].startswith(("  ", "▶"))
                and measure_indent(lines[index + 1]) == measure_indent(lines[index]) + 2
            )
            if is_above_pass and is_group and _is_passing_group(index, lines, ranks):
                ranks[index] = NOISE
        _drop_failure_previews(lines, ranks)
        summary_index = next(
            (index for index, line in enumerate(lines) if line in self._SUMMARY_HEADINGS), len(lines)
        )
        earlier_lines = {line.strip() for line in lines[:summary_index]} if summary_index < len(lines) else ()
        for index in range(summary_index, len(lines)):
            if ranks[index] not in (NAME, SUMMARY) and lines[index].strip() in earlier_lines:
                ranks[index] = NOISE
        return has_match


def _drop_source_snippets(lines: list[str], ranks: bytearray) -> None:
    """Omit source snippets. The caret line distinguishes them from a table that a test printed."""
    for caret_index in [
        index
        for index in find_unranked_indexes(ranks)
        if lines[index].endswith("^") and _is_source_snippet(lines[index])
    ]:
        for step in (-1, 1):
            index = caret_index + (step > 0)
            while 0 <= index < len(lines) and ranks[index] == UNKNOWN and _is_source_snippet(lines[index]):
                ranks[index] = DETAIL if index == caret_index - 1 else NOISE
                index += step


def _drop_failure_previews(lines: list[str], ranks: bytearray) -> None:
    """Omit a failure from the list of all tests if it has a full report later."""
    name_indexes = [index for index, rank in enumerate(ranks) if rank == NAME]
    titles = {match[1] for index in name_indexes if (match := _match_failure_report(lines[index]))}
    titles |= {title.rpartition(" \u203a ")[2] for title in titles}
    for index in name_indexes:
        if (match := _match_failure_preview(lines[index].strip())) and match[1] in titles:
            ranks[index] = NOISE
            if index + 1 < len(lines) and lines[index + 1].lstrip().startswith("→ "):
                ranks[index + 1] = NOISE


def _is_passing_group(heading_index: int, lines: list[str], ranks: bytearray) -> bool:
    depth, has_passing_test = measure_indent(lines[heading_index]), False
    for index in range(heading_index + 1, min(heading_index + 500, len(lines))):
        if measure_indent(lines[index]) <= depth:
            break
        if ranks[index] != NOISE:
            return False
        has_passing_test = has_passing_test or lines[index].lstrip()[:1] in "✓✔√"
    return has_passing_test


class TapOutputParser(PatternOutputParser):
    def __init__(self) -> None:
        super().__init__(
            (NAME, r"\s*+(?:not\ ok\b|Bail\ out!)"),
            (SUMMARY, r"\#\ (?:tests|pass|fail)\ +\d"),
            (
                NOISE,
                r"""\s*+(?: ok\ \d | \#\ Subtest: | (?:---|\.\.\.|1\.\.\d+)$
                | \#\ (?:\w+\ 0$|duration_ms|suites)
                | (?:duration_ms|type|failureType|operator|stack):\ (?:\S+)$
                | code:\ 'ERR_(?:ASSERTION|TEST_FAILURE)
                | name:\ 'AssertionError' | TAP\ version )""",
            ),
            (KEY, r"\s++(?:location|error|expected|actual):"),
        )


class GoTestOutputParser(PatternOutputParser):
    _match_event = re.compile(r"(?:=== (?:RUN|CONT|NAME)|\s*--- (\w+):) +(\S+)").match

    def __init__(self) -> None:
        super().__init__(
            (NAME, r"""\s*+---\ FAIL: | \{"Time".*"Action":"fail" """),
            (SUMMARY, r"FAIL\b | PASS$"),
            (CONTEXT, r"ok\ +\t"),
            (
                NOISE,
                r"""===\ (?:RUN|PAUSE|CONT|NAME) | \s*+---\ (?:PASS|SKIP): | \?\ +\t.*\[no\ test\ files\]
                | \{"Time":"[^"]*","Action":"(?:run|pause|cont|start|(?:pass|skip)","Package":"[^"]*","Test)"
                | \{"Time".*"Output":"\ *(?:===\ [A-Z]|---\ (?:PASS|SKIP))""",
            ),
            (KEY, r"""\{"Time".*"Output":".*\.go:\d"""),
        )

    def assign_ranks(self, lines: list[str], ranks: bytearray) -> bool:
        """Also demote the log lines of passing tests, which have the same format as failure messages."""
        events_by_index = {
            index: match for index, line in enumerate(lines) if (match := self._match_event(line))
        }
        failed_tests = {match[2] for match in events_by_index.values() if match[1] == "FAIL"}
        passed_tests = {match[2] for match in events_by_index.values() if match[1] == "PASS"} - failed_tests
        current_test = ""
        for index, line in enumerate(lines):
            if index in events_by_index:
                current_test = events_by_index[index][2]
            elif not line.startswith("    "):
                current_test = ""
            elif current_test in passed_tests:
                ranks[index] = DETAIL
        has_match = super().assign_ranks(lines, ranks)
        for index in events_by_index:
            # With -v, a test's output follows its RUN line, which can be far from its result.
            if events_by_index[index][2] in failed_tests and ranks[index + 1 : index + 2] == bytes([UNKNOWN]):
                ranks[index] = max(ranks[index], KEY)
        return has_match


class NativeTestOutputParser(PatternOutputParser):
    """cargo, nextest, GoogleTest, CTest, Maven and Gradle."""

    def __init__(self) -> None:
        super().__init__(
            (
                SUMMARY,
                r"""test\ result:\ | \d+%\ tests\ passed | \[\ \ PASSED\ \ \] | \ +Summary\ \[
                | \[\w+\]\ Tests\ run:.*Skipped:\ \d+$ | (?:\[INFO\]\ )?BUILD\ [A-Z]+
                | \d+\ tests\ completed""",
            ),
            (
                NAME,
                r""".*\ FAILED$ | \[\ \ FAILED\ \ \] | \ +FAIL\ \[ | .*<<<\ (?:FAILURE|ERROR)!
                | ----\ .*\ ----$""",
            ),
            (KEY, r"thread\ '.*\ panicked\ at | \ +(?:left|right):\ "),
            (
                NOISE,
                r"""test\ .*\ \.\.\.\ (?:ok$|ignored) | running\ \d+\ test | note:\ .*RUST_BACKTRACE
                | \.+(?:\ \d+/\d+)?$
                | stack\ backtrace: | \ +PASS\ \[ | \[(?:\ RUN\ {6}|\ {7}OK\ |-{10})\]
                | \ +Start\ +\d+:
                | \ *\d+/\d+\ Test\ +\#\d+:.*\ Passed\ | (?>.*?\ >\ ).*\ PASSED$
                | \[INFO\]\ (?:Running\ |Tests\ run:.*Failures:\ 0,\ Errors:\ 0,)""",
            ),
        )
