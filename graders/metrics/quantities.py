"""Parses and formats numbers with units, as programs print them."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

_DIGITS = r"\d{1,3}(?:[,_'\u202f\xa0]\d{3})+(?!\d)|\d+"
_QUANTITY = re.compile(
    rf"""
    # An identifier, a date, a version or an address is not a number.
    (?<![\w.])(?<!\w-)
    (?: (?P<duration>(?:\d+h)?\d+m\d+(?:\.\d+)?s)
      | (?P<clock>\d+(?::[0-5]\d){{1,2}}\.\d+)
      | (?P<nonfinite>[-+]?(?i:nan|inf|infinity))(?![\w-])
      | (?P<number>[-+\u2212]?(?>(?:(?:(?<!,){_DIGITS})(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?))(?![.-]\d)
        (?:\ ?(?P<unit>%|[^\W\d_]+(?!\w))|(?!\w))
    )""",
    re.VERBOSE,
)
_SECONDS_BY_UNIT = {
    unit: factor
    for factor, units in {
        1e-9: "ns nsec nanoseconds",
        1e-6: "us \xb5s \u03bcs usec microseconds",
        1e-3: "ms msec milliseconds",
        1: "s sec secs second seconds",
        60: "min mins minute minutes",
        3600: "h hour hours",
    }.items()
    for unit in units.split()
}
_BYTES_BY_UNIT = {"B": 1, "byte": 1, "bytes": 1, "kB": 1e3} | {
    f"{prefix}{suffix}": radix**exponent
    for exponent, prefix in enumerate("KMGT", 1)
    for suffix, radix in (("B", 1000), ("iB", 1024), ("", 1024))  # `du -h` prints 1.5M
}
_UNIT_TABLES = (_SECONDS_BY_UNIT, _BYTES_BY_UNIT, {"%": 1})
_SIGNIFICANT_DIGITS = 6


@dataclass(frozen=True)
class Quantity:
    number: float
    unit: str = ""  # a unit of time or size, or `%`; empty for any other

    def __str__(self) -> str:
        return format_quantity(self.number, self.unit)

    def convert_to(self, unit: str) -> float | None:
        """Return the number in `unit`, or None if the units are incompatible. No unit matches any unit."""
        if not (self.unit and unit) or self.unit == unit:
            return self.number
        for factors in _UNIT_TABLES:
            if self.unit in factors and unit in factors:
                return float(f"{self.number * factors[self.unit] / factors[unit]:.12g}")
        return None


def iterate_quantities(text: str) -> Iterator[Quantity]:
    """Yield the numbers in `text`, including `nan` and `inf`."""
    for match in _QUANTITY.finditer(text):
        if duration := match["duration"] or match["clock"]:
            parts = map(float, reversed(re.findall(r"[\d.]+", duration)))
            yield Quantity(sum(part * 60**index for index, part in enumerate(parts)), "s")
        elif match["nonfinite"]:
            yield Quantity(float(match["nonfinite"]))
        else:
            number = float(re.sub(r"[^\d.eE+-]", "", match["number"].replace("\u2212", "-")))
            is_known_unit = any(match["unit"] in factors for factors in _UNIT_TABLES)
            yield Quantity(number, match["unit"] if is_known_unit else "")


def mask_quantities(text: str) -> str:
    """Return `text` without its numbers, their units and its spacing, which leaves a line's format."""

    def mask_match(match: re.Match[str]) -> str:
        is_known_unit = any(match["unit"] in factors for factors in _UNIT_TABLES)
        return "#" if is_known_unit else f"# {match['unit'] or ''}"

    return " ".join(_QUANTITY.sub(mask_match, text).split())


def format_quantity(number: float, unit: str = "") -> str:
    """Round to six significant digits, but keep every digit before the decimal point."""
    magnitude = math.floor(math.log10(abs(number))) if number else 0
    text = f"{number + 0.0:.{max(0, _SIGNIFICANT_DIGITS - 1 - magnitude)}f}"
    text = text.rstrip("0").removesuffix(".") if "." in text else text
    return f"{text}{unit}" if unit in ("", "%") else f"{text} {unit}"
