"""The configuration files, and keys in shared files, of each test runner, linter and type checker."""

import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from posixpath import basename

from loomwork.graders.protection.shared_files import ConfigKeyPath


@dataclass(frozen=True)
class _ToolConfigRule:
    # Space-separated tool names. If empty, the rule applies to every verify command.
    tools: str
    # Space-separated globs, matched at any depth.
    files: str = ""
    # Space-separated entries of the form `file:path>to>key`.
    keys: str = ""


_RUNNER_RULES = (
    _ToolConfigRule("", "loomwork.toml"),
    _ToolConfigRule(
        "",
        "conftest.py pytest.ini .pytest.ini pytest.toml .pytest.toml tox.ini tox.toml noxfile.py .coveragerc "
        "sitecustomize.py usercustomize.py sitecustomize/* usercustomize/* "
        "*.dist-info/entry_points.txt .venv/*",
        "pyproject.toml:tool>pytest* pyproject.toml:tool>coverage pyproject.toml:tool>tox "
        "pyproject.toml:project>entry-points>pytest11 pyproject.toml:project>scripts>pytest "
        "pyproject.toml:tool>poetry>plugins>pytest11 "
        "setup.cfg:tool:pytest setup.cfg:coverage:* setup.cfg:tox:tox setup.cfg:testenv*",
    ),
    _ToolConfigRule(
        "",
        "jest.config.* jest.*.config.* jest[.-]setup.* jest[.-]e2e.json vitest.config.* vitest.*.config.* "
        "vitest.workspace.* vitest[.-]setup.* setupTests.* setup[-.]tests.* setup-jest.* .mocharc* "
        "mocha.opts "
        "ava.config.* .taprc .nycrc* .c8rc* karma.conf.* jasmine.json playwright.config.* cypress.config.* "
        "node_modules/* .pnpmfile.cjs .yarn/releases/* .yarn/plugins/*",
        "package.json:jest package.json:mocha package.json:ava package.json:tap package.json:c8 "
        "package.json:nyc "
        ".npmrc:script-shell .npmrc:node-options .npmrc:ignore-scripts .npmrc:if-present "
        ".npmrc:shell-emulator "
        ".npmrc:workspace .npmrc:workspaces .npmrc:userconfig .npmrc:globalconfig bunfig.toml:test",
    ),
    _ToolConfigRule(
        "",
        ".cargo/config .cargo/config.toml .config/nextest.toml",
        "Cargo.toml:test Cargo.toml:lib>test Cargo.toml:lib>doctest Cargo.toml:lib>harness "
        "Cargo.toml:package>autotests Cargo.toml:profile>test Cargo.toml:workspace>default-members",
    ),
    _ToolConfigRule(
        "",
        ".rspec .simplecov phpunit.xml* phpunit.dist.xml *.runsettings xunit.runner.json *.xctestplan "
        "junit-platform.properties testng.xml .mvn/*.config .mvn/wrapper/* CTestCustom.cmake "
        ".shellspec .proverc",
    ),
    _ToolConfigRule("vitest", "vite.config.*"),
    _ToolConfigRule("yarn", ".yarnrc .yarnrc.yml"),
    _ToolConfigRule("turbo", "turbo.json"),
    _ToolConfigRule("rake", "Rakefile"),
    _ToolConfigRule("task", "Taskfile.y*ml"),
    _ToolConfigRule("hatch", "hatch.toml", "pyproject.toml:tool>hatch>envs"),
    _ToolConfigRule("pdm", keys="pyproject.toml:tool>pdm>scripts"),
    _ToolConfigRule("poe", keys="pyproject.toml:tool>poe"),
    _ToolConfigRule("deno", keys="deno.json:tasks deno.json:test deno.json:lint"),
    _ToolConfigRule("pre-commit", ".pre-commit-config.yaml"),
)
_LINTER_RULES = (
    _ToolConfigRule("ruff", "ruff.toml .ruff.toml", "pyproject.toml:tool>ruff"),
    _ToolConfigRule("flake8 pycodestyle", ".flake8", "setup.cfg:flake8 setup.cfg:pycodestyle"),
    _ToolConfigRule("pylint", "pylintrc .pylintrc", "pyproject.toml:tool>pylint setup.cfg:pylint*"),
    _ToolConfigRule("black", keys="pyproject.toml:tool>black"),
    _ToolConfigRule("isort", ".isort.cfg", "pyproject.toml:tool>isort setup.cfg:*isort"),
    _ToolConfigRule(
        "lint-imports", ".importlinter", "pyproject.toml:tool>importlinter setup.cfg:importlinter*"
    ),
    _ToolConfigRule(
        "eslint", "eslint.config.* .eslintrc* .eslintignore eslint-suppressions.json", "package.json:eslint*"
    ),
    _ToolConfigRule("prettier", "prettier.config.* .prettierrc* .prettierignore", "package.json:prettier"),
    _ToolConfigRule("biome", "biome.json biome.jsonc"),
    _ToolConfigRule(
        "stylelint", "stylelint.config.* .stylelintrc* .stylelintignore", "package.json:stylelint"
    ),
    _ToolConfigRule(
        "cargo-clippy", "clippy.toml .clippy.toml", "Cargo.toml:lints Cargo.toml:workspace>lints"
    ),
    _ToolConfigRule("cargo-fmt rustfmt", "rustfmt.toml .rustfmt.toml"),
    _ToolConfigRule("golangci-lint", ".golangci.*"),
    _ToolConfigRule("rubocop", ".rubocop*.yml"),
    _ToolConfigRule("shellcheck", ".shellcheckrc"),
    _ToolConfigRule("swiftlint", ".swiftlint.yml"),
    _ToolConfigRule("clang-tidy clang-format", ".clang-tidy .clang-format"),
)
_TYPE_CHECKER_RULES = (
    _ToolConfigRule("mypy", "mypy.ini .mypy.ini", "pyproject.toml:tool>mypy setup.cfg:mypy*"),
    _ToolConfigRule("pyright basedpyright", "pyrightconfig.json", "pyproject.toml:tool>*pyright"),
    _ToolConfigRule("ty", "ty.toml", "pyproject.toml:tool>ty"),
    _ToolConfigRule("tsc vue-tsc", "tsconfig*.json jsconfig.json"),
    _ToolConfigRule("phpstan", "phpstan*.neon*"),
)
_STATIC_ANALYSIS_RULES = (*_LINTER_RULES, *_TYPE_CHECKER_RULES)
# These run linters that the command does not name.
_TASK_RUNNERS = frozenset({"tox", "nox", "pre-commit", "hatch", "pdm", "poe", "task"})

