"""Measure the structural merge on the conflicts of real history, or of CooperBench's pairs of features.

A conflicted file is insert-only if git's own diff3 output has no base line in any conflict: both sides only
insert at those positions. The released version sends every conflict to an agent.
"""

import argparse
import re
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import combinations, product
from pathlib import Path

from loomwork.graders.merge.structural.lock_files import find_lock_format
from loomwork.graders.merge.structural.nodes import MergeDeclinedError
from loomwork.graders.merge.structural.resolution import resolve_conflicts
from loomwork.workers.git.models import MergeConflict, MergeResult, Revision, Snapshot, TreeEntry
from loomwork.workers.git.repository import Repository

WINDOW_SIZE = 4  # as if this many consecutive commits had been written in parallel
BASE_SECTION = re.compile(rb"^\|{7}[^\n]*\n(.*?)^={7}\r?\n", re.MULTILINE | re.DOTALL)
TOKEN = re.compile(rb"\w+|[^\s,()]")


@dataclass(frozen=True)
class ConflictCase:
    name: str
    snapshot: Snapshot
    onto: Revision
    merge: MergeResult


@dataclass
class CorpusTotals:
    counts: Counter[str] = field(default_factory=Counter)
    decline_reasons: Counter[str] = field(default_factory=Counter)  # of insert-only files
    max_cpu_seconds: float = 0

    def add_totals(self, other: CorpusTotals) -> None:
        self.counts += other.counts
        self.decline_reasons += other.decline_reasons
        self.max_cpu_seconds = max(self.max_cpu_seconds, other.max_cpu_seconds)

    def format_share(self, subject: str) -> str:
        merged_count, count = self.counts[f"{subject} merged"], self.counts[subject]
        return f"{merged_count}/{count} ({merged_count / (count or 1):.0%})"

    def __str__(self) -> str:
        return (
            f"insert-only files {self.format_share('insert-only file')}, "
            f"insert-only merges {self.format_share('insert-only merge')}, "
            f"all files {self.format_share('file')}, all merges {self.format_share('merge')}; "
            f"lines lost {self.counts['lost line']}, extended {self.counts['extended line']}; "
            f"lock files skipped {self.counts['lock file']}; slowest file {self.max_cpu_seconds:.2f} s CPU"
        )


def open_scratch_clone(source: Path, directory: str) -> Repository:
    """Return a clone that borrows the objects of `source`, so that nothing is written there."""
    subprocess.run(["git", "clone", "--quiet", "--shared", "--no-checkout", source, directory], check=True)
    return Repository.from_directory(Path(directory)).configure_for_writing({})


def iterate_history_cases(repository: Repository, commit_count: int) -> Iterator[ConflictCase]:
    """Yield the conflicts between a commit and the one to three commits before it, as if they were parallel.

    The later commit is moved to the earlier base. A file in which it only inserts is rebuilt there by
    `_revert_insertions`. A commit that edits the lines of the commits in between cannot be moved.
    """
    log = repository.git.read_output("log", "--first-parent", f"-{commit_count}", "--format=%T %H")
    revisions = [Revision(*line.split()) for line in reversed(log.splitlines())]
    for index in range(2, len(revisions)):
        commit, parent = revisions[index], revisions[index - 1]
        change = Snapshot(repository.create_commit(commit.tree, [parent.commit], "Change"), parent)
        for base in reversed(revisions[max(0, index - WINDOW_SIZE) : index - 1]):
            moved = repository.merge_snapshot(change, base)
            if not moved.conflicted_paths:
                continue
            if tree := _revert_insertions(repository, moved):
                snapshot = Snapshot(repository.create_commit(tree, [base.commit], "Change"), base)
                merge = repository.merge_snapshot(snapshot, parent)
                yield ConflictCase(commit.commit[:10], snapshot, parent, merge)
            break


