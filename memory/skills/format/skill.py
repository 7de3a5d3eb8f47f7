"""Parse a skill leniently, as agents do. The `validation` module checks it strictly."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from loomwork.memory.skills.format.contents import SkillContents, SkillFile
from loomwork.memory.skills.format.front_matter import (
    decode_text,
    get_text_field,
    parse_fields_leniently,
    split_front_matter,
)
from loomwork.memory.skills.format.locations import INSTRUCTION_FILES, KNACK_METADATA_FILE
from loomwork.memory.skills.format.names import is_safe_name, normalize_name
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.text import slugify

KNACK_RULES_FILE = "intuition.md"
DEFINITION_FILES = (*INSTRUCTION_FILES, KNACK_METADATA_FILE, KNACK_RULES_FILE)
MAX_DEFINITION_FILE_BYTES = 2**21


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    body: str
    fields: Mapping[str, Any]
    declared_version: str

    @property
    def is_model_invocation_disabled(self) -> bool:
        return get_text_field(self.fields, "disable-model-invocation").lower() in ("true", "yes", "on", "1")


def find_instructions_file(contents: SkillContents) -> str | None:
    return next((name for name in INSTRUCTION_FILES if name in contents), None)


def parse_skill(contents: SkillContents, directory_name: str) -> Skill:
    if not (instructions_file_name := find_instructions_file(contents)):
        raise InvalidRequestError(f"{directory_name} has no SKILL.md.", next_step="Pass a skill directory.")
    if b"\0" in contents[instructions_file_name].data:
        raise InvalidRequestError(
            f"The SKILL.md of {directory_name} is not UTF-8 text.", next_step="Save the file as UTF-8."
        )
    front_matter, body = split_front_matter(decode_text(contents[instructions_file_name].data))
    fields = parse_fields_leniently(front_matter)
    knack_fields = (
        parse_fields_leniently(decode_text(contents[KNACK_METADATA_FILE].data))
        if KNACK_METADATA_FILE in contents
        else {}
    )
    if knack_fields and KNACK_RULES_FILE in contents:
        body = f"{body.rstrip()}\n\n{decode_text(contents[KNACK_RULES_FILE].data)}"
    names = map(
        normalize_name, (get_text_field(knack_fields, "slug"), get_text_field(fields, "name"), directory_name)
    )
    if not (name := next(filter(is_safe_name, names), slugify(directory_name))):
        raise InvalidRequestError(f"{directory_name} has no valid name.", next_step="Set `name` in SKILL.md.")
    metadata = fields.get("metadata")
    return Skill(
        name,
        get_text_field(fields, "description") or get_text_field(knack_fields, "description"),
        body.strip(),
        fields,
        get_text_field(knack_fields or (metadata if isinstance(metadata, dict) else {}), "version"),
    )


def read_definition_files(directory: Path) -> dict[str, SkillFile]:
    return {
        name: _read_file(directory / name) for name in DEFINITION_FILES if os.path.isfile(directory / name)
    }


def load_skill(path: Path) -> Skill:
    """Load the skill directory or subagent file at `path`."""
    if path.is_dir():
        return parse_skill(read_definition_files(path), path.name)
    return parse_skill({INSTRUCTION_FILES[0]: _read_file(path)}, path.stem)


def _read_file(path: Path) -> SkillFile:
    if path.stat().st_size > MAX_DEFINITION_FILE_BYTES:
        raise InvalidRequestError(
            f"{path} is larger than {MAX_DEFINITION_FILE_BYTES >> 20} MB.",
            next_step="Move most of the text into files under references/.",
        )
    return SkillFile(path.read_bytes())
