import os
import shutil

import pytest
from hypothesis import settings

from tests.support.paths import PROJECT_ROOT

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def require_program():
    """Return a function that finds a program on PATH. A missing program skips the test, or fails it in CI."""

    def find_program(name):
        if path := shutil.which(name):
            return path
        if os.environ.get("CI"):
            pytest.fail(f"{name} is not installed; .ci/run must install it")
        pytest.skip(f"{name} is not installed")

    return find_program


@pytest.fixture
def model_directory():
    directory = PROJECT_ROOT / ".tools" / "model"
    if not (directory / "model_quantized.onnx").exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the embedding model is not in .tools/model")
    return directory


@pytest.fixture
def harness(tmp_path):
    from tests.support.harness import CliHarness

    cli_harness = CliHarness(tmp_path)
    yield cli_harness
    cli_harness.close()


def require_forge_tool(path):
    if not path.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{path} is missing; run .ci/tools-forge")


@pytest.fixture(scope="session")
def gitea_server():
    from tests.support.forges.gitea import GITEA_PROGRAM, start_gitea

    require_forge_tool(GITEA_PROGRAM)
    with start_gitea() as server:
        yield server


@pytest.fixture
def gitea_repository(gitea_server, tmp_path_factory):
    return gitea_server.create_repository(tmp_path_factory.mktemp("gitea"))


@pytest.fixture
def github_repository(tmp_path_factory):
    from tests.support.forges.github_description import DESCRIPTION_DIRECTORY
    from tests.support.forges.github_server import start_github

    require_forge_tool(DESCRIPTION_DIRECTORY)
    with start_github(tmp_path_factory.mktemp("github")) as server:
        yield server.repository


@pytest.fixture(params=["gitea", "github"])
def hosted_repository(request):
    """An empty `HostedRepository`, on each forge."""
    return request.getfixturevalue(f"{request.param}_repository")
