"""Track incremental file changes between commits, or in a worktree."""

import hashlib
import os
import stat
from functools import cached_property

from loomwork.memory.code_graph.blob_cache import MAX_FILE_BYTES, BlobCache
from loomwork.memory.code_graph.languages import detect_graph_language, is_first_party, is_manifest_name
from loomwork.memory.code_graph.paths import get_basename
from loomwork.memory.files.directory_monitor import DirectoryMonitor
from loomwork.memory.files.git_state import GitStateReader, resolve_commit
from loomwork.workers.git.client import Git, GitCommandError, is_object_id

type FileHashChanges = dict[str, str | None]  # Path -> blob hash, or None if the file was deleted.
_STATUS_COMMAND = (
    "status",
    "--porcelain=v2",
    "-z",
    "--branch",
    "--no-ahead-behind",
    "--no-renames",
    "--untracked-files=all",
    "--ignored=matching",  # Lists an ignored directory without reading it.
    "--ignore-submodules=all",
)
_FIELDS_BEFORE_PATH = {"1": 8, "u": 10, "?": 1}  # By entry type of `git status --porcelain=v2`.
_REGULAR_FILE_MODE_PREFIX = "100"  # Excludes symlinks and submodules.
_UNREAD_HASH = "unread"  # Stands in for the hash of a file that is indexed by path only.


class CommitTracker:
    def __init__(self, git: Git) -> None:
        self._git = git
        self.commit: str | None = None
        self.hashes_by_path: dict[str, str] = {}
        self.missing_blobs: FileHashChanges = {}

    def switch_commit(self, commit: str | None) -> FileHashChanges:
        """Switch to `commit` and return the changed files. None represents a branch with no commits."""
        if commit is not None and not is_object_id(commit):
            commit = resolve_commit(self._git, commit)
        if commit == self.commit and not self.missing_blobs:
            return {}
        try:
            changes = (
                self._diff_commits(self.commit, commit)
                if self.commit and commit
                else self._list_full_tree(commit)
            )
        except GitCommandError:  # The previous commit may have been pruned.
            changes = self._list_full_tree(commit and resolve_commit(self._git, commit))
        if commit and self._is_partial_clone:
            changes = self._exclude_missing_blobs(self.missing_blobs | changes, commit)
        for path, content_hash in changes.items():
            if content_hash:
                self.hashes_by_path[path] = content_hash
            else:
                self.hashes_by_path.pop(path, None)
        self.commit = commit
        return changes

    @cached_property
    def _is_partial_clone(self) -> bool:
        return self._git.is_successful("config", "--get-regexp", r"^remote\..*\.promisor$")

    def _exclude_missing_blobs(self, changes: FileHashChanges, commit: str) -> FileHashChanges:
        """Treat files whose blobs a partial clone lacks as deleted, or git would fetch them one at a time."""
        listing = self._git.read_output(
            "rev-list", "--objects", "--no-walk", "--quiet", "--missing=print", commit
        )
        missing_hashes = set(listing.replace("?", "").split())
        self.missing_blobs = {
            path: content_hash for path, content_hash in changes.items() if content_hash in missing_hashes
        }
        return changes | dict.fromkeys(self.missing_blobs)

    def _diff_commits(self, old_commit: str, new_commit: str) -> FileHashChanges:
        fields = self._git.read_fields("diff-tree", "-r", "-z", "--no-renames", old_commit, new_commit, "--")
        changes: FileHashChanges = {}
        for header, path in zip(fields[::2], fields[1::2], strict=True):
            _, mode, _, content_hash, _ = header.split()
            changes[path] = content_hash if mode.startswith(_REGULAR_FILE_MODE_PREFIX) else None
        return changes

    def _list_full_tree(self, commit: str | None) -> FileHashChanges:
        changes: FileHashChanges = dict.fromkeys(self.hashes_by_path)
        for entry in self._git.read_fields("ls-tree", "-r", "-z", "--full-tree", commit) if commit else ():
            if entry.startswith(_REGULAR_FILE_MODE_PREFIX):
                header, _, path = entry.partition("\t")
                changes[path] = header[len("100644 blob ") :]
        return changes


