"""Task dependencies: implicit ones from the order in the file, and explicit ones from its text."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from loomwork.orchestrator.goals.parser.plan import TaskNode

_DEPENDENCY_PHRASE = (
    r"\b(?:depends? (?:on|upon)|depends|dependenc(?:y|ies)|deps|blocked by|after|requires)\b[*_]*:?[*_ ]*"
)


@dataclass(frozen=True)
class DependencyFrontier:
    """The tasks that the next appended group depends on."""

    latest_tasks: tuple[TaskNode, ...] = ()
    # A ticked task blocks nothing, so the open tasks before it remain dependencies of later groups.
    open_tasks: tuple[TaskNode, ...] = ()

    def append_group(self, group: Sequence[TaskNode]) -> DependencyFrontier:
        """Make the parallel tasks in `group` depend on this frontier, and return the next frontier."""
        open_group_tasks = tuple(node for node in group if not node.is_checked)
        open_task_dependencies = (
            tuple(dict.fromkeys(self.latest_tasks + self.open_tasks)) if open_group_tasks else ()
        )
        for node in group:
            node.implicit_dependencies = self.latest_tasks if node.is_checked else open_task_dependencies
        return DependencyFrontier(tuple(group), open_group_tasks or self.open_tasks) if group else self

    def append_groups(
        self, groups: Iterable[Sequence[TaskNode]], out_of_order_tasks: frozenset[TaskNode] = frozenset()
    ) -> DependencyFrontier:
        """Append `groups` in sequence. The `out_of_order_tasks` get dependencies, but no dependents."""
        frontier = self
        for group in groups:
            frontier.append_group([node for node in group if node in out_of_order_tasks])
            frontier = frontier.append_group([node for node in group if node not in out_of_order_tasks])
        return frontier

    @classmethod
    def from_frontiers(cls, frontiers: Sequence[DependencyFrontier]) -> DependencyFrontier:
        latest_tasks = dict.fromkeys(node for frontier in frontiers for node in frontier.latest_tasks)
        open_tasks = dict.fromkeys(node for frontier in frontiers for node in frontier.open_tasks)
        return cls(tuple(latest_tasks), tuple(open_tasks))


def group_parallel_tasks(tasks: Iterable[TaskNode]) -> Iterator[list[TaskNode]]:
    """Yield adjacent siblings that are marked parallel as one group, and each other task alone."""
    for _, group in groupby(tasks, lambda node: (node.section, node.parent) if node.is_parallel else node):
        yield list(group)


class TaskReferenceParser:
    """Parses references to task numbers, such as "depends on T012, T013"."""

    def __init__(self, nodes: Sequence[TaskNode], number_pattern: str) -> None:
        self._nodes = [node for node in nodes if node.number]
        self._index_by_number = {node.number: index for index, node in enumerate(self._nodes)}
        self.list_pattern = (
            rf"{number_pattern}(?:(?:[ ,+&/*`\u2013-]|and|through|[Tt]ask|[Ss]tory){{1,8}}{number_pattern})*"
        )
        self._range_pattern = re.compile(
            rf"({number_pattern})(?: ?(?:-|\u2013|through) ?({number_pattern}))?"
        )
        self._dependency_pattern = re.compile(
            rf"(?<!not )(?<!no ){_DEPENDENCY_PHRASE}(?:tasks? |story )?`?({self.list_pattern})", re.IGNORECASE
        )

    def resolve_references(self, text: str) -> Iterator[TaskNode]:
        """Yield the nodes that `text` references. An unknown number is skipped: it may be another plan's."""
        for first, last in self._range_pattern.findall(text):
            if (start := self._index_by_number.get(first)) is not None:
                yield from self._nodes[start : max(start, self._index_by_number.get(last, start)) + 1]

    def find_dependencies(self, text: str) -> list[TaskNode]:
        return [
            node
            for references in self._dependency_pattern.findall(text)
            for node in self.resolve_references(references)
        ]


def assign_explicit_dependencies(
    tasks: Sequence[TaskNode], explicit_dependencies: Mapping[TaskNode, Sequence[TaskNode]]
) -> frozenset[TaskNode]:
    """Store each task's explicit dependencies, with parents expanded to their tasks.

    `tasks` is in execution order. Return the tasks that precede a direct or transitive dependency.
    """
    in_order_tasks: set[TaskNode] = set()
    for task in tasks:
        targets = (dependency.merged_into or dependency for dependency in explicit_dependencies.get(task, ()))
        leaves = (
            leaf
            for dependency in targets
            for leaf in ([dependency] if dependency.is_task else dependency.iterate_descendant_tasks())
        )
        task.explicit_dependencies = tuple(dict.fromkeys(leaf for leaf in leaves if leaf is not task))
        if in_order_tasks.issuperset(task.explicit_dependencies):
            in_order_tasks.add(task)
    return frozenset(tasks) - in_order_tasks
