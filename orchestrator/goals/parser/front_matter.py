"""The YAML between two `---` lines at the top of a goal file.

Each top-level key is parsed separately, so the keys of another tool need not even be valid YAML.
"""

import re
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

from loomwork.orchestrator.goals.parser.source import GoalSource
from loomwork.workers.base.errors import InvalidRequestError

METRIC_KEYS = frozenset({"minimize", "maximize"})
_TEXT_KEYS = frozenset({"title", "brief", "dialect", "verify", "reviewer", "setup"}) | METRIC_KEYS
_GOAL_KEYS = _TEXT_KEYS | {"known_failing"}  # recognized without importing the settings
_YAML_KEY = re.compile(r"(?P<indent>\s*+)[\"']?(?P<key>[\w$][\w .$/-]*+)[\"']?:(?:\s|$)")
_CHECKBOX_LINE = re.compile(r"[-+*] \[[ xX]\] ")
_MAX_SHORT_KEY_LENGTH = 5


@dataclass(frozen=True)
class GoalSettingEntry:
    key: str
    value: object
    line: int


@dataclass(frozen=True)
class FrontMatterField:
    """A top-level key, with the lines up to the next one."""

    key: str  # in lower case
    line: int
    lines: list[str]


def extract_front_matter(source: GoalSource) -> list[FrontMatterField]:
    """Blank the front matter in `source`, and return its fields."""
    lines = source.lines
    opening_index = next((index for index, line in enumerate(lines) if line.strip()), None)
    if opening_index is None or lines[opening_index].rstrip() != "---":
        return []
    closing_index = next(
        (index for index in range(opening_index + 1, len(lines)) if lines[index].rstrip() in ("---", "...")),
        None,
    )
    if closing_index is None:
        return []
    fields: list[FrontMatterField] = []
    top_level_indent = 0
    for index in range(opening_index + 1, closing_index):
        match = _YAML_KEY.match(line := lines[index])
        if match and (not fields or len(match["indent"]) <= top_level_indent):
            top_level_indent = len(match["indent"])
            fields.append(FrontMatterField(match["key"].rstrip().lower(), index + 1, [line]))
        elif fields:
            fields[-1].lines.append(line)
        elif line.strip() and not line.lstrip().startswith("#"):  # Markdown between two horizontal rules
            return []
    lines[opening_index : closing_index + 1] = [""] * (closing_index + 1 - opening_index)
    source.has_front_matter_metric = any(field.key in METRIC_KEYS for field in fields)
    return fields


def parse_front_matter(
    source: GoalSource, fields: Sequence[FrontMatterField], *, has_metric: bool = False
) -> tuple[list[GoalSettingEntry], tuple[str, ...]]:
    """Return the settings in `fields`, and the other keys, which belong to the document."""
    entries: list[GoalSettingEntry] = []
    ignored_keys: dict[str, None] = {}
    for field in fields:
        key = field.key.replace("-", "_")
        if key in _GOAL_KEYS or (key == "target" and has_metric) or key in _list_setting_keys():
            entries += parse_field(source, field)
            continue
        for setting_key in (*sorted(_GOAL_KEYS), *_list_setting_keys()):
            if _is_misspelling(key, setting_key) and _has_valid_value(source, field, setting_key):
                raise source.build_error(
                    field.line,
                    f"`{field.key}` in the front matter is not a setting",
                    f"Did you mean `{setting_key.replace('_', '-')}`? If the key is not meant for Loomwork, "
                    "rename it.",
                )
        for line_number, line in enumerate(field.lines, field.line):
            if _CHECKBOX_LINE.match(line):
                raise source.build_error(
                    line_number,
                    "this checkbox is inside the front matter, which would hide it",
                    "Move it below the second `---` line, or remove the first one.",
                )
        ignored_keys[field.key] = None
    return entries, tuple(ignored_keys)


def parse_field(source: GoalSource, field: FrontMatterField) -> list[GoalSettingEntry]:
    return parse_yaml_entries(source, field.line, "\n".join(field.lines), "the front matter", _TEXT_KEYS)


@cache
def _list_setting_keys() -> tuple[str, ...]:
    from loomwork.orchestrator.settings import Settings

    return tuple(field.alias or name for name, field in Settings.model_fields.items())


def _is_misspelling(key: str, setting_key: str) -> bool:
    """Return whether `key` differs from `setting_key` by one typing error, or only in its separators."""
    key, setting_key = key.replace("_", "").replace(" ", ""), setting_key.replace("_", "")
    # A participle, such as `reviewed` or `planned`, describes the document.
    if key[:1] != setting_key[0] or abs(len(key) - len(setting_key)) > 1 or key.endswith("ed"):
        return False
    if len(key) == len(setting_key) <= _MAX_SHORT_KEY_LENGTH:  # `lines` is not a misspelling of `lanes`
        return sorted(key) == sorted(setting_key)
    return len(setting_key) > len("for") and not _list_deletions(key).isdisjoint(_list_deletions(setting_key))


def _list_deletions(word: str) -> set[str]:
    """Return `word`, and each string that results from deleting one of its characters."""
    return {word[:index] + word[index + 1 :] for index in range(len(word) + 1)}


def _has_valid_value(source: GoalSource, field: FrontMatterField, setting_key: str) -> bool:
    """Return whether the setting accepts the value: `lane: planned` is not a misspelling of `lanes`."""
    from loomwork.orchestrator.settings import Settings

    try:
        values = [entry.value for entry in parse_field(source, field)]
        if setting_key in _GOAL_KEYS:
            return (
                not any(isinstance(value, list | dict) for value in values) or setting_key not in _TEXT_KEYS
            )
        Settings.model_validate({setting_key: values[0]})
    except InvalidRequestError:
        return setting_key in _GOAL_KEYS  # a command often is invalid YAML
    except ValueError, IndexError:
        return False
    return True


def parse_yaml_entries(
    source: GoalSource, first_line: int, text: str, location_label: str, text_keys: Container[str]
) -> list[GoalSettingEntry]:
    if not text.strip():
        return []
    import yaml

    entries = []
    with report_yaml_errors(source, first_line, location_label):
        root = yaml.compose(text, yaml.SafeLoader)
        # Iterate over nodes, because a loaded mapping loses line numbers and duplicate keys.
        for key_node, node in root.value if isinstance(root, yaml.MappingNode) else ():
            key = str(key_node.value).lower()
            if key in text_keys and isinstance(node, yaml.ScalarNode):
                if node.tag.endswith(":null"):
                    continue
                value = node.value.strip()  # `verify: true` names a program
            else:
                value = yaml.SafeLoader("").construct_document(node)
            entries.append(GoalSettingEntry(key, value, first_line + key_node.start_mark.line))
    return entries


@contextmanager
def report_yaml_errors(source: GoalSource, first_line: int, location_label: str) -> Iterator[None]:
    """Convert the errors of parsing YAML text that starts at `first_line` to InvalidRequestError."""
    import yaml

    try:
        yield
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        raise source.build_error(
            first_line + (mark.line if mark else 0),
            f"{location_label} is not valid YAML: {getattr(error, 'problem', error)}",
            "Indent with spaces, and quote any value that contains `: ` or starts with punctuation.",
        ) from None
