"""Sample plans whose tasks have a status, and functions to write them."""

import json

CURSOR_PLAN = """\
---
name: Ferry times
todos:
  - id: load
    content: Load the crème timetable
    status: in_progress  # since Monday
  - {id: gap, content: "Skip: holidays", status: 'completed'}
  - id: drop
    content: Draw a map
    status: cancelled
  - id: show
    content: Show departures
    status: "pending"
---
The body is prose.
- [ ] Not a task
"""
BACKLOG_TASK = """\
---
id: TASK-{number}
title: Repair net {number}
status: {status}
assignee: @ana
created_date: '2026-03-04'
dependencies: [{dependencies}]
---
## Description
The mesh is torn.
## Acceptance Criteria
<!-- AC:BEGIN -->
- [x] #1 No hole is left
- [ ] #2 It floats
<!-- AC:END -->
"""


def create_task(task_id, status="pending", dependencies=(), **fields):
    title = f'Café "{task_id}" {{é}}'
    return {"id": task_id, "title": title, "status": status, "dependencies": list(dependencies), **fields}


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def write_json(path, *documents):
    return write_file(path, "\n".join(map(json.dumps, documents)))


def get_open_dependencies(goal):
    open_ids = {task.id for task in goal.tasks if not task.is_ticked}
    return {task.id: sorted(open_ids.intersection(task.after)) for task in goal.tasks if task.id in open_ids}
