"""Generates plans of any size in each supported format."""

import json
from collections.abc import Callable
from pathlib import Path

_DETAILS = "Validate the input of `src/m{n}.py`, and return an error that names the field."
_CURSOR_TODO = "  - id: part-{n}\n    content: Add part {n}. " + _DETAILS + "\n    status: pending\n"
_GSD_TASK = (
    '<task type="auto">\n  <name>Task {n}: Add part {n}</name>\n  <files>src/m{n}.py</files>\n'
    "  <action>" + _DETAILS + "</action>\n  <verify>test -d src</verify>\n  <done>It works.</done>\n</task>\n"
)
_BACKLOG_TASK = (
    "---\nid: task-{n}\ntitle: Add part {n}\nstatus: To Do\ncreated_date: '2026-03-04'\nlabels: [api]\n"
    "dependencies: [{dependencies}]\npriority: medium\n---\n\n## Description\n\n" + _DETAILS + "\n\n"
    "## Acceptance Criteria\n\n- [ ] #1 It works\n- [ ] #2 It is fast\n"
)


def create_plan_generator(
    heading_template: str, task_template: str, group_size: int = 10
) -> Callable[[int], str]:
    """In the templates, {n} is the task's number, {g} its group's number, and {i} its number in the group."""

    def generate_plan(task_count: int) -> str:
        return "".join(
            (heading_template * (index % group_size == 0) + task_template).format(
                n=index + 1, g=index // group_size + 1, i=index % group_size + 1
            )
            for index in range(task_count)
        )

    return generate_plan


def generate_kiro_plan(task_count: int) -> str:
    task = "  - [ ] {g}.{i} Add part {n}\n    - Write `src/m{n}.py`\n    - _Requirements: 1.{i}_\n"
    waves = [[f"{group}.{item}" for item in range(1, 11)] for group in range(1, task_count // 10 + 1)]
    return (
        create_plan_generator("- [ ] {g}. Group\n", task)(task_count)
        + f"\n```json\n{json.dumps({'waves': waves})}\n```\n"
    )


MARKDOWN_GENERATORS = {
    "checklist": create_plan_generator(
        "\n## Area {g}\n\n", "- [ ] Add part {n} to src/m{n}.py\n  - id: t{n}\n"
    ),
    "spec-kit": create_plan_generator(
        "\n## Phase {g}: Work\n\n", "- [ ] T{n:04} [P] [US1] Add part {n} to src/m{n}.py\n"
    ),
    "kiro": generate_kiro_plan,
    "openspec": create_plan_generator("\n## {g}. Work\n\n", "- [ ] {g}.{i} Add part {n} to `src/m{n}.py`\n"),
    "ralph": lambda count: "".join(
        f"## {rank} Priority\n" + create_plan_generator("", f"- [ ] Add {rank} part {{n}}\n")(count // 2)
        for rank in ("High", "Low")
    ),
    "stories": create_plan_generator(
        "",
        "### US-{n:04}: Part {n}\n\nAs a user.\n\n**Acceptance Criteria:**\n- [ ] It works\n- [ ] It is "
        "fast\n\n",
    ),
    "task-headings": create_plan_generator(
        "", "### Task {n}: Part {n}\n\n**Files:**\n- Create: `m{n}.py`\n\n- [ ] Write it\n- [ ] Test it\n\n"
    ),
    "quoted headings": lambda count: (
        "> # Note\ntext\n" * count + create_plan_generator("", "- [ ] Add part {n}\n")(count)
    ),
    "plain": lambda count: (
        "---\ndialect: plain\n---\n" + create_plan_generator("", "- [ ] Add part {n}\n")(count)
    ),
    "bmad": lambda count: (
        "## Tasks / Subtasks\n\n"
        + create_plan_generator("- [ ] Task {g} (AC: {g})\n", "  - [ ] Add part {n} to src/m{n}.py\n")(count)
    ),
    "five phases": lambda count: create_plan_generator(
        "\n## Phase {g}\n\n", "- [ ] Add part {n} to src/m{n}.py\n", count // 5
    )(count),
}


def list_dependencies(number: int) -> list[int]:
    return sorted({number // 2, number // 3} - {0})


def create_record(number: int, **fields: object) -> dict[str, object]:
    return {"id": number, "title": f"Add part {number}", "description": _DETAILS.format(n=number), **fields}


def generate_task_master_plan(task_count: int) -> str:
    subtasks = [create_record(number, status="pending", dependencies=[]) for number in range(1, 6)]
    tasks = [
        create_record(number, status="pending", dependencies=list_dependencies(number), subtasks=subtasks)
        for number in range(1, task_count // len(subtasks) + 1)
    ]
    return json.dumps({"master": {"tasks": tasks}}, indent=2)


def generate_ralph_prd(task_count: int) -> str:
    stories = [
        create_record(number, acceptanceCriteria=["It works", "It is fast"], priority=number, passes=False)
        for number in range(1, task_count + 1)
    ]
    return json.dumps({"project": "Parts", "userStories": stories}, indent=2)


def generate_beads_issues(task_count: int) -> str:
    issues = (
        create_record(
            number,
            status="open",
            issue_type="task",
            dependencies=[{"depends_on_id": other, "type": "blocks"} for other in list_dependencies(number)],
        )
        for number in range(1, task_count + 1)
    )
    return "".join(f"{json.dumps(issue)}\n" for issue in issues)


# The values are the goal's relative path, and the function that generates its text.
_FILE_FORMATS: dict[str, tuple[str, Callable[[int], str]]] = {
    **{name: ("plan.md", generate_plan) for name, generate_plan in MARKDOWN_GENERATORS.items()},
    "cursor": (
        "parts.plan.md",
        lambda count: f"---\nname: Parts\ntodos:\n{create_plan_generator('', _CURSOR_TODO)(count)}---\n",
    ),
    "gsd": (
        "01-01-PLAN.md",
        lambda count: f"<tasks>\n{create_plan_generator('', _GSD_TASK)(count)}</tasks>\n",
    ),
    "task-master": ("tasks.json", generate_task_master_plan),
    "ralph-prd": ("prd.json", generate_ralph_prd),
    "beads": (".beads/issues.jsonl", generate_beads_issues),
}
FORMAT_NAMES = (*_FILE_FORMATS, "backlog")


def write_plan(directory: Path, format_name: str, task_count: int) -> Path:
    """Write a plan under `directory`, and return the goal's path."""
    if format_name == "backlog":
        goal_path = directory / "backlog/tasks"
        goal_path.mkdir(parents=True)
        for number in range(1, task_count + 1):
            dependencies = ", ".join(f"task-{other}" for other in list_dependencies(number))
            text = _BACKLOG_TASK.format(n=number, dependencies=dependencies)
            (goal_path / f"task-{number} - Add-part.md").write_text(text)
        return goal_path
    relative_path, generate_plan = _FILE_FORMATS[format_name]
    goal_path = directory / relative_path
    goal_path.parent.mkdir(parents=True, exist_ok=True)
    goal_path.write_text(generate_plan(task_count))
    return goal_path
