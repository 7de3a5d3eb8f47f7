import pytest

from loomwork.graders.protection.command_filter import remove_path_arguments, remove_steps


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("uv run ruff check . && cd a && grep -q x b && pytest", "cd a && pytest"),
        ("python -m ruff check\npytest", "pytest"),
        ("grep -q x a.py", ""),
    ],
)
def test_steps_that_run_only_a_listed_program_are_removed(command, expected):
    assert remove_steps(command, ["ruff", "grep"]).split() == expected.split()


@pytest.mark.parametrize(
    "command", ["pytest | grep passed", "pytest; ruff", 'grep "$(cat want)" out', "grep -qf want out", "make"]
)
def test_compound_and_unrelated_steps_are_kept(command):
    assert remove_steps(command, ["ruff", "grep"]) == command


def test_only_exact_path_arguments_are_removed():
    assert remove_path_arguments("pytest ./a.py a.py::b lib/a.py a.pyi", ["a.py"]) == "pytest lib/a.py a.pyi"
