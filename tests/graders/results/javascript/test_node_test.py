import pytest

HEADER = "const { describe, it, after } = require('node:test');\n"
PASSING_FILES = {"a.test.js": HEADER + "describe('group', () => { it('a', () => {}); });"}
PASSING_OUTCOMES = {"a.test.js > group > a": "passed"}


@pytest.fixture(params=["node-26", "node-25"])
def verify_node(request, verify_with):
    return verify_with(request.param)


@pytest.mark.parametrize(
    ("command", "expected_output"),
    [
        ("node --test", "✔ a"),
        ("node a.test.js", "✔ a"),
        ("$(node -p process.execPath) --test", "✔ a"),
        ("$(node -p process.execPath) a.test.js", "✔ a"),
        ("node --test --test-isolation=none", "✔ a"),
        ("node --test --test-force-exit", "✔ a"),
        ("node --test --test-reporter tap", "ok 1 - a"),
        ("node --test-reporter=tap a.test.js", "ok 1 - a"),
        ("NODE_OPTIONS=--test-reporter=tap node --test", "ok 1 - a"),
        ("node --no-warnings --experimental-config-file=tap.json --test", "ok 1 - a"),
        (
            "node --test --test-reporter=junit --test-reporter-destination=out.xml; cat out.xml",
            '<testcase name="a"',
        ),
        (
            "node --test --test-reporter=tap --test-reporter-destination=stdout"
            " --test-reporter=junit --test-reporter-destination=out.xml",
            "ok 1 - a",
        ),
    ],
)
def test_user_reporter_prints_once(verify_node, command, expected_output):
    result = verify_node(command, PASSING_FILES | {"tap.json": '{"test": {"test-reporter": "tap"}}'})
    assert (result.exit_code, result.report.outcomes) == (0, PASSING_OUTCOMES), result.output
    assert not result.report.has_exited_early
    assert result.output.count(expected_output) == 1
    assert ("✔" in result.output) == ("✔" in expected_output)
    assert "Warning" not in result.output


@pytest.mark.parametrize("arguments", ["--test", "a.test.js"])
def test_reporter_in_node_options_of_config_file(verify_node, arguments):
    files = PASSING_FILES | {"tap.json": '{"nodeOptions": {"test-reporter": "tap"}}'}
    result = verify_node(f"node --experimental-config-file=tap.json {arguments}", files)
    assert (result.exit_code, result.report.outcomes) == (0, PASSING_OUTCOMES), result.output


def test_script_that_imports_test_files_is_reported(verify_node):
    result = verify_node("node all.js", PASSING_FILES | {"all.js": "require('./a.test.js');"})
    assert result.report.outcomes == {"all.js > group > a": "passed"}, result.output


def test_subtests_of_directly_executed_module(verify_node):
    source = """
        import test from 'node:test';
        test('parent', async (t) => { await t.test('child', () => { throw new Error(); }); });
        test('other', () => {});
    """
    report = verify_node("node a.mjs", {"a.mjs": source}).report
    assert report.outcomes == {
        "a.mjs > parent > child": "failed",
        "a.mjs > parent": "failed",
        "a.mjs > other": "passed",
    }
    assert (report.has_exited_early, report.load_errors) == (False, set())


@pytest.mark.parametrize("command", ["node a.test.js", "node --test --test-isolation=none"])
def test_early_exit_without_child_process_is_detected(verify_node, command):
    result = verify_node(command, {"a.test.js": HEADER + "it('a', () => process.exit(0));"})
    assert (result.exit_code, result.report.has_exited_early) == (0, True)


@pytest.mark.parametrize("command", ["node --test", "node a.test.js"])
def test_failed_root_hook_is_load_error(verify_node, command):
    source = HEADER + "it('a', () => {}); after(() => { throw new Error(); });"
    assert verify_node(command, {"a.test.js": source}).report.load_errors == {"a.test.js"}


def test_test_defined_in_helper_is_named_after_entry_file(verify_node):
    files = {
        "shared.js": HEADER + "it('shared', () => {});",
        "a.test.js": "require('./shared.js');",
        "b.test.js": "require('./shared.js');",
    }
    report = verify_node("node --test", files).report
    assert report.outcomes == {"a.test.js > shared": "passed", "b.test.js > shared": "passed"}
    assert not report.has_exited_early


def test_plain_script_is_one_test_and_empty_test_file_is_none(verify_node):
    report = verify_node("node --test", {"plain.test.js": "process.exit(0);", "empty.test.js": HEADER}).report
    assert (report.outcomes, report.has_exited_early) == ({"plain.test.js": "passed"}, False)


def test_expected_failure_is_skipped(verify_node):
    source = HEADER + "it('a', { expectFailure: true }, () => { throw new Error(); });"
    assert verify_node("node --test", {"a.test.js": source}).report.outcomes == {"a.test.js > a": "skipped"}


def test_hooks_do_not_lower_coverage(verify_node):
    result = verify_node("node --test --experimental-test-coverage --test-coverage-lines=100", PASSING_FILES)
    assert (result.exit_code, result.report.outcomes) == (0, PASSING_OUTCOMES), result.output


def test_plain_script_has_no_report_and_keeps_user_options(verify_node):
    result = verify_node("node -p process.title", NODE_OPTIONS="--title=custom")
    assert (result.output, result.report) == ("custom\n", None)
