"""Compares a journaled metric with the goal's current definition, which the user may have edited."""

import os

from loomwork.graders.metrics.definition import MetricDefinition
from loomwork.graders.metrics.quantities import format_quantity
from loomwork.orchestrator.goals.models import Goal
from loomwork.orchestrator.journal.metric_events import MetricChanged
from loomwork.workers.base.secrets import SecretRedactor


def is_same_metric(event: MetricChanged, definition: MetricDefinition) -> bool:
    redacted_command = SecretRedactor(os.environ).redact_text(definition.command)  # as in the journal
    return event.direction == definition.direction and event.command in (definition.command, redacted_command)


def describe_metric_edit(event: MetricChanged, goal: Goal | None) -> str | None:
    """Return why `event`, with which a goal was met, does not meet the edited `goal`, or None."""
    if not (goal and (definition := goal.metric)):
        return None
    if not is_same_metric(event, definition):
        return "the goal's metric has changed since it was measured"
    if not definition.target:
        return None
    target = definition.target.convert_to(event.unit)
    if target is not None and definition.direction.compute_gain(target, event.best) >= 0:
        return None
    return (
        f"the metric is {format_quantity(event.best, event.unit)}, and its target is now {definition.target}"
    )
