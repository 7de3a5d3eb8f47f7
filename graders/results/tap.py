"""Parses Test Anything Protocol (TAP) output from a log that may also contain other text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from loomwork.graders.results.report import CaseOutcome
from loomwork.graders.results.report_builder import CheckReportBuilder
from loomwork.workers.base.text import ANSI_CSI_PATTERN

PROVE_DIRECTORY = "prove"
MAX_DEPTH = 32

# Matches each relevant line. The leading newline lets the regex engine skip other lines quickly.
LINE_PATTERN = (
    rb"\n(?=[ onB1T#-]|\S++ \.\.)(?:(?P<indent>(?:    ){0,%d})(?:"
    rb"(?P<point>(?P<not>not )?ok(?: +(?P<number>\d{1,9}))?(?P<text> [^\n]*)?)"
    rb"|(?P<plan>1\.\.(?P<count>\d{1,9}) *(?:#[^\n]*)?)"
    rb"|(?P<bail>Bail out![^\n]*)"
    rb"|(?P<yaml>  ---(?:\n(?P=indent)  (?!\.\.\.\n)[^\n]*+|\n(?=\n))*+))"
    rb"|(?P<version>TAP version \d+)"
    rb"|(?P<node_summary># duration_ms [\d.]+)"
    rb"|(?P<mocha_summary># tests \d+\n# pass \d+\n# fail \d+)"
    rb"|(?P<prove_header>\S++ \.\.+ )"
    # pytest and cargo replay the output of a failed test, which may be the TAP of a nested run.
    rb"|(?P<replay>(?:-+ Captured \w+ \w+ -+|---- \S++ stdout ----)"
    rb"(?:\n(?!=+ |_+ |failures:|successes:|\d+ (?:failed|passed))[^\n]*+)*+)"
    rb")(?=\n|\Z)"
) % MAX_DEPTH


@dataclass
class TapStream:
    """The output of one program."""

    has_version: bool = False
    planned_count: int | None = None
    has_trailing_plan: bool = False
    point_count: int = 0
    is_numbered: bool = False
    has_bailed_out: bool = False
    # The runners whose output format this stream matches.
    matching_runners: set[str] = field(default_factory=set)
    # Subtests precede their parent's test point, and are buffered until it is read.
    results_by_depth: dict[int, list[tuple[str, CaseOutcome]]] = field(default_factory=dict)

    def add_point(self, line: re.Match[bytes]) -> None:
        depth = len(line["indent"]) // 4
        text = (line["text"] or b"").decode(errors="replace")
        if "# time=" in text:
            self.matching_runners.add("vitest")
        if re.search(r"(?i)(?<!\\)#\s*(skip|todo)", text):
            outcome = CaseOutcome.SKIPPED
        else:
            outcome = CaseOutcome.FAILED if line["not"] else CaseOutcome.PASSED
        self.point_count += depth == 0
        self.is_numbered |= line["number"] is not None
        siblings = self.results_by_depth.setdefault(depth, [])
        name = _parse_description(text) or (line["number"] or b"%d" % (len(siblings) + 1)).decode()
        siblings += [
            (f"{name} > {child}", child_outcome)
            for child, child_outcome in self.results_by_depth.pop(depth + 1, [])
        ]
        siblings.append((name, outcome))

    def record_results(self, builder: CheckReportBuilder, file: str | None = None) -> None:
        builder.runners.add("tap")
        builder.is_incomplete |= self.has_bailed_out or self.planned_count != self.point_count
        worktree_file = file if file and (builder.worktree / file).is_file() else None
        for name, outcome in self.results_by_depth.get(0, []):
            builder.add_outcome(f"{file} > {name}" if file else name, outcome, worktree_file)


def read_log(log_path: Path, builder: CheckReportBuilder) -> None:
    output = log_path.read_bytes()
    if b"1.." not in output and b"TAP version" not in output:
        return
    for stream in _parse_streams(output):
        # Without a plan or a version, a line such as "ok 3 files" is ordinary script output.
        if (
            stream.has_version or stream.planned_count is not None
        ) and not stream.matching_runners & builder.runners:
            stream.record_results(builder)


def read_prove_output(report_directory: Path, builder: CheckReportBuilder) -> None:
    """Record the TAP that Perl's harness dumps for each script, under the script's path."""
    dump_directory = report_directory / PROVE_DIRECTORY
    for path in sorted(dump_directory.rglob("*")):
        if path.is_file():
            builder.runners.add("prove")
            script = str(path.relative_to(dump_directory))
            script = builder.get_relative_path("/" + script) or script
            for stream in _parse_streams(path.read_bytes()):
                if stream.point_count or stream.planned_count is not None:
                    stream.record_results(builder, script)
                else:
                    builder.add_load_error(script, script if (builder.worktree / script).is_file() else None)


def _parse_description(text: str) -> str:
    text = re.split(r"(?<!\\)#(?:\s|(?i:skip|todo)|time=)", text, maxsplit=1)[0].strip()
    text = re.sub(r" (?:in \d+ ?m?s(?:ec)?|\([\d.]+ ?m?s\))$", "", text.removeprefix("-").lstrip())
    return re.sub(r"\\([\\#])", r"\1", text)


def _parse_streams(output: bytes) -> Iterator[TapStream]:
    output = re.sub(ANSI_CSI_PATTERN.encode(), b"", output).replace(b"\r\n", b"\n")
    stream = TapStream()
    for line_match in re.finditer(LINE_PATTERN, b"\n" + output + b"\n"):
        if _is_new_stream(stream, line_match):
            yield stream
            stream = TapStream()
        match line_match.lastgroup:
            case "point":
                stream.add_point(line_match)
            case "plan" if not line_match["indent"]:
                stream.planned_count, stream.has_trailing_plan = (
                    int(line_match["count"]),
                    stream.point_count > 0,
                )
            case "bail":
                stream.has_bailed_out = True
            case "version":
                stream.has_version = True
            case "node_summary":
                stream.matching_runners.add("node:test")
            case "mocha_summary":
                stream.matching_runners.add("mocha")
            case "yaml" if b" duration_ms: " in line_match["yaml"]:
                stream.matching_runners.add("node:test")
            case "prove_header":
                stream.matching_runners.add("prove")
    yield stream


def _is_new_stream(stream: TapStream, line: re.Match[bytes]) -> bool:
    has_begun = stream.point_count > 0 or stream.planned_count is not None
    is_complete = stream.has_trailing_plan or stream.planned_count == stream.point_count
    match line.lastgroup:
        case "version":
            return has_begun or stream.has_version
        case "prove_header":
            return is_complete or not (stream.is_numbered or stream.planned_count is not None)
        case "plan" if not line["indent"]:
            # A bare "ok" from an earlier step is not the first point of this plan.
            is_script_output = (
                not stream.has_version and not stream.is_numbered and stream.point_count != int(line["count"])
            )
            return stream.planned_count is not None or (is_script_output and stream.point_count > 0)
        case "point":
            return is_complete or (not line["indent"] and line["number"] == b"1" and stream.point_count > 0)
    return False
