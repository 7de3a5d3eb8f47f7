"""`loomwork worker`."""

from pathlib import Path

import click

from loomwork.orchestrator.cli.common import print_progress, report_errors
from loomwork.orchestrator.cli.interrupts import run_async_with_stop_event
from loomwork.workers.base.errors import InvalidRequestError

_CONCURRENCY_RANGE = click.IntRange(0, 256)


@click.command("worker")
@click.option("--temporal", metavar="ADDRESS", help="The Temporal server, such as localhost:7233.")
@click.option(
    "--slots",
    "slot_count",
    type=_CONCURRENCY_RANGE,
    default=4,
    metavar="N",
    help="Maximum concurrent attempts.  [4]",
)
@click.option(
    "--lanes",
    "lane_count",
    type=_CONCURRENCY_RANGE,
    metavar="N",
    help="Maximum concurrent checks and reviews.  [the value of --slots]",
)
def worker_command(temporal: str | None, slot_count: int, lane_count: int | None) -> None:
    """Run this machine as a worker node for runs that use --temporal."""
    with report_errors(as_json=False):
        from loomwork.orchestrator.executors.temporal import require_temporal
        from loomwork.orchestrator.settings import load_settings

        settings = load_settings({"temporal": temporal}, {}, Path())
        lane_count = slot_count if lane_count is None else lane_count
        if not settings.temporal:
            raise InvalidRequestError(
                "A worker node needs a Temporal server.", next_step="Give --temporal ADDRESS."
            )
        if not slot_count + lane_count:
            raise InvalidRequestError(
                "--slots and --lanes are both 0, so the worker node could run no job.",
                next_step="Set --slots or --lanes to at least 1.",
            )
        require_temporal()
        from loomwork.orchestrator.executors.temporal.worker import run_worker_node
        from loomwork.orchestrator.servers.tool_server import open_tool_server

        run_async_with_stop_event(
            lambda stop_event: run_worker_node(
                settings, slot_count, lane_count, print_progress, stop_event, open_tool_server
            )
        )
