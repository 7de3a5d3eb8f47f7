"""The documentation matches the program."""

import re
import shlex
import subprocess
import sys
import tomllib

import click
import pytest

from docs.make_reference import build_reference
from loomwork.orchestrator.cli.commands.introspect import describe_all_commands
from loomwork.orchestrator.cli.main import loomwork
from loomwork.orchestrator.settings import Settings
from tests.support.harness import WRITE_FILE_SCRIPT, build_checklist
from tests.support.paths import PROJECT_ROOT
from tests.support.sample_projects import UNITTEST_PROJECT

PAGES = [
    path
    for path in sorted([*PROJECT_ROOT.glob("*.md"), *PROJECT_ROOT.glob("docs/*.md")])
    if path.stem != "reference"
]


def find_code_blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


def test_reference_is_up_to_date():
    assert (PROJECT_ROOT / "docs/reference.md").read_text() == build_reference(), "run `make reference`"


@pytest.mark.parametrize(
    "page", [page for page in PAGES if find_code_blocks(page, "sh")], ids=lambda page: page.name
)
def test_page_examples_run(harness, page):
    harness.create_project(
        build_checklist("bucket"),
        UNITTEST_PROJECT | {"calc.py": UNITTEST_PROJECT["calc.py"].replace("a - b", "a + b")},
    )
    variables = harness.environment | {"LOOMWORK_AGENT": WRITE_FILE_SCRIPT}
    scripts = [["bash", "-e", "-o", "pipefail", "-c", "".join(find_code_blocks(page, "sh"))]]
    for command in scripts + [[sys.executable, "-c", code] for code in find_code_blocks(page, "python")]:
        result = subprocess.run(command, cwd=harness.root, env=variables, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr


def test_documented_commands_flags_and_settings_exist():
    commands = {command["command"]: command for command in describe_all_commands(click.Context(loomwork))}
    flags = {
        name: {flag for option in command["options"] for flag in option["flags"]}
        for name, command in commands.items()
    }
    for page in PAGES:
        spans = (
            re.findall(r"`([^`\n]+)`", page.read_text())
            + "".join(find_code_blocks(page, "console")).splitlines()
        )
        for span in filter(
            re.compile(r"(loomwork|fan|orchestrate|memory|skill|review|workflow) ").match, spans
        ):
            words = ["loomwork", *shlex.split(span.removeprefix("loomwork "), comments=True)]
            is_group = any(name.startswith(f"loomwork {words[1]} ") for name in commands)
            name = " ".join(words[: 2 + is_group])
            assert flags[name] >= {word for word in words if word.startswith("--")}, (page.name, span)
        for text in find_code_blocks(page, "toml"):
            Settings(**{key.replace("-", "_"): value for key, value in tomllib.loads(text).items()})


def test_relative_links_and_anchors_resolve():
    for page in PAGES:
        for target, _, anchor in (
            link.partition("#") for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text())
        ):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            assert not anchor or re.search(rf"(?mi)^#+ {anchor.replace('-', '.')}$", path.read_text()), (
                page.name,
                anchor,
            )


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("loomwork mem", "plain,memory"),
        ("loomwork skill pub", "plain,publish"),
        ("fan --work", "plain,--workers"),
        ("fan g", "file,g"),
    ],
)
def test_shell_completion_suggests_commands_flags_and_files(harness, line, expected):
    program = line.split()[0]
    completion_variables = {
        f"_{program.upper()}_COMPLETE": "bash_complete",
        "COMP_WORDS": line,
        "COMP_CWORD": str(line.count(" ")),
    }
    assert subprocess.check_output(
        [program], env=harness.environment | completion_variables, text=True
    ).split() == [expected]
