"""Settings, from flags, the goal file, LOOMWORK_* variables, loomwork.toml and the user's own file."""

import difflib
import json
import os
import re
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import platformdirs
from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    PlainSerializer,
    SecretStr,
    StringConstraints,
    ValidationError,
)
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    NoDecode,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
)

from loomwork.workers.agents.registry import AgentDefinition, AgentRegistry
from loomwork.workers.base.durations import parse_duration
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.secrets import SecretRedactor

PROJECT_FILE = "loomwork.toml"
DISABLED = "none"  # disables the reviewer, or setup detection
_ENVIRONMENT_PREFIX = "LOOMWORK_"
_AGENT_VARIABLE_KEYS = ("task", "task_id", "attempt", "port", "mcp_url", "mcp_token")  # not settings
# These hints replace pydantic's messages that refer to Python types.
_AGENT_DEFINITION_HINT = (
    "give the agent `command`, or `preset` and optionally `model` and `args`, in a table [agents.NAME]"
)
_HINTS_BY_ERROR_TYPE = {
    "tuple_type": 'write a list, such as ["one", "two"]',
    "dataclass_type": _AGENT_DEFINITION_HINT,
    "unexpected_keyword_argument": _AGENT_DEFINITION_HINT,
}


def _parse_list(value: object) -> object:
    return [item.strip() for item in value.split(",") if item.strip()] if isinstance(value, str) else value


def _parse_table(value: object) -> object:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError:
        raise ValueError("write a table for each agent or, in a variable, a JSON object") from None


def _reject_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("write a number")
    return value


def _validate_server_url(url: str) -> str:
    if not re.fullmatch(r"https?://[^\s/@?#]+(?:/[^\s?#]*)?", url):
        raise ValueError(
            "write the server's web address without credentials, such as https://git.example.com"
        )
    return url


