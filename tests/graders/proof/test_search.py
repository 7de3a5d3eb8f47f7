"""Which tests prove a change, and which runs it takes to find them."""

import sys

import pytest

from loomwork.graders.gate.verdicts import Approver
from loomwork.graders.proof.coverage import format_lines

HEADER = "import os, pathlib, unittest\nimport app\n"
APP = "def double(x):\n    return x * 2\n"
FIXED_APP = "def double(x):\n    return abs(x) * 2\n"
EXTENDED_APP = APP + "def triple(x):\n    return x * 3\n"


def build_tests(header="", **bodies_by_name):
    methods = "".join(f"    def test_{name}(self): {body}\n" for name, body in bodies_by_name.items())
    return f"{HEADER}{header}\nclass T(unittest.TestCase):\n{methods}"


OLD, NEGATIVE = "assert app.double(1) == 2", "assert app.double(-1) == 2"
PROJECT = {
    "app.py": APP,
    "test_app.py": build_tests(old=OLD),
    "test_other.py": build_tests(other="os.environ['SHARED'] = '1'"),
}


def list_proof_names(graded):
    assert graded.verdict.is_tested == bool(graded.verdict.proof_tests)
    return [name.rpartition("test_")[2] for name in graded.verdict.proof_tests]


@pytest.mark.parametrize("allow_patterns", [(), ("test_app.py",)])
def test_new_test_that_fails_on_the_parent_is_the_proof(grade_change, allow_patterns):
    tests = build_tests(old=OLD, negative=NEGATIVE, zero="assert app.double(0) == 0")
    graded = grade_change(PROJECT, {"app.py": FIXED_APP, "test_app.py": tests}, allow_patterns=allow_patterns)
    assert graded.verdict.proofs == ("red to green: test_app.T.test_negative",)
    assert list_proof_names(graded) == ["negative"]
    assert {check.selection.files for check in graded.proof_checks} == {("test_app.py",)}


def test_only_users_of_a_new_symbol_prove_a_file_that_does_not_load(grade_change):
    tests = build_tests(
        "from app import triple", renamed=OLD, new="assert triple(1) == 3", zero="assert app.double(0) == 0"
    )
    graded = grade_change(PROJECT, {"app.py": EXTENDED_APP, "test_app.py": tests})
    assert list_proof_names(graded) == ["new"]
    assert len(graded.proof_checks) == 1


@pytest.mark.parametrize(
    "changes",
    [
        pytest.param({"test_app.py": build_tests("from app import triple", renamed=OLD)}, id="renamed"),
        pytest.param(
            {"test_new.py": build_tests("from app import triple", new="assert app.double(2) == 4")},
            id="unused import",
        ),
        pytest.param(
            {"test_new.py": build_tests(new="open('input.json').close()"), "input.json": "{}"}, id="data file"
        ),
        pytest.param(
            {"test_zz.py": build_tests(new="assert os.environ['SHARED']")}, id="depends on another test"
        ),
    ],
)
def test_failure_that_the_product_change_does_not_fix_is_no_proof(grade_change, changes):
    assert list_proof_names(grade_change(PROJECT, {"app.py": EXTENDED_APP} | changes)) == []


def test_flaky_new_test_is_no_proof(grade_change):
    body = "path = pathlib.Path(os.environ['ARTIFACTS'], 'runs'); path.open('a').write('x'); "
    changes = {"test_new.py": build_tests(flaky=body + "assert path.read_text() != 'xx'")}
    graded = grade_change(PROJECT, {"app.py": FIXED_APP} | changes)
    assert list_proof_names(graded) == []
    assert graded.verdict.flaky_tests == ("test_new.T.test_flaky",)


@pytest.mark.parametrize("app", [APP + "# Done.\n", FIXED_APP], ids=["comment", "unrelated fix"])
def test_flaky_failure_on_the_parent_is_no_proof(grade_change, app):
    body = "path = pathlib.Path(os.environ['ARTIFACTS'], 'runs'); path.open('a').write('x'); "
    project = PROJECT | {"test_flaky.py": build_tests(flaky=body + "assert path.read_text() != 'x'")}
    assert list_proof_names(grade_change(project, {"app.py": app})) == []