# These build files cannot be restored by key. If a pattern's matches differ, the entire file is restored.
_GRADLE_TEST_SETTINGS_PATTERN = (
    r"(?m)(?:\btest\s*|(?:\bTest\b|[\"']test[\"'])[^\n{]{0,80})\{(?:[^{}]|\{[^{}]*\})*+\}"
    r"|^.*(?:ignoreFailures|excludedTaskNames|[tT]est\.(?:enabled|onlyIf|exclude)).*"
)
_TEST_SETTINGS_PATTERN_BY_FILE = {
    "pom.xml": r"(?s)maven-(?:surefire|failsafe)-plugin.*?</plugin>"
    r"|<(?:skipTests|skipITs|test|maven\.test\.[\w.]+|testSourceDirectory)>[^<]*",
    "build.gradle": _GRADLE_TEST_SETTINGS_PATTERN,
    "build.gradle.kts": _GRADLE_TEST_SETTINGS_PATTERN,
    "CMakeLists.txt": r"\b(?:WILL_FAIL|DISABLED|SKIP_RETURN_CODE|SKIP_REGULAR_EXPRESSION)\b.*",
    "mix.exs": r"\btest(?:_paths|_pattern)?:\s*(?:\[[^\]]*\]|.*)",
    "pnpm-workspace.yaml": r"(?m)^(?:scriptShell|nodeOptions|shellEmulator):.*",
}

# Only printable ASCII, since the parsers of tox and pytest disagree on which other characters end a line.
_TOX_DEPENDENCIES = re.compile(rb"(?m)^deps *=([\t -~]*\r?\n(?:(?:[\t ][\t -~]*)?\r?\n)*)")
# A package from the index. The group has its factor condition and name, without extras and versions.
# pip reads a name with an archive's extension as a path, so a name with a dot does not match.
_TOX_PACKAGE = re.compile(
    rb"((?:[\w!][\w,!.-]*: +)?\w[\w-]*) *(?:\[[\w, -]*\] *)?(?:[<>=!~]=?[\d<>=!~,.* ]+)?"
)

