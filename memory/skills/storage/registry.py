"""The git registry of skills. A version is a commit with only `skills/NAME/`, tagged `NAME/vX.Y.Z`."""

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from pathlib import Path

from loomwork.memory.skills.format.contents import (
    IGNORED_NAMES,
    SkillContents,
    SkillFile,
    build_special_file_error,
    validate_paths,
    validate_size,
)
from loomwork.memory.skills.format.names import VersionNumber, is_safe_name, parse_version
from loomwork.memory.skills.format.skill import DEFINITION_FILES, MAX_DEFINITION_FILE_BYTES
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.files import remove_path
from loomwork.workers.git.client import Git, GitCommandError
from loomwork.workers.git.repository import Repository

TAG_PREFIX = "refs/tags/"
REMOTE_TAG_PREFIX = "refs/team/tags/"  # The remote's tags, as of the last fetch or push.
# A version is tagged only after the remote accepts it, so that a tag never has to move.
PENDING_REF_PREFIX = "refs/waiting/"
ARCHIVED_REF_PREFIX = "refs/kept/"
# Groups: skill name, version number.
_VERSION_TAG = re.compile(r"([^/]+)/v([0-9.]+)(?:-[0-9a-f]+)?")
_FILE_MODES = {False: "100644", True: "100755"}


class SkillVersionState(StrEnum):
    LOCAL = "local"
    SHARED = "shared"
    PENDING = "waiting to be pushed"
    ARCHIVED = "set aside"
    CONFLICTING = "the team's, unlike the one here"


@dataclass(frozen=True)
class SkillVersion:
    name: str
    number: str
    commit: str
    state: SkillVersionState

    @property
    def is_published(self) -> bool:
        return self.state in (SkillVersionState.LOCAL, SkillVersionState.SHARED)

    @property
    def label(self) -> str:
        return self.number if self.is_published else f"{self.number}-{self.commit[:7]}"

    @property
    def sort_key(self) -> VersionNumber:
        return parse_version(self.number)

    @property
    def tag(self) -> str:
        return f"{self.name}/v{self.number}"

    def __str__(self) -> str:
        return f"{self.name}@{self.label}"


@dataclass(frozen=True)
class SkillVersionMetadata:
    author: str
    date: str
    note: str


def find_latest_version(versions: Iterable[SkillVersion]) -> SkillVersion | None:
    return max(versions, key=lambda version: version.sort_key, default=None)


def parse_tag(tag: str) -> tuple[str, str] | None:
    match = _VERSION_TAG.fullmatch(tag)
    return (match[1], match[2]) if match and is_safe_name(match[1]) and parse_version(match[2]) else None


