"""Checks a merged JSON, TOML or YAML file by its values, with another parser than the merge uses."""

import tomllib
from collections import Counter

import yaml

from loomwork.graders.merge.structural.nodes import MergeDeclinedError
from loomwork.workers.base.jsonc import parse_jsonc

# The keys that lead to a scalar, without list indexes, and then the scalar.
type ValueCounts = Counter[tuple[str, ...]]


def count_values(source: bytes, language: str) -> ValueCounts:
    """Raise `MergeDeclinedError` if `source` is invalid."""
    try:
        document = _load_document(source.decode("utf-8-sig"), language)
    except (ValueError, yaml.YAMLError) as error:
        raise MergeDeclinedError(f"it is not valid {language.upper()}") from error
    counts: ValueCounts = Counter()
    visited_ids = set()  # YAML aliases can repeat a collection exponentially often
    pending_values: list[tuple[tuple[str, ...], object]] = [((), document)]
    while pending_values:
        path, value = pending_values.pop()
        if not isinstance(value, dict | list):
            counts[*path, repr(value)] += 1
        elif id(value) not in visited_ids:
            visited_ids.add(id(value))
            items = value.items() if isinstance(value, dict) else (("[]", item) for item in value)
            pending_values += reversed([((*path, key), item) for key, item in items])
    return counts


def require_merged_values(
    base: ValueCounts, target: ValueCounts, incoming: ValueCounts, merged: ValueCounts
) -> None:
    """Raise `MergeDeclinedError` unless `merged` has each side's changes. An equal change may count once."""
    for value in sorted({*base, *target, *incoming, *merged}):
        changes = target[value] - base[value], incoming[value] - base[value]
        shared_change = max(changes, key=abs) if changes[0] * changes[1] > 0 else sum(changes)
        minimum, maximum = sorted([shared_change, sum(changes)])
        if not minimum <= merged[value] - base[value] <= maximum:
            raise MergeDeclinedError(f"the merge would change the value of `{'.'.join(value[:-1])}`")


def _load_document(text: str, language: str) -> object:
    if language == "yaml":
        # The base loader constructs only strings, lists and dictionaries, whatever the tags are.
        return list(yaml.load_all(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)))
    return tomllib.loads(text) if language == "toml" else parse_jsonc(text)
