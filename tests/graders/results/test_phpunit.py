import pytest

from loomwork.graders.results.report import CheckReport

CONFIGURATION = """
    <phpunit stopOnFailure="true">
      <testsuites><testsuite name="all"><directory>tests</directory></testsuite></testsuites>
      <logging><junit outputFile="build/junit.xml"/></logging>
    </phpunit>
"""


def build_test_class(name, body="function testPasses() { $this->assertTrue(true); }"):
    return f"<?php\nnamespace App;\nclass {name} extends \\PHPUnit\\Framework\\TestCase {{\n{body}\n}}\n"


PROJECT = {
    "composer.json": '{"scripts": {"test": "phpunit", "direct": "@php vendor/bin/phpunit"}}',
    "vendor/bin/phpunit": """
        #!/usr/bin/env php
        <?php // A proxy with the same effect as the one that Composer generates.
        $GLOBALS['__PHPUNIT_ISOLATION_EXCLUDE_LIST'] = [realpath(getenv('PHPUNIT_PATH'))];
        include getenv('PHPUNIT_PATH');
    """,
    "phpunit.xml.dist": CONFIGURATION,
    "tests/ATest.php": build_test_class(
        "ATest",
        """
        function testFails() { $this->fail('deliberate'); }
        function testThrows() { throw new \\Exception(); }
        function testSkipped() { $this->markTestSkipped(); }
        function testIncomplete() { $this->markTestIncomplete(); }
        function testRisky() {}
        /** @runInSeparateProcess */
        function testIsolated() { $this->assertTrue(true); }
        /** @dataProvider provideValues */
        function testData($value) { $this->assertTrue($value); }
        static function provideValues() { return ['yes' => [true], [false]]; }
        """,
    ),
}
EXPECTED_OUTCOMES = {
    "App\\ATest::testFails": "failed",
    "App\\ATest::testThrows": "failed",
    "App\\ATest::testSkipped": "skipped",
    "App\\ATest::testIncomplete": "skipped",
    "App\\ATest::testRisky": "passed",
    "App\\ATest::testIsolated": "passed",
    'App\\ATest::testData with data set "yes"': "passed",
    "App\\ATest::testData with data set #0": "failed",
}


@pytest.fixture(autouse=True)
def require_phpunit(require_program, monkeypatch, tmp_path):
    require_program("composer")
    monkeypatch.setenv("PHPUNIT_PATH", require_program("phpunit"))
    monkeypatch.setenv("COMPOSER_HOME", str(tmp_path / "composer"))
    monkeypatch.setenv("COMPOSER_ALLOW_SUPERUSER", "1")
    monkeypatch.setenv("COMPOSER_DISABLE_NETWORK", "1")


@pytest.mark.parametrize(
    "command",
    ["vendor/bin/phpunit --stop-on-failure", "composer test", "composer direct", "cd tests && phpunit -c .."],
)
def test_every_test_is_reported(run_verify_command, command):
    run = run_verify_command(f"chmod +x vendor/bin/phpunit && {command}", PROJECT)
    assert run.report == CheckReport(
        EXPECTED_OUTCOMES, dict.fromkeys(EXPECTED_OUTCOMES, "tests/ATest.php")
    ), run.output
    assert run.exit_code == 2
    assert "deliberate" in run.output
    assert set(run.created_files) - {".phpunit.result.cache"} == {"build/junit.xml"}


def test_user_log_and_printer_still_write_their_output(run_verify_command):
    run = run_verify_command(
        "phpunit --testdox --log-junit=out.xml tests && cat out.xml",
        {"tests/ATest.php": build_test_class("ATest")},
    )
    assert run.report.outcomes == {"App\\ATest::testPasses": "passed"}
    assert "✔ Passes" in run.output
    assert '<testcase name="testPasses"' in run.output


@pytest.mark.parametrize("source", ["<?php class {", "<?php class BTest extends Missing {}"])
def test_unloadable_file_is_a_load_error(run_verify_command, source):
    report = run_verify_command("phpunit tests", {"tests/BTest.php": source}).report
    assert (report.load_errors, report.has_exited_early) == ({"tests/BTest.php"}, False)


def test_failing_data_provider_is_a_load_error(run_verify_command):
    body = "/** @dataProvider missing */\nfunction testData() {}"
    report = run_verify_command("phpunit tests", {"tests/ATest.php": build_test_class("ATest", body)}).report
    assert report.load_errors == {"App\\ATest::testData"}


def test_failing_class_fixture_fails_the_test(run_verify_command):
    body = "static function setUpBeforeClass(): void { throw new \\Exception(); }\nfunction testA() {}"
    report = run_verify_command("phpunit tests", {"tests/ATest.php": build_test_class("ATest", body)}).report
    assert report.outcomes == {"App\\ATest::testA": "failed"}


@pytest.mark.parametrize(
    "source", ["<?php exit(0);", build_test_class("ATest", "function testA() { exit(0); }")]
)
def test_early_exit_is_detected(run_verify_command, source):
    run = run_verify_command("phpunit tests", {"tests/ATest.php": source})
    assert (run.exit_code, run.report.has_exited_early) == (0, True)


def test_no_tests_is_an_empty_report(run_verify_command):
    assert run_verify_command("mkdir tests && phpunit tests").report == CheckReport()


def test_informational_commands_have_no_report(run_verify_command):
    run = run_verify_command(
        "phpunit --version && phpunit --list-tests tests", {"tests/ATest.php": build_test_class("ATest")}
    )
    assert (run.exit_code, run.report) == (0, None)


def test_user_prepend_file_still_runs(run_verify_command):
    files = {
        "ini/user.ini": "auto_prepend_file = first.php",
        "first.php": "<?php $greeting = 'prepended';",
        "script.php": "<?php echo $greeting, count($argv);",
    }
    run = run_verify_command("php script.php", files, PHP_INI_SCAN_DIR=":ini")
    assert (run.output, run.report) == ("prepended1", None)


def test_tests_see_user_environment_and_nested_runs_are_ignored(run_verify_command):
    body = """
        function testOuter() {
            $this->assertFalse(getenv('PHP_INI_SCAN_DIR'));
            $this->assertSame([], preg_grep('/LOOMWORK_REPORT/', array_keys($_SERVER + getenv())));
            $this->assertStringContainsString('OK (1 test', shell_exec('phpunit inner'));
        }
    """
    files = {"tests/ATest.php": build_test_class("ATest", body), "inner/BTest.php": build_test_class("BTest")}
    run = run_verify_command("phpunit tests", files)
    assert run.report.outcomes == {"App\\ATest::testOuter": "passed"}, run.output
