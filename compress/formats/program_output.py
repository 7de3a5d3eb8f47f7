"""General program output: any mix of tests, diagnostics, installs, diffs, git history and logs."""

from collections.abc import Sequence
from importlib import import_module

from loomwork.compress.formats.base import CONTEXT, SUMMARY, UNKNOWN, OutputFormat
from loomwork.compress.formats.parsers.base import OutputParser
from loomwork.compress.text.named_tuple import NamedTuple


class _ParserRegistration(NamedTuple):
    format_name: str
    parser_path: str
    signatures: tuple[str, ...] = ("",)
    """The parser is loaded when a block contains any of these, and remains active for later blocks."""


# In order of precedence: later parsers rank the lines that earlier ones leave UNKNOWN.
_PARSERS = (
    _ParserRegistration("history", "diffs.GitLogOutputParser", ("\nAuthor: ",)),
    _ParserRegistration("diff", "diffs.DiffOutputParser", ("\n+++ ",)),
    _ParserRegistration(
        "tests",
        "pytest_output.PytestOutputParser",
        (
            "= test session starts =",
            "= FAILURES =",
            "= ERRORS =",
            "= short test summary",
            " [100%]\n",
            " PASSED  ",
        ),
    ),
    _ParserRegistration(
        "text",
        "stack_traces.StackTraceParser",
        ('File "', 'File \\"', "\\tat ", "  at ", "\tat ", " \u276f ", ".go:", "(node:"),
    ),
    _ParserRegistration("tests", "test_runners.UnittestOutputParser", ("-\nRan ", ") ... ok\n")),
    _ParserRegistration(
        "tests", "test_runners.TapOutputParser", ("TAP version ", "\nok 1 ", "\nnot ok ", "# Subtest: ")
    ),
    _ParserRegistration("tests", "test_runners.GoTestOutputParser", ("=== RUN ", "--- FAIL: ", "\nok  \t")),
    _ParserRegistration(
        "tests",
        "test_runners.JavaScriptTestOutputParser",
        (
            "\nTests: ",
            " Test Files ",
            "\u2139 tests ",
            " passing (",
            " passed (",
            "\n RUN  v",
            "\nPASS ",
            "\nFAIL ",
            "\n PASS ",
        ),
    ),
    _ParserRegistration(
        "tests",
        "test_runners.NativeTestOutputParser",
        (
            "\ntest result: ",
            " ... ok\ntest ",
            "[ RUN      ]",
            " Test  ",
            "Test project ",
            "Tests run: ",
            " PASS [",
            "> Task ",
        ),
    ),
    _ParserRegistration("diagnostics", "diagnostics.DiagnosticsOutputParser"),
    _ParserRegistration(
        "install",
        "build_output.BuildOutputParser",
        (
            "Collecting ",
            "Requirement already",
            "\nnpm ",
            "Progress: ",
            "Unpacking ",
            "go: downloading",
            " Compiling ",
            " Checking ",
            "[INFO] --",
            "] Building ",
            ": Entering dir",
            "> Task ",
            "\n-- Detecting",
            ": Pulling fs",
            " DONE ",
        ),
    ),
    _ParserRegistration("log", "logs.LogOutputParser"),
)
_MAX_PARSED_LINE_LENGTH = 2_000


class ProgramOutputFormat(OutputFormat):
    """Omits only lines that a parser recognizes as noise, so an unknown tool's output loses only repeats."""

    name = "text"
    ranks_result_lines = True
    detail_budget = 400

    def __init__(self) -> None:
        self._parsers_by_registration: dict[_ParserRegistration, OutputParser] = {}

    def rank_lines(self, lines: list[str]) -> bytearray:
        text = "\n".join(["", *lines, ""])
        ranks = bytearray([UNKNOWN]) * len(lines)
        # Match only a prefix of each long line, which bounds regex backtracking.
        line_prefixes = [line[:_MAX_PARSED_LINE_LENGTH] for line in lines]
        for registration in _PARSERS:
            if registration not in self._parsers_by_registration and any(
                signature in text for signature in registration.signatures
            ):
                module, _, name = registration.parser_path.partition(".")
                self._parsers_by_registration[registration] = getattr(
                    import_module(f"{__package__}.parsers.{module}"), name
                )()
            parser = self._parsers_by_registration.get(registration)
            if (
                parser
                and parser.assign_ranks(lines if registration is _PARSERS[-1] else line_prefixes, ranks)
                and self.name == "text"
            ):
                self.name = registration.format_name
        # The last line is the result or, after a crash, the point of failure.
        last_index = next((index for index in reversed(range(len(lines))) if lines[index].strip()), None)
        if last_index is not None and self.name not in ("diff", "history"):
            ranks[last_index] = SUMMARY if ranks[last_index] >= CONTEXT else CONTEXT
        return ranks

    def find_omittable_spans(self, line: str) -> Sequence[tuple[int, int]]:
        return next(
            filter(
                None, (parser.find_omittable_spans(line) for parser in self._parsers_by_registration.values())
            ),
            (),
        )
