from dataclasses import replace

from loomwork.orchestrator.journal.events import WaitKind
from loomwork.orchestrator.operations.inbox import format_approval_diff
from loomwork.orchestrator.run.inbox_items import InboxItem
from loomwork.workers.git.repository import Repository


def test_approval_diff_redacts_secrets_and_escapes_invisible_characters(harness, monkeypatch):
    secret = "d8f3b1c97a4e40f2b6c5"
    monkeypatch.setenv("SHOP_API_KEY", secret)
    parent = harness.commit_files({"test_a.py": "pass\n"})
    snapshot = harness.commit_files({"test_a.py": f"login('{secret}')  # \N{RIGHT-TO-LEFT OVERRIDE}admin\n"})
    item = InboxItem("goal.md", "a", WaitKind.APPROVAL, "A task", "", "")
    diff = format_approval_diff(
        Repository.from_directory(harness.root), replace(item, snapshot=snapshot, parent=parent)
    )
    assert "<U+202E>admin" in diff and secret not in diff
