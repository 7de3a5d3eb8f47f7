"""The prerequisites of a run's tasks, indexed so that no decision has to visit every task."""

from dataclasses import dataclass, field
from graphlib import TopologicalSorter


@dataclass(eq=False)
class _DependantGroup:
    """The tasks that have the same prerequisites. Between two phases, this avoids a link for each pair."""

    unlanded_count: int  # of the prerequisites
    task_ids: list[str] = field(default_factory=list)


class DependencyGraph:
    """A prerequisite that has not been added blocks nothing."""

    def __init__(self) -> None:
        self.unlanded_ids: set[str] = set()
        self.unblocked_ids: set[str] = set()  # the unlanded tasks whose prerequisites have all landed
        self._groups_by_prerequisites: dict[tuple[str, ...], _DependantGroup] = {}
        self._groups_by_member: dict[str, _DependantGroup] = {}
        self._dependant_groups_by_task: dict[str, list[_DependantGroup]] = {}

    def set_prerequisites(self, task_id: str, prerequisite_ids: tuple[str, ...]) -> None:
        if previous_group := self._groups_by_member.get(task_id):
            previous_group.task_ids.remove(task_id)
        if not (group := self._groups_by_prerequisites.get(prerequisite_ids)):
            group = _DependantGroup(sum(map(self.unlanded_ids.__contains__, prerequisite_ids)))
            self._groups_by_prerequisites[prerequisite_ids] = group
            for prerequisite_id in prerequisite_ids:
                self._dependant_groups_by_task.setdefault(prerequisite_id, []).append(group)
        group.task_ids.append(task_id)
        self._groups_by_member[task_id] = group
        self._update_unblocked(task_id)

    def set_landed(self, task_id: str, *, has_landed: bool) -> None:
        """`set_prerequisites` must have been called for `task_id`."""
        if has_landed != (task_id in self.unlanded_ids):
            return
        self.unlanded_ids ^= {task_id}
        self._update_unblocked(task_id)
        for group in self._dependant_groups_by_task.get(task_id, ()):
            was_blocked = bool(group.unlanded_count)
            group.unlanded_count += -1 if has_landed else 1
            if was_blocked != bool(group.unlanded_count):
                for dependant_id in group.task_ids:
                    self._update_unblocked(dependant_id)

    def list_dependants(self, task_id: str) -> list[str]:
        groups = self._dependant_groups_by_task.get(task_id, ())
        return [dependant_id for group in groups for dependant_id in group.task_ids]

    def compute_path_lengths(self) -> dict[str, int]:
        """Return, for each task, the most unlanded tasks on any chain of dependants that it starts."""
        successors: dict[str | _DependantGroup, list[str] | list[_DependantGroup]] = {
            **{
                task_id: self._dependant_groups_by_task.get(task_id, []) for task_id in self._groups_by_member
            },
            **{group: group.task_ids for group in self._groups_by_prerequisites.values()},
        }
        lengths: dict[str | _DependantGroup, int] = {}
        for node in TopologicalSorter[str | _DependantGroup](successors).static_order():
            downstream_length = max((lengths[successor] for successor in successors[node]), default=0)
            lengths[node] = downstream_length + (node in self.unlanded_ids)
        return {task_id: lengths[task_id] for task_id in self._groups_by_member}

    def _update_unblocked(self, task_id: str) -> None:
        if task_id in self.unlanded_ids and not self._groups_by_member[task_id].unlanded_count:
            self.unblocked_ids.add(task_id)
        else:
            self.unblocked_ids.discard(task_id)
