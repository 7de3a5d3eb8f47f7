"""Decides whether each landed task's current text, and the current tree, still support its tick."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from pathlib import Path

from loomwork.orchestrator.goals.models import Goal, Task
from loomwork.orchestrator.goals.reader import read_goal
from loomwork.orchestrator.goals.task_builder import is_derived_id
from loomwork.orchestrator.goals.task_lookup import format_task_handles
from loomwork.orchestrator.journal.queries import GoalHistory
from loomwork.orchestrator.landing.commits import (
    Landing,
    has_new_verify,
    hash_task_text,
    read_landings,
    read_landings_at,
)
from loomwork.orchestrator.landing.result_branch import ResultBranch
from loomwork.orchestrator.landing.reverts import find_reverts
from loomwork.orchestrator.run.start_point import RunStartPoint, find_missing_work
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.git.models import Revision

REVERTED_REASON = "the task's commit was reverted"
CHANGED_REASON = "the task's text or `verify` changed after its work had started"
_MAX_COMMITS_SEARCHED = 1000  # for the landings of ticked tasks that the journal does not know
_REDACTION_MARKER = re.compile(r"\[secret(?: [^\]]+)?\]")
_DERIVED_ID_FORMAT = re.compile(r"[a-z0-9-]{1,32}(?:-[0-9a-f]{6}){1,3}(?:-\d+)?")


@dataclass(frozen=True)
class TickAudit:
    """The audit's findings, by task id. A task whose id changed with its text is listed under both ids."""

    changed_task_ids: set[str] = field(default_factory=set)
    reverted_by_task: dict[str, Landing] = field(default_factory=dict)
    reapplied_by_task: dict[str, Landing] = field(default_factory=dict)  # tasks whose revert was reverted
    # The tasks that were changed and reopened, and that the user then ticked.
    user_ticked_task_ids: set[str] = field(default_factory=set)

    @property
    def reasons_by_task(self) -> dict[str, str]:
        """The reason for reopening each task, by task id."""
        return dict.fromkeys(self.reverted_by_task, REVERTED_REASON) | dict.fromkeys(
            self.changed_task_ids, CHANGED_REASON
        )


def audit_ticks(
    branch: ResultBranch,
    head: Revision,
    start_point: RunStartPoint,
    history: GoalHistory,
    tasks: Sequence[Task],
) -> TickAudit:
    """Compare every landing with `tasks` and with the tree. Runs, `status` and `apply` all use this."""
    repository, audit = branch.repository, TickAudit()
    landings = _collect_landings(branch, head, start_point, history, tasks)
    titles_by_task = {task.id: task.title for task in history.tasks_by_id.values()}
    for old_id, task in find_changed_tasks(titles_by_task, landings, tasks):
        if task.is_ticked and (record := history.tasks_by_id.get(old_id)) and not record.commit:
            audit.user_ticked_task_ids.add(task.id)
        else:
            audit.changed_task_ids.update((old_id, task.id))
    tips = [head.commit, start_point.tip.commit] if start_point.tip.commit != head.commit else [head.commit]
    merged_tip = start_point.is_merged and (repository.resolve_revision(branch.ref) or branch.tip)
    commits = {landing.commit for landing in landings.values()}
    reverts = find_reverts(repository, commits, tips, [merged_tip.commit] if merged_tip else [])
    reverted_commits = set(reverts.reverted_commits)
    if start_point.removed_base:  # work that was merged earlier may have been removed along with the base
        merged_task_ids = landings.keys() - {landing.task for landing in start_point.landings}
        reverted_commits.update(
            landings[task].commit for task in find_missing_work(branch, head, history, merged_task_ids)
        )
    for task_id, landing in (landings | _match_renumbered_tasks(landings, tasks)).items():
        if landing.commit in reverted_commits:
            audit.reverted_by_task[task_id] = landing
        elif landing.commit in reverts.reapplied_commits:
            audit.reapplied_by_task[task_id] = landing
    return audit


def read_current_goal(goal_path: Path) -> Goal | None:
    """Return None for a goal file that is missing or invalid; the next run reports that."""
    try:
        return read_goal(goal_path) if goal_path.is_file() or goal_path.is_dir() else None
    except InvalidRequestError, OSError:
        return None


