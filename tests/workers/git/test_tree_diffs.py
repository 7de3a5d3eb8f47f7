import random

import pytest

from loomwork.workers.git.models import TreeChange, TreeEntry
from loomwork.workers.git.repository import Repository
from loomwork.workers.pool.tree_layout import TreeLayout

PATHS = ("a", "a.txt", "a/b", "a/b/c", "a/package.json", "d/e", "package.json")
MODES = ("100644", "100755", "120000", "160000")


@pytest.fixture
def repository(harness):
    harness.commit_files({"README": "A project\n"})
    return Repository.from_directory(harness.root)


def create_random_trees(repository, tree_count):
    """Return the entries by tree id. A path is a file in some trees and a directory in others."""
    generator, head = random.Random(0), repository.resolve_head()
    blobs = [repository.write_blob(content) for content in (b"1", b"2")]
    entries_by_tree = {}
    for _ in range(tree_count):
        paths = generator.sample(PATHS, 4)
        entries = {
            path: TreeEntry(mode, head.commit if mode == "160000" else generator.choice(blobs))
            for path, mode in zip(paths, generator.choices(MODES, k=len(paths)), strict=True)
            if not any(path.startswith(f"{parent}/") for parent in paths)
        }
        entries_by_tree[repository.update_tree(head.tree, entries)] = entries
    return entries_by_tree


def test_changes_and_layouts_are_correct_in_both_directions(repository):
    entries_by_tree = create_random_trees(repository, 8)
    layouts = {tree: TreeLayout.from_tree(tree, repository.git) for tree in entries_by_tree}
    for before, old_entries in entries_by_tree.items():
        for after, new_entries in entries_by_tree.items():
            assert repository.list_changes(before, after) == [
                TreeChange(path, old_entries.get(path), new_entries.get(path))
                for path in sorted(PATHS)
                if old_entries.get(path) != new_entries.get(path)
            ]
            assert layouts[before].compute_for_tree(after, repository) == layouts[after]


def test_pair_of_trees_is_compared_by_one_git_process(harness, monkeypatch):
    commits = [harness.commit_files({name: ""}) for name in ("a", "b")]
    monkeypatch.setenv("GIT_TRACE", str(harness.artifact_directory / "trace"))
    repository = Repository.from_directory(harness.root)
    repository.list_changes(*commits)
    repository.list_changes(*reversed(commits), has_directories=True)
    assert harness.read_artifact("trace").count("git diff-tree") == 1


def test_diff_against_a_ref_follows_the_ref(harness, repository):
    base = repository.resolve_head().commit
    assert repository.list_changes(base, "HEAD") == []
    harness.commit_files({"new": ""})
    assert [change.path for change in repository.list_changes(base, "HEAD")] == ["new"]
