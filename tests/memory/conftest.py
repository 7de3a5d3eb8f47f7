import pytest

from loomwork.memory.facts.service import open_project_memory
from loomwork.memory.project import Project


@pytest.fixture
def memory(harness, monkeypatch):
    """A `MemoryService` for the harness's repository, with keyword search only."""
    for name in ("LOOMWORK_HOME", "LOOMWORK_OFFLINE", "HOME"):
        monkeypatch.setenv(name, harness.environment[name])
    monkeypatch.delenv("LOOMWORK_MODEL_DIR", raising=False)
    harness.commit_files(
        {"cart.py": "LIMIT = 5\n\n\ndef total(items):\n    prices = list(items)\n    return sum(prices)\n"}
    )
    with open_project_memory(Project.containing(harness.root)) as memory:
        yield memory


@pytest.fixture
def fact_operations(memory):
    return memory.as_caller().facts


@pytest.fixture
def curation_operations(memory):
    return memory.as_caller().curation
