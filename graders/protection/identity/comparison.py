"""Compares the tests in a change's files, before and after, by what they check."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from loomwork.graders.protection.identity.assertions import CaseAssertion, Strictness
from loomwork.graders.protection.identity.definitions import CaseDefinition, SuiteFile, find_definitions
from loomwork.graders.protection.identity.locations import CaseLocation, LocationIndex
from loomwork.graders.protection.identity.sources import WORD, format_diff, parse_file

_MIN_IDENTIFYING_ASSERTIONS = 2  # one alone, such as `assert result == 0`, occurs in unrelated tests
_MIN_SHARED_TOKENS = 0.7
_GO_ERROR_GUARD = ("if", "err", "!=", "nil")
_GO_GUARDED_CALL = re.compile(r"\berr :?= (?:\w+\.)*(\w+)[(\[]")
# These only describe a value, so a test that starts to call them does not check anything new.
_DESCRIPTIVE_NAMES = frozenset(
    {"bool", "callable", "hasattr", "isinstance", "len", "length", "ok", "str", "suppress", "type"}
)


@dataclass(frozen=True)
class CaseChange:
    """What became of one of the parent's tests. Every location is in the candidate."""

    has_assertions: bool
    content_hash: int
    counterpart: CaseLocation | None = None  # the test with the same name
    copies: frozenset[CaseLocation] = frozenset()  # the tests with the same tokens
    successors: frozenset[CaseLocation] = frozenset()  # `copies`, and other tests that check all that it did
    duplicates: frozenset[CaseLocation] = frozenset()  # the `copies` in the same file and scope
    parts: frozenset[CaseLocation] = frozenset()  # the tests into which it was split
    is_weakened: bool = False  # `counterpart` lacks an assertion, and nothing replaces it
    has_renamed_symbol: bool = False
    diff: str = ""  # empty only if `counterpart` is a copy


@dataclass(frozen=True)
class CaseComparison:
    changes: Mapping[CaseLocation, CaseChange] = field(default_factory=dict)  # by location in the parent
    candidate_locations: tuple[CaseLocation, ...] = ()

    @cached_property
    def parent_index(self) -> LocationIndex:
        return LocationIndex(self.changes)

    @cached_property
    def candidate_index(self) -> LocationIndex:
        return LocationIndex(self.candidate_locations)


def compare_cases(
    parent_files: Mapping[str, bytes],
    candidate_files: Mapping[str, bytes],
    new_paths: Mapping[str, str],
    renamed_symbols: Collection[str],
) -> CaseComparison:
    """`new_paths` has the candidate's path for each of `parent_files` that moved.

    `parent_files` already refer to `renamed_symbols` by these new names.
    """
    before, after = (
        find_definitions(
            [
                SuiteFile(path, source)
                for path, content in files.items()
                if (source := parse_file(path, content))
            ]
        )
        for files in (parent_files, candidate_files)
    )
    after_by_location = {definition.location: definition for definition in after}
    counterparts = {
        definition.location: _find_counterpart(definition, after_by_location, new_paths)
        for definition in before
    }
    unchanged_locations = {
        counterpart.location
        for definition in before
        if (counterpart := counterparts[definition.location]) and _is_copy(definition, counterpart)
    }
    edited = [definition for definition in after if definition.location not in unchanged_locations]
    locations_by_tokens: dict[tuple[str, ...], set[CaseLocation]] = {}
    for definition in after:
        locations_by_tokens.setdefault(definition.tokens, set()).add(definition.location)
    parent_assertions = {
        counterpart.location: definition.assertions
        for definition in before
        if (counterpart := counterparts[definition.location])
    }
    additions = [
        (
            definition,
            _count_added_assertions(parent_assertions.get(definition.location, ()), definition.assertions),
        )
        for definition in edited
    ]
    changes = {}
    for definition in before:
        counterpart = counterparts[definition.location]
        copies = frozenset(
            location
            for location in locations_by_tokens.get(definition.tokens, ())
            if _is_copy(definition, after_by_location[location])
        )
        change = CaseChange(
            has_assertions=bool(definition.assertions),
            content_hash=hash(definition.tokens),
            counterpart=counterpart.location if counterpart else None,
            copies=copies,
            successors=copies,
            has_renamed_symbol=any(symbol in definition.tokens for symbol in renamed_symbols),
        )
        if change.counterpart not in copies:
            path, scope = definition.location.path, definition.location.scope
            # Comparing each moved test with every edited test would take quadratic time.
            new_copies = [
                after_by_location[copy] for copy in sorted(copies, key=str) if copy not in unchanged_locations
            ]
            related = new_copies or edited
            change = replace(
                change,
                successors=copies | {new.location for new in related if _retains_content(definition, new)},
                duplicates=frozenset(copy for copy in copies if (copy.path, copy.scope) == (path, scope)),
                parts=frozenset() if new_copies else _find_parts(definition, additions),
                is_weakened=bool(
                    counterpart
                    and not _is_rewritten(definition, counterpart)
                    and _is_weakened(definition, counterpart, additions)
                ),
                diff=_describe_change(definition, counterpart, related),
            )
        changes[definition.location] = change
    return CaseComparison(changes, tuple(after_by_location))


def _find_counterpart(
    definition: CaseDefinition, after: Mapping[CaseLocation, CaseDefinition], new_paths: Mapping[str, str]
) -> CaseDefinition | None:
    """Return the most similar of the tests with the same name. Only titles can be repeated."""
    location = definition.location
    same_name_tests: list[CaseDefinition] = []
    path = new_paths.get(location.path, location.path)
    while test := after.get(CaseLocation(path, location.scope, location.name, len(same_name_tests))):
        same_name_tests.append(test)
    return max(
        same_name_tests,
        key=lambda other: (other.tokens == definition.tokens, len(other.terms & definition.terms)),
        default=None,
    )


