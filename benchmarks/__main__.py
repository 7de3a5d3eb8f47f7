"""Run every benchmark. A benchmark that needs external data or a peer runs only if its option is given."""

import argparse
import os
import subprocess
import sys
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", help="another orchestrator's command; see benchmarks.throughput")
    parser.add_argument("--fact-sets", nargs="*", default=[], help="see benchmarks.memory_quality")
    parser.add_argument("--outputs", help="a directory of tool outputs; see benchmarks.compression")
    parser.add_argument("--package", help="an installed package's directory; see benchmarks.code_graph")
    parser.add_argument("--released", help="the bin directory of a released version, to compare with")
    options = parser.parse_args()
    released_arguments = ["--released", options.released] if options.released else []
    invocations = [
        ["throughput", *released_arguments, *(["--peer", options.peer] if options.peer else [])],
        *([name] for name in ("endurance", "worker_nodes", "goals", "interfaces", "memory_speed", "disk")),
        ["supervisor"],
        ["batching"],
        ["review"],
        ["sandbox"],
        ["forges", "github:cli:5", "github:mcp:5", "gitea:cli:2"],
        ["merge_tasks"],
        ["metric_noise"],
        ["memory_quality", *Path("tests/memory/facts/data").iterdir()],
        ["memory_quality", "benchmarks/data/fact-pairs.txt", *options.fact_sets],
        ["code_graph", *([options.package] if options.package else ["--large", "30000"])],
        *([["compression", options.outputs, "--sources", sys.prefix]] if options.outputs else []),
    ]
    os.environ.pop(
        "PYTHONDONTWRITEBYTECODE", None
    )  # measure with cached bytecode, as in an installed package
    failed_names = []
    for name, *arguments in invocations:
        print(f"\n## {name}", flush=True)
        failed_names += [name] * bool(
            subprocess.call([sys.executable, "-m", f"benchmarks.{name}", *arguments])
        )
    sys.exit(f"Failed benchmarks: {', '.join(failed_names)}" if failed_names else 0)


if __name__ == "__main__":
    main()
