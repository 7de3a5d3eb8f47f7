"""Transfers payload commits through a git remote. Each contains a JSON message, files and git objects."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.git.client import join_with_nul
from loomwork.workers.git.repository import Repository

_MESSAGE_FILE = "message.json"
_OPEN_MARKER_REF = "open"  # worker nodes push results only while this ref exists
_TRANSFER_TIMEOUT_SECONDS = 1800
_get_type_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


def resolve_transport_url(repository: Repository, remote: str) -> str:
    """Return a URL for `remote` that other machines can use, resolving a remote name or a relative path."""
    url = repository.git.read_output("ls-remote", "--get-url", "--", remote)
    if url.startswith("-") or re.match(r"https?://[^/]*@", url) or SecretRedactor({}).redact_text(url) != url:
        raise InvalidRequestError(
            "The transport URL contains credentials, which Temporal would store.",
            next_step="Remove the credentials, and authenticate with SSH or a git credential helper.",
        )
    return str(Path(url).resolve()) if Path(url).exists() else url


@dataclass(frozen=True)
class GitTransport:
    """Blocking git operations on the remote `url`. Ref names are relative to the namespace of `run_id`."""

    repository: Repository
    url: str
    run_id: str

    def create_payload_commit(
        self,
        message: object,
        *,
        commits: Sequence[str] = (),
        trees: Sequence[str] = (),
        files: Iterable[Path] = (),
    ) -> str:
        """Commit `message` and `files`. Pushing the commit also transfers `commits` and `trees`."""
        contents = {path.name: path.read_bytes() for path in files if path.exists()}
        contents[_MESSAGE_FILE] = _get_type_adapter(type(message)).dump_json(message, by_alias=True)
        entries = [
            f"100644 blob {self.repository.write_blob(data)}\t{name}" for name, data in contents.items()
        ]
        entries += (f"040000 tree {tree}\t{tree}" for tree in set(trees))
        tree = self.repository.git.read_output("mktree", "-z", stdin=join_with_nul(entries))
        return self.repository.create_commit(tree, list(dict.fromkeys(commits)), "Payload").commit

    def fetch_payload[Message](
        self,
        name: str,
        payload_commit: str,
        message_type: type[Message],
        paths_by_file_name: Mapping[str, Path] = {},
    ) -> Message:
        """Fetch the ref `name` and return its message. Write the files in `paths_by_file_name`."""
        self._fetch_refspecs(self._qualify_ref(name))
        for file_name, path in paths_by_file_name.items():
            if (content := self.repository.read_file(payload_commit, file_name)) is not None:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
        message: Message = _get_type_adapter(message_type).validate_json(
            self.repository.read_file(payload_commit, _MESSAGE_FILE) or b""
        )
        return message

    def push_refs(self, commits_by_ref_name: Mapping[str, str]) -> None:
        """Force-push each commit of `commits_by_ref_name`. An empty commit id deletes the ref."""
        refspecs = (
            f"+{commit}:{self._qualify_ref(name)}".replace("+:", ":")
            for name, commit in commits_by_ref_name.items()
        )
        options = ("--no-verify", "--no-signed", "--no-follow-tags", "--recurse-submodules=no")
        self._run_git("push", *options, "--", self.url, *refspecs)

    def fetch_refs(self, names: Iterable[str], ref_prefix: str) -> None:
        self._fetch_refspecs(*(f"+{self._qualify_ref(name)}:{ref_prefix}/{name}" for name in names))

    def list_refs(self, pattern: str = "*") -> dict[str, str]:
        lines = self._run_git("ls-remote", "--refs", "--", self.url, self._qualify_ref(pattern)).splitlines()
        return {ref.removeprefix(self._qualify_ref("")): commit for commit, ref in map(str.split, lines)}

    def open(self, head: str) -> None:
        self.push_refs({_OPEN_MARKER_REF: head})

    def is_open(self) -> bool:
        return bool(self.list_refs(_OPEN_MARKER_REF))

    def close(self) -> dict[str, str]:
        """Signal worker nodes to stop pushing, and return the remaining refs."""
        self.push_refs({_OPEN_MARKER_REF: ""})
        return self.list_refs()

    def _qualify_ref(self, name: str) -> str:
        return f"refs/loomwork-transport/{self.run_id}/{name}"

    def _fetch_refspecs(self, *refspecs: str) -> None:
        options = ("--no-write-fetch-head", "--no-tags", "--no-recurse-submodules", "--no-prune")
        self._run_git("fetch", *options, "--", self.url, *refspecs)

    def _run_git(self, command: str, *arguments: str) -> str:
        completed_process = self.repository.git.run(
            command, "--quiet", *arguments, timeout_seconds=_TRANSFER_TIMEOUT_SECONDS
        )
        return completed_process.stdout.decode()
