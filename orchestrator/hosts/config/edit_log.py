"""Applies edits to host files, and records how to revert each edit.

The log is stored in hosts/setup.json. It has a record for each edited file, with these keys:

    edit        the serialized `HostFileEdit`
    project     the project's root, or "" for a user-level file
    hosts       the names of the hosts that use the file
    is_created  whether setup created the file, and may therefore delete it
    digest      the hash of the text that setup wrote; `splices` is valid only while the file matches it
    splices     the `TextSplice` list that restores the text from before the first setup
"""

import hashlib
import os
import stat
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from loomwork.orchestrator.hosts.config.entries import ConfigEntry, ConfigFileEdit
from loomwork.orchestrator.hosts.config.managed_blocks import ManagedBlock
from loomwork.orchestrator.hosts.config.text_buffer import TextBuffer, UnsafeEditError
from loomwork.orchestrator.workflow.state_file import JsonStateFile
from loomwork.workers.base.serialization import alias, deserialize, serialize
from loomwork.workers.base.state_directory import ensure_private_directory, get_state_directory

type HostFileEdit = ConfigFileEdit | ManagedBlock

_RECORDS_KEY = "files"
_CREATED_DIRECTORIES_KEY = "folders"  # children before parents, which is the order of removal
_CREATED_BY_SETUP_KEY = "is_created"


class FileEditAction(StrEnum):
    CREATED = "created"
    UPDATED = "updated"
    UNCHANGED = "unchanged"
    RESTORED = "restored"
    DELETED = "deleted"
    SKIPPED = "left alone"  # the released spelling in `--json`


@dataclass(frozen=True)
class FileEditResult:
    path: str
    action: FileEditAction
    warning: str = field(default="", metadata=alias("note"))


