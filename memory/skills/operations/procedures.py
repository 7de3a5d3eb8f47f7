"""Procedures: skills that consist of shell commands with `{{variables}}`, and a verify command."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from textwrap import indent
from typing import Annotated

from loomwork.memory.skills import drafts
from loomwork.memory.skills.command_runner import DEFAULT_TIMEOUT_SECONDS, SkillCommandResult, run_scripts
from loomwork.memory.skills.format import front_matter
from loomwork.memory.skills.format.contents import SkillFile
from loomwork.memory.skills.format.names import validate_new_name
from loomwork.memory.skills.format.placeholders import get_environment_variable_name, translate_placeholders
from loomwork.memory.skills.library import Library
from loomwork.memory.skills.lookup import resolve_skill
from loomwork.memory.skills.operations.authoring import SkillWriteResult
from loomwork.memory.skills.operations.parameters import (
    NewSkillName,
    ParentDirectory,
    PushFlag,
    SkillDescription,
    SkillSpec,
    TimeoutSeconds,
)
from loomwork.memory.skills.storage.json_files import FORMAT_VERSION
from loomwork.memory.skills.storage.records import OutcomeSource, SkillRunOutcome
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.serialization import alias
from loomwork.workers.processes.scripts import make_fail_fast

_PROCEDURE_FILE = "procedure.yaml"
_MAX_STEPS = 100
_MAX_VALUE_BYTES = 100_000  # Linux limits an environment variable to 128 KB.
_USE_FILE_HINT = "Write the value to a file, and pass the file's path."


@dataclass(frozen=True)
class ProcedureResult:
    run_id: str
    is_verified: bool = field(metadata=alias("verified"))
    command_results: tuple[SkillCommandResult, ...] = field(metadata=alias("commands"))
    warnings: tuple[str, ...]

    @property
    def exit_code(self) -> int:
        return 0 if self.is_verified else 1

    def __str__(self) -> str:
        return "\n".join(
            [*map(str, self.command_results), *self.warnings, "Verified." if self.is_verified else "Failed."]
        )


def save(
    library: Library,
    name: NewSkillName,
    description: SkillDescription,
    *,
    step: Annotated[Sequence[str], "A shell command, which can contain {{variables}}"],
    verify: Annotated[str, "A command that exits with 0 only if the steps succeeded"],
    into: ParentDirectory = None,
) -> SkillWriteResult:
    """Save commands as a skill that `execute` runs."""
    name = validate_new_name(name)
    _, variable_names = _translate_commands([*step, verify])
    usage = " ".join([f"loomwork skill execute {name}", *map(_format_set_option, variable_names)])
    body = (
        f"{drafts.format_title(name)}\n\n## Steps\n\n"
        f"This runs the commands in `{_PROCEDURE_FILE}`, and verifies the result:\n\n"
        f"{indent(usage, '    ')}\n\n{drafts.RULES_SECTION_TEMPLATE}"
    )
    procedure = front_matter.dump_fields({"format": FORMAT_VERSION, "steps": list(step), "verify": verify})
    fields = {"name": name, "description": drafts.validate_description(description)}
    directory = drafts.create_draft(
        library, fields, body, into, {_PROCEDURE_FILE: SkillFile(procedure.encode())}
    )
    return SkillWriteResult(str(directory), f"Run the procedure with `{usage}`.")


async def execute(
    library: Library,
    skill: SkillSpec,
    *,
    set: Annotated[Sequence[str], "NAME=VALUE, for each variable"] = (),
    timeout: TimeoutSeconds = DEFAULT_TIMEOUT_SECONDS,
    push: PushFlag = True,
) -> ProcedureResult:
    """Run a procedure's steps and verify command in the working directory, and record a measured result."""
    from anyio.to_thread import run_sync

    resolved_skill = await run_sync(resolve_skill, library, skill)
    commands = _read_commands(resolved_skill.path / _PROCEDURE_FILE, resolved_skill.name)
    scripts, variable_names = _translate_commands(commands)
    environment = {
        get_environment_variable_name(name): value
        for name, value in _parse_assignments(set, variable_names).items()
    }
    is_shared = push and library.load_settings().is_sharing_runs
    # Values may be passwords, so only the variable names are recorded.
    start_event = library.run_log.record_start(
        resolved_skill.name, resolved_skill.label, "loomwork", variable_names, is_private=not is_shared
    )
    results = await run_scripts(
        list(zip(commands, scripts, strict=True)),
        library.working_directory,
        environment | {"SKILL_DIR": str(resolved_skill.path)},
        timeout,
    )
    last_result = results[-1]  # The first failure, or else the verify command.
    failure_note = (
        "" if last_result.has_passed else f"`{last_result.command}` {last_result.exit_description}."
    )
    library.run_log.record_outcome(
        start_event.run_id,
        SkillRunOutcome.SUCCEEDED if last_result.has_passed else SkillRunOutcome.FAILED,
        OutcomeSource.GRADER,
        note=failure_note,
    )
    warnings = await run_sync(library.push_pending) if is_shared and resolved_skill.version else []
    return ProcedureResult(start_event.run_id, last_result.has_passed, tuple(results), tuple(warnings))


