"""The index of prerequisites, compared with their definition."""

import random
from functools import cache

import pytest

from loomwork.orchestrator.supervisor.dependency_graph import DependencyGraph


@pytest.mark.parametrize("seed", range(10))
def test_index_follows_additions_landings_and_new_prerequisites(seed):
    generator, graph = random.Random(seed), DependencyGraph()
    task_ids, prerequisites_by_task, unlanded_ids = "abcdefgh", {}, set()

    def list_dependants(task_id):
        return [other_id for other_id, after in prerequisites_by_task.items() if task_id in after]

    @cache
    def compute_path_length(task_id):
        return max(map(compute_path_length, list_dependants(task_id)), default=0) + (task_id in unlanded_ids)

    for _ in range(60):
        task_id = generator.choice(task_ids)
        if task_id not in prerequisites_by_task or generator.random() < 0.2:
            earlier_ids = task_ids[: task_ids.index(task_id)]
            after = tuple(generator.choices(earlier_ids, k=generator.randrange(3)) if earlier_ids else ())
            graph.set_prerequisites(task_id, after)
            prerequisites_by_task[task_id] = after
        has_landed = generator.random() < 0.5
        graph.set_landed(task_id, has_landed=has_landed)
        (unlanded_ids.discard if has_landed else unlanded_ids.add)(task_id)
        compute_path_length.cache_clear()
        assert graph.unlanded_ids == unlanded_ids
        assert graph.unblocked_ids == {
            other_id for other_id in unlanded_ids if unlanded_ids.isdisjoint(prerequisites_by_task[other_id])
        }
        assert set(graph.list_dependants(task_id)) == set(list_dependants(task_id))
        assert graph.compute_path_lengths() == {
            other_id: compute_path_length(other_id) for other_id in prerequisites_by_task
        }
