"""Divides one budget among goals that run at the same time."""

from dataclasses import dataclass


@dataclass
class SharedLimit:
    """A limit on cost or tokens. Usage is known only after a run, so each run gets an exclusive share."""

    remaining_amount: float | None  # neither spent nor reserved; None if there is no limit
    min_share: float
    _share_count: int = 0  # reserved, and not yet settled

    @property
    def is_available(self) -> bool:
        return self.remaining_amount is None or self.remaining_amount >= self.min_share

    @property
    def is_exhausted(self) -> bool:
        return not (self.is_available or self._share_count)

    def reserve_share(self, claimant_count: int) -> float | None:
        """Reserve one of `claimant_count` equal shares. `is_available` must be true."""
        if self.remaining_amount is None:
            return None
        share = max(self.remaining_amount / claimant_count, self.min_share)
        self.remaining_amount -= share
        self._share_count += 1
        return share

    def settle_share(self, share: float | None, spent_amount: float) -> bool:
        """Release `share` and charge `spent_amount`. Return whether the share is exhausted."""
        if self.remaining_amount is None or share is None:
            return False
        self.remaining_amount += share - spent_amount
        self._share_count -= 1
        return share - spent_amount < self.min_share
