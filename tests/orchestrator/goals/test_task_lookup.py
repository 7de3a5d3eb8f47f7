from pathlib import Path

import pytest

from loomwork.orchestrator.goals.reader import parse_goal
from loomwork.orchestrator.goals.task_lookup import find_task_id, get_task_handle
from loomwork.workers.base.errors import InvalidRequestError


def test_each_generated_id_has_a_distinct_short_handle_that_resolves_to_it():
    text = "- [ ] Internationalization\n" * 3 + "".join(f"- [ ] Add a test for page {n}\n" for n in range(50))
    titles_by_id = {task.id: task.title for task in parse_goal(text, Path("goal.md")).tasks}
    for task_id in titles_by_id:
        handle = get_task_handle(task_id)
        assert len(handle) <= 18 and handle.startswith(("internationa-", "add-a-test-"))
        assert find_task_id(handle, titles_by_id) == find_task_id(task_id, titles_by_id) == task_id
    with pytest.raises(InvalidRequestError, match="Specify one of: internationa-"):
        find_task_id("internationa-", titles_by_id)


@pytest.mark.parametrize("task_id", ["T001", "1.2", "task-0a4525", "rate-limit-the-public-endpoints"])
def test_short_or_declared_id_is_its_own_handle(task_id):
    assert get_task_handle(task_id) == task_id
