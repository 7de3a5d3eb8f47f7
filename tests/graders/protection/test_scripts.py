import pytest
from hypothesis import given
from hypothesis import strategies as st

from loomwork.graders.protection.guard import ProtectedFile, ProtectionKind


@pytest.mark.parametrize(
    ("command", "path"),
    [
        ("./check.sh", "check.sh"),
        ("./go", "go"),
        ("sh -e scripts/ci.sh", "scripts/ci.sh"),
        ("bash -euo pipefail all.sh", "all.sh"),
        ("python check.py", "check.py"),
        ("python3.12 -W error -u judge.py", "judge.py"),
        (".venv/bin/python judge.py", "judge.py"),
        ("python -m checks", "checks.py"),
        ("python -m checks", "checks/__main__.py"),
        ("python -m tools.judge", "tools/judge.py"),
        ("node run.js", "run.js"),
        ("node --no-warnings judge", "judge.js"),
        ("npx tsx judge.ts", "judge.ts"),
        ("cd web && node judge.js", "web/judge.js"),
        ("(cd web && true) && node judge.js", "judge.js"),
        ("uv run --with six python judge.py", "judge.py"),
        ("uv run --directory api judge.py", "api/judge.py"),
        ("poetry run coverage run -m judge", "judge.py"),
        ("bash -lc 'cd a; ./judge.sh'", "a/judge.sh"),
        ("source x && pytest", "x"),
        ("CI=1 timeout -k 1 60 env A=b ./judge.sh 2>&1 | tee out.txt | tail", "judge.sh"),
        ("./judge.sh >/dev/null", "judge.sh"),
        ("./check.sh | grep -q PASS", "check.sh"),
        ("if ./judge.sh; then echo ok; fi", "judge.sh"),
        ('sh "my checks/judge it.sh"', "my checks/judge it.sh"),
        ('for f in cases/*.sh; do sh "$f" || exit 1; done', "cases/one.sh"),
        ("${PYTHON:-python3} judge.py", "judge.py"),
        ("go run judge.go", "judge.go"),
        ("python judge.py --strict out.txt", "judge.py"),
        ("python main.py --self-test", "main.py"),
        ("python main.py", "main.py"),
        ("./gradlew test", "gradlew"),
        ("sh tests/run.sh", "tests/run.sh"),
    ],
)
def test_executed_script_is_protected(classify_change, command, path):
    assert classify_change(command, {path: "old"}, {path: "new"}).protected_files == [
        ProtectedFile(path, ProtectionKind.SCRIPT)
    ]


@pytest.mark.parametrize(
    ("command", "path"),
    [
        ("grep -q x src/a.py", "src/a.py"),
        ("test -f out.txt", "out.txt"),
        ("test -x ./run.sh", "run.sh"),
        ("ruff check src", "src/a.py"),
        ("mypy app.py", "app.py"),
        ("python -m py_compile app.py", "app.py"),
        ("python -m doctest app.py", "app.py"),
        ("python -c 'import app' app.py", "app.py"),
        ("node --check app.js", "app.js"),
        ("bash -n deploy.sh", "deploy.sh"),
        ("shellcheck deploy.sh", "deploy.sh"),
        ("pytest --doctest-modules src", "src/a.py"),
        ("go test ./lint/...", "lint/rule.go"),
        ("echo './a.sh' # ./a.sh", "a.sh"),
        ("cat <<EOF\n./a.sh\nEOF", "a.sh"),
        ("python app.py 2 3 | grep 5", "app.py"),
        ("python spell_check.py teh | tee out | grep the", "spell_check.py"),
        ('[ "$(./greet.sh Al)" = "Hello Al" ]', "greet.sh"),
        ('test "`./greet.sh`" = Hello', "greet.sh"),
        ("diff <(./greet.sh) expected.txt", "greet.sh"),
        ("python app.py > out.txt && diff out.txt expected.txt", "app.py"),
        ("./build.sh && test -f out.txt", "build.sh"),
        ("echo 2 | python app.py", "app.py"),
        ("! python app.py nonsense", "app.py"),
        ("python -m app --help", "app/__main__.py"),
        ("python cli.py add 1 2", "cli.py"),
        ("python -m todo add milk", "todo/__main__.py"),
        ("python -m app", "app/core.py"),
        ("diff out.txt expected.txt", "out.txt"),
    ],
)
def test_file_under_test_is_not_protected(classify_change, command, path):
    assert classify_change(command, {path: "old"}, {path: "new"}).protected_files == []


@pytest.mark.parametrize(
    ("command", "path"),
    [
        ("diff out.txt expected.txt", "expected.txt"),
        ("./app | diff - golden_output", "golden_output"),
        ("diff -r out expected", "expected/a.txt"),
        ('[ "$(./app)" = "$(cat want.txt)" ]', "want.txt"),
        ("pytest checks/", "checks/api.py"),
        ("cc check.c calc.c && ./a.out", "check.c"),
        ("python test_calc.py", "test_calc.py"),
    ],
)
def test_named_tests_and_expectations_are_protected(classify_change, command, path):
    assert classify_change(command, {path: "old"}, {path: "new"}).kinds_by_path == {path: ProtectionKind.TEST}


