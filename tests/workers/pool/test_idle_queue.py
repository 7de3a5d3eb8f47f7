import anyio
import pytest
import trio
from trio.testing import MockClock

from loomwork.workers.pool.idle_queue import IdleQueue


def simulate_checks(*, creation_seconds, check_seconds, round_count, concurrency=8):
    """After one check of the base, run rounds of concurrent checks. Return the lanes and the elapsed time."""

    async def run_check(queue):
        if not await queue.take_item(can_wait=True):
            await anyio.sleep(creation_seconds)
        await anyio.sleep(check_seconds)
        queue.creation_seconds = creation_seconds
        queue.put_item("lane", check_seconds)

    async def run_rounds():
        await run_check(queue := IdleQueue())
        start_time = anyio.current_time()
        for _ in range(round_count):
            async with anyio.create_task_group() as task_group:
                for _ in range(concurrency):
                    task_group.start_soon(run_check, queue)
        return queue.worktree_count, anyio.current_time() - start_time

    return trio.run(run_rounds, clock=MockClock(autojump_threshold=0))


def test_burst_of_short_checks_adds_no_lane():
    assert simulate_checks(creation_seconds=5, check_seconds=0.1, round_count=1) == (1, pytest.approx(0.8))


def test_long_checks_get_their_lanes_without_waiting():
    assert simulate_checks(creation_seconds=5, check_seconds=60, round_count=1) == (8, 65)


@pytest.mark.parametrize("check_seconds", [0.5, 5, 20])
def test_lasting_contention_adds_lanes(check_seconds):
    lane_count, elapsed_seconds = simulate_checks(
        creation_seconds=60, check_seconds=check_seconds, round_count=200
    )
    assert 1 < lane_count <= 8
    assert elapsed_seconds < 2 * (60 + 200 * check_seconds) + 60 * 8


def test_lane_that_is_not_released_delays_a_check_by_one_creation():
    async def take_twice():
        queue = IdleQueue()
        queue.creation_seconds, start_time = 5, anyio.current_time()
        items = [await queue.take_item(can_wait=True) for _ in range(2)]
        return items, anyio.current_time() - start_time

    assert trio.run(take_twice, clock=MockClock(autojump_threshold=0)) == ([None, None], 5)
