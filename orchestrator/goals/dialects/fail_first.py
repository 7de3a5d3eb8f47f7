"""Merges tasks that add failing tests with the implementation task, since they cannot land alone."""

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

from loomwork.orchestrator.goals.dialects.task_nodes import format_list_item
from loomwork.orchestrator.goals.parser.plan import TaskNode

_FAILS_FIRST = re.compile(
    r"(?i:\b(?:write|add|create)(?: [\w-]+){0,2} failing(?: [\w-]+){0,2} (?:tests?|specs?)\b"
    r"|\bfail(?:s|ing)?\W{1,4}(?:first|initially|for now|before (?:the )?(?:impl|fix)"
    r"|on unfixed|until (?:the )?impl)"
    r"|\b(?:confirm|verify|ensure|watch|see) (?:that )?(?:it|they|them|(?:the )?(?:new )?tests?) fails?\b"
    r"(?! (?:with|when|if|on|for)\b)"
    r"|\btests? first\b(?!-| (?!then|and|before)\w)|\bred phase\b|\(red\))"
    r"|\[RED\]|\bRED:|\b(?:MUST|[Ss]hould|[Mm]ust|to) FAIL\b"
)
_TEST_TITLE = re.compile(
    r"(?:\[\w+\] ?)*\W*(?:(?:write|add|create)\b(?: \S+){0,4}? |(?:[\w-]+ ){0,2})"
    r"(?:tests?|specs?)\b(?![ /-](?:helper|util|fixture|infra))"
    r"|(?:\[\w+\] ?)*\[RED\]",
    re.IGNORECASE,
)
_IMPLEMENTATION_TITLE = re.compile(
    r"(?:\[\w+\] ?)*\W*(?:implement|make|fix|update|build|run|verify|remove)\b", re.IGNORECASE
)
_MAX_MERGED_TITLES = 3


def has_fail_first_phrase(text: str) -> bool:
    return bool(_FAILS_FIRST.search(text))


def is_test_task(node: TaskNode) -> bool:
    return bool(_TEST_TITLE.match(node.title)) and not _IMPLEMENTATION_TITLE.match(node.title)


def is_failing_test(node: TaskNode) -> bool:
    """Return True if `node` adds tests that must fail, and does not also ask for the implementation."""
    return (
        is_test_task(node)
        and (has_fail_first_phrase(node.text) or has_fail_first_phrase(node.section.title))
        and not re.search(
            r"(?:\bthen|\band|\n\W*) ?(?:implement|make (?:it|them) pass)\b", node.text, re.IGNORECASE
        )
    )


def merge_fail_first_tasks(
    tasks: Sequence[TaskNode],
    group_key: Callable[[TaskNode], Hashable],
    is_expected_to_fail: Callable[[TaskNode], bool] = is_failing_test,
) -> list[TaskNode]:
    """Merge failing tests with the next non-test task and the following tasks that share its `group_key`.

    Ticks are ignored, so a task is the same before and after it is done. Return the remaining tasks.
    """
    failing_tests = {task for task in tasks if not task.children and is_expected_to_fail(task)}
    start = 0
    while failing_tests and start < len(tasks):
        end = start + 1
        if tasks[start] in failing_tests:
            while end < len(tasks) and (tasks[end] in failing_tests or is_test_task(tasks[end])):
                end += 1
            if (implementation_index := end) < len(tasks):
                implementation_key = group_key(tasks[implementation_index])
                while (
                    end < len(tasks)
                    and group_key(tasks[end]) == implementation_key
                    and tasks[end] not in failing_tests
                    and not tasks[end].children
                ):
                    end += 1
                if end > implementation_index:
                    _merge_nodes(tasks[start:end], tasks[implementation_index])
        start = end
    return [task for task in tasks if not task.merged_into]


def _merge_nodes(nodes: Sequence[TaskNode], implementation: TaskNode) -> None:
    target = nodes[0]
    items = [
        format_list_item(
            "x" if node.is_checked else " ", f"{node.number or ''} {node.title}".strip(), node.details
        )
        for node in nodes
    ]
    target_lineage = set(target.iterate_lineage())
    settings = target.settings
    for node in nodes[1:]:
        for ancestor in node.iterate_lineage():
            if ancestor not in target_lineage:
                settings = settings.merge_with(
                    ancestor.settings if ancestor is node else replace(ancestor.settings, verify=None)
                )
    if len(nodes) <= _MAX_MERGED_TITLES:
        target.title = "; ".join(node.title for node in nodes)
    else:
        target.title = f"{implementation.title} (and {len(nodes) - 1} more)"
    # This text is part of the task's text hash, so rewording it would reopen landed tasks.
    target.details = "\n".join(
        ["Do all of these in order. The tests fail at first, and pass at the end.\n", *items]
    )
    target.context = tuple(dict.fromkeys(line for node in nodes for line in node.context))
    target.criteria = tuple(criterion for node in nodes for criterion in node.criteria)
    target.checkboxes = [checkbox for node in nodes for checkbox in node.checkboxes]
    target.settings, target.is_merge_target = settings, True
    target.is_parallel = False
    for node in nodes[1:]:
        node.merged_into, node.checkboxes = target, []
