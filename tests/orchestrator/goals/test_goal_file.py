import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loomwork.orchestrator.goals import checkbox_file as checkbox_file_module
from loomwork.orchestrator.goals.goal_file import GoalFile
from loomwork.orchestrator.goals.reader import read_goal
from loomwork.workers.base.errors import InvalidRequestError


@pytest.fixture
def path(tmp_path):
    return tmp_path / "goal.md"


def create_goal_file(path, text):
    path.write_text(text)
    goal_file = GoalFile(path)
    return goal_file, [task.id for task in goal_file.goal.tasks]


def test_sync_preserves_inode_mode_and_symlink(path):
    target_path = path.with_name("real.md")
    target_path.write_text("- [X] a\n- [ ] ab\n- [x] abc\n")
    target_path.chmod(0o640)
    path.symlink_to(target_path)
    original_stat, goal_file = target_path.stat(), GoalFile(path)
    assert goal_file.sync_checkboxes({task.id for task in goal_file.goal.tasks[:2]}) == set()
    assert target_path.read_text() == "- [X] a\n- [x] ab\n- [ ] abc\n"
    assert path.is_symlink()
    assert (target_path.stat().st_ino, target_path.stat().st_mode) == (
        original_stat.st_ino,
        original_stat.st_mode,
    )


def test_parent_is_ticked_only_if_all_current_children_are(path):
    text = "- [{}] p\n  - [{}] q\n    - [{}] a\n  - [{}] b\n"
    goal_file, (a, b) = create_goal_file(path, text.format(*"x   "))
    goal_file.sync_checkboxes({a})
    assert path.read_text() == text.format(*" xx ")
    goal_file.sync_checkboxes({a, b})
    assert path.read_text() == text.format(*"xxxx")
    path.write_text(path.read_text() + "  - [ ] new\n- [x] manual\n")
    goal_file.sync_checkboxes({a, b})
    assert path.read_text() == text.format(*" xxx") + "  - [ ] new\n- [x] manual\n"


def test_open_parent_of_already_ticked_children_stays_open(path):
    text = "- [ ] Add the endpoint\n  - [x] Read the spec\n- [{}] other\n"
    goal_file, ids = create_goal_file(path, text.format(" "))
    assert goal_file.sync_checkboxes(set(ids)) == set() and path.read_text() == text.format("x")
    assert [item.text for item in goal_file.goal.ignored_items if item.is_left_undone] == ["Add the endpoint"]


def test_parent_with_verify_is_ticked_by_its_own_id(path):
    text = "- [{}] p\n  verify: x\n  - [x] a\n"
    goal_file, (a, parent) = create_goal_file(path, text.format("x"))
    goal_file.sync_checkboxes({a})
    assert path.read_text() == text.format(" ")
    goal_file.sync_checkboxes({a, parent})
    assert path.read_text() == text.format("x")


# `!` stands for the checkbox of the only done task, and `_` for any other checkbox.
@pytest.mark.parametrize(
    ("original_template", "edited_template"),
    [
        ("! a\n_ b", "é\n\n_ b\n_ new\n! a"),
        ("! a\n_ b", "---\nverify: `\n---\n! a\n  after: typo\n  id: x y\n_ b\n  after: b\n```"),
        ("! a\n  id: a", "_ a\n_ reworded\n  id: a"),
        ("! a\n  id: a", "_ a\n! a\n  id: a"),
        ("! a\n  id: a", "_ a\n  id: a\n  verify: new"),
        ("! a\n  one two", "! a\n  one\n  two"),
        ("! a\n  id: a", "! a\n  id: a\n_ pasted\n  id: a"),
        ("! a\n  id: a", "_ a\n  id: other"),
        ("! a", "_ reworded"),
        ("! a", "```\n_ a\n```"),
        ("# A\n## B\n! a", "# A\n## C\n! a"),
        ("! a\n  old", "_ a\n  new"),
        ("## A\n! t\n## B\n_ t", "## B\n_ t\n## A\n! t"),
        ("## A\n! t\n## B\n_ t", "## B\n_ t"),
        ("## A\n_ t\n## B\n! t", "## B\n! t"),
        ("## A\n! t\n## B\n_ t", "## B\n_ t\n## C\n_ t"),
        ("## A\n! t", "## B\n_ t\n## A\n! t"),
        ("## A\n! t\n  one", "## B\n_ t\n  two"),
        ("! t\n  one\n_ t\n  two", "_ t\n  two\n! t\n  one"),
        ("! t\n  one\n_ t\n  two", "_ t\n  two\n_ t\n  three"),
        ("! t\n  verify: one\n_ t\n  verify: two", "_ t\n  verify: two\n! t\n  verify: one"),
        ("! t\n_ t", "_ t"),
        ("_ t\n! t", "_ new\n_ t\n! t"),
        ("! t\n_ a\n_ t", "_ a\n_ t"),
        ("_ t\n_ a\n! t", "_ a\n! t"),
        ("_ a\n! t", "_ t\n_ a\n! t"),
        ("! t", "! t\n_ t"),
    ],
)
def test_only_matching_checkbox_is_ticked_after_edit(path, original_template, edited_template):
    def render_markdown(template, mark=" "):
        return template.replace("_", "- [ ]").replace("!", f"- [{mark}]")

    goal_file, ids = create_goal_file(path, render_markdown(original_template))
    done_ids = {ids[original_template.partition("!")[0].count("_")]}
    path.write_text(render_markdown(edited_template))
    assert goal_file.sync_checkboxes(done_ids) == (set() if "!" in edited_template else done_ids)
    assert path.read_text() == render_markdown(edited_template, "x")


