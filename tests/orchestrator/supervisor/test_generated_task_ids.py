"""The ids of the tasks that a run creates are distinct from those that a goal file's titles produce."""

from pathlib import Path

import pytest

from loomwork.orchestrator.goals.reader import parse_goal
from loomwork.orchestrator.supervisor.state import (
    CATCH_UP_ID_PREFIX,
    FOLLOW_UP_ID_PREFIX,
    KEPT_COMMIT_ID_PREFIX,
    build_generated_task_id,
    is_generated_task_id,
)


@pytest.mark.parametrize(
    ("title", "prefix"),
    [
        ("Merge", CATCH_UP_ID_PREFIX),
        ("Merge 两个解析器", CATCH_UP_ID_PREFIX),
        ("Keep", KEPT_COMMIT_ID_PREFIX),
        ("Follow up", FOLLOW_UP_ID_PREFIX),
    ],
)
def test_id_derived_from_title_is_not_a_generated_id(title, prefix):
    [task] = parse_goal(f"- [ ] {title}\n", Path("goal.md")).tasks
    assert task.id.startswith(prefix)
    assert not is_generated_task_id(task.id, prefix)
    assert is_generated_task_id(build_generated_task_id(prefix, "0123456789abcdef"), prefix)
