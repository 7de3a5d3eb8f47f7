"""Tool definitions, whose parameters and help text come from the signature of a function."""

import inspect
import types
import typing
from annotationlib import Format
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from enum import Enum, auto
from functools import cached_property, partial
from typing import TYPE_CHECKING, Annotated, Any

from loomwork.workers.base.serialization import ALIAS_KEY

if TYPE_CHECKING:
    from loomwork.orchestrator.context import ToolContext


class ToolEffect(Enum):
    READS = auto()
    WRITES = auto()
    DESTROYS = auto()


@dataclass(frozen=True)
class ToolParameter:
    name: str  # the published name: its alias, or else `identifier`
    identifier: str
    annotation: Any
    help: str
    default: Any  # `...` if the parameter is required
    is_positional: bool

    @property
    def is_required(self) -> bool:
        return self.default is ...

    @property
    def is_list(self) -> bool:
        return typing.get_origin(self._non_optional_type) in (Sequence, list, tuple)

    @property
    def item_type(self) -> Any:
        """The parameter's type, or its element type if it is a list."""
        return typing.get_args(self._non_optional_type)[0] if self.is_list else self._non_optional_type

    @property
    def _non_optional_type(self) -> Any:
        if typing.get_origin(self.annotation) in (typing.Union, types.UnionType):
            return next(member for member in typing.get_args(self.annotation) if member is not types.NoneType)
        return self.annotation


@dataclass(frozen=True)
class ToolDefinition:
    """An operation that the CLI and MCP both expose.

    The first argument of `function` is the result of `get_receiver`, by default the `ToolContext`. Its other
    parameters are the tool's, and may be annotated as `Annotated[type, "help"]`.
    """

    function: Callable[..., Any]
    effect: ToolEffect
    get_receiver: Callable[[ToolContext], Any] = lambda context: context
    _: KW_ONLY
    name: str  # the published name of the command within its toolset
    mcp_name: str | None = None  # by default, the toolset's name and `name`
    is_default: bool = False  # listed even if its toolset is not enabled
    is_for_workers: bool = False  # available to a run's agents
    is_shared: bool = False  # available to other machines: it must not run commands or write to a given path

    def get_mcp_name(self, toolset: str) -> str:
        return self.mcp_name or f"{toolset}_{self.name}"

    @property
    def description(self) -> str:
        return inspect.getdoc(self.function) or ""

    @property
    def summary(self) -> str:
        return self.description.partition("\n")[0]

    @cached_property
    def parameters(self) -> tuple[ToolParameter, ...]:
        # The return annotation may name a class that is imported only under TYPE_CHECKING.
        signature = inspect.signature(self.function, annotation_format=Format.FORWARDREF)
        _, *tool_parameters = signature.parameters.values()
        return tuple(map(_describe_parameter, tool_parameters))

    async def call(self, context: ToolContext, arguments: Mapping[str, Any]) -> Any:
        import anyio

        receiver = self.get_receiver(context)
        identifiers = {parameter.name: parameter.identifier for parameter in self.parameters}
        keywords = {identifiers[name]: value for name, value in arguments.items()}
        bound_function = partial(
            self.function, await receiver if inspect.isawaitable(receiver) else receiver, **keywords
        )
        if inspect.iscoroutinefunction(self.function):
            return await bound_function()
        return await anyio.to_thread.run_sync(bound_function)


def _describe_parameter(parameter: inspect.Parameter) -> ToolParameter:
    annotation, metadata = parameter.annotation, list[Any]()
    if typing.get_origin(annotation) is Annotated:
        annotation, *metadata = typing.get_args(annotation)
    help_text = next((item for item in metadata if isinstance(item, str)), "")
    name = next((item[ALIAS_KEY] for item in metadata if isinstance(item, Mapping)), parameter.name)
    default = ... if parameter.default is parameter.empty else parameter.default
    is_positional = parameter.kind is not parameter.KEYWORD_ONLY
    return ToolParameter(name, parameter.name, annotation, help_text, default, is_positional)
