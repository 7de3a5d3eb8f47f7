"""Reads the value from one run of a metric command, and decides whether that value can be trusted."""

import math
import re
from dataclasses import dataclass

from loomwork.graders.metrics.quantities import Quantity, iterate_quantities, mask_quantities
from loomwork.workers.base.text import strip_control_sequences

_MAX_LINE_LENGTH = 200
_MAX_FORMAT_COUNT = 100
_SHELL_FAILURE_EXIT_CODE = 126  # and above: not executable, not found, or ended by a signal
# In the summary of ruff, mypy, tsc, pyright and eslint, the last number counts files or available fixes.
_LINTER_SUMMARY = re.compile(
    r"""^(?P<line>
        Found\ (?P<count>\d+)\ errors?\b(?!\ \(\d+\ fixed).*
      | (?:\u2716\ )?(?P<total>\d+)\ (?:problems?\ \(|errors?,\ \d+\ warnings?,).*
      | All\ checks\ passed! | Success:\ no\ issues\ found\b.*
    )(?:\n(?:.*\bfix(?:able|es)\b.* | Errors\ +Files | \ +\d+\ +\S+:\d+ | ))*\Z""",
    re.MULTILINE | re.VERBOSE,
)
# These print nothing if there is no finding.
_SILENT_LINTER_COMMAND = re.compile(r"\b(?:ruff check|eslint|tsc)\b[^|;&>\n]*$")
_CRASH_LINE = re.compile(
    r"""^(?: Traceback\ \(most\ recent\ call\ last\) | (?:\w+\.)*\w*(?:Error|Exception):\ | panic:[ ]
      | thread\ '.*'.*\ panicked | Exception\ in\ thread | Segmentation\ fault | Killed$ | ruff\ failed
      | (?:[\w/-]+|\S+\.sh):\ .*:
        \ (?:(?:command\ )?not\ found|No\ such\ file\ or\ directory|Permission\ denied)$
      | \S*python[\d.]*:\ (?:No\ module\ named|can't\ open) | make(?:\[\d+\])?:\ \*\*\*\ No\ rule
      | Found\ .*errors\ prevented\ further\ checking
    ).*""",
    re.MULTILINE | re.VERBOSE,
)
_FAILURE_MESSAGE = re.compile(r"(?i)(?:error|fatal|usage):\s+(?![\d.,]+$)")
_DECIMAL_COMMA = re.compile(r"(?<![^\s:=])-?\d+,(?:\d{1,2}|\d{4,})(?![\d,.])\D*$")


class UnreadableValueError(Exception):
    """Its message completes a sentence whose subject is the metric command."""


@dataclass(frozen=True)
class MetricReading:
    """One run of a metric command. Worker nodes serialize it, so `quantity` is always finite."""

    exit_code: int | None
    quantity: Quantity | None = None
    problem: str = ""  # why there is no `quantity`
    line: str = ""  # the line of stdout that has the value
    line_formats: tuple[str, ...] = ()  # the last lines with numbers, from `mask_quantities`
    crash_line: str = ""  # the first line of either stream that reports a crash
    is_linter_summary: bool = False
    is_silent: bool = False  # it exited with 0, and stdout is empty
    output: str = ""  # an excerpt of both streams
    named_paths: tuple[str, ...] = ()  # the files that the output names, most frequent first


@dataclass(frozen=True)
class MetricProfile:
    """How the metric command behaves on the base. Its behaviour on any other tree is compared with that."""

    unit: str = ""
    is_noisy: bool = False
    is_linter: bool = False
    can_exit_nonzero: bool = False
    can_log_errors: bool = False


