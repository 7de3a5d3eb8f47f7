import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loomwork.orchestrator.goals.models import RubricItem
from loomwork.orchestrator.goals.reader import parse_goal, read_goal
from loomwork.workers.base.errors import InvalidRequestError
from tests.support.paths import PROJECT_ROOT


def parse_text(text):
    return parse_goal(text if isinstance(text, bytes) else text.encode(), Path("goal.md"))


def parse_titles(text):
    return [task.title for task in parse_text(text).tasks]


def get_parse_error(text):
    with pytest.raises(InvalidRequestError) as exception_info:
        parse_text(text)
    return str(exception_info.value)


@pytest.mark.parametrize(
    "path", sorted((PROJECT_ROOT / "examples/goals").glob("*.md")), ids=lambda path: path.name
)
def test_examples_parse_identically_with_bom_and_any_line_ending(path):
    goal, data = read_goal(path), path.read_bytes()
    assert goal.settings["verify"] and goal.brief and (goal.tasks or goal.rubric or goal.metric)
    for variant in (
        b"\xef\xbb\xbf" + data,
        data.replace(b"\n", b"\r\n"),
        data.replace(b"\n", b"\r"),
        data.strip(),
    ):
        assert parse_goal(variant, path) == goal


def test_documented_example_parses():
    goal = parse_text(
        re.search(r"```markdown\n(.*?)```", (PROJECT_ROOT / "docs/goal-files.md").read_text(), re.S)[1]
    )
    assert (goal.title, goal.brief) == (
        "Add rate limiting",
        "The requirements, in prose. Every agent sees them.",
    )
    assert goal.settings == {"verify": "pytest -q"}
    bucket, middleware = goal.tasks
    assert (bucket.id, bucket.line, bucket.verify) == ("bucket", 7, "pytest -q tests/test_bucket.py")
    assert (middleware.after, middleware.allow, middleware.details) == (
        ("bucket",),
        ("tests/test_api.py",),
        "",
    )
    assert re.fullmatch("use-it-in-the-api-middleware-[0-9a-f]{6}", middleware.id)
    assert goal.rubric == (RubricItem("No new dependency"), RubricItem("`ruff check .`", "ruff check ."))


@pytest.mark.parametrize(
    "text",
    [
        "* [ ] a\n+ [x] b",
        "1. [ ] a\n2) [X] b",
        "-\t[ ]\ta\n-   [ ]\u00a0b  ",
        "> - [ ] a\n>\n> > - [ ] b",
        "- [ ] a\n> - [ ] b",
        "- group\n  - [ ] a\n- - [ ] b",
        "- [ ] a\n - [ ] b",
        "1. [ ] parent\n  - [ ] a\n  - [ ] b",
        "- [ ] parent\n\t- [ ] a\n\t- [ ] b",
        "Next:\n4. [ ] a\n5. [ ] b",
        "<details>\n<summary>More</summary>\n- [ ] a\n- [ ] b\n</details>",
        "- [ ] a\n- [ ] b\n- [ ] ",
        "- [ ] a\n  ---\n- [ ]\n  b",
        "---\n- [ ] a\n---\n- [ ] b",
        "- [ ] a <!-- note -->\n<!-- x --> - [ ] b",
        "- [ ] a\n```\n- [ ] no\n<!--\n```\n~~~\n- [ ] no\n~~~\n- [ ] b",
        "- [ ] a\n<!--\n- [ ] no\n\n```\n-->\n- [ ] b",
        "- [ ] a\n  <!--\n- [ ] no\n  -->\n- [ ] b",
        "    - [ ] no\n\n<pre>\n- [ ] no\n</pre>\n\n- [ ] a\n- [ ] b",
        "- [x]no\n- [] no\n- [2026-01-29] no\n- [x](url)\n- \\[ ] no\n- [ ] a\n- [ ] b\n\n[ ] no",
    ],
)
def test_only_visible_leaf_checkboxes_are_tasks(text):
    assert parse_titles(text) == ["a", "b"]


