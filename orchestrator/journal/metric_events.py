"""The events of a goal's metric. As in `events`, each `kind` and each field's name or alias is published."""

from dataclasses import dataclass, field

from loomwork.graders.metrics.definition import MetricDirection
from loomwork.workers.base.serialization import alias

SEARCH_ID_PREFIX = "search-"


def is_search_task_id(task_id: str) -> bool:
    """Return whether `task_id` has the form of the tasks that a run creates to search for gains."""
    return task_id.startswith(SEARCH_ID_PREFIX) and task_id.removeprefix(SEARCH_ID_PREFIX).isdecimal()


@dataclass(frozen=True)
class MetricChanged:
    """The complete state of the metric, so that a reader or a restart needs only the latest event."""

    kind = "metric_changed"

    command: str
    direction: MetricDirection
    unit: str
    is_noisy: bool = field(metadata=alias("noisy"))
    base: float
    best: float  # the value on the result branch
    target: float | None
    # The 95% confidence interval of `best`, once a noisy metric has been measured against the base.
    interval: tuple[float, float] | None
    base_tree: str
    tree: str
    attempts_without_gain: int
    # A gain in this metric has landed. Unlike `base` and `best`, this still shows it after a merge into HEAD.
    has_gain: bool = field(default=False, metadata=alias("improved"))


@dataclass(frozen=True)
class MetricMeasured:
    """A candidate whose checks pass has been compared with its parent, and has landed or been rejected."""

    kind = "metric_measured"

    task: str
    attempt: int
    before: float
    after: float
    unit: str
    is_kept: bool = field(metadata=alias("kept"))
    pair_count: int = field(default=0, metadata=alias("pairs"))
