"""What the inspection of a change reports."""

import re
from dataclasses import dataclass
from enum import Enum, auto


class OverfitKind(Enum):
    CONSTANT_RESULT = auto()
    INPUT_BRANCH = auto()
    TEST_DATA_ACCESS = auto()
    TEST_DETECTION = auto()
    VACUOUS_COMPARISON = auto()

    @property
    def requires_test(self) -> bool:
        """Whether the construct is ordinary code unless a test that the change fixes matches it."""
        return self not in (OverfitKind.TEST_DETECTION, OverfitKind.VACUOUS_COMPARISON)


@dataclass(frozen=True)
class CaseReference:
    """A test in the source code."""

    path: str
    name: str  # empty for a table outside any test, and for a test whose title is computed

    def is_named_in(self, test_id: str) -> bool:
        """Whether `test_id`, as a runner reports it, contains the complete name."""
        return bool(self.name and re.search(rf"(?<!\w){re.escape(self.name)}(?!\w)", test_id))


@dataclass(frozen=True)
class OverfitFinding:
    """Product code that is written to the tests, if one of `tests` fails without the change."""

    kind: OverfitKind
    path: str
    line: int
    code: str  # the first line of the construct
    tests: tuple[CaseReference, ...] = ()
    # The finding does not apply to a task whose text contains all of these, because it then asks for it.
    excusing_terms: tuple[str, ...] = ()