def test_title_details_and_context_keep_source_text():
    (task,) = parse_text(
        "# Goal\n## API\n- Server\n  - [x] Parent\n    Mind this.\n"
        "    - [ ] Fix `<!-- a -->` **now**\n      First.\n      - id: fix\n      - Fields:\n"
        "        - id: integer\n\n      ```make\n      all:\n      \tverify: no\n      ```\n"
    ).tasks
    assert (task.id, task.title, task.is_ticked, task.verify) == (
        "fix",
        "Fix `<!-- a -->` **now**",
        False,
        None,
    )
    assert task.details == "First.\n- Fields:\n  - id: integer\n\n```make\nall:\n\tverify: no\n```"
    assert task.context == ("API", "Server", "Parent\nMind this.")
    assert parse_text("> - [ ] a\n>   more\n>   > quote\nlazy").tasks[0].details == "more\n> quote\nlazy"


def test_no_break_spaces_are_parsed_as_spaces():
    goal = parse_text(
        "# T\n- [ ] a\n  - verify: x\n## Rubric\n- [ ] r".replace(" ", "\xa0").replace("[\xa0]", "[ ]")
    )
    assert [(task.title, task.verify) for task in goal.tasks] == [("a", "x")]
    assert (goal.title, goal.settings, goal.rubric) == ("T", {}, (RubricItem("r"),))


def test_brief_contains_only_prose():
    goal = parse_text(
        "---\ntags: [x]\n---\n# T\n\nOne <!-- a\nb -->\nVERIFY: x\nTwo\n\n<!-- c -->\n\n"
        "## Tasks\n- [ ] a\n  more\n\n"
        "## Rubric\n- r\n\n## Notes\n\n* `VERIFY` matters\n\n```\nSETUP: y\n\n\n```\n"
    )
    assert goal.brief == "One \nTwo\n\n## Notes\n\n* `VERIFY` matters\n\n```\nSETUP: y\n\n\n```"
    assert goal.settings == {"verify": "x"}


COMMAND = r"pytest tests/*_a_*.py -k '__b__ \* &amp; <!-- c --> d'"
LABEL_FORMATS = [
    "VERIFY: {}",
    "verify:{}  ",
    "**Verify:** {}",
    "**VERIFY**: `{}`",
    "**VERIFY: {}**",
    "__verify__ : {}",
    "`VERIFY: {}`",
    "`verify`: ``{}``",
    "**`VERIFY:`** {}",
    "- Verify: `{}` (slow)",
    "Verify:\n```sh\n{}\n```",
    "**VERIFY:**\n\n```\n{}\n```",
    "verify:\n- `{}`",
]


@pytest.mark.parametrize("label_format", LABEL_FORMATS)
def test_command_is_preserved_in_every_label_format(label_format):
    label = label_format.format(COMMAND)
    for text in (f"{label}\n\n- [ ] a", f"- [ ] a\n{label}", f"- [ ] a\n  - id: a\n{label}"):
        goal = parse_text(text)
        assert (goal.settings, goal.brief) == ({"verify": COMMAND}, "")
        assert (goal.tasks[0].verify, goal.tasks[0].details) == (None, "")
    for checkbox, indent in (("- [ ] a", "  "), ("1. [ ] a", "  "), ("- [ ] a", "\t"), ("> - [ ] a", ">   ")):
        goal = parse_text(checkbox + "".join(f"\n{indent}{line}" for line in label.split("\n")))
        assert (goal.settings, goal.tasks[0].verify, goal.tasks[0].details) == ({}, COMMAND, "")


@pytest.mark.parametrize(
    ("text", "command"),
    [
        ("Setup: npm install", "npm install"),
        ("Setup: pip install -e .", "pip install -e ."),
        ("setup: go build ./...", "go build ./..."),
        ("setup: echo the end > log", "echo the end > log"),
        ("setup: ls -d `which sh` *", "ls -d `which sh` *"),
        ("SETUP: make the world", "make the world"),
        ("SETUP: make <!-- slow -->", "make"),
        ("SETUP: make \\\n  all", "make \\\nall"),
        ("SETUP: make\n---", "make"),
        ("Prose\nSETUP: make\n---", "make"),
        ("## SETUP: make", "make"),
        ("Setup: first read the docs", None),
        ("Setup: Install dependencies", None),
        ("Setup: Check that count = 3", None),
        ("Setup: the disk has > 3 GB", None),
        ("Setup: Rscript tests -e x", "Rscript tests -e x"),
        ("Setup: see the `docs` folder", None),
        ("Setup:\n1. Read\n2. Think", None),
        ("Setup:\n```python\nx = 1\n```", None),
        ("## Setup: skeleton\nText", None),
    ],
)
def test_setup_label_distinguishes_command_from_prose(text, command):
    goal = parse_text(text)
    assert goal.settings.get("setup") == command
    assert command or goal.brief == text


