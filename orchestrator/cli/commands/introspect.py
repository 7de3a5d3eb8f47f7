"""`loomwork introspect`."""

from collections.abc import Iterator
from inspect import cleandoc
from typing import Any

import click

from loomwork.orchestrator.cli.common import json_option, print_json, print_text


@click.command("introspect")
@click.argument("command", nargs=-1)
@json_option
@click.pass_context
def introspect_command(context: click.Context, command: tuple[str, ...], as_json: bool) -> None:
    """List every command and option, for agents.

    With COMMAND, such as `skill`, list only that command and its subcommands.
    """
    descriptions = [
        description
        for description in describe_all_commands(context)
        if tuple(description["command"].split()[1:][: len(command)]) == command
    ]
    if not descriptions:
        raise click.UsageError(
            f"There is no command {' '.join(command)!r}. Omit COMMAND to list all commands."
        )
    if as_json:
        print_json({"commands": descriptions})
        return
    for description in descriptions:
        arguments = (argument["usage"] for argument in description["arguments"])
        flags = (f"[{'|'.join(option['flags'])}]" for option in description["options"])
        usage = " ".join([description["command"], *arguments, *flags])
        print_text(f"{usage}\n    {description['summary']}")


def describe_all_commands(context: click.Context) -> Iterator[dict[str, Any]]:
    return _walk_commands(context.find_root().command, "loomwork", context)


def _walk_commands(command: click.Command, path: str, context: click.Context) -> Iterator[dict[str, Any]]:
    options = [
        parameter
        for parameter in command.params
        if isinstance(parameter, click.Option) and not parameter.hidden
    ]
    arguments = [parameter for parameter in command.params if isinstance(parameter, click.Argument)]
    yield {
        "command": path,
        "summary": command.get_short_help_str(200),
        "help": cleandoc(command.help or "").replace("\b\n", "").strip(),
        "arguments": [
            {"usage": argument.make_metavar(context), **_describe_parameter(argument)}
            for argument in arguments
        ],
        "options": [
            {
                "flags": [*option.opts, *option.secondary_opts],
                "help": option.help or "",
                **_describe_parameter(option),
            }
            for option in options
        ],
    }
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            if (subcommand := command.get_command(context, name)) and not subcommand.hidden:
                yield from _walk_commands(subcommand, f"{path} {name}", context)


def _describe_parameter(parameter: click.Parameter) -> dict[str, Any]:
    choices = parameter.type.choices if isinstance(parameter.type, click.Choice) else ()
    default = parameter.default
    return {
        "name": parameter.name,
        "type": "flag" if getattr(parameter, "is_flag", False) else parameter.type.name,
        "required": parameter.required,
        "repeats": parameter.multiple or parameter.nargs < 0,
        **({"choices": list(map(str, choices))} if choices else {}),
        **({"default": default} if isinstance(default, str | int | float) else {}),
    }
