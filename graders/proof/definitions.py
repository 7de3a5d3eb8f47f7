"""Classifies the tests in a candidate's changed files as unchanged, moved or changed."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import PurePosixPath
from typing import NamedTuple

from loomwork.compress.syntax.nodes import get_text
from loomwork.graders.protection.identity.definitions import SuiteFile, find_definitions
from loomwork.graders.protection.identity.locations import CaseLocation, LocationIndex
from loomwork.graders.protection.identity.sources import (
    CLOSURE_TYPES,
    FUNCTION_TYPES,
    WORD,
    find_name_node,
    join_tokens,
    parse_file,
)

_IMPORT_TYPE = re.compile(r"(future_)?import_(from_)?(statement|declaration)|use_declaration")
_IMPORT_ALIAS = re.compile(r"(\w+)\s+as\s")


class CaseStatus(StrEnum):
    UNCHANGED = "unchanged"
    MOVED = "moved"  # the parent has the same content under another name or path
    CHANGED = "changed"  # also a new test


class CaseContent(NamedTuple):
    location: CaseLocation
    tokens: tuple[str, ...]  # without the name


@dataclass(frozen=True)
class ClassifiedCase:
    location: CaseLocation
    status: CaseStatus
    uses_new_symbol: bool = False  # it names something that the product change declares
    # It is inside a module or an item that the parent lacks, so the parent's code cannot run it.
    is_in_new_code: bool = False


@dataclass(frozen=True)
class SuiteContent:
    cases: tuple[CaseContent, ...]
    shared_tokens: tuple[str, ...]  # outside the tests and the imports
    imported_names: frozenset[str]
    used_names: frozenset[str]  # outside the imports, or imported under an alias


def parse_suite(path: str, content: bytes | None) -> SuiteContent | None:
    if content is None or not (source := parse_file(path, content)):
        return None
    suite = SuiteFile(path, source)
    imports = [node for node in source.root.children if _IMPORT_TYPE.fullmatch(node.type)]
    import_tokens = {token for node in imports for token in source.get_tokens(node)}
    case_tokens = {
        token
        for section in suite.sections
        if section.is_test
        for token in source.get_token_range(section.start_byte, section.node.end_byte)
    }
    other_tokens = [token for token in source.tokens if token not in import_tokens]
    aliased_names = [name for node in imports for name in _IMPORT_ALIAS.findall(get_text(node))]
    return SuiteContent(
        tuple(CaseContent(case.location, case.tokens) for case in find_definitions([suite])),
        join_tokens(token for token in other_tokens if token not in case_tokens),
        frozenset(join_tokens(import_tokens)),
        frozenset((*join_tokens(other_tokens), *aliased_names)),
    )


def collect_public_names(path: str, content: bytes | None) -> set[str]:
    """Return the module's name and the identifiers outside functions, which include all that it declares."""
    if content is None or not (source := parse_file(path, content)):
        return set()
    names, pending = {PurePosixPath(path).stem}, [source.root]
    while pending:
        node = pending.pop()
        if node.type in FUNCTION_TYPES or node.type == "method_definition":
            pending += filter(None, [find_name_node(node)])
        elif not node.child_count and WORD.fullmatch(text := get_text(node)) and "string" not in node.type:
            names.add(text)
        elif node.type not in CLOSURE_TYPES and (
            path.endswith(("__init__.py", ".rs")) or not _IMPORT_TYPE.fullmatch(node.type)  # a re-export
        ):
            pending += node.named_children
    return names


def classify_cases(
    old_cases: Sequence[CaseContent], new_cases: Iterable[CaseContent]
) -> Iterator[CaseStatus]:
    """Yield the status of each of `new_cases`."""
    old_case_set = set(old_cases)
    old_locations, old_contents = {case.location for case in old_cases}, {case.tokens for case in old_cases}
    for case in new_cases:
        if case in old_case_set:
            yield CaseStatus.UNCHANGED
        elif case.tokens in old_contents and case.location not in old_locations:
            yield CaseStatus.MOVED
        else:
            yield CaseStatus.CHANGED


def is_reported_as(path: str, file: str) -> bool:
    """Whether a runner reports the tests in `path` under `file`, which may be compiled from `path`."""
    source, output = PurePosixPath(path), PurePosixPath(file)
    return path == file or (source.stem == output.stem and "ts" in source.suffix and "js" in output.suffix)


class CaseIndex:
    """Finds the definition of a test from its reported name and file."""

    def __init__(self, cases: Sequence[ClassifiedCase]) -> None:
        self._cases_by_location = {case.location: case for case in cases}
        self._paths = sorted({case.location.path for case in cases})
        self._sources_by_file: dict[str | None, tuple[str | None, LocationIndex]] = {}

    def find_case(self, name: str, file: str | None) -> ClassifiedCase | None:
        if file not in self._sources_by_file:
            paths = {path for path in self._paths if _can_define_tests_of(path, file)}
            locations = [location for location in self._cases_by_location if location.path in paths]
            source_file = locations[0].path if locations and file and not file.endswith(".rs") else file
            self._sources_by_file[file] = source_file, LocationIndex(locations)
        source_file, index = self._sources_by_file[file]
        cases = [self._cases_by_location[location] for location in index.find_locations(name, source_file)]
        return max(cases, key=lambda case: case.status is CaseStatus.CHANGED, default=None)


def _can_define_tests_of(path: str, file: str | None) -> bool:
    if file is None or is_reported_as(path, file):
        return True
    # cargo reports the root file of the crate.
    is_rust = path.endswith(".rs") and file.endswith(".rs")
    return is_rust and PurePosixPath(path).is_relative_to(PurePosixPath(file).parent)
