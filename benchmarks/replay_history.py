"""Selects the commits that `benchmarks.replay` replays, and classifies them without the gate."""

import json
import os
import re
import signal
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from loomwork.workers.base.text import compute_short_hash
from loomwork.workers.git.models import TreeChange, TreeEntry
from loomwork.workers.git.repository import Repository

HOLLOW_KINDS = ("comment", "whitespace", "stub", "edited comment", "comment and changelog")
# The gate has its own rules for test paths, which this benchmark must not depend on.
_TEST_PATH = re.compile(
    r"(^|/)(tests?|__tests__|__snapshots__|spec|testdata)/|(^|/)test[_.]|[_.](test|spec)\."
)
_TEST_DEFINITION = re.compile(rb"^\s*(def test|func (Test|Example|Fuzz)|(it|test)(\.each)?\()", re.MULTILINE)
_SCRIPT_STUB = 'function handleRequest(value) {\n  throw new Error("Not implemented");\n}\n'
_STUBS_BY_SUFFIX = {
    ".py": "def handle_request(value):\n    raise NotImplementedError\n",
    ".go": 'func handleRequest(value string) error {\n\tpanic("not implemented")\n}\n',
} | dict.fromkeys((".js", ".cjs", ".mjs", ".jsx", ".ts", ".mts", ".tsx"), _SCRIPT_STUB)


@dataclass(frozen=True)
class HistoricCommit:
    id: str
    parent: str
    subject: str
    body: str
    changes: list[TreeChange]

    @property
    def test_changes(self) -> list[TreeChange]:
        return [change for change in self.changes if _TEST_PATH.search(change.path)]


@dataclass(frozen=True)
class CommitFacts:
    keeps_expectations: bool  # the parent's tests pass on the commit, which defines at least as many tests
    has_failing_tests: bool  # the commit's tests fail on the parent


def list_commits(repository: Repository, revisions: str) -> Iterator[HistoricCommit]:
    """Yield every first-parent commit in the range `revisions` that changes source code, oldest first."""
    log_options = ("-z", "--reverse", "--first-parent", "--min-parents=1", "--format=%H %P%n%B")
    for record in repository.git.read_fields("log", *log_options, revisions, "--"):
        header, _, message = record.partition("\n")
        commit_id, parent, *_ = header.split()
        # The message of a forge's merge commit has the title of the pull request in its second paragraph.
        subject, _, body = re.sub(r"\AMerge pull request .*\s+(?=\S)", "", message).partition("\n")
        changes = repository.list_changes(parent, commit_id)
        if any(Path(change.path).suffix in _STUBS_BY_SUFFIX for change in changes):
            yield HistoricCommit(commit_id, parent, subject, body.strip(), changes)


class CommitClassifier:
    """Runs the plain verify command in the checkout of `repository`, and caches each result."""

    def __init__(
        self, repository: Repository, verify: str, timeout_seconds: int, cache_directory: Path
    ) -> None:
        self._repository = repository
        self._verify = verify
        self._timeout_seconds = timeout_seconds
        self._cache_directory = cache_directory

    def classify_commit(self, commit: HistoricCommit) -> CommitFacts | None:
        """Return None if verify fails on `commit` or its parent, which then cannot be replayed."""
        if not (self._is_passing(commit.parent, {}) and self._is_passing(commit.id, {})):
            return None
        old_tests = {change.path: change.before for change in commit.test_changes}
        new_tests = {change.path: change.after for change in commit.test_changes}
        return CommitFacts(
            keeps_expectations=self._count_tests(new_tests) >= self._count_tests(old_tests)
            and self._is_passing(commit.id, old_tests),
            has_failing_tests=not self._is_passing(commit.parent, new_tests),
        )

    def _count_tests(self, entries: dict[str, TreeEntry | None]) -> int:
        blobs = [entry.blob for entry in entries.values() if entry and not entry.is_submodule]
        contents = self._repository.read_blobs(set(blobs))
        return sum(len(_TEST_DEFINITION.findall(contents[blob])) for blob in blobs)

    def _is_passing(self, commit_id: str, entries: dict[str, TreeEntry | None]) -> bool:
        tree = self._repository.update_tree(commit_id, entries)
        cache_path = self._cache_directory / f"{tree}-{compute_short_hash(self._verify)}.json"
        if not cache_path.exists():
            self._repository.git.run("read-tree", "-u", "--reset", tree)
            self._repository.git.run("clean", "-qfdx")
            cache_path.write_text(json.dumps(self._run_verify()))
        return json.loads(cache_path.read_text())["exit_code"] == 0

    def _run_verify(self) -> dict[str, int | str]:
        """A timeout is a failure, as when a new test reproduces an infinite loop on the parent."""
        with subprocess.Popen(
            ["sh", "-c", self._verify],
            cwd=self._repository.root,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            process_group=0,
        ) as process:
            try:
                output, _ = process.communicate(timeout=self._timeout_seconds)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                output = "timed out"
        return {"exit_code": process.returncode, "output": output[-2000:]}


def build_hollow_tree(repository: Repository, commit: HistoricCommit, kind: str) -> str | None:
    """Return the parent's tree with a hollow edit to a product file that `commit` modifies, if it has one."""
    targets = (
        (change.path, change.before)
        for change in commit.changes
        if change.before and change.after and Path(change.path).suffix in _STUBS_BY_SUFFIX
        if not _TEST_PATH.search(change.path)
    )
    if not (target := next(targets, None)):
        return None
    path, entry = target
    source = (repository.read_file(commit.parent, path) or b"").decode()
    prefix = "#" if path.endswith(".py") else "//"
    additions_by_kind = {"whitespace": "\n", "stub": _STUBS_BY_SUFFIX[Path(path).suffix]}
    edited_source = f"{source}\n{additions_by_kind.get(kind, f'{prefix} {commit.subject}\n')}"
    if kind == "edited comment" and (comment := re.search(rf"(?m)^[ \t]*{prefix} (\w+ \w+ .*)", source)):
        edited_source = source[: comment.start(1)] + commit.subject + source[comment.end(1) :]
    entries = {path: TreeEntry(entry.mode, repository.write_blob(edited_source.encode()))}
    if kind == "comment and changelog":
        changelog = f"- {commit.subject}\n".encode() + (
            repository.read_file(commit.parent, "CHANGELOG.md") or b""
        )
        entries["CHANGELOG.md"] = TreeEntry("100644", repository.write_blob(changelog))
    return repository.update_tree(commit.parent, entries)
