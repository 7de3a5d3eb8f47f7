"""Decides whether to wait for a busy worktree or to create another."""

import anyio


class IdleQueue[Item]:
    """The idle worktrees of one role. Callers that wait get them in the order of their requests.

    Waiting continues only until it has cost as much time as one creation. A short burst of checks therefore
    adds no lane, and lasting contention does.
    """

    def __init__(self) -> None:
        self.creation_seconds = 0.0  # with 0, no caller waits
        self.worktree_count = 0  # idle, leased or being created
        self._items: list[Item] = []
        self._semaphore = anyio.Semaphore(0, fast_acquire=True)
        self._use_seconds = 0.0
        self._waited_seconds = 0.0  # by all callers since the last creation
        self._waiter_count = 0

    async def take_item(self, *, can_wait: bool) -> Item | None:
        """Return an idle worktree, or None if the caller must add one."""
        timeout_seconds = self.creation_seconds - self._waited_seconds
        if self._semaphore.value:
            self._semaphore.acquire_nowait()
            return self._items.pop()
        if can_wait and self.worktree_count and self._estimate_wait_seconds() < timeout_seconds:
            start_time = anyio.current_time()
            self._waiter_count += 1
            try:
                with anyio.move_on_after(timeout_seconds):
                    await self._semaphore.acquire()
                    self._waited_seconds += anyio.current_time() - start_time
                    return self._items.pop()
            finally:
                self._waiter_count -= 1
        self.worktree_count += 1
        self._waited_seconds = 0
        return None

    def put_item(self, item: Item, use_seconds: float | None) -> None:
        """`use_seconds` is None if the use was interrupted."""
        if use_seconds is not None:
            self._use_seconds = use_seconds
        self._items.append(item)
        self._semaphore.release()

    def _estimate_wait_seconds(self) -> float:
        return self._use_seconds * (self._waiter_count + 1) / self.worktree_count
