import subprocess
from textwrap import dedent

import pytest

from loomwork.graders.inspection.inspector import inspect_changes
from loomwork.workers.git.client import Git
from loomwork.workers.git.models import TreeEntry
from loomwork.workers.git.repository import Repository


@pytest.fixture(scope="session")
def inspect_files(tmp_path_factory):
    """Return a function that inspects the change from one set of files to another. None deletes a file."""
    root = tmp_path_factory.mktemp("inspection")
    subprocess.run(["git", "init", "-q", root], check=True)
    repository = Repository(root, root / ".git", Git(root))
    empty_tree = repository.git.read_output("mktree", stdin=b"")

    def write_tree(base_tree, files):
        entries = {
            path: None if text is None else TreeEntry("100644", repository.write_blob(dedent(text).encode()))
            for path, text in files.items()
        }
        return repository.update_tree(base_tree, entries)

    def inspect_change(parent_files, changed_files):
        parent_tree = write_tree(empty_tree, parent_files)
        tree = write_tree(parent_tree, changed_files)
        return inspect_changes(repository, tree, repository.list_changes(parent_tree, tree))

    return inspect_change