def read_current_tasks(goal_path: Path) -> Sequence[Task]:
    return goal.tasks if (goal := read_current_goal(goal_path)) else ()


def describe_reopened(reasons: Mapping[str, str]) -> str:
    return f"reverted or changed tasks must be redone ({format_task_handles(reasons)})"


def _collect_landings(
    branch: ResultBranch,
    head: Revision,
    start_point: RunStartPoint,
    history: GoalHistory,
    tasks: Sequence[Task],
) -> dict[str, Landing]:
    """Return each task's latest landing: on the result branch, else in the journal, else in HEAD."""
    repository = branch.repository
    landings = {landing.task: landing for landing in start_point.landings}
    merged_commits_by_task = {
        task.id: task.commit
        for task in history.tasks_by_id.values()
        if task.commit and task.id not in landings
    }
    landings_by_commit = {
        landing.commit: landing
        for landing in read_landings_at(repository, branch.goal, set(merged_commits_by_task.values()))
    }
    landings |= {
        task: landings_by_commit[commit]
        for task, commit in merged_commits_by_task.items()
        if commit in landings_by_commit
    }
    if unrecorded_tasks := {
        task.id: task
        for task in tasks
        if task.is_ticked and task.id not in landings and task.id not in history.tasks_by_id
    }:
        for landing in read_landings(repository, branch.goal, f"-{_MAX_COMMITS_SEARCHED}", head.commit):
            if landing.task in unrecorded_tasks and landing.text_hash == hash_task_text(
                unrecorded_tasks[landing.task]
            ):
                landings[landing.task] = landing
    return {task: landing for task, landing in landings.items() if task not in start_point.dropped_task_ids}


def _has_same_request(landing: Landing, task: Task) -> bool:
    return landing.text_hash in (None, hash_task_text(task)) and not has_new_verify(task, landing)


def _match_renumbered_tasks(landings: Mapping[str, Landing], tasks: Sequence[Task]) -> dict[str, Landing]:
    """Return the landings of ticked tasks that have a new id and the same text, by the new id."""
    landings_by_text_hash = {landing.text_hash: landing for landing in landings.values()}
    return {
        task.id: landing
        for task in tasks
        if task.is_ticked
        and (landing := landings_by_text_hash.get(hash_task_text(task)))
        and not (task.id in landings and landings[task.id].text_hash == landing.text_hash)
    }


def _has_derived_id(task_id: str, recorded_title: str) -> bool:
    """Return whether `task_id` was generated from the title that the journal has as `recorded_title`.

    The hash of a redacted title cannot be recomputed, so the format of `task_id` decides in that case.
    """
    if _REDACTION_MARKER.search(recorded_title):
        return _DERIVED_ID_FORMAT.fullmatch(task_id) is not None
    return is_derived_id(task_id, recorded_title)


def find_changed_tasks(
    old_titles: Mapping[str, str], landings: Mapping[str, Landing], tasks: Sequence[Task]
) -> list[tuple[str, Task]]:
    """Return the old id and the current task for each landing whose task's text or `verify` has changed.

    `old_titles` is by id, in goal order. An id that derives from the title changes with it, so a new
    task at the position of a removed task is treated as its rewording.
    """
    renumbered_landings = _match_renumbered_tasks(landings, tasks)
    old_ids, new_ids = list(old_titles), [task.id for task in tasks]
    previous_ids = old_titles.keys() | landings.keys()
    pairs = [(task.id, task) for task in tasks if task.id in previous_ids]
    unmatched_ids = old_titles.keys() - new_ids - {landing.task for landing in renumbered_landings.values()}
    removed_ids = {old_id for old_id in unmatched_ids if _has_derived_id(old_id, old_titles[old_id])}
    if removed_ids:
        for _, old_start, old_end, new_start, new_end in SequenceMatcher(
            None, old_ids, new_ids
        ).get_opcodes():
            candidates = (
                task
                for task in tasks[new_start:new_end]
                if task.id not in previous_ids and task.id not in renumbered_landings
            )
            pairs += zip(
                filter(removed_ids.__contains__, old_ids[old_start:old_end]),
                sorted(candidates, key=lambda task: not task.is_ticked),
                strict=False,
            )
    return [
        (old_id, task)
        for old_id, task in pairs
        if old_id in landings
        and not _has_same_request(renumbered_landings.get(task.id, landings[old_id]), task)
    ]
