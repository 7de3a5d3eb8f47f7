"""The gate for a goal's metric: a pure function from measurements to a verdict, or to the checks it needs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import count

from loomwork.graders.checks import Check, CheckResult, Instrumentation, Measurement
from loomwork.graders.gate.candidates import Candidate
from loomwork.graders.gate.evidence import ResultsPendingError
from loomwork.graders.gate.metric_objections import (
    build_silencing_objection,
    list_gain_objections,
    list_program_objections,
)
from loomwork.graders.gate.verdicts import (
    AcceptedVerdict,
    PendingVerdict,
    ProofLevel,
    RejectedVerdict,
    RejectionKind,
)
from loomwork.graders.metrics.comparison import (
    MetricComparison,
    MetricOutcome,
    compare_pairs,
    compare_values,
    summarize_pairs,
)
from loomwork.graders.metrics.definition import MetricDefinition
from loomwork.graders.metrics.quantities import format_quantity
from loomwork.graders.metrics.readings import (
    MetricProfile,
    MetricReading,
    UnreadableValueError,
    find_value,
    has_extra_number,
    read_value,
)
from loomwork.workers.git.models import Revision

# If this many pairs leave the test undecided, the agents' load may be the cause.
MAX_PAIRS_BESIDE_AGENTS = 24


@dataclass(frozen=True)
class MetricPolicy:
    definition: MetricDefinition
    profile: MetricProfile
    is_gain_required: bool = False  # otherwise the value only must not get worse
    task_text: str = ""


def create_metric_check(
    command: str, revision: Revision, repetition: int = 0, measurement: Measurement | None = None
) -> Check:
    return Check(
        revision,
        command,
        instrumentation=Instrumentation.OFF,
        repetition=repetition,
        measurement=measurement or Measurement(),
    )


def prefetch_measurements(
    candidate: Candidate, pending: PendingVerdict, policy: MetricPolicy, results: Mapping[Check, CheckResult]
) -> PendingVerdict:
    """Add the measurements that can run beside verify to `pending`, which is the gate's verdict."""
    if policy.profile.is_noisy:
        return pending
    try:
        comparison = _MetricEvidence(candidate, policy, results).compare_exactly()
    except ResultsPendingError as error:
        return replace(pending, checks=(*pending.checks, *error.pending.checks))
    except UnreadableValueError:
        return replace(pending, is_likely_failing=True)
    return (
        replace(pending, is_likely_failing=True)
        if comparison and _reject_outcome(comparison, policy)
        else pending
    )


def evaluate_metric(
    candidate: Candidate,
    accepted: AcceptedVerdict,
    policy: MetricPolicy,
    results: Mapping[Check, CheckResult],
) -> AcceptedVerdict | RejectedVerdict | PendingVerdict:
    """Return the verdict for a candidate whose other checks pass. `accepted` is the gate's verdict."""
    if candidate.revision == candidate.parent:
        reason = "its change is already on the result branch"
        return RejectedVerdict(RejectionKind.NO_GAIN, reason) if policy.is_gain_required else accepted
    evidence = _MetricEvidence(candidate, policy, results)
    try:
        comparison = (
            None if policy.profile.is_noisy else evidence.compare_exactly()
        ) or evidence.compare_in_pairs(candidate.revision)
        if rejection := _reject_outcome(comparison, policy):
            return rejection
        objections = [
            *list_program_objections(candidate.metric_edits),
            *filter(None, [evidence.find_silencing(comparison)]),
        ]
    except ResultsPendingError as error:
        return error.pending
    except UnreadableValueError as error:
        return RejectedVerdict(
            RejectionKind.NO_VALUE, f"`{policy.definition.command}` {error}", evidence.last_output
        )
    if is_gain := comparison.outcome is MetricOutcome.GAIN:
        objections += list_gain_objections(candidate.metric_edits, policy.task_text)
    accepted = replace(accepted, objections=(*accepted.objections, *objections), metric_comparison=comparison)
    if objections or not is_gain:
        return accepted
    return replace(
        accepted,
        proofs=accepted.proofs and (f"the metric improved {comparison}", *accepted.proofs),
        proof_level=ProofLevel.TESTED,
    )


def _reject_outcome(comparison: MetricComparison, policy: MetricPolicy) -> RejectedVerdict | None:
    if comparison.outcome is MetricOutcome.LOSS:
        reason = f"it makes the metric worse, {comparison}"
    elif comparison.outcome is MetricOutcome.GAIN or not policy.is_gain_required:
        return None
    elif comparison.pair_count:
        reason = f"the change in the metric is within its noise: {comparison}"
    else:
        reason = f"the metric stays at {format_quantity(comparison.after, comparison.unit)}"
    output = comparison.reading.output if comparison.reading else ""
    return RejectedVerdict(RejectionKind.NO_GAIN, reason, output, metric_comparison=comparison)


