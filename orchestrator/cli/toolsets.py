"""Generates a Click command group from a toolset."""

import os
import sys
import typing
from datetime import date, datetime
from enum import Enum
from pathlib import Path
from typing import Any, Literal

import click

from loomwork.orchestrator.cli.common import json_option, print_json, print_text, report_errors
from loomwork.orchestrator.cli.interrupts import run_async
from loomwork.orchestrator.context import RELAYED_TOOL_PREFIXES, ToolContext, open_project_resources
from loomwork.orchestrator.tools import TOOLSETS, load_tools
from loomwork.orchestrator.tools.definition import ToolDefinition, ToolParameter
from loomwork.orchestrator.tools.result_formatting import format_result, to_json_value


def create_toolset_group(toolset: str) -> click.Group:
    commands = [create_tool_command(tool, tool.get_mcp_name(toolset)) for tool in load_tools(toolset)]
    return click.Group(toolset, commands, help=TOOLSETS[toolset])


def create_tool_command(tool: ToolDefinition, mcp_name: str = "") -> click.Command:
    is_relayed = tool.is_for_workers and mcp_name.startswith(RELAYED_TOOL_PREFIXES)

    @json_option
    def invoke_tool(as_json: bool, **values_by_name: Any) -> None:
        async def call_tool() -> Any:
            async with open_project_resources(Path()) as resources:
                return await tool.call(ToolContext(resources, report_progress=_print_progress), arguments)

        with report_errors(as_json):
            arguments = {
                parameter.name: sys.stdin.read() if value == "-" and parameter.is_positional else value
                for parameter in tool.parameters
                if (value := values_by_name[parameter.name]) not in (None, ())
            }
            if is_relayed and os.environ.get("LOOMWORK_MCP_URL"):  # the caller is a run's agent
                from loomwork.orchestrator.cli.worker_relay import call_worker_tool, format_tool_result

                data = call_worker_tool(mcp_name, to_json_value(arguments))
                return print_json(data) if as_json else print_text(format_tool_result(tool, data))
            result = run_async(call_tool)
            if as_json:
                print_json(to_json_value(result))
            else:
                print_text(format_result(result))
            sys.exit(getattr(result, "exit_code", 0))

    argument_help = "\n".join(
        f"{parameter.name.upper()}: {parameter.help}"
        for parameter in tool.parameters
        if parameter.is_positional
    )
    return click.command(
        tool.name.replace("_", "-"),
        cls=_FreeTextCommand,
        help=f"{tool.description}\n\n\b\n{argument_help}" if argument_help else tool.description,
        short_help=tool.summary,
        params=list(map(_create_click_parameter, tool.parameters)),
    )(invoke_tool)


class _FreeTextCommand(click.Command):
    """A command that explains how to pass a text argument that starts with a dash."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        has_text_with_dash = any(word.startswith("-") and len(word.split()) > 1 for word in args)
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption:
            if has_text_with_dash:
                ctx.fail("Text that starts with a dash is parsed as an option. Put `--` before the text.")
            raise


async def _print_progress(message: str) -> None:
    print_text(message, to_stderr=True)


def _create_click_parameter(parameter: ToolParameter) -> click.Parameter:
    """Create the parameter without a default, so that the tool function's own default applies."""
    name, is_required = parameter.name, parameter.is_required
    click_type = _get_click_type(parameter.item_type)
    if parameter.is_positional:
        return click.Argument(
            [name], type=click_type, required=is_required, nargs=-1 if parameter.is_list else 1
        )
    flag = name.rstrip("_").replace("_", "-")
    if parameter.item_type is bool:
        declaration = f"--{flag}" if parameter.default is False else f"--{flag}/--no-{flag}"
        return click.Option([declaration, name], is_flag=True, default=None, help=parameter.help)
    default_suffix = "" if parameter.default in (..., None, "", ()) else f"  [{parameter.default}]"
    return click.Option(
        [f"--{flag}", name],
        type=click_type,
        required=is_required,
        multiple=parameter.is_list,
        help=parameter.help + default_suffix,
    )


def _get_click_type(value_type: Any) -> Any:
    if typing.get_origin(value_type) is Literal:
        return click.Choice(typing.get_args(value_type))
    if issubclass(value_type, Enum):
        return _EnumValueChoice(list(value_type), case_sensitive=False)
    if value_type in (date, datetime):
        return _IsoDateType(value_type)
    return value_type


class _EnumValueChoice(click.Choice[Enum]):
    """Matches an enum member by its value, as MCP does. `click.Choice` matches the member's identifier."""

    def normalize_choice(self, choice: Any, ctx: click.Context | None) -> str:
        return super().normalize_choice(choice.value if isinstance(choice, Enum) else choice, ctx)


class _IsoDateType(click.ParamType[date]):
    name = "date"

    def __init__(self, date_type: type[date]) -> None:
        self._date_type = date_type

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> date:
        try:
            return self._date_type.fromisoformat(value)
        except ValueError:
            self.fail(f"{value!r} is not an ISO 8601 date, such as 2026-03-31.", param, ctx)
