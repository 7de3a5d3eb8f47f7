import shutil
from types import SimpleNamespace

import pytest

from loomwork.orchestrator.forge.errors import ForgeUnavailableError
from loomwork.orchestrator.operations.publishing.commits import read_branch_histories, read_history_entries
from loomwork.orchestrator.operations.publishing.remote import BranchUpdate, GitRemote, PublishRejectedError
from loomwork.orchestrator.operations.watching.job_runs import list_own_test_patterns
from loomwork.workers.git.client import Git
from loomwork.workers.git.repository import Repository

LANDING_MESSAGE = "Task\n\nLoomwork-Goal: goal\nLoomwork-Task: a\nLoomwork-Attempt: 1\nLoomwork-Proof: green"


@pytest.fixture
def remote(harness):
    harness.run_git("init", "-q", "--bare", "../remote.git")
    harness.run_git("remote", "add", "origin", (harness.directory / "remote.git").as_uri())
    harness.commit_files({"test_old.py": "old\n"})
    harness.run_git("push", "-q", "origin", "main", "main:existing")
    repository = Repository(harness.root, harness.root / ".git", Git(harness.root, harness.environment))
    return GitRemote(repository, "origin", SimpleNamespace(authenticate_git=lambda git: git))


@pytest.mark.parametrize("has_lease", [True, False])
def test_stale_lease_prevents_every_update(harness, remote, has_lease):
    commit = harness.commit_files({"new": "new\n"})
    branches = harness.run_git("ls-remote", "origin")
    updates = {
        "added": BranchUpdate(commit, None),
        "existing": BranchUpdate(commit, "1" * 40 if has_lease else None),
    }
    with pytest.raises(ForgeUnavailableError, match="someone else pushed"):
        remote.push_branches(updates)
    assert harness.run_git("ls-remote", "origin") == branches


def test_rejection_by_the_server_is_not_an_outage(harness, remote):
    harness.write_files(
        {"../remote.git/hooks/pre-receive": "#!/bin/sh\necho needs the workflow scope; exit 1\n"}
    )
    with pytest.raises(PublishRejectedError, match="needs the workflow scope"):
        remote.push_branches({"added": BranchUpdate(harness.commit_files({"new": "new\n"}), None)})


def test_lfs_objects_are_pushed_and_fetched(harness, remote, require_program):
    require_program("git-lfs")
    harness.run_git("lfs", "install", "--local")
    commit = harness.commit_files({".gitattributes": "*.bin filter=lfs -text\n", "data.bin": "large\n"})
    remote.push_branches({"added": BranchUpdate(commit, None)})
    [object_path] = (harness.root / ".git/lfs/objects").glob("*/*/*")
    shutil.rmtree(object_path.parent)

    assert remote.fetch_branches(["added", "missing"])["added"].commit == commit

    assert object_path.read_text() == "large\n"


def test_revision_may_edit_only_tests_that_agents_alone_wrote(harness, remote):
    base = remote.repository.resolve_head()
    paths = ("test_old.py", "test_new.py", "test_shared.py", "code.py")
    harness.commit_files(dict.fromkeys(paths, "agent\n"), LANDING_MESSAGE)
    harness.commit_files(dict.fromkeys(("test_shared.py", "test_theirs.py"), "reviewer\n"))
    entries = read_history_entries(remote.repository, remote.repository.resolve_head(), base)
    assert list_own_test_patterns(remote.repository, entries) == ["/test_new.py"]


def test_branch_histories_equal_those_that_are_read_separately(harness, remote):
    repository, base = remote.repository, remote.repository.resolve_head()
    commits_by_branch = {"bottom": harness.commit_files({"a": "a\n"}, LANDING_MESSAGE)}
    commits_by_branch["top"] = harness.commit_files({"b": "b\n"})
    harness.run_git("checkout", "-q", "--detach", "HEAD^")
    commits_by_branch |= {"sibling": harness.commit_files({"c": "c\n"}), "merged": base.commit}
    expected = {
        branch: read_history_entries(repository, repository.resolve_revision(commit), base)
        for branch, commit in commits_by_branch.items()
    }
    assert list(map(len, expected.values())) == [1, 2, 2, 0]

    histories = read_branch_histories(repository, commits_by_branch | {"absent": "1" * 40, "blank": ""}, base)

    assert histories == expected | {"absent": [], "blank": []}
    assert read_branch_histories(repository, {"absent": "1" * 40}, base) == {"absent": []}