def parse_reading(command: str, exit_code: int | None, stdout: str, stderr: str) -> MetricReading:
    stdout, stderr = (strip_control_sequences(re.sub(r"\r\n?", "\n", text)) for text in (stdout, stderr))
    crash_match = _CRASH_LINE.search(stderr) or _CRASH_LINE.search(stdout)
    crash_line = crash_match[0][:_MAX_LINE_LENGTH] if crash_match else ""
    is_silent = exit_code == 0 and not stdout.strip()
    if is_silent and _SILENT_LINTER_COMMAND.search(command):
        return MetricReading(exit_code, Quantity(0), crash_line=crash_line, is_linter_summary=True)
    if summary := _LINTER_SUMMARY.search(stdout):
        count = Quantity(float(summary["count"] or summary["total"] or 0))
        return MetricReading(
            exit_code,
            count,
            line=summary["line"][:_MAX_LINE_LENGTH],
            crash_line=crash_line,
            is_linter_summary=True,
        )
    lines = _list_last_numeric_lines(stdout)
    if not lines:
        return MetricReading(
            exit_code, problem="printed no number on stdout", crash_line=crash_line, is_silent=is_silent
        )
    line, quantity = lines[-1][-_MAX_LINE_LENGTH:], list(iterate_quantities(lines[-1]))[-1]
    if not math.isfinite(quantity.number):
        return MetricReading(exit_code, problem=f"printed a value that is not finite: {line!r}")
    if _DECIMAL_COMMA.search(line):
        return MetricReading(exit_code, problem=f"printed a number with an ambiguous comma: {line!r}")
    line_formats = tuple(mask_quantities(line)[-_MAX_LINE_LENGTH:] for line in lines)
    return MetricReading(exit_code, quantity, "", line, line_formats, crash_line)


def _list_last_numeric_lines(text: str) -> list[str]:
    lines: list[str] = []
    for line in reversed(text.splitlines()):
        if len(lines) == _MAX_FORMAT_COUNT:
            break
        if next(iterate_quantities(line), None):
            lines.append(line.strip())
    return lines[::-1]


def create_profile(command: str, base_reading: MetricReading) -> MetricProfile:
    # A pipeline hides the exit code of every step but the last.
    is_exit_code_reliable = not re.search(r"(?<!\|)\|(?!\|)", command)
    return MetricProfile(
        unit=base_reading.quantity.unit if base_reading.quantity else "",
        is_linter=base_reading.is_linter_summary,
        can_exit_nonzero=base_reading.exit_code != 0 and not _is_zero_match_count(base_reading),
        can_log_errors=bool(base_reading.crash_line)
        and base_reading.exit_code == 0
        and is_exit_code_reliable,
    )


def read_value(reading: MetricReading, profile: MetricProfile) -> float:
    """Return the value in `profile.unit`, or raise `UnreadableValueError`."""
    exit_code, quantity = reading.exit_code, reading.quantity
    if exit_code is None:
        raise UnreadableValueError(reading.problem)
    if reading.crash_line and (exit_code or not profile.can_log_errors):
        raise UnreadableValueError(f"failed with {reading.crash_line!r}")
    if exit_code and not (
        0 < exit_code < _SHELL_FAILURE_EXIT_CODE and _is_failure_expected(reading, profile)
    ):
        raise UnreadableValueError(f"exited with {exit_code}")
    if reading.is_silent and profile.is_linter:
        return 0.0
    if not quantity:
        raise UnreadableValueError(reading.problem)
    if reading.is_linter_summary and profile.unit:
        raise UnreadableValueError(f"printed a linter's summary, and the base's value is in {profile.unit}")
    if (value := quantity.convert_to(profile.unit)) is None:
        raise UnreadableValueError(f"printed a value in {quantity.unit}, and the base's is in {profile.unit}")
    return value


def find_value(reading: MetricReading, profile: MetricProfile) -> float | None:
    try:
        return read_value(reading, profile)
    except UnreadableValueError:
        return None


def _is_failure_expected(reading: MetricReading, profile: MetricProfile) -> bool:
    """Return whether the nonzero exit code only reports what was counted."""
    if reading.is_linter_summary or _is_zero_match_count(reading):
        return True
    if profile.is_linter:  # it stopped before its summary, so the last number may be a line number
        return False
    return profile.can_exit_nonzero and bool(reading.quantity) and not _FAILURE_MESSAGE.match(reading.line)


def _is_zero_match_count(reading: MetricReading) -> bool:
    """`grep -c` exits with 1 if it prints 0."""
    return reading.exit_code == 1 and reading.line == "0"


def has_extra_number(reading: MetricReading, parent_reading: MetricReading) -> bool:
    """Return whether another number was printed after the line that has the value in `parent_reading`."""
    if (
        not parent_reading.line_formats
        or (value_format := parent_reading.line_formats[-1]) not in reading.line_formats
    ):
        return False
    expected_count = parent_reading.line_formats.count(value_format)
    # A list of samples may have any length.
    is_repeated = expected_count == 1 and reading.line_formats.count(value_format) > 1
    return is_repeated or reading.line_formats[-1] != value_format
