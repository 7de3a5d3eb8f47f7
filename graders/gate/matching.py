"""Follows each test from one run to another in which it has a different name."""

import re
from collections import defaultdict, deque
from collections.abc import Collection, Hashable, Iterable
from functools import cached_property
from itertools import product

from loomwork.graders.checks import CheckEvaluation
from loomwork.graders.protection.identity.comparison import CaseChange
from loomwork.graders.protection.identity.locations import (
    TITLE_SEPARATOR,
    CaseLocation,
    get_leaf_name,
    remove_case_suffix,
)
from loomwork.graders.protection.identity.suite_edits import SuiteEdits
from loomwork.workers.base.path_classification import is_source_path, is_test_path

_KEY_KINDS = ("name", "leaf", "numbered", "function", "group")  # the most specific first


def find_case_changes(
    edits: SuiteEdits, test_name: str, evaluation: CheckEvaluation
) -> dict[CaseLocation, CaseChange]:
    """Return what became of the definition of the parent's `test_name`, if that is in a changed file."""
    file, index = evaluation.report.files_by_test.get(test_name), edits.cases.parent_index
    locations = index.find_locations(test_name, file) or index.find_locations(
        edits.refactoring.rename_words(test_name), file
    )
    return {location: edits.cases.changes[location] for location in locations}


def _list_preference_keys(name: str, evaluation: CheckEvaluation) -> list[Hashable]:
    """Return the keys that `name` may share with its match, the most preferred first."""
    return list(product((get_leaf_name(name), None), (evaluation.report.outcomes[name], None)))


