"""Publishes a finished run to other programs: as JSON, in report files, and to the `--on-end` command."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from loomwork.orchestrator.reports.escaping import escape_json_output
from loomwork.orchestrator.reports.formatting import format_summary_line
from loomwork.orchestrator.reports.outputs import write_reports
from loomwork.orchestrator.reports.run_view import RunView
from loomwork.orchestrator.run.goal_report import GoalReport
from loomwork.orchestrator.run.user_commands import run_user_command
from loomwork.orchestrator.settings import Settings
from loomwork.workers.base.serialization import serialize
from loomwork.workers.base.text import collapse_whitespace


@dataclass(frozen=True)
class RunResultPublisher:
    settings: Settings
    run_view: RunView
    report: GoalReport
    error_fields: Mapping[str, str] | None  # the redacted problem, evidence and next step
    exit_code: int
    extra_fields: Mapping[str, object] = field(default_factory=dict)  # for the JSON result

    @cached_property
    def result_json(self) -> str:
        fields = serialize(self.report) | serialize(dict(self.extra_fields)) | {"error": self.error_fields}
        return escape_json_output(json.dumps(fields))

    def write_report_files(self) -> list[str]:
        """Return a warning for each file that could not be written."""
        return list(write_reports(self.settings, self.run_view, self.report.notes))

    async def run_end_hook(self) -> str | None:
        """Run the `--on-end` command, which must be configured. Return a warning if it fails."""
        assert self.settings.on_end
        summary_line = collapse_whitespace(format_summary_line(self.run_view))
        variables = {"LOOMWORK_SUMMARY": summary_line, "LOOMWORK_EXIT_CODE": str(self.exit_code)}
        return await run_user_command("--on-end", self.settings.on_end, self.result_json, variables)
