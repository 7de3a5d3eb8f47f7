import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from loomwork.graders.detect import detect_setup, detect_verify, find_project_directory

PHPUNIT_MANIFEST = '{"require-dev": {"phpunit/phpunit": "*"}}'
PYTEST_SOURCE = "def test_a():\n    assert True\n"
UNITTEST_SOURCE = "import unittest\nclass A(unittest.TestCase):\n    def test_a(self): pass\n"


@pytest.fixture(autouse=True)
def deactivate_virtualenv(monkeypatch):
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)


def test_active_virtualenv_replaces_uninstalled_manager(tmp_path, monkeypatch):
    write_files(tmp_path, {"tests/test_a.py": PYTEST_SOURCE, "uv.lock": ""})
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path))
    assert (detect_verify(tmp_path), detect_setup(tmp_path, "uv.lock".__eq__)) == ("python3 -m pytest", None)


def build_package_json(test="node --test", **fields):
    return json.dumps({"name": "app", "version": "1.0.0", "scripts": {"test": test}} | fields)


def write_files(root, files):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)


@pytest.mark.parametrize(
    ("files", "command"),
    [
        ({}, None),
        ({"pyproject.toml": "[project]", "app.py": ""}, None),
        ({".venv/lib/test_a.py": PYTEST_SOURCE, "node_modules/a/test_a.py": PYTEST_SOURCE}, None),
        ({"Makefile": "test: all\n\tx", "test_a.py": PYTEST_SOURCE}, "make test"),
        ({"Makefile": "test:\n\tx", "test/a.sh": ""}, "make -B test"),
        ({"Makefile": ".PHONY: test-all # test\ntest:\n\tx", "test/a.sh": ""}, "make -B test"),
        ({"Makefile": ".PHONY: all \\\n  test\ntest:\n\tx", "test/a.sh": ""}, "make test"),
        ({"Makefile": "\ufeffall check:\r\n\tx"}, "make check"),
        ({"Makefile": "test := 1\n.PHONY: test\nlatest:\ntest-data:"}, None),
        (
            {"Makefile": "check:\n\truff check tests", "test_a.py": PYTEST_SOURCE},
            "python3 -m pytest && make check",
        ),
        ({"Makefile": "check:\n\truff check\n\tpytest", "test_a.py": PYTEST_SOURCE}, "make check"),
        ({"tests.py": PYTEST_SOURCE}, "python3 -m pytest tests.py"),
        ({"package.json": build_package_json("react-scripts test")}, "CI=true npm test"),
        ({"justfile": "test *args:\n  x"}, "just test"),
        ({"package.json": build_package_json()}, "npm test"),
        ({"package.json": build_package_json(), "pnpm-lock.yaml": ""}, "pnpm test"),
        ({"package.json": build_package_json(packageManager="yarn@4.1.0")}, "yarn test"),
        ({"package.json": build_package_json(), "bun.lock": ""}, "bun run test"),
        ({"package.json": build_package_json('echo "Error: no test specified" && exit 1')}, None),
        ({"package.json": "[broken"}, None),
        ({"tests/test_a.py": PYTEST_SOURCE, "uv.lock": "", "pytest.ini": ""}, "uv run pytest"),
        ({"tests/test_a.py": PYTEST_SOURCE, "poetry.lock": ""}, "poetry run python -m pytest"),
        ({"test_a.py": UNITTEST_SOURCE, "requirements-dev.txt": "pytest"}, "python3 -m pytest"),
        ({"app/tests.py": UNITTEST_SOURCE, "manage.py": ""}, "python3 manage.py test"),
        ({"test_a.py": PYTEST_SOURCE, "package.json": build_package_json()}, "python3 -m pytest && npm test"),
        ({"Cargo.toml": ""}, "cargo test"),
        ({"go.mod": ""}, "go test ./..."),
        ({"pom.xml": ""}, "mvn -B test"),
        ({"build.gradle.kts": "", "gradlew": ""}, "./gradlew test"),
        ({"Gemfile": "", "spec/a_spec.rb": ""}, "bundle exec rspec"),
        ({"spec/models/a_spec.rb": ""}, "rspec"),
        ({"mix.exs": "", "test/a_test.exs": ""}, "mix test"),
        ({"mix.exs": "", "apps/a/test/a_test.exs": ""}, "mix test"),
        ({"composer.json": PHPUNIT_MANIFEST, "phpunit.dist.xml": ""}, "vendor/bin/phpunit"),
        ({"composer.json": PHPUNIT_MANIFEST, "tests/ATest.php": ""}, "vendor/bin/phpunit tests"),
        ({"composer.json": '{"require-dev": {"pestphp/pest": "*"}}'}, "vendor/bin/pest"),
        ({"composer.json": '{"scripts": {"test": "phpunit"}}'}, "composer run-script --timeout=0 test"),
        ({"composer.json": "{}"}, None),
        ({"phpunit.xml": ""}, "phpunit"),
        ({"package.json": build_package_json(None, devDependencies={"mocha": "*"})}, "npx mocha"),
        (
            {
                "package.json": build_package_json(None, devDependencies={"@playwright/test": "*"}),
                "pnpm-lock.yaml": "",
            },
            "pnpm exec playwright test",
        ),
        ({"package.json": build_package_json(None), "bun.lock": "", "src/a.test.ts": ""}, "bun test"),
        ({"package.json": build_package_json(None), "bun.lock": ""}, None),
    ],
)
def test_verify_command_is_detected(tmp_path, files, command):
    write_files(tmp_path, files)
    assert detect_verify(tmp_path) == command


