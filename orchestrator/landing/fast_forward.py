"""Fast-forwards a user's branch. Only explicit user commands do this, never a run."""

from pathlib import Path

from loomwork.workers.base.errors import LoomworkError
from loomwork.workers.git.client import Git
from loomwork.workers.git.models import Revision
from loomwork.workers.git.repository import Repository


def fast_forward_branch(repository: Repository, branch: str, expected: Revision, tip: Revision) -> bool:
    """Fast-forward `branch` to `tip`. Return False if `branch` is no longer at `expected`."""
    ref = f"refs/heads/{branch}"
    commit, _, checkout = repository.git.read_output(
        "for-each-ref", "--format=%(objectname) %(worktreepath)", ref
    ).partition(" ")
    if commit != expected.commit:
        return False
    if checkout:
        fast_forward_checkout(Path(checkout), tip)
    else:
        repository.update_refs(f"update {ref} {tip.commit} {commit}")
    return True


def fast_forward_checkout(checkout: Path, tip: Revision) -> None:
    git = Git(checkout, options=())  # the user requested this, so their hooks run
    merge_process = git.run(
        "merge",
        "--ff-only",
        "--no-autostash",
        "--no-overwrite-ignore",
        "--quiet",
        tip.commit,
        accepted_exit_codes=None,
    )
    if merge_process.returncode:
        raise LoomworkError(
            f"Nothing was merged, and the files in {checkout} are unchanged.",
            evidence=merge_process.stderr.decode(errors="replace"),
            next_step="Commit or stash the conflicting changes, then try again.",
        )
