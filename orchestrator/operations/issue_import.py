"""`import`: writes a goal file from a forge's issues."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from loomwork.orchestrator.forge.connection import open_forge
from loomwork.orchestrator.forge.issue_goals import get_task_id, render_issue_goal
from loomwork.orchestrator.forge.models import Issue
from loomwork.orchestrator.forge.protocol import Forge
from loomwork.orchestrator.forge.trust import find_trust_problem
from loomwork.orchestrator.settings import load_settings
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.text import collapse_whitespace
from loomwork.workers.git.repository import Repository


@dataclass(frozen=True)
class ImportedIssue:
    number: int
    url: str
    title: str
    task: str
    after: tuple[str, ...]


@dataclass(frozen=True)
class IssueImportResult:
    goal: str
    issues: tuple[ImportedIssue, ...]
    notices: tuple[str, ...]

    def __str__(self) -> str:
        rows = (
            f"  {issue.task}  {collapse_whitespace(issue.title)}"
            + (f"  (after {', '.join(issue.after)})" if issue.after else "")
            for issue in self.issues
        )
        next_step = f"Read it, then run: fan {shlex.quote(self.goal)}"
        return "\n".join((f"Wrote {self.goal}:", *rows, *self.notices, next_step))


def import_issues(
    directory: Path, numbers: Sequence[int], label: str | None, output_path: Path
) -> IssueImportResult:
    """Write the issues that have one of `numbers` or `label` to `output_path`, relative to `directory`."""
    if not numbers and not label:
        raise InvalidRequestError("No issue is selected.", next_step="Give issue numbers, or a label.")
    if invalid_numbers := [number for number in numbers if number < 1]:
        raise InvalidRequestError(
            f"An issue number must be positive, got {invalid_numbers[0]}.", next_step="Correct the number."
        )
    repository = Repository.from_directory(directory)
    with open_forge(repository.git, load_settings({}, {}, repository.root)) as forge:
        issues, notices = _select_issues(forge, numbers, label)
        dependencies_by_number: dict[int, list[int]] = {issue.number: [] for issue in issues}
        selected_urls = {issue.url for issue in issues}  # a blocker may be in another repository
        for issue in issues:
            for blocker in forge.list_dependencies(issue):
                if blocker.url in selected_urls:
                    dependencies_by_number[issue.number].append(blocker.number)
                else:
                    notices.append(
                        f"Issue #{issue.number} is blocked by {blocker.url}, which is not imported."
                    )
    _create_goal_file(
        directory / output_path, render_issue_goal(forge.repository, issues, dependencies_by_number)
    )
    imported_issues = (
        ImportedIssue(
            issue.number,
            issue.url,
            issue.title,
            get_task_id(issue.number),
            tuple(map(get_task_id, dependencies_by_number[issue.number])),
        )
        for issue in issues
    )
    return IssueImportResult(str(output_path), tuple(imported_issues), tuple(notices))


def _select_issues(forge: Forge, numbers: Sequence[int], label: str | None) -> tuple[list[Issue], list[str]]:
    """Return the issues and notices. Naming an issue by number is the user's own approval of its text."""
    issues = [forge.get_issue(number) for number in dict.fromkeys(numbers)]
    notices = [f"Issue #{issue.number} is closed." for issue in issues if not issue.is_open]
    if label:
        has_write_access = cache(forge.has_write_access)
        for issue in forge.list_issues(label):
            if issue.number in numbers:
                continue
            if problem := find_trust_problem(forge, issue, label, has_write_access):
                notices.append(f"Skipped: {problem}")
            else:
                issues.append(issue)
    if not issues:
        qualifier = "trusted open" if notices else "open"
        raise InvalidRequestError(
            f"{forge.repository.full_name} has no {qualifier} issue with the label {label!r}.",
            evidence="\n".join(notices),
            next_step="Label an issue, or give issue numbers.",
        )
    return issues, notices


def _create_goal_file(path: Path, text: str) -> None:
    data = text.encode()
    try:
        with path.open("xb") as file:
            file.write(data)
    except FileExistsError:
        if not path.is_file() or path.read_bytes() != data:
            raise InvalidRequestError(
                f"{path} already exists, and may contain ticks or edits.",
                next_step="Delete it, or give another path as the output.",
            ) from None
    except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
        raise InvalidRequestError(
            f"{path} cannot be created: {error.strerror}.", next_step="Give another path as the output."
        ) from None
