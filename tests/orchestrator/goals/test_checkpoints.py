"""Which tasks are settled by verify alone, and when."""

from graphlib import TopologicalSorter
from random import Random

import pytest

from loomwork.orchestrator.goals.checkpoints import mark_checkpoints
from loomwork.orchestrator.goals.models import Task


def classify_task(title, details="", **fields):
    [task] = mark_checkpoints([Task("id", title, details=details, **fields)])
    return task


@pytest.mark.parametrize(
    ("title", "details"),
    [
        ("Run the full test suite", ""),
        ("**Make sure that all tests still pass.**", ""),
        ("Run `npm test` and confirm it passes", ""),
        ("Re-run the tests and fix any failures", ""),
        ("Checkpoint", ""),
        ("Final checkpoint - Ensure all tests pass", "- _Requirements: 1.1, 2.3_"),
        ("Checkpoint - Core services", "- Ensure all tests pass, ask the user if questions arise."),
    ],
)
def test_request_to_run_the_tests_is_a_checkpoint(title, details):
    task = classify_task(title, details)
    assert task.is_checkpoint and task.is_graded_first


@pytest.mark.parametrize(
    ("title", "details"),
    [
        ("Validate email addresses", ""),
        ("Run the tests in parallel", ""),
        ("Run the integration tests", ""),
        ("Run the tests", "Then add a section to the README."),
        ("Run `npm test -- --update`", ""),
        ("Run the linter", ""),
        ("Fix the tests", ""),
        ("Unit tests", ""),
        ("Ensure the parser has tests", ""),
        ("Checkpoint the model every epoch", ""),
        ("Checkpoint - Verify the migration on a real database", ""),
    ],
)
def test_task_that_asks_for_anything_else_gets_an_agent(title, details):
    task = classify_task(title, details)
    assert not (task.is_checkpoint or task.is_graded_first)


def test_other_check_is_a_checkpoint_if_the_task_has_its_own_verify():
    assert classify_task("Run the linter", verify="ruff check").is_checkpoint
    assert not classify_task("Validate email addresses", verify="pytest").is_checkpoint


def test_checkpoint_depends_on_the_tasks_since_the_previous_checkpoint():
    titles = {"a": "Add a", "b": "Add b", "c": "Run the tests", "d": "Add d", "e": "Run the tests"}
    tasks = mark_checkpoints(Task(task_id, title) for task_id, title in titles.items())
    assert {task.id: task.after for task in tasks if task.after} == {"c": ("a", "b"), "e": ("c", "d")}


@pytest.mark.parametrize("seed", range(50))
def test_added_dependencies_never_create_a_cycle(seed):
    random, ids = Random(seed), list("abcdefgh")
    tasks = [
        Task(
            task_id,
            random.choice(["Run the tests", "Add a feature"]),
            after=tuple(earlier_id for earlier_id in ids[:index] if random.random() < 0.2),
        )
        for index, task_id in enumerate(ids)
    ]
    random.shuffle(tasks)
    graph = {task.id: task.after for task in mark_checkpoints(tasks)}
    assert sorted(TopologicalSorter(graph).static_order()) == ids