def _revert_insertions(repository: Repository, moved: MergeResult) -> str | None:
    """Resolve each conflict of `moved` by keeping the old base and the lines that the commit inserted."""
    entries = {}
    for conflict in moved.conflict_records:
        if not (versions := read_versions(repository, conflict)) or not versions[0]:
            return None
        parent_content, base_content, commit_content = versions
        parts = re.split(
            rb"(?ms)^<{7} [^\n]*\n(.*?)^\|{7} [^\n]*\n(.*?)^={7}\r?\n(.*?)^>{7} [^\n]*\n",
            run_diff3(parent_content, base_content, commit_content),
        )
        content = parts[0]
        for index in range(1, len(parts), 4):
            base_text, parent_text, commit_text, context = parts[index : index + 4]
            if commit_text.startswith(parent_text):
                content += base_text + commit_text.removeprefix(parent_text) + context
            elif commit_text.endswith(parent_text):
                content += commit_text.removesuffix(parent_text) + base_text + context
            else:
                return None
        entries[conflict.paths[0]] = TreeEntry("100644", repository.write_blob(content))
    return repository.update_tree(moved.tree, entries)


def iterate_feature_cases(repository: Repository, task_directory: Path) -> Iterator[ConflictCase]:
    """Yield the conflicts between each pair of a CooperBench task's features, each with its tests."""
    commit = re.findall(r"git checkout (\w{40})", (task_directory / "Dockerfile").read_text())[0]
    if not (base := repository.resolve_revision(commit)):
        print(f"  {task_directory.name} is skipped: the repository has no commit {commit}")
        return
    revisions_by_name = {}
    for feature_directory in sorted(task_directory.glob("feature*/")):
        with repository.git.open_temporary_index(base.tree) as git:
            patches = [feature_directory / name for name in ("feature.patch", "tests.patch")]
            if all(git.is_successful("apply", "--cached", str(patch)) for patch in patches):
                revision = repository.create_commit(git.read_output("write-tree"), [base.commit], "Feature")
                revisions_by_name[feature_directory.name] = revision
            else:
                print(f"  {task_directory.name}/{feature_directory.name} is skipped: it does not apply")
    for (first_name, onto), (second_name, work) in combinations(revisions_by_name.items(), 2):
        snapshot = Snapshot(work, base)
        name = f"{task_directory.name} {first_name} {second_name}"
        yield ConflictCase(name, snapshot, onto, repository.merge_snapshot(snapshot, onto))


def read_versions(repository: Repository, conflict: MergeConflict) -> list[bytes] | None:
    """Return the base, target and incoming contents, unless the conflict is about more than lines."""
    if not conflict.has_markers or len(conflict.paths) > 1:
        return None
    file = conflict.files[0]
    blobs = (file.base, file.target, file.task_blob)
    contents = repository.read_blobs(set(filter(None, blobs)))
    return [contents[blob] if blob else b"" for blob in blobs]


def run_diff3(base: bytes, target: bytes, incoming: bytes) -> bytes:
    with tempfile.TemporaryDirectory() as directory:
        contents_by_name = {"target": target, "base": base, "incoming": incoming}
        for name, content in contents_by_name.items():
            Path(directory, name).write_bytes(content)
        command = ["git", "merge-file", "--stdout", "--diff3", *contents_by_name]
        return subprocess.run(command, cwd=directory, capture_output=True).stdout


def is_insert_only(versions: list[bytes] | None) -> bool:
    base_sections = BASE_SECTION.findall(run_diff3(*versions)) if versions else []
    return bool(base_sections) and not any(base_sections)


def find_missing_lines(
    base: bytes, target: bytes, incoming: bytes, merged: bytes
) -> tuple[list[bytes], list[bytes]]:
    """Return the added lines that are lost, and those whose tokens are all in one longer line or statement.

    Lines are compared without surrounding whitespace and a final comma.
    """
    base_lines, target_lines, incoming_lines, merged_lines = (
        Counter(filter(None, (line.strip().removesuffix(b",") for line in content.splitlines())))
        for content in (base, target, incoming, merged)
    )
    added_lines = (target_lines - base_lines) | (incoming_lines - base_lines)
    removed_lines = (base_lines - target_lines) | (base_lines - incoming_lines)
    missing_lines = [
        line
        for line, count in added_lines.items()
        if merged_lines[line] < base_lines[line] + count - removed_lines[line]
    ]
    new_lines = [line for line in merged_lines if line not in base_lines]
    extended_lines = {
        line
        for line, new_line in product(missing_lines, new_lines)
        if line != new_line and _is_subsequence(line, new_line)
    }
    return [line for line in missing_lines if line not in extended_lines], sorted(extended_lines)


