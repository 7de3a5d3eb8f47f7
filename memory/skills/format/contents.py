"""A skill's files in memory, and the validation applied whenever they are read or written."""

import hashlib
import os
import re
import stat
import tempfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from loomwork.memory.skills.format.locations import LINK_MARKER_FILE
from loomwork.memory.skills.format.names import normalize_name
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.files import list_ancestors, remove_path

MAX_SKILL_BYTES = 100 * 2**20
MAX_SKILL_FILES = 10_000
IGNORED_NAMES = frozenset({".git", "__pycache__", ".pytest_cache", ".DS_Store", LINK_MARKER_FILE})
_UNSAFE_CHARACTER = re.compile(r"[\x00-\x1f\x7f\\\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")


@dataclass(frozen=True)
class SkillFile:
    data: bytes
    is_executable: bool = False


type SkillContents = Mapping[str, SkillFile]


def read_skill_directory(directory: Path) -> dict[str, SkillFile]:
    files: dict[str, SkillFile] = {}
    pending_prefixes, size_bytes = [""], 0
    while pending_prefixes:
        prefix = pending_prefixes.pop()
        for name in set(os.listdir(directory / prefix)) - IGNORED_NAMES:
            stat_result = os.lstat(directory / (path := prefix + name))
            if stat.S_ISDIR(stat_result.st_mode):
                pending_prefixes.append(f"{path}/")
                continue
            if not stat.S_ISREG(stat_result.st_mode):
                raise build_special_file_error(str(directory), path)
            size_bytes += stat_result.st_size
            validate_size(str(directory), len(files) + 1, size_bytes)
            files[path] = SkillFile((directory / path).read_bytes(), bool(stat_result.st_mode & stat.S_IXUSR))
    validate_paths(str(directory), files)
    return dict(sorted(files.items()))


def has_contents(directory: Path, contents: SkillContents) -> bool:
    return hash_directory(directory) == hash_contents(contents)


def hash_directory(directory: Path) -> str | None:
    try:
        return hash_contents(read_skill_directory(directory))
    except InvalidRequestError, FileNotFoundError, NotADirectoryError:
        return None


def has_git_history(directory: Path) -> bool:
    """Return whether `directory` contains a .git entry, which no published version could restore."""
    return any(directory.rglob(".git"))


def hash_contents(contents: SkillContents) -> str:
    digest = hashlib.sha256()
    for path, file in sorted(contents.items()):
        digest.update(os.fsencode(f"{path}\0{file.is_executable}\0{len(file.data)}\0") + file.data)
    return digest.hexdigest()


def write_skill_directory(directory: Path, contents: SkillContents) -> None:
    """Replace `directory` with `contents`. Write to a new directory first, so that no symlink is followed."""
    validate_paths(directory.name, contents)
    directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".loomwork-", dir=directory.parent) as temporary_directory:
        (staging_directory := Path(temporary_directory, "new")).mkdir()
        for path, file in contents.items():
            (staging_directory / path).parent.mkdir(parents=True, exist_ok=True)
            mode = 0o777 if file.is_executable else 0o666
            with open(
                os.open(staging_directory / path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb"
            ) as stream:
                stream.write(file.data)
        if os.path.lexists(directory):
            directory.rename(Path(temporary_directory, "old"))
        staging_directory.rename(directory)
        remove_path(Path(temporary_directory, "old"))


def validate_paths(skill_label: str, paths: Collection[str]) -> None:
    folded_paths = {path: normalize_name(path).casefold() for path in paths}
    occupied_paths = {ancestor for path in folded_paths.values() for ancestor in list_ancestors(path)}
    for path, key in folded_paths.items():
        if _UNSAFE_CHARACTER.search(path) or {"", ".", "..", ".git"} & set(key.split("/")):
            raise InvalidRequestError(
                f"{skill_label} has a file named {path[:200]!r}, which is not safe to write.",
                next_step="The skill's author must rename the file.",
            )
        if key in occupied_paths:
            raise InvalidRequestError(
                f"{skill_label} has two paths that collide as {path[:200]!r} on some file systems.",
                next_step="The skill's author must rename one of the files.",
            )
        occupied_paths.add(key)


def validate_size(skill_label: str, file_count: int, size_bytes: int) -> None:
    if file_count > MAX_SKILL_FILES or size_bytes > MAX_SKILL_BYTES:
        raise InvalidRequestError(
            f"{skill_label} exceeds the limit of {MAX_SKILL_FILES:,} files or {MAX_SKILL_BYTES >> 20} MB.",
            next_step="Move dependencies and large data out of the skill directory.",
        )


def build_special_file_error(skill_label: str, path: str) -> InvalidRequestError:
    return InvalidRequestError(
        f"In {skill_label}, {path[:200]!r} is a link or a special file. Only regular files are allowed.",
        next_step="The skill's author must replace that entry with a regular file.",
    )
