"""Follows the cases of a table through a move."""

from loomwork.graders.checks import CheckEvaluation, CheckResult
from loomwork.graders.gate.matching import CaseMatcher
from loomwork.graders.protection.identity.comparison import compare_cases
from loomwork.graders.protection.identity.suite_edits import SuiteEdits
from loomwork.graders.results.report import CaseOutcome, CheckReport
from loomwork.workers.processes.runner import ProcessExit

SOURCE = b"def test_a(x):\n    assert f(x) == 1\n"


def match_moved_cases(old_outcomes, new_outcomes):
    """The arguments have an outcome for each case id. Return the new id by old id."""
    new_paths = {"test_old.py": "test_new.py"}
    cases = compare_cases({"test_old.py": SOURCE}, {"test_new.py": SOURCE}, new_paths, ())
    evaluations = []
    for path, outcomes_by_id in (("test_old.py", old_outcomes), ("test_new.py", new_outcomes)):
        outcomes = {f"{path}::test_a[{case_id}]": outcome for case_id, outcome in outcomes_by_id.items()}
        report = CheckReport(outcomes, dict.fromkeys(outcomes, path))
        evaluations.append(CheckEvaluation(CheckResult(ProcessExit(0), report=report), ()))
    matcher = CaseMatcher(SuiteEdits(cases, new_paths=new_paths), *evaluations)
    matches = matcher.match_edited_tests(evaluations[0].executed_tests, renamed_by_product=())
    return {old_name[-2]: new_name[-2] for old_name, new_name in matches.items()}


def test_case_is_matched_by_its_id_and_then_by_its_outcome():
    passed, failed = CaseOutcome.PASSED, CaseOutcome.FAILED
    matches = match_moved_cases(
        {"b": passed, "c": failed, "d": passed}, {"a": passed, "b": failed, "e": passed, "f": failed}
    )
    assert matches == {"b": "b", "c": "f", "d": "a"}


def test_each_new_case_accounts_for_one_old_case():
    old_outcomes, new_outcomes = (dict.fromkeys(ids, CaseOutcome.PASSED) for ids in ("abc", "ab"))
    assert match_moved_cases(old_outcomes, new_outcomes) == {"a": "a", "b": "b"}
