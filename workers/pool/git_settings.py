"""Reads the parts of the user's git state that each private git directory starts from."""

import json
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from loomwork.workers.git.client import list_hook_overrides
from loomwork.workers.git.repository import Repository

NO_PUSH_URL = "loomwork-never-pushes://"
_COPIED_REFS = ("refs/heads", "refs/tags", "refs/remotes", "refs/notes", "refs/replace")
_PATH_CONDITIONS = ("includeif.gitdir", "includeif.onbranch")


@dataclass(frozen=True)
class GitConfigEntry:
    scope: str
    origin: str
    key: str
    value: str


@dataclass(frozen=True)
class GitSettings:
    repository: Repository
    git_dir: Path  # of the user's checkout; differs from the common directory in a linked worktree
    object_format: str
    entries: tuple[GitConfigEntry, ...]

    @classmethod
    def from_repository(cls, repository: Repository) -> GitSettings:
        location = repository.git.read_output("rev-parse", "--absolute-git-dir", "--show-object-format")
        git_dir, _, object_format = location.rpartition("\n")
        fields = repository.git.read_fields("config", "--list", "-z", "--show-scope", "--show-origin")
        entries = []
        for scope, origin, setting in zip(fields[::3], fields[1::3], fields[2::3], strict=True):
            key, separator, value = setting.partition("\n")
            if scope != "command":
                entries.append(
                    GitConfigEntry(scope, origin.removeprefix("file:"), key, value if separator else "true")
                )
        return cls(repository, Path(git_dir), object_format, tuple(entries))

    def get_value(self, key: str) -> str | None:
        return next((entry.value for entry in reversed(self.entries) if entry.key == key), None)

    def is_enabled(self, key: str) -> bool:
        return (self.get_value(key) or "").lower() in ("true", "yes", "on", "1")

    @cached_property
    def sparse_patterns(self) -> str | None:
        """The content of `info/sparse-checkout`, or None if the checkout is not sparse."""
        file = self.git_dir / "info" / "sparse-checkout"
        return (
            os.fsdecode(file.read_bytes())
            if self.is_enabled("core.sparsecheckout") and file.is_file()
            else None
        )

    @cached_property
    def lfs_object_directory(self) -> Path:
        return self.repository.common_dir / (self.get_value("lfs.storage") or "lfs") / "objects"

    @cached_property
    def packed_refs(self) -> str:
        refs = self.repository.list_refs(*_COPIED_REFS)
        return "".join(f"{commit} {name}\n" for name, commit in refs.items())

    def format_config(self, git_dir: Path) -> str:
        """Return the config file of the private git directory `git_dir`.

        The user's files are included by path, so credentials in them are not copied. Git writes only to the
        including file. Under these settings a push fails, and a commit runs no hook and needs no signing key.
        """
        partial_clone = self.get_value("extensions.partialclone")
        push_urls = [entry.value for entry in self.entries if entry.key.endswith(".pushurl")]
        settings = [
            ("core.repositoryformatversion", "1"),
            ("extensions.objectformat", self.object_format),
            *([("extensions.partialclone", partial_clone)] if partial_clone else []),
            *(("include.path", str(self.repository.root / origin)) for origin in self._list_included_files()),
            ("core.bare", "false"),
            ("core.fsmonitor", "false"),
            ("core.hooksPath", str(git_dir / "hooks")),
            ("core.logAllRefUpdates", "true"),
            ("core.sparseCheckout", str(self.sparse_patterns is not None).lower()),
            ("commit.gpgSign", "false"),
            ("tag.gpgSign", "false"),
            ("gc.auto", "0"),
            ("maintenance.auto", "false"),
            ("lfs.storage", "lfs"),
            *list_hook_overrides(entry.key for entry in self.entries),
            (f"url.{NO_PUSH_URL}.pushInsteadOf", ""),
            # pushInsteadOf does not apply to a remote that has its own push URL.
            *((f"url.{NO_PUSH_URL}.insteadOf", url) for url in push_urls),
        ]
        return "".join(_format_setting(key, value) for key, value in settings)

    def _list_included_files(self) -> list[str]:
        """Return the repository's config files, and those included on a condition that only it meets."""
        origins: dict[str, None] = {}
        seen_scopes, seen_origins, previous_key = set(), set(), ""
        for entry in self.entries:
            is_repository_file = entry.scope in ("local", "worktree") and entry.scope not in seen_scopes
            is_conditional = previous_key.startswith(_PATH_CONDITIONS) and entry.origin not in seen_origins
            if is_repository_file or is_conditional:
                origins[entry.origin] = None
            seen_scopes.add(entry.scope)
            seen_origins.add(entry.origin)
            previous_key = entry.key
        return list(origins)


def _format_setting(key: str, value: str) -> str:
    prefix, _, name = key.rpartition(".")
    section, _, subsection = prefix.partition(".")
    header = f"{section} {_quote_value(subsection)}" if subsection else section
    return f"[{header}]\n\t{name} = {_quote_value(value)}\n"


def _quote_value(value: str) -> str:
    return json.dumps(value, ensure_ascii=False)