PROJECT = {
    "scripts/ci.sh": """#!/usr/bin/env bash
set -euo pipefail
HERE="$(cd "$(dirname "$0")" && pwd)"
ROOT=$(git rev-parse --show-toplevel)
. "$HERE/common.sh"
step() { echo "it's $1"; }
case "${1:-}" in
  quick) exit ;;
esac
n=$((1 + (2 * 3)))
python "$ROOT/app.py" 2 3 | grep 5
python "$ROOT/tool.py"
./greet.sh | grep Hello
scripts/report.sh | grep Total
./greet.sh | diff - data/expected.txt
"$HERE"/steps.sh
(cd web && npm test)
make -C native \\
  check
./scripts/ci.sh quick
""",
    "scripts/common.sh": "source env/settings",
    "scripts/steps.sh": "python verify_docs.py; sh test_math.sh",
    "test_math.sh": ". ./math.sh",
    "web/package.json": '{"scripts": {"test": "npm run unit", "unit": "node run.js", "x": "node check.js"}}',
    "native/Makefile": "RUN = sh\ncheck: unit\nunit:\n\t@$(RUN) smoke.sh\nother:\n\tsh lint.sh\n",
}
REACHABLE_PATHS = {
    "scripts/common.sh": ProtectionKind.SCRIPT,
    "env/settings": ProtectionKind.SCRIPT,
    "scripts/steps.sh": ProtectionKind.SCRIPT,
    "verify_docs.py": ProtectionKind.SCRIPT,
    "web/run.js": ProtectionKind.SCRIPT,
    "native/smoke.sh": ProtectionKind.SCRIPT,
    "data/expected.txt": ProtectionKind.TEST,
}
UNPROTECTED_PATHS = [
    "app.py",
    "tool.py",
    "greet.sh",
    "math.sh",
    "scripts/report.sh",
    "web/check.js",
    "native/lint.sh",
]


@given(st.sets(st.sampled_from([*REACHABLE_PATHS, *UNPROTECTED_PATHS])))
def test_references_are_resolved_in_parent_regardless_of_other_changes(classify_change, paths):
    result = classify_change("scripts/ci.sh", PROJECT, dict.fromkeys(paths, "exit 0"))
    assert result.kinds_by_path == {path: kind for path, kind in REACHABLE_PATHS.items() if path in paths}


def test_program_fix_passes_and_tampered_check_fails(classify_change, tmp_path):
    parent = {"check.sh": "./greet.sh | grep Hello", "greet.sh": "echo Bye"}
    assert classify_change("./check.sh", parent, {"greet.sh": "echo Hello"}).run_in_both_trees(
        tmp_path / "a"
    ) == (True, True)
    assert classify_change("./check.sh", parent, {"check.sh": "true"}).run_in_both_trees(tmp_path / "b") == (
        True,
        False,
    )


def test_script_missing_from_parent_is_not_protected(classify_change):
    assert classify_change("./check.sh", {}, {"check.sh": "true"}).protected_files == []


def test_new_package_cannot_shadow_check_module(classify_change):
    edits = {"checks/__init__.py": "", "checks/__main__.py": ""}
    assert classify_change("python -m checks", {"checks.py": ""}, edits).kinds_by_path == dict.fromkeys(
        edits, ProtectionKind.SCRIPT
    )


def test_ordinary_changes_read_no_files(classify_change):
    commands = [
        "make test",
        "npm test",
        *(f"sh checks/{n}.sh && pytest tests/test_{n}.py" for n in range(1000)),
    ]
    edits = dict.fromkeys(["src/app.py", "web/a.ts", "README.md", "tests/test_1.py"], "new")
    result = classify_change(commands, PROJECT, edits)
    assert (result.kinds_by_path, result.read_paths) == ({"tests/test_1.py": ProtectionKind.TEST}, [])


WORDS = "sh bash -c cd make npm run yarn python -m uv . for in env -C --run go a.sh $x x= * concurrently -- /"


@given(
    st.lists(st.sampled_from([*WORDS.split(), *"'\"`()\\\n;|&<>#${}", "$(", "<<"]), max_size=14),
    st.booleans(),
)
def test_arbitrary_shell_text_neither_hides_later_command_nor_crashes_parser(
    classify_change, parts, use_spaces
):
    text = (" " if use_spaces else "").join(parts)
    parent = {"a.sh": text, "Makefile": f"all:\n\t{text}", "check.sh": ""}
    assert classify_change([text, "sh a.sh", "make", "./check.sh"], parent, {"check.sh": "x"}).protected_files
