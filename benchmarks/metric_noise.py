"""Simulates noisy metrics through the gate's own decision code, and reports how often a change lands.

python -m benchmarks.metric_noise [--trials 5000] [--seed 0]
"""

import argparse
import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import fmean

from loomwork.graders.checks import Check, CheckResult
from loomwork.graders.gate.candidates import Candidate
from loomwork.graders.gate.metric_evaluation import MetricPolicy, evaluate_metric
from loomwork.graders.gate.verdicts import AcceptedVerdict, PendingVerdict
from loomwork.graders.metrics.definition import MetricDefinition, MetricDirection
from loomwork.graders.metrics.quantities import Quantity
from loomwork.graders.metrics.readings import MetricProfile, MetricReading
from loomwork.graders.metrics.sequential import is_reference_first
from loomwork.workers.git.models import Revision
from loomwork.workers.processes.runner import ProcessExit

NOISE = 0.05  # the standard deviation of one run, as a fraction of its value
type NoiseModel = Callable[[random.Random], Iterator[float]]  # yields the factors of consecutive runs


def generate_normal(generator: random.Random) -> Iterator[float]:
    while True:
        yield generator.gauss(1, NOISE)


def generate_drifting(generator: random.Random) -> Iterator[float]:
    """The load is a random walk, in addition to the noise."""
    load = 1.0
    for factor in generate_normal(generator):
        load *= math.exp(generator.gauss(0, 0.02))
        yield load * factor


def generate_uniform(generator: random.Random) -> Iterator[float]:
    while True:
        yield 1 + generator.uniform(-1, 1) * NOISE * math.sqrt(3)


def generate_skewed(generator: random.Random) -> Iterator[float]:
    while True:
        yield 1 + NOISE * (generator.expovariate() - 1)


def generate_outliers(generator: random.Random) -> Iterator[float]:
    """One run in 30 takes two to three times as long, in addition to the noise."""
    for factor in generate_normal(generator):
        yield factor * (generator.uniform(2, 3) if generator.random() < 1 / 30 else 1)


def generate_load_steps(generator: random.Random) -> Iterator[float]:
    """Agents start and stop, so the load jumps to a level of up to 3, every 20 runs on average."""
    load = 1.0
    for factor in generate_normal(generator):
        load = generator.uniform(1, 3) if generator.random() < 1 / 20 else load
        yield load * factor


def generate_cooling(generator: random.Random) -> Iterator[float]:
    """Each run is 2% faster than the last, which favours whichever tree runs second."""
    for index, factor in enumerate(generate_normal(generator)):
        yield factor * 0.98**index


def generate_periodic(generator: random.Random) -> Iterator[float]:
    """The load has the period of a fixed ABBA order, which it would fool."""
    for index, factor in enumerate(generate_normal(generator), generator.randrange(4)):
        yield factor * (1.03 if index % 4 < 2 else 0.97)


# The test's constants were chosen on "normal", "drifting" and "outliers", with the seed 1. Only the other
# models are held out.
NOISE_MODELS: dict[str, NoiseModel] = {
    "normal": generate_normal,
    "drifting": generate_drifting,
    "uniform": generate_uniform,
    "skewed": generate_skewed,
    "outliers": generate_outliers,
    "load steps": generate_load_steps,
    "cooling": generate_cooling,
    "periodic": generate_periodic,
}


@dataclass(frozen=True)
class SimulationSummary:
    landed_fraction: float
    mean_pair_count: float


def simulate_changes(
    model: NoiseModel, gain: float, trial_count: int, seed: int, *, is_gain_required: bool = True
) -> SimulationSummary:
    """Grade `trial_count` candidates, each of which lowers the true value by the fraction `gain`."""
    generator = random.Random(f"{seed} {model.__name__} {gain}")
    definition = MetricDefinition("benchmark", MetricDirection.MINIMIZE)
    policy = MetricPolicy(definition, MetricProfile(is_noisy=True), is_gain_required)
    outcomes = [_grade_candidate(policy, gain, model(generator), generator) for _ in range(trial_count)]
    return SimulationSummary(*map(fmean, zip(*outcomes, strict=True)))


def _grade_candidate(
    policy: MetricPolicy, gain: float, factors: Iterator[float], generator: random.Random
) -> tuple[bool, int]:
    """Return whether the candidate lands, and the number of pairs that this decision took."""
    revision, parent = (Revision(generator.randbytes(20).hex(), "") for _ in range(2))
    candidate, accepted = Candidate(revision, parent), AcceptedVerdict(("verify passes",), is_passing=True)
    results: dict[Check, CheckResult] = {}
    while isinstance(verdict := evaluate_metric(candidate, accepted, policy, results), PendingVerdict):
        [check] = verdict.checks
        first, second = next(factors), next(factors)
        is_parent_first = is_reference_first(revision.tree, parent.tree, check.repetition)
        before, after = (first, second) if is_parent_first else (second, first)
        results[check] = CheckResult(
            ProcessExit(0),
            reading=MetricReading(0, Quantity(after * (1 - gain))),
            reference_reading=MetricReading(0, Quantity(before)),
        )
    return isinstance(verdict, AcceptedVerdict), len(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--models", nargs="+", choices=NOISE_MODELS, default=list(NOISE_MODELS))
    arguments = parser.parse_args()
    print(
        "| Noise | Neutral changes that land | 10% gains that land | 5% gains that land |\n|---|---|---|---|"
    )
    for name in arguments.models:
        summaries = (
            simulate_changes(NOISE_MODELS[name], gain, arguments.trials, arguments.seed)
            for gain in (0, 0.1, 0.05)
        )
        cells = (
            f"{summary.landed_fraction:.1%} ({summary.mean_pair_count:.0f} pairs)" for summary in summaries
        )
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
