"""Detects log lines, and strips their volatile fields, such as timestamps and ids."""

import re

# The timestamp must be at the start of the line, since table rows can contain timestamps too.
is_log_line = re.compile(
    r"""(?x) (?: [\w.-]+\ +\|\ | \{"@?(?i:time|ts|timestamp)":\ ?" | time="? )? \[?
      (?: [\d/-]{5,10}[T\ ] | [A-Z][a-z]{2}\ +\d+\ | [IWEF]\d+\ )?
      \d+:\d+:\d+ [\d.,:+Z-]*+ (?:[\]"\ ]|\t[A-Za-z])
    | \[\ *\d+\.\d+\]
    | .{0,60}? (?: \b(?:INFO|DEBUG|TRACE)\b | (?:level|severity)"?[=:] | \[\d+/\w{3}/\d+[:\ ] )
    | (?:GET|POST|PUT|PATCH|DELETE|HEAD)\ /"""
).match
_VOLATILE_FIELDS_PATTERN = r"""(?x) (?=[0-9a-f]) \b (?:
        \d{4}[-/]\d\d[-/]\d\d T? | \d\d/\w{3}/\d{4} | [0-9a-f]{8}-[0-9a-f-]{27}
        | (?<=\d:)[3-6]\d{4}\b
      | (?=[a-f]{0,11}\d)[0-9a-f]{12,64}\b | \d{1,9}(?:\.\d{1,9})?\ ?[mµn]?s\b )
    | \d\d:\d\d:\d\d(?:[.,]\d+)?
    | (?:\bms|_ms|duration|elapsed|latency|[tT]ime|\bts|pid|req(?:uest)?_?[iI]d)"?[=:]\ ?"?[\w.:+-]+"""


def strip_volatile_fields(line: str) -> str:
    return re.sub(_VOLATILE_FIELDS_PATTERN, "", line)


def is_log(lines: list[str]) -> bool:
    sample = [line for line in lines[:: len(lines) // 50 + 1] if line[:1].strip()]
    return sum(bool(is_log_line(line)) for line in sample) * 2 > len(sample)
