"""A read-only view of a repository that runs each query once."""

import subprocess
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from loomwork.workers.git.client import Git
from loomwork.workers.git.models import Revision
from loomwork.workers.git.repository import Repository

_CACHED_COMMANDS = ("log", "merge-base", "symbolic-ref")


@dataclass(frozen=True)
class _CachingGit(Git):
    _results: dict[object, subprocess.CompletedProcess[bytes]] = field(default_factory=dict)

    def run(self, *arguments: str, **options: Any) -> subprocess.CompletedProcess[bytes]:
        if arguments[0] not in _CACHED_COMMANDS:
            return super().run(*arguments, **options)
        if (key := (self.directory, arguments, *options.items())) not in self._results:
            self._results[key] = super().run(*arguments, **options)
        return self._results[key]


@dataclass(frozen=True)
class CachingRepository(Repository):
    """It does not see a ref move after its first read, so use it for one report, and never to update refs."""

    _revisions_by_name: dict[str, Revision | None] = field(default_factory=dict)

    @classmethod
    def from_repository(cls, repository: Repository) -> CachingRepository:
        git = repository.git
        return cls(
            repository.root, repository.common_dir, _CachingGit(git.directory, git.environment, git.options)
        )

    def resolve_revisions(self, names: Collection[str]) -> list[Revision | None]:
        """Resolve `names` with one git process."""
        if new_names := [name for name in names if name not in self._revisions_by_name]:
            requests = "".join(f"{name}^{{tree}}\n{name}^{{commit}}\n" for name in new_names)
            lines = self.git.read_output(
                "cat-file", "--batch-check=%(objectname)", stdin=requests.encode(errors="surrogateescape")
            ).split("\n")
            for name, tree, commit in zip(new_names, lines[::2], lines[1::2], strict=True):
                # An object that does not exist is reported as "NAME missing".
                revision = self._revisions_by_name[name] = None if " " in commit else Revision(tree, commit)
                if revision:
                    self._revisions_by_name[commit] = revision
        return [self._revisions_by_name[name] for name in names]

    def resolve_revision(self, name: str) -> Revision | None:
        return self.resolve_revisions([name])[0]

    def find_merge_base(self, first_commit: str, second_commit: str) -> Revision | None:
        if first_commit == second_commit:
            return self.resolve_revision(first_commit)
        return super().find_merge_base(*sorted((first_commit, second_commit)))

    def is_ancestor(self, ancestor: str, descendant: str) -> bool:
        """Answer from the merge base, which serves both directions and `find_merge_base` too."""
        older, newer = self.resolve_revisions([ancestor, descendant])
        merge_base = older and newer and self.find_merge_base(older.commit, newer.commit)
        return bool(older and merge_base and merge_base.commit == older.commit)
