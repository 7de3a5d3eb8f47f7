"""Reads and writes the objects and refs of the user's repository, never a checkout or its index."""

import io
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path

from loomwork.workers.base.errors import InfrastructureError, InvalidRequestError
from loomwork.workers.git.client import Git, is_object_id, join_with_nul, list_hook_overrides
from loomwork.workers.git.merge_output import parse_conflicted_merge
from loomwork.workers.git.models import DIRECTORY_MODE, MergeResult, Revision, Snapshot, TreeChange, TreeEntry

# In the private git directory of a slot or lane, it contains the path of the user's common directory.
ORIGIN_FILE = "loomwork-origin"
_MIN_GIT_VERSION = (2, 38)  # merge-tree --write-tree
_MAX_CACHED_DIFFS = 64


@dataclass(frozen=True)
class Repository:
    root: Path  # the top-level directory of the user's checkout
    common_dir: Path
    git: Git

    @classmethod
    def from_directory(cls, directory: Path) -> Repository:
        git = Git(directory)
        result = git.run(
            "rev-parse",
            "--path-format=absolute",
            "--show-toplevel",
            "--git-common-dir",
            accepted_exit_codes=None,
        )
        if result.returncode:
            raise InvalidRequestError(
                f"{directory} is not inside a git repository's checkout.",
                evidence=result.stderr.decode(errors="replace"),
                next_step="Change to your project's directory, or run `git init` and create a first commit.",
            )
        root, common_dir = map(Path, os.fsdecode(result.stdout).splitlines()[-2:])
        if (common_dir / ORIGIN_FILE).is_file():
            common_dir = Path(os.fsdecode((common_dir / ORIGIN_FILE).read_bytes()))
        return cls(root, common_dir, git.with_directory(root))

    def configure_for_writing(self, variables: Mapping[str, str]) -> Repository:
        """Return a copy that disables hooks and commits as the user, or as Loomwork without an identity."""
        version = self.git.read_output("version")
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < _MIN_GIT_VERSION:
            raise InfrastructureError(f"{version} is too old.", next_step="Install git 2.38 or later.")
        git = self.git.with_environment(**variables)
        for key, value in list_hook_overrides(git.read_fields("config", "--list", "-z", "--name-only")):
            git = git.with_options("-c", f"{key}={value}")
        for role in ("AUTHOR", "COMMITTER"):
            if not git.is_successful("var", f"GIT_{role}_IDENT"):
                git = git.with_environment(
                    **{f"GIT_{role}_NAME": "Loomwork", f"GIT_{role}_EMAIL": "loomwork@localhost"}
                )
        return replace(self, git=git)

    def resolve_head(self) -> Revision:
        if head := self.resolve_revision("HEAD"):
            return head
        raise InvalidRequestError(
            f"The repository at {self.root} has no commit yet.",
            next_step="Create a first commit: git add -A && git commit --allow-empty -m 'Start'",
        )

    def get_head_ref(self) -> str:
        """Return the full ref name of the current branch, or an empty string if HEAD is detached."""
        return self.git.read_output("symbolic-ref", "-q", "HEAD", accepted_exit_codes=None)

    def resolve_revision(self, name: str) -> Revision | None:
        result = self.git.run(
            "rev-parse", f"{name}^{{tree}}", f"{name}^{{commit}}", "--", accepted_exit_codes=None
        )
        return None if result.returncode else Revision(*result.stdout.decode().split()[:2])

    def resolve_snapshot(self, ref: str) -> Snapshot | None:
        names = (f"{name}^{{{kind}}}" for name in (ref, f"{ref}^") for kind in ("tree", "commit"))
        result = self.git.run("rev-parse", *names, "--", accepted_exit_codes=None)
        ids = result.stdout.decode().split()
        return None if result.returncode else Snapshot(Revision(*ids[:2]), Revision(*ids[2:4]))

    def list_refs(self, *prefixes: str) -> dict[str, str]:
        listing = self.git.read_output("for-each-ref", "--format=%(refname) %(objectname)", *prefixes)
        return dict(line.split(" ") for line in listing.split("\n") if line)

    def is_ancestor(self, ancestor: str, descendant: str) -> bool:
        return self.git.is_successful("merge-base", "--is-ancestor", ancestor, descendant)

    def find_merge_base(self, first_commit: str, second_commit: str) -> Revision | None:
        commit = self.git.read_output("merge-base", first_commit, second_commit, accepted_exit_codes=(0, 1))
        return self.resolve_revision(commit) if commit else None

    def create_commit(self, tree: str, parents: Sequence[str], message: str) -> Revision:
        arguments = [argument for parent in parents for argument in ("-p", parent)]
        text = message.replace("\0", "").encode(errors="replace")
        return Revision(
            tree, self.git.read_output("commit-tree", "--no-gpg-sign", *arguments, tree, stdin=text)
        )

    def update_refs(self, *instructions: str) -> None:
        """Apply `git update-ref --stdin` instructions in one transaction."""
        self.git.run(
            "update-ref",
            "--no-deref",
            "--stdin",
            stdin=os.fsencode("".join(f"{instruction}\n" for instruction in instructions)),
        )

    def merge_snapshot(self, snapshot: Snapshot, onto: Revision) -> MergeResult:
        """Merge the changes of `snapshot` onto `onto`, without a checkout."""
        if snapshot.parent == onto:
            return MergeResult(snapshot.work.tree)
        if snapshot.is_empty:
            return MergeResult(onto.tree)
        # git 2.38 has no --merge-base option. A temporary commit on the snapshot's parent forces that base.
        target = self.create_commit(onto.tree, [snapshot.parent.commit], "Merge target")
        process = self.git.run(
            "merge-tree",
            "--write-tree",
            "-z",
            target.commit,
            snapshot.work.commit,
            accepted_exit_codes=(0, 1),
        )
        if not (fields := os.fsdecode(process.stdout).split("\0")[:-1]):
            raise InfrastructureError(
                f"git could not merge {snapshot.work.commit} onto {onto.commit}.",
                next_step="Check the repository with `git fsck`, then run the same command again.",
            )
        return parse_conflicted_merge(fields) if process.returncode else MergeResult(fields[0])

    def list_changes(self, before: str, after: str, *, has_directories: bool = False) -> list[TreeChange]:
        """Return the changed files and, with `has_directories`, the directories that contain them."""
        # A worktree is reset by the reverse of the change that was graded, so both orders share one result.
        is_reversed = before > after
        are_immutable = is_object_id(before) and is_object_id(after)
        read_diff = self._read_cached_diff if are_immutable else self._read_raw_diff
        fields = read_diff(*sorted((before, after))).split("\0")[:-1]
        changes = []
        for header, path in zip(fields[::2], fields[1::2], strict=True):
            old_mode, new_mode, old_blob, new_blob, status = header[1:].split()
            if has_directories or DIRECTORY_MODE not in (old_mode, new_mode):
                old = None if status == "A" else TreeEntry(old_mode, old_blob)
                new = None if status == "D" else TreeEntry(new_mode, new_blob)
                changes.append(TreeChange(path, new, old) if is_reversed else TreeChange(path, old, new))
        return changes

    def _read_raw_diff(self, before: str, after: str) -> str:
        return self.git.read_output(
            "diff-tree", "-r", "-t", "-z", "--no-renames", "--ignore-submodules=none", before, after
        )

    @cached_property
    def _read_cached_diff(self) -> Callable[[str, str], str]:
        return lru_cache(_MAX_CACHED_DIFFS)(self._read_raw_diff)

    def format_diff(self, before: str, after: str, paths: Sequence[str] = ()) -> str:
        return self.git.run("diff-tree", "-p", "-M", before, after, "--", *paths).stdout.decode(
            errors="replace"
        )

    def format_diffstat(self, before: str, after: str) -> str:
        return self.git.run("diff-tree", "--stat=120", "-M", before, after).stdout.decode(errors="replace")

    def list_paths(self, tree: str) -> list[str]:
        return self.git.read_fields("ls-tree", "-r", "-z", "--name-only", tree)

    def has_path(self, tree: str, path: str) -> bool:
        return self.git.is_successful("cat-file", "-e", f"{tree}:{path}")

    def has_word(self, tree: str, word: str) -> bool:
        """Whether any text file of `tree` contains `word`."""
        return self.git.is_successful("grep", "-qIwF", "-e", word, tree)

    def read_file(self, tree: str, path: str) -> bytes | None:
        result = self.git.run("cat-file", "blob", f"{tree}:{path}", accepted_exit_codes=None)
        return None if result.returncode else result.stdout

    def get_blob_sizes(self, blobs: Collection[str]) -> dict[str, int]:
        listing = self.git.read_output(
            "cat-file", "--batch-check=%(objectsize)", stdin="\n".join(blobs).encode()
        )
        return dict(zip(blobs, map(int, listing.split()), strict=True))

    def read_blobs(self, blobs: Collection[str]) -> dict[str, bytes]:
        result = self.git.run("cat-file", "--batch=%(objectsize)", stdin="\n".join(blobs).encode())
        stream = io.BytesIO(result.stdout)
        return {blob: stream.read(int(stream.readline()) + 1)[:-1] for blob in blobs}

    def write_blob(self, content: bytes) -> str:
        return self.git.read_output("hash-object", "-w", "--stdin", stdin=content)

    def update_tree(self, tree: str, entries: Mapping[str, TreeEntry | None]) -> str:
        """Return `tree` with `entries` applied. An entry of None deletes its path."""
        deletion = TreeEntry("0", "0" * len(tree))
        removals_first = sorted(entries.items(), key=lambda item: item[1] is not None)
        lines = [
            f"{(entry or deletion).mode} {(entry or deletion).blob}\t{path}" for path, entry in removals_first
        ]
        with self.git.open_temporary_index(tree) as git:
            git.run("update-index", "-z", "--index-info", stdin=join_with_nul(lines))
            return git.read_output("write-tree")
