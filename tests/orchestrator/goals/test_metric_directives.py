from pathlib import Path

import pytest

from loomwork.graders.metrics.definition import MetricDefinition, MetricDirection
from loomwork.graders.metrics.quantities import Quantity
from loomwork.orchestrator.goals.reader import parse_goal
from loomwork.workers.base.errors import InvalidRequestError

PATH = Path("goal.md")


@pytest.mark.parametrize(
    "text",
    [
        "MINIMIZE: python bench.py\nTARGET: 250 ms\n\n- [ ] Cache the index\n",
        "Target: `250ms`\n\n**Minimize:** `python bench.py`\n\n- [ ] Cache the index\n",
        "- [ ] Cache the index\nminimize: python bench.py\ntarget: <= 250 ms\n",
        "---\nminimize: python bench.py\ntarget: 250 ms\n---\n- [ ] Cache the index\n",
        "---\nminimize: python bench.py\n---\nTARGET: 250 ms\n\n- [ ] Cache the index\n",
        "MINIMIZE:\n```sh\npython bench.py\n```\nTARGET: 250 ms\n\n- [ ] Cache the index\n",
    ],
)
def test_metric_is_parsed_in_each_notation(text):
    goal = parse_goal(text, PATH)
    assert goal.metric == MetricDefinition("python bench.py", MetricDirection.MINIMIZE, Quantity(250, "ms"))
    assert (goal.settings, goal.brief, goal.tasks[0].details) == ({}, "", "")


def test_target_is_optional_and_may_be_zero():
    assert parse_goal("MAXIMIZE: ./score\n", PATH).metric.target is None
    assert parse_goal("---\nminimize: ./count\ntarget: 0\n---\n", PATH).metric.target == Quantity(0)


@pytest.mark.parametrize(
    "line", ["Target: 5 users", "TARGET: 100", "Minimize: latency", "Maximize: calls to `a` and `b`"]
)
def test_line_without_metric_stays_prose(line):
    goal = parse_goal(f"{line}\n\n- [ ] Cache the index\n", PATH)
    assert (goal.metric, goal.brief, goal.settings) == (None, line, {})


def test_target_without_number_stays_prose_beside_metric():
    goal = parse_goal("MINIMIZE: ./count\n\nTarget: the parser\n", PATH)
    assert (goal.metric.target, goal.brief) == (None, "Target: the parser")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("MINIMIZE: ./a\nMAXIMIZE: ./b\n", "goal.md:2: a goal has one metric"),
        ("MINIMIZE: ./a\nTARGET: zero\n", "goal.md:2: TARGET must be one finite number"),
        ("MINIMIZE: ./a\nTARGET: 1 or 2\n", "TARGET must be one finite number"),
        ("MINIMIZE: ./a\nTARGET: 1e999\n", "TARGET must be one finite number"),
        ("MINIMIZE:\n", "has no command"),
        ("---\nminimize: [a]\n---\n", "MINIMIZE must be a command"),
    ],
)
def test_invalid_metric_is_refused(text, problem):
    with pytest.raises(InvalidRequestError, match=problem):
        parse_goal(text, PATH)
