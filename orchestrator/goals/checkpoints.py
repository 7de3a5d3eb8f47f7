"""Recognizes the tasks that ask only for a check, and orders them after the work that they check.

A checkpoint is ticked with no agent, so every word of it must belong to a request to run the tests.
"""

import re
from collections.abc import Iterable, Iterator, Set
from dataclasses import replace

from loomwork.orchestrator.goals.models import Task

CHECKPOINT_LABEL = re.compile(r"\W*(?:(?:final|mid\w*) )?checkpoint\b(?: \d+)?", re.IGNORECASE)
_CHECK_VERBS = frozenset({"run", "rerun", "ensure", "verify", "confirm", "check", "sure"})
_TEST_NOUNS = frozenset({"tests", "suite"})
# The goal's verify need not make these checks, so they count only if the task has a verify of its own.
_OTHER_CHECK_NOUNS = frozenset({"checks", "lint", "linter", "linters", "typecheck", "checker", "build"})
_FILLER_WORDS = frozenset(
    "a again all and are complete entire everything existing final finally full green is it make no of "  # noqa: SIM905
    "pass passes passing project re regressions still test that the there they to type unit whole".split()
)
_WHOLE_SUITE_COMMAND = re.compile(r"`(?:pytest|\w+ (?:run )?test)(?: -[qv]| \./\.\.\.)?`")
_IGNORED_TEXT = re.compile(
    r"ask the user if questions arise|and fix any failures|^[\W_]*(?:Requirements?|Validates):[\d., ]*_?$",
    re.IGNORECASE | re.MULTILINE,
)
_VERIFICATION_TITLE = re.compile(
    r"\W*(?:verify|validate|confirm|(?:final|manual) (?:validation|verification)"
    r"|(?:run|ensure) (?:\S+ ){0,4}?\W?"
    r"(?:tests?|suite|lint\w*|type.?check\w*|validation|verification|checks|quickstart\S*))(?!\w)",
    re.IGNORECASE,
)


class _ForwardOrder:
    """Tracks the tasks that depend only on earlier ones. Depending on any other task could create a cycle."""

    def __init__(self) -> None:
        self._task_ids: set[str] = set()
        # Parallel tasks share their dependency tuple. Checking it only once keeps the time linear.
        self._accepted_after: tuple[str, ...] = ()

    def add_task(self, task: Task) -> bool:
        """Add `task` and return True, unless it depends on a task that has not been added."""
        if task.after is not self._accepted_after and not self._task_ids.issuperset(task.after):
            return False
        self._accepted_after = task.after
        self._task_ids.add(task.id)
        return True


def mark_checkpoints(tasks: Iterable[Task]) -> Iterator[Task]:
    """Yield `tasks`, classified. A checkpoint with no dependency depends on the tasks above it."""
    forward_order = _ForwardOrder()
    unchecked_ids: list[str] = []
    for task in tasks:
        if _is_checkpoint(task) and not task.is_manual:
            if not task.after:
                task, unchecked_ids = replace(task, after=tuple(unchecked_ids)), []
            task = replace(task, is_checkpoint=True, is_graded_first=True)
        elif CHECKPOINT_LABEL.match(task.title) or _VERIFICATION_TITLE.match(task.title):
            task = replace(task, is_verification_only=True)
        if forward_order.add_task(task):
            unchecked_ids.append(task.id)
        yield task


def order_manual_checks(tasks: Iterable[Task], check_ids: Set[str]) -> Iterator[Task]:
    """Yield `tasks`. Each one in `check_ids` also depends on the work since the previous run of checks."""
    forward_order = _ForwardOrder()
    work_ids: list[str] = []
    # Adjacent checks share their dependency tuple, which keeps memory linear.
    after_by_identity: dict[int, tuple[tuple[str, ...], tuple[str, ...]]] = {}
    for task in tasks:
        if task.id in check_ids and id(task.after) not in after_by_identity:
            after_by_identity[id(task.after)] = task.after, tuple(dict.fromkeys((*task.after, *work_ids)))
        if check_ids and forward_order.add_task(task) and task.id not in check_ids:
            if after_by_identity:
                work_ids, after_by_identity = [], {}
            work_ids.append(task.id)
        yield replace(task, after=after_by_identity[id(task.after)][1]) if task.id in check_ids else task


def _is_checkpoint(task: Task) -> bool:
    details = "\n".join((task.details, *task.criteria))
    if label := CHECKPOINT_LABEL.match(task.title):
        text = f"{task.title[label.end() :]}\n{details}"
        # If the details ask for the tests, the rest of the title only names the milestone.
        return not _split_words(text) or any(_is_test_request(part, task) for part in (text, details))
    return _is_test_request(task.title, task) and _is_test_request(f"{task.title}\n{details}", task)


def _is_test_request(text: str, task: Task) -> bool:
    words = _split_words(text)
    nouns = _TEST_NOUNS | _OTHER_CHECK_NOUNS if task.verify else _TEST_NOUNS
    return bool(words & _CHECK_VERBS and words & nouns) and not words - _CHECK_VERBS - nouns - _FILLER_WORDS


def _split_words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", _IGNORED_TEXT.sub("", _WHOLE_SUITE_COMMAND.sub("tests", text)).lower()))
