"""Renders tasks as a goal file that parses back to the same tasks, whatever text they contain."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from loomwork.orchestrator.goals.models import Goal, Task
from loomwork.orchestrator.goals.parser.yaml_fence import FENCE_LANGUAGE, format_yaml
from loomwork.orchestrator.goals.path_extraction import find_paths
from loomwork.orchestrator.goals.reader import parse_goal
from loomwork.workers.base.errors import InvalidRequestError

_PLACEHOLDER_PATH = Path("plan.md")
# The plain dialect never reorders or merges tasks because of their titles.
_FRONT_MATTER_PREFIX = "---\ndialect: plain\n"
_WRITTEN_TASK_FIELDS = ("title", "id", "after", "files", "allow", "verify", "agent", "details")
_PLACEHOLDER_TASK = Task("-", "-")


def render_plan(title: str, brief: str, verify: str | None, tasks: Sequence[Task]) -> str:
    """Render a goal file that preserves each task's `_WRITTEN_TASK_FIELDS`.

    Surrounding whitespace is stripped, and titles are collapsed to one line. Raise InvalidRequestError if
    an id or title is missing, an id is duplicated or unknown, or `after` forms a cycle.
    """
    tasks = [_normalize_task(task) for task in tasks]
    for task_number, task in enumerate(tasks, 1):
        if not task.id:
            raise InvalidRequestError(f"Task {task_number} has no id.", next_step="Give each task an id.")
        if not task.title:
            raise InvalidRequestError(
                f"Task {task_number} has no title.", next_step="Give each task a title."
            )
    ids = {task.id for task in tasks}
    for task in tasks:
        if unknown_ids := [name for name in task.after if name not in ids]:
            raise InvalidRequestError(
                f"{task.id} depends on {unknown_ids[0]!r}, but no task has that id.",
                next_step="List only the ids of other tasks in `after`.",
            )
    header = _render_header(" ".join(title.split()), brief.strip(), (verify or "").strip())
    text = header + "".join(map(_render_task, tasks))
    parse_goal(text, _PLACEHOLDER_PATH)
    return text


def _normalize_task(task: Task) -> Task:
    def normalize_names(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, map(str.strip, names))))

    return Task(
        task.id.strip(),
        " ".join(task.title.split()),
        details=task.details.strip(),
        after=normalize_names(task.after),
        files=normalize_names(task.files),
        allow=normalize_names(task.allow),
        verify=(task.verify or "").strip() or None,
        agent=(task.agent or "").strip() or None,
    )


def _render_header(title: str, brief: str, verify: str) -> str:
    """Render each value as Markdown if it round-trips, and otherwise in the front matter."""
    parts = {"title": (title, f"# {title}"), "verify": (verify, f"VERIFY: {verify}"), "brief": (brief, brief)}
    yaml_values, markdown_header = {}, ""
    expected: dict[str, object] = {"title": _PLACEHOLDER_PATH.stem, "brief": "", "tasks": [("a", ("Tasks",))]}
    for key, (value, markdown) in parts.items():
        goal = _try_parse_goal(f"{markdown_header}{markdown}\n\n## Tasks\n\n- [ ] a\n") if value else None
        tasks = goal and [(task.title, task.context[-1:]) for task in goal.tasks]
        actual = goal and {"title": goal.title, "brief": goal.brief, "tasks": tasks, **goal.settings}
        if actual == expected | {key: value} and value != expected.get(key):
            markdown_header += f"{markdown}\n\n"
            expected[key] = value
        elif value:
            yaml_values[key] = value
    front_matter = _FRONT_MATTER_PREFIX + (format_yaml(yaml_values) if yaml_values else "")
    return f"{front_matter}---\n\n{markdown_header}## Tasks\n\n"


def _render_task(task: Task) -> str:
    """Render the fields that round-trip as Markdown, and the others in a YAML fence."""
    if _can_round_trip(task):
        return _render_task_markdown(task)
    safe_title = re.sub(r"[^\w .,'/-]", "", task.title).strip() or "Task"
    markdown_task = replace(_PLACEHOLDER_TASK, title=safe_title)
    yaml_values = {}
    for name in _WRITTEN_TASK_FIELDS:
        value = getattr(task, name)
        if value and _can_round_trip(candidate := replace(markdown_task, **{name: value})):
            markdown_task = candidate
        elif value or name == "files":
            yaml_values[name] = list(value) if isinstance(value, tuple) else value
    if yaml_values.get("files") == [] and not any(find_paths(f"{task.title}\n{task.details}")):
        del yaml_values["files"]
    content = format_yaml(yaml_values)
    fence = "`" * max(3, *(len(backticks) + 1 for backticks in re.findall("`*", content)))
    markdown_task = replace(markdown_task, id="" if "id" in yaml_values else markdown_task.id)
    return _render_task_markdown(markdown_task, f"{fence}{FENCE_LANGUAGE}\n{content}{fence}")


def _render_task_markdown(task: Task, fence: str = "") -> str:
    mentions_file = any(find_paths(f"{task.title}\n{task.details}"))
    settings = {
        "id": task.id,
        "after": ", ".join(task.after),
        "files": _format_paths(task.files) or ("none" if mentions_file else ""),
        "allow": _format_paths(task.allow),
        "verify": task.verify and f"`{task.verify}`",
        "agent": task.agent,
    }
    bullets = "\n".join(f"- {key}: {value}" for key, value in settings.items() if value)
    body = "\n\n".join(filter(None, (bullets, fence, task.details)))
    return f"- [ ] {task.title}\n{textwrap.indent(body, '  ')}\n\n"


def _format_paths(paths: tuple[str, ...]) -> str:
    return ", ".join(f"`{path}`" for path in paths)


def _can_round_trip(task: Task) -> bool:
    """Parse `task` followed by stubs for its dependencies and a next task, which it must not absorb."""
    if not all(re.fullmatch(r"[\w.-]+", name) for name in task.after):
        return False
    stub_ids = [name for name in (*task.after, "the-next-task") if name != task.id]
    goal = _try_parse_goal(
        _render_task_markdown(task) + "".join(f"- [ ] a\n  - id: {name}\n" for name in stub_ids)
    )
    return bool(goal and len(goal.tasks) == len(stub_ids) + 1 and replace(goal.tasks[0], line=0) == task)


def _try_parse_goal(markdown: str) -> Goal | None:
    if "<!--" in markdown or "-->" in markdown:  # a delimiter could pair with one in another task
        return None
    try:
        goal = parse_goal(f"{_FRONT_MATTER_PREFIX}---\n{markdown}", _PLACEHOLDER_PATH)
    except InvalidRequestError:
        return None
    has_no_extra_settings = goal.settings.keys() <= {"verify"} and not (
        goal.rubric or goal.known_failing or goal.suggested_verify or goal.metric
    )
    return goal if has_no_extra_settings else None
