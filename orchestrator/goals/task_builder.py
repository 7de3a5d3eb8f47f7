"""Converts task nodes to tasks: assigns ids, and resolves and validates dependencies."""

import hashlib
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import chain, pairwise

from loomwork.orchestrator.goals.checkpoints import mark_checkpoints, order_manual_checks
from loomwork.orchestrator.goals.models import NO_AGENT, Task
from loomwork.orchestrator.goals.parser.labels import GoalLabel, split_commas, unwrap_code_span
from loomwork.orchestrator.goals.parser.markdown import CHECKBOX_PATTERN, build_task_limit_error
from loomwork.orchestrator.goals.parser.plan import TaskNode
from loomwork.orchestrator.goals.parser.source import MAX_TASKS, GoalSource
from loomwork.orchestrator.goals.path_extraction import resolve_mentioned_files
from loomwork.workers.base.secrets import SecretRedactor

# For each node: its dependencies, each with the number of the line that declares it.
type _DependencyMap = dict[TaskNode, dict[TaskNode, int]]


def build_tasks(source: GoalSource, nodes: list[TaskNode]) -> dict[TaskNode, Task]:
    """Build a Task for each node with `is_task`: in file order, but a parent after its descendants."""
    task_nodes = [node for node in nodes if node.is_task]
    if len(task_nodes) > MAX_TASKS:
        raise build_task_limit_error(source, task_nodes[MAX_TASKS].line)
    ids_by_node = _assign_ids(nodes)
    dependencies_by_node = _resolve_dependencies(_TaskNameResolver(source, ids_by_node), nodes)
    _reject_cycles(source, nodes, dependencies_by_node, ids_by_node)
    mentioned_files_by_node = resolve_mentioned_files(
        {node: node.text for node in task_nodes if node.settings.files is None}
    )
    # Nodes in a parallel group share one tuple. Sharing the id tuples too avoids quadratic memory use.
    dependencies_by_group = {
        id(node.implicit_dependencies): node.implicit_dependencies for node in task_nodes
    }
    ids_by_group = {
        group_id: tuple(ids_by_node[dependency] for dependency in group_dependencies)
        for group_id, group_dependencies in dependencies_by_group.items()
    }
    tasks_by_node: dict[TaskNode, Task] = {}

    def add_tasks(
        node: TaskNode, after: tuple[str, ...], files: tuple[str, ...], allow: tuple[str, ...]
    ) -> None:
        settings = node.settings
        targets = dependencies_by_node.get(node, ())
        after = _merge_unique(
            after, (ids_by_node[task] for dependency in targets for task in _expand_to_tasks(dependency))
        )
        files, allow = _merge_unique(files, settings.files or ()), _merge_unique(allow, settings.allow)
        for child in node.children:
            add_tasks(child, after, files, allow)
        if node.is_task:
            descendants = list(node.iterate_descendant_tasks())
            after = _merge_unique((), (ids_by_node[task] for task in descendants)) or after
            agent = next(
                (ancestor.settings.agent for ancestor in node.iterate_lineage() if ancestor.settings.agent),
                None,
            )
            implicit_ids = ids_by_group[id(node.implicit_dependencies)]
            tasks_by_node[node] = Task(
                id=ids_by_node[node],
                title=node.title,
                line=node.line,
                details=node.details,
                is_ticked=node.is_checked and all(task.is_checked for task in descendants),
                after=_merge_unique(implicit_ids, after) if implicit_ids else after,
                verify=settings.verify.value if settings.verify else None,
                files=_merge_unique(files, mentioned_files_by_node.get(node, ())),
                allow=allow,
                context=node.context,
                is_graded_first=bool(descendants and settings.verify),
                criteria=node.criteria,
                can_be_ticked=bool(node.checkboxes) or node.has_done_status is not None,
                agent=agent.value if agent else NO_AGENT if node.is_manual_check else None,
            )

    for node in nodes:
        if not node.parent:
            add_tasks(node, (), (), ())
    manual_check_ids = {task.id for node, task in tasks_by_node.items() if node.is_manual_check}
    tasks = mark_checkpoints(order_manual_checks(tasks_by_node.values(), manual_check_ids))
    return dict(zip(tasks_by_node, tasks, strict=True))


def _resolve_dependencies(resolver: _TaskNameResolver, nodes: list[TaskNode]) -> _DependencyMap:
    dependencies_by_node: _DependencyMap = {}
    for node in nodes:
        if not node.merged_into and (node.settings.after or node.explicit_dependencies):
            lines_by_dependency = {
                dependency: label.line
                for label in node.settings.after
                for dependency in resolver.resolve_label(label)
            }
            lines_by_dependency |= dict.fromkeys(node.explicit_dependencies, node.line)
            dependencies_by_node[node] = {
                dependency: line
                for dependency, line in lines_by_dependency.items()
                if dependency.merged_into is not node
            }
    return dependencies_by_node


