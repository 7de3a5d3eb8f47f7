"""Operations that test a skill directory and publish it as a new version."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Literal

from loomwork.memory.skills.command_runner import (
    DEFAULT_TIMEOUT_SECONDS,
    SkillCommandResult,
    discover_tests,
    run_tests,
)
from loomwork.memory.skills.format.contents import SkillContents, has_contents, read_skill_directory
from loomwork.memory.skills.format.names import VersionNumber, bump_version, format_version, parse_version
from loomwork.memory.skills.format.skill import (
    Skill,
    find_instructions_file,
    parse_skill,
    read_definition_files,
)
from loomwork.memory.skills.format.validation import find_publish_errors
from loomwork.memory.skills.library import Library
from loomwork.memory.skills.lookup import resolve_editable_directory, resolve_skill_directory
from loomwork.memory.skills.operations.parameters import SkillNameOrPath, TimeoutSeconds
from loomwork.memory.skills.storage.registry import (
    PENDING_REF_PREFIX,
    TAG_PREFIX,
    SkillVersion,
    SkillVersionState,
    find_latest_version,
)
from loomwork.memory.skills.storage.remote import SkillRemote, SkillRemoteError, find_latest_remote_version
from loomwork.workers.base.errors import InfrastructureError, InvalidRequestError
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.base.serialization import alias

_MAX_TESTS_SHOWN = 20


@dataclass(frozen=True)
class SkillTestResult:
    has_passed: bool = field(metadata=alias("passed"))
    tests: tuple[SkillCommandResult, ...]
    non_test_paths: tuple[str, ...] = field(metadata=alias("not_tests"))

    @property
    def exit_code(self) -> int:
        return 0 if self.has_passed else 1

    def __str__(self) -> str:
        skipped_lines = [f"Not run: {', '.join(self.non_test_paths)}"] if self.non_test_paths else []
        summary = (
            "Failed." if not self.has_passed else "Passed." if self.tests else "There are no tests to run."
        )
        return "\n".join([*map(str, self.tests), *skipped_lines, summary])


@dataclass(frozen=True)
class SkillPublishResult:
    name: str
    version: str
    tag: str
    commit: str
    file_count: int = field(metadata=alias("files"))
    passed_test_count: int = field(metadata=alias("tests_passed"))
    is_pushed: bool = field(metadata=alias("pushed"))

    def __str__(self) -> str:
        destination = "to the team's registry" if self.is_pushed else "on this machine"
        return (
            f"Published {self.tag} {destination}. "
            f"Files: {self.file_count}. Tests passed: {self.passed_test_count}."
        )


async def test(
    library: Library, skill: SkillNameOrPath = ".", *, timeout: TimeoutSeconds = DEFAULT_TIMEOUT_SECONDS
) -> SkillTestResult:
    """Run a skill's tests, as `publish` does."""
    from anyio.to_thread import run_sync

    directory = await run_sync(resolve_skill_directory, library, skill)
    contents = await run_sync(read_skill_directory, directory)
    results = await run_tests(parse_skill(contents, directory.name).name, contents, timeout)
    return SkillTestResult(
        all(result.has_passed for result in results),
        tuple(results[-_MAX_TESTS_SHOWN:]),
        tuple(discover_tests(contents)[1][:_MAX_TESTS_SHOWN]),
    )


async def publish(
    library: Library,
    skill: SkillNameOrPath = ".",
    *,
    bump: Annotated[Literal["patch", "minor", "major"], "The version part to increment"] = "patch",
    version: Annotated[str | None, "Publish as this X.Y.Z, even if not based on the newest version"] = None,
    note: Annotated[str, "What changed"] = "",
    allow_secrets: Annotated[bool, "Publish even if a file appears to contain a credential"] = False,
    timeout: TimeoutSeconds = DEFAULT_TIMEOUT_SECONDS,
) -> SkillPublishResult:
    """Test a skill, publish it as the next version, and push it to the team's registry, if any."""
    from anyio.to_thread import run_sync

    if version is not None and not parse_version(version):
        raise InvalidRequestError(
            f"version must be X.Y.Z, got {version[:50]!r}.", next_step="Pass a version such as 1.2.0."
        )
    directory = await run_sync(resolve_editable_directory, library, skill)
    contents = await run_sync(_read_publishable_contents, directory, allow_secrets)
    parsed_skill = parse_skill(contents, directory.name)
    results = await run_tests(parsed_skill.name, contents, timeout)
    if results and not results[-1].has_passed:
        raise InvalidRequestError(
            f"A test of {parsed_skill.name} failed, so nothing was published.",
            evidence=str(results[-1]),
            next_step="Fix the skill or the test, and publish again.",
        )
    new_version = await run_sync(
        _SkillPublisher(library, directory, contents, parsed_skill).publish_version,
        bump,
        parse_version(version or ""),
        note,
    )
    return SkillPublishResult(
        new_version.name,
        new_version.number,
        new_version.tag,
        new_version.commit,
        len(contents),
        len(results),
        new_version.state is SkillVersionState.SHARED,
    )


