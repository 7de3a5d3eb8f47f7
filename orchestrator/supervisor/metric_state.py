"""The part of a run's state that concerns the goal's metric."""

from collections import Counter
from dataclasses import dataclass, field

from loomwork.graders.metrics.definition import MetricDefinition, MetricDirection
from loomwork.graders.metrics.quantities import format_quantity
from loomwork.graders.metrics.readings import MetricProfile, MetricReading
from loomwork.orchestrator.journal.metric_events import MetricChanged


@dataclass(frozen=True)
class MetricPoint:
    tree: str = ""
    value: float = 0.0
    reading: MetricReading | None = None


@dataclass
class MetricProgress:
    definition: MetricDefinition
    previous_event: MetricChanged | None = None  # from an earlier run with the same metric
    profile: MetricProfile = field(default_factory=MetricProfile)
    base: MetricPoint = field(default_factory=MetricPoint)
    # If the metric is noisy, this value is projected from the landed gains until `interval` is set.
    tip: MetricPoint = field(default_factory=MetricPoint)
    interval: tuple[float, float] | None = None  # of the tip's value, from its measurement against the base
    attempts_without_gain: int = 0
    has_gain: bool = False  # from this run, or from an earlier one with the same metric
    failure_counts_by_path: Counter[str] = field(default_factory=Counter)
    actions_by_task: dict[str, str] = field(default_factory=dict)  # each running agent's latest action
    end_reason: str | None = None  # why the search has ended

    @property
    def target(self) -> float | None:
        return self.definition.target.convert_to(self.profile.unit) if self.definition.target else None

    @property
    def is_at_target(self) -> bool:
        return (
            self.target is not None
            and self.definition.direction.compute_gain(self.target, self.tip.value) >= 0
        )

    @property
    def is_at_optimum(self) -> bool:
        """Whether a metric without a target is a count of 0 or a share of 100%, which cannot improve."""
        if self.definition.target or self.profile.is_noisy:
            return False
        if self.definition.direction is MetricDirection.MAXIMIZE:
            return (self.tip.value, self.profile.unit) == (100, "%")
        # Any other value that starts at 0 may be a difference, which can be negative.
        return self.tip.value == 0 and (self.has_gain or self.profile.is_linter)

    def format_value(self, value: float) -> str:
        return format_quantity(value, self.profile.unit)

    def create_event(self) -> MetricChanged:
        return MetricChanged(
            self.definition.command,
            self.definition.direction,
            self.profile.unit,
            self.profile.is_noisy,
            self.base.value,
            self.tip.value,
            self.target,
            self.interval,
            self.base.tree,
            self.tip.tree,
            self.attempts_without_gain,
            self.has_gain,
        )


@dataclass(frozen=True)
class ConcurrentSearch:
    """What another agent is trying."""

    task_id: str
    focus_paths: tuple[str, ...]
    activity: str  # its latest action, or its last message while its change is graded


@dataclass(frozen=True)
class MetricBriefing:
    """What an attempt is told about the metric."""

    state: MetricChanged
    output: str  # of the command, on the attempt's parent
    is_search: bool = False
    focus_paths: tuple[str, ...] = ()
    agent_index: int = 0  # among the agents that search
    concurrent_searches: tuple[ConcurrentSearch, ...] = ()
