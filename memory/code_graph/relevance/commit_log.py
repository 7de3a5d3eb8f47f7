"""Reads the subjects and changed paths of past commits, through a cache that all worktrees share."""

import json
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from loomwork.memory.code_graph.relevance.terms import extract_subject_terms
from loomwork.memory.database.cache import CacheDatabase
from loomwork.workers.git.client import Git

MAX_COMMITS = 5000  # older commits rarely describe today's files
_MAX_CHANGED_PATHS = 40  # of a larger commit, such as a reformat, only the renames count
_SCHEMA = "CREATE TABLE commits (hash TEXT PRIMARY KEY, record TEXT)"
_SELECT_SQL = "SELECT hash, record FROM json_each(?) JOIN commits ON hash = value"
# Only exact renames are detected, since others need the blobs, which a partial clone would have to fetch.
_LOG_COMMAND = ("log", "-z", "--name-status", "-M100%", "--no-show-signature", "--no-relative", "--no-color")
_LOG_FORMAT = "--format=%m %H %s"


class CommitRecord(NamedTuple):
    terms: Sequence[str]
    paths: list[str]
    renames: list[Sequence[str]]  # each is an old path and a new path


class CommitLog:
    def __init__(self, cache_directory: Path, git: Git) -> None:
        self._cache = CacheDatabase(cache_directory, _SCHEMA, source_directory=Path(__file__).parent)
        self._git = git.with_options("-c", "log.showRoot=false")

    def read_ancestors(self, commit: str) -> list[CommitRecord]:
        """Return the latest commits that `commit` contains, oldest first, without merges."""
        if self._git.is_successful("config", "--get-regexp", r"^remote\..*\.partialclonefilter$", "tree"):
            return []  # git would fetch each commit's trees
        hashes = self._git.read_output("rev-list", "--no-merges", f"-{MAX_COMMITS}", commit, "--").split()
        records = self._cache.run_transaction(lambda database: _select_records(database, hashes))
        if missing_hashes := [commit_hash for commit_hash in hashes if commit_hash not in records]:
            log = self._read_log("--no-walk", "--stdin", stdin="\n".join(missing_hashes).encode())
            new_records = {commit_hash: record for _, commit_hash, record in log}
            self._cache.run_transaction(lambda database: _save_records(database, new_records))
            records |= new_records
        return [records[commit_hash] for commit_hash in reversed(hashes)]

    def read_descendants(self, old_commit: str, new_commit: str) -> list[CommitRecord] | None:
        """Return the commits after `old_commit`, oldest first, or None if `new_commit` lacks any of it."""
        log = list(self._read_log("--left-right", f"-{MAX_COMMITS}", f"{old_commit}...{new_commit}"))
        if len(log) == MAX_COMMITS or any(side == "<" for side, _, _ in log):
            return None
        return [record for _, _, record in reversed(log)]

    def _read_log(self, *arguments: str, stdin: bytes = b"") -> Iterator[tuple[str, str, CommitRecord]]:
        """Yield each commit's side of the range, hash and record."""
        fields = iter(
            self._git.read_fields(*_LOG_COMMAND, _LOG_FORMAT, "--no-merges", *arguments, "--", stdin=stdin)
        )
        entries: list[tuple[str, str, CommitRecord]] = []
        for field in fields:
            if " " in field:  # a header; any other field is a status, followed by its paths
                side, commit_hash, subject = field.split(" ", 2)
                entries.append((side, commit_hash, CommitRecord(extract_subject_terms(subject), [], [])))
            elif field.lstrip().startswith("R"):
                entries[-1][2].renames.append((next(fields), next(fields)))
            else:
                entries[-1][2].paths.append(next(fields))
        for side, commit_hash, record in entries:
            is_bulk_change = len(record.paths) > _MAX_CHANGED_PATHS
            yield side, commit_hash, record._replace(paths=[]) if is_bulk_change else record


def _select_records(database: sqlite3.Connection, hashes: list[str]) -> dict[str, CommitRecord]:
    rows = database.execute(_SELECT_SQL, [json.dumps(hashes)])
    return {commit_hash: CommitRecord(*json.loads(record)) for commit_hash, record in rows}


def _save_records(database: sqlite3.Connection, records: Mapping[str, CommitRecord]) -> None:
    rows = ((commit_hash, json.dumps(record)) for commit_hash, record in records.items())
    database.executemany("INSERT OR REPLACE INTO commits VALUES (?, ?)", rows)
    database.execute(
        "DELETE FROM commits WHERE rowid <= (SELECT max(rowid) FROM commits) - ?", [4 * MAX_COMMITS]
    )
