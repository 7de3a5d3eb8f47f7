"""The merge train's decisions, given a state and the job results that have arrived."""

from dataclasses import replace

import pytest

from loomwork.graders.checks import Check, CheckResult
from loomwork.graders.gate.candidates import Candidate, CandidateSpec
from loomwork.graders.gate.verdicts import RejectedVerdict, RejectionKind
from loomwork.graders.review.responses import QueryResult
from loomwork.orchestrator.goals.models import Task
from loomwork.orchestrator.landing.rebuild import BranchCommit
from loomwork.orchestrator.supervisor.approval import REVIEW_PROOF
from loomwork.orchestrator.supervisor.attempt_results import QueueItem
from loomwork.orchestrator.supervisor.config import ReviewPolicy
from loomwork.orchestrator.supervisor.jobs import JobResults, ReviewJob
from loomwork.orchestrator.supervisor.merge_train import evaluate_merge_train
from loomwork.orchestrator.supervisor.train_actions import IsolateAction, LandAction, RejectAction
from loomwork.orchestrator.supervisor.train_transitions import record_rejection
from loomwork.workers.git.models import Snapshot
from loomwork.workers.processes.runner import ProcessExit
from tests.support.simulation import create_config, create_revision, create_run_state, get_change_ids


class TrainFixture:
    """A merge train with one item per task id. A tree is named by its task ids, such as "ab"."""

    def __init__(self, task_ids, **config_fields):
        self.config = create_config([Task(task_id, "") for task_id in task_ids], **config_fields)
        self.run_state = create_run_state(self.config)
        self.job_results = JobResults()
        self.changed_paths = {task_id: frozenset([task_id]) for task_id in task_ids}
        for task_id in task_ids:
            self.run_state.enqueue_item(
                QueueItem(task_id, 1, Snapshot(create_revision(task_id), create_revision()))
            )
        self.record_check("", exit_code=0)

    def record_check(self, tree, exit_code, *, is_rerun=False, rewritten_tree=None):
        check = Check(create_revision(*tree), "verify", is_rerun)
        self.job_results.check_results[check] = CheckResult(
            ProcessExit(exit_code), rewritten_tree=rewritten_tree
        )

    def evaluate_train(self):
        """Build every requested candidate, and return the first decision that requests no build."""
        while True:
            decision = evaluate_merge_train(self.run_state, self.config, self.job_results)
            if not (specs := [job for job in decision.required_jobs if isinstance(job, CandidateSpec)]):
                return decision
            for spec in specs:
                task_id = spec.snapshot.work.tree
                revision = create_revision(*(spec.rewritten_tree or {task_id, *get_change_ids(spec.onto)}))
                self.job_results.candidates[spec] = Candidate(
                    revision, spec.onto, self.changed_paths[task_id], digest=task_id
                )


def list_checked_trees(decision):
    return [job.revision.tree.replace(" ", "") for job in dict.fromkeys(decision.required_jobs)]


def test_each_item_is_graded_on_top_of_the_items_ahead():
    decision = TrainFixture("abc", lane_count=3).evaluate_train()
    assert decision.action is None
    assert list_checked_trees(decision) == ["a", "ab", "abc"]


def test_speculation_depth_is_limited_by_lanes_and_workers():
    assert list_checked_trees(TrainFixture("abcde", lane_count=1, worker_count=1).evaluate_train()) == [
        "a",
        "ab",
        "abc",
    ]


def test_passing_head_lands_the_graded_revision():
    train = TrainFixture("ab")
    train.record_check("a", exit_code=0)
    action = train.evaluate_train().action
    assert isinstance(action, LandAction)
    (accepted,) = action.accepted_items
    assert (accepted.queue_item.task_id, accepted.candidate.revision) == ("a", create_revision("a"))


def test_passing_item_does_not_land_before_the_head():
    train = TrainFixture("ab")
    train.record_check("ab", exit_code=0)
    assert train.evaluate_train().action is None


