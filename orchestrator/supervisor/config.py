"""The configuration of a run. It is fixed at the start, so later edits to any file do not affect it."""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from loomwork.graders.gate.evidence import GatePolicy
from loomwork.orchestrator.goals.models import Goal, Task


class ReviewPolicy(Enum):
    NO_TASKS = auto()
    UNPROVED_TASKS = auto()  # all except those whose own verify failed before the change and passes after it
    EVERY_TASK = auto()


@dataclass(frozen=True)
class RunConfig:
    goal: Goal
    verify: str
    agent: str | None = None
    fallback_agent: str | None = None  # used while the selected agent is paused or unavailable
    # The judge, planner or reviewer agents that `fallback_agent` can replace. Both must be models: a command
    # has one purpose, and a worker's command that exits with 0 would approve every change.
    replaceable_query_agents: frozenset[str] = frozenset()
    retry_agent: str | None = None
    competing_agents: tuple[str, ...] = ()  # alternate with `agent` in a best-of group
    best_of: int = 1
    planner: str | None = None
    task_to_plan: Task | None = None  # a prose goal to plan, unless an earlier run's tasks are restored
    can_verify_keep_failing: bool = False  # if `verify` fails on the base, the last task need not fix it
    is_plan_only: bool = False
    selected_tasks: tuple[str, ...] = ()  # the arguments of `--only`
    reviewer: str | None = None
    review_policy: ReviewPolicy = ReviewPolicy.NO_TASKS
    is_reviewer_model: bool = False
    is_proof_required: bool = False
    judge: str | None = None
    allow_patterns: tuple[str, ...] = ()
    worker_count: int = 1  # 0 if the run only grades a merge
    lane_count: int = 1  # the maximum number of concurrent checks
    core_count: float | None = None  # if set, the checks' measured CPU demand limits their number too
    batch_size: int = 1  # the maximum number of candidates that one verify run grades
    max_attempts: int = 3
    is_serial: bool = False  # run one task at a time, in file order
    max_cycles: int | None = None  # set only by `orchestrate`, which also reviews the final result
    search_seconds: float | None = None  # if set, agents search for gains in the metric for at most this long
    budget_usd: float | None = None
    max_tokens: int | None = None
    project_directory: str = ""  # relative to the repository root

    @cached_property
    def rubric_commands(self) -> tuple[str, ...]:
        return tuple(item.command for item in self.goal.rubric if item.command)

    @cached_property
    def commands(self) -> tuple[str, ...]:
        """The distinct verify commands of the goal, its tasks and its rubric."""
        task_commands = (task.verify for task in self.goal.tasks if task.verify)
        return tuple(dict.fromkeys([self.verify, *task_commands, *self.rubric_commands]))

    @property
    def can_search(self) -> bool:
        return self.search_seconds is not None

    @property
    def metric_command(self) -> str | None:
        return self.goal.metric.command if self.goal.metric else None

    @property
    def agents(self) -> tuple[str, ...]:
        """The distinct agents that may be assigned a task."""
        task_agents = (task.agent for task in self.goal.tasks if not (task.is_ticked or task.is_manual))
        agents = (self.agent, self.fallback_agent, self.retry_agent, *self.competing_agents, *task_agents)
        return tuple(dict.fromkeys(filter(None, agents)))

    def select_agents(self, task: Task, *, is_retry: bool, best_of_index: int) -> tuple[str, ...]:
        """Return the agents for an attempt at `task`, in order of preference.

        `best_of_index` is the attempt's index in its best-of group.
        """
        rotation = (
            task.agent or (self.retry_agent if is_retry else None) or self.agent,
            *self.competing_agents,
        )
        agents = (rotation[best_of_index % len(rotation)], self.fallback_agent)
        return tuple(dict.fromkeys(filter(None, agents)))

    def select_query_agents(self, agent: str) -> tuple[str, ...]:
        """Return the agents for a query whose configured agent is `agent`, in order of preference."""
        fallback_agent = self.fallback_agent if agent in self.replaceable_query_agents else None
        return tuple(dict.fromkeys(filter(None, (agent, fallback_agent))))

    def build_gate_policy(self, task: Task, *, is_last: bool, is_planned: bool = False) -> GatePolicy:
        return GatePolicy(
            self.verify,
            task.verify or (self.verify if task.is_checkpoint else None),
            self.rubric_commands,
            self.goal.known_failing,
            allow_patterns=self.allow_patterns + task.allow,
            # With a metric, partial progress lands, and the task is reopened if verify still fails.
            is_last_task=is_last and not (self.can_verify_keep_failing or self.goal.metric),
            can_skip_review=self.review_policy is ReviewPolicy.UNPROVED_TASKS and not is_planned,
            is_planned=is_planned,
            is_reviewed=self.review_policy is not ReviewPolicy.NO_TASKS,
            is_change_optional=task.is_verification_only,
        )
