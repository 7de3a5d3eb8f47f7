"""The per-test results of one run of a verify command."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from loomwork.workers.base.serialization import alias


class CaseOutcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"  # also todo, ignored and expected failures: nothing was proved


@dataclass(frozen=True)
class CheckReport:
    """Test names are the same in every worktree and in every run."""

    outcomes: Mapping[str, CaseOutcome] = field(default_factory=dict)
    # The file of each test or load error, relative to the repository root, if the runner reports it.
    files_by_test: Mapping[str, str] = field(default_factory=dict, metadata=alias("files"))
    # Files or packages that did not import or compile, so that their tests are unknown.
    load_errors: frozenset[str] = frozenset()
    # A runner started but did not finish, or did not run every collected test.
    has_exited_early: bool = field(default=False, metadata=alias("quit_early"))
    # Executed tests marked as expected failures: SKIPPED means that it failed, FAILED that it passed.
    expected_failures: frozenset[str] = field(default=frozenset(), metadata=alias("marked_to_fail"))
    runners: frozenset[str] = field(default=frozenset(), compare=False)  # or report formats, such as "junit"

    def get_test_names(self, outcome: CaseOutcome) -> set[str]:
        return {name for name, test_outcome in self.outcomes.items() if test_outcome is outcome}
