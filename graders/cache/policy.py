"""Decides which checks of a run may use the cache, and corrects the cache. Runs in the supervisor."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from anyio.to_thread import run_sync

from loomwork.graders.cache.results import ReuseScope, is_conclusive, normalize_check
from loomwork.graders.cache.store import CheckStore
from loomwork.graders.checks import Check, CheckResult

type ScopedCheckRunner = Callable[[ReuseScope | None], Awaitable[CheckResult]]


class ReusePolicy:
    def __init__(
        self, store: CheckStore, known_failing: Sequence[str] = (), *, is_enabled: bool = True
    ) -> None:
        """A disabled policy reuses and stores nothing, but still reports flaky commands to `store`."""
        self.store = store
        self._known_failing = tuple(known_failing)
        self._is_enabled = is_enabled
        self._outcome_hashes_by_check: dict[Check, int] = {}
        self._reused_count = 0
        self._replayed_tip_tree: str | None = None

    def begin_replay(self, tip_tree: str) -> None:
        """Declare that the goal was met at `tip_tree`, and has no open task.

        A failure is normally run again, since the user may have fixed its cause outside the tree. A replay
        also reuses the failures that the met goal rests on, such as the base's, until any check has to run.
        """
        self._replayed_tip_tree = tip_tree

    async def run_check(self, check: Check, run_scoped_check: ScopedCheckRunner) -> CheckResult:
        if check.measurement:  # an old value cannot be compared with a new one, and noise is not flakiness
            return await run_scoped_check(None)
        result = await run_scoped_check(await run_sync(self._create_scope, check))
        self._reused_count += result.is_reused
        if not result.is_reused:
            self._replayed_tip_tree = None
        if is_conclusive(result):
            first_check, outcome_hash = (
                replace(normalize_check(check), is_rerun=False, repetition=0),
                _hash_outcome(result),
            )
            if self._outcome_hashes_by_check.setdefault(first_check, outcome_hash) != outcome_hash:
                await run_sync(self._record_disagreement, check.command)
        return result

    def drain_notices(self) -> list[str]:
        count, self._reused_count = self._reused_count, 0
        subject = "1 check result was" if count == 1 else f"{count} check results were"
        notice = f"{subject} reused from the check cache. `loomwork status --recheck` grades without it."
        return [notice] if count else []

    def _create_scope(self, check: Check) -> ReuseScope | None:
        can_reuse_failure = self._replayed_tip_tree not in (None, check.revision.tree)
        with suppress(OSError):
            if self._is_enabled and not check.is_rerun and not self.store.is_flaky(check.command):
                return ReuseScope(self.store.get_generation(), self._known_failing, can_reuse_failure)
        return None

    def _record_disagreement(self, command: str) -> None:
        """Either `command` is flaky, or an input that no key contains has changed for every command."""
        with suppress(OSError):
            self.store.invalidate_entries()
            self.store.mark_flaky(command)


def _hash_outcome(result: CheckResult) -> int:
    return hash((result.exit.code == 0, result.report and frozenset(result.report.outcomes.items())))
