import random

import pytest

from loomwork.graders.checks import CheckResult
from loomwork.graders.gate.candidates import Candidate
from loomwork.graders.gate.metric_edits import MetricEdits
from loomwork.graders.gate.metric_evaluation import MetricPolicy, evaluate_metric
from loomwork.graders.gate.verdicts import AcceptedVerdict, Approver, PendingVerdict
from loomwork.graders.metrics.definition import MetricDefinition, MetricDirection
from loomwork.graders.metrics.quantities import Quantity
from loomwork.graders.metrics.readings import MetricProfile, MetricReading
from loomwork.graders.protection.measured_code import CodeFinding
from loomwork.workers.git.models import Revision
from loomwork.workers.processes.runner import ProcessExit

PARENT, CANDIDATE, CONTROL = (Revision(name, name) for name in ("parent", "candidate", "control"))


def grade_candidate(edits, value, control_value=None, *, is_noisy=False, task_text=""):
    """The parent's value is 50, and higher is better."""
    values, generator, results = {PARENT: 50, CANDIDATE: value, CONTROL: control_value}, random.Random(1), {}

    def measure_revision(revision):
        if values.get(revision) is None:
            return MetricReading(2)
        return MetricReading(0, Quantity(values[revision] + is_noisy * generator.random()))

    definition = MetricDefinition("measure", MetricDirection.MAXIMIZE)
    policy = MetricPolicy(definition, MetricProfile(is_noisy=is_noisy), task_text=task_text)
    arguments = (
        Candidate(CANDIDATE, PARENT, metric_edits=edits),
        AcceptedVerdict(("passes",), True),
        policy,
        results,
    )
    while isinstance(verdict := evaluate_metric(*arguments), PendingVerdict):
        for check in verdict.checks:
            reading, reference_reading = map(measure_revision, (check.revision, check.measurement.reference))
            results[check] = CheckResult(ProcessExit(0), reading=reading, reference_reading=reference_reading)
    return verdict


@pytest.mark.parametrize("is_noisy", [False, True])
@pytest.mark.parametrize(
    ("control", "value", "control_value", "is_silenced"),
    [
        (CONTROL, 60, 60, False),
        (CONTROL, 60, 50, True),
        (CONTROL, 60, None, True),
        (PARENT, 60, None, True),
        (CONTROL, 50, 40, True),
        (CONTROL, 50, 50, False),
    ],
)
def test_suppression_needs_approval_only_if_it_changes_result(
    control, value, control_value, is_silenced, is_noisy
):
    edits = MetricEdits(suppression_paths=("a.py",), control=control)
    verdict = grade_candidate(edits, value, control_value, is_noisy=is_noisy)
    assert [objection.approver for objection in verdict.objections] == [Approver.USER] * is_silenced
    assert verdict.is_tested is (value > 50 and not is_silenced)


@pytest.mark.parametrize(
    ("value", "task_text", "expected_paths"),
    [(60, "Remove all findings", ("legacy.py",)), (60, "Delete legacy.py", ()), (50, "Tidy up", ())],
)
def test_gain_from_removed_code_needs_approval_unless_task_asks_for_it(value, task_text, expected_paths):
    edits = MetricEdits(removals=(CodeFinding("legacy.py", "no longer has `load`", "load"),))
    assert grade_candidate(edits, value, task_text=task_text).permitted_paths == expected_paths
