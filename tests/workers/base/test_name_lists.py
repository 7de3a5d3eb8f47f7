"""Lists of test names in one-line reasons."""

import pytest

from loomwork.workers.base.text import format_test_names


@pytest.mark.parametrize(("name_length", "listed_count"), [(40, 5), (70, 2), (120, 1), (500, 1)])
def test_longer_test_names_are_listed_fewer_at_a_time(name_length, listed_count):
    names = [letter * name_length for letter in "abcdefg"]
    assert format_test_names(names) == f"{', '.join(names[:listed_count])} and {7 - listed_count} more"
