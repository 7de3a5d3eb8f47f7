"""Decides which of a candidate's changed files belong to the product, and which to its tests."""

import os
import re
from collections import Counter
from collections.abc import Collection, Sequence
from enum import Enum, auto
from pathlib import PurePosixPath

from loomwork.graders.changed_files import ChangedContent
from loomwork.graders.proof.doctests import extract_python_examples
from loomwork.workers.base.manifests import ManifestRole, list_manifest_globs
from loomwork.workers.base.path_classification import is_source_path, is_test_path

_DOCTEST_TEXT_SUFFIXES = (".md", ".rst", ".txt")
_DOCUMENT = re.compile(
    r"(?i)\.(md|mdx|rst|adoc)$|(^|/)(readme|change(s|log)|news|history|authors)[^/]*$|^docs?/"
    r"|(^|/)\.(gitignore|editorconfig|mailmap)$"
)
_DATA_DIRECTORY = re.compile(r"(^|/)(data|samples?|examples?|cases|corpus|inputs?|mocks?)/")
_MANIFEST_GLOBS = list_manifest_globs(ManifestRole.SETUP_INPUT)
_LOCK_FILE = re.compile(r"lock|shrinkwrap|\.sum$|\.resolved$")
_EXECUTABLE_MODE = "100755"


class FileRole(Enum):
    PRODUCT = auto()  # reverted to test the parent's code
    TEST = auto()  # a test, or code or data for tests
    NEUTRAL = auto()  # kept, because a test that fails without it shows nothing about the product


def assign_file_roles(files: Sequence[ChangedContent], check_paths: Collection[str]) -> dict[str, FileRole]:
    """Return the role of each file by path. `check_paths` are the protected files."""
    roles: dict[str, FileRole] = {}
    manifests = []
    for file in files:
        if is_test_path(file.path) or _has_changed_examples(file):
            roles[file.path] = FileRole.TEST
        elif any(map(PurePosixPath(file.path).match, _MANIFEST_GLOBS)):
            manifests.append(file)
        elif file.path in check_paths and not file.path.endswith(".rs"):  # inline tests are separated later
            roles[file.path] = FileRole.TEST if _is_code(file) else FileRole.NEUTRAL
        elif _is_code(file):
            roles[file.path] = FileRole.PRODUCT
    test_text, product_text = (
        b"\n".join(file.after or b"" for file in files if roles.get(file.path) is role)
        for role in (FileRole.TEST, FileRole.PRODUCT)
    )
    has_code_change = FileRole.PRODUCT in roles.values()
    # A manifest that only gains entries, or that changes with the code, may provide a test's dependency.
    is_upgrade = not has_code_change and any(map(_replaces_entries, manifests))
    roles |= {file.path: FileRole.PRODUCT if is_upgrade else FileRole.NEUTRAL for file in manifests}
    for file in files:
        if file.path in roles:
            continue
        is_named_by_tests = _is_named_in(file.path, test_text)
        if (
            _DATA_DIRECTORY.search(file.path)
            and is_named_by_tests
            and not _is_named_in(file.path, product_text)
        ):
            roles[file.path] = FileRole.TEST
        elif (has_code_change and file.before is None) or (
            _DOCUMENT.search(file.path) and not is_named_by_tests
        ):
            roles[file.path] = FileRole.NEUTRAL
        else:
            roles[file.path] = FileRole.PRODUCT
    return roles


def _is_code(file: ChangedContent) -> bool:
    entry = file.change.after or file.change.before
    is_program = entry is not None and (entry.mode == _EXECUTABLE_MODE or entry.is_submodule)
    return is_program or is_source_path(file.path) or file.path.endswith((".sh", ".bash"))


def _has_changed_examples(file: ChangedContent) -> bool:
    """Whether `file` is a text file whose doctests changed."""
    if not file.path.endswith(_DOCTEST_TEXT_SUFFIXES):
        return False
    return extract_python_examples(file.after or b"") not in (
        b"",
        extract_python_examples(file.before or b""),
    )


def _replaces_entries(manifest: ChangedContent) -> bool:
    words_before, words_after = (
        Counter(re.findall(rb"[\w.]+", content or b"")) for content in (manifest.before, manifest.after)
    )
    return not (_LOCK_FILE.search(PurePosixPath(manifest.path).name) or words_before <= words_after)


def _is_named_in(path: str, text: bytes) -> bool:
    """Whether `text` contains the file name of `path`, or the name of its directory as part of a path."""
    file = PurePosixPath(path)
    directory_pattern = rb"""["'/]%b["'/]""" % re.escape(os.fsencode(file.parent.name))
    return os.fsencode(file.name) in text or bool(file.parent.name and re.search(directory_pattern, text))