def test_failure_that_another_test_causes_is_a_proof(grade_change):
    project = {
        "app.py": "cache = []\ndef fill():\n    cache.append(1)\n",
        "test_a.py": build_tests(fill="app.fill()"),
        "test_b.py": build_tests(empty="assert not app.cache"),
    }
    graded = grade_change(project, {"app.py": "cache = []\ndef fill():\n    return [1]\n"})
    assert (list_proof_names(graded), graded.verdict.flaky_tests) == (["empty"], ())


def test_failure_that_an_earlier_run_confirms_is_not_repeated(grade_change):
    project = PROJECT | {"test_spec.py": build_tests(spec=NEGATIVE)}
    graded = grade_change(
        project, {"app.py": FIXED_APP}, confirmed_failures=frozenset({"test_spec.T.test_spec"})
    )
    assert (list_proof_names(graded), len(graded.results)) == (["spec"], 2)


@pytest.mark.parametrize(
    ("body", "is_tested"), [("pass", False), ("self.assertTrue(True)", False), (OLD, True)]
)
def test_task_verify_that_names_a_new_test_file_needs_a_test_with_content(grade_change, body, is_tested):
    tests = f"{HEADER}class T(unittest.TestCase):\n    def test_new(self): {body}\n"
    graded = grade_change(PROJECT, {"test_new.py": tests}, task_verify="python -m unittest test_new")
    assert graded.verdict.is_tested is is_tested


@pytest.mark.parametrize(
    "changes",
    [
        {"app.py": FIXED_APP},
        {"test_new.py": build_tests(new="assert app.double(2) == 4"), "CHANGELOG.md": "More tests."},
        {"test_new.py": build_tests(new="assert app.double(2) == 4"), ".gitignore": "__pycache__\n.cache\n"},
        {"app.py": FIXED_APP, "test_app.py": "# A comment.\n" + build_tests(old=OLD)},
    ],
)
def test_no_run_is_added_unless_both_the_product_and_a_test_change(grade_change, changes):
    graded = grade_change(PROJECT, changes)
    assert (list_proof_names(graded), graded.proof_checks) == ([], [])


def test_parents_failing_test_is_the_proof_without_a_run(grade_change):
    project = PROJECT | {"test_spec.py": build_tests("from app import triple", spec="assert triple(1) == 3")}
    graded = grade_change(project, {"app.py": EXTENDED_APP})
    assert (list_proof_names(graded), len(graded.results)) == (["spec"], 2)


def test_changed_data_file_makes_an_unchanged_test_the_proof(grade_change):
    tests = build_tests(data="assert str(app.double(-1)) == pathlib.Path('testdata/result').read_text()")
    project = PROJECT | {"test_data.py": tests, "testdata/result": "-2"}
    graded = grade_change(project, {"app.py": FIXED_APP, "testdata/result": "2"})
    assert list_proof_names(graded) == ["data"]


def test_changed_data_is_the_proof_beside_a_new_test_that_passes_on_the_parent(grade_change):
    tests = (
        "import pytest, app\nfrom cases import CASES\n@pytest.mark.parametrize('x', CASES)\n"
        "def test_a(x): assert app.double(x) == CASES[x]\n"
    )
    project = {"app.py": APP, "tests/test_app.py": tests, "tests/cases.py": "CASES = {-1: -2}\n"}
    changes = {"app.py": FIXED_APP, "tests/cases.py": "CASES = {-1: 2, 0: 0}\n"}
    assert list_proof_names(grade_change(project, changes, "python -m pytest")) == ["a[-1]"]


def test_crash_in_one_of_several_new_tests_is_a_proof_without_names(grade_change):
    tests = build_tests(crash="app.double(-1) == 2 or os._exit(1)", later="assert app.double(0) == 0")
    verdict = grade_change(PROJECT, {"app.py": FIXED_APP, "test_new.py": tests}).verdict
    assert (verdict.is_tested, verdict.proof_tests) == (True, ())


def test_new_parameter_is_the_proof_although_a_new_conftest_does_not_load(grade_change):
    tests = (
        "import pytest, app\n@pytest.mark.parametrize('x', [VALUES])\ndef test_a(x): assert app.double(x) > 0"
    )
    project = {"app.py": APP, "tests/test_app.py": tests.replace("VALUES", "1")}
    changes = {
        "app.py": FIXED_APP + "LIMIT = 1\n",
        "tests/conftest.py": "from app import LIMIT",
        "tests/test_app.py": tests.replace("VALUES", "1, -1"),
    }
    assert list_proof_names(grade_change(project, changes, "python -m pytest")) == ["a[-1]"]