def _read_publishable_contents(directory: Path, allow_secrets: bool) -> SkillContents:
    contents = (
        read_skill_directory(directory) if find_instructions_file(read_definition_files(directory)) else {}
    )
    if issues := find_publish_errors(contents, directory.name):
        raise InvalidRequestError(
            f"{directory} is not a valid skill.",
            evidence="\n".join(map(str, issues)),
            next_step="Fix these errors, and publish again.",
        )
    redactor = SecretRedactor(os.environ)
    for path, file in () if allow_secrets else contents.items():
        if (
            secret_kind := "a project's secrets"
            if Path(path).name == ".env"
            else redactor.find_added_credential(b"", file.data)
        ):
            raise InvalidRequestError(
                f"{directory / path} appears to contain {secret_kind}, and published versions are immutable.",
                next_step="Remove the secret or, if it is only an example, publish with --allow-secrets.",
            )
    return contents


@dataclass(frozen=True)
class _SkillPublisher:
    library: Library
    directory: Path
    contents: SkillContents
    skill: Skill

    def publish_version(self, bump: str, requested_version: VersionNumber, note: str) -> SkillVersion:
        registry, name = self.library.registry, self.skill.name
        with self.library.acquire_lock():
            registry.ensure_repository()
            remote, fetch_error = self.library.create_remote(), None
            try:
                if remote:
                    remote.fetch()
            except SkillRemoteError as error:
                fetch_error = error
            versions = registry.list_versions(name)
            head = (
                find_latest_remote_version(versions)
                if remote
                else find_latest_version(version for version in versions if version.is_published)
            )
            number = self._select_version_number(versions, head, bump, requested_version)
            files = {f"skills/{name}/{path}": file for path, file in self.contents.items()}
            message = f"Publish {name} {number}\n\n{SecretRedactor(os.environ).redact_text(note)}\n".replace(
                "\0", ""
            )
            commit = registry.create_commit(files, message, head.commit if head else None, replace_tree=True)
            new_version = SkillVersion(
                name, number, commit, SkillVersionState.PENDING if remote else SkillVersionState.LOCAL
            )
            if not has_contents(self.directory, registry.read_contents(new_version)):
                raise InvalidRequestError(
                    f"{self.directory} changed during publishing, so nothing was published.",
                    next_step="Publish again when no process is writing to the directory.",
                )
            for version in versions:
                if version.state is SkillVersionState.PENDING:
                    registry.archive_version(version)
            registry.update_refs({(PENDING_REF_PREFIX if remote else TAG_PREFIX) + new_version.tag: commit})
            self.library.register_directory(self.directory, commit)
            return self._push_version(remote, new_version, fetch_error) if remote else new_version

    def _select_version_number(
        self,
        versions: Sequence[SkillVersion],
        head: SkillVersion | None,
        bump: str,
        requested_version: VersionNumber,
    ) -> str:
        highest_version = find_latest_version(
            version
            for version in versions
            if version.is_published or version.state is SkillVersionState.CONFLICTING
        )
        highest_number = highest_version.sort_key if highest_version else ()
        if highest_version and requested_version and requested_version <= highest_number:
            raise self._build_outdated_error(
                f"Version {format_version(requested_version)} must be greater than {highest_version}.",
                highest_version,
            )
        if head and not requested_version:
            if self.library.registry.has_contents(head, self.contents):
                self.library.register_directory(self.directory, head.commit)
                raise InvalidRequestError(
                    f"{self.directory} is identical to {head}.", next_step="There is nothing to publish."
                )
            if not self._is_based_on(head):
                raise self._build_outdated_error(
                    f"{self.directory} is not based on {head}, and would revert its changes.", head
                )
        declared_number = parse_version(self.skill.declared_version)
        return format_version(
            requested_version
            or (declared_number if declared_number > highest_number else bump_version(highest_number, bump))
        )

    def _is_based_on(self, head: SkillVersion) -> bool:
        registry = self.library.registry
        if base_commit := self.library.load_registered_directories()[0].get(str(self.directory.resolve())):
            return registry.repository.is_ancestor(head.commit, base_commit)
        # An unregistered directory is accepted from the author of `head`, who may have moved it.
        return base_commit is None and registry.read_metadata(head).author == registry.author

    def _push_version(
        self, remote: SkillRemote, version: SkillVersion, remote_error: SkillRemoteError | None
    ) -> SkillVersion:
        try:
            if not remote_error:
                remote.push()
        except SkillRemoteError as error:
            remote_error = error
        if version in remote.pushed_versions:
            return replace(version, state=SkillVersionState.SHARED)
        if version in remote.archived_versions and (
            competing_version := find_latest_remote_version(self.library.registry.list_versions(version.name))
        ):
            raise self._build_outdated_error(
                f"{competing_version} was published first. Your version is archived as {version}.",
                competing_version,
            )
        raise InfrastructureError(
            f"{version.tag} is committed locally, but could not be pushed.",
            evidence=f"{remote_error.problem}\n{remote_error.evidence}" if remote_error else "",
            next_step="Nothing is lost. Run `loomwork skill sync` once the cause is fixed.",
        )

    def _build_outdated_error(self, problem: str, newer_version: SkillVersion) -> InvalidRequestError:
        metadata = self.library.registry.read_metadata(newer_version)
        next_number = format_version(bump_version(newer_version.sort_key, "patch"))
        return InvalidRequestError(
            problem,
            evidence=f"{newer_version} was published by {metadata.author} on {metadata.date}.",
            next_step=f"Your directory is unchanged. Compare with `loomwork skill diff {newer_version} "
            f"{self.directory}`, merge the missing changes, and publish with --version {next_number}.",
        )
