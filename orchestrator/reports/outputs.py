"""Writes the report files and runs the `--on-end` command when a run ends."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from loomwork.orchestrator.reports.escaping import is_github_actions
from loomwork.orchestrator.reports.run_view import RunView
from loomwork.orchestrator.settings import Settings
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.secrets import SecretRedactor


def validate_report_paths(settings: Settings, goal_path: Path) -> None:
    """Raise if a report cannot be written. Call this before the run, so that a wrong path fails early."""
    problems_by_path = {goal_path.resolve(): "the path is the goal file"}
    for flag, configured_path in (("junit", settings.junit), ("report", settings.report)):
        if not configured_path:
            continue
        path = configured_path.expanduser().absolute()
        existing_path = next(ancestor for ancestor in (path, *path.parents) if ancestor.exists())
        problem = (
            problems_by_path.get(path.resolve())
            or (path.is_dir() and "the path is a directory")
            or (
                existing_path != path and not existing_path.is_dir() and f"{existing_path} is not a directory"
            )
            or (not os.access(existing_path, os.W_OK) and f"{existing_path} is read-only")
        )
        if problem:
            raise InvalidRequestError(
                f"--{flag} cannot write {configured_path}: {problem}.",
                next_step=f"Give --{flag} another path.",
            )
        problems_by_path[path.resolve()] = f"--{flag} writes the same file"


def write_reports(settings: Settings, run_view: RunView, notes: Sequence[str]) -> Iterator[str]:
    """Write the configured reports. Yield a warning for each write that fails, instead of raising."""
    step_summary = os.environ.get("GITHUB_STEP_SUMMARY") if is_github_actions() else None
    if not (settings.junit or settings.report or step_summary):
        return
    from loomwork.orchestrator.reports.junit import format_junit_report
    from loomwork.orchestrator.reports.markdown import format_markdown_report

    markdown = format_markdown_report(run_view, list(map(SecretRedactor(os.environ).redact_text, notes)))
    for configured_path, mode, text in (
        (settings.junit, "w", format_junit_report(run_view)),
        (settings.report, "w", markdown),
        (step_summary, "a", f"\n{markdown}"),
    ):
        if configured_path:
            path = Path(configured_path).expanduser()
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open(mode, encoding="utf-8") as file:
                    file.write(text)
            except OSError as error:
                yield f"The report {configured_path} could not be written: {error.strerror}."