def _expand_to_tasks(node: TaskNode) -> Iterable[TaskNode]:
    return [node.merged_into or node] if node.merged_into or node.is_task else node.iterate_descendant_tasks()


def _merge_unique(inherited: tuple[str, ...], additions: Iterable[str]) -> tuple[str, ...]:
    """Append `additions` without duplicates. With none, return `inherited` itself, so siblings share it."""
    additions = tuple(additions)
    return tuple(dict.fromkeys(chain(inherited, additions))) if additions else inherited


def _hash_parts(*parts: object) -> str:
    return hashlib.sha256("\0".join(map(str, parts)).encode()).hexdigest()[:6]


def _derive_id_from_title(title: str, redacted_title: str | None = None) -> str:
    ascii_title = (
        unicodedata.normalize("NFKD", redacted_title or title).encode("ascii", "ignore").decode().lower()
    )
    slug = re.sub(r"[^a-z0-9]+", "-", ascii_title).strip("-")[:32].rstrip("-")
    return f"{slug or 'task'}-{_hash_parts(*unicodedata.normalize('NFC', title).split())}"


def _redact_titles(titles: list[str]) -> dict[str, str]:
    """Map `titles` to their redacted text, since an id is part of refs and commit trailers.

    Return an empty mapping if none has a credential, which one pass over all of them decides.
    """
    redact_text, joined_titles = SecretRedactor(os.environ).redact_credentials_text, "\n".join(titles)
    return (
        {} if redact_text(joined_titles) == joined_titles else {title: redact_text(title) for title in titles}
    )


def is_derived_id(task_id: str, title: str) -> bool:
    """Return True if `task_id` was generated from `title`, and therefore changes with it."""
    return task_id.startswith(_derive_id_from_title(title))


def _assign_ids(nodes: list[TaskNode]) -> dict[TaskNode, str]:
    explicit_ids_by_node = {node: node.settings.id.value for node in nodes if node.settings.id}
    use_counts = Counter(
        [*explicit_ids_by_node.values(), *(node.number for node in nodes if node not in explicit_ids_by_node)]
    )
    explicit_ids_by_node |= {
        node: node.number
        for node in nodes
        if node.number and node not in explicit_ids_by_node and use_counts[node.number] == 1
    }
    unnamed_nodes = [node for node in nodes if node not in explicit_ids_by_node]
    redacted_titles = _redact_titles([node.title for node in unnamed_nodes])
    derived_ids_by_node = {
        node: _derive_id_from_title(node.title, redacted_titles.get(node.title)) for node in unnamed_nodes
    }
    # The suffix hashes the title again, because different titles can have the same six-digit hash.
    suffix_builders: list[Callable[[TaskNode], str]] = [
        lambda node: _hash_parts(node.title, *node.context, _strip_checkbox_marks(node)),
        lambda node: _hash_parts(*node.settings.signature) if any(node.settings.signature) else "",
    ]
    for build_suffix in suffix_builders:
        counts_by_id = Counter(derived_ids_by_node.values())
        derived_ids_by_node |= {
            node: f"{task_id}-{build_suffix(node)}".rstrip("-")
            for node, task_id in derived_ids_by_node.items()
            if counts_by_id[task_id] > 1
        }
    occurrence_counts: Counter[str] = Counter()
    for node, task_id in derived_ids_by_node.items():
        occurrence_counts[task_id] += 1
        if occurrence_counts[task_id] > 1:
            derived_ids_by_node[node] = f"{task_id}-{occurrence_counts[task_id]}"
    return {node: explicit_ids_by_node.get(node) or derived_ids_by_node[node] for node in nodes}


def _strip_checkbox_marks(node: TaskNode) -> str:
    """Return the details without the marks of step checkboxes, so that ticking does not change the id."""
    return (
        node.details
        if len(node.checkboxes) == 1 and node.checkboxes[0].line == node.line
        else CHECKBOX_PATTERN.sub("", node.details)
    )