def test_doctests_are_run_against_the_parents_code(grade_change):
    example = '    """\n    >>> {}\n    {}\n    """\n'
    changed_app = (
        f"def double(x):\n{example.format('double(-1)', 2)}    return abs(x) * 2\n"
        f"def half(x):\n{example.format('half(2)', 1)}    return x // 2\n"
        f"def triple(x):\n{example.format('triple(1)', 3)}    return x * 3\n"
    )
    project = PROJECT | {"app.py": APP + "def half(x): return x // 2\n"}
    graded = grade_change(project, {"app.py": changed_app}, "python -m pytest --doctest-modules")
    assert graded.verdict.proof_tests == ("app.py::app.double", "app.py::app.triple")


@pytest.mark.parametrize(("pattern", "is_tested"), [("abs", True), ("double", False)])
def test_task_verify_is_a_proof_if_it_fails_on_the_parent(grade_change, pattern, is_tested):
    graded = grade_change(PROJECT, {"app.py": FIXED_APP}, task_verify=f"grep {pattern} app.py")
    assert (graded.verdict.is_tested, graded.verdict.proof_tests) == (is_tested, ())


def test_task_verify_that_only_lacks_its_new_test_file_is_no_proof(grade_change):
    changes = {"app.py": FIXED_APP, "test_new.py": build_tests(new="assert app.double(2) == 4")}
    assert not grade_change(PROJECT, changes, task_verify="python -m unittest test_new").verdict.is_tested


@pytest.mark.parametrize(("assertion", "is_tested"), [(NEGATIVE, True), ("assert app.double(3)", False)])
def test_script_without_a_report_is_a_proof_by_its_exit_code(grade_change, assertion, is_tested):
    script = f"import app\n{OLD}\n"
    changes = {"app.py": FIXED_APP, "test.py": script + assertion}
    assert (
        grade_change({"app.py": APP, "test.py": script}, changes, "python test.py").verdict.is_tested
        == is_tested
    )


def test_go_package_that_does_not_compile_is_proved_by_its_new_test(grade_change, require_program):
    require_program("go")
    tests = 'package m\nimport "testing"\nfunc TestOld(t *testing.T) { if Old() != 1 { t.Fail() } }\n'
    source = "package m\nfunc Old() int { return 1 }\n"
    changes = {
        "m.go": source + "func New(x int) int {\nif x < 0 {\nreturn 0\n}\nreturn 2\n}\n",
        "m_test.go": tests + "func TestNew(t *testing.T) { if New(1) != 2 { t.Fail() } }\n",
    }
    project = {"go.mod": "module example.com/m\n\ngo 1.19\n", "m.go": source, "m_test.go": tests}
    verdict = grade_change(project, changes, "go test ./...").verdict
    assert verdict.proof_tests == ("example.com/m.TestNew",)
    assert list(map(format_lines, verdict.unexecuted_lines)) == ["m.go:5"]


def test_rust_inline_tests_are_run_against_the_parents_code(grade_change, require_program):
    require_program("cargo")
    source = "pub fn double(x: i32) -> i32 {{ {} * 2 }}\n#[cfg(test)]\nmod tests {{\nuse super::*;\n{}}}\n"
    old_test = "#[test]\nfn old() { assert_eq!(double(1), 2); }\n"
    new_test = "#[test]\nfn negative() { assert_eq!(double(-1), 2); }\n"
    project = {
        "Cargo.toml": '[package]\nname = "m"\nversion = "0.1.0"\nedition = "2021"\n',
        "src/lib.rs": source.format("x", old_test),
    }
    changes = {
        "src/lib.rs": "pub mod extra;\n" + source.format("x.abs()", old_test + new_test),
        "src/extra.rs": "pub fn one() -> i32 { 1 }\n#[test]\nfn is_one() { assert_eq!(one(), 1); }\n",
    }
    verdict = grade_change(project, changes, "cargo test --lib --offline").verdict
    assert verdict.proof_tests == ("src/lib.rs::extra::is_one", "src/lib.rs::tests::negative")


def test_unexecuted_lines_are_changed_code_that_neither_verify_runs(grade_change):
    source = APP + "def never():\n    # A comment.\n    x = 1\n    return x\n\ndef task():\n    return 1\n"
    project = PROJECT | {"app.py": APP + "def old():\n    return 0\n"}
    changes = {"app.py": source + "def old():\n    return 0\n"}
    graded = grade_change(project, changes, task_verify="python -c 'import app; app.task()'")
    assert list(map(format_lines, graded.verdict.unexecuted_lines)) == ["app.py:5-6"]


