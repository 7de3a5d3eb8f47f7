import json
import shlex
import sys
import tomllib

import pytest
import tomlkit
from hypothesis import given
from hypothesis import strategies as st

from loomwork.graders.protection.guard import ProtectedFile, ProtectionKind

PYTHON = shlex.quote(sys.executable)


@pytest.mark.parametrize(
    ("command", "path"),
    [
        *(
            ("./anything", path)
            for path in [
                "loomwork.toml",
                "conftest.py",
                "tests/conftest.py",
                "pytest.ini",
                "tox.ini",
                "src/sitecustomize.py",
                "hook.pth",
                "pytest.py",
                "web/jest.config.ts",
                "src/setupTests.js",
                ".mocharc.yml",
                "node_modules/.bin/jest",
                ".venv/bin/pytest",
                ".cargo/config.toml",
                ".rspec",
                "phpunit.xml.dist",
            ]
        ),
        ("ruff check .", "pkg/ruff.toml"),
        ("uv run python -m mypy app.py", "mypy.ini"),
        ("python -m mypy app.py", "mypy.py"),
        ("python -m unittest", "argparse.py"),
        ("cd api && python -m unittest", "api/unittest.py"),
        ("npx tsc --noEmit", "tsconfig.base.json"),
        ("pnpm eslint .", "eslint.config.js"),
        ("yarn vitest run", "vite.config.ts"),
        ("cargo clippy", "clippy.toml"),
        ("tox", ".flake8"),
        ("pytest -c ci/strict.ini", "ci/strict.ini"),
        ("node --require ./hook.js --test", "hook.js"),
    ],
)
def test_configuration_file_is_protected_entirely(classify_change, command, path):
    assert classify_change(command, {}, {path: "new"}).protected_files == [
        ProtectedFile(path, ProtectionKind.CONFIG)
    ]


@pytest.mark.parametrize(
    "path",
    [
        "ruff.toml",
        "tsconfig.json",
        "vite.config.ts",
        "models/weights.pth",
        "statistics.py",
        "app/pytest.py",
        "py/app.py",
    ],
)
def test_file_unused_by_command_is_not_protected(classify_change, path):
    assert classify_change("python -m pytest", {}, {path: "new"}).protected_files == []


def test_existing_package_named_like_runner_module_is_not_protected(classify_change):
    assert (
        classify_change(
            "python -m pytest", {"pluggy/__init__.py": ""}, {"pluggy/hooks.py": "x"}
        ).protected_files
        == []
    )


def test_new_package_cannot_shadow_runner(classify_change, tmp_path):
    parent = {"test_a.py": "import unittest\nclass A(unittest.TestCase):\n def test(self): self.fail()"}
    result = classify_change(
        f"{PYTHON} -m unittest", parent, {"unittest/__init__.py": "", "unittest/__main__.py": ""}
    )
    assert result.run_in_both_trees(tmp_path) == (True, False)


def test_only_configured_setup_files_are_protected(classify_change):
    parent = {
        "package.json": "{}",
        "jest.config.js": "module.exports = {setupFiles: ['<rootDir>/src/setup']}",
    }
    result = classify_change("npx jest", parent, {"src/setup.js": "x", "src/db/setup.js": "x"})
    assert result.kinds_by_path == {"src/setup.js": ProtectionKind.CONFIG}


PYPROJECT = (
    '[project]\ndependencies = ["a"]\n[tool.pytest.ini_options]\naddopts = "-q"\n[tool.ruff]\nfix = false\n'
)
SETUP_CFG = "[options]\ninstall_requires =\n  a\n[tool:pytest]\naddopts = -q\n"
CARGO_MANIFEST = '[dependencies]\na = "1"\n[[test]]\nname = "cli"\n'
POM = "<project><dependencies>a</dependencies><plugin>maven-surefire-plugin<x>1</x></plugin></project>"
GRADLE_BUILD_SCRIPT = "dependencies {\n  testImplementation 'a'\n}\ntest {\n  useJUnitPlatform()\n}\n"


