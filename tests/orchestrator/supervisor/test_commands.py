"""Random commands from the user, sent to the real supervisor on a virtual clock."""

import random
from dataclasses import replace
from functools import reduce

import pytest
import trio

from loomwork.graders.checks import Check
from loomwork.orchestrator.goals.models import Task
from loomwork.orchestrator.journal.events import CommandAction, CommandApplied, TaskChanged, TaskStatus
from loomwork.orchestrator.journal.reviews import ReviewEvent, UserReview, apply_review_event
from loomwork.orchestrator.landing.rebuild import BranchCommit, RebuildPlan
from loomwork.orchestrator.supervisor.operator_commands import apply_command
from loomwork.orchestrator.supervisor.task_command import TaskCommand
from loomwork.workers.agents.base import AgentExitStatus
from loomwork.workers.git.models import Snapshot
from tests.support.simulation import (
    RunSimulation,
    ScriptedAttempt,
    create_config,
    create_revision,
    create_run_state,
    get_task_ids,
)


class ReviewSimulation(RunSimulation):
    """Keeps the branch as a list of commits, and sends `command_count` commands at random times."""

    poll_interval_seconds = 0.5

    def __init__(self, generator, command_count, *arguments, **config_fields):
        super().__init__(*arguments, **config_fields)
        self.commits = []
        self.ticked_task_ids = set()
        self._generator, self._remaining_count = generator, command_count

    async def poll_commands(self, *, is_final_poll=False):
        if not (self._remaining_count and (is_final_poll or self._generator.random() < 0.3)):
            return []
        self._remaining_count -= 1
        task_state = self._generator.choice(list(self.run_state.tasks.values()))
        request = task_state.review.request
        actions = [CommandAction.APPROVE, CommandAction.ANSWER] if request else []
        action = self._generator.choice([*actions * 3, *CommandAction])
        commit = request.snapshot if request and action is CommandAction.APPROVE else None
        return [TaskCommand(action, task_state.task.id, "A note", commit, str(self._remaining_count))]

    async def record_events(self, events):
        for event in events:
            if isinstance(event, TaskChanged):
                self.ticked_task_ids.discard(event.task)
                self.ticked_task_ids.update([event.task] * (event.state is TaskStatus.DONE))
        assert self.ticked_task_ids <= get_task_ids(self.tip), "a task is ticked without its work"
        self.events += events
        await trio.lowlevel.checkpoint()

    async def find_saved_snapshot(self, attempt_spec):
        return None

    async def plan_rebuild(self, request):
        task_ids = [commit.landing.task for commit in self.commits]
        if request.task_id not in task_ids:
            return None
        index = task_ids.index(request.task_id)
        removed_commit, *later_commits = self.commits[index:]
        landings = tuple(commit.landing for commit in self.commits[:index])
        tip = removed_commit.snapshot.parent
        return RebuildPlan(create_revision(), tip, landings, removed_commit, "ref", tuple(later_commits))

    async def rewind_branch(self, base, tip):
        assert self.ticked_task_ids <= get_task_ids(tip), "a commit leaves the branch before its tick"
        self.commits = [commit for commit in self.commits if commit.landing.task in get_task_ids(tip)]
        self.tip = tip

    async def land_candidates(self, requests, parent):
        assert parent == self.tip
        assert Check(requests[-1].revision, "verify") in self.finished_checks and self.is_passing(
            requests[-1].revision
        )
        for request in requests:
            task = self.run_state.tasks[request.landing.task].task
            assert task.id not in get_task_ids(self.tip), "the task landed twice"
            assert set(task.after) <= get_task_ids(self.tip), "a prerequisite is not on the branch"
            assert get_task_ids(request.revision) == get_task_ids(self.tip) | {task.id}
            landing = replace(request.landing, commit=request.revision.commit)
            self.commits.append(BranchCommit(Snapshot(request.revision, self.tip), "", landing))
            self.tip = request.revision
        return [commit.landing for commit in self.commits[-len(requests) :]]


def run_random_review(seed):
    generator, tasks, scripts_by_task = random.Random(seed), [], {}
    exit_statuses = [AgentExitStatus.FINISHED] * 4 + [AgentExitStatus.ASKED, AgentExitStatus.BLOCKED]
    for number in range(6):
        after = tuple(task.id for task in tasks if generator.random() < 0.2)
        tasks.append(Task(f"t{number}", "", after=after))
        scripts_by_task[f"t{number}"] = [
            ScriptedAttempt(
                generator.uniform(0.1, 4),
                is_failing=generator.random() < 0.1,
                shared_file=generator.choice([None, None, "shared"]),
                exit_status=generator.choice(exit_statuses),
            )
            for _ in range(2)
        ]
    config_fields = {"worker_count": 3, "lane_count": 2, "batch_size": generator.choice([1, 3])}
    return ReviewSimulation(generator, 14, tasks, scripts_by_task, [1, 0.3], **config_fields).run()


@pytest.mark.parametrize("seed", range(60))
def test_branch_ticks_and_journal_agree_after_random_commands(seed):
    simulation = run_random_review(seed)
    run_state, events = simulation.run_state, simulation.events
    assert simulation.ticked_task_ids == run_state.done_task_ids == get_task_ids(simulation.tip)
    assert sum(isinstance(event, CommandApplied) for event in events) == 14
    for task_id, task_state in run_state.tasks.items():
        task_events = (event for event in events if isinstance(event, ReviewEvent) and event.task == task_id)
        assert reduce(apply_review_event, task_events, UserReview()) == task_state.review
        if task_state.status is TaskStatus.OPEN:
            assert not run_state.unlanded_task_ids.isdisjoint(task_state.task.after), "a ready task was left"
        if task_state.review.removal:
            assert task_state.previous_snapshot, "removed work is lost"


@pytest.mark.parametrize("action", [CommandAction.CANCEL, CommandAction.REJECT, CommandAction.RETRY])
def test_command_cancels_the_attempt_of_a_task_with_a_generated_id(action):
    task = Task("use-it-in-the-api-middleware-0a4525", "Use it in the API middleware")
    run_state = create_run_state(create_config([task]))
    assert apply_command(run_state, TaskCommand(action, task.id, "", None, "1"), None) == {task.id}