def test_javascript_module_that_lacks_an_export_is_proved_by_its_new_test(grade_change, require_program):
    require_program("node")
    tests = "import { it } from 'node:test';\nimport { NAMES } from './app.mjs';\nit('old', () => one());\n"
    source = "export const one = () => 1;\n"
    project = {"app.mjs": source, "app.test.mjs": tests.replace("NAMES", "one")}
    changes = {
        "app.mjs": source + "export const two = () => 2;\n",
        "app.test.mjs": tests.replace("NAMES", "one, two") + "it(`new ${1}`, () => two());\n",
    }
    assert grade_change(project, changes, "node --test").verdict.proof_tests == ("app.test.mjs > new 1",)


@pytest.mark.parametrize("is_task_verify", [False, True])
def test_command_that_fails_once_on_the_parent_does_not_prove_a_comment(grade_change, is_task_verify):
    command = 'grep -q Done app.py || test -e "$ARTIFACTS/ran" || { touch "$ARTIFACTS/ran"; false; }'
    commands = {"verify": "true", "task_verify": command} if is_task_verify else {"verify": command}
    assert not grade_change({"app.py": APP}, {"app.py": APP + "# Done.\n"}, **commands).verdict.is_tested


def test_interpreter_that_is_started_by_its_path_reports_tests(grade_change):
    changes = {"app.py": FIXED_APP, "test_app.py": build_tests(old=OLD, negative=NEGATIVE)}
    verify = f"echo 'a; PYTHONPATH=b' | grep -q PYTHONPATH=b && A=1 PYTHONPATH=. {sys.executable} -m unittest"
    assert list_proof_names(grade_change(PROJECT, changes, verify)) == ["negative"]


@pytest.mark.parametrize("is_task_verify", [False, True])
def test_command_that_fails_once_on_the_parent_does_not_prove_a_code_change(grade_change, is_task_verify):
    command = 'grep -q abs app.py || test -e "$ARTIFACTS/ran" || { touch "$ARTIFACTS/ran"; false; }'
    commands = {"verify": "true", "task_verify": command} if is_task_verify else {"verify": command}
    verdict = grade_change({"app.py": APP}, {"app.py": FIXED_APP}, can_skip_review=True, **commands).verdict
    assert (verdict.is_tested, verdict.has_independent_proof) == (False, False)
    assert verdict.flaky_tests == (command,)


@pytest.mark.parametrize(
    ("command", "is_confirmed", "expected_rerun_count"),
    [("sh check.sh", False, 1), ("sh check.sh", True, 0), ("test -f app.py && grep -q abs app.py", False, 0)],
)
def test_failing_command_is_repeated_only_if_it_may_be_flaky(
    grade_change, command, is_confirmed, expected_rerun_count
):
    project = {"app.py": APP, "check.sh": "grep -q abs app.py"}
    confirmed_failures = frozenset([command] if is_confirmed else [])
    graded = grade_change(project, {"app.py": FIXED_APP}, command, confirmed_failures=confirmed_failures)
    assert graded.verdict.is_tested
    assert sum(check.is_rerun for check in graded.results) == expected_rerun_count


def test_task_verify_whose_tests_are_the_proof_is_not_repeated_to_skip_the_review(grade_change):
    graded = grade_change(
        PROJECT | {"test_spec.py": build_tests(spec=NEGATIVE)},
        {"app.py": FIXED_APP},
        task_verify="python -m unittest test_spec",
        can_skip_review=True,
    )
    assert graded.verdict.has_independent_proof
    assert [check.command for check in graded.results if check.is_rerun] == ["python -m unittest"]


@pytest.mark.parametrize(
    ("max_approver", "is_searched"), [(Approver.NOBODY, False), (Approver.REVIEWER, True)]
)
def test_proof_is_searched_only_if_the_objections_can_be_waived(grade_change, max_approver, is_searched):
    project = PROJECT | {"test_app.py": build_tests(old="assert app.double(-1) == -2")}
    changes = {"app.py": FIXED_APP, "test_app.py": build_tests(old=NEGATIVE)}
    graded = grade_change(project, changes, max_approver=max_approver)
    assert graded.verdict.objections
    assert bool(graded.proof_checks) is graded.verdict.is_tested is is_searched
