"""The guarantees that every JavaScript hook gives, on two versions of each runner."""

import json
from dataclasses import dataclass

import pytest

from loomwork.graders.results.report import CheckReport


@dataclass(frozen=True)
class Runner:
    versions: tuple[str, str]
    command: str
    bail_option: str = ""
    header: str = ""


RUNNERS = {
    "node": Runner(
        ("26", "25"),
        "node --test",
        header="const { describe, it, before: beforeAll } = require('node:test');",
    ),
    "jest": Runner(("30", "29"), "jest -i", "--bail"),
    "vitest": Runner(("5", "4"), "vitest run --globals", "--bail 1"),
    "mocha": Runner(("12", "11"), "mocha '*.test.js'", "--bail", "const beforeAll = before; it.todo = it;"),
    "playwright": Runner(
        ("1.66", "1.56"),
        "playwright test --workers=1",
        "-x",
        "const it = require('@playwright/test').test, { describe, beforeAll } = it;"
        "it.todo = (title) => it.fixme(title, () => {});",
    ),
    "bun": Runner(("1.5", "1.3"), "bun test", "--bail"),
}
SUITE = """
    it('fails', () => { throw new Error('deliberate'); });
    describe('group', () => {
      it('same', () => {});
      it.skip('skipped', () => {});
      it.todo('later');
    });
    describe('bad hook', () => {
      beforeAll(() => { throw new Error('in a hook'); });
      it('never runs', () => {});
    });
"""
OUTCOMES = {
    "web/a.test.js > fails": "failed",
    "web/a.test.js > group > same": "passed",
    "web/a.test.js > group > skipped": "skipped",
    "web/a.test.js > group > later": "skipped",
    "web/a.test.js > bad hook > never runs": "failed",
    "web/b.test.js > group > same": "passed",
}


def parametrize_runners(*names):
    versioned_names = [f"{name}-{version}" for name in names or RUNNERS for version in RUNNERS[name].versions]
    return pytest.mark.parametrize("runner_name", versioned_names)


@pytest.fixture
def runner(runner_name):
    return RUNNERS[runner_name.split("-")[0]]


@parametrize_runners()
def test_every_test_is_reported_once_despite_bail(verify_with, runner_name, runner):
    script = f"NODE_OPTIONS=--no-warnings {runner.command} {runner.bail_option}"
    files = {
        "web/package.json": json.dumps({"scripts": {"test": script}}),
        "web/a.test.js": runner.header + SUITE,
        "web/b.test.js": runner.header + "describe('group', () => { it('same', () => {}); });",
    }
    outcomes, load_errors = dict(OUTCOMES), set()
    if not runner_name.startswith(("mocha", "playwright")):  # these run no test after a load error
        files["web/broken.test.js"] = runner.header + "require('./missing');"
        load_errors.add("web/broken.test.js")
    if runner_name.startswith("bun"):  # bun does not name the tests that a failed hook prevented
        del outcomes["web/a.test.js > bad hook > never runs"]
        load_errors.add("web/a.test.js")

    result = verify_with(runner_name)("cd web && npm test", files)

    expected_files = {name: name.split(" > ")[0] for name in [*outcomes, *load_errors]}
    assert result.report == CheckReport(outcomes, expected_files, frozenset(load_errors)), result.output
    assert result.exit_code == (2 if runner_name.startswith("mocha") else 1)
    assert "deliberate" in result.output


@pytest.mark.parametrize(
    ("runner_name", "load_error"),
    [
        ("mocha-12", "mocha: a test file did not load"),
        ("mocha-11", "mocha: a test file did not load"),
        ("playwright-1.66", "a.test.js"),
        ("playwright-1.56", "a.test.js"),
    ],
)
def test_load_error_that_aborts_the_run_is_reported(verify_with, runner_name, runner, load_error):
    result = verify_with(runner_name)(runner.command, {"package.json": "{}", "a.test.js": "require('./no');"})
    assert (result.exit_code, result.report.load_errors) == (1, {load_error}), result.output
    assert not result.report.has_exited_early


@parametrize_runners()
def test_project_without_tests_has_empty_report(verify_with, runner_name, runner):
    result = verify_with(runner_name)(runner.command, {"package.json": "{}"})
    assert result.report == CheckReport(), result.output


@parametrize_runners("node", "jest", "mocha", "bun")
@pytest.mark.parametrize("source", ["process.exit(0);", "it('a', () => {}); it('b', () => process.exit(0));"])
def test_early_exit_is_detected(verify_with, runner_name, runner, source):
    result = verify_with(runner_name)(
        runner.command, {"package.json": "{}", "a.test.js": runner.header + source}
    )
    assert (result.exit_code, result.report.has_exited_early) == (0, True), result.output


@parametrize_runners("vitest", "playwright")
def test_early_exit_of_a_worker_does_not_pass(verify_with, runner_name, runner):
    source = runner.header + "it('a', () => process.exit(0));"
    result = verify_with(runner_name)(runner.command, {"package.json": "{}", "a.test.js": source})
    assert result.report.outcomes == {"a.test.js > a": "failed"}, result.output


@parametrize_runners()
def test_nested_run_is_not_counted_and_tests_see_user_environment(verify_with, runner_name, runner):
    source = """
        it('outer', () => {
          if (process.env.NODE_OPTIONS !== '--no-warnings') throw new Error(process.env.NODE_OPTIONS);
          const env = { ...process.env };
          delete env.NODE_TEST_CONTEXT;
          require('child_process').execSync('node inner.js && node --test inner.js', { env });
        })?.timeout?.(60000); // mocha's default of 2 s is too short on a busy machine
    """
    files = {
        "package.json": "{}",
        "a.test.js": runner.header + source,
        "inner.js": "require('node:test')('inner', () => {});",
    }
    result = verify_with(runner_name)(runner.command, files, NODE_OPTIONS="--no-warnings")
    assert result.report.outcomes == {"a.test.js > outer": "passed"}, result.output


@pytest.mark.parametrize(
    ("runner_name", "command"),
    [
        ("node-26", "npm test --workspaces"),
        ("node-26", "pnpm --recursive test"),
        ("node-26", "cd web && node --run test"),
        ("vitest-5", "yarn --offline workspaces run test"),
        ("vitest-5", "cd web && npx --no -- vitest --globals"),
        ("mocha-12", "cd web && pnpm test"),
        ("jest-30", "cd web && node ../../../node_modules/jest/bin/jest.js"),
        ("bun-1.5", "cd web && bun run test"),
        ("bun-1.3", "cd web && bun run test"),
    ],
)
def test_runner_is_reached_through_package_managers(verify_with, runner_name, runner, command):
    files = {
        "package.json": json.dumps({"private": True, "workspaces": ["web"]}),
        "pnpm-workspace.yaml": "packages: [web]",
        "web/package.json": json.dumps(
            {"name": "web", "version": "1.0.0", "scripts": {"test": runner.command}}
        ),
        "web/a.test.js": runner.header + "it('a', () => {});",
    }
    result = verify_with(runner_name)(command, files)
    expected = CheckReport({"web/a.test.js > a": "passed"}, {"web/a.test.js > a": "web/a.test.js"})
    assert (result.exit_code, result.report) == (0, expected), result.output
