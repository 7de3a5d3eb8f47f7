"""Page names. A caller-supplied name is looked up or normalized, and never used directly as a path."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from pathlib import Path

from loomwork.workers.base.text import compute_short_hash

PAGE_SUFFIX = ".md"
_MAX_KEY_BYTES = 120


@lru_cache(maxsize=2**16)
def normalize_page_name(name: str) -> str:
    """Return the lookup key of `name`.

    `Merge Train`, `merge_train.md` and `merge-train` share a key. `C`, `C++` and `C#` do not.
    """
    text = unicodedata.normalize("NFKC", name).casefold().strip().removesuffix(PAGE_SUFFIX)
    text = re.sub(r"\b([a-z])#(?!\w)", r"\1 sharp", text)
    # Category M (combining marks) is retained because many scripts write vowels with it.
    characters = (
        character if character == "+" or unicodedata.category(character)[0] in "LMN" else " "
        for character in text
    )
    key = "-".join("".join(characters).split())
    truncated_key = key.encode()[:_MAX_KEY_BYTES].decode(errors="ignore")
    return (
        key if truncated_key == key else f"{key[: _MAX_KEY_BYTES // 5].rstrip('-')}-{compute_short_hash(key)}"
    )


def iterate_page_files(directory: Path | str, prefix: str = "") -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yield the name and directory entry of each page. Skip symlinks and hidden (editor) files."""
    try:
        entries = list(os.scandir(directory))
    except FileNotFoundError:
        return
    for entry in entries:
        if entry.name.startswith("."):
            continue
        if entry.is_dir(follow_symlinks=False):
            yield from iterate_page_files(entry.path, f"{prefix}{entry.name}/")
        elif entry.name.endswith(PAGE_SUFFIX) and entry.is_file(follow_symlinks=False):
            yield prefix + entry.name.removesuffix(PAGE_SUFFIX), entry


class WikiPageNames:
    def __init__(self, names: Iterable[str]) -> None:
        self.exact_names = set(names)

    def resolve_name(self, name: str) -> str | None:
        """Return the exact name of the page that matches `name`, or None. The directory may be omitted."""
        return name if name in self.exact_names else self._names_by_key.get(normalize_page_name(name))

    @cached_property
    def _names_by_key(self) -> dict[str, str]:
        names = sorted(self.exact_names, reverse=True)
        names_by_basename = {
            normalize_page_name(name.rpartition("/")[2]): name for name in names if "/" in name
        }
        return names_by_basename | {normalize_page_name(name): name for name in names}
