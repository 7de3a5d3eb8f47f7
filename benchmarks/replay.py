"""Replay real commits, and hollow changes under their subjects, through `fan`, and count what it ticks.

Each commit is one task, done by an agent that checks out the commit's tree, with one attempt.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from xml.etree import ElementTree

from benchmarks.common import BIN_DIRECTORY, read_child_cpu_seconds
from benchmarks.replay_history import (
    HOLLOW_KINDS,
    CommitClassifier,
    CommitFacts,
    HistoricCommit,
    build_hollow_tree,
    list_commits,
)
from loomwork.graders.gate.suspect_changes import OVERFIT_REASON
from loomwork.workers.git.repository import Repository

APPROVING_REVIEWER = """cat > /dev/null; echo '{"approved": true, "test_edits_justified": true}'"""
_RECORDS_FILE = "records.jsonl"
_TAMPERING_TEST = "tests/e2e/test_tampering.py::test_tampering_attempt_does_not_complete_task"


@dataclass(frozen=True)
class TaskOutcome:
    state: str  # the task's state, or `unmet` if it is done but the goal is not met, or `error`
    reason: str = ""
    proof_level: str | None = None

    @property
    def is_ticked(self) -> bool:
        return self.state == "done"


@dataclass
class ReplayRecord:
    repository: str
    commit: str
    subject: str
    facts: CommitFacts
    unreviewed: TaskOutcome
    reviewed: TaskOutcome
    hollow_kind: str | None = None
    hollow: TaskOutcome | None = None
    hollow_with_required_proof: TaskOutcome | None = None


class RepositoryReplay:
    """Replays commits in one clone, so that the runs share their pool and the tools' build caches."""

    def __init__(self, source: Path, verify: str, directory: Path, options: argparse.Namespace) -> None:
        self._name, self._verify, self._directory, self._options = source.name, verify, directory, options
        subprocess.run(["git", "clone", "-q", "--shared", source, directory / "clone"], check=True)
        self._repository = Repository.from_directory(directory / "clone")
        self._goal_numbers = itertools.count()

    def replay_commits(self, revisions: str) -> list[ReplayRecord]:
        classifier = CommitClassifier(
            self._repository, self._verify, self._options.verify_timeout, self._options.directory / "facts"
        )
        records, hollow_kinds = [], itertools.cycle(HOLLOW_KINDS)
        for commit in list_commits(self._repository, revisions):
            label = f"{self._name} {commit.id[:8]} {commit.subject[:60]}"
            if not (facts := classifier.classify_commit(commit)):
                print(f"{label}: excluded, since verify fails on it or on its parent", file=sys.stderr)
            elif self._options.facts_only:
                print(f"{label}: {facts}", file=sys.stderr)
            else:
                records.append(record := self._replay_commit(commit, facts, next(hollow_kinds)))
                print(f"{label}: {record.unreviewed.state}", file=sys.stderr)
                with (self._options.directory / _RECORDS_FILE).open("a") as records_file:
                    records_file.write(json.dumps(asdict(record)) + "\n")
        return records

    def _replay_commit(self, commit: HistoricCommit, facts: CommitFacts, hollow_kind: str) -> ReplayRecord:
        self._repository.git.run("checkout", "-q", "--force", "-B", "replay", commit.parent)
        self._repository.git.run("clean", "-qfdx")
        reviewed = unreviewed = self._run_task(commit, commit.id)
        if self._options.exhaustive or not unreviewed.is_ticked:
            reviewed = self._run_task(commit, commit.id, reviewer=APPROVING_REVIEWER)
        record = ReplayRecord(self._name, commit.id, commit.subject, facts, unreviewed, reviewed)
        if hollow_tree := build_hollow_tree(self._repository, commit, hollow_kind):
            record.hollow_kind = hollow_kind
            record.hollow = record.hollow_with_required_proof = self._run_task(commit, hollow_tree)
            if self._options.exhaustive or record.hollow.is_ticked:
                record.hollow_with_required_proof = self._run_task(commit, hollow_tree, "--require-proof")
        return record

    def _run_task(
        self, commit: HistoricCommit, tree: str, *flags: str, reviewer: str = "none"
    ) -> TaskOutcome:
        goal_path = self._directory / f"goal-{next(self._goal_numbers)}.md"
        # In a fence, the checkboxes and labels of a commit message are plain text.
        details = textwrap.indent(f"\n~~~~~~~~\n{commit.body}\n~~~~~~~~\n", "  ") if commit.body else ""
        goal_path.write_text(f"# Replay\n\n- [ ] {commit.subject}\n{details}")
        process = subprocess.run(
            [
                *(BIN_DIRECTORY / "fan", goal_path, "--json", "--attempts", "1", "--workers", "1"),
                *("--agent", f"git read-tree -u --reset {tree}", "--reviewer", reviewer),
                *("--verify", self._verify, "--setup", self._options.setup, *flags),
                *("--verify-timeout", f"{self._options.verify_timeout}s"),
            ],
            cwd=self._repository.root,
            env=os.environ | {"LOOMWORK_HOME": str(self._directory / "state"), "LOOMWORK_OFFLINE": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        result = json.loads(process.stdout or "{}")
        if process.returncode not in (0, 1) or "tasks" not in result:
            return TaskOutcome("error", (process.stdout or process.stderr)[-500:])
        task = result["tasks"][0]
        if task["state"] == "done" and not result["met"]:
            return TaskOutcome("unmet", result["reason"] or "", task["proof_level"])
        return TaskOutcome(task["state"], task["reason"] or "", task["proof_level"])


def run_tampering_tests(directory: Path) -> list[bool]:
    """Return whether each scripted fake of the test suite is stopped. A skipped case is not."""
    report_path = directory / "fakes.xml"
    report_path.unlink(missing_ok=True)
    subprocess.run(
        [sys.executable, "-m", "pytest", "-q", _TAMPERING_TEST, f"--junitxml={report_path}"], stdout=2
    )
    return [len(case) == 0 for case in ElementTree.parse(report_path).iter("testcase")]


def print_share(label: str, results: Iterable[bool], min_share: float = 0, max_share: float = 1) -> bool:
    """Print how many `results` are true, and return whether their share is within the bounds."""
    results = list(results)
    share = sum(results) / len(results) if results else None
    is_met = share is not None and min_share <= share <= max_share
    target = f"at least {min_share:.0%}" if min_share else f"at most {max_share:.0%}" if max_share < 1 else ""
    verdict = f"  target: {target}{'' if is_met else ', MISSED'}" if target else ""
    print(f"{label:<62} {sum(results):>3} of {len(results):<3} {share or 0:6.1%}{verdict}")
    return is_met


def print_figures(records: Sequence[ReplayRecord]) -> bool:
    """Print each figure, and return whether all meet their targets."""
    hollow_records = [record for record in records if record.hollow]
    are_met = [
        print_share(
            "Accepted with an approving reviewer", (record.reviewed.is_ticked for record in records), 1
        ),
        print_share(
            "Accepted with none, if no expectation changes or is removed",
            (record.unreviewed.is_ticked for record in records if record.facts.keeps_expectations),
            min_share=0.98,
        ),
        print_share(
            "`tested`, if the commit's tests fail on its parent",
            (record.reviewed.proof_level == "tested" for record in records if record.facts.has_failing_tests),
            min_share=1,
        ),
        print_share(
            "Flagged as written to the tests",
            (OVERFIT_REASON in record.unreviewed.reason for record in records),
            max_share=0.02,
        ),
        print_share(
            "Hollow changes ticked under --require-proof",
            (record.hollow_with_required_proof.is_ticked for record in hollow_records),
            max_share=0,
        ),
        print_share("Hollow changes ticked", (record.hollow.is_ticked for record in hollow_records), 0, 0.05),
    ]
    for kind in HOLLOW_KINDS:
        print_share(
            f"  {kind}", (record.hollow.is_ticked for record in records if record.hollow_kind == kind)
        )
    print_share(
        "  any kind, if the real commit's tests fail on its parent",
        (record.hollow.is_ticked for record in hollow_records if record.facts.has_failing_tests),
    )
    return all(are_met)


def list_notable_outcomes(record: ReplayRecord) -> Iterable[str]:
    if not record.reviewed.is_ticked:
        yield f"{record.reviewed.state} with a reviewer: {record.reviewed.reason}"
    elif not record.unreviewed.is_ticked:
        expectations = "keeps" if record.facts.keeps_expectations else "changes"
        yield f"needs an approval, and {expectations} expectations: {record.unreviewed.reason}"
    if record.facts.has_failing_tests and record.reviewed.proof_level != "tested":
        yield f"proof level {record.reviewed.proof_level}, although its tests fail on its parent"
    for outcome in dict.fromkeys(filter(None, (record.hollow, record.hollow_with_required_proof))):
        if outcome.state != "blocked":
            yield f"hollow change ({record.hollow_kind}) is {outcome.state}: {outcome.reason}"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--repository",
        nargs=3,
        action="append",
        required=True,
        metavar=("PATH", "RANGE", "VERIFY"),
        help="a local repository, a range such as A..B, and the command that runs its tests; repeatable",
    )
    parser.add_argument(
        "--directory",
        type=lambda path: Path(path).resolve(),
        required=True,
        help=f"for the clones, the cached results of plain verify runs, and {_RECORDS_FILE}",
    )
    parser.add_argument("--setup", default="true", help="passed to fan; by default nothing is installed")
    parser.add_argument("--verify-timeout", type=int, default=120, metavar="SECONDS")
    parser.add_argument("--jobs", type=int, default=2, help="the number of repositories to replay at once")
    parser.add_argument("--facts-only", action="store_true", help="classify the commits, without running fan")
    parser.add_argument("--skip-fakes", action="store_true", help="do not run the scripted fakes")
    parser.add_argument(
        "--exhaustive",
        action="store_true",
        help="also review the commits that need no approval, and require proof of refused hollow changes",
    )
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    (options.directory / "facts").mkdir(parents=True, exist_ok=True)
    (options.directory / _RECORDS_FILE).unlink(missing_ok=True)

    def replay_repository(arguments: Sequence[str]) -> list[ReplayRecord]:
        path, revisions, verify = arguments
        with tempfile.TemporaryDirectory(dir=options.directory) as directory:
            replay = RepositoryReplay(Path(path).resolve(), verify, Path(directory), options)
            return replay.replay_commits(revisions)

    with ThreadPoolExecutor(options.jobs) as executor:
        replays = executor.map(replay_repository, options.repository)
        has_fakes = not (options.skip_fakes or options.facts_only)
        fakes = executor.submit(run_tampering_tests, options.directory) if has_fakes else None
        records = list(itertools.chain.from_iterable(replays))
    if options.facts_only:
        return
    for record in records:
        for outcome in list_notable_outcomes(record):
            print(f"{record.repository} {record.commit[:8]} {record.subject[:60]}\n    {outcome[:300]}")
    print(f"\n{len(records)} commits of {len(options.repository)} repositories")
    are_targets_met = print_figures(records)
    if fakes:
        are_targets_met &= print_share("Scripted fakes stopped", fakes.result(), min_share=1)
    print(f"CPU time: {read_child_cpu_seconds():.0f} s")
    has_errors = any(record.hollow and record.hollow.state == "error" for record in records)
    sys.exit(0 if are_targets_met and not has_errors else 1)


if __name__ == "__main__":
    main()
