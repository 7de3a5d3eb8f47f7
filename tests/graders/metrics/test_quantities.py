import random

import pytest

from loomwork.graders.metrics.quantities import Quantity, format_quantity, iterate_quantities


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("score=-1.5e-3", Quantity(-0.0015)),
        ("1,234,567.5 rows.", Quantity(1234567.5)),
        ("1_000 rows", Quantity(1000)),
        ("parse,12,345", Quantity(345)),
        ("TOTAL   120   10   91.67%", Quantity(91.67, "%")),
        ("best of 5: 234 usec per loop", Quantity(234, "usec")),
        ("took 12.5ms.", Quantity(12.5, "ms")),
        ("real 1m30.5s", Quantity(90.5, "s")),
        ("elapsed 1:02.50", Quantity(62.5, "s")),
        ("1.5M\tdist", Quantity(1.5, "M")),
        ('{"p99": .25}', Quantity(0.25)),
        ("app.py:7", Quantity(7)),
        ("3 findings of E501 in utf-8, v1.2.3 or 3.14.0, on 2027-01-09 at 7f3a9c1", Quantity(3)),
        ("4 files, see info", Quantity(4)),
        ("1 then inf", Quantity(float("inf"))),
    ],
)
def test_last_quantity_is_parsed(text, expected):
    assert list(iterate_quantities(text))[-1] == expected


def test_units_convert_only_within_one_dimension():
    assert Quantity(1.2, "msec").convert_to("usec") == 1200
    assert Quantity(2, "MiB").convert_to("KiB") == 2048
    assert Quantity(90).convert_to("%") == 90
    assert Quantity(2, "s").convert_to("MB") is None


def test_formatted_quantity_parses_to_six_digits():
    generator = random.Random(1)
    for _ in range(500):
        number = generator.uniform(-1, 1) * 10 ** generator.randint(-9, 12)
        [quantity] = iterate_quantities(format_quantity(number, "ms"))
        assert (quantity.number, quantity.unit) == (pytest.approx(number, rel=1e-5, abs=0), "ms")
    assert [format_quantity(number) for number in (0, 100, 12345678)] == ["0", "100", "12345678"]
