"""Decides whether a git directory owns the project that its id file names, or is a copy of the owner.

A rename keeps a directory's inode and the ctime of the files inside it, also across a reboot, and no copy
can reproduce a ctime. Device numbers change between boots, so they are compared but never stored.
"""

import json
import logging
import shlex
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.files import write_atomically

ID_FILE = "loomwork-id"
_PATH_FILE, _OWNER_FILE = "repository", "owner.json"
_MAX_FORMER_OWNERS = 10
_MAX_RENAME_SECONDS = 5  # between the mtime and the ctime that `write_atomically` leaves


@dataclass(frozen=True)
class _OwnerRecord:
    fingerprint: str
    id_mtime_seconds: int
    former_fingerprints: list[str] = field(default_factory=list)


def read_project_id(git_directory: Path) -> str:
    return _read_text(git_directory / ID_FILE)


def record_owner(git_directory: Path, state_directory: Path) -> None:
    fingerprint, owner = _compute_fingerprint(git_directory), _read_owner(state_directory)
    write_atomically(state_directory / _PATH_FILE, str(git_directory))
    if not owner or owner.fingerprint != fingerprint:
        former_fingerprints = (
            [*owner.former_fingerprints, owner.fingerprint][-_MAX_FORMER_OWNERS:] if owner else []
        )
        owner = _OwnerRecord(fingerprint, int((git_directory / ID_FILE).stat().st_mtime), former_fingerprints)
        write_atomically(state_directory / _OWNER_FILE, json.dumps(asdict(owner)))


def is_owner(git_directory: Path, state_directory: Path) -> bool:
    """Return False for a copy. Raise `InvalidRequestError` if a move cannot be distinguished from a copy."""
    if not (recorded_path := _read_text(state_directory / _PATH_FILE)):
        return True
    last_directory, owner = Path(recorded_path), _read_owner(state_directory)
    project_id, fingerprint = read_project_id(git_directory), _compute_fingerprint(git_directory)
    is_at_last_path = last_directory == git_directory

    def is_original(candidate_path: Path) -> bool:
        with suppress(OSError):
            if read_project_id(candidate_path) != project_id:
                return False
            if owner:
                return _compute_fingerprint(candidate_path) == owner.fingerprint
            # Version 0.1.0 recorded no fingerprint. It wrote the id file before any state.
            first_write_ns = min(path.lstat().st_mtime_ns for path in state_directory.iterdir())
            return (candidate_path / ID_FILE).stat().st_ctime_ns <= first_write_ns
        return False

    if is_at_last_path and is_original(git_directory):
        return True
    if owner and fingerprint in owner.former_fingerprints:  # replaced by a copy at its former path
        raise _build_ambiguity_error(git_directory, last_directory, state_directory)
    if is_original(last_directory):  # checked first: a file system snapshot has the same fingerprint
        return last_directory.samefile(git_directory)
    if owner and is_original(git_directory):
        return True
    candidates = {git_directory, *_list_siblings(last_directory), *_list_siblings(git_directory)}
    if originals := list(filter(is_original, candidates)):
        return git_directory == min(originals, key=lambda path: (path / ID_FILE).stat().st_ctime_ns)
    if is_at_last_path:  # restored in place, as from a CI cache
        return True

    if read_project_id(last_directory) == project_id:
        return False
    if _was_restored(state_directory / _PATH_FILE):  # with the repository, as on a new machine
        return True
    if _could_be_cross_device_move(git_directory, last_directory, owner):
        raise _build_ambiguity_error(git_directory, last_directory, state_directory)
    claim_command = _format_claim_command(git_directory, state_directory)
    logging.getLogger(__name__).warning(
        f"{git_directory} is a copy of {last_directory}, so it starts with empty state. "
        f"If the copy replaces the original, transfer the state with: {claim_command}"
    )
    return False


def _compute_fingerprint(git_directory: Path) -> str:
    return f"{git_directory.stat().st_ino}:{(git_directory / ID_FILE).stat().st_ctime_ns}"


def _list_siblings(git_directory: Path) -> list[Path]:
    """Return the git directories of the repositories that have the same parent directory."""
    return list(git_directory.parent.parent.glob("*/.git"))


def _was_restored(path: Path) -> bool:
    stat_result = path.stat()
    return stat_result.st_ctime - stat_result.st_mtime > _MAX_RENAME_SECONDS


def _could_be_cross_device_move(
    git_directory: Path, last_directory: Path, owner: _OwnerRecord | None
) -> bool:
    """`mv` changes the fingerprint only between file systems, and preserves mtimes there."""
    id_stat = (git_directory / ID_FILE).stat()
    if not owner:
        return True
    if int(id_stat.st_mtime) != owner.id_mtime_seconds:
        return False
    return id_stat.st_dev != next(filter(Path.exists, last_directory.parents)).stat().st_dev


def _build_ambiguity_error(
    git_directory: Path, last_directory: Path, state_directory: Path
) -> InvalidRequestError:
    return InvalidRequestError(
        f"Cannot determine whether {git_directory} is the original or a copy of {last_directory}.",
        evidence=f"The project's memory, runs and team worktrees are unchanged in {state_directory}.",
        next_step="If this repository is the original, run: "
        f"{_format_claim_command(git_directory, state_directory)}\n"
        f"If this repository is a copy, run: rm {shlex.quote(str(git_directory / ID_FILE))}",
    )


def _format_claim_command(git_directory: Path, state_directory: Path) -> str:
    def format_write(text: str, path: Path) -> str:
        return f"printf %s {shlex.quote(text)} > {shlex.quote(str(path))}"

    return " && ".join(
        [
            format_write(read_project_id(git_directory), git_directory / ID_FILE),
            format_write(str(git_directory), state_directory / _PATH_FILE),
            shlex.join(["rm", "-f", str(state_directory / _OWNER_FILE)]),
        ]
    )


def _read_owner(state_directory: Path) -> _OwnerRecord | None:
    text = _read_text(state_directory / _OWNER_FILE)  # may also be empty after a power failure
    return _OwnerRecord(**json.loads(text)) if text else None


def _read_text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except FileNotFoundError, NotADirectoryError:
        return ""
