"""Parses the `MINIMIZE:`, `MAXIMIZE:` and `TARGET:` lines of a goal."""

import math
import re
from collections.abc import Sequence

from loomwork.graders.metrics.definition import MetricDefinition, MetricDirection
from loomwork.graders.metrics.quantities import Quantity, iterate_quantities
from loomwork.orchestrator.goals.parser.blocks import MarkdownBlock
from loomwork.orchestrator.goals.parser.front_matter import GoalSettingEntry
from loomwork.orchestrator.goals.parser.labels import GoalLabel, get_raw_key
from loomwork.orchestrator.goals.parser.source import GoalSource

TARGET_KEY = "target"
_TARGET_START = re.compile(r"[`*<>=\u2264\u2265\s]*[-+.]?\d")


def is_prose_target(block: MarkdownBlock, label: GoalLabel) -> bool:
    """Return whether `label` is a line such as `Target: the parser`."""
    return label.key == TARGET_KEY and not (get_raw_key(block).isupper() or _TARGET_START.match(label.value))


def extract_metric(
    source: GoalSource, entries: Sequence[GoalSettingEntry], settings: dict[str, object]
) -> MetricDefinition | None:
    """Remove the metric's keys from `settings`. `entries` are the lines that `settings` was built from."""
    lines_by_key = {entry.key: entry.line for entry in entries}
    directions = [direction for direction in MetricDirection if direction in settings]
    if not directions:
        return None
    if len(directions) > 1:
        raise source.build_error(
            max(lines_by_key[direction] for direction in directions),
            "a goal has one metric, but both MINIMIZE and MAXIMIZE are set",
            "Keep one of them, and check the other number in VERIFY.",
        )
    command, target = settings.pop(directions[0]), settings.pop(TARGET_KEY, None)
    if not (isinstance(command, str) and command):
        raise source.build_error(
            lines_by_key[directions[0]],
            f"{directions[0].upper()} must be a command, got {command!r:.80}",
            "Write a shell command that prints the value as its last number.",
        )
    return MetricDefinition(
        command,
        directions[0],
        None if target is None else _parse_target(source, lines_by_key[TARGET_KEY], str(target)),
    )


def _parse_target(source: GoalSource, line: int, text: str) -> Quantity:
    quantities = list(iterate_quantities(text))
    if len(quantities) != 1 or not (_TARGET_START.match(text) and math.isfinite(quantities[0].number)):
        raise source.build_error(
            line,
            f"TARGET must be one finite number, got {text!r:.80}",
            "Write a number with an optional unit, such as 0, 90% or 250 ms.",
        )
    return quantities[0]
