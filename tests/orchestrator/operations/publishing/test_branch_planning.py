from hypothesis import given
from hypothesis import strategies as st

from loomwork.orchestrator.landing.commits import Landing
from loomwork.orchestrator.operations.publishing.commits import HistoryEntry
from loomwork.orchestrator.operations.publishing.planning import (
    EntrySelector,
    assign_remote_entries,
    find_modified_keys,
    get_stack_branch,
    group_by_stack_branch,
)
from loomwork.workers.git.models import Revision


def create_entry(name, *, is_landing=True, tree=None, verified_tree=None, parent_tree="parent"):
    tree = tree or f"tree-{name}"
    return HistoryEntry(
        Revision(tree, f"{name}-{tree}"),
        ("parent",),
        "author 1",
        f"{name}\n\nLoomwork-Goal: goal\nLoomwork-Verified-Tree: {verified_tree or tree}\n",
        Landing(name, 1, ()) if is_landing else None,
        Revision(parent_tree, "parent"),
    )


@given(st.lists(st.sampled_from(["kept", "foreign", "obsolete"]), max_size=8), st.integers(0, 3))
def test_selection_drops_only_obsolete_commits_and_is_idempotent(kinds, new_count):
    remote = [
        create_entry(f"{kind}{index}", is_landing=kind != "foreign") for index, kind in enumerate(kinds)
    ]
    new_entries = [create_entry(f"new{index}") for index in range(new_count)]
    local = [entry for entry in remote if entry.subject.startswith("kept")] + new_entries
    obsolete_keys = {entry.commit_key for entry in remote if entry.subject.startswith("obsolete")}
    selector = EntrySelector(obsolete_keys, set(), {})

    selected = selector.select_entries(local, remote)

    retained = [entry for entry in remote if entry.commit_key not in obsolete_keys]
    assert [entry for entry in selected if entry not in new_entries] == retained
    assert [entry for entry in selected if entry in new_entries] == new_entries
    assert obsolete_keys or selected == remote + new_entries
    assert selector.select_entries(local, selected) == selected


def test_local_amendment_replaces_remote_commit_unless_someone_amended_that_too():
    published, amended_locally = create_entry("task"), create_entry("task", tree="mine")
    amended_remotely = create_entry("task", tree="theirs", verified_tree=published.revision.tree)
    restacked = create_entry("task", tree="restacked")

    def select_entry(local, remote):
        published_ids = {published.commit_key: published.abbreviated_id}
        [entry] = EntrySelector(set(), find_modified_keys([remote]), published_ids).select_entries(
            [local], [remote]
        )
        return entry

    assert select_entry(amended_locally, published) is amended_locally
    assert select_entry(published, restacked) is restacked
    assert select_entry(published, amended_remotely) is amended_remotely
    assert select_entry(amended_locally, amended_remotely) is amended_remotely


def test_foreign_commit_belongs_to_lowest_branch_of_stack():
    first, foreign, second = (
        create_entry("first"),
        create_entry("fix", is_landing=False),
        create_entry("second"),
    )
    remote = {"top": [first, foreign, second], "bottom": [first, foreign]}
    assert assign_remote_entries(remote, {"top": [second]}) == {"top": [second], "bottom": [first, foreign]}


def test_empty_and_user_commits_get_no_pull_request_of_their_own():
    manual = create_entry("manual", tree="parent")
    first, user, second = (
        create_entry("first"),
        create_entry("user", is_landing=False),
        create_entry("second"),
    )
    assert group_by_stack_branch("result", [manual, first, user, second]) == {
        "result--first": [manual, first, user],
        "result--second": [second],
    }


def test_tasks_with_the_same_slug_get_different_branches():
    assert len({get_stack_branch("result", task_id) for task_id in ("a-b", "a.b", "A-B", "é", "è")}) == 5
