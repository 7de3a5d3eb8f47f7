"""Measure how well a briefing predicts the files that real commits changed, and how long it takes.

Each query is a commit's subject, at its parent, so only earlier history is visible. The expected files are
the source files that it modified or deleted, other than tests. The baseline lists the source files that
earlier commits changed most often. With --fit, estimate the ranking's weights from the repositories instead.
"""

import argparse
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from loomwork.memory.code_graph import CodeGraph
from loomwork.memory.code_graph.relevance.file_ranking import SIGNAL_WEIGHTS
from loomwork.memory.code_graph.relevance.finder import RelevantFileFinder
from loomwork.memory.code_graph.relevance.terms import build_query_terms
from loomwork.workers.base.path_classification import is_source_path, is_test_path
from loomwork.workers.git.client import Git

_LIMIT = 8
_BASELINE_WINDOWS = (200, 1000, 1_000_000)  # in commits; the best of these is reported
_REGULARIZATION = 0.003


@dataclass(frozen=True)
class SampleCommit:
    parent: str
    subject: str
    source_paths: set[str]
    test_paths: set[str]


def list_sample_commits(git: Git, commit_count: int) -> list[SampleCommit]:
    """Return the latest `commit_count` commits that change an existing source file, oldest first."""
    commits = []
    log = git.read_output(
        "log", "--no-merges", "--topo-order", f"-{20 * commit_count}", "--no-renames", "--diff-filter=MD",
        "--name-only", "--format=%x00%P %s",
    )  # fmt: skip
    for entry in log.split("\0")[1:]:
        header, *paths = filter(None, entry.split("\n"))
        parent, _, subject = header.partition(" ")
        tests = {path for path in paths if is_source_path(path) and is_test_path(path)}
        if source_paths := set(filter(is_source_path, paths)) - tests:
            commits.append(SampleCommit(parent, subject, source_paths, tests))
    return commits[:commit_count][::-1]


def iterate_baselines(git: Git, commits: list[SampleCommit]) -> Iterator[list[list[str]]]:
    """Yield, for each commit, the most often changed source files of its parent in each window."""
    paths_by_commit = {}
    for entry in git.read_output(
        "log", "--no-merges", "--name-only", "--no-renames", "--format=%x00%H"
    ).split("\0")[1:]:
        commit_hash, *paths = filter(None, entry.split("\n"))
        paths_by_commit[commit_hash] = [
            path for path in paths if is_source_path(path) and not is_test_path(path)
        ]
    for commit in commits:
        ancestors = git.read_output("rev-list", "--no-merges", commit.parent).split()
        existing_paths = set(git.read_output("ls-tree", "-r", "--name-only", commit.parent).split("\n"))
        counters = (
            Counter(
                path
                for ancestor in ancestors[:window]
                for path in paths_by_commit[ancestor]
                if path in existing_paths
            )
            for window in _BASELINE_WINDOWS
        )
        yield [[path for path, _ in counter.most_common(_LIMIT)] for counter in counters]


def compute_recall(expected_paths: set[str], listed_paths: tuple[str, ...] | list[str]) -> float:
    return len(expected_paths.intersection(listed_paths)) / len(expected_paths)


def measure_repository(directory: Path, commit_count: int) -> float:
    git = Git(directory)
    commits = list_sample_commits(git, commit_count)
    recalls, test_recalls, durations = [], [], []
    with tempfile.TemporaryDirectory() as cache_directory:
        graph = CodeGraph(Path(cache_directory), directory)
        for commit in commits:
            start_time = time.perf_counter()
            result = graph.find_relevant_files(commit.subject, commit=commit.parent, limit=_LIMIT)
            durations.append(time.perf_counter() - start_time)
            recalls.append(compute_recall(commit.source_paths, result.files))
            test_recalls += [compute_recall(commit.test_paths, result.tests)] if commit.test_paths else []
    baseline_recalls = [
        [compute_recall(commit.source_paths, paths) for paths in baselines]
        for commit, baselines in zip(commits, iterate_baselines(git, commits), strict=True)
    ]
    print(
        f"{directory}: {len(commits)} commits, recall {statistics.mean(recalls):.1%}, "
        f"baseline {np.mean(baseline_recalls, axis=0).max():.1%}, "
        f"tests {statistics.mean(test_recalls or [0]):.1%}; first query {durations[0]:.1f} s, "
        f"then {1000 * statistics.median(durations[1:]):.0f} ms at each new commit",
        flush=True,
    )
    return statistics.mean(recalls)


def collect_examples(directory: Path, commit_count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each commit's feature matrix, and each row's share of the changed files."""
    with tempfile.TemporaryDirectory() as cache_directory:
        finder = RelevantFileFinder(Path(cache_directory), directory)
        for commit in list_sample_commits(Git(directory), commit_count):
            finder.switch_commit(commit.parent)
            if features := finder.file_ranker.compute_features(build_query_terms(commit.subject, "")):
                labels = np.array([path in commit.source_paths for path in features])
                yield np.array(list(features.values())), labels / len(commit.source_paths)


def fit_weights(examples: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Maximize the regularized softmax likelihood of the changed files, by damped Newton steps."""
    weights = np.zeros(examples[0][0].shape[1])
    for _ in range(30):
        hessian = _REGULARIZATION * len(examples) * np.eye(len(weights))
        gradient = hessian @ weights
        for features, labels in examples:
            odds = np.exp(features @ weights)
            probabilities = odds / odds.sum()
            centered = features - probabilities @ features
            gradient -= labels @ centered
            hessian += labels.sum() * (centered.T * probabilities) @ centered
        weights -= 0.3 * np.linalg.solve(hessian, gradient)
    return weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repositories", nargs="+", type=Path)
    parser.add_argument("--commits", type=int, default=200, help="per repository")
    parser.add_argument("--fit", action="store_true")
    options = parser.parse_args()
    if options.fit:
        examples = [
            example for path in options.repositories for example in collect_examples(path, options.commits)
        ]
        for name, pair in zip(SIGNAL_WEIGHTS, fit_weights(examples).reshape(-1, 2), strict=True):
            print(f'"{name}": ({pair[0]:.2f}, {pair[1]:.2f}),')
    else:
        recalls = [measure_repository(path, options.commits) for path in options.repositories]
        print(f"Mean recall in the top {_LIMIT}: {statistics.mean(recalls):.1%}")


if __name__ == "__main__":
    main()
