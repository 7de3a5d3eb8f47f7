"""The result of scanning one file. It depends only on the content, so it is cached by content hash."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from loomwork.memory.text.stemming import extract_stems

EXACT_MATCH_PREFIX = "="  # Distinguishes a complete identifier from a word stem in search terms.


class FileScan(NamedTuple):
    imports: Sequence[str] = ()  # Encoded in a language-specific format.
    has_tests: bool = False
    terms: str = ""  # Space-separated search terms for the identifiers that the file defines.
    references: str = ""  # Space-separated names that can refer to another file without an import.
    # Only `package` and `declarations` can affect how other files' imports resolve.
    package: str = ""
    declarations: Sequence[str] = ()
    is_readable: bool = True


def deduplicate_strings(items: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(items))


def build_search_terms(names: Iterable[str]) -> str:
    return " ".join(
        deduplicate_strings(term for name in deduplicate_strings(names) for term in _split_identifier(name))
    )


@lru_cache(maxsize=2**14)
def _split_identifier(name: str) -> list[str]:
    if name.startswith(("__", "test", "Test")):
        return []
    parts = extract_stems(name)
    return [*parts, EXACT_MATCH_PREFIX + name] if len(parts) > 1 or name[0].isupper() else parts
