"""The inotify system calls of Linux.

The kernel queues an event before the call that caused it returns, so a read of the queue contains every
completed change. Libraries that deliver events on a thread lose that guarantee, and hide queue overflows.
"""

import ctypes
import fcntl
import os
import struct
import sys
import termios
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

# IN_MODIFY, IN_ATTRIB, IN_CLOSE_WRITE (for mmap), IN_MOVE, IN_CREATE, IN_DELETE and the two _SELF events.
_CHANGE_EVENTS = 0x2 | 0x4 | 0x8 | 0xC0 | 0x100 | 0x200 | 0xC00
_IN_Q_OVERFLOW, _IN_ISDIR = 0x4000, 0x4000_0000
_EVENT_HEADER = struct.Struct("iIII")  # watch descriptor, mask, cookie and name length


class InotifyEvent(NamedTuple):
    watch_descriptor: int
    mask: int
    name: str  # empty if the event concerns the watched directory itself

    @property
    def is_overflow(self) -> bool:
        return bool(self.mask & _IN_Q_OVERFLOW)

    @property
    def is_about_directory(self) -> bool:
        return bool(self.mask & _IN_ISDIR) or not self.name


class Inotify:
    """An inotify instance, which is closed when the object is garbage collected."""

    def __init__(self) -> None:
        """Raise `OSError` on another system than Linux, or if the user's instances are exhausted."""
        self.max_user_watches = int(Path("/proc/sys/fs/inotify/max_user_watches").read_text())
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._descriptor = _check_result(self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        self.close = weakref.finalize(self, os.close, self._descriptor)

    def add_watch(self, path: str) -> int:
        """Return the watch descriptor, which is the same for each call on one directory."""
        return _check_result(
            self._libc.inotify_add_watch(self._descriptor, os.fsencode(path), _CHANGE_EVENTS)
        )

    def remove_watch(self, watch_descriptor: int) -> None:
        self._libc.inotify_rm_watch(self._descriptor, watch_descriptor)  # fails if the directory was deleted

    def read_events(self) -> Iterator[InotifyEvent]:
        """Yield the events that are queued now, without blocking."""
        size = int.from_bytes(fcntl.ioctl(self._descriptor, termios.FIONREAD, bytes(4)), sys.byteorder)
        data, end = os.read(self._descriptor, size) if size else b"", 0
        while end < len(data):
            watch_descriptor, mask, _, name_length = _EVENT_HEADER.unpack_from(data, end)
            end += _EVENT_HEADER.size + name_length
            yield InotifyEvent(
                watch_descriptor, mask, os.fsdecode(data[end - name_length : end].rstrip(b"\0"))
            )


def _check_result(result: int) -> int:
    if result < 0:
        raise OSError(error_number := ctypes.get_errno(), os.strerror(error_number))
    return result
