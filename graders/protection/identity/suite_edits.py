"""Describes what a change does to the parent's tests, and adapts the control tree to its refactoring."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from posixpath import basename

from loomwork.compress.syntax.nodes import get_text
from loomwork.compress.text.lines import decode_lossless
from loomwork.graders.protection.guard import ProtectedFile, ProtectionKind
from loomwork.graders.protection.identity.comparison import CaseComparison, compare_cases
from loomwork.graders.protection.identity.doctests import DoctestChange, find_doctest_changes, has_examples
from loomwork.graders.protection.identity.refactoring import Refactoring, infer_refactoring, pair_moved_files
from loomwork.graders.protection.identity.sources import MAX_SOURCE_BYTES, WORD, format_diff, parse_file
from loomwork.graders.protection.identity.translation import is_symbol_in_text, translate_test_file
from loomwork.workers.base.path_classification import is_source_path, is_test_path

_PYTEST_HOOK = re.compile(r"\bpytest_|collect_ignore|autouse")
_DATA_TOKEN = re.compile(r"[^\s,]+")
_MAX_DIFF_BYTES = 200_000  # difflib takes quadratic time on some inputs


@dataclass(frozen=True)
class FileContents:
    """The files that a change modifies, adds or deletes, by path."""

    parent: Mapping[str, bytes]
    candidate: Mapping[str, bytes]


@dataclass(frozen=True)
class SuiteEdits:
    cases: CaseComparison = field(default_factory=CaseComparison)
    refactoring: Refactoring = field(default_factory=Refactoring)
    new_paths: Mapping[str, str] = field(default_factory=dict)  # of the protected files that moved
    reduced_paths: frozenset[str] = frozenset()  # the protected files that lose any content
    fixture_paths: frozenset[str] = frozenset()  # the conftest.py files whose hooks are unchanged
    # The test code that is too large to parse, and that the change does not merely append to.
    unparsed_paths: frozenset[str] = frozenset()
    doctest_changes: tuple[DoctestChange, ...] = ()
    has_unreported_doctests: bool = False  # doctests may run, although no runner reports their files
    diffs_by_path: Mapping[str, str] = field(default_factory=dict)


def infer_product_refactoring(files: FileContents, protected_files: Sequence[ProtectedFile]) -> Refactoring:
    """Return the renames and moves in the product's code that the changed tests may refer to."""
    harness_paths = {file.path for file in protected_files if file.kind is not ProtectionKind.TEST}

    def is_product(path: str) -> bool:
        return is_source_path(path) and not is_test_path(path) and path not in harness_paths

    protected_paths = {file.path for file in protected_files}
    old_words, new_words = (
        {
            path: Counter(WORD.findall(decode_lossless(content)))
            for path, content in contents.items()
            if path in protected_paths
            or is_test_path(path)
            or has_examples(path, content)
            or path.endswith(".rs")
        }
        for contents in (files.parent, files.candidate)
    )
    parent_files, candidate_files = (
        {path: content for path, content in contents.items() if is_product(path)}
        for contents in (files.parent, files.candidate)
    )
    if not (parent_files and candidate_files):
        return Refactoring()
    return infer_refactoring(parent_files, candidate_files, old_words, new_words)


def pair_moved_tests(files: FileContents, protected_files: Sequence[ProtectedFile]) -> dict[str, str]:
    paths = {file.path for file in protected_files}
    parent_files, candidate_files = (
        {path: content for path, content in contents.items() if path in paths or is_test_path(path)}
        for contents in (files.parent, files.candidate)
    )
    return pair_moved_files(parent_files, candidate_files)


def analyze_suite_edits(
    files: FileContents, protected_files: Sequence[ProtectedFile], refactoring: Refactoring
) -> tuple[SuiteEdits, list[ProtectedFile]]:
    """Return the description of the edits, and `protected_files` with their content in the control tree."""
    new_paths = pair_moved_tests(files, protected_files)
    control_files = {file.path: file for file in protected_files}
    originals = {path: content for path, content in files.parent.items() if is_test_path(path)}
    reduced_paths, fixture_paths, unparsed_paths, diffs_by_path = set(), set(), set(), {}
    for file in protected_files:
        path, new_path = file.path, new_paths.get(file.path, file.path)
        if path not in files.parent:
            continue
        original = files.parent[path] if file.restored_content is None else file.restored_content
        edited = files.candidate.get(new_path, b"")
        is_test_code = file.kind is ProtectionKind.TEST or basename(path) == "conftest.py"
        # If the product moved too, the original may not work at its old path.
        is_relocated = (
            bool(refactoring.moves) and new_path != path and new_path in control_files and is_test_path(path)
        )
        if is_test_code or is_source_path(path):
            translation = translate_test_file(path, original, edited, refactoring, is_relocated=is_relocated)
            if is_relocated:
                del control_files[path]
                control_files[new_path] = replace(control_files[new_path], restored_content=translation)
            elif translation != original:
                control_files[path] = replace(file, restored_content=translation)
            original = translation
        if is_test_code:
            originals[path] = original
            if is_source_path(path) and len(original) > MAX_SOURCE_BYTES and not edited.startswith(original):
                unparsed_paths.add(path)
        if _count_tokens(path, original) - _count_tokens(path, edited):
            reduced_paths.add(path)
        if basename(path) == "conftest.py" and _list_hooks(original) == _list_hooks(edited):
            fixture_paths.add(path)
        if max(len(original), len(edited)) <= _MAX_DIFF_BYTES and b"\0" not in original + edited:
            diffs_by_path[path] = format_diff(decode_lossless(original), decode_lossless(edited))
    candidate_tests = {
        path: content
        for path, content in files.candidate.items()
        if path in originals or path in control_files or is_test_path(path) or path.endswith(".rs")
    }
    edits = SuiteEdits(
        compare_cases(originals, candidate_tests, new_paths, set(refactoring.new_names.values())),
        refactoring,
        new_paths,
        frozenset(reduced_paths),
        frozenset(fixture_paths),
        frozenset(unparsed_paths),
        diffs_by_path=diffs_by_path,
    )
    return edits, list(control_files.values())


def list_doctest_changes(files: FileContents, refactoring: Refactoring) -> list[DoctestChange]:
    def normalize_text(text: str, is_output: bool) -> str:
        if is_output:
            return refactoring.rename_words(text, is_symbol_in_text)
        return refactoring.normalize_references(text)

    return list(find_doctest_changes(files.parent, files.candidate, normalize_text))


def _count_tokens(path: str, content: bytes) -> Counter[str]:
    if not is_source_path(path):
        return Counter(_DATA_TOKEN.findall(decode_lossless(content)))
    # The names of tests and their classes may change.
    return Counter(
        word for word in re.findall(r"\w+", decode_lossless(content)) if "test" not in word.lower()
    )


def _list_hooks(conftest: bytes) -> list[str]:
    source = parse_file("conftest.py", conftest)
    statements = map(get_text, source.root.children) if source else [decode_lossless(conftest)]
    return list(filter(_PYTEST_HOOK.search, statements))
