"""Parses and formats durations such as 90s, 30m, 2h and 1h30m."""

import re

_SECONDS_PER_UNIT = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
_COMPONENT_PATTERN = r"(\d+(?:\.\d+)?) *(d(?:ays?)?|h(?:(?:ou)?rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?) *"


def parse_duration(value: object) -> float:
    """Return `value` in seconds. A number without a unit is ambiguous, and raises ValueError."""
    text = str(value).strip().lower()
    if not re.fullmatch(f"(?:{_COMPONENT_PATTERN})+", text):
        raise ValueError("write a duration with its unit, such as 90s, 30m or 2h")
    return sum(
        float(number) * _SECONDS_PER_UNIT[unit[0]] for number, unit in re.findall(_COMPONENT_PATTERN, text)
    )


def format_duration(seconds: float) -> str:
    if seconds < 60:
        return f"{round(seconds, 1):g}s"
    hours, remaining_seconds = divmod(round(seconds), 3600)
    parts = zip((hours, *divmod(remaining_seconds, 60)), "hms", strict=True)
    return "".join(f"{count}{unit}" for count, unit in parts if count)
