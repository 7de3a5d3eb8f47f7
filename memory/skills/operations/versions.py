"""Operations that list a skill's versions and compare them."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from loomwork.compress.text.excerpt import format_excerpt
from loomwork.memory.limits import Limit, validate_limit
from loomwork.memory.skills.format.contents import SkillContents, read_skill_directory, write_skill_directory
from loomwork.memory.skills.format.names import is_safe_name, split_skill_specifier
from loomwork.memory.skills.format.skill import parse_skill
from loomwork.memory.skills.library import Library
from loomwork.memory.skills.lookup import resolve_skill_directory
from loomwork.memory.skills.operations.parameters import SkillName
from loomwork.workers.git.client import Git

_MAX_DIFF_LENGTH = 40_000
_MAX_FILES = 200


@dataclass(frozen=True)
class SkillRelease:
    version: str
    state: str
    author: str
    date: str
    note: str

    def __str__(self) -> str:
        return f"{self.version}  {self.date[:10]}  {self.author}  ({self.state})  {self.note}".strip()


@dataclass(frozen=True)
class SkillHistory:
    versions: tuple[SkillRelease, ...]
    total: int

    def __str__(self) -> str:
        return "\n".join(map(str, self.versions))


@dataclass(frozen=True)
class SkillDiff:
    before: str
    after: str
    files: tuple[str, ...]
    text: str

    def __str__(self) -> str:
        return f"From {self.before} to {self.after}:\n{self.text or 'No differences.'}"


def history(library: Library, skill: SkillName, *, limit: Limit = 20) -> SkillHistory:
    """List a skill's versions with their authors, newest first."""
    validate_limit(limit)
    registry, name = library.registry, split_skill_specifier(skill)[0]
    versions = registry.list_versions(name)[::-1] or [registry.get_version(name)]
    releases = []
    for version in versions[:limit]:
        metadata = registry.read_metadata(version)
        releases.append(
            SkillRelease(version.label, version.state, metadata.author, metadata.date, metadata.note)
        )
    return SkillHistory(tuple(releases), len(versions))


def diff(
    library: Library,
    before: Annotated[str, "NAME@X.Y.Z, NAME for its newest version, or a directory path"],
    after: Annotated[str | None, "Same format as `before`; by default the skill's directory"] = None,
) -> SkillDiff:
    """Compare two versions or directories. With one argument, compare a skill's version to its directory."""
    if after is None and _is_path(before):
        directory = resolve_skill_directory(library, before)
        before, after = parse_skill(read_skill_directory(directory), directory.name).name, str(directory)
    (old_label, old_contents) = _load_contents(library, before)
    (new_label, new_contents) = _load_contents(
        library, after or str(resolve_skill_directory(library, split_skill_specifier(before)[0]))
    )
    changed_paths = sorted(
        path for path in {*old_contents, *new_contents} if old_contents.get(path) != new_contents.get(path)
    )
    with tempfile.TemporaryDirectory() as temporary_directory:
        for side, contents in (("a", old_contents), ("b", new_contents)):
            write_skill_directory(
                Path(temporary_directory, side),
                {path: contents[path] for path in changed_paths if path in contents},
            )
        options = ("--no-index", "--no-prefix", "--no-color", "--no-ext-diff", "--no-textconv")
        patch = (
            Git(Path(temporary_directory)).run("diff", *options, "a", "b", accepted_exit_codes=(0, 1)).stdout
        )
    text = format_excerpt(patch.decode(errors="replace"), _MAX_DIFF_LENGTH)
    return SkillDiff(old_label, new_label, tuple(changed_paths[:_MAX_FILES]), text)


def _is_path(specifier_or_path: str) -> bool:
    return not is_safe_name(specifier_or_path.partition("@")[0])


def _load_contents(library: Library, specifier_or_path: str) -> tuple[str, SkillContents]:
    if _is_path(specifier_or_path):
        directory = resolve_skill_directory(library, specifier_or_path)
        return str(directory), read_skill_directory(directory)
    version = library.registry.get_version(*split_skill_specifier(specifier_or_path))
    return str(version), library.registry.read_contents(version)
