"""Output of pytest, parsed by section."""

import re

from loomwork.compress.formats.base import CONTEXT, DETAIL, KEY, NAME, NOISE, REPEAT, SUMMARY, UNKNOWN
from loomwork.compress.formats.parsers.base import BoundedCounter, OutputParser, PatternOutputParser
from loomwork.compress.formats.parsers.stack_traces import is_library_frame

_PATTERN_PARSER = PatternOutputParser(
    (SUMMARY, r"(?:=+\ )?(?:\d+\ [a-z ]+,?\ |no\ tests\ ran\ )+?in\ [\d.]+\ ?s | !{3,}\  | TOTAL\ +\d"),
    (NAME, r"(?:\[gw\d+\]\ \[\ *\d+%\]\ )?(?:SUB)?(?:FAILED|ERROR)\b | \S+::.*\ (?:FAILED|ERROR)\b"),
    (CONTEXT, r"SKIPPED\ \[\d+\]\ "),  # Printed only with -rs, so the reasons were requested.
    (
        NOISE,
        r"""(?:\S+::.*\ |\[gw\d+\]\ \[\ *\d+%\]\ )?(?:PASSED|SKIPPED|XFAIL|SUBPASS\w*)
            (?:$|\ +[\[(]|\ \S+::|[(\[])
        | \S+\.py::\S+\ ?$ | (?:\S+\.\w+\ )?[.sxu,]++\ *(?:\[[\ \d%/]+\])?$
        | (?:platform\ \w+\ --|cachedir:|rootdir:|configfile:|plugins:|testpaths:)
        | (?:hypothesis\ profile|--\ Docs:)
        | \S+\.py(?:\ +\d+){2,4}\ +100%\ *$ | -{20,}$""",
    ),
)
_match_banner = re.compile(r"=+ (.+) =+$").match
_is_heading = re.compile(r"_+ (?!_ ).*[^ _]_* _+$").match
_is_progress = re.compile(r"(?:\S+\.\w+ )?[.sxXFEu,]++ *(?:\[[ \d%/]+\])?$").match
_is_location = re.compile(r"(?:\S+|<[\w .]+>):\d+:(?: in \S+| \w*)?$").match
_is_variable = re.compile(r"[\w@]+ += ").match
_is_hint = re.compile(r"E\s*(?:$|\? |[\^~]+$|Use -v|Full diff:)").match
_is_diff_line = re.compile(r"E\s+[-+] ").match
_match_uncovered_lines = re.compile(r"\S+\.py(?: +\d+){2,4} +[\d.]+% +[^,]+(,.*)").match
_search_warning = re.compile(r"\w*Warning: .*").search
_MAX_ERROR_LINES = 30
_MAX_DIFF_LINES = 60


class PytestOutputParser(OutputParser):
    def __init__(self) -> None:
        self._section = ""
        self._occurrence_counts = BoundedCounter()

    def assign_ranks(self, lines: list[str], ranks: bytearray) -> bool:
        section_starts = [
            index
            for index, line in enumerate(lines)
            if line[:1] in "=_" and (_match_banner(line) or _is_heading(line))
        ]
        for start, end in zip([-1, *section_starts], [*section_starts, len(lines)], strict=True):
            body = range(start + 1, end)
            if start >= 0 and (banner := _match_banner(lines[start])):
                self._section = banner[1]
                if banner[1].startswith(("test session", "warnings summary", "short test", "FAILURES")):
                    ranks[start] = NOISE
            elif start >= 0 and self._section in ("FAILURES", "ERRORS"):
                ranks[start] = NAME
            if self._section in ("FAILURES", "ERRORS"):
                if start < 0 or not banner:  # With --tb=line, failures have no headings and quote no code.
                    self._rank_failure(body, lines, ranks)
            elif self._section.startswith("warnings summary"):
                self._rank_warnings(body, lines, ranks)
        _PATTERN_PARSER.assign_ranks(lines, ranks)
        _drop_summary_duplicates(lines, ranks)
        return True

    def find_omittable_spans(self, line: str) -> list[tuple[int, int]]:
        return [match.span(1)] if (match := _match_uncovered_lines(line)) and len(match[1]) > 60 else []

    def _rank_failure(self, body: range, lines: list[str], ranks: bytearray) -> None:
        end = next(
            (index for index in body if lines[index].startswith("---") and " Captured " in lines[index]),
            body.stop,
        )
        traceback_indexes = range(body.start, end)
        error_indexes = [
            index for index in traceback_indexes if lines[index].startswith("E ") or lines[index] == "E"
        ]
        if not error_indexes:
            return  # A doctest, or another style of traceback.
        location_indexes = [index for index in traceback_indexes if _is_location(lines[index])]
        project_locations = [index for index in location_indexes if not is_library_frame(lines[index])]
        # One broken import or fixture fails many tests with the same message and location.
        is_repeat = (
            self._occurrence_counts.increment_count(
                tuple(lines[index] for index in (*location_indexes[-1:], *error_indexes))
            )
            > 1
        )
        if is_repeat:
            project_locations = [
                index
                for index in project_locations
                if self._occurrence_counts.increment_count(lines[index]) == 1
            ]
        for index in traceback_indexes:
            line = lines[index]
            if line.startswith(">"):
                ranks[index] = DETAIL if is_repeat else CONTEXT
            elif _is_variable(line):
                ranks[index] = NOISE if is_repeat or " at 0x" in line or line.startswith("self ") else DETAIL
            elif line.startswith(("    ", "_ _ ")) and index < max(error_indexes[-1], *location_indexes, 0):
                ranks[index] = DETAIL if index - 1 in project_locations[-1:] and not is_repeat else NOISE
        for index in location_indexes:
            ranks[index] = NOISE
        for index in {*project_locations[:3], *project_locations[-8:], *location_indexes[-1:]}:
            ranks[index] = KEY
        consecutive_count = diff_line_count = 0
        exception_line_index = next(
            (index for index in reversed(error_indexes) if "Error" in lines[index]), error_indexes[0]
        )
        for index in error_indexes:
            consecutive_count = consecutive_count + 1 if lines[index - 1][:1] == "E" else 1
            is_minor = _is_hint(lines[index]) or (is_repeat and index != exception_line_index)
            is_difference = (
                _is_diff_line(lines[index]) and (diff_line_count := diff_line_count + 1) <= _MAX_DIFF_LINES
            )
            ranks[index] = (
                NOISE
                if is_minor
                else KEY
                if consecutive_count <= _MAX_ERROR_LINES or is_difference
                else DETAIL
            )

    def _rank_warnings(self, body: range, lines: list[str], ranks: bytearray) -> None:
        for index in body:
            line = lines[index]
            if line.startswith("-- Docs:"):
                self._section = ""
                return
            if warning := _search_warning(line):
                ranks[index] = CONTEXT if self._occurrence_counts.increment_count(warning[0]) == 1 else REPEAT
            elif line.startswith("  ") or ".py" in line:
                ranks[index] = NOISE


def _drop_summary_duplicates(lines: list[str], ranks: bytearray) -> None:
    """Omit progress lines only if a summary exists. After a crash, they are the only record of failures."""
    summarized_tests = {line.split(" ", 2)[1] for line in lines if line.startswith(("FAILED ", "ERROR "))}
    for index, line in enumerate(lines) if summarized_tests else ():
        if (ranks[index] == NAME and line.partition(" ")[0] in summarized_tests) or (
            ranks[index] == UNKNOWN and _is_progress(line)
        ):
            ranks[index] = NOISE
