import pytest

from tests.support.gate import GateHarness


@pytest.fixture(scope="session")
def gate(tmp_path_factory):
    return GateHarness(tmp_path_factory.mktemp("gate"))
