"""`--help` lists everything once, in sections."""

import re

from click.testing import CliRunner

from loomwork.orchestrator.cli.commands.run import orchestrate
from loomwork.orchestrator.cli.main import loomwork


def list_entries(command):
    return re.findall(r"(?m)^  (?:-h, )?([a-z-]+)\b", CliRunner().invoke(command, ["--help"]).output)


def test_each_command_is_listed_once_and_fan_first():
    names = [name for name in list_entries(loomwork) if not name.startswith("-")]
    assert names[0] == "fan"
    assert sorted(names) == sorted(loomwork.list_commands(None))


def test_each_option_is_listed_once_and_only_temporal_has_no_section():
    flags = [name for name in list_entries(orchestrate) if name.startswith("--")]
    declared_flags = [option.opts[0] for option in orchestrate.params if option.name != "goal"]
    assert sorted(flags) == sorted([*declared_flags, "--help"])
    last_section = CliRunner().invoke(orchestrate, ["--help"]).output.partition("Worker nodes:")[2]
    assert re.findall(r"(?m)^  (--\S+)", last_section) == ["--temporal", "--transport"]
