import os

import pytest

from loomwork.orchestrator.settings import (
    deserialize_grading_settings,
    get_user_config_path,
    load_settings,
    serialize_grading_settings,
)
from loomwork.workers.base.errors import InvalidRequestError


@pytest.fixture
def load_from_sources(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("LOOMWORK_", "XDG_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))

    def write_and_load(flags=None, goal=None, variables=None, project="", user=""):
        get_user_config_path().parent.mkdir(parents=True, exist_ok=True)
        get_user_config_path().write_text(user)
        (tmp_path / "loomwork.toml").write_bytes(project if isinstance(project, bytes) else project.encode())
        for name, value in (variables or {}).items():
            monkeypatch.setenv(name, value)
        return load_settings(flags or {}, goal or {}, tmp_path)

    return write_and_load


def test_higher_priority_source_overrides_lower(load_from_sources):
    sources_by_ascending_priority = {
        "user": "workers = 5",
        "project": "workers = 6",
        "variables": {"LOOMWORK_WORKERS": "7"},
        "goal": {"workers": "8"},
        "flags": {"workers": "9"},
    }
    sources = list(sources_by_ascending_priority.items())
    assert [load_from_sources(**dict(sources[:count])).workers for count in range(6)] == [4, 5, 6, 7, 8, 9]


def test_keys_use_flag_names(load_from_sources):
    settings = load_from_sources(
        project='max-cycles = 2\nfor = "90s"', variables={"LOOMWORK_ALLOW": "a.py, b/"}
    )
    assert (settings.max_cycles, settings.run_for, settings.allow) == (2, 90, ("a.py", "b/"))
    assert load_from_sources(variables={"LOOMWORK_FOR": "2h"}).run_for == 7200


def test_agents_are_merged_across_sources(load_from_sources):
    variables = {"LOOMWORK_AGENTS": '{"b": {"command": "strong"}}'}
    agents = load_from_sources(
        variables=variables, user='agents.a.command = "one"\nagents.b.command = "weak"'
    ).agents
    assert {name: agent.command for name, agent in agents.items()} == {"a": "one", "b": "strong"}


def test_file_with_bom_and_crlf_is_read(load_from_sources):
    assert load_from_sources(project=b'\xef\xbb\xbfverify = "pytest"\r\n').verify == "pytest"


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [
        ({"project": "worker = 2"}, "Did you mean `workers` in loomwork.toml"),
        ({"project": "workers = true"}, "`workers` in loomwork.toml cannot be"),
        ({"project": "verify = pytest"}, "loomwork.toml cannot be read"),
        ({"project": 'verify = "x"'.encode("utf-16")}, "UTF-8"),
        ({"user": 'timeout = "soon"'}, "config.toml cannot be 'soon'"),
        ({"variables": {"LOOMWORK_WORKRES": "2"}}, "Did you mean LOOMWORK_WORKERS"),
        ({"variables": {"LOOMWORK_BUDGET": "nan"}}, "LOOMWORK_BUDGET cannot be"),
        ({"variables": {"LOOMWORK_AGENTS": "aider"}}, "LOOMWORK_AGENTS is invalid"),
        ({"variables": {"LOOMWORK_AGENTS": '{"a": {"modle": "x"}}'}}, "LOOMWORK_AGENTS is invalid"),
        ({"project": '[agents]\na = "aider"'}, r"in a table \[agents.NAME\]"),
        ({"project": '[agents.a]\npreset = "claude"\nargs = "-x"'}, "Write a list"),
        ({"flags": {"timeout": "9" * 400 + "s"}}, "--timeout cannot be"),
        ({"goal": {"dirty": "yes"}}, "`dirty` in the goal file cannot be"),
        ({"flags": {"workers": "0"}}, "--workers cannot be '0'"),
    ],
)
def test_error_names_key_and_source(load_from_sources, source, expected_message):
    with pytest.raises(InvalidRequestError, match=expected_message):
        load_from_sources(**source)


def test_grading_settings_round_trip(load_from_sources):
    settings = load_from_sources(flags={"verify": "make test", "verify_timeout": "90s", "allow": ("a", "b")})
    assert (
        load_from_sources(flags=deserialize_grading_settings(serialize_grading_settings(settings)))
        == settings
    )