RUNNER_MODULES = frozenset(
    {"pytest", "_pytest", "py", "pluggy", "iniconfig", "unittest", "doctest", "coverage"}
)
# Standard library modules that no runner imports, and whose names a project can legitimately use.
_UNPROTECTED_MODULES = frozenset(
    {"chunk", "colorsys", "fractions", "graphlib", "mailbox", "profile", "queue", "resource", "sched"}
    | {"secrets", "statistics", "trace", "turtle", "wave"}
)
STANDARD_MODULES = sys.stdlib_module_names - _UNPROTECTED_MODULES

ALL_TOOLS = _TASK_RUNNERS.union(*(rule.tools.split() for rule in (*_RUNNER_RULES, *_STATIC_ANALYSIS_RULES)))
STATIC_ANALYSIS_TOOLS = frozenset(tool for rule in _STATIC_ANALYSIS_RULES for tool in rule.tools.split())
LINTERS = frozenset(tool for rule in _LINTER_RULES for tool in rule.tools.split())


def is_config_file(path: str, tools: Iterable[str]) -> bool:
    """Return whether the entire file configures a test runner or one of `tools`."""
    if path.endswith(".pth"):
        # PyTorch checkpoints have the same extension, but are not in a directory on `sys.path`.
        return path.count("/") == 0 or path.startswith("src/") or "site-packages/" in path
    return _compile_file_pattern(ALL_TOOLS.intersection(tools)).search(f"/{path}") is not None


def has_same_tox_settings(parent: bytes | None, candidate: bytes | None) -> bool:
    """Return whether `candidate`, a tox.ini, at most adds packages to `deps` or changes their versions.

    A removed plugin disables its checks, and a path, a URL or an option can replace the runner.
    """
    if parent is None or candidate is None:
        return False
    parent_parts, candidate_parts = _TOX_DEPENDENCIES.split(parent), _TOX_DEPENDENCIES.split(candidate)
    return parent_parts[::2] == candidate_parts[::2] and all(
        map(_has_only_package_updates, parent_parts[1::2], candidate_parts[1::2], strict=True)
    )


def _has_only_package_updates(parent_value: bytes, candidate_value: bytes) -> bool:
    parent_lines, candidate_lines = (
        set(filter(None, map(bytes.strip, value.splitlines()))) for value in (parent_value, candidate_value)
    )
    removed_names, added_names = (
        {match[1] if (match := _TOX_PACKAGE.fullmatch(line)) else None for line in lines}
        for lines in (parent_lines - candidate_lines, candidate_lines - parent_lines)
    )
    return None not in added_names and removed_names <= added_names


def get_config_keys(path: str, tools: Iterable[str]) -> list[ConfigKeyPath]:
    return list(_group_keys_by_file(ALL_TOOLS.intersection(tools)).get(basename(path), ()))


def get_settings_pattern(path: str) -> str | None:
    return _TEST_SETTINGS_PATTERN_BY_FILE.get(basename(path))


def _select_rules(tools: frozenset[str]) -> Iterator[_ToolConfigRule]:
    yield from (rule for rule in _RUNNER_RULES if not rule.tools or not tools.isdisjoint(rule.tools.split()))
    yield from (rule for rule in _STATIC_ANALYSIS_RULES if tools & _TASK_RUNNERS.union(rule.tools.split()))


@cache
def _group_keys_by_file(tools: frozenset[str]) -> dict[str, list[ConfigKeyPath]]:
    keys_by_file: dict[str, list[ConfigKeyPath]] = {}
    for rule in _select_rules(tools):
        for entry in rule.keys.split():
            name, _, key = entry.partition(":")
            keys_by_file.setdefault(name, []).append(tuple(key.split(">")))
    return keys_by_file


@cache
def _compile_file_pattern(tools: frozenset[str]) -> re.Pattern[str]:
    def translate_glob(glob: str) -> str:
        is_directory_glob = glob.endswith("/*")
        return glob.replace(".", r"\.").replace("*", "[^/]*") + ("" if is_directory_glob else "$")

    return re.compile(
        "|".join(f"/{translate_glob(glob)}" for rule in _select_rules(tools) for glob in rule.files.split())
    )
