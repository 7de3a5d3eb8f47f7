"""A sequential test of whether a candidate differs from its parent, from pairs of noisy measurements.

The order within each pair is random. If the two trees perform equally, the sign of a pair's difference is
then a fair coin toss, given its magnitude and all earlier pairs, whatever the noise and the load are.
The test bets on that sign. Its wealth is a nonnegative martingale, so by Ville's inequality it ever reaches
1 / `FALSE_POSITIVE_RATE` with at most that probability, no matter when the test stops.
"""

import hashlib
import math
from collections.abc import Sequence
from statistics import fmean, median

FALSE_POSITIVE_RATE = 0.01
MAX_PAIR_COUNT = 48
# The remaining constants affect only the power and the duration of the test.
_BET_SLOPES = (0.5, 1.2, 3.0)  # each is best for another ratio of effect to noise
_MAX_STAKE = 0.95
_OUTLIER_SCORE = 3.0  # a difference above this multiple of the median magnitude gets a smaller stake
_MIN_PAIR_COUNT = 6  # before the test may stop for futility
_FUTILITY_WEALTH = 0.15
_TIE_DISCOUNT = 0.7  # a tie is no evidence, but makes further pairs less promising


def is_reference_first(tree: str, reference_tree: str, index: int) -> bool:
    """Return the pseudorandom order of the pair with `index`."""
    return hashlib.sha256(f"{tree} {reference_tree} {index}".encode()).digest()[0] < 128


def compute_relative_difference(before: float, after: float) -> float:
    """Return a difference from which a load that scales both values cancels out."""
    return 2 * (after - before) / (abs(after) + abs(before)) if after != before else 0.0


def decide_positive_effect(differences: Sequence[float]) -> bool | None:
    """Return whether `differences` tend to be positive, or None if the test needs another pair."""
    wealths = [1.0] * len(_BET_SLOPES)
    magnitudes: list[float] = []
    for pair_count, difference in enumerate(differences, 1):
        if difference:
            magnitudes.append(abs(difference))
            score = difference / median(magnitudes)
            stake = _MAX_STAKE * min(1, _OUTLIER_SCORE / abs(score)) ** 2
            wealths = [
                wealth * (1 + stake * math.tanh(slope * score))
                for wealth, slope in zip(wealths, _BET_SLOPES, strict=True)
            ]
        if fmean(wealths) >= 1 / FALSE_POSITIVE_RATE:
            return True
        is_futile = fmean(wealths) * _TIE_DISCOUNT ** (pair_count - len(magnitudes)) < _FUTILITY_WEALTH
        if pair_count >= MAX_PAIR_COUNT or (is_futile and pair_count >= _MIN_PAIR_COUNT):
            return False
    return None
