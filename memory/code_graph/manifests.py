"""Parse project manifests. Invalid values are treated as empty, because an agent may be editing the file."""

from typing import Any


def parse_toml(text: str) -> object:
    import tomllib

    return tomllib.loads(text)


def parse_yaml(text: str) -> object:
    import yaml

    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise ValueError(error) from error


def get_table(value: object, *keys: str) -> dict[str, Any]:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def ensure_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def extract_strings(value: object) -> list[str]:
    return [item for item in ensure_list(value) if isinstance(item, str)]
