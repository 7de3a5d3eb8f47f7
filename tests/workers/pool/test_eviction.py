"""Eviction is confined to the user's own directories."""

import os

from loomwork.workers.pool.eviction import EvictionLimits, evict_worktrees


def test_worktree_root_of_another_user_is_not_evicted(tmp_path, monkeypatch):
    monkeypatch.delenv("LOOMWORK_HOME", raising=False)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr("loomwork.workers.pool.eviction.get_worktree_root", lambda: tmp_path / "shared")
    (slot := tmp_path / "shared/projects/a/pool/slot-1").mkdir(parents=True)
    with monkeypatch.context() as patch:
        patch.setattr(os, "getuid", lambda: slot.stat().st_uid + 1)
        evict_worktrees(EvictionLimits(0, -1))
    assert slot.exists()
    assert evict_worktrees(EvictionLimits(0, -1)).removed_count == 1