class SkillRegistry:
    """A bare git repository of skill versions. Callers that write must hold the library lock."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.git = Git(path).with_options("--git-dir=.")
        self.repository = Repository(path, path, self.git)

    def ensure_repository(self) -> None:
        if not self.path.exists():
            remove_path(temporary_path := self.path.with_suffix(".new"))
            Git(self.path.parent).run("init", "--quiet", "--bare", "--template=", temporary_path.name)
            temporary_path.rename(self.path)

    def list_tags(self, name: str = "") -> dict[str, dict[str, str]]:
        """Return the commit of each tag of the skill `name`, or of all skills, grouped by ref prefix."""
        tags_by_prefix: dict[str, dict[str, str]] = {
            prefix: {} for prefix in (TAG_PREFIX, REMOTE_TAG_PREFIX, PENDING_REF_PREFIX, ARCHIVED_REF_PREFIX)
        }
        if self.path.exists():
            for ref, commit in self.repository.list_refs(
                *(prefix + name for prefix in tags_by_prefix)
            ).items():
                prefix = next(filter(ref.startswith, tags_by_prefix))
                tags_by_prefix[prefix][ref.removeprefix(prefix)] = commit
        return tags_by_prefix

    def list_versions(self, name: str = "") -> list[SkillVersion]:
        """Return the versions of the skill `name`, or of all skills if it is empty, oldest first."""
        tags_by_prefix = self.list_tags(name)
        local_tags, remote_tags = tags_by_prefix[TAG_PREFIX], tags_by_prefix[REMOTE_TAG_PREFIX]
        states = [
            *(
                (
                    tag,
                    commit,
                    SkillVersionState.SHARED if remote_tags.get(tag) == commit else SkillVersionState.LOCAL,
                )
                for tag, commit in local_tags.items()
            ),
            *(
                (tag, commit, SkillVersionState.CONFLICTING)
                for tag, commit in remote_tags.items()
                if local_tags.get(tag, commit) != commit
            ),
            *(
                (tag, commit, SkillVersionState.PENDING)
                for tag, commit in tags_by_prefix[PENDING_REF_PREFIX].items()
            ),
            *(
                (tag, commit, SkillVersionState.ARCHIVED)
                for tag, commit in tags_by_prefix[ARCHIVED_REF_PREFIX].items()
            ),
        ]
        versions = (
            SkillVersion(*parts, commit, state) for tag, commit, state in states if (parts := parse_tag(tag))
        )
        return sorted(versions, key=lambda version: (version.name, version.sort_key))

    def list_published_versions(self, name: str) -> list[SkillVersion]:
        return [version for version in self.list_versions(name) if version.is_published]

    def get_version(self, name: str, label: str = "", warnings: Sequence[str] = ()) -> SkillVersion:
        """Return the version `label`, or the latest if it is empty. `warnings` become an error's evidence."""
        versions = self.list_versions(name)
        matches = (
            version for version in versions if (version.label == label if label else version.is_published)
        )
        if latest_match := find_latest_version(matches):
            return latest_match
        if not versions:
            raise InvalidRequestError(
                f"{name} has no published version.",
                evidence="\n".join(warnings),
                next_step="Publish the skill, or check the name with `loomwork skill list`.",
            )
        labels = ", ".join(version.label for version in versions[-10:])
        raise InvalidRequestError(
            f"{name} has no version {label[:50] or 'that is published'}.",
            evidence="\n".join(warnings),
            next_step=f"Specify one of these versions after an @: {labels}.",
        )

    def read_metadata(self, version: SkillVersion) -> SkillVersionMetadata:
        line = self.git.read_output("log", "-1", "--format=%an <%ae>%x00%cI%x00%b", version.commit, "--")
        author, date, note = [*line.split("\0", 2), "", ""][:3]
        return SkillVersionMetadata(author[:200], date, note.strip()[:500])

    def has_contents(self, version: SkillVersion, contents: SkillContents) -> bool:
        try:
            return self.read_contents(version) == contents
        except InvalidRequestError, GitCommandError:  # A teammate's commit may not be a valid skill.
            return False

    def read_contents(self, version: SkillVersion) -> dict[str, SkillFile]:
        """Read and validate the files of `version`. The commit is untrusted, because anyone can push one."""
        skill_label, size_bytes, entries = str(version), 0, []
        directory = f"skills/{version.name}/"
        if not (lines := self.git.read_fields("ls-tree", "-r", "-l", "-z", version.commit, "--", directory)):
            raise InvalidRequestError(
                f"The tag {version.tag} has no directory {directory}.",
                next_step="The skill's author must publish a later version with `loomwork skill publish`.",
            )
        for line in lines:
            header, path = line.replace(f"\t{directory}", "\t", 1).split("\t", 1)
            mode, _, blob, length = header.split()
            if mode not in _FILE_MODES.values():
                raise build_special_file_error(skill_label, path)
            size_bytes += int(length)
            entries.append((path, blob, mode == _FILE_MODES[True]))
        validate_size(skill_label, len(entries), size_bytes)
        validate_paths(skill_label, [path for path, _, _ in entries])
        blobs = self.repository.read_blobs({blob for _, blob, _ in entries})
        return {
            path: SkillFile(blobs[blob], is_executable)
            for path, blob, is_executable in entries
            if IGNORED_NAMES.isdisjoint(path.split("/"))
        }

    def read_definition_files(
        self, versions: Collection[SkillVersion]
    ) -> dict[SkillVersion, dict[str, SkillFile]]:
        files_by_object_name = {
            f"{version.commit}:skills/{version.name}/{name}": (version, name)
            for version in versions
            for name in DEFINITION_FILES
        }
        files_by_version: dict[SkillVersion, dict[str, SkillFile]] = {version: {} for version in versions}
        for object_name, data in self.read_files(files_by_object_name, MAX_DEFINITION_FILE_BYTES).items():
            version, name = files_by_object_name[object_name]
            files_by_version[version][name] = SkillFile(data)
        return files_by_version

    def read_files(self, object_names: Collection[str], max_bytes: int = 2**62) -> dict[str, bytes]:
        """Return the content of each `COMMIT:PATH` in `object_names` that is a file within `max_bytes`."""
        if not object_names:
            return {}
        format_option = "--batch-check=%(objecttype) %(objectsize) %(objectname)"
        lines = self.git.read_output(
            "cat-file", format_option, stdin=os.fsencode("\n".join(object_names))
        ).split("\n")
        blobs_by_object_name = {
            object_name: fields[2]
            for object_name, fields in zip(object_names, map(str.split, lines), strict=True)
            if fields[0] == "blob" and int(fields[1]) <= max_bytes
        }
        data_by_blob = self.repository.read_blobs(set(blobs_by_object_name.values()))
        return {object_name: data_by_blob[blob] for object_name, blob in blobs_by_object_name.items()}

    @cached_property
    def author(self) -> str:
        identity = self.git.read_output("var", "GIT_AUTHOR_IDENT", accepted_exit_codes=None)
        return identity.rsplit(" ", 2)[0] if identity else "Loomwork <loomwork@localhost>"

    def create_commit(
        self, files: SkillContents, message: str, parent: str | None, *, replace_tree: bool = False
    ) -> str:
        """Commit `files` on top of the tree of `parent`, or as the entire tree if `replace_tree` is true.

        This uses fast-import, so git filters do not alter the content.
        """

        def format_data_command(data: bytes) -> bytes:
            return b"data %d\n%b\n" % (len(data), data)

        stream = [
            os.fsencode(f"commit refs/scratch\nmark :1\ncommitter {self.author} now\n"),
            format_data_command(message.encode(errors="replace")),
            f"from {parent}^0\n".encode() if parent else b"",
            b"deleteall\n" if replace_tree else b"",
        ]
        for path, file in files.items():
            stream += [
                os.fsencode(f"M {_FILE_MODES[file.is_executable]} inline {path}\n"),
                format_data_command(file.data),
            ]
        stream.append(b"\nget-mark :1\n")
        return self.git.read_output(
            "fast-import", "--quiet", "--force", "--date-format=now", stdin=b"".join(stream)
        )

    def update_refs(self, changes: Mapping[str, str | None]) -> None:
        """Point each ref at its commit, or delete it for None. A tag can be created but never moved."""
        if changes:
            self.repository.update_refs(
                *(
                    f"{'create' if ref.startswith(TAG_PREFIX) else 'update'} {ref} {commit}"
                    if commit
                    else f"delete {ref}"
                    for ref, commit in changes.items()
                )
            )
            # Every search lists the tags, which is faster with packed refs.
            self.git.run("pack-refs", "--all")

    def archive_version(self, pending_version: SkillVersion) -> None:
        archived_ref = f"{ARCHIVED_REF_PREFIX}{pending_version.name}/v{pending_version.label}"
        self.update_refs(
            {archived_ref: pending_version.commit, PENDING_REF_PREFIX + pending_version.tag: None}
        )
