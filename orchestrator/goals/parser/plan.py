"""The parsed structure of a goal file (sections, checkboxes), and the task nodes that a dialect builds."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from loomwork.orchestrator.goals.models import RubricItem
from loomwork.orchestrator.goals.parser.blocks import MarkdownBlock
from loomwork.orchestrator.goals.parser.labels import GoalLabel
from loomwork.orchestrator.goals.parser.source import GoalSource
from loomwork.orchestrator.goals.parser.task_settings import TaskSettings


@dataclass(slots=True, eq=False)
class PlanSection:
    """A heading and the blocks up to the next heading."""

    heading: MarkdownBlock | None
    ancestors: tuple[PlanSection, ...] = ()  # outermost first
    blocks: list[MarkdownBlock] = field(default_factory=list)  # excludes heading, directives and settings
    prose: list[MarkdownBlock] = field(default_factory=list)  # the `blocks` that are not under a checkbox
    checkboxes: list[Checkbox] = field(default_factory=list)

    @property
    def title(self) -> str:
        return self.heading.text if self.heading else ""

    @property
    def line(self) -> int:
        return self.heading.line if self.heading else 0

    @property
    def path(self) -> tuple[PlanSection, ...]:
        return (*self.ancestors, self)


@dataclass(slots=True, eq=False)
class Checkbox:
    title: str
    line: int
    mark_offset: int  # file offset of the byte between the brackets
    mark: str
    section: PlanSection
    parent: Checkbox | None
    is_starred: bool = False  # written as `[ ]*`, Kiro's notation for an optional task
    caption: str = ""  # the line or bullet that introduces its list
    list_number: int | None = None  # the number of its marker, in an ordered list
    is_design_criterion: bool = False  # it checks work that the document describes only in prose
    children: list[Checkbox] = field(default_factory=list)
    details: str = ""
    ancestor_titles: tuple[str, ...] = ()  # the titles of the headings and items above it
    context: tuple[str, ...] = ()  # `ancestor_titles`, with each parent's details
    settings: TaskSettings = field(default_factory=TaskSettings)

    @property
    def is_checked(self) -> bool:
        return self.mark in "xX"

    @property
    def text(self) -> str:
        return f"{self.title}\n{self.details}".strip()

    @property
    def headings(self) -> tuple[str, ...]:
        """The titles of the enclosing sections, outermost first, and then the caption."""
        return (*(section.title for section in self.section.path), self.caption)


@dataclass(slots=True, eq=False)
class TaskNode:
    """A task or a parent of tasks, before ids are assigned and references are resolved."""

    title: str
    line: int
    section: PlanSection
    settings: TaskSettings
    checkboxes: list[Checkbox]  # ticked together when it is done
    number: str | None = None  # its id in the dialect's own notation
    details: str = ""
    context: tuple[str, ...] = ()
    criteria: tuple[str, ...] = ()
    parent: TaskNode | None = None
    children: list[TaskNode] = field(default_factory=list)
    merged_into: TaskNode | None = None
    # Implied by the order in the file. Nodes in one parallel group share the same tuple object.
    implicit_dependencies: tuple[TaskNode, ...] = ()
    explicit_dependencies: tuple[TaskNode, ...] = ()  # declared in the file's text
    is_merge_target: bool = False  # other nodes have been merged into this node
    is_parallel: bool = False
    caption: str = ""  # as in its checkbox
    list_number: int | None = None
    is_manual_check: bool = False  # the user does it, after the tasks above it
    has_done_status: bool | None = None  # None unless the format has a status instead of checkboxes

    @property
    def is_task(self) -> bool:
        return not self.merged_into and (not self.children or bool(self.settings.verify or self.criteria))

    @property
    def is_checked(self) -> bool:
        if not self.checkboxes:
            return bool(self.has_done_status)
        return all(checkbox.is_checked for checkbox in self.checkboxes)

    @property
    def text(self) -> str:
        return "\n".join((self.title, self.details, *self.criteria))

    def iterate_lineage(self) -> Iterator[TaskNode]:
        """Yield this node, then its ancestors from the nearest to the root."""
        node: TaskNode | None = self
        while node:
            yield node
            node = node.parent

    def iterate_descendant_tasks(self) -> Iterator[TaskNode]:
        for child in self.children:
            yield from child.iterate_descendant_tasks()
            if child.merged_into or child.is_task:
                yield child.merged_into or child


@dataclass
class PlanDocument:
    source: GoalSource
    title: str = ""
    sections: list[PlanSection] = field(default_factory=list)
    checkboxes: list[Checkbox] = field(default_factory=list)  # in file order
    directives: list[GoalLabel] = field(default_factory=list)
    rubric: list[RubricItem] = field(default_factory=list)
    ignore_reasons_by_line: dict[int, str] = field(default_factory=dict)  # why a checkbox is not a task
    sections_excluded_from_brief: set[PlanSection] = field(default_factory=set)
    has_labels: bool = False
    has_verify_command: bool = False  # in a directive or in the front matter
    inferences: list[str] = field(default_factory=list)  # what the dialect concluded from the structure
