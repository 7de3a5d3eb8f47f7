"""Finds a project's usual test command."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

from loomwork.graders.detect.manifests import (
    detect_node_manager,
    detect_python_manager,
    read_package,
    read_text,
    read_toml,
)
from loomwork.graders.detect.projects import (
    PathPredicate,
    find_node_workspace,
    find_python_project,
    prefix_directory,
)
from loomwork.graders.protection.programs import JUSTFILES, MAKEFILES
from loomwork.graders.protection.shared_files import is_placeholder_script
from loomwork.workers.base.files import list_search_directories

PYTHON_TEST_GLOBS = ("test_*.py", "*_test.py", "tests.py")
NODE_TEST_GLOBS = ("*[._]test.[jt]s*", "*[._]spec.[jt]s*")

# The first row whose files all exist determines the command.
_COMMANDS_BY_MARKER_FILES = (
    (("go.mod",), "go test ./..."),
    (("pom.xml", "mvnw"), "./mvnw -B test"),
    (("pom.xml",), "mvn -B test"),
    (("gradlew",), "./gradlew test"),
    (("build.gradle*",), "gradle test"),
    (("mix.exs", "test"), "mix test"),
    (("mix.exs", "apps/*/test"), "mix test"),
    (("Package.swift", "Tests"), "swift test"),
    (("Gemfile", "spec"), "bundle exec rspec"),
    (("bin/rails", "test"), "bin/rails test"),
    (("Gemfile", "Rakefile", "test"), "bundle exec rake test"),
    (("spec/**/*_spec.rb",), "rspec"),
    (("*.sln*",), "dotnet test"),
    (("test/*.bats",), "bats test"),
    (("tests/*.bats",), "bats tests"),
)
# For a package with no `test` script: the dependency, and the command that runs its tests once.
_NODE_COMMAND_BY_DEPENDENCY = {
    "vitest": "vitest run",
    "jest": "jest",
    "mocha": "mocha",
    "@playwright/test": "playwright test",
}
_NODE_EXECUTOR_BY_MANAGER = {"npm": "npx", "pnpm": "pnpm exec", "yarn": "yarn", "bun": "bunx"}
_EXCLUDED_DIRECTORIES = {
    "node_modules",
    "site-packages",
    "venv",
    "vendor",
    "target",
    "build",
    "dist",
    "__pycache__",
}
_TEST_SEARCH_DEPTH = 4
_TEST_RUNNER_PATTERN = re.compile(
    r"\b((py|unit|c|nex|vi)?test|jest|tox|nox|rspec|bats)\b|\btest_\w|\btests/\w"
)


def detect_verify(root: Path, directory: str = "") -> str | None:
    """Return the test command of the project in `directory`, to be run at `root`; None if it has no tests."""
    project = root / directory
    recipe, is_only_lint = _detect_recipe_command(project)
    if recipe and not is_only_lint:
        return prefix_directory(directory, recipe)
    # A project in two languages is verified only when both suites pass.
    commands = (
        _detect_python_command(
            project, root / find_python_project(root, directory, _make_exists_predicate(root))
        ),
        _detect_node_command(
            project, root / find_node_workspace(root, directory, _make_exists_predicate(root))
        ),
        _detect_cargo_command(root, directory)
        or _detect_module_command(root, directory)
        or _detect_marker_command(project),
        _detect_php_command(project),
        recipe,
    )
    command = " && ".join(filter(None, commands))
    return prefix_directory(directory, command) if command else None


def has_python_tests(directory: Path) -> bool:
    return any(_find_python_tests(directory))


def _make_exists_predicate(directory: Path) -> PathPredicate:
    return lambda name: (directory / name).exists()


def _detect_recipe_command(root: Path) -> tuple[str | None, bool]:
    """Return the make or just command, and whether it appears to only lint, as `check` often does."""
    makefile, justfile = (
        next(filter(None, (read_text(root / name) for name in names)), "") for names in (MAKEFILES, JUSTFILES)
    )
    for target in ("test", "tests", "check"):
        for program, text, rule in (
            ("make", makefile, rf"^([\w./-]+ +)*{target}( +[\w./-]+)* *:(?!:?=)"),
            ("just", justfile, rf"^@?{target}( +(\*\w+|\w+=\S+))* *:(?!=)"),
        ):
            if re.search(rule, text, re.MULTILINE):
                # make skips the recipe of a target that exists as a file or directory, unless it is phony.
                is_phony = re.search(rf"(?m)^\.PHONY *:([^#\n]|\\\n)*(?<=[\s:]){target}(?!\S)", text)
                needs_force = program == "make" and (root / target).exists() and not is_phony
                command = f"{program} -B {target}" if needs_force else f"{program} {target}"
                return command, target == "check" and not _TEST_RUNNER_PATTERN.search(text)
    return None, False


def _detect_marker_command(root: Path) -> str | None:
    for markers, command in _COMMANDS_BY_MARKER_FILES:
        if all(any(root.glob(marker)) for marker in markers):
            return command
    return None


def _detect_cargo_command(root: Path, directory: str) -> str | None:
    project = root / directory
    if not (project / "Cargo.toml").exists():
        return None
    configs = (root / parent / ".config/nextest.toml" for parent in list_search_directories(directory))
    if not (any(config.exists() for config in configs) and shutil.which("cargo-nextest")):
        return "cargo test"
    # nextest does not run doctests, and `cargo test --doc` fails without a library target.
    is_package = bool(read_toml(project / "Cargo.toml", "package"))
    members = ["."] if is_package else read_toml(project / "Cargo.toml", "workspace").get("members", ())
    has_library = any(any(project.glob(f"{member}/src/lib.rs")) for member in members)
    return "cargo nextest run && cargo test --doc" if has_library else "cargo nextest run"


def _detect_module_command(root: Path, directory: str) -> str | None:
    """Return the command for a module of a Maven or Gradle build that is defined in an ancestor."""
    project = root / directory
    if (project / "gradlew").exists() or (project / "mvnw").exists():
        return None
    for parent in list_search_directories(directory)[1:]:
        build_directory, relative_build_directory = root / parent, os.path.relpath(root / parent, project)
        module = project.relative_to(build_directory).as_posix()
        if f"<module>{module}</module>" in read_text(build_directory / "pom.xml"):
            maven = f"{relative_build_directory}/mvnw" if (build_directory / "mvnw").exists() else "mvn"
            return f"{maven} -B -f {relative_build_directory}/pom.xml -pl {shlex.quote(module)} -am test"
        if (build_directory / "gradlew").exists() and any(project.glob("build.gradle*")):
            return f"{relative_build_directory}/gradlew test"
    return None


def _detect_php_command(project_directory: Path) -> str | None:
    package = read_package(project_directory, "composer.json")
    if isinstance(scripts := package.get("scripts"), dict) and scripts.get("test"):
        return "composer run-script --timeout=0 test"  # by default, Composer ends a script after 300 s
    dependencies = _list_dependencies(package, "require", "require-dev")
    if "pestphp/pest" in dependencies:
        return "vendor/bin/pest"
    is_vendored = "phpunit/phpunit" in dependencies or (project_directory / "vendor/bin/phpunit").exists()
    is_vendored |= '"phpunit/phpunit"' in read_text(project_directory / "composer.lock")
    program = "phpunit" if not is_vendored and shutil.which("phpunit") else "vendor/bin/phpunit"
    if any(project_directory.glob("phpunit*.xml*")):
        return program if (project_directory / "composer.json").exists() else "phpunit"
    return f"{program} tests" if is_vendored and (project_directory / "tests").is_dir() else None


def _list_dependencies(package: dict[str, object], *sections: str) -> set[str]:
    return {name for section in sections if isinstance(table := package.get(section), dict) for name in table}


def _detect_python_command(root: Path, lock_directory: Path) -> str | None:
    test_paths = list(_find_python_tests(root))
    config_text = "".join(read_text(root / name) for name in ("pyproject.toml", "setup.cfg", "tox.ini"))
    is_configured = (
        re.search(r"^\[(tool[.:])?pytest", config_text, re.MULTILINE) or (root / "pytest.ini").exists()
    )
    if not test_paths and not is_configured:
        return None
    command_prefix = (
        f"{manager} run "
        if (manager := detect_python_manager(_make_exists_predicate(lock_directory)))
        else ""
    )
    python = f"{command_prefix}python" if command_prefix else "python3"
    requirements_text = "".join(map(read_text, root.glob("*requirements*.txt")))
    if (
        not is_configured
        and "pytest" not in config_text + requirements_text
        and not (root / "conftest.py").exists()
    ):
        if (root / "manage.py").exists():
            return f"{python} manage.py test"
        if arguments := _detect_unittest_arguments(root, test_paths):
            return f"{python} -m {arguments}"
    # pytest does not collect tests.py by default.
    if not is_configured and test_paths == [root / "tests.py"]:
        return f"{python} -m pytest tests.py"
    # `-m` puts the root on sys.path, which the tests of a project that is not installed rely on.
    return f"{command_prefix}pytest" if command_prefix and is_configured else f"{python} -m pytest"


def _find_python_tests(root: Path) -> Iterator[Path]:
    return find_files(root, *PYTHON_TEST_GLOBS)


def find_files(root: Path, *patterns: str) -> Iterator[Path]:
    for directory, subdirectories, names in os.walk(root):
        is_at_max_depth = len(Path(directory).relative_to(root).parts) >= _TEST_SEARCH_DEPTH
        subdirectories[:] = [
            name
            for name in subdirectories
            if not (is_at_max_depth or name.startswith(".") or name in _EXCLUDED_DIRECTORIES)
        ]
        for name in names:
            if any(fnmatch(name, pattern) for pattern in patterns):
                yield Path(directory, name)


def _detect_unittest_arguments(root: Path, test_paths: list[Path]) -> str | None:
    """Return the arguments of `python -m` that run all `test_paths` with unittest, or None if impossible."""
    for test_path in test_paths:
        text = read_text(test_path)
        needs_pytest = re.search(r"^(async )?def test|^class Test\w*:|\bpytest\b", text, re.MULTILINE)
        if needs_pytest or "TestCase" not in text or not test_path.name.startswith("test"):
            return None

    def is_discoverable_from(start_directory: Path) -> bool:
        parent_packages = {
            parent
            for test_path in test_paths
            for parent in test_path.parents
            if not start_directory.is_relative_to(parent)
        }
        return all(
            parent.is_relative_to(start_directory) and (parent / "__init__.py").exists()
            for parent in parent_packages
        )

    if is_discoverable_from(root):
        return "unittest"
    start_directories = (
        name
        for name in ("tests", "test")
        if all(test_path.is_relative_to(root / name) for test_path in test_paths)
    )
    return next(
        (f"unittest discover -s {name}" for name in start_directories if is_discoverable_from(root / name)),
        None,
    )


def _detect_node_command(root: Path, workspace_directory: Path) -> str | None:
    package = read_package(root)
    scripts = package.get("scripts")
    script = scripts.get("test") if isinstance(scripts, dict) else None
    manager = detect_node_manager(
        read_package(workspace_directory), _make_exists_predicate(workspace_directory)
    )
    if not isinstance(script, str) or is_placeholder_script(script):
        dependencies = _list_dependencies(package, "dependencies", "devDependencies")
        if runner := next(
            (command for name, command in _NODE_COMMAND_BY_DEPENDENCY.items() if name in dependencies), None
        ):
            return f"{_NODE_EXECUTOR_BY_MANAGER[manager]} {runner}"
        uses_bun = manager == "bun" or (root / "bunfig.toml").exists()
        return "bun test" if uses_bun and any(find_files(root, *NODE_TEST_GLOBS)) else None
    # `bun test` is Bun's own runner, not the script.
    command = "bun run test" if manager == "bun" else f"{manager} test"
    # Without CI, these watch for changes and never exit.
    return f"CI=true {command}" if re.search(r"\b(react-scripts|craco) test\b", script) else command
