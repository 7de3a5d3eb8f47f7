"""Replay a repository's commits through the gate: are they proved, and what does line tracing cost?

The reference for "its tests fail on its parent" is a full verify run of the parent with the commit's tests.
The cost compares verify with and without tracing on the same commit, in alternating order.
"""

import argparse
import subprocess
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

from benchmarks.common import Timing, time_call
from loomwork.graders.checks import Check, CheckEvaluation
from loomwork.graders.gate.candidates import Candidate
from loomwork.graders.gate.evidence import GatePolicy
from loomwork.graders.gate.verdicts import AcceptedVerdict
from loomwork.graders.proof.coverage import format_lines
from loomwork.workers.base.path_classification import is_source_path, is_test_path
from tests.support.grading import CommitGrader, GradedCommit, open_grader

MAX_TRACING_RATIO = 1.3


def has_tests_failing_on_parent(
    grader: CommitGrader, candidate: Candidate, graded: GradedCommit, verify: str
) -> bool:
    repository = grader.repository
    changes = repository.list_changes(candidate.parent.tree, candidate.revision.tree)
    entries = {change.path: change.after for change in changes if is_test_path(change.path)}
    if not entries or len(entries) == len(changes):
        return False
    tree = repository.update_tree(candidate.parent.tree, entries)
    revision = repository.create_commit(tree, [candidate.parent.commit], "Reference")
    reference = CheckEvaluation(grader.run_check(Check(revision, verify)), ())
    passed_tests = CheckEvaluation(graded.results[Check(candidate.revision, verify)], ()).passed_tests
    return not reference.is_passing and bool(passed_tests - reference.passed_tests)


def measure_tracing(grader: CommitGrader, candidate: Candidate, verify: str, pair_count: int) -> list[Timing]:
    """Return the median timing without tracing, and with it. Unmeasured runs fill the build caches first."""
    checks = [
        Check(candidate.revision, verify, traced_lines=lines) for lines in ((), candidate.changed_lines)
    ]
    timings = [[], []]
    for check in checks:
        grader.run_check(check)
    for pair_index in range(pair_count):
        for index in (0, 1) if pair_index % 2 else (1, 0):
            timings[index].append(time_call(partial(grader.run_check, checks[index])))
    return list(map(Timing.from_median, timings))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", type=Path)
    parser.add_argument("--verify", required=True)
    parser.add_argument("--setup")
    parser.add_argument("--revision", default="HEAD", help="the newest commit")
    parser.add_argument("--commits", type=int, default=10, help="how many that change product code")
    parser.add_argument("--timed-commits", type=int, default=3)
    parser.add_argument("--pairs", type=int, default=3, help="timed pairs of runs for each timed commit")
    options = parser.parse_args()
    policy, counts, timing_pairs = GatePolicy(options.verify), Counter(), []
    with tempfile.TemporaryDirectory(prefix="loomwork-bench-") as directory:
        clone = Path(directory, "clone")
        subprocess.run(["git", "clone", "--quiet", "--shared", options.repository, clone], check=True)
        with open_grader(clone, Path(directory), options.setup) as grader:
            git = grader.repository.git
            for commit in git.read_output(
                "rev-list", "--first-parent", "--min-parents=1", options.revision
            ).split():
                if counts["commits"] == options.commits:
                    break
                paths = git.read_output("diff", "--name-only", f"{commit}^", commit).splitlines()
                if not any(is_source_path(path) and not is_test_path(path) for path in paths):
                    continue
                counts["commits"] += 1
                candidate, graded = (
                    grader.build_candidate(commit, policy),
                    grader.grade_commit(commit, policy),
                )
                verdict = graded.verdict
                if not isinstance(verdict, AcceptedVerdict):
                    print(f"{commit[:8]} not accepted: {getattr(verdict, 'reason', verdict)}", flush=True)
                    continue
                is_expected = has_tests_failing_on_parent(grader, candidate, graded, options.verify)
                is_traced = bool(graded.results[Check(candidate.revision, options.verify)].unexecuted_lines)
                counts.update(
                    accepted=1,
                    expected=is_expected,
                    found=is_expected and verdict.is_tested,
                    unexpected=verdict.is_tested and not is_expected,
                    runs=len(graded.proof_checks),
                    traceable=bool(candidate.changed_lines),
                    traced=is_traced,
                )
                print(
                    f"{commit[:8]} {verdict.proof_level}, reference {'fails' if is_expected else 'passes'}, "
                    f"{len(graded.proof_checks)} runs, {len(verdict.proof_tests)} tests",
                    *verdict.proof_tests[:2],
                    *map(format_lines, verdict.unexecuted_lines),
                    flush=True,
                )
                if candidate.changed_lines and len(timing_pairs) < options.timed_commits:
                    timing_pairs.append(measure_tracing(grader, candidate, options.verify, options.pairs))
                    print("         plain {}, traced {}".format(*timing_pairs[-1]), flush=True)
    print(
        "{accepted} of {commits} commits accepted. Tested: {found} of the {expected} whose tests fail on "
        "the parent, and {unexpected} others, in {runs} runs. "
        "Lines known for {traced} of {traceable}.".format_map(counts)
    )
    cpu_ratio = 0.0
    if timing_pairs:
        wall_ratio, cpu_ratio = (
            sum(getattr(traced, name) for _, traced in timing_pairs)
            / sum(getattr(plain, name) for plain, _ in timing_pairs)
            for name in ("wall_seconds", "cpu_seconds")
        )
        print(f"Tracing takes {wall_ratio:.2f} times the wall time, and {cpu_ratio:.2f} times the CPU time.")
    sys.exit(counts["found"] < counts["expected"] or cpu_ratio > MAX_TRACING_RATIO)


if __name__ == "__main__":
    main()
