"""Groups the commands and options of `--help` into sections, with the most used first."""

from collections.abc import Mapping

import click

from loomwork.orchestrator.cli.streams import EntryPointCommand

COMMANDS_BY_SECTION = {
    "Run a goal": "fan orchestrate loop demo doctor",
    "Follow a run": "status dashboard logs show cancel",
    "Review and merge": "diff inbox approve answer reject retry apply clean",
    "Issues and pull requests": "import pr watch",
    "Connect your own agent": "setup mcp wrap info introspect",
    "Memory and code": "memory session wiki code skill",
    "Compression": "compress recall output profile hook",
}
_RUN_OPTIONS_BY_SECTION = {
    "Options": "workers verify agent reviewer setup only pr dry-run plan-only json help",
    "Limits": "attempts max-cycles budget max-tokens for timeout verify-timeout setup-timeout idle-timeout",
    "Grading": "require-proof allow lanes batch sandbox",
    "More agents": "planner fallback-agent retry-agent best-of rival",
    "The result branch": "branch dirty restore redo",
    "Reports": "log-format junit report on-end on-wait",
}


def write_sections(
    formatter: click.HelpFormatter,
    rows_by_name: Mapping[str, tuple[str, str]],
    names_by_section: Mapping[str, str],
    remainder_title: str,
) -> None:
    """The rows that no section names are written last, under `remainder_title`."""
    remaining_rows = dict(rows_by_name)
    rows_by_section = {
        title: [remaining_rows.pop(name) for name in names.split() if name in remaining_rows]
        for title, names in names_by_section.items()
    }
    for title, rows in (*rows_by_section.items(), (remainder_title, list(remaining_rows.values()))):
        if rows:
            with formatter.section(title):
                formatter.write_dl(rows)


class RunCommand(EntryPointCommand):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows_by_name = {
            max(parameter.opts, key=len).removeprefix("--"): row
            for parameter in self.get_params(ctx)
            if isinstance(parameter, click.Option) and (row := parameter.get_help_record(ctx))
        }
        write_sections(formatter, rows_by_name, _RUN_OPTIONS_BY_SECTION, "Worker nodes")
