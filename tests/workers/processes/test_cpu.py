import os

import pytest
import trio

from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.processes.cpu import count_available_cores
from loomwork.workers.processes.runner import ProcessRunner, ProcessSpec, ProcessTimeouts, build_shell_argv
from loomwork.workers.processes.tags import ProcessTag

V1_MEMBERSHIP = "4:memory:/job\n3:cpu,cpuacct:/job\n0::/\n"


def measure_usage(command, directory):
    runner = ProcessRunner(ProcessTag.from_random(), SecretRedactor({}))
    process_spec = ProcessSpec(
        build_shell_argv(command),
        directory,
        os.environ,
        directory / "log",
        ProcessTimeouts(60),
        is_cpu_sampled=True,
    )
    return trio.run(runner.run, process_spec).cpu_usage


def test_usage_distinguishes_computing_descendants_from_waiting_ones(tmp_path):
    computing_usage = measure_usage("(while :; do :; done) & (while :; do :; done) & sleep 1", tmp_path)
    waiting_usage = measure_usage("sleep 1 & sleep 1", tmp_path)
    assert computing_usage.core_count > 1 > waiting_usage.core_count


@pytest.mark.parametrize(
    ("membership", "files", "expected_quota"),
    [
        ("0::/a/b\n", {"a/b/cpu.max": "max 100000", "a/cpu.max": "50000 100000"}, 0.5),
        ("0::/a/b\n", {"a/b/cpu.max": "25000 100000", "a/cpu.max": "50000 100000"}, 0.25),
        ("0::/path/on/the/host\n", {"cpu.max": "75000 100000"}, 0.75),
        ("0::/\n", {"cpu.max": "max 100000"}, None),
        ("0::/\n", {"cpu.max": "409600000 100000"}, None),
        (
            V1_MEMBERSHIP,
            {"cpu,cpuacct/job/cpu.cfs_quota_us": "50000", "cpu,cpuacct/job/cpu.cfs_period_us": "100000"},
            0.5,
        ),
        (V1_MEMBERSHIP, {"cpu,cpuacct/cpu.cfs_quota_us": "-1", "cpu,cpuacct/cpu.cfs_period_us": "1"}, None),
        (None, {}, None),
    ],
)
def test_available_cores_are_limited_by_the_lowest_cgroup_quota(tmp_path, membership, files, expected_quota):
    files = {f"sys/fs/cgroup/{name}": f"{text}\n" for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert count_available_cores(tmp_path) == (expected_quota or os.process_cpu_count())
