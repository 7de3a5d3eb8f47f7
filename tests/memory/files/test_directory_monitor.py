"""The monitor reports each completed change, or else that the changes are unknown."""

import errno
import mmap
import sys
from pathlib import Path

import pytest

from loomwork.memory.files import directory_monitor
from loomwork.memory.files.directory_monitor import DirectoryMonitor
from loomwork.memory.files.inotify import Inotify

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="inotify is specific to Linux")


@pytest.fixture
def root(tmp_path):
    for directory in ("source", "build"):
        (tmp_path / "parent/root" / directory).mkdir(parents=True)
    (tmp_path / "parent/root/source/a").write_text("a")
    return tmp_path / "parent/root"


def synchronize_monitor(monitor):
    """Act as a caller until `monitor` reports that nothing has changed. Return whether it does."""
    for _ in range(4):
        if monitor.read_changes() == set():
            return True
        monitor.update_watches({"build/"})
    return False


@pytest.fixture
def monitor(root):
    monitor = DirectoryMonitor(root)
    assert synchronize_monitor(monitor)
    return monitor


def test_reports_changed_files_outside_excluded_directories(root, monitor):
    (root / "build/output").touch()
    (root / "source/a").rename(root / "b")
    assert monitor.read_changes() == {"source/a", "b"}
    with (root / "b").open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        mapping[0] = 0
    assert monitor.read_changes() == {"b"}
    assert monitor.read_changes() == set()


def test_single_scan_creates_no_watch(root):
    (monitor := DirectoryMonitor(root)).update_watches()
    assert not monitor.is_active


def test_write_between_scan_and_watch_is_not_lost(root, monitor):
    (root / "new").mkdir()
    assert monitor.read_changes() is None
    (root / "new/a").touch()
    monitor.update_watches({"build/"})
    assert monitor.read_changes() is None


def test_follows_renamed_directory_and_replaced_ancestor(root, monitor):
    (root / "source").rename(root / "renamed")
    assert monitor.read_changes() is None and synchronize_monitor(monitor)
    (root / "renamed/a").touch()
    assert monitor.read_changes() == {"renamed/a"}
    root.parent.rename(root.parent.with_name("moved"))
    root.mkdir(parents=True)
    assert monitor.read_changes() is None and synchronize_monitor(monitor)
    (root / "b").touch()
    assert monitor.read_changes() == {"b"}


def test_recovers_from_queue_overflow(root, monitor):
    with (root / "a").open("wb", buffering=0) as first, (root / "b").open("wb", buffering=0) as second:
        for index in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())):
            (first, second)[index % 2].write(b"x")  # the kernel merges identical consecutive events
    (root / "new").mkdir()
    assert monitor.read_changes() is None and synchronize_monitor(monitor)
    (root / "new/a").touch()
    assert monitor.read_changes() == {"new/a"}


def test_hard_link_disables_monitoring(root, monitor, tmp_path):
    (tmp_path / "outside").touch()
    (root / "source/link").hardlink_to(tmp_path / "outside")
    assert not synchronize_monitor(monitor)
    assert not synchronize_monitor(DirectoryMonitor(root))


@pytest.mark.parametrize(("name", "value"), [("_LOCAL_FILE_SYSTEMS", ()), ("_MAX_WATCH_SHARE", 1e-9)])
def test_remote_file_system_or_large_tree_disables_monitoring(root, monkeypatch, name, value):
    monkeypatch.setattr(directory_monitor, name, value)
    monitor = DirectoryMonitor(root)
    assert not synchronize_monitor(monitor) and not monitor.is_active


def test_watch_limit_disables_monitoring(root, monitor, monkeypatch):
    def raise_limit_error(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Inotify, "add_watch", raise_limit_error)
    (root / "new").mkdir()
    assert not synchronize_monitor(monitor) and not monitor.is_active
