"""Every name that a released version stored or published still exists. Additions are allowed."""

import json
import re
import subprocess
import sys
from dataclasses import is_dataclass
from pathlib import Path

import pytest

from loomwork.orchestrator.landing.commits import read_landings
from loomwork.workers.git.repository import Repository
from tests.compatibility import declared_names, observed_names

NAME_FILES = sorted(Path(__file__).with_name("data").glob("*-names.json"))


@pytest.fixture(params=NAME_FILES, ids=lambda path: path.stem)
def released_names(request):
    return json.loads(request.param.read_bytes())


def mask_choices(name):
    """An argument's usage lists its choices, which may grow. Each choice also has an entry of its own."""
    return re.sub(r"^(\d+:)\{[\w|]+\}", r"\1CHOICE", name)


def assert_nothing_removed(expected, actual):
    assert expected
    assert not expected.keys() - actual.keys()
    assert not [
        (owner, name)
        for owner, names in expected.items()
        for name in set(map(mask_choices, names)) - set(map(mask_choices, actual[owner]))
    ]


def run_python(harness, *arguments, stdin=""):
    options = {"cwd": harness.root, "env": harness.environment, "capture_output": True, "text": True}
    result = subprocess.run([sys.executable, *arguments], input=stdin, **options)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("section", declared_names.COLLECTORS)
def test_released_declared_names_still_exist(released_names, section):
    assert_nothing_removed(released_names[section], declared_names.COLLECTORS[section]())


@pytest.mark.parametrize("section", observed_names.COLLECTORS)
def test_released_observed_names_still_exist(section, harness):
    actual_names = observed_names.COLLECTORS[section](harness)  # slow, so all releases share the result
    for path in NAME_FILES:
        assert_nothing_removed(json.loads(path.read_bytes())[section], actual_names)


def test_some_dataclass_has_all_keys_of_each_released_record(released_names):
    """Records are matched by their keys, since their classes may be renamed and moved."""
    record_types = filter(is_dataclass, declared_names.find_all_classes())
    key_sets = [set(declared_names.collect_key_paths(record_type)) for record_type in record_types]
    missing_keys = {
        record: min((set(keys) - key_set for key_set in key_sets), key=len)
        for record, keys in released_names["records"].items()
    }
    assert not {record: keys for record, keys in missing_keys.items() if keys}


def test_released_unproved_landing_is_read_as_unproved(released_names, harness):
    harness.commit_files(
        {"file": ""}, "Title\n\n" + "\n".join(released_names["trailers"]["unproved landing"])
    )
    (landing,) = read_landings(Repository.from_directory(harness.root), "goal", "HEAD")
    assert (landing.task, landing.proofs, landing.edited_paths) == ("task", (), ("edited.py",))


def test_entry_point_modules_run(released_names, harness):
    for module in released_names["entry points"]["modules"]:
        run_python(harness, "-I", "-m", module, "claude", "stop", stdin="{}")


def test_entry_point_files_exist(released_names):
    package_directory = declared_names.find_source_files()["loomwork.workers"].parents[1]
    for path in released_names["entry points"]["files"]:
        assert (package_directory / path).is_file()


def test_released_python_examples_run(released_names, harness):
    harness.commit_files({"calc.py": "def add(a, b): return a + b\n"})
    for examples in released_names["python examples"].values():
        for example in examples:
            run_python(harness, "-c", example)
