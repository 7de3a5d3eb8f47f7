"""Relates the names that a runner reports to the tests in the source code."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import combinations

from loomwork.graders.protection.identity.sources import WORD

# pytest's parameters, a Go subtest, a PHPUnit data set, or a JUnit invocation.
_CASE_SUFFIX = re.compile(
    r"(?s)(::\w+(?=\[)|\.(?:Test|Example|Fuzz)\w*(?=/)|::\w+(?= with data set )|\.\w+(?=[(\[]\S*\]$)).*"
)
_NAME_SEPARATOR = re.compile(r"::|\.")
TITLE_SEPARATOR = " > "


@dataclass(frozen=True)
class CaseLocation:
    path: str
    scope: tuple[str, ...]  # the names of the enclosing classes, modules or groups
    name: str  # a function's name, or the source text of a title
    occurrence: int = 0  # among the tests with the same path, scope and name
    title_pattern: str | None = field(default=None, compare=False)  # None for a function

    def __str__(self) -> str:
        separator = "::" if self.title_pattern is None else TITLE_SEPARATOR
        return separator.join((self.path, *self.scope, self.name))


def remove_case_suffix(test_name: str) -> str:
    """Return the name of the function that defines the parametrized case `test_name`."""
    return test_name if TITLE_SEPARATOR in test_name.partition("[")[0] else _CASE_SUFFIX.sub(r"\1", test_name)


def get_leaf_name(test_name: str) -> str:
    """Return `test_name` without its file, package and scopes."""
    if TITLE_SEPARATOR in test_name.partition("[")[0]:
        return test_name.rpartition(TITLE_SEPARATOR)[2]
    function = remove_case_suffix(test_name)
    return _NAME_SEPARATOR.split(function)[-1] + test_name.removeprefix(function)


class LocationIndex:
    """Finds a test's definitions from its reported name, without comparing it with every location."""

    def __init__(self, locations: Iterable[CaseLocation]) -> None:
        self._functions_by_name: dict[str, list[CaseLocation]] = {}
        self._titles_by_text: dict[str, list[CaseLocation]] = {}
        self._patterns_by_path: dict[str, list[tuple[re.Pattern[str], CaseLocation]]] = {}
        self._locations_by_key: dict[tuple[str, ...], list[CaseLocation]] = {}
        # The gate is evaluated again after each check, and a table can generate tens of thousands of names.
        self.find_locations = cache(self._find_locations)
        for location in locations:
            if location.title_pattern is None:
                key = (location.path, *location.scope[-1:], location.name)
                self._locations_by_key.setdefault(key, []).append(location)
                self._functions_by_name.setdefault(location.name, []).append(location)
            elif location.title_pattern == re.escape(location.name):
                self._locations_by_key.setdefault((str(location),), []).append(location)
                self._titles_by_text.setdefault(location.name, []).append(location)
            else:
                pattern = re.compile(f"(?s)(^| > ){location.title_pattern}($| > )")
                self._patterns_by_path.setdefault(location.path, []).append((pattern, location))

    def _find_locations(self, test_name: str, file: str | None) -> list[CaseLocation]:
        """Return the locations that match `test_name` best. `file` is where the runner reports it."""
        function = remove_case_suffix(test_name)
        words = set(WORD.findall(function))
        locations_by_score: dict[tuple[int, ...], list[CaseLocation]] = {}
        # Many classes or groups may have a test of one name, so the qualified name is looked up first.
        locations = (
            self._locations_by_key.get((test_name,))
            or self._locations_by_key.get((file or "", *_NAME_SEPARATOR.split(function)[-2:]))
            or (*self._find_functions(function, file), *self._find_titles(test_name, file))
        )
        for location in locations:
            score = (
                location.path == file,
                sum(1 if name in words or f"{name} >" in test_name else -1 for name in location.scope),
                len((location.title_pattern or "").replace(".*", "")),
                len(words.intersection(WORD.findall(location.path))),
            )
            locations_by_score.setdefault(score, []).append(location)
        return locations_by_score[max(locations_by_score)] if locations_by_score else []

    def _find_functions(self, function: str, file: str | None) -> Iterator[CaseLocation]:
        for location in self._functions_by_name.get(get_leaf_name(function).removesuffix("()"), ()):
            # A method may be inherited from another file, and Rust reports the root file of the crate.
            if file is None or location.path == file or location.scope or file.endswith(".rs"):
                yield location

    def _find_titles(self, test_name: str, file: str | None) -> Iterator[CaseLocation]:
        components = test_name.split(TITLE_SEPARATOR)
        # A title can itself contain the separator.
        spans = combinations(range(len(components) + 1), 2)
        for title in dict.fromkeys(TITLE_SEPARATOR.join(components[start:end]) for start, end in spans):
            yield from (item for item in self._titles_by_text.get(title, ()) if file in (None, item.path))
        for path in self._patterns_by_path if file is None else [file]:
            for pattern, location in self._patterns_by_path.get(path, ()):
                if pattern.search(test_name):
                    yield location
