import os
import subprocess

import pytest

from loomwork.workers.pool.directory_contents import synchronize_directory

CONTENTS = {"config": "a\n", "absent": None, "refs": {}, "hooks": {"pre-push": "#!/bin/sh\n"}}


def describe_directory(directory):
    return {
        path.relative_to(directory): (
            path.lstat().st_mode,
            path.is_file() and (path.lstat().st_nlink, path.read_text()),
        )
        for path in directory.rglob("*")
    }


@pytest.mark.parametrize(
    "script",
    [
        "echo b > config",
        "touch absent refs/stash hooks/pre-commit",
        "chmod -x hooks/pre-push; chmod 0 config; chmod 500 hooks",
        "rm config; mkdir config; rmdir refs; touch refs",
        "rm config; mkfifo config",
        "ln -sf ../outside/config config",
        "ln -f ../outside/config config",
        "rm -r hooks; ln -s ../outside hooks",
        "cd ..; rm -r git; ln -s outside git",
    ],
)
def test_modified_directory_is_reset_and_no_link_is_followed(tmp_path, script):
    for name in ("git", "expected"):
        synchronize_directory(tmp_path / name, CONTENTS)
    synchronize_directory(tmp_path / "outside", {"config": "a\n"})
    outside_state = describe_directory(tmp_path / "outside")
    subprocess.run(["sh", "-ec", script], cwd=tmp_path / "git", check=True)
    synchronize_directory(tmp_path / "git", CONTENTS)
    assert describe_directory(tmp_path / "git") == describe_directory(tmp_path / "expected")
    assert describe_directory(tmp_path / "outside") == outside_state


def test_unchanged_and_preserved_files_are_not_rewritten(tmp_path):
    synchronize_directory(tmp_path, CONTENTS | {"modules": "a"})
    os.utime(tmp_path / "config", (1, 1))
    synchronize_directory(tmp_path, CONTENTS, preserved_names={"modules"})
    assert (tmp_path / "config").stat().st_mtime == 1
    assert set(os.listdir(tmp_path)) == {"config", "hooks", "modules", "refs"}
    assert os.access(tmp_path / "hooks/pre-push", os.X_OK)
