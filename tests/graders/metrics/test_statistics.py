import random

import pytest

from benchmarks.metric_noise import NOISE_MODELS, simulate_changes
from loomwork.graders.metrics.comparison import MetricOutcome, compare_pairs
from loomwork.graders.metrics.definition import MetricDirection
from loomwork.graders.metrics.estimates import estimate_change


@pytest.mark.parametrize("model_name", ["normal", "load steps", "cooling"])
def test_neutral_changes_rarely_land_and_true_gains_do(model_name):
    model = NOISE_MODELS[model_name]
    assert simulate_changes(model, 0, 500, seed=2).landed_fraction <= 0.02
    assert simulate_changes(model, 0.1, 200, seed=2).landed_fraction >= 0.95


@pytest.mark.parametrize("outlier_index", range(1, 8))
def test_one_outlier_does_not_hide_gain(outlier_index):
    pairs = [(100, 90)] * 8
    assert compare_pairs(MetricDirection.MINIMIZE, pairs, is_gain_required=True) is MetricOutcome.GAIN
    pairs.insert(outlier_index + 1, (100, 270))
    assert (
        compare_pairs(MetricDirection.MINIMIZE, [*pairs, (100, 90)], is_gain_required=True)
        is MetricOutcome.GAIN
    )


def test_checklist_task_lands_unless_it_makes_metric_worse():
    neutral, worse = (
        simulate_changes(NOISE_MODELS["normal"], gain, 100, seed=2, is_gain_required=False)
        for gain in (0, -0.1)
    )
    assert neutral.landed_fraction >= 0.95
    assert worse.landed_fraction <= 0.05


@pytest.mark.parametrize(
    ("direction", "pair", "expected"),
    [
        (MetricDirection.MAXIMIZE, (10, 11), MetricOutcome.GAIN),
        (MetricDirection.MINIMIZE, (10, 11), MetricOutcome.LOSS),
        (MetricDirection.MINIMIZE, (-10, -11), MetricOutcome.GAIN),
        (MetricDirection.MINIMIZE, (1, 0), MetricOutcome.GAIN),
        (MetricDirection.MINIMIZE, (0, 0), MetricOutcome.NO_CHANGE),
    ],
)
def test_consistent_pairs_are_decided_but_never_from_few(direction, pair, expected):
    assert compare_pairs(direction, [pair] * 5, is_gain_required=False) is None
    assert compare_pairs(direction, [pair] * 10, is_gain_required=False) is expected


def test_interval_covers_true_ratio_under_changing_load():
    generator, covered_count = random.Random(3), 0
    for _ in range(1000):
        loads = [generator.uniform(1, 3) for _ in range(20)]
        pairs = [(load * generator.gauss(100, 5), load * generator.gauss(80, 4)) for load in loads]
        estimate = estimate_change(pairs)
        covered_count += estimate.interval[0] <= 0.8 * estimate.before <= estimate.interval[1]
    assert 930 <= covered_count <= 975
