"""Language detection, and one lazily imported `LanguageModule` for each language family.

Scanning is lexical: it skips strings and comments, and matches imports in the remaining text. This is
several times faster than parsing, and works on files with syntax errors.
"""

import re
from functools import cache
from importlib import import_module
from typing import cast

from loomwork.memory.code_graph.languages.base import LanguageModule

_LANGUAGE_BY_EXTENSION = {
    **dict.fromkeys(("py", "pyi"), "python"),
    **dict.fromkeys(("js", "jsx", "mjs", "cjs"), "javascript"),
    **dict.fromkeys(("ts", "tsx", "mts", "cts"), "typescript"),
    "go": "go",
    "rs": "rust",
    "java": "java",
}
_THIRD_PARTY_PATH = re.compile(r"/(?:node_modules/|site-packages/|vendor/.*\.go$)")
_MANIFEST_NAME = re.compile(r"pyproject\.toml|Cargo\.toml|go\.mod|pnpm-workspace\.yaml|.*\.json")


def detect_graph_language(path: str) -> str | None:
    """Return the language of `path`, or None if the file is unsupported, third-party or minified."""
    language = _LANGUAGE_BY_EXTENSION.get(path.rpartition(".")[2])
    return (
        language
        if language and "." in path and is_first_party(path) and not path.endswith(".min.js")
        else None
    )


def get_language_family(language: str) -> str:
    """Return the family of `language`. Files in the same family can import each other."""
    return "javascript" if language == "typescript" else language


def is_first_party(path: str) -> bool:
    return not _THIRD_PARTY_PATH.search(f"/{path}")


def is_manifest_name(name: str) -> bool:
    return _MANIFEST_NAME.fullmatch(name) is not None


@cache
def load_language_module(language: str) -> LanguageModule:
    return cast(LanguageModule, import_module(f"{__name__}.{get_language_family(language)}"))
