"""Prints reference.md, generated from the definitions of the commands, settings and MCP tools."""

from collections.abc import Iterator
from typing import Any

import click

from loomwork.orchestrator.cli.commands.introspect import describe_all_commands
from loomwork.orchestrator.cli.main import loomwork
from loomwork.orchestrator.servers.mcp.tool_filters import UserToolFilter
from loomwork.orchestrator.settings import Settings


def format_row(*cells: object) -> str:
    return "| " + " | ".join(" ".join(str(cell).split()).replace("|", "\\|") for cell in cells) + " |"


def format_table_header(*columns: str) -> list[str]:
    return ["", format_row(*columns), "|---" * len(columns) + "|"]


def describe_option(option: dict[str, Any]) -> str:
    return option["help"] + (f" ({', '.join(option['choices'])})" if "choices" in option else "")


def format_commands(descriptions: dict[str, Any]) -> Iterator[str]:
    yield "\n## Commands\n\nDefaults are in brackets. Each command that reports takes `--json`."
    fan_options = descriptions["loomwork fan"]["options"]
    for name, command in list(descriptions.items())[1:]:
        usage = " ".join([name, *(argument["usage"] for argument in command["arguments"])])
        yield f"\n{'#' * (name.count(' ') + 2)} `{usage}`\n\n{command['help']}"
        options = [option for option in command["options"] if option["flags"] != ["--json"]]
        if name in ("loomwork orchestrate", "loomwork loop"):
            yield "\nIt takes the options of `fan`" + (
                ", except `--workers`, `--lanes` and `--batch`." if "loop" in name else ", and:"
            )
            options = [option for option in options if option not in fan_options]
        if options:
            yield from format_table_header("Option", "Meaning")
            yield from (
                format_row(f"`{', '.join(option['flags'])}`", describe_option(option)) for option in options
            )


def format_settings(descriptions: dict[str, Any]) -> Iterator[str]:
    flags = {option["flags"][0] for option in descriptions["loomwork orchestrate"]["options"]}
    fields_by_key = {
        (field.alias or name).replace("_", "-"): field for name, field in Settings.model_fields.items()
    }
    flag_keys = ", ".join(f"`{key}`" for key in fields_by_key if f"--{key}" in flags)
    yield f"\n## Settings\n\nThese keys match their flags: {flag_keys}. The others have no flag:"
    yield from format_table_header("Key", "Meaning", "Default")
    for key, field in fields_by_key.items():
        if f"--{key}" not in flags:
            assert field.description, key
            yield format_row(f"`{key}`", field.description, field.default or "")


def format_tools() -> Iterator[str]:
    yield "\n## MCP tools\n\nArguments have the same meaning as in the commands; `?` marks an optional one."
    yield from format_table_header("Tool", "Arguments", "What it does", "Offered")
    for name, mcp_tool in UserToolFilter().callable_tools.items():
        tool = mcp_tool.tool
        arguments = ", ".join(
            parameter.name + "?" * (not parameter.is_required) for parameter in tool.parameters
        )
        availability = {
            "by default": tool.is_default or name == "toolsets",
            "to workers": tool.is_for_workers,
        }
        yield format_row(
            f"`{name}`", arguments, tool.summary, ", ".join(filter(availability.get, availability))
        )


def build_reference() -> str:
    descriptions = {command["command"]: command for command in describe_all_commands(click.Context(loomwork))}
    introduction = "# Reference\n\n[Commands](#commands), [settings](#settings) and [MCP tools](#mcp-tools)."
    return "\n".join(
        [introduction, *format_commands(descriptions), *format_settings(descriptions), *format_tools(), ""]
    )


if __name__ == "__main__":
    print(build_reference(), end="")
