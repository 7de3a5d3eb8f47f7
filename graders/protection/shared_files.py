"""Restore the protected keys of configuration files whose other keys an agent may change."""

import configparser
import io
import json
import re
import tomllib
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from posixpath import splitext
from typing import Any

type ConfigTable = dict[str, Any]
# The keys from the root table to a value. The last key can be a glob.
type ConfigKeyPath = tuple[str, ...]


class UnparseableFileError(Exception):
    """The file cannot be parsed, so its protected part cannot be restored separately."""


def restore_keys(
    file_name: str, keys: Iterable[ConfigKeyPath], parent: bytes | None, candidate: bytes | None
) -> bytes | None:
    """Return `candidate` with the values at `keys` restored from `parent`, or None if they are equal."""
    load, dump = _LOAD_AND_DUMP_BY_SUFFIX[splitext(file_name)[1] or file_name]
    parent_table, candidate_table = _parse_table(load, parent), _parse_table(load, candidate)
    restored_flags = [_restore_key(key, parent_table, candidate_table) for key in keys]
    return dump(candidate_table).encode(errors="backslashreplace") if any(restored_flags) else None


def parse_package_scripts(manifest: bytes | None) -> dict[str, str]:
    """Return the scripts of a package.json or composer.json by name, omitting npm's placeholder."""
    try:
        scripts = _get_nested_table(_parse_table(json.loads, manifest), ("scripts",))
    except UnparseableFileError:
        return {}
    scripts_by_name = {
        name: "\n".join(map(str, script)) if isinstance(script, list) else str(script)
        for name, script in scripts.items()
    }
    return {name: text for name, text in scripts_by_name.items() if not is_placeholder_script(text)}


def is_placeholder_script(script: str) -> bool:
    return (
        re.fullmatch(r"""\s*(echo ["']?(Error: )?no tests?\b[^&;|]*(&& exit \d)?)?\s*""", script, re.I)
        is not None
    )


def _parse_table(load: Callable[[str], Any], content: bytes | None) -> ConfigTable:
    if content is None:
        return {}
    try:
        table = load(content.decode("utf-8-sig"))
    except (ValueError, RecursionError, configparser.Error) as error:
        raise UnparseableFileError from error
    if not isinstance(table, dict):
        raise UnparseableFileError
    return table


def _restore_key(key: ConfigKeyPath, parent_table: ConfigTable, candidate_table: ConfigTable) -> bool:
    """Copy the values at `key` from `parent_table` to `candidate_table`. Return whether they differed."""
    *table_names, pattern = key
    parent_values, candidate_values = (
        {
            name: value
            for name, value in _get_nested_table(table, table_names).items()
            if name == pattern or fnmatchcase(name, pattern)
        }
        for table in (parent_table, candidate_table)
    )
    if parent_values == candidate_values:
        return False
    for name in table_names:
        candidate_table = candidate_table.setdefault(name, {})
    for name in candidate_values.keys() - parent_values.keys():
        del candidate_table[name]
    candidate_table.update(parent_values)
    return True


def _get_nested_table(table: ConfigTable, names: Iterable[str]) -> ConfigTable:
    for name in names:
        table = table.get(name, {})
        if not isinstance(table, dict):
            raise UnparseableFileError
    return table


def _dump_toml(table: ConfigTable) -> str:
    import tomlkit

    return tomlkit.dumps(table)


def _create_ini_parser() -> configparser.RawConfigParser:
    # No section can have this name, so [DEFAULT] is parsed as an ordinary section.
    parser = configparser.RawConfigParser(default_section="\n")
    parser.optionxform = str  # type: ignore[assignment,method-assign]
    return parser


def _load_ini(text: str) -> ConfigTable:
    parser = _create_ini_parser()
    parser.read_string(text)
    return {section: dict(parser[section]) for section in parser.sections()}


def _dump_ini(table: ConfigTable) -> str:
    parser, text = _create_ini_parser(), io.StringIO()
    parser.read_dict(table)
    parser.write(text)
    return text.getvalue()


def _load_npmrc(text: str) -> ConfigTable:
    """Return the original lines of each setting, keyed by its normalized name."""
    settings: ConfigTable = {}
    for line in text.splitlines():
        name = line.partition("=")[0].strip(" \t\"'[]").lower().replace("_", "-")
        settings[name] = f"{settings.get(name, '')}{line}\n"
    return settings


_LOAD_AND_DUMP_BY_SUFFIX: dict[str, tuple[Callable[[str], Any], Callable[[ConfigTable], str]]] = {
    ".toml": (tomllib.loads, _dump_toml),
    ".json": (json.loads, lambda table: json.dumps(table, indent=2, ensure_ascii=False) + "\n"),
    ".cfg": (_load_ini, _dump_ini),
    ".npmrc": (_load_npmrc, lambda table: "".join(table.values())),
}