_RejectBoolean = BeforeValidator(_reject_boolean)
PositiveCount = Annotated[int, _RejectBoolean, Field(ge=1)]
ConcurrencyLimit = Annotated[PositiveCount, Field(le=256)]
_Positive = Field(gt=0, allow_inf_nan=False)
DurationSeconds = Annotated[
    float, BeforeValidator(parse_duration), _Positive, PlainSerializer(lambda seconds: f"{seconds:f}s")
]
# Text that is pasted from a web page can contain non-breaking spaces.
_NormalizedSpaces = AfterValidator(lambda text: text.replace("\xa0", " "))
NonEmptyText = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1), _NormalizedSpaces]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=_ENVIRONMENT_PREFIX,
        env_prefix_target="all",
        env_ignore_empty=True,
        extra="forbid",
        frozen=True,
        validate_default=False,
    )

    workers: ConcurrencyLimit = 4
    lanes: ConcurrencyLimit | None = None
    batch: ConcurrencyLimit = 1
    verify: NonEmptyText | None = None
    setup: NonEmptyText | None = None
    project_directory: NonEmptyText | None = Field(
        default=None,
        description="Where verify and setup are detected. By default, the goal's nearest project.",
    )
    agent: NonEmptyText | None = None
    fallback_agent: NonEmptyText | None = None
    retry_agent: NonEmptyText | None = None
    rival: Annotated[
        tuple[NonEmptyText, ...],
        NoDecode,
        BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    ] = ()
    best_of: Annotated[PositiveCount, Field(le=16)] | None = None
    reviewer: NonEmptyText | None = None
    planner: NonEmptyText | None = None
    agents: Annotated[Mapping[str, AgentDefinition], NoDecode, BeforeValidator(_parse_table)] = Field(
        default={}, description="Custom agent presets, by name."
    )
    sandbox: bool | None = None  # True is the strict sandbox, None the default sandbox, and False none
    sandbox_writable: Annotated[tuple[NonEmptyText, ...], NoDecode, BeforeValidator(_parse_list)] = Field(
        default=(),
        description="Existing paths that stay writable in the sandbox, absolute or from the checkout.",
    )
    check_cache: bool = Field(default=True, description="Reuse passing check results across runs.")
    pool_max_size: Annotated[ByteSize, _RejectBoolean, Field(ge=0)] = Field(
        default=ByteSize(10 * 10**9), description="The size limit of all projects' worktrees, such as 10GB."
    )
    pool_max_idle: DurationSeconds = Field(
        default=7 * 86_400, description="Remove a worktree that has been idle for this long."
    )
    require_proof: bool = False
    allow: Annotated[tuple[NonEmptyText, ...], NoDecode, BeforeValidator(_parse_list)] = ()
    attempts: PositiveCount = 3
    max_cycles: PositiveCount = 5
    timeout: DurationSeconds = 30 * 60
    verify_timeout: DurationSeconds = 30 * 60
    setup_timeout: DurationSeconds = 30 * 60
    idle_timeout: DurationSeconds | None = None
    run_for: DurationSeconds = Field(default=24 * 3600, alias="for")
    budget: Annotated[float, _RejectBoolean, _Positive] | None = None
    max_tokens: PositiveCount | None = None
    briefing_tokens: Annotated[
        int, _RejectBoolean, Field(ge=0, description="The token budget of each briefing.")
    ] = 1500
    branch: NonEmptyText | None = None
    dirty: Literal["include", "ignore"] | None = None
    log_format: Literal["auto", "live", "text", "json"] = "auto"
    junit: Path | None = None
    report: Path | None = None
    on_end: NonEmptyText | None = None
    on_wait: NonEmptyText | None = None
    forge: Literal["github", "gitea"] | None = Field(
        default=None, description="The kind of forge. By default, it is detected from the remote's URL."
    )
    forge_url: Annotated[NonEmptyText, AfterValidator(_validate_server_url)] | None = Field(
        default=None, description="The forge's web address. By default, the remote's host."
    )
    temporal: NonEmptyText | None = None
    transport: NonEmptyText | None = None
    host_timeout: Annotated[
        DurationSeconds, Field(ge=3, description="The heartbeat timeout of a worker node, in seconds.")
    ] = 60
    temporal_namespace: NonEmptyText = Field(default="default", description="The Temporal namespace.")
    temporal_queue: NonEmptyText = Field(
        default="loomwork", description="The task queue prefix for a group of worker nodes."
    )
    temporal_api_key: SecretStr | None = Field(
        default=None, description="The Temporal API key. It implies TLS."
    )
    temporal_tls: bool = Field(default=False, description="Connect with TLS.")
    temporal_ca: Path | None = Field(default=None, description="The PEM file of the server's CA certificate.")
    temporal_cert: Path | None = Field(default=None, description="The PEM file of the client's certificate.")
    temporal_key: Path | None = Field(default=None, description="The PEM file of the client's private key.")

    @property
    def agent_registry(self) -> AgentRegistry:
        return AgentRegistry(self.agents, bool(self.sandbox))

    @classmethod
    def settings_customise_sources(  # type: ignore[override]
        cls, settings_cls: type[BaseSettings], init_settings: PydanticBaseSettingsSource, **_: object
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """Disable the implicit sources. `load_settings` validates each separately, so errors can name it."""
        return (init_settings,)


_SETTING_KEYS = [field.alias or name for name, field in Settings.model_fields.items()]


def get_user_config_path() -> Path:
    return platformdirs.user_config_path("loomwork") / "config.toml"


def load_settings(flags: Mapping[str, object], goal_settings: Mapping[str, object], root: Path) -> Settings:
    """Merge all sources of settings. A value of None in `flags` means that the flag was not given."""
    sources_by_ascending_priority = (
        (f"`{{key}}` in {get_user_config_path()}", _read_toml(get_user_config_path())),
        (f"`{{key}}` in {PROJECT_FILE}", _read_toml(root / PROJECT_FILE)),
        (f"{_ENVIRONMENT_PREFIX}{{KEY}}", _read_environment()),
        ("`{key}` in the goal file", goal_settings),
        ("--{key}", flags),
    )
    merged_values: dict[str, Any] = {}
    for source_template, source in sources_by_ascending_priority:
        values: dict[str, Any] = {
            key.replace("-", "_"): value for key, value in source.items() if value is not None
        }
        for key in values.keys() - _SETTING_KEYS:
            suggestion = _find_closest_key(key, 0.6)
            raise InvalidRequestError(
                f"{_format_setting_name(source_template, key)} is not a setting.",
                next_step=f"Did you mean {_format_setting_name(source_template, suggestion)}?"
                if suggestion
                else f"The settings are: {', '.join(_SETTING_KEYS).replace('_', '-')}.",
            )
        if values:
            merged_values |= values | {
                "agents": {
                    **merged_values.get("agents", {}),
                    **_validate_source(values, source_template).agents,
                }
            }
    return Settings(**merged_values)


def serialize_grading_settings(settings: Settings) -> dict[str, Any]:
    """Return the settings that `apply` and `status --recheck` need, with secrets replaced by references."""
    grading_keys = {
        "verify",
        "setup",
        "allow",
        "verify_timeout",
        "setup_timeout",
        "lanes",
        "batch",
        "sandbox",
        "sandbox_writable",
        "require_proof",
        "project_directory",
    }
    return _map_commands(
        settings.model_dump(by_alias=True, include=grading_keys),
        SecretRedactor(os.environ).replace_with_references,
    )


def deserialize_grading_settings(stored_settings: Mapping[str, Any]) -> dict[str, Any]:
    return _map_commands(stored_settings, SecretRedactor(os.environ).resolve_references)


def _map_commands(values: Mapping[str, Any], transform: Callable[[str], str]) -> dict[str, Any]:
    return {**values, **{key: transform(values[key]) for key in ("verify", "setup") if values[key]}}


def _validate_source(values: dict[str, Any], source_template: str) -> Settings:
    try:
        return Settings(**values)
    except ValidationError as error:
        first_error = error.errors()[0]
        key = str(first_error["loc"][0])
        if key == "agents":  # the value may contain a secret, and is too long to print
            key_path = ".".join(map(str, first_error["loc"]))
            problem = f"{_format_setting_name(source_template.replace('{key}', key_path), key)} is invalid."
        else:
            problem = f"{_format_setting_name(source_template, key)} cannot be {values[key]!r}."
        hint = _HINTS_BY_ERROR_TYPE.get(first_error["type"]) or first_error["msg"].removeprefix(
            "Value error, "
        )
        raise InvalidRequestError(problem, next_step=f"{hint[0].upper()}{hint[1:]}.") from None


def _format_setting_name(source_template: str, key: str) -> str:
    return source_template.replace("{key}", key.replace("_", "-")).replace("{KEY}", key.upper())


def _find_closest_key(key: str, cutoff: float) -> str | None:
    return next(iter(difflib.get_close_matches(key.lower(), _SETTING_KEYS, 1, cutoff)), None)


def _read_environment() -> dict[str, object]:
    """Read the LOOMWORK_* variables. Scripts define others, so only near misses are reported as unknown."""
    keys = (
        name.removeprefix(_ENVIRONMENT_PREFIX).lower()
        for name in os.environ
        if name.startswith(_ENVIRONMENT_PREFIX)
    )
    misspelled_keys = [
        key
        for key in keys
        if key not in (*_SETTING_KEYS, *_AGENT_VARIABLE_KEYS) and _find_closest_key(key, 0.8)
    ]
    return EnvSettingsSource(Settings)() | dict.fromkeys(misspelled_keys, "")


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except FileNotFoundError:
        return {}
    except (ValueError, OSError) as error:
        raise InvalidRequestError(
            f"{path} cannot be read: {error}.",
            next_step='Save the file as UTF-8 TOML, with lines such as: verify = "pytest"',
        ) from None
