import os
from functools import partial

import pytest

from tests.support.paths import PROJECT_ROOT

TOOLS_DIRECTORY = PROJECT_ROOT / ".tools" / "javascript"


@pytest.fixture
def verify_with(run_verify_command, require_program, tmp_path):
    """Return a factory that binds `run_verify_command` to a .ci/tools-javascript runner, such as jest-30."""

    def create_verify(runner):
        require_program("node")
        require_program(str(TOOLS_DIRECTORY / "package-managers/node_modules/.bin/pnpm"))
        directories = [TOOLS_DIRECTORY / "package-managers/node_modules/.bin"]
        name = runner.split("-")[0]
        if runner != "node-26":  # the default Node
            bin_directory = TOOLS_DIRECTORY / runner / ("bin" if name == "node" else "node_modules/.bin")
            require_program(str(bin_directory / name))
            directories.insert(0, bin_directory)
        if name not in ("node", "bun"):
            # Links to each package, so that caches in node_modules stay private to the test.
            (tmp_path / "node_modules").mkdir()
            for package in (TOOLS_DIRECTORY / runner / "node_modules").iterdir():
                (tmp_path / "node_modules" / package.name).symlink_to(package)
        return partial(
            run_verify_command,
            PATH=":".join([*map(str, directories), os.environ["PATH"]]),
            NO_COLOR="1",
            DO_NOT_TRACK="1",
            npm_config_update_notifier="false",
            npm_config_offline="true",
            pnpm_config_update_notifier="false",
            pnpm_config_verify_deps_before_run="false",
        )

    return create_verify
