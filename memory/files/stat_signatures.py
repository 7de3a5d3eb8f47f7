"""File signatures that detect changes from `stat` results, without reading the content."""

import os
import time

_MAX_TIMESTAMP_GRANULARITY_NS = 2 * 10**9


def format_stat_signature(stat_result: os.stat_result) -> str:
    return f"{stat_result.st_ino} {stat_result.st_size} {stat_result.st_mtime_ns} {stat_result.st_ctime_ns}"


def format_stable_signature(stat_result: os.stat_result) -> str:
    """Return the signature to cache, or "" if the file is so recent that an edit might not change it."""
    return (
        format_stat_signature(stat_result)
        if time.time_ns() - stat_result.st_ctime_ns > _MAX_TIMESTAMP_GRANULARITY_NS
        else ""
    )
