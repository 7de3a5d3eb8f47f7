"""Parsing of citations into evidence, with a digest of the cited content."""

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from loomwork.memory.facts.evidence.file_trees import MAX_FILE_BYTES, WorktreeFiles
from loomwork.memory.files.git_state import resolve_commit
from loomwork.workers.base.errors import InvalidRequestError

_DIRECTORY_KIND = "folder"  # stored in the database and in export files
_CITATION_KINDS = ("file", "symbol", "commit", "test", "command", "url")
# Groups: path, the symbol after `::`, `#` or `:`. Line numbers (`:10-20`, `#L10`) are discarded.
_PATH_WITH_LINES_OR_SYMBOL = re.compile(r"(.+?)(?:(?::|#L)\d+(?:[-:]L?\d+)?|(?:::|#|:)(.+))?", re.DOTALL)
_MAX_CACHED_OUTLINES = 256
_symbol_hash_cache: dict[tuple[str, str], dict[str, str]] = {}


class FactEvidence(NamedTuple):
    """A parsed citation. Only evidence with a `path` can be checked."""

    kind: str  # one of `_CITATION_KINDS`, or `_DIRECTORY_KIND`
    target: str
    path: str | None = None
    symbol: str | None = None
    digest: str | None = None
    # Other symbols in the file with the same body. They must not be mistaken for a rename of `symbol`.
    identical_symbols: Sequence[str] = ()

    def __str__(self) -> str:
        is_kind_implied = self.kind in ("file", _DIRECTORY_KIND, "symbol", "url")
        return self.target if is_kind_implied else f"{self.kind}:{self.target}"


def parse_citation(citation: str, worktree: WorktreeFiles | None, directory: Path) -> FactEvidence:
    """Parse `kind:target`. The kind is optional for a URL, a path and `path#symbol`."""
    kind, _, target = citation.partition(":")
    if (kind := kind.lower()) not in _CITATION_KINDS or not (target := target.strip()):
        kind, target = "url" if re.match(r"\w+://", citation) else "file", citation
    if kind in ("command", "url"):
        return FactEvidence(kind, target)
    if not worktree:
        raise InvalidRequestError(
            f"A global fact cannot cite {citation!r}, because global facts belong to no repository.",
            next_step="Save the fact in a project, or cite a URL or a command.",
        )
    if kind == "commit":
        return FactEvidence(kind, resolve_commit(worktree.git, target))
    location_match = _PATH_WITH_LINES_OR_SYMBOL.fullmatch(target)
    assert location_match
    for name, symbol in ((target, None), location_match.groups()):
        if path := _resolve_worktree_path(name, worktree, directory):
            return capture_evidence(kind, path, symbol, worktree)
    if kind == "test" and not re.search(r"/.*\.\w+$", location_match[1]):
        return FactEvidence(kind, target)  # a test name without a path
    raise InvalidRequestError(
        f"{location_match[1]!r} is not a file or directory in {worktree.root}.",
        next_step="Cite a path in that worktree, path#symbol, a URL, commit:HASH, test:NAME or command:TEXT.",
    )


def capture_evidence(kind: str, path: str, symbol: str | None, worktree: WorktreeFiles) -> FactEvidence:
    if (content := worktree.read_file(path)) is None:
        return FactEvidence(_DIRECTORY_KIND, f"{path}/", path)
    if len(content) > MAX_FILE_BYTES:
        raise InvalidRequestError(
            f"{path} is larger than {MAX_FILE_BYTES:,} bytes.",
            next_step="Cite a smaller file, or the file's directory.",
        )
    if not symbol:
        return FactEvidence(kind if kind == "test" else "file", path, path, digest=hash_content(content))
    digests_by_symbol = hash_symbols(path, content)
    normalized_symbol = re.sub(r"\[.*\]$|\(\)$", "", symbol).replace("::", ".")
    names = (
        [normalized_symbol]
        if normalized_symbol in digests_by_symbol
        else [name for name in digests_by_symbol if name.endswith(f".{normalized_symbol}")]
    )
    if len(names) == 1:
        kind, target = ("test", f"{path}::{names[0]}") if kind == "test" else ("symbol", f"{path}#{names[0]}")
        identical_symbols = [
            name
            for name, digest in digests_by_symbol.items()
            if digest == digests_by_symbol[names[0]] and name != names[0]
        ]
        return FactEvidence(kind, target, path, names[0], digests_by_symbol[names[0]], identical_symbols)
    if not names and (kind == "test" or not digests_by_symbol) and symbol.encode() in content:
        # For a test named by a string literal, or a language without a grammar, hash the entire file.
        return FactEvidence(kind, f"{path}#{symbol}", path, digest=hash_content(content))
    raise InvalidRequestError(
        f"{path} declares {'more than one' if names else 'no'} {symbol!r}.",
        evidence=", ".join((names or list(digests_by_symbol))[:20]),
        next_step="Cite a symbol by its full name, or the file alone.",
    )


def hash_content(content: bytes) -> str:
    """Return a digest of `content` that is the same for CRLF and LF line endings."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:20]


def hash_symbols(path: str, content: bytes) -> dict[str, str]:
    """Return the digest of each symbol. The symbol's name is excluded, so that a rename is detectable."""
    from loomwork.compress.syntax import find_declarations, get_path_language

    if not (language := get_path_language(path)):
        return {}
    if (cached_hashes := _symbol_hash_cache.get(key := (language, hash_content(content)))) is not None:
        return cached_hashes
    body_lines_by_symbol: dict[str, list[bytes]] = {}  # overloads share a name
    for declaration in find_declarations(content, language):
        parts = re.split(rb"(\w+)", content[declaration.start_byte : declaration.end_byte])
        name = declaration.name.encode()
        body = b"".join(b"\0" if part == name else part for part in parts)
        body_lines_by_symbol.setdefault(declaration.qualified_name, []).extend(
            filter(None, map(bytes.rstrip, body.splitlines()))
        )
    if len(_symbol_hash_cache) >= _MAX_CACHED_OUTLINES:
        _symbol_hash_cache.clear()
    digests_by_symbol = _symbol_hash_cache[key] = {
        name: hash_content(b"\n".join(lines)) for name, lines in body_lines_by_symbol.items()
    }
    return digests_by_symbol


def _resolve_worktree_path(name: str, worktree: WorktreeFiles, directory: Path) -> str | None:
    """Return `name` as a path relative to the worktree root, or None if it does not exist there."""
    root = worktree.root.resolve()
    for base in (directory, root):
        for variant in (name, name.replace("\\", "/")):
            if os.path.exists(base / variant) and (path := (base / variant).resolve()).is_relative_to(root):
                return path.relative_to(root).as_posix()
    return None
