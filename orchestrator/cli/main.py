"""The `loomwork` command."""

from importlib import import_module

import click

from loomwork.orchestrator.cli.help_sections import COMMANDS_BY_SECTION, write_sections
from loomwork.orchestrator.cli.streams import EntryPointCommand
from loomwork.orchestrator.tools import TOOLSETS

# The module in `commands/` that defines each command. Only the invoked command's module is imported.
_MODULE_NAMES_BY_COMMAND = {
    "fan": "run",
    "orchestrate": "run",
    "loop": "run",
    "demo": "demo",
    "import": "issue_import",
    "status": "results",
    "show": "results",
    "diff": "diff",
    "logs": "monitoring",
    "dashboard": "monitoring",
    "inbox": "task_control",
    "approve": "task_control",
    "answer": "task_control",
    "reject": "task_control",
    "cancel": "task_control",
    "retry": "task_control",
    "apply": "results",
    "pr": "pull_requests",
    "watch": "pull_requests",
    "clean": "results",
    "setup": "setup",
    "hook": "hook",
    "info": "info",
    "introspect": "introspect",
    "mcp": "mcp",
    "compress": "compress",
    "recall": "compress",
    "wrap": "compress",
    "profile": "compress",
    "doctor": "doctor",
    "task": "task",
    "worker": "worker",
}


class _LazyCommandGroup(EntryPointCommand, click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list({**_MODULE_NAMES_BY_COMMAND, **TOOLSETS})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        command: click.Command | None = None
        if cmd_name in _MODULE_NAMES_BY_COMMAND:
            module = import_module(f"loomwork.orchestrator.cli.commands.{_MODULE_NAMES_BY_COMMAND[cmd_name]}")
            members = vars(module).values()
            commands_by_name = {
                member.name: member for member in members if isinstance(member, click.Command)
            }
            command = commands_by_name[cmd_name]
        elif cmd_name in TOOLSETS:
            from loomwork.orchestrator.cli.toolsets import create_toolset_group

            command = create_toolset_group(cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        commands_by_name = {
            name: self.get_command(ctx, name) for name in _MODULE_NAMES_BY_COMMAND if name not in TOOLSETS
        }
        summaries_by_name = {
            name: command.get_short_help_str(100)
            for name, command in commands_by_name.items()
            if command and not command.hidden
        }
        rows_by_name = {name: (name, summary) for name, summary in (summaries_by_name | TOOLSETS).items()}
        write_sections(formatter, rows_by_name, COMMANDS_BY_SECTION, "For agents and worker nodes")


@click.group("loomwork", cls=_LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="loomwork")
def loomwork() -> None:
    """Run coding agents in parallel, and get back one verified branch."""