class CaseMatcher:
    """Matches the tests that only `before` executes with those that only `after` executes.

    Each new name is matched once, so the number of cases cannot decrease unnoticed.
    """

    def __init__(self, edits: SuiteEdits, before: CheckEvaluation, after: CheckEvaluation) -> None:
        self._edits = edits
        self._before = before
        self._after = after
        self._unmatched_names = dict.fromkeys(sorted(after.executed_tests - before.executed_tests))
        self._queues_by_group: dict[Hashable, dict[Hashable, deque[str]]] = {}
        self._merged_cases: set[tuple[CaseLocation, int]] = set()

    def match_unedited_tests(self, names: Collection[str]) -> dict[str, str]:
        """Match tests whose code is the same in both runs, so that only data or a move can rename them."""
        matches: dict[str, str] = {}
        keys_by_name = {
            name: self._list_keys(name, self._before) for name in self._list_matchable_names(names)
        }
        if not keys_by_name:
            return matches
        names_by_key: dict[Hashable, list[str]] = {}
        for new_name in self._unmatched_names:
            for key in self._list_keys(new_name, self._after).items():
                names_by_key.setdefault(key, []).append(new_name)
        for kind in _KEY_KINDS:
            for name, keys in keys_by_name.items():
                group = (kind, keys.get(kind))
                if name in matches or group not in names_by_key:
                    continue
                if match := self._take_name(name, group, names_by_key[group]):
                    matches[name] = match
        return matches

    def match_edited_tests(
        self, names: Collection[str], renamed_by_product: Collection[str]
    ) -> dict[str, str]:
        """Match the parent's tests with the candidate's tests that have their content.

        `renamed_by_product` are the tests that also have a different name without the edits to tests.
        """
        edits = self._edits
        has_reduced_data = any(
            is_test_path(path) and not is_source_path(path) for path in edits.reduced_paths
        )
        changes_by_name = {
            name: list(find_case_changes(edits, name, self._before).values())
            for name in self._list_matchable_names(names)
        }
        matches = {}
        # Copies first, so that a rewritten test does not take the name that a copy needs.
        for name, changes in sorted(
            changes_by_name.items(), key=lambda item: not any(change.copies for change in item[1])
        ):
            successors = {location for change in changes for location in change.successors}
            if name in renamed_by_product:
                successors.update(change.counterpart for change in changes if change.counterpart)
            elif has_reduced_data:  # a test that keeps its definition may have lost a case in the data
                successors.difference_update(change.counterpart for change in changes)
            if not successors or not (
                name in renamed_by_product or all(change.successors for change in changes)
            ):
                continue
            new_names = (
                new_name
                for location in successors
                for new_name in self._new_names_by_location.get(location, ())
            )
            if new_name := self._take_name(name, frozenset(successors), new_names):
                matches[name] = new_name
        for name, changes in changes_by_name.items():
            if (
                name not in matches
                and len(changes) == 1
                and (new_name := self._find_merged_test(name, changes[0]))
            ):
                matches[name] = new_name
        undefined_names = [
            name
            for name, changes in changes_by_name.items()
            if not changes
            and (
                name in renamed_by_product
                or not (
                    has_reduced_data or self._before.report.files_by_test.get(name) in edits.reduced_paths
                )
            )
        ]
        return matches | self.match_unedited_tests(undefined_names)

    def _list_matchable_names(self, names: Collection[str]) -> list[str]:
        return sorted(name for name in names if name not in self._after.report.outcomes)  # not skipped

    def _take_name(self, name: str, group: Hashable, new_names: Iterable[str]) -> str | None:
        """Remove and return the unmatched one of `new_names` that best matches `name`.

        `group` identifies `new_names`, which are indexed once, since a table may have thousands of cases.
        """
        if (queues := self._queues_by_group.get(group)) is None:
            queues = self._queues_by_group[group] = defaultdict(deque)
            for new_name in sorted(new_names):
                for key in _list_preference_keys(new_name, self._after):
                    queues[key].append(new_name)
        for key in _list_preference_keys(name, self._before):
            while queues.get(key):
                if (new_name := queues[key].popleft()) in self._unmatched_names:
                    del self._unmatched_names[new_name]
                    return new_name
        return None

    def _find_merged_test(self, name: str, change: CaseChange) -> str | None:
        """Return a test that gained the content of `name`, which is not one of several generated cases."""
        if change.counterpart or not change.has_assertions or remove_case_suffix(name) != name:
            return None
        names_by_location = self._executed_names_by_location
        # A copy counts only if it is a duplicate in the same scope. Elsewhere it may have other fixtures.
        destinations = (change.successors - change.copies) | change.duplicates
        if (
            not (destinations := destinations & names_by_location.keys())
            and change.parts <= names_by_location.keys()
        ):
            destinations = change.parts
        for location in sorted(destinations, key=str):
            if (key := (location, change.content_hash)) not in self._merged_cases:
                self._merged_cases.add(key)
                return names_by_location[location]
        return None

    @cached_property
    def _executed_names_by_location(self) -> dict[CaseLocation, str]:
        files = self._after.report.files_by_test
        paths = {None, *(location.path for location in self._edits.cases.candidate_locations)}
        return {
            location: name
            for name in sorted(self._after.executed_tests)
            if files.get(name) in paths or files[name].endswith(".rs")  # Rust reports the crate's root
            for location in self._locate_test(name)
        }

    @cached_property
    def _new_names_by_location(self) -> dict[CaseLocation, list[str]]:
        names_by_location: dict[CaseLocation, list[str]] = {}
        for name in self._unmatched_names:
            for location in self._locate_test(name):
                names_by_location.setdefault(location, []).append(name)
        return names_by_location

    def _locate_test(self, name: str) -> list[CaseLocation]:
        return self._edits.cases.candidate_index.find_locations(
            name, self._after.report.files_by_test.get(name)
        )

    def _list_keys(self, name: str, evaluation: CheckEvaluation) -> dict[str, Hashable]:
        """Return the keys under which two names denote the same test, by kind."""
        file = evaluation.report.files_by_test.get(name)
        if evaluation is self._before:
            name, file = (
                self._edits.refactoring.rename_words(name),
                self._edits.new_paths.get(file or "", file),
            )
        leaf, function = get_leaf_name(name), remove_case_suffix(name)
        keys: dict[str, Hashable] = {
            "name": name,
            "numbered": (file, re.sub(r"\d+", "0", leaf if file else name)),
        }
        if file and not is_test_path(file):  # a doctest moves with its function
            keys["leaf"] = leaf
        elif file or self._edits.new_paths:
            keys["leaf"] = (file, leaf)
        if function != name:
            keys["function"] = (file, get_leaf_name(function) if file else function)
        elif TITLE_SEPARATOR in name and file:
            keys["group"] = (file, name.rpartition(TITLE_SEPARATOR)[0].partition(TITLE_SEPARATOR)[2])
        return keys