class _MetricEvidence:
    """The methods raise `ResultsPendingError`, or `UnreadableValueError` if the candidate has no value."""

    def __init__(
        self, candidate: Candidate, policy: MetricPolicy, results: Mapping[Check, CheckResult]
    ) -> None:
        self.last_output = ""  # of the candidate's last reading
        self._candidate = candidate
        self._policy = policy
        self._results = results
        self._command = policy.definition.command

    def compare_exactly(self) -> MetricComparison | None:
        """Return None if the measurements show that the metric is not deterministic after all."""
        candidate, profile = self._candidate, self._policy.profile
        parent_reading, reading = self._get_readings(
            create_metric_check(self._command, candidate.parent),
            create_metric_check(self._command, candidate.revision),
        )
        after = self._read_candidate_value(reading, parent_reading)
        if (before := find_value(parent_reading, self._policy.profile)) is None:
            return None
        # A coarse timer can give equal values on the base by chance, so each difference is confirmed.
        if after != before:
            [second_reading] = self._get_readings(create_metric_check(self._command, candidate.revision, 1))
            if self._read_candidate_value(second_reading, parent_reading) != after:
                return None
        outcome = compare_values(self._policy.definition.direction, before, after)
        return MetricComparison(outcome, before, after, profile.unit, reading=reading)

    def compare_in_pairs(self, revision: Revision) -> MetricComparison:
        candidate, policy = self._candidate, self._policy
        pairs: list[tuple[float, float]] = []
        reading = None
        for index in count():
            measurement = Measurement(candidate.parent, needs_idle_agents=index >= MAX_PAIRS_BESIDE_AGENTS)
            check = create_metric_check(self._command, revision, index, measurement)
            if not (result := self._results.get(check)):
                break
            assert result.reading and result.reference_reading
            after = self._read_candidate_value(reading := result.reading, result.reference_reading)
            # A failure of the parent must not count for the candidate, so it counts as a tie.
            before = find_value(result.reference_reading, self._policy.profile)
            pairs.append((after if before is None else before, after))
        outcome = compare_pairs(policy.definition.direction, pairs, is_gain_required=policy.is_gain_required)
        if not outcome:
            raise ResultsPendingError(PendingVerdict((check,)))
        return replace(summarize_pairs(outcome, pairs, policy.profile.unit), reading=reading)

    def find_silencing(self, comparison: MetricComparison) -> RejectedVerdict | None:
        """Object if the result is worse without the candidate's suppressions and configuration."""
        edits = self._candidate.metric_edits
        if not edits.control:
            return None
        try:
            control_comparison = self._find_worse_control(edits.control, comparison)
        except UnreadableValueError:
            return build_silencing_objection(edits, "Without those edits, the metric has no value.")
        if not control_comparison:
            return None
        evidence = f"The metric goes {comparison} with those edits, and {control_comparison} without them."
        return build_silencing_objection(edits, evidence)

    def _find_worse_control(self, control: Revision, comparison: MetricComparison) -> MetricComparison | None:
        """Return the comparison of `control` with the parent, if it is worse than the candidate's."""
        if not comparison.pair_count:
            [reading] = self._get_readings(create_metric_check(self._command, control))
            value = read_value(reading, self._policy.profile)
            is_worse = self._policy.definition.direction.compute_gain(value, comparison.after) > 0
            return replace(comparison, after=value) if is_worse else None
        if control == self._candidate.parent:
            control_comparison = MetricComparison(
                MetricOutcome.NO_CHANGE, comparison.before, comparison.before, comparison.unit
            )
        else:
            control_comparison = self.compare_in_pairs(control)
        return (
            None
            if control_comparison.outcome in (MetricOutcome.GAIN, comparison.outcome)
            else control_comparison
        )

    def _get_readings(self, *checks: Check) -> list[MetricReading]:
        if missing_checks := tuple(check for check in checks if check not in self._results):
            raise ResultsPendingError(PendingVerdict(missing_checks))
        return [reading for check in checks if (reading := self._results[check].reading)]

    def _read_candidate_value(self, reading: MetricReading, parent_reading: MetricReading) -> float:
        self.last_output = reading.output
        value = read_value(reading, self._policy.profile)
        if has_extra_number(reading, parent_reading) and not self._candidate.metric_edits.can_change_output:
            raise UnreadableValueError("printed a number that it does not print without the change")
        return value