def test_setting_applies_to_checkbox_by_indentation():
    child, parent = parse_text("- [ ] p\n  - [ ] c\n    verify: one\n  verify: two").tasks
    assert (child.verify, parent.verify) == ("one", "two")
    goal = parse_text("- [ ] a\n<!--    - verify: old -->\n    - verify: new\nid: a\nSETUP: x\nProse")
    assert (goal.tasks[0].id, goal.tasks[0].verify, goal.brief) == ("a", "new", "Prose")


@pytest.mark.parametrize(
    ("value", "names"),
    [
        ("a.py, b.py c/*", ("a.py", "b.py", "c/*")),
        ("**/__init__.py, src/**", ("**/__init__.py", "src/**")),
        ("docs/my notes.md", ("docs/my notes.md",)),
        ('`a, b` (new), "c d.py" e.py', ("a, b", "c d.py", "e.py")),
        ("*.{js,ts}, t.py::test_a[1, 2]", ("*.{js,ts}", "t.py::test_a[1, 2]")),
        ("a.py,\n  b.py", ("a.py", "b.py")),
        ("\n  - a.py\n  - `b.py`", ("a.py", "b.py")),
    ],
)
def test_list_values_are_split_into_names(value, names):
    goal = parse_text(f"Known failing: {value}\n\n- [ ] a\n  allow: {value}\n- [ ] b\n  files: {value}")
    assert goal.known_failing == goal.tasks[0].allow == goal.tasks[1].files == names


def test_front_matter_sets_title_and_settings():
    goal = parse_text(
        "---\nTitle: 2026\nauthor: me\nVerify: true\nsetup:\nWorkers: 3\nknown-failing: [a b]\n---\n"
        "VERIFY: true"
    )
    assert (goal.title, goal.known_failing) == ("2026", ("a b",))
    assert goal.settings == {"verify": "true", "workers": 3}


def test_rubric_items_and_commands_are_parsed():
    goal = parse_text(
        "## **Rubric:**\n- [ ] Reads\n  well\n  - and short\n- [x] run: make *_a\n- `a` and `b`\n"
        "### More\n1. `lint`\n\nIs fast.\nVERIFY: v\n## Rubric editor\n- [ ] task"
    )
    assert [(item.text, item.command) for item in goal.rubric] == [
        ("Reads well\n  - and short", None),
        ("run: make *_a", "make *_a"),
        ("`a` and `b`", None),
        ("`lint`", "lint"),
        ("Is fast.", None),
    ]
    assert ([task.title for task in goal.tasks], goal.settings) == (["task"], {"verify": "v"})


def test_children_inherit_settings_and_parent_reference_expands_to_children():
    tasks = parse_text(
        "- [ ] One, two\n  id: 1.2\n"
        "- [ ] p\n  - ID: `P`\n  - after: One, two\n  - allow: x/\n  - [ ] a\n    id: a\n    allow: y/\n"
        "  - [x] q\n    id: q\n    verify: check\n    - [ ] b\n      id: b\n"
        "- [ ] z\n  id: z\n  after: P 1.2\n- [ ] y\n  id: y\n  after: [q, z]\n- [ ] x\n  id: x\n  after: none"
    ).tasks
    assert [(task.id, task.after, task.allow, task.is_graded_first) for task in tasks] == [
        ("1.2", (), (), False),
        ("a", ("1.2",), ("x/", "y/"), False),
        ("b", ("1.2",), ("x/",), False),
        ("q", ("b",), ("x/",), True),
        ("z", ("a", "b", "q", "1.2"), (), False),
        ("y", ("q", "z"), (), False),
        ("x", (), (), False),
    ]
    assert not any(task.is_ticked for task in tasks)


SECTIONS = [
    "## A\n- [ ] Test\n",
    "## B\n- [ ] Test\n",
    "## B\n- [ ] Test\n  more\n",
    "## B\n- [ ] Test\n  verify: x\n",
    "## B\n- [ ] Test it\n",
    "## C\n- [ ] 日本語\n",
]


