import pytest

from loomwork.graders.gate.candidates import CandidateBuilder, CandidateSpec
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.git.models import Snapshot
from loomwork.workers.git.repository import Repository


@pytest.fixture
def build_candidate(harness):
    """Return a function that merges the commit `incoming` onto `target`, both children of one base."""

    def merge_commits(target, incoming, lock_result=None):
        repository = Repository.from_directory(harness.root).configure_for_writing({})
        work, base, onto = map(repository.resolve_revision, (incoming, f"{incoming}^", target))
        builder = CandidateBuilder(repository, SecretRedactor({}), ("true",), "goal.md")
        return builder.build_candidate(CandidateSpec(Snapshot(work, base), onto), lock_result)

    return merge_commits
