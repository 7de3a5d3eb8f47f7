"""The unsent snapshots of a worker node."""

from loomwork.orchestrator.executors.temporal.outbox import list_unsent_snapshots
from loomwork.workers.git.repository import Repository


def test_auxiliary_refs_are_not_listed_as_snapshots(harness):
    commit = harness.commit_files({"README": "A project\n"})
    for suffix in ("", "-commits", "-stash", "-unmerged", "-submodule-1"):
        harness.run_git("update-ref", f"refs/loomwork-unsent/run-id/job-1{suffix}", commit)
    assert list_unsent_snapshots(Repository.from_directory(harness.root)) == [("run-id", "job-1")]
