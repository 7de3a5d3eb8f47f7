"""Measure the speed and memory use of compression, and the token savings of outlines.

python -m benchmarks.compression OUTPUTS [--sources DIRECTORY] [--peer COMMAND] [--megabytes N]

OUTPUTS is a directory of tool outputs, with a manifest.jsonl that gives the "file" and "command" of each.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from itertools import chain
from pathlib import Path

from loomwork.compress import RecallStore, compress, read_outline
from loomwork.compress.guarantees import count_tokens
from loomwork.compress.syntax import find_declarations, get_path_language

COMPRESS_COMMAND = f"{Path(sys.executable).with_name('loomwork')} compress"
# A child inherits its parent's peak RSS, so the command is started from a small intermediate process.
MEASURE_SCRIPT = """import os, subprocess, sys
usage = os.wait4(subprocess.Popen(sys.argv[1], shell=True, stdout=subprocess.DEVNULL).pid, 0)
print(usage[1], usage[2].ru_utime + usage[2].ru_stime, usage[2].ru_maxrss)"""
LARGE_INPUT_TEMPLATES = {
    "log": "2024-05-01 10:00:{0}.{1} INFO served /items/{1} in {0} ms\n",
    "errors": "src/module{0}.c:{1}:1: error: no member named 'field{1}'\n",
    "test run": "tests/test_{0}.py::test_case[{1}] PASSED      [ {0}%]\n",
    "one line": '{{"id": {1}, "size": {0}}}, ',
}


def measure_command(command: str, source: Path) -> tuple[float, float]:
    """Return the CPU seconds and peak megabytes of `command` on `source`, with an empty recall store."""
    with tempfile.TemporaryDirectory() as home, source.open("rb") as file:
        environment = os.environ | {"LOOMWORK_HOME": home, "PYTHONDONTWRITEBYTECODE": ""}
        output = subprocess.check_output(
            [sys.executable, "-c", MEASURE_SCRIPT, command], stdin=file, env=environment
        )
    status, seconds, peak_rss = map(float, output.split())
    if status:
        sys.exit(f"{command} failed")
    return seconds, peak_rss / (1 << 20 if sys.platform == "darwin" else 1 << 10)


def benchmark_warm_throughput(outputs: list[tuple[bytes, str]]) -> None:
    durations = []
    for _ in range(7):
        with tempfile.TemporaryDirectory() as directory:
            start_time = time.process_time()
            for data, command in outputs:
                compress(data, command=command, outline_files=True, store=RecallStore(Path(directory)))
            durations.append(time.process_time() - start_time)
    print(f"warm: {sum(len(data) for data, _ in outputs) / statistics.median(durations) / 1e6:.1f} MB/s")


def benchmark_cold_start(outputs: list[tuple[bytes, str]], input_path: Path, peer: str | None) -> None:
    cpu_milliseconds_by_command = defaultdict(list)
    for data in [data for data, _ in outputs if len(data) >= 15_000] * 3:
        input_path.write_bytes(data[:20_000])
        for command in filter(None, (COMPRESS_COMMAND, f"{sys.executable} -c 'import click'", peer)):
            cpu_milliseconds_by_command[command].append(measure_command(command, input_path)[0] * 1000)
    for command, times in cpu_milliseconds_by_command.items():
        print(f"20 kB, {command}: median {statistics.median(times):.0f} ms of CPU, max {max(times):.0f}")


def benchmark_scaling(input_path: Path, megabytes: int) -> None:
    for name, template in LARGE_INPUT_TEMPLATES.items():
        for size_megabytes in (megabytes // 10, megabytes):
            with input_path.open("w") as file:
                for start in range(0, sys.maxsize, 1_000):
                    file.write(
                        "".join(template.format(index % 60, index) for index in range(start, start + 1_000))
                    )
                    if file.tell() >= size_megabytes * 1e6:
                        break
            seconds, peak_megabytes = measure_command(COMPRESS_COMMAND, input_path)
            print(
                f"{name}, {size_megabytes} MB: {seconds:.1f} s of CPU, {size_megabytes / seconds:.1f} MB/s, "
                f"{peak_megabytes:.0f} MB peak RSS"
            )


def benchmark_outlines(directory: Path) -> None:
    rows_by_language = defaultdict(list)
    with tempfile.TemporaryDirectory() as store_directory:
        for path in sorted(directory.rglob("*")):
            language = get_path_language(path.name)
            if (
                not language
                or len(rows_by_language[language]) == 100
                or not 4_000 < path.stat().st_size < 500_000
            ):
                continue
            data = path.read_bytes()
            compression_result = compress(
                data, command=f"cat {path.name}", outline_files=True, store=RecallStore(Path(store_directory))
            )
            outlines = (str(read_outline(str(path))).encode(), compression_result.output)
            names = [
                declaration.name.encode()
                for declaration in find_declarations(data, language)
                if not declaration.depth
            ]
            is_intact = all(name in outline for name in names for outline in outlines)
            rows_by_language[language].append((*map(count_tokens, (data, *outlines)), is_intact))
    for language, language_rows in {**rows_by_language, "all": [*chain(*rows_by_language.values())]}.items():
        if language_rows:
            original_token_count, outline_token_count, compressed_token_count, intact_count = map(
                sum, zip(*language_rows, strict=True)
            )
            savings_text = (
                f"read_outline saves {1 - outline_token_count / original_token_count:.1%}, "
                f"compress {1 - compressed_token_count / original_token_count:.1%}"
            )
            print(
                f"{language}: {savings_text}; "
                f"{intact_count} of {len(language_rows)} files keep every top-level name"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("outputs", type=Path)
    parser.add_argument("--sources", type=Path, help="source files to outline")
    parser.add_argument("--peer", help="another filter from stdin to stdout")
    parser.add_argument("--megabytes", type=int, default=100)
    options = parser.parse_args()
    entries = map(json.loads, (options.outputs / "manifest.jsonl").read_text().splitlines())
    outputs = [((options.outputs / entry["file"]).read_bytes(), entry["command"]) for entry in entries]
    benchmark_warm_throughput(outputs)
    with tempfile.TemporaryDirectory() as directory:
        benchmark_cold_start(outputs, Path(directory, "input"), options.peer)
        benchmark_scaling(Path(directory, "input"), options.megabytes)
    if options.sources:
        benchmark_outlines(options.sources)


if __name__ == "__main__":
    main()