def _is_subsequence(line: bytes, longer_line: bytes) -> bool:
    remaining_tokens = iter(TOKEN.findall(longer_line))
    return all(token in remaining_tokens for token in TOKEN.findall(line))


def measure_cases(repository: Repository, cases: Iterator[ConflictCase], is_verbose: bool) -> CorpusTotals:
    totals = CorpusTotals()
    for case in cases:
        # Regenerating a lock file needs its registry, so those files count neither way.
        conflicts = [
            conflict
            for conflict in case.merge.conflict_records
            if not find_lock_format(conflict.paths[0], b"")
        ]
        totals.counts["lock file"] += len(case.merge.conflict_records) - len(conflicts)
        outcomes = [measure_file(repository, case, conflict, totals, is_verbose) for conflict in conflicts]
        if outcomes:
            insert_only_flags, merged_flags = zip(*outcomes, strict=True)
            _count_outcome(totals, "merge", all(insert_only_flags), all(merged_flags))
    return totals


def measure_file(
    repository: Repository,
    case: ConflictCase,
    conflict: MergeConflict,
    totals: CorpusTotals,
    is_verbose: bool,
) -> tuple[bool, bool]:
    """Return whether the conflict is insert-only, and whether it was merged."""
    versions, path = read_versions(repository, conflict), conflict.paths[0]
    has_only_insertions, start_seconds = is_insert_only(versions), time.process_time()
    try:
        tree = resolve_conflicts(repository, case.snapshot, case.onto, case.merge.tree, [conflict]).tree
    except MergeDeclinedError as error:
        tree = None
        if has_only_insertions:
            totals.decline_reasons[re.sub(r"`.*`", "X", str(error).partition(": ")[2])] += 1
            if is_verbose:
                print(f"    {case.name}: {error}")
    totals.max_cpu_seconds = max(totals.max_cpu_seconds, time.process_time() - start_seconds)
    if tree and versions:
        lost_lines, extended_lines = find_missing_lines(*versions, repository.read_file(tree, path) or b"")
        totals.counts.update({"lost line": len(lost_lines), "extended line": len(extended_lines)})
        for line in lost_lines:
            print(f"    LOST in {case.name} {path}: {line!r}")
    _count_outcome(totals, "file", has_only_insertions, bool(tree))
    return has_only_insertions, bool(tree)


def _count_outcome(totals: CorpusTotals, subject: str, has_only_insertions: bool, is_merged: bool) -> None:
    for name in (subject, f"insert-only {subject}")[: 1 + has_only_insertions]:
        totals.counts.update({name: 1, f"{name} merged": int(is_merged)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--history", nargs="*", type=Path, default=[], metavar="REPOSITORY")
    parser.add_argument("--commits", type=int, default=500, help="the number of commits of each history")
    parser.add_argument(
        "--features",
        nargs=2,
        type=Path,
        action="append",
        default=[],
        metavar=("TASKS", "REPOSITORY"),
        help="a directory of CooperBench's dataset/, such as go_chi_task, and a clone of its repository",
    )
    parser.add_argument("--verbose", action="store_true", help="print each declined insert-only conflict")
    options = parser.parse_args()
    overall_totals = CorpusTotals()
    for tasks_directory, source in [*((None, source) for source in options.history), *options.features]:
        with tempfile.TemporaryDirectory(prefix="loomwork-bench-") as directory:
            repository = open_scratch_clone(source, directory)
            if tasks_directory:
                task_directories = sorted(tasks_directory.resolve().glob("task*/"))
                cases = (
                    case for task in task_directories for case in iterate_feature_cases(repository, task)
                )
            else:
                cases = iterate_history_cases(repository, options.commits)
            totals = measure_cases(repository, cases, options.verbose)
        print(f"{tasks_directory or source}\n  {totals}", flush=True)
        overall_totals.add_totals(totals)
    print(f"Total\n  {overall_totals}")
    for reason, count in overall_totals.decline_reasons.most_common():
        print(f"  {count:4} declined: {reason}")


if __name__ == "__main__":
    main()
