"""Operations on repository-relative paths in git's format. The root directory is the empty string."""

import posixpath
import re
from collections.abc import Iterable
from itertools import takewhile

_DIRECTORY_MODULE_NAMES = frozenset({"__init__", "index", "mod", "lib", "tests", "test"})
_TEST_AFFIX = re.compile(r"^(?:tests?[-_]|Test(?=[A-Z]))|(?:[-_](?:tests?|spec)|(?<=.)Tests?|TestCase|IT)$")


def get_parent_directory(path: str) -> str:
    return path.rpartition("/")[0]


def get_basename(path: str) -> str:
    return path.rpartition("/")[2]


def join_path(directory: str, path: str) -> str:
    joined = f"{directory}/{path}" if directory else path
    if joined.startswith(".") or "/." in joined or "//" in joined or joined.endswith("/"):
        joined = posixpath.normpath(joined)
    return "" if joined == "." else joined


def count_common_directories(first_path: str, second_path: str) -> int:
    """Return the number of leading directories that the two paths have in common."""
    directory_pairs = zip(first_path.split("/")[:-1], second_path.split("/")[:-1], strict=False)
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], directory_pairs))


def find_nearest_path(paths: Iterable[str], reference_path: str) -> str | None:
    return min(
        paths,
        key=lambda path: (-count_common_directories(path, reference_path), len(path), path),
        default=None,
    )


def get_module_name(path: str) -> str:
    """Return the name by which other code imports `path`: its stem, or its directory for an index file."""
    directory, _, name = path.rpartition("/")
    name = name.partition(".")[0]
    return (
        get_basename(directory.removesuffix("/src"))
        if name in _DIRECTORY_MODULE_NAMES and directory
        else name
    )


def get_tested_module_name(test_path: str) -> str:
    """Return the module name of `test_path` without its test prefix or suffix."""
    return _TEST_AFFIX.sub("", get_module_name(test_path))
