"""Measure the code graph's agreement with grimp, and its speed.

python -m benchmarks.code_graph PACKAGE_DIRECTORY  an installed package, such as Django
python -m benchmarks.code_graph --large 30000      time briefings in a generated repository
"""

import argparse
import os
import random
import shutil
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.common import Timing, open_temporary_harness, time_call, time_command
from loomwork.memory.code_graph import CodeGraph
from loomwork.workers.git.client import Git
from tests.support.harness import CliHarness

_MAX_RESULTS = 100_000
_SUBPROCESS_SCRIPT = """
import pathlib, sys
from loomwork.memory.code_graph import CodeGraph
CodeGraph(pathlib.Path(sys.argv[1]), pathlib.Path.cwd()).list_dependants(sys.argv[2])
"""


def print_median_timing(label: str, timings: list[Timing]) -> None:
    median = Timing.from_median(timings)
    print(f"{label:44} {median.wall_seconds * 1000:7.1f} ms wall {median.cpu_seconds * 1000:7.1f} ms CPU")


def commit_all(harness: CliHarness) -> str:
    harness.run_git("add", "--all")
    harness.run_git("-c", "gc.auto=0", "commit", "-qm", "Add files")
    return Git(harness.root).read_output("rev-parse", "HEAD")


def compare_with_grimp(package_directory: Path) -> None:
    with open_temporary_harness(file_count=1) as harness:
        shutil.copytree(
            package_directory,
            harness.root / package_directory.name,
            ignore=shutil.ignore_patterns("__pycache__"),
        )
        time.sleep(1.1)  # git rereads every file whose mtime is not older than the index
        commit_all(harness)
        harness.run_git("gc", "--quiet")
        graph = CodeGraph(harness.directory / "cache", harness.root)
        _print_grimp_agreement(graph, harness.root, package_directory.name)
        most_imported_path = graph.rank_by_fanout().files[0].path

        def time_new_process(cache_name: str) -> Timing:
            return time_command(
                harness,
                [
                    sys.executable,
                    "-c",
                    _SUBPROCESS_SCRIPT,
                    str(harness.directory / cache_name),
                    most_imported_path,
                ],
            )

        def time_after_edit(query: Callable[[], Timing], *, is_new_file: bool = False) -> Timing:
            edited_path = (
                Path(most_imported_path).with_name(f"new_{os.urandom(4).hex()}.py")
                if is_new_file
                else most_imported_path
            )
            with open(harness.root / edited_path, "a") as file:
                file.write(f"import {package_directory.name}\n")
            return query()

        print_median_timing(
            "first index, new process", [time_new_process(f"cache-{index}") for index in range(5)]
        )
        for name, query in (
            ("imports", graph.list_imports),
            ("dependants", graph.list_dependants),
            ("tests", graph.tests),
        ):
            print_median_timing(
                f"{name} after an edit",
                [time_after_edit(partial(time_call, partial(query, most_imported_path))) for _ in range(21)],
            )
        time_dependants = partial(time_call, partial(graph.list_dependants, most_imported_path))
        print_median_timing(
            "dependants after a new file",
            [time_after_edit(time_dependants, is_new_file=True) for _ in range(21)],
        )
        print_median_timing(
            "dependants after an edit, new process",
            [time_after_edit(partial(time_new_process, "cache")) for _ in range(5)],
        )
        print_median_timing(
            "`git status` alone",
            [time_call(lambda: Git(harness.root).run("status", "-uall", "-z")) for _ in range(21)],
        )


def _print_grimp_agreement(graph: CodeGraph, root: Path, package: str) -> None:
    import grimp

    def get_module_name(path: str) -> str:
        return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")

    sys.path.insert(0, str(root))
    grimp_graph = grimp.build_graph(package, cache_dir=None)
    expected_edges = {
        (importer, imported)
        for importer in grimp_graph.modules
        for imported in grimp_graph.find_modules_directly_imported_by(importer)
        if importer != imported
    }
    importers = graph.rank_by_fanout(metric="imports", limit=_MAX_RESULTS).files
    actual_edges = {
        (get_module_name(importer.path), get_module_name(imported))
        for importer in importers
        for imported in graph.list_imports(importer.path, limit=_MAX_RESULTS).files
    }
    common_count = len(actual_edges & expected_edges)
    print(
        f"{len(expected_edges):,} imports: precision {common_count / len(actual_edges):.2%}, "
        f"recall {common_count / len(expected_edges):.2%}"
    )
    for label, edges in (
        ("only in Loomwork", actual_edges - expected_edges),
        ("only in grimp", expected_edges - actual_edges),
    ):
        for edge in sorted(edges)[:5]:
            print(f"  {label}: {' -> '.join(edge)}")


def benchmark_large_repository(file_count: int) -> None:
    generator = random.Random(0)
    vocabulary = ["".join(generator.choices("abcdefghiklmnoprtu", k=6)) for _ in range(3000)]

    def generate_phrase(length: int, separator: str = "_") -> str:
        return separator.join(
            vocabulary[int(len(vocabulary) * generator.random() ** 2)] for _ in range(length)
        )

    def generate_source(prefix: str) -> str:
        imports = "".join(f"import {module.replace('/', '.')}\n" for module in generator.sample(modules, 6))
        body = '(value):\n    """What it does."""\n' + "    value = value + 1  # and why\n" * 8
        return imports + "".join(f"def {prefix}{generate_phrase(2)}{body}" for _ in range(12))

    directories = [f"app/{generate_phrase(2, '/')}" for _ in range(file_count // 30)]
    modules = [f"{generator.choice(directories)}/{generate_phrase(2)}" for _ in range(file_count * 2 // 3)]
    with open_temporary_harness(file_count=1) as harness:
        harness.write_files({f"{module}.py": generate_source("") for module in modules})
        harness.write_files({f"tests/{module}_test.py": generate_source("test_") for module in modules[::2]})
        commit = commit_all(harness)
        harness.run_git("gc", "--quiet")
        for cache_state in ("empty", "full"):
            graph = CodeGraph(harness.directory / "cache", harness.root)
            print_median_timing(
                f"first briefing, cache {cache_state}",
                [time_call(partial(graph.find_relevant_files, generate_phrase(40, " "), commit=commit))],
            )
            same_commit_timings, new_commit_timings = [], []
            for _ in range(11):
                harness.write_files(
                    {f"{generator.choice(directories)}/{generate_phrase(2)}.py": generate_source("")}
                )
                commit = commit_all(harness)
                for timings in (new_commit_timings, same_commit_timings):
                    timings.append(
                        time_call(partial(graph.find_relevant_files, generate_phrase(40, " "), commit=commit))
                    )
            print_median_timing("later, at the same commit", same_commit_timings)
            print_median_timing("later, at a new commit", new_commit_timings)
            print_median_timing(
                "summary, new object",
                [time_call(CodeGraph(harness.directory / "cache", harness.root).get_summary)],
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    mode_group = parser.add_mutually_exclusive_group(required=True)
    mode_group.add_argument("package", nargs="?", type=Path)
    mode_group.add_argument("--large", type=int)
    arguments = parser.parse_args()
    if arguments.package:
        compare_with_grimp(arguments.package.resolve())
    else:
        benchmark_large_repository(arguments.large)
