"""Estimates the size of a change from pairs of noisy measurements."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from statistics import NormalDist, median

CONFIDENCE_LEVEL = 0.95


@dataclass(frozen=True)
class ChangeEstimate:
    before: float
    after: float
    interval: tuple[float, float]  # the confidence interval of `after`, given `before`


def estimate_change(pairs: Sequence[tuple[float, float]]) -> ChangeEstimate:
    """Return the Hodges-Lehmann estimate and the Wilcoxon signed-rank interval for (before, after) `pairs`.

    Positive values are compared by their ratio, since load scales a duration or a rate.
    """
    before = median(first for first, _ in pairs)
    is_ratio = all(value > 0 for pair in pairs for value in pair)
    changes = [math.log(second / first) if is_ratio else second - first for first, second in pairs]
    averages = sorted((first + second) / 2 for first, second in combinations_with_replacement(changes, 2))
    rank_deviation = math.sqrt(len(averages) * (2 * len(pairs) + 1) / 12)
    quantile = NormalDist().inv_cdf((1 + CONFIDENCE_LEVEL) / 2)
    index = max(0, math.floor(len(averages) / 2 - quantile * rank_deviation - 0.5))
    after, lower, upper = (
        before * math.exp(change) if is_ratio else before + change
        for change in (median(averages), averages[index], averages[-1 - index])
    )
    return ChangeEstimate(before, after, (lower, upper))
