import pytest

from loomwork.memory.code_graph import CodeGraph


@pytest.fixture
def graph(harness):
    return CodeGraph(harness.directory / "cache", harness.root)


@pytest.fixture
def resolve_imports(harness, graph):
    """Return a function that commits `files` and `empty_paths`, and lists the first file's local imports."""

    def commit_and_list_imports(files, *empty_paths):
        harness.commit_files(files | dict.fromkeys(empty_paths, ""))
        return set(graph.list_imports(next(iter(files))).files)

    return commit_and_list_imports
