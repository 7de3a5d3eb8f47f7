"""Rewrites the status fields of a plan's files, and no other byte."""

import os
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from loomwork.orchestrator.goals.formats.records import FileContent, StatusChange, StatusField
from loomwork.workers.base.files import exchange_paths


class StatusFieldWriter:
    """The `StatusWriter` of one parsed plan. Its writes accumulate, so the parsed offsets stay valid."""

    def __init__(self) -> None:
        self._texts_by_file: dict[FileContent, dict[StatusField, bytes]] = defaultdict(dict)
        self._written_data_by_file: dict[FileContent, bytes] = {}

    def __call__(self, changes: Sequence[StatusChange]) -> bool:
        """Apply `changes`. Return False if a file was skipped, because another program has changed it."""
        changed_files: dict[FileContent, None] = {}
        for change in changes:
            # Reopening restores what the user had written, such as `in-progress`, or a criterion's tick.
            initial_fields = () if change.initial_record.is_done else change.initial_record.status_fields
            for index, field in enumerate(change.record.status_fields):
                if field.is_done != change.is_done:
                    initial_text = initial_fields[index].text if index < len(initial_fields) else b""
                    self._texts_by_file[field.file][field] = (
                        field.done_text if change.is_done else initial_text or field.open_text
                    )
                    changed_files[field.file] = None
        skipped_files = [file for file in changed_files if not self._write_file(file)]
        return not skipped_files

    def _write_file(self, file: FileContent) -> bool:
        parts, offset = [], 0
        for field, text in sorted(self._texts_by_file[file].items(), key=lambda item: item[0].start):
            parts += [file.data[offset : field.start], text]
            offset = field.end
        data = b"".join([*parts, file.data[offset:]])
        if not _replace_file(file.path.resolve(), self._written_data_by_file.get(file, file.data), data):
            return False
        self._written_data_by_file[file] = data
        return True


def _replace_file(path: Path, expected_data: bytes, data: bytes) -> bool:
    """Write `data` if `path` contains `expected_data`, and return whether it did.

    The replacement is atomic: a status changes its length, so a partial write would corrupt the file.
    """
    if not os.access(path, os.W_OK):
        raise PermissionError(path)
    descriptor, temporary_name = tempfile.mkstemp(prefix=".loomwork-", dir=path.parent)
    os.close(descriptor)
    temporary_path = Path(temporary_name)
    try:
        _overwrite_file(temporary_path, data)
        shutil.copymode(path, temporary_path)
        if path.read_bytes() != expected_data:
            return False
        if not exchange_paths(temporary_path, path):
            temporary_path.replace(path)
            return True
        if temporary_path.read_bytes() != expected_data:  # edited between the comparison and the exchange
            exchange_paths(temporary_path, path)
            return False
        # Running sandboxes have mounted the original file read-only, and unlinking it would remove their
        # mounts. So it gets the new content too, and returns to `path`.
        with suppress(OSError):
            _overwrite_file(temporary_path, data)
            if path.read_bytes() == data:
                exchange_paths(temporary_path, path)
        return True
    finally:
        temporary_path.unlink(missing_ok=True)


def _overwrite_file(path: Path, data: bytes) -> None:
    with path.open("r+b") as file:
        file.write(data)
        file.truncate()
        os.fsync(file.fileno())