class EditLog:
    def __init__(self, state_file: JsonStateFile, is_dry_run: bool) -> None:
        self._state_file = state_file
        self._is_dry_run = is_dry_run
        self._state: dict[str, Any] = {
            _RECORDS_KEY: {},
            _CREATED_DIRECTORIES_KEY: [],
        } | state_file.read_state()
        self._records_by_path: dict[str, dict[str, Any]] = self._state[_RECORDS_KEY]

    @property
    def projects(self) -> list[Path]:
        return sorted(
            {Path(record["project"]) for record in self._records_by_path.values() if record["project"]}
        )

    def list_edits(self, project_root: Path | None) -> list[HostFileEdit]:
        """Return the recorded edits of `project_root`, or the user-level edits if `project_root` is None."""
        project_key = str(project_root or "")
        return [
            _deserialize_edit(record)
            for record in self._records_by_path.values()
            if record["project"] == project_key
        ]

    def get_host_names(self, edit: HostFileEdit) -> list[str]:
        host_names: list[str] = self._records_by_path.get(str(edit.path), {}).get("hosts", [])
        return host_names

    def apply_edit(
        self, edit: HostFileEdit, host_names: list[str], project_root: Path | None
    ) -> FileEditResult:
        return self._try_edit(edit, host_names, project_root, is_removal=False)

    def revert_edit(self, edit: HostFileEdit, project_root: Path | None) -> FileEditResult:
        return self._try_edit(edit, [], project_root, is_removal=True)

    def remove_hosts(self, edit: HostFileEdit, host_names: Collection[str]) -> None:
        """Remove `host_names` from the record of a file that other hosts still use."""
        self._records_by_path[str(edit.path)]["hosts"] = [
            name for name in self.get_host_names(edit) if name not in host_names
        ]
        self._save_state()

    def _try_edit(
        self, edit: HostFileEdit, host_names: list[str], project_root: Path | None, *, is_removal: bool
    ) -> FileEditResult:
        try:
            target = Path(os.path.realpath(edit.path))
            if project_root and not target.is_relative_to(project_root):
                raise UnsafeEditError(f"The path resolves to {target}, which is outside the project.")
            action, warnings = (
                self._revert_in_file(edit, target)
                if is_removal
                else self._apply_to_file(edit, target, host_names, project_root)
            )
        except UnsafeEditError as error:
            action, warnings = FileEditAction.SKIPPED, [str(error)]
        except UnicodeDecodeError:
            action, warnings = (
                FileEditAction.SKIPPED,
                ["The file is not valid UTF-8. Convert the file to UTF-8."],
            )
        except OSError as error:
            action, warnings = (
                FileEditAction.SKIPPED,
                [f"{error.strerror}. Fix the error, and run setup again."],
            )
        return FileEditResult(str(edit.path), action, " ".join(dict.fromkeys(warnings)))

    def _apply_to_file(
        self, edit: HostFileEdit, target: Path, host_names: list[str], project_root: Path | None
    ) -> tuple[FileEditAction, list[str]]:
        old_text, record = _read_optional_text(target), self._records_by_path.get(str(edit.path), {})
        buffer = _create_buffer(old_text, record)
        # Keep splices only if they undo every setup: a partial undo would restore an earlier setup's entries.
        is_undoable = not record or bool(buffer.splices)
        edit.apply_to(buffer, _deserialize_entries(record))
        # Save the record first: after a crash, a record without its edit is harmless.
        self._records_by_path[str(edit.path)] = {
            "edit": serialize(edit) | {"path": str(edit.path)},
            "project": str(project_root or ""),
            "hosts": sorted({*host_names, *self.get_host_names(edit)}),
            _CREATED_BY_SETUP_KEY: old_text is None or record.get(_CREATED_BY_SETUP_KEY, False),
            "digest": _hash_text(buffer.text),
            "splices": buffer.splices if is_undoable else [],
        }
        new_directories = [str(directory) for directory in target.parents if not directory.exists()]
        self._state[_CREATED_DIRECTORIES_KEY] = sorted(
            {*self._state[_CREATED_DIRECTORIES_KEY], *new_directories}, reverse=True
        )
        self._save_state()
        if buffer.text == old_text:
            return FileEditAction.UNCHANGED, buffer.warnings
        mode = 0o777 if isinstance(edit, ManagedBlock) and edit.is_executable else 0o666
        try:
            # User-level files are private, because a host may later store API keys in them.
            self._replace_file(target, old_text, buffer.text, mode if project_root else mode & 0o700)
        except UnsafeEditError, OSError:
            # The file is unchanged, so restore its previous record.
            self._records_by_path.pop(str(edit.path))
            self._records_by_path |= {str(edit.path): record} if record else {}
            self._save_state()
            raise
        return FileEditAction.CREATED if old_text is None else FileEditAction.UPDATED, buffer.warnings

    def _revert_in_file(self, edit: HostFileEdit, target: Path) -> tuple[FileEditAction, list[str]]:
        old_text, record = _read_optional_text(target), self._records_by_path.get(str(edit.path), {})
        buffer, action = _create_buffer(old_text, record), FileEditAction.UNCHANGED
        buffer.undo_all()
        should_delete = edit.remove_from(
            buffer,
            _deserialize_entries(record),
            was_created_by_setup=record.get(_CREATED_BY_SETUP_KEY, False),
        )
        if old_text is not None and should_delete:
            self._replace_file(target, old_text, None)
            action = FileEditAction.DELETED
        elif old_text is not None and buffer.text != old_text:
            self._replace_file(target, old_text, buffer.text)
            action = FileEditAction.RESTORED
        self._records_by_path.pop(str(edit.path), None)
        for directory in self._state[_CREATED_DIRECTORIES_KEY][:]:
            if not self._is_dry_run and target.is_relative_to(directory):
                with suppress(OSError):  # the directory is not empty
                    os.rmdir(directory)
                    self._state[_CREATED_DIRECTORIES_KEY].remove(directory)
        self._save_state()
        return action, buffer.warnings

    def _replace_file(
        self, target: Path, old_text: str | None, new_text: str | None, mode_if_new: int = 0o600
    ) -> None:
        """Atomically replace `old_text` with `new_text`. None stands for a file that does not exist."""
        if old_text is not None and not target.stat().st_mode & stat.S_IWUSR:
            raise UnsafeEditError("The file is read-only.")
        if self._is_dry_run:
            return
        if new_text is None:
            target.unlink()
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".loomwork-") as temporary_directory:
            temporary_path = Path(temporary_directory, "new")
            temporary_path.touch(mode_if_new)
            with open(temporary_path, "wb") as file:
                file.write(new_text.encode())
                file.flush()
                os.fsync(file.fileno())
            if old_text is not None:
                temporary_path.chmod(stat.S_IMODE(target.stat().st_mode))
            if _read_optional_text(target) != old_text:
                raise UnsafeEditError("Another program changed the file during setup. Run setup again.")
            temporary_path.replace(target)

    def _save_state(self) -> None:
        if not self._is_dry_run:
            self._state_file.write_state(self._state)


@contextmanager
def open_edit_log(*, is_dry_run: bool) -> Iterator[EditLog]:
    state_file = JsonStateFile(
        (get_state_directory() / "hosts" if is_dry_run else ensure_private_directory("hosts")) / "setup.json"
    )
    with nullcontext() if is_dry_run else state_file.acquire_lock():
        yield EditLog(state_file, is_dry_run)


def _read_optional_text(path: Path) -> str | None:
    try:
        return path.read_bytes().decode()
    except FileNotFoundError:
        return None


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _create_buffer(text: str | None, record: dict[str, Any]) -> TextBuffer:
    """Return a buffer for `text`, with the recorded splices only if `text` is what setup last wrote."""
    is_unmodified = record.get("digest") == _hash_text(text or "")
    return TextBuffer(text or "", list(record["splices"]) if is_unmodified else [])


def _deserialize_edit(record: dict[str, Any]) -> HostFileEdit:
    fields = record["edit"] | {"path": Path(record["edit"]["path"])}
    if "body" in fields:  # only a `ManagedBlock` has this field
        return deserialize(ManagedBlock, fields)
    return ConfigFileEdit(
        fields["path"], _deserialize_entries(record), _deserialize_entries(record, "required")
    )


def _deserialize_entries(record: dict[str, Any], field_name: str = "entries") -> tuple[ConfigEntry, ...]:
    stored_entries = record.get("edit", {}).get(field_name, ())
    return tuple(
        deserialize(ConfigEntry, fields | {"keys": tuple(fields["keys"])}) for fields in stored_entries
    )
