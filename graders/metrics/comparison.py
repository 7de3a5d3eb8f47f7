"""The result of comparing a candidate's metric value with its parent's."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from loomwork.graders.metrics.definition import MetricDirection
from loomwork.graders.metrics.estimates import estimate_change
from loomwork.graders.metrics.quantities import format_quantity
from loomwork.graders.metrics.readings import MetricReading
from loomwork.graders.metrics.sequential import compute_relative_difference, decide_positive_effect

_ESTIMATE_DIGITS = 4


class MetricOutcome(StrEnum):
    GAIN = "gain"
    NO_CHANGE = "no change"
    LOSS = "loss"


@dataclass(frozen=True)
class MetricComparison:
    outcome: MetricOutcome
    before: float
    after: float
    unit: str = ""
    pair_count: int = 0  # 0 if the values are exact
    reading: MetricReading | None = field(default=None, compare=False)  # the candidate's

    def __str__(self) -> str:
        text = f"from {format_quantity(self.before, self.unit)} to {format_quantity(self.after, self.unit)}"
        return f"{text}, in {self.pair_count} pairs of runs" if self.pair_count else text

    def project_value(self, parent_value: float) -> float:
        """Return the candidate's value under the load at which its parent's is `parent_value`."""
        if not self.pair_count:
            return self.after
        is_ratio = min(self.before, self.after, parent_value) > 0
        return round_estimate(
            parent_value * self.after / self.before if is_ratio else parent_value + self.after - self.before
        )


def round_estimate(value: float) -> float:
    return (
        float(f"{value:.{_ESTIMATE_DIGITS}g}") if abs(value) < 10**_ESTIMATE_DIGITS else float(round(value))
    )


def compare_values(direction: MetricDirection, before: float, after: float) -> MetricOutcome:
    if before == after:
        return MetricOutcome.NO_CHANGE
    return MetricOutcome.GAIN if direction.compute_gain(before, after) > 0 else MetricOutcome.LOSS


def compare_pairs(
    direction: MetricDirection, pairs: Sequence[tuple[float, float]], *, is_gain_required: bool
) -> MetricOutcome | None:
    """Return the outcome for the (before, after) `pairs`, or None if it needs another pair.

    If `is_gain_required`, no pair is spent on distinguishing a loss from no change.
    """
    gains = [direction.compute_gain(0, compute_relative_difference(*pair)) for pair in pairs]
    is_gain, is_loss = decide_positive_effect(gains), decide_positive_effect([-gain for gain in gains])
    if is_gain or is_loss:
        return MetricOutcome.GAIN if is_gain else MetricOutcome.LOSS
    is_undecided = is_gain is None or (is_loss is None and not is_gain_required)
    return None if is_undecided else MetricOutcome.NO_CHANGE


def summarize_pairs(
    outcome: MetricOutcome, pairs: Sequence[tuple[float, float]], unit: str
) -> MetricComparison:
    estimate = estimate_change(pairs)
    return MetricComparison(
        outcome, round_estimate(estimate.before), round_estimate(estimate.after), unit, len(pairs)
    )
