import json
import random
from pathlib import Path

import pytest

from loomwork.graders.checks import Check
from loomwork.graders.results.events import FailureReader

TESTS = """
    import os, time, unittest
    class T(unittest.TestCase):
        def test_a(self): self.fail()
        def test_b(self):
            while not os.path.exists(os.environ["ARTIFACTS"] + "/test_app.T.test_a"): time.sleep(0.05)
"""


def test_failure_is_reported_while_the_command_runs(harness, grader):
    harness.commit_files({"test_app.py": TESTS})
    check = Check(grader.repository.resolve_head(), "python -m unittest")
    result = grader.run_check(
        check, lambda name: Path(harness.artifact_directory, name).touch(exist_ok=False)
    )
    assert result.report.outcomes == {"test_app.T.test_a": "failed", "test_app.T.test_b": "passed"}


@pytest.mark.parametrize("seed", range(10))
def test_each_failure_is_read_once_however_the_writes_are_split(tmp_path, seed):
    generator = random.Random(seed)
    names = [f'test "{index}"\n["failed", é' for index in range(20)]
    events = [(generator.choice(["passed", "failed", "failing", "load_error"]), None, name) for name in names]
    content = b"".join(json.dumps(event).encode() + b"\n" for event in events * 2)
    reader, failures = FailureReader(tmp_path, tmp_path), []
    with (tmp_path / "1.events").open("wb", buffering=0) as file:
        while content:
            content = content[file.write(content[: generator.randint(1, 90)]) :]
            failures += reader.read_new_failures()
    assert failures == [name for kind, _, name in events if kind != "passed"]