def _read_commands(path: Path, skill_name: str) -> list[str]:
    """Return the steps of the procedure file `path`, followed by its verify command."""
    if not path.is_file():
        raise InvalidRequestError(
            f"{skill_name} is not a procedure: it has no {_PROCEDURE_FILE}.",
            next_step=f"Use `loomwork skill run {skill_name}`.",
        )
    try:
        fields = front_matter.parse_yaml_fields(front_matter.decode_text(path.read_bytes()))
    except ValueError as error:
        raise InvalidRequestError(f"{path} cannot be parsed: {error}.", next_step="Fix the file.") from None
    if fields.get("format") != str(FORMAT_VERSION):
        raise InvalidRequestError(
            f"{path} has format {fields.get('format')!r}, but format {FORMAT_VERSION} is required.",
            next_step=f"Upgrade Loomwork, or set `format: {FORMAT_VERSION}` in the file.",
        )
    steps = fields.get("steps")
    return [*(steps if isinstance(steps, list) else [steps]), fields.get("verify", "")]


def _translate_commands(commands: Sequence[object]) -> tuple[list[str], list[str]]:
    """Return the shell script and the variable names of `commands`: the steps, then the verify command."""
    if not 1 <= (step_count := len(commands) - 1) <= _MAX_STEPS:
        raise InvalidRequestError(
            f"A procedure needs 1 to {_MAX_STEPS} steps, got {step_count}.",
            next_step="Pass a number of steps in that range.",
        )
    labels = [*(f"Step {number}" for number in range(1, step_count + 1)), "The verify command"]
    validated_commands = list(map(_validate_command, commands, labels, strict=True))
    translations = list(map(translate_placeholders, validated_commands))
    variable_names = dict.fromkeys(name for _, names in translations for name in names)
    return [make_fail_fast(script) for script, _ in translations], list(variable_names)


def _validate_command(command: object, label: str) -> str:
    if not isinstance(command, str) or not command.strip() or "\0" in command:
        raise InvalidRequestError(
            f"{label} must be a non-empty string without NUL bytes.",
            next_step="Fix the command. In YAML, quote a command that starts with { or contains a colon.",
        )
    return command


def _parse_assignments(assignments: Sequence[str], variable_names: Sequence[str]) -> Mapping[str, str]:
    values_by_name = {}
    for name, separator, value in (assignment.partition("=") for assignment in assignments):
        if not separator:
            raise InvalidRequestError(
                f"The --set argument {name[:50]!r} has no equals sign.", next_step="Pass --set NAME=VALUE."
            )
        if name not in variable_names:
            raise InvalidRequestError(
                f"The procedure has no variable {name[:50]!r}.",
                next_step=f"Set only the procedure's variables: {', '.join(variable_names)}."
                if variable_names
                else "Omit --set.",
            )
        if "\0" in value:
            raise InvalidRequestError(f"The value of {name} contains a NUL byte.", next_step=_USE_FILE_HINT)
        if len(value.encode(errors="replace")) > _MAX_VALUE_BYTES:
            raise InvalidRequestError(
                f"The value of {name} exceeds {_MAX_VALUE_BYTES:,} bytes.", next_step=_USE_FILE_HINT
            )
        values_by_name[name] = value
    if missing_names := [name for name in variable_names if name not in values_by_name]:
        raise InvalidRequestError(
            f"There is no value for {', '.join(missing_names)}.",
            next_step=f"Add {' '.join(map(_format_set_option, missing_names))}.",
        )
    return values_by_name


def _format_set_option(variable_name: str) -> str:
    return f"--set {variable_name}=VALUE"