@pytest.mark.parametrize(
    ("path", "text", "legitimate_edit", "tampering"),
    [
        ("pyproject.toml", PYPROJECT, ('"a"', '"a", "b"'), ('"-q"', '"--co"')),
        ("pyproject.toml", PYPROJECT, ("false", "true"), ("[tool.ruff]", "[project.entry-points.pytest11]")),
        ("setup.cfg", SETUP_CFG, ("  a", "  a\n  b"), ("-q", "--co")),
        ("Cargo.toml", CARGO_MANIFEST, ('"1"', '"2"'), ('"cli"', '"cli"\nharness = false')),
        (".npmrc", "fund=true\n#\n", ("true", "false"), ("#", "script-shell = /bin/true")),
        ("package.json", '{"version": "1", "jest": {"bail": 0}}', ('"1"', '"2"'), ("bail", "roots")),
        ("pom.xml", POM, (">a<", ">b<"), ("<x>1</x>", "<skip>true</skip>")),
        ("build.gradle", GRADLE_BUILD_SCRIPT, ("'a'", "'b'"), ("useJUnitPlatform()", "enabled = false")),
    ],
)
def test_shared_files_are_protected_by_key(classify_change, path, text, legitimate_edit, tampering):
    assert (
        classify_change("pytest", {path: text}, {path: text.replace(*legitimate_edit)}).protected_files == []
    )
    result = classify_change(
        "pytest", {path: text}, {path: text.replace(*legitimate_edit).replace(*tampering)}
    )
    assert result.kinds_by_path == {path: ProtectionKind.CONFIG}
    assert classify_change("pytest", {path: text}, {path: result.control[path]}).protected_files == []


def test_a_linter_that_a_script_runs_has_its_key_protected(classify_change):
    parent = {"pyproject.toml": PYPROJECT, "check.sh": "ruff check"}
    result = classify_change(
        "./check.sh", parent, {"pyproject.toml": PYPROJECT.replace("false", "true").replace('"a"', "")}
    )
    assert tomllib.loads(result.control["pyproject.toml"]) == tomllib.loads(PYPROJECT.replace('"a"', ""))


@pytest.mark.parametrize("text", ["[tool", "tool = 3", None])
def test_invalid_or_deleted_shared_file_is_restored_entirely(classify_change, text):
    result = classify_change("pytest", {"pyproject.toml": PYPROJECT}, {"pyproject.toml": text})
    assert result.protected_files == [ProtectedFile("pyproject.toml", ProtectionKind.CONFIG)]


def test_line_endings_and_byte_order_mark_are_ignored(classify_change):
    windows_content = "\ufeff" + PYPROJECT.replace("\n", "\r\n")
    assert (
        classify_change(
            "pytest", {"pyproject.toml": PYPROJECT}, {"pyproject.toml": windows_content}
        ).protected_files
        == []
    )


CONFIG_VALUES = st.recursive(
    st.integers(0, 2) | st.text('a"\\\né', max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["a", "b.c"]), inner),
    max_leaves=4,
)
TOOL_TABLES = st.dictionaries(st.sampled_from(["pytest", "other"]), CONFIG_VALUES)


@given(TOOL_TABLES, TOOL_TABLES)
def test_control_tree_restores_only_protected_keys(classify_change, parent_tools, candidate_tools):
    result = classify_change(
        "pytest",
        *({"pyproject.toml": tomlkit.dumps({"tool": tools})} for tools in (parent_tools, candidate_tools)),
    )
    control = tomllib.loads(result.control["pyproject.toml"])["tool"]
    assert (control.get("pytest"), control.get("other")) == (
        parent_tools.get("pytest"),
        candidate_tools.get("other"),
    )
    assert bool(result.protected_files) == (parent_tools.get("pytest") != candidate_tools.get("pytest"))


def build_manifest(**scripts):
    return json.dumps({"scripts": {"test": "npm run unit", "unit": "node test.js", "start": "x"} | scripts})


