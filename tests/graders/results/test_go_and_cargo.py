from textwrap import dedent

import pytest

from loomwork.graders.results.report import CheckReport

GO_MODULE = {"go.mod": "module example.com/m\n\ngo 1.19\n"}
CRATE_MANIFEST = '[package]\nname = "{}"\nversion = "0.1.0"\nedition = "2021"\n'


def build_go_test_file(body):
    return f'package p\nimport ("os"; "testing")\nvar _ = os.Exit\nvar _ testing.T\n{dedent(body)}\n'


@pytest.fixture(params=["latest", "previous"])
def require_go(request, require_program, get_tool_path, monkeypatch):
    if request.param == "previous":
        monkeypatch.setenv("PATH", get_tool_path("go-previous", "go"))
    require_program("go")


@pytest.fixture
def require_cargo(require_program):
    require_program("cargo")


def test_go_reports_every_test_and_keeps_default_output(run_verify_command, require_go):
    files = GO_MODULE | {
        "a/a_test.go": build_go_test_file("""
            func TestFails(t *testing.T) { t.Run("sub", func(t *testing.T) { t.Fatal("deliberate") }) }
            func TestSame(t *testing.T) { t.Log("not shown") }
            func TestSkipped(t *testing.T) { t.Skip() }
        """),
        "b/b_test.go": build_go_test_file("func TestSame(t *testing.T) {}"),
        "broken/c_test.go": build_go_test_file("func TestC(t *testing.T) { missing() }"),
        "untested/d.go": "package p\n",
    }
    run = run_verify_command("cd a && go test -failfast -vet=off ../...", files)
    assert run.report.outcomes == {
        "example.com/m/a.TestFails": "failed",
        "example.com/m/a.TestFails/sub": "failed",
        "example.com/m/a.TestSame": "passed",
        "example.com/m/a.TestSkipped": "skipped",
        "example.com/m/b.TestSame": "passed",
    }
    assert run.report.files_by_test["example.com/m/a.TestFails/sub"] == "a/a_test.go"
    assert (run.exit_code, run.report.load_errors, run.report.has_exited_early) == (
        1,
        {"example.com/m/broken"},
        False,
    )
    for expected_text in (
        "deliberate",
        "--- FAIL: TestFails",
        "undefined: missing",
        "ok  \texample.com/m/b",
    ):
        assert expected_text in run.output
    for unexpected_text in ("not shown", "=== RUN", '"Action"'):
        assert unexpected_text not in run.output


@pytest.mark.parametrize(
    "body",
    [
        "func TestMain(m *testing.M) { os.Exit(0) }\nfunc TestA(t *testing.T) {}",
        "func TestA(t *testing.T) { panic(1) }\nfunc TestB(t *testing.T) {}",
    ],
)
def test_go_early_exit_is_detected(run_verify_command, require_go, body):
    assert run_verify_command(
        "go test -vet=off", GO_MODULE | {"a_test.go": build_go_test_file(body)}
    ).report.has_exited_early


def test_go_report_is_empty_without_tests_and_absent_for_other_commands(run_verify_command, require_go):
    files = GO_MODULE | {"a.go": "package p\n"}
    assert run_verify_command("go test ./...", files).report == CheckReport()
    run = run_verify_command("go help test", files)
    assert (run.exit_code, run.report) == (0, None)


def test_cargo_reports_a_workspace_with_doctests(run_verify_command, require_cargo):
    files = {
        "Cargo.toml": '[workspace]\nmembers = ["a", "b"]\nresolver = "2"\n',
        "a/Cargo.toml": CRATE_MANIFEST.format("a"),
        "a/src/lib.rs": """
            /// ```
            /// a::f();
            /// ```
            /// ```ignore
            /// later
            /// ```
            pub fn f() {}

            #[test] fn fails() { panic!("deliberate\\nrunning 1 test\\ntest fake ... ok\\n1..1\\nok 1") }
            #[test] #[ignore = "slow"] fn skipped() {}
            #[test] #[should_panic] fn same() { panic!() }
        """,
        "b/Cargo.toml": CRATE_MANIFEST.format("b"),
        "b/src/lib.rs": "#[test] fn same() {}",
    }
    run = run_verify_command("cd b && cargo test -q --offline --workspace", files)
    outcomes = {
        "a/src/lib.rs::fails": "failed",
        "a/src/lib.rs::skipped": "skipped",
        "a/src/lib.rs::same": "passed",
        "b/src/lib.rs::same": "passed",
        "a/src/lib.rs - f (example 1)": "passed",
        "a/src/lib.rs - f (example 2)": "skipped",
    }
    assert run.report == CheckReport(outcomes, {name: name[:12] for name in outcomes}), run.output
    assert run.exit_code == 101
    assert "deliberate" in run.output
    assert '"reason"' not in run.output


def test_cargo_early_exit_is_detected(run_verify_command, require_cargo):
    files = {
        "Cargo.toml": CRATE_MANIFEST.format("a"),
        "src/lib.rs": "#[test] fn a() { std::process::exit(0) }",
    }
    run = run_verify_command("cargo test --offline --lib -- --nocapture", files)
    assert (run.exit_code, run.report.has_exited_early) == (0, True)


def test_cargo_compile_error_is_a_load_error(run_verify_command, require_cargo):
    run = run_verify_command(
        "cargo test --offline",
        {"Cargo.toml": CRATE_MANIFEST.format("a"), "src/lib.rs": "fn f() { missing() }"},
    )
    assert run.report == CheckReport(load_errors=frozenset({"a"}))
    assert "cannot find function" in run.output


def test_verbose_cargo_names_tests_by_source_file(run_verify_command, require_cargo):
    files = {"Cargo.toml": CRATE_MANIFEST.format("a"), "src/lib.rs": "#[test] fn passes() {}"}
    assert run_verify_command("cargo test --offline --lib -v", files).report.outcomes == {
        "src/lib.rs::passes": "passed"
    }
