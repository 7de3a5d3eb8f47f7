"""Formats the state of a goal's metric as text."""

from loomwork.graders.metrics.estimates import CONFIDENCE_LEVEL
from loomwork.graders.metrics.quantities import format_quantity
from loomwork.orchestrator.journal.metric_events import MetricChanged, MetricMeasured


def format_metric(metric: MetricChanged) -> str:
    """Return a phrase such as `96 ms, from 120 ms (-20.0%); target 90 ms`."""

    def format_value(value: float) -> str:
        return format_quantity(value, metric.unit)

    text = format_value(metric.best)
    if metric.interval:
        lower, upper = map(format_value, metric.interval)
        text += f" ({CONFIDENCE_LEVEL:.0%} interval: {lower} to {upper})"
    elif metric.is_noisy:
        text = f"about {text}"
    if metric.best != metric.base:
        text += f", from {format_value(metric.base)}"
        if metric.base and metric.unit != "%":  # a percentage of a percentage is misread as points
            text += f" ({(metric.best - metric.base) / abs(metric.base):+.1%})"
    return text if metric.target is None else f"{text}; target {format_value(metric.target)}"


def format_measurement(event: MetricMeasured) -> str:
    values = f"from {format_quantity(event.before, event.unit)} to {format_quantity(event.after, event.unit)}"
    return f"the metric goes {values}" if event.is_kept else f"the metric would go {values}"
