"""Operations that configure and synchronize the team's registry, and pull versions from it."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated

from loomwork.memory.skills.format.contents import (
    has_git_history,
    read_skill_directory,
    write_skill_directory,
)
from loomwork.memory.skills.format.names import split_skill_specifier
from loomwork.memory.skills.library import Library
from loomwork.memory.skills.operations.parameters import ForceFlag, ParentDirectory, SkillSpec
from loomwork.memory.skills.storage.registry import SkillVersionState
from loomwork.memory.skills.storage.remote import SkillRemoteError
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.base.serialization import alias

_MAX_ITEMS_SHOWN = 100


@dataclass(frozen=True)
class SkillConfigureResult:
    library_directory: str = field(metadata=alias("library"))
    remote: str | None
    is_run_push_enabled: bool = field(metadata=alias("push_runs"))


@dataclass(frozen=True)
class SkillSyncResult:
    fetched_tags: tuple[str, ...] = field(metadata=alias("fetched"))
    pushed_tags: tuple[str, ...] = field(metadata=alias("pushed"))
    sent_record_count: int = field(metadata=alias("records_sent"))
    warnings: tuple[str, ...]

    @property
    def exit_code(self) -> int:
        return 1 if self.warnings else 0


@dataclass(frozen=True)
class SkillPullResult:
    name: str
    version: str
    directory: str = field(metadata=alias("folder"))
    backup_path: str | None = field(metadata=alias("moved_away"))
    warnings: tuple[str, ...]


def configure(
    library: Library,
    *,
    remote: Annotated[str | None, "The git URL or path of the team's registry, or `none`"] = None,
    push_runs: Annotated[bool | None, "Whether to push run records to the team's registry"] = None,
) -> SkillConfigureResult:
    """Show or change the library's settings."""
    with library.acquire_lock():
        previous_settings = settings = library.load_settings()
        if push_runs is not None:
            settings = replace(settings, is_run_push_enabled=push_runs)
        if remote is not None:
            settings = replace(settings, remote=_resolve_remote_url(library, remote.strip()))
        if settings.remote != previous_settings.remote and (skill_remote := library.create_remote(settings)):
            try:
                skill_remote.fetch()
            except SkillRemoteError as error:
                raise InvalidRequestError(
                    "The remote cannot be fetched, so the settings are unchanged.",
                    evidence=error.evidence,
                    next_step="Check the remote's URL and your access. "
                    "`git init --bare DIRECTORY` creates a new registry.",
                ) from None
        if settings != previous_settings:
            library.save_settings(settings)
    redacted_url = SecretRedactor(os.environ).redact_text(settings.remote)
    return SkillConfigureResult(
        str(library.library_directory), redacted_url or None, settings.is_run_push_enabled
    )


def _resolve_remote_url(library: Library, remote: str) -> str:
    if remote in ("", "none"):
        return ""
    is_url = ":" in remote.partition("/")[0]  # The same rule as git's.
    return remote if is_url else str(library.resolve_path(remote))


def sync(library: Library) -> SkillSyncResult:
    """Fetch the team's versions and run records, and push the pending ones."""
    if not (remote := library.create_remote()):
        raise InvalidRequestError(
            "No team registry is configured.", next_step="Run `loomwork skill configure --remote URL`."
        )
    with library.acquire_lock():
        remote.fetch()
        remote.push()
    warnings = remote.warnings + [
        f"The team's {version.tag} differs from the local tag, which is kept. "
        f"The team's version is available as {version}."
        for version in library.registry.list_versions()
        if version.state is SkillVersionState.CONFLICTING
    ]
    pushed_tags = tuple(version.tag for version in remote.pushed_versions)
    return SkillSyncResult(
        tuple(remote.fetched_tags[:_MAX_ITEMS_SHOWN]),
        pushed_tags,
        remote.sent_record_count,
        tuple(warnings[:_MAX_ITEMS_SHOWN]),
    )


def pull(
    library: Library, skill: SkillSpec, *, into: ParentDirectory = None, force: ForceFlag = False
) -> SkillPullResult:
    """Fetch the team's registry, and write a version to a directory for editing."""
    name, label = split_skill_specifier(skill)
    warnings = library.fetch_remote()
    with library.acquire_lock():
        version = library.registry.get_version(name, label, warnings)
        contents = library.registry.read_contents(version)
        directory, backup_path = (
            (library.resolve_path(into) if into else library.drafts_directory) / name,
            None,
        )
        if os.path.lexists(directory) and not _is_unmodified_version(library, name, directory):
            if not force:
                raise InvalidRequestError(
                    f"{directory} contains unpublished changes.",
                    next_step="Publish the changes, pull --into another directory, "
                    "or replace the directory with --force.",
                )
            backup_path = str(library.move_to_backup(directory))
        write_skill_directory(directory, contents)
        library.register_directory(directory, version.commit)
    return SkillPullResult(name, version.label, str(directory), backup_path, tuple(warnings))


def _is_unmodified_version(library: Library, name: str, directory: Path) -> bool:
    """Return whether `directory` is empty or equal to a version, so that replacing it loses nothing."""
    if directory.is_symlink() or not directory.is_dir() or has_git_history(directory):
        return False
    try:
        contents = read_skill_directory(directory)
    except InvalidRequestError:
        return False
    return not contents or any(
        library.registry.has_contents(version, contents)
        for version in library.registry.list_versions(name)[::-1]
    )
