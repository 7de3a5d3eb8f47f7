"""Output of compilers and linters. Messages and locations are retained; most quoted source is omitted."""

import re

from loomwork.compress.formats.base import CONTEXT, DETAIL, KEY, NOISE, REPEAT, SUMMARY, UNKNOWN
from loomwork.compress.formats.parsers.base import BoundedCounter, OutputParser, find_unranked_indexes

_match_diagnostic_line = re.compile(
    r"""(?x) (?P<python_warning> \S[^:]*+:\d+:\ (?=\w*Warning:) )
    | (?P<located> \s*+ (?:\[\w+\]\ |[ew]:\ )? (?:[A-Z]:)? (?![\d.]+:)[^\s:("]*[./][\w+-]++
        (?:\ [^\s:(]++){0,3}
        (?: :\d+(?::\d+)?(?::|\ -)\s | \(\d+(?:,\d+)*\)\ ?:\ | :\[\d+,\d+\]\ ) )
    | (?P<row> \s++\d+:\d+\s++(?=error|warning) )
    | (?P<arrow> \s*+(?:-->|┌─)\ \S.*:\d+ )
    | (?P<gutter> (?:\ *+(?:\d++|\.\.\.|\+\+\+))?\ ++[|│](?:\ |$|[_+]) | \d++\ *+[-+~](?:\ |$) | \.\.\.$ )
    | (?P<removed> \ ++-(?:\ |$) )
    | (?P<carets> \s*+[~^][~^ ]*+$ )
    | (?P<annotation> \s++(?:=\ (?:note|help):|:::\ ) | (?:help|note):\  )
    | (?P<scope> \S++:\ (?:In\ (?:\w+\ ){0,2}(?:function|constructor|instantiation|substitution)|At\ top)
        | In\ file\ included\ from\ | \s++from\ \S+:\d+[,:]$ )
    | (?P<total> Found\ \d+\ | \d+\ (?:errors?|warnings?)\b | ✖\ \d+\ problem
    | error:\ (?:could\ not\ compile|aborting)
        | Success:\ no\ issues | All\ checks\ passed )"""
).match
_is_label = re.compile(r"[^|]*\|[ |_-]*+\^[\^~]*+ +\S").match
_is_secondary_span = re.compile(r" +\|[ |_]*+-++ +[\w`]").match
_is_addition = re.compile(r" *\d+ +\+ ").match
_is_system_header = re.compile(
    r"(?:In file included from |\s+from )?/(?:usr|opt|Library|Applications)/(?!src/)\S*(?:include|Headers)/"
).match
_is_note = re.compile(r"\s*(?:note:|(?:recursively )?required (?:from|by|for) )").match
_MAX_NOTES = 3


class DiagnosticsOutputParser(OutputParser):
    def __init__(self) -> None:
        self._occurrence_counts = BoundedCounter()

    def assign_ranks(self, lines: list[str], ranks: bytearray) -> bool:
        warning_locations: list[tuple[str, range]] = []
        has_errors = SUMMARY in ranks  # Repeated warnings are also omitted from a test run.
        has_match = False
        is_error, primary_message, note_count, previous_index = False, "", 0, -1
        for index in find_unranked_indexes(ranks):
            if ranks[index] != UNKNOWN or not (match := _match_diagnostic_line(line := lines[index])):
                continue
            kind, message = match.lastgroup, line[match.end() :]
            # Tables contain bars too, so a source snippet must closely follow a message.
            is_attached = previous_index >= 0 and index - previous_index <= 4
            if kind == "python_warning":
                ranks[index] = CONTEXT if self._occurrence_counts.increment_count(message) == 1 else REPEAT
                if (
                    index + 1 < len(lines)
                    and lines[index + 1].startswith("  ")
                    and ranks[index + 1] == UNKNOWN
                ):
                    ranks[index + 1] = NOISE
            elif kind == "located" and _is_note(message):
                note_count += 1
                is_repeat = (
                    self._occurrence_counts.increment_count(message) > 1 and "evealed type" not in message
                )
                is_over_note_limit = note_count > _MAX_NOTES and "error:" not in message
                is_minor = _is_system_header(line) or (is_repeat and "from here" not in message)
                is_error = is_error and not is_minor
                ranks[index] = (
                    NOISE if is_minor else DETAIL if is_over_note_limit and "candidate" in line else CONTEXT
                )
            elif kind in ("located", "row", "arrow"):
                message_index = index - (kind == "arrow" and index > 0)
                message = lines[message_index] if kind == "arrow" else message
                if kind == "arrow" and message.startswith(("note:", "help:")):
                    ranks[index] = ranks[message_index] = DETAIL if "/rustc/" not in line else NOISE
                    is_error = False
                else:
                    is_error, note_count, has_match = not message.lower().startswith("warning"), 0, True
                    has_errors, primary_message = has_errors or is_error, message
                    ranks[message_index] = ranks[index] = KEY
                    if not is_error:
                        warning_locations.append((" ".join(message.split()), range(message_index, index + 1)))
                if kind == "row" and index and ranks[index - 1] == UNKNOWN:
                    ranks[index - 1] = KEY  # The file name.
            elif kind == "total":
                ranks[index] = SUMMARY
            elif kind == "scope":
                ranks[index] = NOISE if _is_system_header(line) else DETAIL
            elif not is_attached:
                continue
            elif kind == "gutter":
                _rank_source_snippet(index, lines, ranks, is_error=is_error)
            elif kind == "removed":
                if previous_index != index - 1 or ranks[previous_index] != NOISE:
                    continue
                ranks[index] = NOISE
            elif kind == "carets":
                ranks[index] = NOISE
                if ranks[index - 1] == UNKNOWN:
                    ranks[index - 1] = DETAIL if is_error else NOISE
            elif kind == "annotation":
                # A compiler's help suggests a fix, whereas a linter's only restates its rule.
                is_suggestion = "help:" in match[0] and primary_message.startswith("error")
                is_new_error_line = is_error and self._occurrence_counts.increment_count(line) == 1
                ranks[index] = NOISE if not is_new_error_line else CONTEXT if is_suggestion else DETAIL
            previous_index = index
        if has_errors:
            for message, indexes in warning_locations:
                if self._occurrence_counts.increment_count(message) > 1:
                    ranks[indexes[0]], ranks[indexes[-1]] = NOISE, REPEAT
        return has_match


def _rank_source_snippet(index: int, lines: list[str], ranks: bytearray, *, is_error: bool) -> None:
    line, ranks[index] = lines[index], NOISE
    if not is_error:
        return
    is_under_code = ranks[index - 1] == NOISE and lines[index - 1].lstrip()[:1].isdigit()
    if _is_secondary_span(line):  # A label such as "value moved here" needs the source line above it.
        ranks[index - is_under_code] = ranks[index] = CONTEXT
    elif (
        _is_addition(line)
        and index > 1
        and ranks[index - 2] == CONTEXT
        and lines[index - 2].startswith("help:")
    ):
        ranks[index] = CONTEXT
    elif "^" in line:
        ranks[index] = CONTEXT if _is_label(line) else NOISE
        if is_under_code:
            ranks[index - 1] = DETAIL