@given(st.permutations(SECTIONS))
def test_ids_survive_reordering_and_edits_elsewhere(sections):
    edited = "# New title\n- [ ] new\n" + "".join(sections).replace("[ ] Test\n", "[x] Test\n  allow: a.py\n")
    ids_by_section = dict(
        zip(SECTIONS, (task.id for task in parse_text("".join(SECTIONS)).tasks), strict=True)
    )
    assert [task.id for task in parse_text(edited).tasks[1:]] == [
        ids_by_section[section] for section in sections
    ]


def test_ids_are_unique_despite_title_and_hash_collisions():
    text = "- [ ] same\n" * 3 + "".join(f"- [ ] {'long ' * 8}{index}\n" for index in range(9997))
    assert len({task.id for task in parse_text(text).tasks}) == 10_000


@pytest.mark.parametrize(
    ("text", "line", "expected_text"),
    [
        ("- [ ] a\n  id: bucket\n- [ ] b\n  after: bukcet", 4, "Did you mean 'bucket'"),
        ("- [ ] a\n- [ ] a\n- [ ] b\n  after: a", 4, "lines 1 and 2"),
        ("- [ ] a\n  after: b\n- [ ] b\n  after: a", 2, "cycle"),
        ("- [ ] a\n  after: a", 2, "cycle"),
        ("- [ ] p\n  - [ ] c\n    after: p", 3, "cycle"),
        ("- [ ] p\n  after: c\n  - [ ] c", 2, "cycle"),
        ("- [ ] a\n  id: x\n- [ ] b\n  id: x", 4, "already used on line 2"),
        ("- [ ] a\n  id: x y", 2, "space"),
        ("- [ ] a\n  verify: x\n  verify: y", 3, "&&"),
        ("VERIFY: a\n\nverify: b", 3, "line 1"),
        ("---\nverify: a\n---\nVERIFY: b", 4, "line 2"),
        ("---\nverify: a\nverify: b\n---", 3, "line 2"),
        ("---\nworkers: 2\nverify: `a`\n---", 3, "YAML"),
        ("---\nknown-failing: {a: b}\n---", 2, "test names"),
        ("---\nNote: x\n- [ ] a\n---\n- [ ] b", 3, "inside the front matter"),
        ("VERIFY:\n\n- [ ] a", 1, "no command"),
        ("Verify: run `pytest`", 1, "backticks"),
        ("VERIFY: `a` && `b`", 1, "backticks"),
        ("- [ ] a\n<!--\n- [ ] b", 2, "never closed"),
        ("- [ ] a <!--\n- [ ] b\n-->", 1, "line of its own"),
        ("- [ ] a\n```\n- [ ] b", 2, "never closed"),
        ("- [ ] a\n        - [ ] b", 2, "looks like a checkbox"),
        ("- [ ] a\n- [\u00a0] b", 2, "looks like a checkbox"),
        ("- [ ]\n  - id: a", 1, "no title"),
        ("- [ ] a\n- [ ] café".encode("cp1252"), 2, "UTF-8"),
        ("- [ ] a".encode("utf-16"), 1, "UTF-8"),
        ("- [ ] a".encode("utf-16-le"), 1, "UTF-8"),
    ],
)
def test_parse_error_names_line_and_cause(text, line, expected_text):
    message = get_parse_error(text)
    assert message.startswith(f"goal.md:{line}: ")
    assert expected_text in message


def test_oversized_or_unreadable_goal_is_rejected(tmp_path):
    assert "5 MB" in get_parse_error(b"x" * (5 * 1024 * 1024 + 1))
    assert "200,000 lines" in get_parse_error("x\n" * 200_001)
    assert "goal.md:10001: the goal has more than 10,000 tasks" in get_parse_error("- [ ] a\n" * 10_001)
    assert "10,000 tasks" in get_parse_error("- [ ] a\n" * 150_000)
    nested = [f"{'  ' * depth}- [ ] {depth}\n" for depth in range(51)]
    assert parse_titles("".join(nested[:50])) == ["49"]
    assert "goal.md:51: lists are nested" in get_parse_error("".join(nested))
    with pytest.raises(InvalidRequestError, match="cannot read"):
        read_goal(tmp_path)


def test_long_dependency_chain_does_not_exceed_recursion_limit():
    chain = "".join(f"- [ ] t{index}\n  after: t{index + 1}\n" for index in range(5000)) + "- [ ] t5000\n"
    tasks = parse_text(chain).tasks
    assert tasks[0].after == (tasks[1].id,)
    assert "and 4,991 more" in get_parse_error(chain + "  after: t0")