class _TaskNameResolver:
    """Resolves references to task nodes by id or by title."""

    def __init__(self, source: GoalSource, ids_by_node: dict[TaskNode, str]) -> None:
        self.source = source
        self.nodes_by_id: dict[str, TaskNode] = {}
        self.nodes_by_title: dict[str, list[TaskNode]] = defaultdict(list)
        for node, task_id in ids_by_node.items():
            line = (node.settings.id or node).line
            if re.search(r"[\s,]", task_id):
                raise source.build_error(
                    line,
                    f"the id {task_id!r} contains a space or a comma",
                    "Use one word, such as `rate-limit`.",
                )
            if (first_node := self.nodes_by_id.setdefault(task_id, node)) is not node:
                raise source.build_error(
                    line,
                    f"the id {task_id!r} is already used on line "
                    f"{(first_node.settings.id or first_node).line}",
                    "Give each task a unique id.",
                )
            self.nodes_by_title[node.title].append(node)

    def resolve_label(self, label: GoalLabel) -> Iterator[TaskNode]:
        if node := self._find_node(label.value, label.line):  # a title may contain commas
            yield node
        elif label.value.lower() not in ("none", "nothing", "-", "[]"):
            references = label.value[1:-1] if label.value[0] + label.value[-1] == "[]" else label.value
            for reference in split_commas(references):
                yield from self._resolve_reference(reference, label.line)

    def _resolve_reference(self, reference: str, line: int) -> list[TaskNode]:
        if node := self._find_node(reference, line):
            return [node]
        nodes_by_word = {
            word: self.nodes_by_id.get(unwrap_code_span(word) or word) for word in reference.split()
        }
        unknown_words = [word for word, node in nodes_by_word.items() if not node and word != "and"]
        if not unknown_words:
            return [node for node in nodes_by_word.values() if node]
        name = unknown_words[0] if any(nodes_by_word.values()) else reference
        raise self._build_unknown_task_error(unwrap_code_span(name) or name, line)

    def _find_node(self, reference: str, line: int) -> TaskNode | None:
        for name in (reference, unwrap_code_span(reference) or reference.strip("\"'*")):
            if node := self.nodes_by_id.get(name):
                return node
            matching_nodes = self.nodes_by_title.get(name, [])
            if len(matching_nodes) > 1:
                raise self.source.build_error(
                    line,
                    f"{name!r} is the title of the tasks on lines "
                    f"{matching_nodes[0].line} and {matching_nodes[1].line}",
                    "Give the intended task an `id:`, and refer to that id.",
                )
            if matching_nodes:
                return matching_nodes[0]
        return None

    def _build_unknown_task_error(self, name: str, line: int) -> Exception:
        from difflib import get_close_matches

        declared_names = (
            *(
                declared_name
                for declared_name, node in self.nodes_by_id.items()
                if node.settings.id or node.number
            ),
            *self.nodes_by_title,
        )
        names_by_lowercase_prefix = {
            declared_name[:80].lower(): declared_name for declared_name in declared_names
        }
        close_matches = get_close_matches(name[:80].lower(), names_by_lowercase_prefix, n=1)
        advice = "`after:` takes ids or exact titles; if this line is prose, reword its start."
        return self.source.build_error(
            line,
            f"no task has the id or title {name!r}",
            f"Did you mean {names_by_lowercase_prefix[close_matches[0]]!r}?" if close_matches else advice,
        )


def _reject_cycles(
    source: GoalSource,
    nodes: list[TaskNode],
    dependencies_by_node: _DependencyMap,
    ids_by_node: dict[TaskNode, str],
) -> None:
    if not dependencies_by_node:
        return
    # With a start and an end vertex for each node, the graph is linear in the file size, not quadratic.
    graph: TopologicalSorter[tuple[TaskNode, str]] = TopologicalSorter()
    leader_by_group: dict[int, TaskNode] = {}
    for node in nodes:
        graph.add(
            (node, "start"), *((dependency, "end") for dependency in dependencies_by_node.get(node, ()))
        )
        if node.merged_into:
            graph.add((node, "end"), (node.merged_into, "end"))
        if node.implicit_dependencies:
            group_leader = leader_by_group.setdefault(id(node.implicit_dependencies), node)
            graph.add((node, "start"), (group_leader, "group"))
            if group_leader is node:
                graph.add(
                    (node, "group"), *((dependency, "end") for dependency in node.implicit_dependencies)
                )
        graph.add((node, "end"), (node, "start"), *((child, "end") for child in node.children))
        if node.parent:
            graph.add((node, "start"), (node.parent, "start"))
    try:
        graph.prepare()
    except CycleError as error:
        edges = sorted(
            (
                dependencies_by_node[node][dependency] if side == "start" else node.line,
                ids_by_node[node],
                ids_by_node[dependency],
            )
            for (dependency, dependency_side), (node, side) in pairwise(error.args[1])
            if dependency_side == "end" and side != "end"
        )
        evidence_lines = [
            f"  line {line}: {task_id} depends on {dependency_id}"
            for line, task_id, dependency_id in edges[:10]
        ]
        raise source.build_error(
            edges[0][0] if edges else nodes[0].line,
            "these tasks have a dependency cycle",
            "Remove one of these `after:` entries, or move its task. A parent depends on its nested tasks.",
            "\n".join(evidence_lines + [f"  and {len(edges) - 10:,} more"] * (len(edges) > 10)),
        ) from None
