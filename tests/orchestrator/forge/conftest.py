import pytest

from loomwork.orchestrator.forge import github


@pytest.fixture(autouse=True)
def disable_write_interval(monkeypatch):
    monkeypatch.setattr(github, "WRITE_INTERVAL_SECONDS", 0)
