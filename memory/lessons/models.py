"""A lesson, and its one-line form for prompts and listings."""

import json
import re
from dataclasses import dataclass
from enum import StrEnum

from loomwork.workers.base.text import format_list

LESSON_ID_PREFIX = "l"
LESSON_ID_PATTERN = re.compile(rf"{LESSON_ID_PREFIX}(\d{{1,18}})")
_MAX_LISTED_PATHS = 3


class LessonKind(StrEnum):
    USER_NOTE = "user_note"  # on `reject`, `retry` or `answer`
    REVIEW_FINDING = "review_finding"
    REJECTION = "rejection"  # of a candidate, with the change that fixed it once the task has landed
    FLAKY_TEST = "flaky_test"
    FAILED_APPROACH = "failed_approach"  # a change that passed its checks and did not achieve its purpose


@dataclass(frozen=True)
class Lesson:
    """The field names are stored, and published by `memory lessons --json`."""

    kind: LessonKind
    text: str
    goal: str = ""
    task: str = ""  # the id of the task in which it last occurred
    title: str = ""  # of that task
    commit: str = ""  # the evidence: a rejected snapshot, or the commit on which it was observed
    paths: tuple[str, ...] = ()  # the files that it concerns
    tests: tuple[str, ...] = ()  # the tests that failed
    fault: str = ""  # the kind of rejection, as in the `candidate_rejected` event
    signature: str = ""  # equal for failures of the same form
    question: str = ""  # the agent's question, if `text` is the user's answer
    fix_commit: str = ""
    fix_paths: tuple[str, ...] = ()
    fix_diff: str = ""  # the changed lines, if there are few
    is_general: bool = False  # it applies to every task, regardless of `paths`
    # `LessonStore` assigns these.
    id: str = ""
    occurrence_count: int = 1
    updated_at: float = 0.0

    def __str__(self) -> str:
        return f"{self.id} {self.description}"

    @property
    def description(self) -> str:
        """One line. Each text is a JSON string, so that it cannot end its quotation or the line."""
        text, title = _quote_text(self.text), _quote_text(self.title)
        match self.kind:
            case LessonKind.USER_NOTE if self.question:
                description = f"Asked {_quote_text(self.question)} in task {title}, the user answered {text}"
            case LessonKind.USER_NOTE:
                description = f"The user's note on task {title}: {text}"
            case LessonKind.REVIEW_FINDING:
                description = f"A reviewer's finding (tasks: {self.occurrence_count}): {text}"
            case LessonKind.REJECTION:
                description = f"A change for task {title} was rejected: {text}{self._describe_fix()}"
            case LessonKind.FLAKY_TEST:
                description = f"{text} is flaky: it also fails without any change"
            case LessonKind.FAILED_APPROACH:
                description = f"Tried without success: {text}"
        return f"({format_list(self.paths, _MAX_LISTED_PATHS)}) {description}" if self.paths else description

    def _describe_fix(self) -> str:
        if not self.fix_commit:
            return ""
        diff = f": {_quote_text(self.fix_diff)}" if self.fix_diff else ""
        paths = format_list(self.fix_paths, _MAX_LISTED_PATHS)
        return f". The fix changed {paths}, in commit {self.fix_commit[:10]}{diff}"


def _quote_text(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
