"""A goal's metric: the command that prints it, the direction of improvement, and the target."""

from dataclasses import dataclass
from enum import StrEnum

from loomwork.graders.metrics.quantities import Quantity


class MetricDirection(StrEnum):
    MINIMIZE = "minimize"
    MAXIMIZE = "maximize"

    def compute_gain(self, before: float, after: float) -> float:
        """Return the improvement from `before` to `after`, which is negative if `after` is worse."""
        return before - after if self is MetricDirection.MINIMIZE else after - before


@dataclass(frozen=True)
class MetricDefinition:
    command: str
    direction: MetricDirection
    target: Quantity | None = None