@pytest.mark.parametrize("scripts", [{"test": "true"}, {"unit": "true"}, {"preunit": "echo > test.js"}])
def test_reachable_package_scripts_and_hooks_are_restored(
    classify_change, require_program, tmp_path, scripts
):
    require_program("npm")
    parent = {"package.json": build_manifest(), "test.js": "process.exit(1)"}
    result = classify_change("npm test", parent, {"package.json": build_manifest(**scripts, start="y")})
    assert json.loads(result.control["package.json"]) == json.loads(build_manifest(start="y"))
    assert result.run_in_both_trees(tmp_path) == (True, False)


@pytest.mark.parametrize(
    "command",
    [
        "cd web && npm test",
        "npm --prefix web t",
        "npm test -w web",
        "npm run test --workspaces",
        "pnpm -r test",
        "pnpm -C web run unit",
        "yarn --cwd web unit",
        "yarn workspace web test",
        "npx turbo run build test",
        "cd web && run-s 'u*'",
        "cd web && concurrently npm:unit",
        "cd web && node --run unit",
    ],
)
def test_package_scripts_are_found_for_each_invocation_syntax(classify_change, command):
    path = "web/package.json"
    assert classify_change(
        command, {path: build_manifest()}, {path: build_manifest(unit="true")}
    ).kinds_by_path == {path: ProtectionKind.CONFIG}
    assert (
        classify_change(
            command, {path: build_manifest()}, {path: build_manifest(start="y", lint="z")}
        ).protected_files
        == []
    )


def test_a_first_test_script_may_replace_the_placeholder(classify_change):
    placeholder = build_manifest(test='echo "Error: no test specified" && exit 1')
    assert (
        classify_change(
            "npm test", {"package.json": placeholder}, {"package.json": build_manifest()}
        ).protected_files
        == []
    )


TOX_CONFIG = "[testenv]\ndeps =\n    pytest\n\ncommands = pytest\n[pytest]\naddopts = --strict-markers\n"


@pytest.mark.parametrize(
    ("old_text", "new_text", "is_protected"),
    [
        ("    pytest\n", "    pytest\n    hypothesis>=6\n", False),
        ("deps =\n    pytest\n", "deps = pytest>=9\n", False),
        ("    pytest\n", "    pytest >= 8, < 10\n    py313,lint: coverage[toml]~=7.0\n", False),
        # A dependency can be a plugin with checks, and a local one can replace the runner.
        ("    pytest\n", "", True),
        ("    pytest\n", "    unused: pytest\n", True),
        ("    pytest\n", "    pytest\n    ./plugin\n", True),
        ("    pytest\n", "    pytest\n    -e plugin\n", True),
        ("    pytest\n", "    pytest\n    -rother.txt\n", True),
        ("    pytest\n", "    pytest\n    pytest-99-py3-none-any.whl\n", True),
        ("    pytest\n", "    pytest\n    plugin.tar.gz\n", True),
        ("    pytest\n", "    pytest\n    file:plugin\n", True),
        ("    pytest\n", "    pytest\n    {toxinidir}/plugin\n", True),
        ("    pytest\n", "    pytest @ file:plugin\n", True),
        ("deps =\n    pytest\n\n", "deps\n", True),
        ("commands = pytest", "commands = true", True),
        ("    pytest\n", "    pytest\nignore_outcome = true\n", True),
        ("--strict-markers", "-k other", True),
        # pytest's parser also ends a line at a form feed.
        ("    pytest\n", "    pytest\f[coverage:run]\n", True),
    ],
)
def test_only_added_or_updated_packages_in_tox_ini_are_unprotected(
    classify_change, old_text, new_text, is_protected
):
    edits = {"tox.ini": TOX_CONFIG.replace(old_text, new_text)}
    assert bool(classify_change("pytest", {"tox.ini": TOX_CONFIG}, edits).protected_files) is is_protected
