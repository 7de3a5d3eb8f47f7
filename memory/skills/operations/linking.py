"""Operations that install and remove pinned skill versions for the user's agents."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from loomwork.memory.skills.format.contents import write_skill_directory
from loomwork.memory.skills.format.locations import list_link_directories
from loomwork.memory.skills.format.names import parse_version, split_skill_specifier
from loomwork.memory.skills.library import Library
from loomwork.memory.skills.operations.parameters import ForceFlag, SkillName
from loomwork.memory.skills.storage.links import (
    SkillLink,
    build_linked_contents,
    list_visible_links,
    read_link,
)
from loomwork.memory.skills.storage.registry import SkillVersion, find_latest_version
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.files import remove_path
from loomwork.workers.base.serialization import alias

LocalFlag = Annotated[bool, "Apply to this project only, instead of all of the user's projects"]

_MAX_LINKS_SHOWN = 200


@dataclass(frozen=True)
class NewerSkillVersion:
    version: str
    author: str

    def __str__(self) -> str:
        return f"{self.version} by {self.author}"


@dataclass(frozen=True)
class SkillLinkStatus:
    name: str
    version: str
    path: str
    is_edited: bool
    newer_version: NewerSkillVersion | None = field(metadata=alias("newer"))

    def __str__(self) -> str:
        annotations = [" (edited)"] * self.is_edited + [f"; newer: {self.newer_version}"] * bool(
            self.newer_version
        )
        return f"/{self.name} {self.version} in {self.path}{''.join(annotations)}"


@dataclass(frozen=True)
class SkillLinkResult:
    links: tuple[SkillLinkStatus, ...]
    backup_paths: tuple[str, ...] = field(default=(), metadata=alias("moved_away"))
    warnings: tuple[str, ...] = ()

    def __str__(self) -> str:
        lines = [*map(str, self.links)] or ["No links."]
        backups = (f"Your previous skill was moved to {path}" for path in self.backup_paths)
        return "\n".join([*lines, *backups, *self.warnings])


@dataclass(frozen=True)
class SkillUnlinkResult:
    removed_paths: tuple[str, ...] = field(metadata=alias("removed"))
    backup_paths: tuple[str, ...] = field(metadata=alias("moved_away"))


def link(
    library: Library,
    skill: Annotated[str | None, "NAME for its newest version, or NAME@X.Y.Z"] = None,
    *,
    local: LocalFlag = False,
    force: ForceFlag = False,
    list: Annotated[bool, "List the linked skills"] = False,
    check: Annotated[bool, "Fetch, and list the links that have newer versions"] = False,
    all: Annotated[bool, "Update every link to its newest version"] = False,
) -> SkillLinkResult:
    """Install a version as a /name command for the user's agents. It is never updated automatically."""
    if bool(skill) + list + check + all != 1:
        raise InvalidRequestError(
            "Exactly one action is required.", next_step="Pass a skill, or one of --list, --check and --all."
        )
    warnings = [] if list else library.fetch_remote()
    with library.acquire_lock():
        if skill:
            version = library.registry.get_version(*split_skill_specifier(skill), warnings)
            return _install_links(
                library,
                dict.fromkeys(_list_link_paths(library, version.name, local), version),
                force,
                warnings,
            )
        roots = list_link_directories(library.project_root)
        links = [
            skill_link
            for skill_link in list_visible_links(library.project_root)
            if not local or skill_link.directory.parent in roots
        ]
        if list:
            return SkillLinkResult(_describe_links(library, links))
        latest_versions_by_name = {
            version.name: version for version in library.registry.list_versions() if version.is_published
        }
        outdated_links = [
            skill_link
            for skill_link in links
            if _is_newer(latest_versions_by_name.get(skill_link.directory.name), skill_link.version)
        ]
        if check:
            return SkillLinkResult(_describe_links(library, outdated_links), warnings=tuple(warnings))
        return _install_links(
            library,
            {
                skill_link.directory: latest_versions_by_name[skill_link.directory.name]
                for skill_link in outdated_links
            },
            force,
            warnings,
        )


def unlink(
    library: Library, skill: SkillName, *, local: LocalFlag = False, force: ForceFlag = False
) -> SkillUnlinkResult:
    """Remove a linked skill from the user's agents."""
    name = split_skill_specifier(skill)[0]
    with library.acquire_lock():
        if not (directories := [path for path in _list_link_paths(library, name, local) if read_link(path)]):
            raise InvalidRequestError(
                f"{name} is not linked {'in this project' if local else 'globally'}.",
                next_step="See `loomwork skill link --list`; --local selects a project's links.",
            )
        backup_paths = _back_up_user_changes(library, directories, force)
        for directory in directories:
            remove_path(directory)
    return SkillUnlinkResult(tuple(map(str, directories)), backup_paths)


def find_newer_version(library: Library, name: str, version: str) -> NewerSkillVersion | None:
    latest = find_latest_version(library.registry.list_published_versions(name))
    if latest and _is_newer(latest, version):
        return NewerSkillVersion(latest.label, library.registry.read_metadata(latest).author)
    return None


def _is_newer(latest: SkillVersion | None, version: str) -> bool:
    return latest is not None and latest.sort_key > parse_version(version.partition("-")[0])


def _list_link_paths(library: Library, name: str, is_local: bool) -> list[Path]:
    roots = list_link_directories(library.project_root if is_local else None)
    if is_local and (
        external_root := next(
            (directory for directory in roots if not directory.is_relative_to(library.project_root)), None
        )
    ):
        raise InvalidRequestError(
            f"This project's skill directory is a symlink to {external_root}, outside the project.",
            next_step="Remove the symlink, or omit --local.",
        )
    return [root / name for root in roots]


def _install_links(
    library: Library, versions_by_path: dict[Path, SkillVersion], force: bool, warnings: Sequence[str]
) -> SkillLinkResult:
    """Install each version at its path. All validation happens before the first write."""
    contents_by_version = {
        version: build_linked_contents(version, library.registry.read_contents(version))
        for version in set(versions_by_path.values())
    }
    backup_paths = _back_up_user_changes(library, list(versions_by_path), force)
    for directory, version in versions_by_path.items():
        write_skill_directory(directory, contents_by_version[version])
    return SkillLinkResult(
        _describe_links(library, list(filter(None, map(read_link, versions_by_path)))),
        backup_paths,
        tuple(warnings),
    )


def _back_up_user_changes(library: Library, directories: Sequence[Path], force: bool) -> tuple[str, ...]:
    user_directories = [
        path
        for path in directories
        if os.path.lexists(path) and (not (skill_link := read_link(path)) or skill_link.is_edited)
    ]
    if user_directories and not force:
        raise InvalidRequestError(
            "This command would replace your own skill, or a linked skill that has been edited.",
            evidence="\n".join(map(str, user_directories)),
            next_step="Nothing was changed. With --force, your skill is first moved into the library.",
        )
    return tuple(str(library.move_to_backup(directory)) for directory in user_directories)


def _describe_links(library: Library, links: Sequence[SkillLink]) -> tuple[SkillLinkStatus, ...]:
    links = links[:_MAX_LINKS_SHOWN]
    newer_versions_by_pin = {
        pin: find_newer_version(library, *pin)
        for pin in {(skill_link.directory.name, skill_link.version) for skill_link in links}
    }
    return tuple(
        SkillLinkStatus(
            skill_link.directory.name,
            skill_link.version,
            str(skill_link.directory),
            skill_link.is_edited,
            newer_versions_by_pin[skill_link.directory.name, skill_link.version],
        )
        for skill_link in links
    )
