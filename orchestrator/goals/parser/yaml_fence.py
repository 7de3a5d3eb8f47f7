"""Reads and writes the `yaml task` fence under a checkbox, for values that Markdown would misparse."""

from collections.abc import Mapping

from loomwork.orchestrator.goals.parser.blocks import MarkdownBlock
from loomwork.orchestrator.goals.parser.front_matter import parse_yaml_entries
from loomwork.orchestrator.goals.parser.labels import GoalLabel
from loomwork.orchestrator.goals.parser.plan import Checkbox
from loomwork.orchestrator.goals.parser.source import GoalSource

FENCE_LANGUAGE = "yaml task"
_TEXT_KEYS = frozenset({"title", "details", "id", "verify", "agent"})


def apply_yaml_fence(source: GoalSource, fence: MarkdownBlock, checkbox: Checkbox) -> None:
    settings = checkbox.settings
    for entry in parse_yaml_entries(source, fence.line + 1, fence.text, "this fence", _TEXT_KEYS):
        match entry.key, entry.value:
            case "title", str(title) if title:
                checkbox.title = " ".join(title.split())
            case "details", str(details):
                checkbox.details = f"{checkbox.details}\n\n{details}" if checkbox.details else details
            case (("id" | "verify" | "agent") as key, str(value)) if value:
                setattr(settings, key, GoalLabel(key, value, entry.line))
            case "after", list(names) if _is_name_list(names):
                settings.after += tuple(GoalLabel("after", name, entry.line) for name in names)
            case (("files" | "allow") as key, list(names)) if _is_name_list(names):
                setattr(settings, key, (*(getattr(settings, key) or ()), *names))
            case key, _:
                source.add_error(
                    entry.line,
                    f"invalid value {entry.value!r:.80} for the task setting {key!r}",
                    "Use text for title, details, id, verify or agent; a list for after, files or allow.",
                )


def format_yaml(values: Mapping[str, object]) -> str:
    import yaml

    class Dumper(yaml.SafeDumper):
        pass

    def represent_string(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
        # Markdown would alter tabs and non-ASCII whitespace, so such text is double-quoted and escaped.
        style = '"' if not text.replace("\n", "").isprintable() else "|" if "\n" in text else None
        return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)

    Dumper.add_representer(str, represent_string)
    text = yaml.dump(dict(values), Dumper=Dumper, allow_unicode=True, sort_keys=False, width=2**30)
    return text.replace("\xa0", "\\_")  # the only such character that PyYAML does not escape


def _is_name_list(values: list[object]) -> bool:
    return all(isinstance(value, str) and value for value in values)