class WorktreeTracker:
    """Tracks the files of HEAD, overlaid with the on-disk content of those that `git status` reports.

    `git status` is skipped if `monitor` shows that it would list no other files than before.
    """

    def __init__(self, git: Git, blob_cache: BlobCache, monitor: DirectoryMonitor) -> None:
        self._git = git
        self._blob_cache = blob_cache
        self._monitor = monitor
        self._git_state = GitStateReader(git)
        self._status_inputs: object = None
        self._head = CommitTracker(git)
        self._dirty_files: FileHashChanges = {}
        self._ignored_paths: set[str] = set()  # A directory has a trailing slash.

    def detect_changes(self) -> FileHashChanges:
        """Return the changes since the previous call. The result can include unchanged files."""
        changed_paths, previous_inputs = self._monitor.read_changes(), self._status_inputs
        self._status_inputs = self._git_state.read_status_inputs() if self._monitor.is_active else None
        if (
            changed_paths is None
            or self._status_inputs != previous_inputs
            or self._head.missing_blobs  # A fetch of these changes no watched file.
            or any(map(self._requires_status, changed_paths))
        ):
            return self._read_status()
        changes = {
            path: self._hash_file(path)
            for path in changed_paths
            if self._is_known_file(path) and is_first_party(path)
        }
        if changes:
            self._dirty_files |= changes
            blobs = self._blob_cache.uncommitted_blobs
            for content_hash in blobs.keys() - self._dirty_files.values():
                del blobs[content_hash]
        return changes

    def _is_known_file(self, path: str) -> bool:
        return path in self._head.hashes_by_path or path in self._dirty_files

    def _requires_status(self, changed_path: str) -> bool:
        """Return whether `changed_path` contains ignore rules, or is a new file that git may ignore."""
        return get_basename(changed_path) in (".gitignore", ".git") or (
            not self._is_known_file(changed_path)
            and changed_path not in self._ignored_paths
            and os.path.lexists(os.path.join(self._git.directory, changed_path))
        )

    def _read_status(self) -> FileHashChanges:
        head, paths, self._ignored_paths = None, [], set()
        for entry in self._git.read_fields(*_STATUS_COMMAND):
            if entry.startswith("# branch.oid "):
                head = None if entry.endswith("(initial)") else entry.split()[-1]
            elif entry.startswith("! "):
                self._ignored_paths.add(entry.removeprefix("! "))
            elif entry[0] in _FIELDS_BEFORE_PATH:
                paths.append(entry.split(" ", _FIELDS_BEFORE_PATH[entry[0]])[-1])
        ignored_directories = tuple(path for path in self._ignored_paths if path.endswith("/"))
        self._monitor.update_watches({".git/", *ignored_directories})
        self._blob_cache.uncommitted_blobs = {}
        # After `git rm --cached`, a listed file can be in an ignored directory, which is not watched.
        dirty_files = {
            path: None if path.startswith(ignored_directories) else self._hash_file(path)
            for path in filter(is_first_party, paths)
        }
        changes = self._head.switch_commit(head)
        changes |= {path: self._head.hashes_by_path.get(path) for path in self._dirty_files} | dirty_files
        self._dirty_files = dirty_files
        return changes

    def _hash_file(self, path: str) -> str | None:
        absolute_path = os.path.join(self._git.directory, path)
        try:
            if not stat.S_ISREG(os.lstat(absolute_path).st_mode):
                return None
            if not detect_graph_language(path) and not is_manifest_name(get_basename(path)):
                return _UNREAD_HASH
            with open(absolute_path, "rb") as stream:
                content = stream.read(MAX_FILE_BYTES + 1)
        except FileNotFoundError, NotADirectoryError:
            return None
        except PermissionError:
            content = b"\0"  # `decode_source` rejects a NUL byte, so the file is reported as unreadable.
        # Use git's blob hash, so that the cached scan is still valid after the file is committed.
        content_hash = hashlib.sha1(
            b"blob %d\0%s" % (len(content), content), usedforsecurity=False
        ).hexdigest()
        self._blob_cache.uncommitted_blobs[content_hash] = content
        return content_hash
