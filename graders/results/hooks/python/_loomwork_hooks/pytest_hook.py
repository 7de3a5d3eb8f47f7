"""A pytest plugin that reports the outermost run. With xdist, the controller receives every report.

PYTEST_DONT_REWRITE: a second pytest.main() would warn that this module is already imported.
"""

from __future__ import annotations

import os
import traceback
from typing import TYPE_CHECKING, Any

import pytest

from .run import FILE_PLACEHOLDER, RunEventWriter
from .selection import HookSelection, read_selection

if TYPE_CHECKING:
    from collections.abc import Generator, Sequence

CONTINUE_OPTIONS = ["--maxfail=0", "--continue-on-collection-errors"]
INFORMATIONAL_OPTIONS = (
    "--collect-only",
    "--help",
    "--version",
    "--markers",
    "--fixtures",
    "--fixtures-per-test",
    "--setup-plan",
)
EXIT_INTERRUPTED, EXIT_INTERNAL_ERROR, EXIT_NO_TESTS = 2, 3, 5


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: Any, args: list[str]) -> Generator[None, Any]:
    if not RunEventWriter.is_enabled():
        yield
        return
    fallback_option = f"--junitxml={os.environ['LOOMWORK_REPORT_DIR']}/"
    args[:] = add_options(
        [option for option in args if not option.startswith(fallback_option)], CONTINUE_OPTIONS
    )
    selection = read_selection()
    if selection:
        early_config.pluginmanager.register(PytestSelector(selection))
        if hasattr(early_config.known_args_namespace, "numprocesses"):  # xdist's workers have no hooks
            args[:] = add_options(args, ["--numprocesses=0"])
    # xdist starts its workers with invocation_params.args.
    invocation = early_config.invocation_params
    early_config.invocation_params = type(invocation)(
        args=tuple(add_options(invocation.args, CONTINUE_OPTIONS)),
        plugins=invocation.plugins,
        dir=invocation.dir,
    )
    event_writer = RunEventWriter("pytest")
    reporter = PytestReporter(event_writer)
    early_config.pluginmanager.register(reporter)
    early_config.add_cleanup(lambda: event_writer.close(is_complete=reporter.is_complete()))
    outcome = yield
    error = outcome.excinfo[1] if outcome.excinfo else None
    conftest_path = find_failed_conftest(error)
    if conftest_path:
        event_writer.write_event("load_error", conftest_path, FILE_PLACEHOLDER)
    # If pytest stops before pytest_cmdline_main without another error, the cause is a usage error.
    reporter.has_finished = error is None or bool(conftest_path) or isinstance(error, pytest.UsageError)


def add_options(arguments: Sequence[str], options: Sequence[str]) -> list[str]:
    index = arguments.index("--") if "--" in arguments else len(arguments)
    return [*arguments[:index], *options, *arguments[index:]]


def find_failed_conftest(error: BaseException | None) -> str | None:
    """Return the path of the conftest.py whose import raised the exception that pytest wrapped in `error`."""
    cause = error.__cause__ if isinstance(error, Exception) else None
    if cause is None:
        return None
    paths = [frame.filename for frame in traceback.extract_tb(cause.__traceback__)]
    if isinstance(cause, SyntaxError) and cause.filename:
        paths.append(cause.filename)
    return next((path for path in paths if os.path.basename(path) == "conftest.py"), None)


def is_inverted_by_xfail(report: Any) -> bool:
    """Whether xfail turned a failure into a skip, or strict xfail turned a pass into a failure."""
    if report.failed:
        return isinstance(report.longrepr, str) and report.longrepr.startswith("[XPASS(strict)]")
    return report.skipped and hasattr(report, "wasxfail") and "xfail" in report.keywords


class PytestSelector:
    def __init__(self, selection: HookSelection) -> None:
        self.selection = selection

    if hasattr(pytest, "version_tuple"):  # pytest 7 added `collection_path`

        def pytest_ignore_collect(self, collection_path: Any) -> bool | None:
            is_required = collection_path.name == "__init__.py" or self.selection.includes_path(
                collection_path
            )
            return None if is_required else True

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config: Any, items: list[Any]) -> None:
        root_directory = str(getattr(config, "rootpath", None) or config.rootdir)
        locations = [locate_node(root_directory, item.nodeid) for item in items]
        selected_locations = self.selection.filter_tests(locations)
        items[:] = [item for item, location in zip(items, locations) if location in selected_locations]

    def pytest_sessionfinish(self, session: Any, exitstatus: int) -> None:
        if exitstatus == EXIT_NO_TESTS:  # a later step of the command may contain the selected tests
            session.exitstatus = 0


def locate_node(root_directory: str, node_id: str) -> tuple[str, str]:
    """Return the absolute path in `node_id`, and the rest of `node_id`."""
    file, separator, test_name = node_id.partition("::")
    return os.path.normpath(os.path.join(root_directory, file)), separator + test_name


class PytestReporter:
    def __init__(self, event_writer: RunEventWriter) -> None:
        self.event_writer = event_writer
        self.root_directory = ""
        self.has_finished = False
        self.is_interrupted = False
        self.pending_ids: set[str] = set()
        self.subtest_outcomes_by_id: dict[str, set[str]] = {}

    def is_complete(self) -> bool:
        return self.has_finished and not self.is_interrupted and not self.pending_ids

    def write_event(self, kind: str, node_id: str) -> None:
        path, name = locate_node(self.root_directory, node_id)
        self.event_writer.write_event(kind, path, FILE_PLACEHOLDER + name)
        self.pending_ids.discard(node_id)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: Any) -> Generator[None, Any]:
        self.has_finished = False
        self.root_directory = str(getattr(config, "rootpath", None) or config.rootdir)
        if any(config.getoption(option, False) for option in INFORMATIONAL_OPTIONS):
            self.event_writer.write_event("no_run")
        yield

    def pytest_sessionstart(self, session: Any) -> None:
        junit_path = session.config.getoption("--junitxml", None)
        if junit_path:
            self.event_writer.write_event("wrote", os.path.abspath(os.path.expandvars(junit_path)))

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self.write_event("load_error" if report.failed else "skipped", report.nodeid)

    def pytest_collection_finish(self, session: Any) -> None:
        self.pending_ids.update(item.nodeid for item in session.items)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        if not self.subtest_outcomes_by_id:  # a worker that starts late collects again
            self.pending_ids.update(ids)

    def pytest_runtest_logreport(self, report: Any) -> None:
        subtest_outcomes = self.subtest_outcomes_by_id.setdefault(report.nodeid, set())
        if report.when == "call" and is_inverted_by_xfail(report):
            self.write_event("expected_failure", report.nodeid)
        if report.failed:
            self.write_event("failed", report.nodeid)
        # pytest.SubtestReport, or SubTestReport of the pytest-subtests plugin before pytest 9.
        elif type(report).__name__.lower() == "subtestreport":
            subtest_outcomes.add(report.outcome)
        elif report.skipped or hasattr(report, "wasxfail"):
            self.write_event("skipped", report.nodeid)
        elif report.passed and report.when == "call":
            self.write_event("skipped" if subtest_outcomes == {"skipped"} else "passed", report.nodeid)

    def pytest_keyboard_interrupt(self) -> None:
        """Also called for pytest.exit, with any return code."""
        self.is_interrupted = True

    def pytest_sessionfinish(self, exitstatus: int) -> None:
        self.has_finished = exitstatus not in (EXIT_INTERRUPTED, EXIT_INTERNAL_ERROR)
