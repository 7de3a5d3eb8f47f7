"""Reports from TextTestRunner, which `python -m unittest`, scripts and Django all use.

unittest has no plugin interface, so this wraps documented methods of its loader, runner and result.
"""

from __future__ import annotations

import os
import sys
from functools import partial, wraps
from typing import TYPE_CHECKING, Any

from .run import FILE_PLACEHOLDER, RunEventWriter
from .selection import HookSelection, read_selection

if TYPE_CHECKING:
    from collections.abc import Iterator

LOADER_METHODS = ("discover", "loadTestsFromName", "loadTestsFromNames", "loadTestsFromModule")
OUTCOMES_BY_METHOD = {
    "addSuccess": "passed",
    "addFailure": "failed",
    "addError": "failed",
    "addUnexpectedSuccess": "failed",
    "addSkip": "skipped",
    "addExpectedFailure": "skipped",
}


def install_hook(unittest: Any) -> None:
    if not hasattr(unittest, "TextTestRunner"):  # a project module with the same name
        return
    for name in LOADER_METHODS:
        setattr(unittest.TestLoader, name, wrap_loader_method(getattr(unittest.TestLoader, name)))
    run_tests = unittest.TextTestRunner.run

    @wraps(run_tests)
    def run_and_report(runner: Any, test: Any) -> Any:
        if not RunEventWriter.is_enabled():
            return run_tests(runner, test)
        selection, loader_module = read_selection(), unittest.TestLoader.__module__
        if selection and type(test) is unittest.TestSuite:
            test = unittest.TestSuite(filter_suite(test, selection, loader_module))
            if not test.countTestCases():
                # An empty suite exits with 5, but a later step of the command may contain the selected tests.
                return run_tests(runner, unittest.FunctionTestCase(lambda: None))
        event_writer = RunEventWriter("unittest")
        suite = ReportingSuite(event_writer, test, loader_module)
        has_returned = False
        try:
            result = run_tests(runner, suite)
            has_returned = True
            return result
        finally:
            event_writer.close(is_complete=has_returned and not suite.pending_ids)

    unittest.TextTestRunner.run = run_and_report


def wrap_loader_method(load_tests: Any) -> Any:
    """Record loading as a separate run, to detect an exit while test modules are imported."""

    @wraps(load_tests)
    def load_and_report(*args: Any, **kwargs: Any) -> Any:
        if not RunEventWriter.is_enabled():
            return load_tests(*args, **kwargs)
        event_writer = RunEventWriter("unittest")
        has_raised = False
        try:
            suite = load_tests(*args, **kwargs)
            event_writer.write_event("no_run")
            return suite
        except Exception as error:
            has_raised = True
            if "Start directory is not importable" not in str(error):  # the tests do not exist yet
                event_writer.write_event("load_error", None, "unittest: loading tests")
            raise
        finally:
            event_writer.close(is_complete=has_raised)

    return load_and_report


