"""The goal model, which is independent of the file's dialect."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from loomwork.graders.metrics.definition import MetricDefinition

NO_AGENT = "none"


@dataclass(frozen=True)
class Task:
    """A unit of work for one agent."""

    id: str
    title: str  # one line, without checkbox, id or markers
    line: int = 0  # 1-based line number of its checkbox
    details: str = ""  # the remaining text under the checkbox, dedented
    is_ticked: bool = False
    after: tuple[str, ...] = ()  # ids of the tasks that it depends on
    verify: str | None = None
    files: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    context: tuple[str, ...] = ()  # the headings and parent items above it, outermost first
    # A parent with its own verify, or a checkpoint: it is graded before any agent starts on it.
    is_graded_first: bool = False
    criteria: tuple[str, ...] = ()  # acceptance criteria, shown to the agent and the reviewer
    agent: str | None = None  # a preset or command that overrides the run's agent
    is_checkpoint: bool = False  # such as "Run the tests": it asks only that verify passes
    is_verification_only: bool = False  # such as "Verify the quickstart": it may need no change
    can_be_ticked: bool = True  # False for a heading with no checkbox: only the journal records its state

    @property
    def is_manual(self) -> bool:
        """Whether the user does the task, and confirms it with `approve`."""
        return self.agent == NO_AGENT


@dataclass(frozen=True)
class IgnoredItem:
    """A checkbox that is not treated as a task."""

    line: int
    text: str
    reason: str
    is_left_undone: bool = False  # unticked, and covered by neither a task nor the rubric


@dataclass(frozen=True)
class RubricItem:
    """A requirement for the finished work. If `command` is set, its exit code decides the item."""

    text: str
    command: str | None = None


@dataclass(frozen=True)
class Goal:
    """An immutable snapshot of a parsed goal file."""

    path: Path
    title: str
    brief: str = ""  # the prose that every agent sees
    tasks: tuple[Task, ...] = ()
    rubric: tuple[RubricItem, ...] = ()
    settings: Mapping[str, object] = field(default_factory=dict)  # not validated here
    known_failing: tuple[str, ...] = ()  # names or patterns of the tests whose failure is tolerated
    dialect: str = "checklist"
    ignored_items: tuple[IgnoredItem, ...] = ()  # in file order
    suggested_verify: str | None = None  # the plan's validation commands; a configured verify overrides it
    metric: MetricDefinition | None = None
    ignored_keys: tuple[str, ...] = ()  # the front matter's keys that are not settings
    # How the file was read. None if it declares its dialect, or nothing was inferred.
    interpretation: str | None = None
