"""Classifies the untracked files that a snapshot excludes."""

import os
import re
from collections.abc import Iterable, Iterator
from fnmatch import translate
from pathlib import Path

from loomwork.workers.base.files import is_directory

# Excluded from snapshots even if .gitignore omits them, so that stale bytecode cannot reach a lane.
CACHE_PATTERNS = (
    "__pycache__",
    "*.pyc",
    ".pytest_cache",
    ".mypy_cache",
    ".ruff_cache",
    ".hypothesis",
    ".coverage",
    "*.egg-info",
    "node_modules",
    ".venv",
    ".tox",
    ".DS_Store",
)
# In .gitignore syntax. Excluded from snapshots unless added with `git add -f`, but retained and reported.
NEVER_COMMITTED_PATTERNS = (
    "*.orig",
    "!Cargo.toml.orig",
    "*.rej",
    ".*.sw[op]",
    "*~",
    ".#*",
    "nohup.out",
    "**/.claude/settings.local.json",
    "CLAUDE.local.md",
    "AGENTS.override.md",
    ".aider.*.history*",
    ".aider.tags.cache.*",
)
# Deleted if git ignores them. So is a directory that contains CACHEDIR.TAG.
_IGNORED_CACHE_PATTERNS = (
    ".cache",
    ".dart_tool",
    ".eslintcache",
    ".gradle",
    ".next",
    ".nox",
    ".nuxt",
    ".nyc_output",
    ".parcel-cache",
    ".turbo",
    "*.tsbuildinfo",
)
_OUTPUT_DIRECTORIES = (
    ".git",
    "_build",
    "build",
    "coverage",
    "deps",
    "dist",
    "generated",
    "htmlcov",
    "obj",
    "out",
    "scratch",
    "site-packages",
    "target",
    "temp",
    "tmp",
    "vendor",
    "venv",
    "*-report",
)
_SOURCE_SUFFIXES = frozenset(
    ".c .cc .cjs .clj .cpp .cs .css .dart .erl .ex .exs .fs .go .graphql .h .hpp .hs .html .java .js .jsx "  # noqa: SIM905
    ".kt .lua .m .mjs .ml .php .pl .proto .py .r .rb .rs .scala .scss .sh .sql .svelte .swift .tf .ts .tsx "
    ".vue .zig".split()
)
_GENERATED_HEADER = re.compile(rb"(?i)\b(?:auto-?)?generated (?:by|from|code|file)|@generated|do not edit")
_HEADER_BYTES = 500


def _compile_names(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, patterns)))


_CACHE_NAME = _compile_names(CACHE_PATTERNS)
_IGNORED_CACHE_NAME = _compile_names(_IGNORED_CACHE_PATTERNS)
_OUTPUT_NAME = _compile_names((*CACHE_PATTERNS, *_OUTPUT_DIRECTORIES))


def is_cache_path(path: str) -> bool:
    return any(map(_CACHE_NAME.match, path.split("/")))


def is_disposable(root: Path, path: str) -> bool:
    """Whether the ignored file or directory at `path` is a cache or is empty."""
    absolute_path = root / path
    if is_cache_path(path) or any(map(_IGNORED_CACHE_NAME.match, path.split("/"))):
        return True
    return is_directory(absolute_path) and (
        (absolute_path / "CACHEDIR.TAG").exists() or not os.listdir(absolute_path)
    )


def list_never_committed(paths: Iterable[str]) -> list[str]:
    from pathspec import GitIgnoreSpec

    return list(GitIgnoreSpec.from_lines(NEVER_COMMITTED_PATTERNS).match_files(paths))


def list_files(root: Path, paths: Iterable[str]) -> Iterator[str]:
    """Yield the regular files at or below `paths`, except in caches and conventional output directories."""
    pending = [path for path in paths if not any(map(_OUTPUT_NAME.match, path.split("/")[:-1]))]
    while pending:
        absolute_path = root / (path := pending.pop())
        if not is_directory(absolute_path):
            yield from [path] if absolute_path.is_file() else []
        elif not _OUTPUT_NAME.match(absolute_path.name):
            pending += (f"{path}/{name}" for name in os.listdir(absolute_path))


def is_source_file(root: Path, path: str) -> bool:
    """Whether `path` has a source suffix, is not hidden, and has no header that marks it as generated."""
    file = root / path
    if file.suffix.lower() not in _SOURCE_SUFFIXES or "/." in f"/{path}" or not os.access(file, os.R_OK):
        return False
    with file.open("rb") as stream:
        return not _GENERATED_HEADER.search(stream.read(_HEADER_BYTES))
