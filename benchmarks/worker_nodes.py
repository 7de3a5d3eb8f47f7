"""Measure throughput on 1 and 4 worker nodes, and the overhead of a remote task. Requires `temporal`."""

import shutil
from contextlib import closing

from benchmarks.common import build_fan_command, build_instant_goal, open_temporary_harness, time_command
from tests.support.cluster import TemporalCluster
from tests.support.harness import WRITE_FILE_SCRIPT


def main() -> None:
    with (
        open_temporary_harness() as harness,
        closing(TemporalCluster(harness, shutil.which("temporal"))) as cluster,
    ):
        rates_by_node_count = {}
        for node_count, task_count in ((1, 8), (4, 16)):
            cluster.add_worker_nodes(node_count - len(cluster.worker_nodes))
            command = build_fan_command(
                harness,
                build_instant_goal(task_count),
                f"sleep 10; {WRITE_FILE_SCRIPT}",
                "--workers",
                node_count,
                *cluster.flags,
            )
            rates_by_node_count[node_count] = task_count / time_command(harness, command).wall_seconds
            print(
                f"{node_count} worker nodes, {task_count} tasks of 10 s: "
                f"{60 * rates_by_node_count[node_count]:.1f} tasks a minute"
            )
        print(f"Throughput of 4 nodes relative to 1: {rates_by_node_count[4] / rates_by_node_count[1]:.2f}")
        small_run, large_run = (
            time_command(
                harness,
                build_fan_command(harness, build_instant_goal(task_count), WRITE_FILE_SCRIPT, *cluster.flags),
            )
            for task_count in (8, 72)
        )
        ms_per_task = [
            1000 * (after - before) / 64
            for before, after in (
                (small_run.wall_seconds, large_run.wall_seconds),
                (small_run.cpu_seconds, large_run.cpu_seconds),
            )
        ]
        print(
            "Each additional instant task: {:.0f} ms of wall time, {:.0f} ms of the supervisor's CPU".format(
                *ms_per_task
            )
        )


if __name__ == "__main__":
    main()