def test_added_checkbox_does_not_match_deleted_one_with_same_title(path):
    goal_file, (task,) = create_goal_file(path, "## A\n- [ ] t\n")
    path.write_text("## A\n- [ ] t\n## B\n- [ ] t\n")
    goal_file.sync_checkboxes(set())
    path.write_text("## B\n- [ ] t\n")
    assert goal_file.sync_checkboxes({task}) == {task}
    assert path.read_text() == "## B\n- [ ] t\n"


@pytest.mark.parametrize(
    "corrupt_file", [Path.unlink, lambda path: path.write_bytes(b"\xff"), lambda path: path.write_text("")]
)
def test_ticks_are_rewritten_after_file_is_restored(path, corrupt_file):
    goal_file, (task,) = create_goal_file(path, "- [ ] a\n")
    goal_file.sync_checkboxes({task})
    corrupt_file(path)
    assert goal_file.sync_checkboxes({task}) == {task}
    path.write_text("- [ ] a\n")
    assert goal_file.sync_checkboxes({task}) == set()
    assert path.read_text() == "- [x] a\n"


@pytest.mark.parametrize("is_saved_by_rename", [False, True])
@pytest.mark.parametrize(
    ("module", "function_name"), [(checkbox_file_module, "read_goal_bytes"), (os, "pread"), (os, "pwrite")]
)
def test_concurrent_save_loses_neither_edit_nor_ticks(
    path, monkeypatch, module, function_name, is_saved_by_rename
):
    goal_file, (a, b, _) = create_goal_file(path, "- [ ] a\n- [ ] b\n- [ ] c\n")
    original_function = getattr(module, function_name)

    def call_then_save_file(*args):
        monkeypatch.undo()
        result = original_function(*args)
        target = path.with_name("swap") if is_saved_by_rename else path
        target.write_text("- [ ] c\n- [ ] a\n- [ ] b\n")
        target.replace(path)
        return result

    monkeypatch.setattr(module, function_name, call_then_save_file)
    assert goal_file.sync_checkboxes({a, b}) == set()
    assert path.read_text() == "- [ ] c\n- [x] a\n- [x] b\n"


def test_sync_does_not_reparse_after_its_own_write(path, monkeypatch):
    goal_file, (a, b) = create_goal_file(path, "- [ ] a\n- [ ] b\n")
    monkeypatch.delattr(checkbox_file_module, "find_checkboxes")
    assert goal_file.sync_checkboxes({a}) == goal_file.sync_checkboxes({a, b}) == set()
    assert path.read_text() == "- [x] a\n- [x] b\n"


MARGINS = st.sampled_from(["", "", "", " ", "\xa0", "  ", "    ", "\t", "> ", ">", "- ", "<!-- a\xa0é --> "])
LINES = st.sampled_from(
    [
        "- [ ] a",
        "- [x] é日本",
        "* [X] a [ ] b",
        "3. [ ] \u2028c\x0c",
        "-\t[ ] d <!-- é -->",
        "- [ ]",
        "-",
        "",
        "",
        "text",
        "## H",
        "## Rubric",
        "```",
        "<!--",
        "-->",
        "---",
        "verify: x",
        "- files:",
        "run:",
    ]
)


@settings(max_examples=500)
@given(
    st.lists(st.tuples(MARGINS, LINES, st.sampled_from(["\n", "\r\n", "\r"])), max_size=12),
    st.sampled_from(["", "\ufeff"]),
    st.randoms(use_true_random=False),
)
def test_sync_changes_only_checkbox_marks(lines, bom, random):
    original_bytes = (bom + "".join(map("".join, lines))).encode()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "goal.md")
        path.write_bytes(original_bytes)
        try:
            goal_file = GoalFile(path)
        except InvalidRequestError:
            return
        done_ids = {
            task.id for task in goal_file.goal.tasks if not task.is_graded_first and random.random() < 0.5
        }
        assert goal_file.sync_checkboxes(done_ids) == set()
        synced_bytes, goal = path.read_bytes(), read_goal(path)
    for offset, (old, new) in enumerate(zip(original_bytes, synced_bytes, strict=True)):
        if old != new:
            assert {
                original_bytes[offset - 1 : offset + 2].lower(),
                synced_bytes[offset - 1 : offset + 2],
            } == {
                b"[ ]",
                b"[x]",
            }
    assert {task.id for task in goal.tasks if task.is_ticked} == done_ids
    assert [(task.id, task.details) for task in goal.tasks] == [
        (task.id, task.details) for task in goal_file.goal.tasks
    ]
    assert (goal.brief, goal.rubric) == (goal_file.goal.brief, goal_file.goal.rubric)
