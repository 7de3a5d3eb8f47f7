import pytest
from hypothesis import given
from hypothesis import strategies as st

from loomwork.orchestrator.operations.watching.limits import SharedLimit


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 4), st.floats(0, 1)), max_size=20))
def test_runs_within_their_shares_never_exceed_the_limit(steps):
    limit, shares, spent_amount = SharedLimit(10, 0.01), [], 0
    for is_start, claimant_count, spent_fraction in steps:
        if is_start and limit.is_available:
            shares.append(limit.reserve_share(claimant_count))
        elif shares:
            share = shares.pop(0)
            limit.settle_share(share, share * spent_fraction)
            spent_amount += share * spent_fraction
        assert spent_amount + sum(shares) + limit.remaining_amount == pytest.approx(10)
        assert limit.remaining_amount >= 0
        assert limit.is_exhausted == (not shares and not limit.is_available)
