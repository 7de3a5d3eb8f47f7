"""Classify paths by name, without reading the files."""

import re
from collections.abc import Sequence
from functools import lru_cache
from posixpath import basename, splitext
from typing import TYPE_CHECKING

from loomwork.workers.base.path_classification import is_source_path, is_test_path

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_CHECK_WORD = re.compile(
    r"(run|self|unit|smoke)?(tests?|checks?)|verify|lint|typecheck|ci|smoke|e2e|asserts?|assertions|"
    r"acceptance|regress(ion)?|harness|grader?"
)
_RUNNER_WORDS = frozenset({"run", "runner", "suite", "spec", "specs", "validate"})
_CHECK_DIRECTORY = re.compile(r"(^|/)(\.?ci|checks?|\.github)/|^(scripts?|tools|hack)/")
_EXPECTATION_WORD = re.compile(r"expect(ed)?|goldens?|want(ed)?|baselines?|snapshots?|answers?|reference")


def is_path_allowed(path: str, patterns: Sequence[str]) -> bool:
    """Return whether `path` matches the `allow:` `patterns`, as .gitignore patterns or as literal paths."""
    return bool(patterns) and _compile_allow_patterns(tuple(patterns)).match_file(path)


@lru_cache(maxsize=256)
def _compile_allow_patterns(patterns: tuple[str, ...]) -> GitIgnoreSpec:
    from pathspec import GitIgnoreSpec

    lines = []
    for pattern in patterns:
        pattern = re.sub(r"^(!?)\./", r"\1/", pattern.strip())
        lines.append("/" + re.sub(r"[][*?\\]", r"\\\g<0>", pattern.lstrip("/")))
        try:
            GitIgnoreSpec.from_lines([pattern])
        except ValueError, re.error:
            continue  # An invalid pattern matches only as a literal path.
        lines.append(pattern)
    return GitIgnoreSpec.from_lines(line for line in lines if line != "/")


def has_check_name(path: str) -> bool:
    """Return whether `path` is clearly named as a check: `check.sh`, `run_tests.py`, not `spell_check.py`."""
    words = [word for word in split_file_name(path) if word not in ("run", "all", "do")]
    return is_test_path(path) or (bool(words) and _CHECK_WORD.fullmatch(words[0]) is not None)


def is_possible_check(path: str) -> bool:
    """Return whether any part of `path` suggests a check: `type_check.sh`, `run.js`, `scripts/all`."""
    has_check_word = any(
        _CHECK_WORD.fullmatch(word) or word in _RUNNER_WORDS for word in split_file_name(path)
    )
    return has_check_word or is_test_path(path) or _CHECK_DIRECTORY.search(path) is not None


def has_entry_point_name(path: str) -> bool:
    return split_file_name(path) in (["app"], ["cli"], ["main"], ["index"]) or path.startswith("src/")


def has_expected_output_name(path: str) -> bool:
    return not is_source_path(path) and any(
        map(_EXPECTATION_WORD.fullmatch, re.findall("[a-z]+", path.lower()))
    )


def split_file_name(path: str) -> list[str]:
    """Split the file's stem into lowercase words: `scripts/runTests-ci.sh` gives run, tests and ci."""
    stem = splitext(basename(path))[0]
    return [word.lower() for word in re.findall(r"e2e|[A-Z]?[a-z]+|[A-Z]+(?![a-z])", stem)]
