import pytest

from loomwork.graders.results.report import CheckReport

MANIFEST = '[package]\nname = "{}"\nversion = "0.1.0"\nedition = "2021"\n'
WORKSPACE = {
    "Cargo.toml": '[workspace]\nmembers = ["a", "b"]\nresolver = "2"\n',
    "a/Cargo.toml": MANIFEST.format("crate-a"),
    "a/src/lib.rs": """
        #[test] fn fails() { panic!("deliberate") }
        #[test] #[ignore] fn ignored() {}
        mod nested { #[test] fn same() {} }
    """,
    "a/tests/api.rs": "#[test] fn same() {}",
    "b/Cargo.toml": MANIFEST.format("b"),
    "b/src/main.rs": "fn main() {}\n#[test] fn same() {}",
}
EXPECTED_OUTCOMES = {
    "a/src/lib.rs::fails": "failed",
    "a/src/lib.rs::ignored": "skipped",
    "a/src/lib.rs::nested::same": "passed",
    "a/tests/api.rs::same": "passed",
    "b/src/main.rs::same": "passed",
}


@pytest.fixture(autouse=True)
def require_nextest(require_program, get_tool_path, monkeypatch):
    require_program("cargo")
    monkeypatch.setenv("PATH", get_tool_path("nextest", "cargo-nextest"))


def build_crate(source):
    return {"Cargo.toml": MANIFEST.format("a"), "src/lib.rs": source}


@pytest.mark.parametrize(
    ("options", "junit_paths"),
    [("--max-fail 1", []), ("--fail-fast --profile ci", ["target/nextest/ci/junit.xml"])],
)
def test_every_test_is_reported_once(run_verify_command, options, junit_paths):
    files = WORKSPACE | {".config/nextest.toml": '[profile.ci.junit]\npath = "junit.xml"\n'}
    run = run_verify_command(f"cd b && cargo nextest run --offline --workspace -j1 {options}", files)
    expected_files = {name: name.partition("::")[0] for name in EXPECTED_OUTCOMES}
    assert run.report == CheckReport(EXPECTED_OUTCOMES, expected_files), run.output
    assert run.exit_code == 100
    assert "deliberate" in run.output
    assert [path for path in run.created_files if path.endswith(".xml")] == junit_paths


def test_early_exit_is_detected(run_verify_command):
    run = run_verify_command(
        "cargo nextest run --offline", build_crate("#[test] fn exits() { std::process::exit(0) }")
    )
    assert (run.exit_code, run.report.has_exited_early) == (0, True)


def test_compile_error_is_a_load_error(run_verify_command):
    run = run_verify_command(
        "cargo nextest run --offline --color=always", build_crate("fn f() { missing() }")
    )
    assert run.report == CheckReport(load_errors=frozenset({"a"}))
    assert "cannot find function" in run.output


def test_no_tests_is_an_empty_report(run_verify_command):
    assert run_verify_command("cargo nextest run --offline", build_crate("")).report == CheckReport()


def test_filter_arguments_are_forwarded(run_verify_command):
    files = build_crate("#[test] fn selected() {}\n#[test] fn excluded() { panic!() }")
    run = run_verify_command("cargo nextest run --offline --no-capture -- --skip excluded", files)
    assert run.report == CheckReport(
        {"src/lib.rs::selected": "passed"}, {"src/lib.rs::selected": "src/lib.rs"}
    )


def test_list_command_has_no_report(run_verify_command):
    run = run_verify_command("cargo nextest list --offline", build_crate("#[test] fn passes() {}"))
    assert (run.exit_code, run.report) == (0, None)