def test_failing_head_is_rejected_after_the_parent_passes_again():
    train = TrainFixture("ab")
    train.record_check("a", exit_code=1)
    decision = train.evaluate_train()
    assert decision.action is None
    assert decision.required_jobs == [
        Check(create_revision(), "verify", is_rerun=True),
        Check(create_revision("b"), "verify"),  # already rebuilt without the head
    ]
    train.record_check("", exit_code=0, is_rerun=True)
    action = train.evaluate_train().action
    assert isinstance(action, RejectAction)
    assert (action.queue_item.task_id, action.rejection.kind) == ("a", RejectionKind.CHECK_FAILED)


def test_rejected_item_behind_the_head_is_bypassed_but_stays_in_the_train():
    train = TrainFixture("abc", lane_count=3)
    rejection = RejectedVerdict(RejectionKind.INVALID_CONTENT, "it contains a secret")
    train.run_state.merge_train[1] = replace(train.run_state.merge_train[1], early_rejection=rejection)
    decision = train.evaluate_train()
    assert decision.action is None
    assert list_checked_trees(decision) == ["a", "ac"]


def test_item_waits_for_the_retry_that_reserved_its_files():
    train = TrainFixture("abc")
    conflict = RejectedVerdict(RejectionKind.CONFLICT, "conflict", paths=("shared",))
    record_rejection(train.run_state, train.run_state.merge_train[0], conflict, digest="a")
    train.run_state.start_attempt("a", best_of=1)
    train.changed_paths["b"] = frozenset(["shared"])
    train.record_check("b", exit_code=0)
    train.record_check("c", exit_code=0)
    assert train.evaluate_train().action.accepted_items[0].queue_item.task_id == "c"


def test_tree_that_verify_rewrote_is_graded_and_landed():
    train = TrainFixture("a")
    train.record_check("a", exit_code=0, rewritten_tree="x")
    assert list_checked_trees(train.evaluate_train()) == ["x"]
    train.record_check("x", exit_code=0)
    assert train.evaluate_train().action.accepted_items[0].candidate.revision == create_revision("x")


def test_second_rewrite_is_rejected():
    train = TrainFixture("a")
    train.record_check("a", exit_code=0, rewritten_tree="x")
    train.record_check("x", exit_code=0, rewritten_tree="y")
    assert "rewrites tracked files" in train.evaluate_train().action.rejection.reason


def evaluate_reviewed_train(is_approved):
    train = TrainFixture("a", reviewer="reviewer", review_policy=ReviewPolicy.EVERY_TASK)
    train.record_check("a", exit_code=0)
    decision = train.evaluate_train()
    (review_job,) = decision.required_jobs
    assert decision.action is None and isinstance(review_job, ReviewJob)
    train.job_results.query_results[review_job] = QueryResult(is_approved)
    return train.evaluate_train()


def test_approval_is_added_to_the_proofs():
    assert REVIEW_PROOF in evaluate_reviewed_train(is_approved=True).action.accepted_items[0].verdict.proofs


@pytest.mark.parametrize(
    ("is_approved", "expected_kind"), [(False, RejectionKind.REVIEW), (None, RejectionKind.UNREVIEWED)]
)
def test_item_without_approval_is_rejected(is_approved, expected_kind):
    assert evaluate_reviewed_train(is_approved).action.rejection.kind is expected_kind


def test_replayed_commit_does_not_wait_for_a_retry():
    train = TrainFixture("ab")
    replayed_item = train.run_state.merge_train[0]
    commit = BranchCommit(replayed_item.snapshot, "a", None)
    train.run_state.merge_train[0] = replace(replayed_item, original_commit=commit)
    train.run_state.tasks["b"].reserved_paths = frozenset("a")
    assert list_checked_trees(train.evaluate_train()) == ["a", "ab"]


def test_batch_does_not_land_on_a_rewritten_tree_whose_result_is_only_inferred():
    train = TrainFixture("ab", batch_size=2)
    train.record_check("ab", exit_code=0, rewritten_tree="a")
    assert train.evaluate_train().action == IsolateAction((train.run_state.merge_train[1],))


def test_rejection_without_a_check_does_not_shrink_batches():
    run_state = TrainFixture("a").run_state
    for kind in (RejectionKind.NO_CHANGE, RejectionKind.INVALID_CONTENT) * 4:
        run_state.train_history.record_action(
            RejectAction(run_state.merge_train[0], RejectedVerdict(kind, ""), "")
        )
    assert run_state.train_history.compute_batch_limit(8) == 8
