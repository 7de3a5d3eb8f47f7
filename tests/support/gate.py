"""Runs the gate on real commits and real test runs, without the supervisor or a pool."""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from textwrap import dedent

from loomwork.graders.checks import CheckResult
from loomwork.graders.gate.candidates import CandidateBuilder, CandidateSpec
from loomwork.graders.gate.evaluation import evaluate_candidate
from loomwork.graders.gate.evidence import GatePolicy
from loomwork.graders.gate.verdicts import AcceptedVerdict, PendingVerdict
from loomwork.graders.results.collection import build_reporting_environment, read_report
from loomwork.graders.results.selection import write_selection
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.git.models import Snapshot, TreeEntry
from loomwork.workers.git.repository import Repository
from loomwork.workers.processes.runner import ProcessExit


def apply_edits(files, edits):
    """Return `files` with `edits`: by path, the new text, None to delete, or a function of the old text."""
    edited_files = {path: dedent(text) for path, text in files.items()}
    for path, edit in edits.items():
        edited_files[path] = edit(edited_files[path]) if callable(edit) else edit and dedent(edit)
    return {path: text for path, text in edited_files.items() if text is not None}


def substitute(*texts):
    """Return a function that replaces each of `texts` at an even index with the one after it."""

    def replace_texts(content):
        content = dedent(content)
        for old, new in zip(texts[::2], texts[1::2], strict=True):
            assert old in content, f"{old!r} is not in the file, so this case tests nothing"
            content = content.replace(old, new)
        return content

    return replace_texts


def summarize_verdict(verdict):
    """Return "accepted", the lowest approver who can land the candidate, or the kind of its rejection."""
    if not isinstance(verdict, AcceptedVerdict):
        return verdict.kind.value
    approvers = [objection.approver for objection in verdict.objections]
    return max(approvers).name.lower() if approvers else "accepted"


class GateHarness:
    """Check results are shared between evaluations, so a parent's tests run once."""

    def __init__(self, directory):
        subprocess.run(["git", "init", "-q", directory], check=True)
        self.repository = Repository.from_directory(directory).configure_for_writing({})
        self.results = {}
        self._empty_tree = self.repository.git.read_output("write-tree")
        self._entries_by_text = {}

    def create_revision(self, files):
        for text in files.values():
            if text not in self._entries_by_text:
                self._entries_by_text[text] = TreeEntry("100644", self.repository.write_blob(text.encode()))
        entries = {path: self._entries_by_text[text] for path, text in files.items()}
        return self.repository.create_commit(
            self.repository.update_tree(self._empty_tree, entries), [], "Test"
        )

    def build_candidate(self, files, edits, verify="true", allow_patterns=()):
        parent, work = (self.create_revision(apply_edits(files, changes)) for changes in ({}, edits))
        work = self.repository.create_commit(work.tree, [parent.commit], "Work")
        builder = CandidateBuilder(self.repository, SecretRedactor({}), (verify,), None)
        return builder.build_candidate(CandidateSpec(Snapshot(work, parent), parent, allow_patterns))

    def evaluate_edits(self, files, edits, verify, allow_patterns=()):
        candidate = self.build_candidate(files, edits, verify, allow_patterns)
        return self.evaluate_candidate(
            candidate, GatePolicy(verify, allow_patterns=allow_patterns, is_last_task=True)
        )

    def evaluate_candidate(self, candidate, policy):
        while isinstance(verdict := evaluate_candidate(candidate, policy, self.results), PendingVerdict):
            self.results |= {check: self._run_check(check) for check in verdict.checks}
        return verdict

    def _run_check(self, check):
        with tempfile.TemporaryDirectory() as directory:
            worktree, report_directory, log = (Path(directory, name) for name in ("tree", "reports", "log"))
            report_directory.mkdir()
            with tarfile.open(
                fileobj=io.BytesIO(self.repository.git.run("archive", check.revision.tree).stdout)
            ) as tar:
                tar.extractall(worktree)
            if check.selection:
                write_selection(check.selection, report_directory, worktree)
            environment = {
                name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")
            } | {
                "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
                "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            }
            with log.open("wb") as output:
                process = subprocess.run(
                    ["sh", "-c", check.command],
                    cwd=worktree,
                    env=environment | build_reporting_environment(report_directory, environment),
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    timeout=600,
                )
            report = read_report(report_directory, log, worktree, [])
            return CheckResult(ProcessExit(process.returncode), log.read_text(errors="replace"), report)
