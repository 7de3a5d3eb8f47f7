"""Count the verify runs and measure the time of 16 tasks on 4 workers, with a CPU-bound suite."""

import argparse
import random
import statistics
from dataclasses import dataclass
from pathlib import Path

from benchmarks.common import BIN_DIRECTORY, Timing, build_fan_command, open_temporary_harness, time_command
from tests.support.harness import build_checklist

TASK_IDS, WORKER_COUNT, BATCH_SIZE = [f"t{number}" for number in range(16)], 4, 8
FAILING_TASK_COUNT = 2  # each fails once, so 2 of 18 candidates fail
BASE_TEST_COUNT = 20

# Each test computes, and then checks its share of the modules that the tasks add.
SUITE_MODULE = """
    import glob, runpy, time

    def check_modules(index):
        deadline = time.process_time() + {test_seconds}
        while time.process_time() < deadline:
            pass
        return all(runpy.run_path(path)["scale"](1) > 0 for path in glob.glob(f"app/t{{index}}.py"))

    if __name__ == "__main__":
        raise SystemExit(not all([check_modules(index) for index in range({test_count})]))
"""
CONFTEST_MODULE = """
    import os

    def pytest_collection_finish(session):
        if sum("test_base" in item.nodeid for item in session.items) < {test_count}:
            with open(os.environ["ARTIFACTS"] + "/selective", "a") as file:
                file.write("run\\n")
"""
AGENT_SCRIPT = """
    task=$LOOMWORK_TASK_ID
    factor=$((${task#t} + 2))
    case " $FAILING_TASKS " in *" $task "*) [ "$LOOMWORK_ATTEMPT" != 1 ] || factor=-$factor;; esac
    printf 'def scale(value):\\n    return value * %s\\n' $factor > app/$task.py
    [ -z "$ADDS_TESTS" ] || printf '%s\\n' "from app.$task import scale" 'def test_scale():' \\
        '    assert scale(4) == 2 * scale(2)' > tests/test_$task.py
"""


@dataclass(frozen=True)
class BatchScenario:
    description: str
    verify: str
    adds_tests: bool = False


SCENARIOS = {
    "tests": BatchScenario("pytest; each task adds a module and a test", "python -m pytest -q", True),
    "code": BatchScenario("pytest; each task adds a module", "python -m pytest -q"),
    "exit-code": BatchScenario("a script that reports only its exit code", "python suite.py"),
}


@dataclass(frozen=True)
class BatchMeasurement:
    timing: Timing
    full_count: float  # includes the runs that were cancelled
    selective_count: float

    @classmethod
    def from_median(cls, measurements: list[BatchMeasurement]) -> BatchMeasurement:
        return cls(
            Timing.from_median([measurement.timing for measurement in measurements]),
            statistics.median(measurement.full_count for measurement in measurements),
            statistics.median(measurement.selective_count for measurement in measurements),
        )

    def __str__(self) -> str:
        return f"{self.timing} {self.full_count:4g} full runs {self.selective_count:4g} selective runs"


def measure_run(
    scenario: BatchScenario, command: list[str], suite_seconds: float, failing_ids: list[str]
) -> BatchMeasurement:
    """`command` is the path of `fan` and its extra flags."""
    parameters = {"test_seconds": suite_seconds / BASE_TEST_COUNT, "test_count": BASE_TEST_COUNT}
    with open_temporary_harness() as harness:
        harness.commit_files(
            {
                ".gitignore": "__pycache__\n",
                "app/__init__.py": "",
                "suite.py": SUITE_MODULE.format(**parameters),
                "conftest.py": CONFTEST_MODULE.format(**parameters),
                **{
                    f"tests/test_base_{index:02}.py": "from suite import check_modules\n"
                    f"def test_modules():\n    assert check_modules({index})\n"
                    for index in range(BASE_TEST_COUNT)
                },
            }
        )
        goal = build_checklist(*TASK_IDS, verify=f'echo run >> "$ARTIFACTS/runs" && {scenario.verify}')
        agent = harness.create_script(AGENT_SCRIPT)
        _, *arguments = build_fan_command(harness, goal, agent, "--workers", WORKER_COUNT)
        timing = time_command(  # it exits unless every task is done
            harness,
            [*command, *arguments],
            FAILING_TASKS=" ".join(failing_ids),
            PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",  # the plugins of this environment are not part of the suite
            ADDS_TESTS="yes" * scenario.adds_tests,
        )
        run_count, selective_count = (
            harness.read_artifact(name).count("\n") for name in ("runs", "selective")
        )
    return BatchMeasurement(timing, run_count - selective_count, selective_count)


def benchmark_scenario(scenario: BatchScenario, failing_count: int, options: argparse.Namespace) -> None:
    print(f"{scenario.description}; {failing_count} tasks fail once", flush=True)
    fan = str(BIN_DIRECTORY / "fan")
    commands_by_name = {
        **({"released": [str(options.released / "fan")]} if options.released else {}),
        **({"unbatched": [fan]} if options.unbatched or not options.released else {}),
        f"--batch {BATCH_SIZE}": [fan, "--batch", str(BATCH_SIZE)],
    }
    rounds = [
        {
            name: measure_run(
                scenario, command, options.seconds, random.Random(seed).sample(TASK_IDS, failing_count)
            )
            for name, command in commands_by_name.items()
        }
        for seed in range(options.rounds)
    ]
    medians = {
        name: BatchMeasurement.from_median([result[name] for result in rounds]) for name in commands_by_name
    }
    for name, measurement in medians.items():
        print(f"  {name:10} {measurement}")
    reference, *_, batched = medians.values()
    print(
        f"  {reference.full_count / batched.full_count:.1f} times fewer full runs, "
        f"{reference.timing.wall_seconds / batched.timing.wall_seconds:.2f} times faster",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", choices=SCENARIOS, help="the default is all")
    parser.add_argument(
        "--released", type=Path, help="the bin directory of a released version, to compare with"
    )
    parser.add_argument("--unbatched", action="store_true", help="also measure this version without --batch")
    parser.add_argument("--seconds", type=float, default=5, help="the suite's CPU time")
    parser.add_argument("--failing", type=int, nargs="+", default=[0, FAILING_TASK_COUNT])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    for scenario_name in options.scenarios or SCENARIOS:
        for failing_count in options.failing:
            benchmark_scenario(SCENARIOS[scenario_name], failing_count, options)
