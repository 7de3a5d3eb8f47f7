"""The reporters and options that a project configures keep working beside the hooks."""

import pytest

PASSING_FILES = {"package.json": "{}", "a.test.js": "it('a', () => {});"}


def assert_passed_once(result, name="a.test.js > a"):
    assert (result.exit_code, result.report.outcomes) == (0, {name: "passed"}), result.output
    assert (result.report.has_exited_early, result.report.load_errors) == (False, set())


@pytest.mark.parametrize("runner_name", ["vitest-5", "vitest-4"])
class TestVitest:
    def test_configured_reporters_run_once(self, verify_with, runner_name):
        files = PASSING_FILES | {
            "vitest.config.mjs": """
                const inline = { onTestRunEnd(modules) { console.log('inline saw', modules.length); } };
                const reporters = ['junit', ['./own.mjs', { label: 'user reporter' }], inline];
                export default { test: { reporters, outputFile: 'out.xml' } };
            """,
            "own.mjs": """
                export default class {
                  constructor(options) { this.label = options.label; }
                  onInit() { console.log(this.label); }
                }
            """,
        }
        result = verify_with(runner_name)("vitest run --globals && grep testcase out.xml", files)
        assert_passed_once(result)
        assert (result.output.count("user reporter"), result.output.count("inline saw 1")) == (1, 1)

    def test_command_line_reporters_are_not_counted(self, verify_with, runner_name):
        command = "vitest --globals --reporter=tap --reporter=junit --outputFile.junit=out.xml"
        result = verify_with(runner_name)(command, PASSING_FILES)
        assert_passed_once(result)
        assert "TAP version" in result.output
        assert "out.xml" in result.created_files

    def test_project_name_and_expected_failure(self, verify_with, runner_name):
        files = {
            "vitest.config.mjs": "export default { test: { projects: ['./web'] } };",
            "web/vitest.config.mjs": "export default { test: { name: 'web', globals: true } };",
            "web/a.test.js": "it.fails('a', () => { throw new Error(); });",
        }
        result = verify_with(runner_name)("vitest run", files)
        assert result.report.outcomes == {"web/a.test.js > [web] > a": "skipped"}, result.output


@pytest.mark.parametrize("runner_name", ["jest-30", "jest-29"])
class TestJest:
    def test_configured_reporter_and_processor_run(self, verify_with, runner_name):
        files = PASSING_FILES | {
            "jest.config.js": """
                module.exports = {
                  displayName: 'web',
                  reporters: [['./own.js', { getLabel: () => 'user reporter' }]],
                  testResultsProcessor: './processor.js',
                };
            """,
            "own.js": "module.exports = class { constructor(_, own) { console.log(own.getLabel()); } };",
            "processor.js": "module.exports = (data) => { console.log('user processor'); return data; };",
        }
        result = verify_with(runner_name)("jest", files)
        assert_passed_once(result, "a.test.js > [web] > a")
        assert result.output == "user reporter\nuser processor\n"

    def test_early_exit_with_failure_code_is_detected(self, verify_with, runner_name):
        result = verify_with(runner_name)("jest", PASSING_FILES | {"a.test.js": "process.exit(1);"})
        assert (result.exit_code, result.report.has_exited_early) == (1, True)


@pytest.mark.parametrize("runner_name", ["mocha-12", "mocha-11"])
class TestMocha:
    @pytest.mark.parametrize(
        ("options", "expected_output"),
        [
            ("", "user reporter"),
            ("-R tap", "ok 1 a"),
            ("--reporter xunit -O output=out.xml && cat out.xml", "<testcase"),
            ("--no-warnings", "user reporter"),
            ("--parallel --jobs 2", "user reporter"),
        ],
    )
    def test_user_reporter_runs(self, verify_with, runner_name, options, expected_output):
        files = PASSING_FILES | {
            ".mocharc.json": '{"reporter": "./own.js", "spec": "*.test.js"}',
            "own.js": """
                module.exports = function (runner) { runner.on('pass', () => console.log('user reporter')); };
            """,
        }
        result = verify_with(runner_name)(f"mocha {options}", files)
        assert_passed_once(result)
        assert result.output.count(expected_output) == 1

    @pytest.mark.parametrize(("statement", "expected_early_exit"), [("", False), ("this.bail(true);", True)])
    def test_only_bail_in_source_stops_run(self, verify_with, runner_name, statement, expected_early_exit):
        files = {
            ".mocharc.json": '{"bail": true}',
            "test/a.js": f"""
                describe('s', function () {{ {statement} it('a', () => missing); it('b', () => {{}}); }});
            """,
        }
        report = verify_with(runner_name)("mocha", files).report
        assert (report.has_exited_early, "test/a.js > s > b" in report.outcomes) == (
            expected_early_exit,
            not expected_early_exit,
        )


@pytest.mark.parametrize("runner_name", ["playwright-1.66", "playwright-1.56"])
def test_playwright_keeps_configured_reporters(verify_with, runner_name):
    files = {
        "playwright.config.js": """
            const reporter = [['junit', { outputFile: 'out.xml' }]];
            module.exports = { projects: [{ name: 'api' }], reporter };
        """,
        "a.test.js": "require('@playwright/test').test('a', () => {});",
    }
    result = verify_with(runner_name)("playwright test && grep testcase out.xml", files)
    assert_passed_once(result, "a.test.js > [api] > a")


@pytest.mark.parametrize("runner_name", ["bun-1.5", "bun-1.3"])
@pytest.mark.parametrize(
    ("options", "bunfig"),
    [("--reporter=junit --reporter-outfile out.xml", ""), ("--dots", '[test.reporter]\njunit = "out.xml"')],
)
def test_bun_writes_user_junit_file(verify_with, runner_name, options, bunfig):
    command = f"bun test {options} && grep testcase out.xml"
    assert_passed_once(verify_with(runner_name)(command, PASSING_FILES | {"bunfig.toml": bunfig}))
