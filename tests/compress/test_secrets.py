"""The recall store contains no secret, and recall stays exact."""

import gzip
import json
import subprocess

import pytest

from loomwork.compress import RecallStore, compress, recall
from loomwork.compress.adapters.request_rewriter import RequestRewriter
from loomwork.compress.adapters.tool_output import ToolOutputCompressor
from loomwork.compress.text.lines import BLOCK_BYTES
from tests.support.harness import WRITE_FILE_SCRIPT, build_checklist

SECRET_TOKEN = "correct-horse-7-battery"
SECRET_VARIABLES = {"DEPLOY_TOKEN": SECRET_TOKEN, "POSTGRES_PASSWORD": "postgres", "DB_PASSWORD": "swordfish"}
PASSED_LINES = "".join(f"tests/test_a.py::test_{index} PASSED\n" for index in range(200))


@pytest.fixture(autouse=True)
def set_secret_variables(harness, monkeypatch):
    harness.environment |= SECRET_VARIABLES
    for name, value in (SECRET_VARIABLES | {"LOOMWORK_HOME": str(harness.state_directory)}).items():
        monkeypatch.setenv(name, value)


def read_store(harness):
    return b"".join(
        gzip.decompress(path.read_bytes()) for path in harness.state_directory.glob("recall/*.gz")
    )


@pytest.mark.parametrize(
    "secret",
    [
        SECRET_TOKEN,
        "login app swordfish",
        "PGPASSWORD=postgres",
        "ghp_" + "a1B2" * 9,
        "mysql://app:hunter22@db/app",
        "-----BEGIN PRIVATE KEY-----\n" + "QUJD" * 16 + "\n-----END PRIVATE KEY-----",
    ],
)
def test_output_with_secret_passes_through_cli(harness, secret):
    original = f"{PASSED_LINES}{secret}\n{PASSED_LINES}".encode()
    output = subprocess.check_output(["loomwork", "compress"], input=original, env=harness.environment)
    assert output == original and read_store(harness) == b""


@pytest.mark.parametrize("line", [SECRET_TOKEN, "no secret"])
def test_hooks_and_proxy_store_only_output_without_secret(harness, line):
    output, has_secret = f"{PASSED_LINES}{line}\n{PASSED_LINES}", line == SECRET_TOKEN
    tool_use = {"type": "tool_use", "id": "1", "name": "Bash", "input": {"command": "pytest -v"}}
    tool_result = {"type": "tool_result", "tool_use_id": "1", "content": output}
    messages = [{"role": "assistant", "content": [tool_use]}, {"role": "user", "content": [tool_result]}]
    body = json.dumps({"messages": messages}).encode()
    assert (RequestRewriter()(body) == body) == has_secret
    assert (ToolOutputCompressor("claude")(output, "pytest -v") is None) == has_secret
    assert read_store(harness) == (b"" if has_secret else output.encode())


def test_secret_across_block_boundary_is_detected(tmp_path):
    result = compress(
        b"x" * (BLOCK_BYTES - 9) + SECRET_TOKEN.encode() + b"\n" * 9, store=RecallStore(tmp_path / "store")
    )
    assert result.handle is None and "secret" in result.reason


def test_public_word_does_not_disable_compression():
    original = PASSED_LINES.replace("test_a", "test_postgres").encode()
    assert recall(compress(original).handle) == original


def test_verify_output_is_stored_redacted(harness):
    verify = harness.create_script("test -f a.txt || exit 0; yes ok | head -9000; echo $DEPLOY_TOKEN; false")
    harness.create_project(build_checklist("a", verify=verify))
    harness.run_fan(WRITE_FILE_SCRIPT, "--attempts", "1").assert_exit_code(1)
    assert b"[secret]" in read_store(harness) and SECRET_TOKEN.encode() not in read_store(harness)
