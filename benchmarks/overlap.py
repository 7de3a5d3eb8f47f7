"""Measure how well the scheduler predicts that two tasks change the same source file.

Consecutive commits are grouped as the tasks of one goal. Each task is a commit's subject, at the parent of
the group's first commit, so only earlier history is visible.
"""

import argparse
import tempfile
from collections.abc import Iterator
from itertools import batched, combinations
from pathlib import Path

from benchmarks.briefing import list_sample_commits
from loomwork.memory.code_graph import CodeGraph
from loomwork.orchestrator.supervisor.scheduler import MIN_OVERLAP_PROBABILITY, estimate_overlap
from loomwork.workers.git.client import Git

_GROUP_SIZE = 8


def iterate_pairs(directory: Path, commit_count: int) -> Iterator[tuple[float, bool]]:
    """Yield each pair's estimated probability of an overlap, and whether the commits do overlap."""
    with tempfile.TemporaryDirectory() as cache_directory:
        graph = CodeGraph(Path(cache_directory), directory)
        for commits in batched(list_sample_commits(Git(directory), commit_count), _GROUP_SIZE, strict=False):
            tasks = [
                (graph.find_relevant_files(commit.subject, commit=commits[0].parent), commit.source_paths)
                for commit in commits
            ]
            for (first, first_paths), (second, second_paths) in combinations(tasks, 2):
                probability = estimate_overlap(first.change_probabilities, second.change_probabilities)
                yield probability, not first_paths.isdisjoint(second_paths)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repositories", nargs="+", type=Path)
    parser.add_argument("--commits", type=int, default=200, help="per repository")
    parser.add_argument("--thresholds", type=float, nargs="+", default=[MIN_OVERLAP_PROBABILITY])
    options = parser.parse_args()
    for directory in options.repositories:
        pairs = list(iterate_pairs(directory, options.commits))
        overlap_count = sum(has_overlap for _, has_overlap in pairs)
        print(f"{directory}: {len(pairs)} pairs, of which {overlap_count / len(pairs):.0%} overlap")
        for threshold in options.thresholds:
            flagged = [has_overlap for probability, has_overlap in pairs if probability >= threshold]
            print(
                f"  threshold {threshold}: {len(flagged)} flagged, precision "
                f"{sum(flagged) / (len(flagged) or 1):.0%}, recall {sum(flagged) / (overlap_count or 1):.0%}",
                flush=True,
            )


if __name__ == "__main__":
    main()
