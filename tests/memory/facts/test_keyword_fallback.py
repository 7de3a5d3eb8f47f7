"""`doctor` and `memory recall` report every cause of keyword-only search."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.mcp_client import connect_mcp_client

pytestmark = pytest.mark.skipif(
    sys.version_info >= (3, 15), reason="onnxruntime has no build for this Python"
)


def run_loomwork(harness, *arguments):
    command = [Path(sys.executable).with_name("loomwork"), *arguments]
    # Restrict PATH, because `doctor` starts every agent that it finds.
    environment = harness.environment | {"PATH": str(Path(shutil.which("git")).parent)}
    return subprocess.run(
        command, cwd=harness.root, env=environment, stdout=subprocess.PIPE, text=True
    ).stdout


def get_doctor_check(harness):
    checks = json.loads(run_loomwork(harness, "doctor", "--json"))["checks"]
    return next(check for check in checks if check["name"] == "memory search")


@pytest.mark.parametrize(
    ("cause", "expected_reason", "expected_step"),
    [
        ("offline", "LOOMWORK_OFFLINE", "LOOMWORK_MODEL_DIR"),
        ("not downloaded", "not been downloaded", "memory reindex"),
        ("not installed", "onnxruntime is not installed", "--python 3.14"),
        ("import error", "no libstdc++", "--python 3.14"),
    ],
)
def test_every_interface_reports_cause_and_next_step(harness, cause, expected_reason, expected_step):
    harness.commit_files({"a": ""})
    harness.run_cli("memory", "save", "Logs rotate nightly.").assert_exit_code(0)
    harness.environment["PYTHONPATH"] = str(harness.artifact_directory)
    if cause == "not downloaded":
        harness.environment |= {"LOOMWORK_OFFLINE": "0", "HF_HUB_OFFLINE": "1"}
    elif cause == "not installed":
        (harness.artifact_directory / "sitecustomize.py").write_text(
            "import sys; sys.modules['onnxruntime'] = None"
        )
    elif cause == "import error":
        (harness.artifact_directory / "onnxruntime.py").write_text("raise ImportError('no libstdc++')")
        (harness.artifact_directory / "model_quantized.onnx").touch()
        harness.environment["LOOMWORK_MODEL_DIR"] = str(harness.artifact_directory)
    with connect_mcp_client(harness) as client:
        result = client.call_tool("memory_recall", query="logs")
    reason, next_step = result["keywords_only"]["reason"], result["keywords_only"]["next_step"]
    assert expected_reason in reason and expected_step in next_step and len(result["results"]) == 1
    assert json.loads(run_loomwork(harness, "memory", "recall", "logs", "--json")) == result
    notice = f"Search is by keywords only: {reason}."
    assert run_loomwork(harness, "memory", "recall", "zebra") == f"Nothing found.\n{notice} {next_step}\n"
    assert get_doctor_check(harness) == {
        "name": "memory search",
        "ok": True,
        "detail": notice,
        "fix": next_step,
    }


def test_recall_reports_missing_model_only_if_there_are_facts(fact_operations):
    assert str(fact_operations.recall("port")) == "Nothing found."
    fact_operations.save_fact("Logs rotate nightly.")
    assert fact_operations.recall("port").keyword_fallback


def test_doctor_reports_corrupt_model_as_problem(harness):
    (harness.artifact_directory / "model_quantized.onnx").write_text("corrupt")
    harness.environment["LOOMWORK_MODEL_DIR"] = str(harness.artifact_directory)
    check = get_doctor_check(harness)
    assert not check["ok"] and "Delete model_quantized.onnx" in check["fix"]


def test_notice_ends_when_every_fact_is_embedded(harness, fact_operations, monkeypatch, model_directory):
    for index in range(70):
        fact_operations.save_fact(f"Service{index} listens on port {8000 + index}.")
    monkeypatch.setenv("LOOMWORK_MODEL_DIR", str(model_directory))
    assert fact_operations.recall("port").keyword_fallback.reason == "6 of the facts have no embedding yet"
    assert fact_operations.recall("port").keyword_fallback is None
    harness.environment["LOOMWORK_MODEL_DIR"] = str(model_directory)
    assert get_doctor_check(harness)["detail"] == "by keywords and embeddings"