class ReportingSuite:
    """A proxy for `suite` that subscribes to the result object before the first test runs."""

    def __init__(self, event_writer: RunEventWriter, suite: Any, loader_module: str) -> None:
        self.event_writer = event_writer
        self.suite = suite
        self.loader_module = loader_module
        self.locations_by_id: dict[str, tuple[str | None, str]] = {}
        # Test ids by class and by module: the tests that a failing class or module fixture affects.
        self.ids_by_scope: dict[str, list[str]] = {}
        for test in iterate_tests(suite):
            self.locations_by_id[test.id()] = locate_test(test)
            module = type(test).__module__
            for scope in (module, f"{module}.{type(test).__qualname__}"):
                self.ids_by_scope.setdefault(scope, []).append(test.id())
        self.pending_ids = set(self.locations_by_id)
        self.current_test: Any = None
        self.subtest_outcomes: set[str] = set()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.suite, name)

    def __call__(self, result: Any) -> Any:
        def add_listener(method_name: str, listener: Any) -> None:
            method = getattr(result, method_name)

            def notify_and_call(test: Any, *args: Any, **kwargs: Any) -> Any:
                listener(test, *args)
                return method(test, *args, **kwargs)

            setattr(result, method_name, notify_and_call)

        result.failfast = False
        for method_name, outcome in OUTCOMES_BY_METHOD.items():
            add_listener(method_name, partial(self.record_outcome, outcome))
        for method_name in ("addExpectedFailure", "addUnexpectedSuccess"):
            add_listener(method_name, partial(self.record_outcome, "expected_failure"))
        add_listener("addSubTest", self.record_subtest)
        add_listener("startTest", self.start_test)
        add_listener("stopTest", self.stop_test)
        return self.suite(result)

    def start_test(self, test: Any) -> None:
        self.current_test = test
        self.subtest_outcomes = set()
        self.locations_by_id.setdefault(test.id(), locate_test(test))

    def stop_test(self, test: Any) -> None:
        # unittest reports no outcome for a test with a skipped subtest.
        if "skipped" in self.subtest_outcomes:
            self.write_event("passed" if "passed" in self.subtest_outcomes else "skipped", test.id())
        self.current_test = None
        self.subtest_outcomes = set()

    def record_outcome(self, outcome: str, test: Any, *_: Any) -> None:
        test_id = test.id()
        if outcome == "failed" and type(test).__module__ == self.loader_module:
            module = get_unloaded_module(test)
            path = find_module_file(module)
            self.event_writer.write_event("load_error", path, FILE_PLACEHOLDER if path else module)
            self.pending_ids.discard(test_id)
        elif test_id in self.locations_by_id:
            self.write_event(outcome, test_id)
        elif self.current_test is None:  # a fixture, identified as "setUpClass (module.Class)"
            affected_ids = self.ids_by_scope.get(test_id.partition("(")[2].rstrip(")"), [])
            for affected_id in affected_ids:
                self.write_event(outcome, affected_id)
            if outcome == "failed" and not affected_ids:
                self.event_writer.write_event("load_error", None, test_id)
        elif outcome == "skipped":  # a subtest
            self.subtest_outcomes.add(outcome)
        else:
            self.write_event(outcome, self.current_test.id())

    def record_subtest(self, test: Any, _subtest: Any, error: Any = None) -> None:
        if error is None:
            self.subtest_outcomes.add("passed")
        else:
            self.record_outcome("failed", test)

    def write_event(self, kind: str, test_id: str) -> None:
        self.event_writer.write_event(kind, *self.locations_by_id[test_id])
        self.pending_ids.discard(test_id)


def iterate_tests(suite: Any) -> Iterator[Any]:
    if hasattr(suite, "id"):
        yield suite
    elif hasattr(suite, "__iter__"):
        for test in suite:
            yield from iterate_tests(test)


def filter_suite(suite: Any, selection: HookSelection, loader_module: str) -> list[Any]:
    """Return the selected tests of `suite`, and the failed imports that may have hidden any of them."""
    tests = list(iterate_tests(suite))
    locations = [(path or "", name.replace("{module}", "", 1)) for path, name in map(locate_test, tests)]
    selected_locations = selection.filter_tests([location for location in locations if location[0]])

    def is_selected_import(test: Any) -> bool:
        path = find_module_file(get_unloaded_module(test))
        return path is None or path.endswith("/__init__.py") or selection.includes_path(path)

    return [
        test
        for test, location in zip(tests, locations)
        if location in selected_locations
        or (type(test).__module__ == loader_module and is_selected_import(test))
    ]


def get_unloaded_module(test: Any) -> str:
    """Return the module for whose failed import the loader substituted the synthetic `test`."""
    return str(test.id()).partition(f".{type(test).__qualname__}.")[2]


def locate_test(test: Any) -> tuple[str | None, str]:
    """Return the file and name of `test`. The name uses the path, because `__main__` is ambiguous."""
    module, test_id = type(test).__module__, test.id()
    path = getattr(sys.modules.get(module), "__file__", None)
    if path and test_id.startswith(module + ".") and not module.startswith("unittest."):
        return os.path.abspath(path), "{module}" + test_id[len(module) :]
    return None, test_id


def find_module_file(module: str) -> str | None:
    for directory in sys.path:
        for suffix in (".py", "/__init__.py"):
            path = os.path.abspath(os.path.join(directory, *module.split("."))) + suffix
            if os.path.isfile(path):
                return path
    return None
