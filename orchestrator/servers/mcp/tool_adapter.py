"""Adapts a `ToolDefinition` to MCP: its name, its input schema and a validated call."""

import json
import os
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime
from enum import Enum
from functools import cache, cached_property
from typing import Any, Literal

import mcp_types as types
from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from loomwork.orchestrator.context import RELAYED_TOOL_PREFIXES, ToolContext
from loomwork.orchestrator.tools import TOOLSETS, load_tools
from loomwork.orchestrator.tools.definition import ToolDefinition, ToolEffect, ToolParameter
from loomwork.orchestrator.tools.result_formatting import drop_empty_fields, has_custom_str, to_json_value
from loomwork.workers.base.errors import convert_to_user_error
from loomwork.workers.base.secrets import SecretRedactor

_JSON_SCHEMAS_BY_TYPE = {
    str: {"type": "string"},
    int: {"type": "integer"},
    float: {"type": "number"},
    bool: {"type": "boolean"},
    date: {"type": "string", "format": "date"},
    datetime: {"type": "string", "format": "date-time"},
}


@dataclass(frozen=True)
class McpTool:
    name: str
    tool: ToolDefinition

    @cached_property
    def definition(self) -> types.Tool:
        """The MCP definition. The schema is built here, since pydantic's takes twice as many tokens."""
        parameters, effect = self.tool.parameters, self.tool.effect
        schema: dict[str, Any] = {
            "type": "object",
            "properties": {parameter.name: _build_parameter_schema(parameter) for parameter in parameters},
        }
        if required := [parameter.name for parameter in parameters if parameter.is_required]:
            schema["required"] = required
        annotations = (
            types.ToolAnnotations(read_only_hint=True)
            if effect is ToolEffect.READS
            else types.ToolAnnotations(destructive_hint=effect is ToolEffect.DESTROYS)
        )
        description = " ".join(self.tool.description.split())
        return types.Tool(
            name=self.name, description=description, input_schema=schema, annotations=annotations
        )

    async def call(self, context: ToolContext, arguments: Mapping[str, Any]) -> types.CallToolResult:
        if context.relay and self.name.startswith(RELAYED_TOOL_PREFIXES):
            return types.CallToolResult.model_validate(await context.relay(self.name, dict(arguments)))
        try:
            validated = self._arguments_model.model_validate(
                {name: value for name, value in arguments.items() if value is not None}
            )
        except ValidationError as error:
            problems = "; ".join(
                f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}" for detail in error.errors()
            )
            parameter_names = (
                ", ".join(parameter.name for parameter in self.tool.parameters) or "no arguments"
            )
            return create_error_result(
                f"{problems}.\n{self.name} takes {parameter_names}. Call the tool again."
            )
        try:
            result = await self.tool.call(
                context, {name[1:]: getattr(validated, name) for name in validated.model_fields_set}
            )
        except Exception as error:
            if not (user_error := convert_to_user_error(error)):
                raise
            return create_error_result(SecretRedactor(os.environ).redact_text(str(user_error)))
        data = json.loads(_replace_surrogates(json.dumps(to_json_value(result), ensure_ascii=False)))
        text = (
            _replace_surrogates(str(result))
            if has_custom_str(result) and _is_prose(data)
            else _format_compact_json(data)
        )
        return types.CallToolResult(content=[types.TextContent(text=text)], structured_content=data)

    @cached_property
    def _arguments_model(self) -> type[BaseModel]:
        # The `p` prefix stops a parameter such as `copy` from shadowing an attribute of `BaseModel`.
        fields: dict[str, Any] = {
            f"p{parameter.name}": (parameter.annotation, Field(parameter.default, alias=parameter.name))
            for parameter in self.tool.parameters
        }
        return create_model(
            self.name, __config__=ConfigDict(extra="forbid", coerce_numbers_to_str=True), **fields
        )


@cache
def get_mcp_tools(toolset: str) -> tuple[McpTool, ...]:
    return tuple(McpTool(tool.get_mcp_name(toolset), tool) for tool in load_tools(toolset))


@cache
def get_all_mcp_tools() -> dict[str, McpTool]:
    return {mcp_tool.name: mcp_tool for toolset in TOOLSETS for mcp_tool in get_mcp_tools(toolset)}


def create_error_result(text: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True)


def _replace_surrogates(text: str) -> str:
    """Replace the surrogates of a file name that is not UTF-8, which would crash the server."""
    return text.encode(errors="replace").decode()


def _format_compact_json(data: Any) -> str:
    return json.dumps(drop_empty_fields(data), ensure_ascii=False, separators=(",", ":"))


def _is_prose(data: Mapping[str, Any]) -> bool:
    """Return whether `data` is a file or a page, which is more readable as text than as a JSON string."""
    return "\n" in str(data.get("text", "")) and "id" not in data


def _build_parameter_schema(parameter: ToolParameter) -> dict[str, Any]:
    item_type = parameter.item_type
    schema: dict[str, Any]
    if typing.get_origin(item_type) is Literal:
        schema = {"type": "string", "enum": list(typing.get_args(item_type))}
    elif issubclass(item_type, Enum):
        schema = {"type": "string", "enum": [member.value for member in item_type]}
    else:
        schema = dict(_JSON_SCHEMAS_BY_TYPE[item_type])
    if parameter.is_list:
        schema = {"type": "array", "items": schema}
    if parameter.help:
        schema["description"] = parameter.help
    if parameter.default not in (..., None, "", (), False):
        schema["default"] = to_json_value(parameter.default)
    return schema
