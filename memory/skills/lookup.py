"""Resolve a user-supplied name, specifier or path to a skill or its directory."""

import os
from dataclasses import dataclass
from pathlib import Path

from loomwork.memory.skills.catalog import SkillCatalogEntry, SkillKind, query_skill_catalog
from loomwork.memory.skills.format.contents import read_skill_directory
from loomwork.memory.skills.format.locations import INSTRUCTION_FILES
from loomwork.memory.skills.format.names import (
    UNPUBLISHED,
    is_safe_name,
    normalize_name,
    split_skill_specifier,
)
from loomwork.memory.skills.format.skill import Skill, load_skill, parse_skill
from loomwork.memory.skills.library import Library
from loomwork.memory.skills.storage.links import is_link
from loomwork.memory.skills.storage.registry import SkillVersion
from loomwork.workers.base.errors import InvalidRequestError


@dataclass(frozen=True)
class ResolvedSkill:
    name: str
    skill: Skill
    version: SkillVersion | None
    path: Path

    @property
    def label(self) -> str:
        return self.version.label if self.version else UNPUBLISHED


def resolve_skill_directory(library: Library, name_or_path: str) -> Path:
    path = library.resolve_path(name_or_path)
    if path.name in INSTRUCTION_FILES and path.is_file():
        return path.parent
    if any((path / name).is_file() for name in INSTRUCTION_FILES) or not is_safe_name(
        name := normalize_name(name_or_path)
    ):
        if not path.is_dir():
            raise InvalidRequestError(
                f"{path} is not a directory.", next_step="Pass a skill's directory or name."
            )
        return path
    entry = query_skill_catalog(library, lambda catalog: catalog.find_entry(name))
    if entry and entry.paths:
        return Path(entry.paths[0])
    # A skill that fails to load has no catalog entry, but `validate` must still find its directory.
    unloadable_paths = query_skill_catalog(
        library, lambda catalog: list(map(Path, catalog.load_errors_by_source))
    )
    for directory in (*unloadable_paths, path):
        if directory.name == name and os.path.isdir(directory):
            return directory
    if entry:
        raise InvalidRequestError(
            f"{name} has no local directory.",
            next_step=f"Create the directory with `loomwork skill pull {name}`.",
        )
    raise _build_unknown_skill_error(library, name)


def resolve_editable_directory(library: Library, name_or_path: str) -> Path:
    if is_link(directory := resolve_skill_directory(library, name_or_path)):
        raise InvalidRequestError(
            f"{directory} is a linked copy that contains lines added by Loomwork.",
            next_step=f"Run `loomwork skill pull {directory.name}`, and edit the pulled directory.",
        )
    return directory


def resolve_skill(library: Library, specifier: str, kind: SkillKind = SkillKind.SKILL) -> ResolvedSkill:
    """Resolve `specifier` to the version that it names, or else the linked, latest or unpublished version."""
    name, label = split_skill_specifier(specifier)
    if label and label != UNPUBLISHED:
        return _load_published_skill(library, library.registry.get_version(name, label))
    if label:
        directory = resolve_skill_directory(library, name)
        return ResolvedSkill(name, load_skill(directory), None, directory)
    if not (entry := query_skill_catalog(library, lambda catalog: catalog.find_entry(name, kind))):
        raise _build_unknown_skill_error(library, name)
    return resolve_entry(library, entry)


def resolve_entry(library: Library, entry: SkillCatalogEntry) -> ResolvedSkill:
    if entry.version:
        return _load_published_skill(library, entry.version)
    return ResolvedSkill(entry.name, load_skill(path := Path(entry.paths[0])), None, path)


def ensure_external_path(library: Library, resolved_skill: ResolvedSkill) -> Path:
    """Return the skill's path, or a copy's if it is in the user's checkout, which workers must not use."""
    if resolved_skill.path.is_relative_to(library.project_root) and not resolved_skill.version:
        return library.ensure_cached_copy(resolved_skill.name, read_skill_directory(resolved_skill.path))
    return resolved_skill.path


def _load_published_skill(library: Library, version: SkillVersion) -> ResolvedSkill:
    contents = library.registry.read_contents(version)
    return ResolvedSkill(
        version.name,
        parse_skill(contents, version.name),
        version,
        library.ensure_cached_copy(version.name, contents),
    )


def _build_unknown_skill_error(library: Library, name: str) -> InvalidRequestError:
    from difflib import get_close_matches

    suggestions = get_close_matches(
        name, query_skill_catalog(library, lambda catalog: [entry.name for entry in catalog.list_entries()])
    )
    return InvalidRequestError(
        f"There is no skill {name}.",
        next_step=f"Did you mean {' or '.join(suggestions)}?"
        if suggestions
        else "See `loomwork skill list`, or create the skill.",
    )
