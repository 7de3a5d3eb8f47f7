"""Finds product code that a change adds and that is written to the tests."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from loomwork.compress.syntax.nodes import get_line, get_text
from loomwork.graders.inspection.findings import OverfitFinding, OverfitKind
from loomwork.graders.inspection.runner_hooks import find_runner_hooks
from loomwork.graders.inspection.special_cases import FunctionScanner, SpecialCase, find_file_constants
from loomwork.graders.inspection.suite_index import IndexedCase
from loomwork.graders.inspection.syntax import FUNCTION_TYPES, SourceChange, find_scalars
from loomwork.workers.base.path_classification import is_source_path, is_test_path

if TYPE_CHECKING:
    from tree_sitter import Node

# Returns the tests in the files that contain any of the given strings.
type CaseLoader = Callable[[Collection[str]], Sequence[IndexedCase]]

_MAX_CODE_LENGTH = 160


def find_overfitting(changes: Sequence[SourceChange], load_tests: CaseLoader) -> list[OverfitFinding]:
    """Return the findings in `changes`. `load_tests` is called only if a new construct needs a test."""
    before_scopes = [_list_changed_scopes(change.before_root, change.after) for change in changes]
    after_scopes = [_list_changed_scopes(change.after_root, change.before) for change in changes]
    findings = list(_find_new_hooks(changes, before_scopes, after_scopes))
    old_cases = {case for scopes in before_scopes for cases in _list_cases(scopes) for case in cases}
    old_behaviours = {(case.inputs, case.outputs) for case in old_cases if case.inputs}  # code may be moved
    suspects = [
        (change.path, case, cases)
        for change, scopes in zip(changes, after_scopes, strict=True)
        for cases in _list_cases(scopes)
        for case in cases
        if case not in old_cases
        and (case.inputs, case.outputs) not in old_behaviours
        and not (
            case.is_keyword_case and (case.outputs is None or any(map(case.is_enumerated_with, old_cases)))
        )
    ]
    data_paths = [
        (change.path, scalar, node)
        for change, scopes in zip(changes, after_scopes, strict=True)
        for scalar, node in _find_test_data_paths(scopes[1:], change.before or b"")
    ]
    search_terms = {case.function_name for _, case, _ in suspects} | {
        scalar[1:]
        for scalar in (
            *(value for _, case, _ in suspects for value in case.inputs),
            *(s for _, s, _ in data_paths),
        )
        if scalar.startswith('"') and len(scalar) > 3
    }
    tests = load_tests(search_terms - {""}) if search_terms - {""} else []
    for path, case, sibling_cases in suspects:
        matching_tests = [test for test in tests if case.matches_test(test)]
        if matching_tests and not _is_part_of_enumeration(case, sibling_cases, tests):
            terms = case.inputs if case.is_keyword_case else ()
            findings.append(_build_finding(case.kind, path, case.node, matching_tests, terms))
    for path, scalar, node in data_paths:
        if matching_tests := [test for test in tests if scalar in test.lines_by_scalar]:
            findings.append(
                _build_finding(OverfitKind.TEST_DATA_ACCESS, path, node, matching_tests, [scalar])
            )
    return list(dict.fromkeys(findings))


def _list_changed_scopes(root: Node, other_content: bytes | None) -> list[Node]:
    """Return `root`, followed by the functions whose text does not occur in `other_content`."""
    scopes, stack = [root], [root]
    while stack:
        node = stack.pop()
        is_multiline = node.start_point[0] != node.end_point[0]
        if (is_multiline or node.type in FUNCTION_TYPES) and (node.text or b"") in (other_content or b""):
            continue
        if node.type in FUNCTION_TYPES:
            scopes.append(node)
        stack += reversed(node.named_children)
    return scopes


def _list_cases(scopes: Sequence[Node]) -> Iterator[list[SpecialCase]]:
    """Yield the special cases of each function in `scopes`."""
    root, *functions = scopes
    file_constants = find_file_constants(root) if functions else {}
    return (list(FunctionScanner(function, file_constants).list_special_cases()) for function in functions)


def _is_part_of_enumeration(
    case: SpecialCase, sibling_cases: Sequence[SpecialCase], tests: Sequence[IndexedCase]
) -> bool:
    """Whether the function of `case` also maps keywords that no test uses, and so is not fitted to tests."""
    return any(
        not any(test.has_adjacent_scalars(sibling.inputs) for test in tests)
        for sibling in filter(case.is_enumerated_with, sibling_cases)
    )


def _find_new_hooks(
    changes: Sequence[SourceChange],
    before_scopes: Sequence[Sequence[Node]],
    after_scopes: Sequence[Sequence[Node]],
) -> Iterator[OverfitFinding]:
    hooks = [
        (change.path, *hook)
        for change, scopes in zip(changes, after_scopes, strict=True)
        for scope in scopes
        for hook in find_runner_hooks(scope)
    ]
    old_scopes = (scope for scopes in before_scopes for scope in scopes) if hooks else ()
    old_counts = Counter(term for scope in old_scopes for _, _, term in find_runner_hooks(scope))
    new_counts = Counter(term for *_, term in hooks) - old_counts
    return (
        _build_finding(kind, path, node, [], [term]) for path, kind, node, term in hooks if new_counts[term]
    )


def _find_test_data_paths(functions: Iterable[Node], before: bytes) -> Iterator[tuple[str, Node]]:
    for scalar, node in (pair for function in functions for pair in find_scalars(function)):
        path = scalar[1:]
        if "/" in path and is_test_path(path) and not is_source_path(path) and path.encode() not in before:
            yield scalar, node


def _build_finding(
    kind: OverfitKind, path: str, node: Node, tests: Sequence[IndexedCase], excusing_terms: Sequence[str]
) -> OverfitFinding:
    return OverfitFinding(
        kind,
        path,
        get_line(node),
        get_text(node).partition("\n")[0][:_MAX_CODE_LENGTH],
        tuple(dict.fromkeys(test.reference for test in tests)),
        tuple(term.removeprefix('"') for term in excusing_terms),
    )