def _is_copy(first: CaseDefinition, second: CaseDefinition) -> bool:
    # In Python, indentation alone can disable an assertion.
    return (first.tokens, first.assertions) == (second.tokens, second.assertions)


def _count_assertions(definitions: Sequence[CaseDefinition]) -> Counter[CaseAssertion]:
    return Counter(assertion for definition in definitions for assertion in definition.assertions)


def _count_added_assertions(
    old: Sequence[CaseAssertion], new: Sequence[CaseAssertion]
) -> Counter[CaseAssertion]:
    """A deferred assertion counts only in place of a deferred assertion that `old` has lost."""
    added, lost = Counter(new) - Counter(old), Counter(old) - Counter(new)
    lost_deferred_count = sum(assertion.is_deferred for assertion in lost.elements())
    deferred = [assertion for assertion in added.elements() if assertion.is_deferred]
    return added - Counter(deferred[lost_deferred_count:])


def _retains_content(old: CaseDefinition, new: CaseDefinition) -> bool:
    """Whether `new` uses every input and expected value of `old`, with assertions that are as strict."""
    lost_terms = old.terms - new.reachable_terms
    if not all(map(WORD.fullmatch, lost_terms)):
        return False
    if lost_terms or not old.terms:
        # The setup may make other calls, if it still makes any and the assertions are exactly the same.
        gains_calls = any(map(WORD.fullmatch, new.reachable_terms - old.terms))
        is_intact = not Counter(old.assertions) - Counter(new.assertions)
        return is_intact and (
            not lost_terms or (gains_calls and len(old.assertions) >= _MIN_IDENTIFYING_ASSERTIONS)
        )
    additions = [(new, _count_added_assertions(old.assertions, new.assertions))]
    return not _is_weakened(old, new, additions)


def _find_parts(
    old: CaseDefinition, additions: Sequence[tuple[CaseDefinition, Counter[CaseAssertion]]]
) -> frozenset[CaseLocation]:
    parts = [new for new, assertions in additions if not assertions.keys().isdisjoint(old.assertions)]
    has_all_assertions = not Counter(old.assertions) - _count_assertions(parts)
    if has_all_assertions and old.terms <= {term for part in parts for term in part.reachable_terms}:
        return frozenset(part.location for part in parts)
    return frozenset()


def _is_weakened(
    old: CaseDefinition,
    new: CaseDefinition,
    additions: Sequence[tuple[CaseDefinition, Counter[CaseAssertion]]],
) -> bool:
    """Whether `new` drops more assertions than it adds, counting all of them or only the exact ones.

    An assertion is not dropped if a test in `additions` replaces it, as when it moves, or when several
    assertions become a loop over a table.
    """
    old_counts, new_counts = Counter(old.assertions), Counter(new.assertions)
    dropped = [
        assertion
        for assertion in (old_counts - new_counts).elements()
        if not any(_is_replaced(assertion, destination, added) for destination, added in additions)
    ]
    # A guard is removed with its call. If the call remains, the test now discards its error.
    guards = [assertion for assertion in dropped if new_counts and assertion.tokens == _GO_ERROR_GUARD]
    removed_calls = [name for name in _GO_GUARDED_CALL.findall(old.text) if name not in new.reachable_terms]
    for guard in guards[: len(removed_calls)]:
        dropped.remove(guard)
    added = list(_count_added_assertions(old.assertions, new.assertions).elements())
    dropped_exact_count = sum(assertion.strictness is Strictness.EXACT_VALUE for assertion in dropped)
    added_exact_count = sum(assertion.strictness is not Strictness.PROPERTY for assertion in added)
    return len(dropped) > len(added) or dropped_exact_count > added_exact_count


def _is_replaced(
    assertion: CaseAssertion, destination: CaseDefinition, added: Collection[CaseAssertion]
) -> bool:
    """Whether `added` has `assertion`, or one that is as strict while `destination` has its terms."""
    is_exact = assertion.strictness is Strictness.EXACT_VALUE
    return assertion in added or (
        bool(assertion.terms)
        and assertion.terms <= destination.reachable_terms
        and any(not is_exact or other.strictness is not Strictness.PROPERTY for other in added)
    )


def _is_rewritten(old: CaseDefinition, new: CaseDefinition) -> bool:
    """Whether `new` makes new assertions through other calls, so that counting assertions says nothing."""
    new_names = filter(WORD.fullmatch, new.reachable_terms - old.reachable_terms - _DESCRIPTIVE_NAMES)
    return any(new_names) and not _count_added_assertions(old.assertions, new.assertions).keys() <= set(
        old.assertions
    )


def _describe_change(
    old: CaseDefinition, counterpart: CaseDefinition | None, edited: Sequence[CaseDefinition]
) -> str:
    """Return a diff against `counterpart`, or else against the test that shares most of `old`'s tokens."""
    tokens = set(old.tokens)
    closest = counterpart or max(
        (new for new in edited if len(tokens.intersection(new.tokens)) >= _MIN_SHARED_TOKENS * len(tokens)),
        key=lambda new: -len(tokens.symmetric_difference(new.tokens)),
        default=None,
    )
    return (
        format_diff(old.text, closest.text if closest else "")
        or "The text is the same, but its context differs."
    )