@pytest.mark.parametrize(
    ("files", "runner"),
    [
        ({"test_a.py": UNITTEST_SOURCE, "test_b.py": UNITTEST_SOURCE}, "unittest"),
        ({"tests/test_a.py": UNITTEST_SOURCE, "tests/test_b.py": UNITTEST_SOURCE}, "unittest"),
        (
            {"tests/__init__.py": "", "tests/test_a.py": UNITTEST_SOURCE, "test_b.py": UNITTEST_SOURCE},
            "unittest",
        ),
        ({"tests/test_a.py": UNITTEST_SOURCE, "tests/deep/test_b.py": UNITTEST_SOURCE}, "pytest"),
        ({"tests/test_a.py": UNITTEST_SOURCE, "tests/test_b.py": PYTEST_SOURCE}, "pytest"),
    ],
)
def test_detected_python_command_runs_every_test(tmp_path, files, runner):
    write_files(tmp_path, {"app.py": ""} | {path: f"import app\n{text}" for path, text in files.items()})
    command = detect_verify(tmp_path)
    env = os.environ | {"PATH": str(Path(sys.executable).parent)}
    run = subprocess.run(command, shell=True, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert runner in command
    assert "Ran 2 tests" in run.stderr or "2 passed" in run.stdout


NPM_OPTIONS = "--no-audit --no-fund"


@pytest.mark.parametrize(
    ("files", "command"),
    [
        ({"pyproject.toml": ""}, None),
        ({"uv.lock": ""}, "uv sync --frozen"),
        (
            {"uv.lock": "", "pyproject.toml": "[project.optional-dependencies]\ntest = []\ngpu = []"},
            "uv sync --frozen --extra test",
        ),
        ({"poetry.lock": ""}, "poetry install --no-interaction"),
        ({"package.json": build_package_json(), "pnpm-lock.yaml": ""}, "pnpm install --frozen-lockfile"),
        (
            {"package.json": build_package_json(), "yarn.lock": "# yarn lockfile v1"},
            "yarn install --frozen-lockfile",
        ),
        ({"package.json": build_package_json(), "yarn.lock": "__metadata:"}, "yarn install --immutable"),
        (
            {"uv.lock": "", "package.json": "{}", "package-lock.json": ""},
            f"uv sync --frozen && npm ci {NPM_OPTIONS}",
        ),
    ],
)
def test_setup_follows_the_tracked_lock_files(tmp_path, files, command):
    write_files(tmp_path, files)
    assert detect_setup(tmp_path, files.__contains__) == command
    assert detect_setup(tmp_path, lambda path: False) is None


@pytest.mark.parametrize(
    ("initial_files", "verify", "directory"),
    [
        ({"package.json": build_package_json(dependencies={"dep": "file:dep"})}, None, ""),
        ({"package.json": build_package_json()}, None, ""),
        ({}, "npx jest", ""),
        ({"Makefile": "test:\n\tcd 'my web' && npm test\n"}, "make test", "my web/"),
    ],
)
def test_setup_installs_what_a_task_adds_and_writes_no_lock_file(
    tmp_path, require_program, initial_files, verify, directory
):
    require_program("npm")
    write_files(tmp_path, initial_files)
    command = detect_setup(tmp_path, initial_files.__contains__, verify)
    env = os.environ | {"npm_config_offline": "true"}
    write_files(tmp_path, {f"{directory}dep/package.json": build_package_json(name="dep")})
    subprocess.run(command, shell=True, cwd=tmp_path, env=env, check=True)
    write_files(tmp_path, {f"{directory}package.json": build_package_json(dependencies={"dep": "file:dep"})})
    subprocess.run(command, shell=True, cwd=tmp_path, env=env, check=True)
    assert sorted(os.listdir(tmp_path / directory)) == ["dep", "node_modules", "package.json"]
    assert (tmp_path / directory / "node_modules/dep/package.json").exists()


def test_subdirectory_with_own_lock_file_is_installed_separately(tmp_path):
    files = {"package.json": "{}", "package-lock.json": "", "web/package.json": build_package_json()}
    write_files(tmp_path, files)
    assert detect_setup(tmp_path, files.__contains__, "npm --prefix web test") == f"npm ci {NPM_OPTIONS}"
    files["web/pnpm-lock.yaml"] = ""
    assert "web; then pnpm install" in detect_setup(tmp_path, files.__contains__, "npm --prefix web test")


def test_nextest_is_used_only_if_configured_and_installed(tmp_path, monkeypatch):
    write_files(
        tmp_path, {"Cargo.toml": '[package]\nname = "a"', ".config/nextest.toml": "", "bin/cargo-nextest": ""}
    )
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert detect_verify(tmp_path) == "cargo test"
    (tmp_path / "bin/cargo-nextest").chmod(0o755)
    assert detect_verify(tmp_path) == "cargo nextest run"
    write_files(tmp_path, {"src/lib.rs": ""})
    assert detect_verify(tmp_path) == "cargo nextest run && cargo test --doc"


def test_manifests_of_ecosystems_that_verify_does_not_use_are_ignored(tmp_path):
    files = dict.fromkeys(("go.mod", "Gemfile", "composer.json", "mix.exs", "requirements.txt"), "")
    write_files(tmp_path, files)
    assert detect_setup(tmp_path, files.__contains__, "go test ./...") is None


@pytest.mark.parametrize(
    ("start_directory", "expected"),
    [
        (".", ""),
        ("svc", "svc"),
        ("svc/plans/next", "svc"),
        ("svc/tests", "svc"),
        ("docs", ""),
        ("untracked", ""),
    ],
)
def test_project_search_skips_test_docs_and_untracked_directories(tmp_path, start_directory, expected):
    files = dict.fromkeys(("svc/requirements.txt", "svc/tests/requirements.txt", "docs/requirements.txt"), "")
    files["svc/tests/test_a.py"] = PYTEST_SOURCE
    write_files(tmp_path, files | {"untracked/package.json": build_package_json()})
    assert find_project_directory(tmp_path, start_directory, files.__contains__) == expected


@pytest.mark.parametrize(
    ("files", "expected_verify", "expected_setup"),
    [
        (
            {
                "pnpm-workspace.yaml": "packages: ['apps/*']",
                "pnpm-lock.yaml": "",
                "apps/a/package.json": build_package_json(),
            },
            "pnpm test",
            "pnpm install --frozen-lockfile",
        ),
        (
            {"package.json": build_package_json(workspaces={"packages": ["./apps/**"]}), "yarn.lock": ""}
            | {"apps/a/package.json": build_package_json()},
            "yarn test",
            "yarn install --frozen-lockfile",
        ),
        (
            {
                "package.json": build_package_json(),
                "yarn.lock": "",
                "apps/a/package.json": build_package_json(),
                "apps/a/bun.lock": "",
            },
            "bun run test",
            "(if cd ./apps/a; then bun install --frozen-lockfile; fi)",
        ),
        (
            {"uv.lock": "", "apps/a/requirements.txt": "", "apps/a/test_a.py": PYTEST_SOURCE},
            "python3 -m pytest",
            "(cd ./apps/a && loomwork-pip-install)",
        ),
        (
            {"package.json": build_package_json(), "package-lock.json": "", "apps/a/go.mod": ""},
            "go test ./...",
            None,
        ),
        ({"gradlew": "", "apps/a/build.gradle": ""}, "../../gradlew test", None),
        (
            {"pom.xml": "<module>apps/a</module>", "apps/a/pom.xml": ""},
            "mvn -B -f ../../pom.xml -pl apps/a -am test",
            None,
        ),
    ],
)
def test_subproject_uses_the_root_only_as_a_workspace_member(
    tmp_path, files, expected_verify, expected_setup
):
    write_files(tmp_path, files)
    verify = detect_verify(tmp_path, "apps/a")
    assert verify == f"cd ./apps/a && {expected_verify}"
    assert detect_setup(tmp_path, files.__contains__, verify, ["apps/a"]) == expected_setup


UNRELATED_MAKEFILE = {"Makefile": "test:\n\ttrue\n"}
UNTESTED_SERVICE = {"svc/requirements.txt": "", "svc/app.py": ""}
SERVICE_TESTS = {"svc/tests/test_a.py": PYTEST_SOURCE}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (UNRELATED_MAKEFILE | UNTESTED_SERVICE, "svc"),
        (UNRELATED_MAKEFILE | SERVICE_TESTS, "svc"),
        (UNRELATED_MAKEFILE | {"svc/package.json": "{}"}, "svc"),
        (UNRELATED_MAKEFILE | {"svc/a.test.js": ""}, "svc"),
        (UNRELATED_MAKEFILE | {"svc/app.py": ""}, ""),
        (UNRELATED_MAKEFILE | {"svc/nested/setup.py": "", "svc/nested/test_a.py": PYTEST_SOURCE}, ""),
        ({"package.json": build_package_json(), "svc/package.json": "{}"}, "svc"),
        ({"package.json": build_package_json(workspaces=["svc"]), "svc/package.json": "{}"}, ""),
        ({"package.json": build_package_json(), "svc/a.test.js": ""}, ""),
        ({"package.json": build_package_json()} | SERVICE_TESTS, ""),
        ({"test_a.py": PYTEST_SOURCE} | UNTESTED_SERVICE, ""),
        ({"test_a.py": UNITTEST_SOURCE} | UNTESTED_SERVICE, "svc"),
        ({"pytest.ini": "[pytest]"} | SERVICE_TESTS, ""),
        ({"pytest.ini": "[pytest]\ntestpaths =\n  api\n  tests"} | SERVICE_TESTS, "svc"),
        ({"pyproject.toml": '[tool.pytest]\ntestpaths = ["api", "svc/tests"]'} | SERVICE_TESTS, ""),
        ({"manage.py": "", "svc/tests.py": UNITTEST_SOURCE}, ""),
        ({"Makefile": "test:\n\tpytest -q\n"} | SERVICE_TESTS, ""),
        ({"Makefile": "test:\n\tpytest api\n"} | SERVICE_TESTS, "svc"),
        ({"Makefile": "test:\n\tpytest svc/tests\n"} | SERVICE_TESTS, ""),
        ({"Makefile": "test:\n\tcd svc && pytest\n"} | UNTESTED_SERVICE, ""),
        ({"Makefile": "test:\n\t$(MAKE) -C svc\n", "svc/Makefile": "all:\n"}, ""),
    ],
)
def test_partial_project_is_skipped_only_if_root_command_covers_it(tmp_path, files, expected):
    write_files(tmp_path, files)
    for start_directory in ("svc", "svc/tests", "svc/docs"):
        assert find_project_directory(tmp_path, start_directory, files.__contains__) == expected
