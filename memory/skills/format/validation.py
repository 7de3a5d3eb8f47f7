"""Validate a skill against the Agent Skills specification, or Knack's rules if it has meta.knack.yaml."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Any

from loomwork.memory.skills.format.contents import SkillContents
from loomwork.memory.skills.format.front_matter import (
    decode_text,
    get_text_field,
    parse_fields_leniently,
    parse_yaml_fields,
    split_front_matter,
)
from loomwork.memory.skills.format.locations import KNACK_METADATA_FILE
from loomwork.memory.skills.format.names import is_safe_name, list_name_violations, normalize_name
from loomwork.memory.skills.format.skill import find_instructions_file, read_definition_files

MAX_DESCRIPTION_LENGTH = 1024
_ALLOWED_FIELDS = ("name", "description", "license", "compatibility", "metadata", "allowed-tools")
_MAX_FIELD_LENGTHS = {"description": MAX_DESCRIPTION_LENGTH, "compatibility": 500}
_MAX_KNACK_FIELD_LENGTHS = {"name": 200, "description": 2000}


class SkillIssueSeverity(StrEnum):
    ERROR = "error"
    WARNING = "warning"


@dataclass(frozen=True)
class SkillIssue:
    path: str
    message: str
    severity: SkillIssueSeverity = SkillIssueSeverity.ERROR

    def __str__(self) -> str:
        return f"{self.severity}: {self.path}: {self.message}"


def validate_skill_directory(directory: Path) -> list[SkillIssue]:
    files = read_definition_files(directory)
    if not (instructions := find_instructions_file(files)):
        return [SkillIssue("SKILL.md", "The file does not exist.")]
    issues = [
        SkillIssue(instructions, text)
        for text in _find_specification_violations(files[instructions].data, directory.name)
    ]
    if KNACK_METADATA_FILE not in files:
        return issues
    return [
        *_find_knack_issues(files, instructions),
        *(replace(issue, severity=SkillIssueSeverity.WARNING) for issue in issues),
    ]


def find_publish_errors(contents: SkillContents, directory_name: str) -> list[SkillIssue]:
    """Return the issues that block publishing. Agent-specific fields and lenient YAML are allowed."""
    if not (instructions := find_instructions_file(contents)):
        return [SkillIssue("SKILL.md", "The file does not exist.")]
    if KNACK_METADATA_FILE in contents:
        return list(_find_knack_issues(contents, instructions))
    fields = parse_fields_leniently(split_front_matter(decode_text(contents[instructions].data))[0])
    return [SkillIssue(instructions, text) for text in _find_field_violations(fields, directory_name)]


def _find_specification_violations(data: bytes, directory_name: str) -> Iterator[str]:
    try:
        text = data.decode().replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError:
        yield "The file is not UTF-8 text. Save it as UTF-8."
        return
    # The reference validator ends the front matter at the next three hyphens, even in the middle of a line.
    preamble, *parts = text.split("---", 2)
    if preamble == "\ufeff":
        yield "The file starts with a byte order mark. Save it as UTF-8 without one."
    elif preamble or len(parts) < 2:
        yield "The file must start with front matter between two lines of ---."
    else:
        try:
            fields = parse_yaml_fields(parts[0], is_strict=True)
        except ValueError as error:
            hint = (
                ""
                if parts[0].endswith("\n")
                else " The front matter ends at the first ---, even inside a value."
            )
            yield f"The front matter cannot be parsed: {error}.{hint}"
            return
        if unknown_fields := sorted(set(fields) - set(_ALLOWED_FIELDS)):
            yield (
                f"Unknown fields: {', '.join(unknown_fields)[:200]}. "
                f"The specification allows {', '.join(_ALLOWED_FIELDS)}."
            )
        yield from _find_field_violations(fields, directory_name)


def _find_field_violations(fields: Mapping[str, Any], directory_name: str) -> Iterator[str]:
    yield from _find_missing_fields(fields, "name", "description")
    if name := normalize_name(get_text_field(fields, "name")):
        yield from (f"The name {name[:100]!r} {violation}." for violation in list_name_violations(name))
        if name != normalize_name(directory_name) or directory_name != directory_name.strip():
            yield f"The name {name[:100]!r} must match the directory name {directory_name!r}."
    if not isinstance(fields.get("compatibility", ""), str):
        yield "`compatibility` must be a string."
    yield from _find_oversized_fields(fields, _MAX_FIELD_LENGTHS)


def _find_knack_issues(files: SkillContents, instructions: str) -> Iterator[SkillIssue]:
    fields = parse_fields_leniently(split_front_matter(decode_text(files[instructions].data))[0])
    for violation in (
        *_find_missing_fields(fields, "name", "description"),
        *_find_oversized_fields(fields, _MAX_KNACK_FIELD_LENGTHS),
    ):
        yield SkillIssue(instructions, violation)
    try:
        metadata = parse_yaml_fields(decode_text(files[KNACK_METADATA_FILE].data))
    except ValueError as error:
        yield SkillIssue(KNACK_METADATA_FILE, f"The file cannot be parsed: {error}.")
        return
    yield from (
        SkillIssue(KNACK_METADATA_FILE, violation)
        for violation in _find_missing_fields(metadata, "name", "slug", "author")
    )
    if (slug := get_text_field(metadata, "slug")) and not is_safe_name(slug):
        yield SkillIssue(
            KNACK_METADATA_FILE, f"The slug {slug[:100]!r} must be lowercase letters, digits and hyphens."
        )


def _find_missing_fields(fields: Mapping[str, Any], *keys: str) -> Iterator[str]:
    return (f"`{key}` must be a non-empty string." for key in keys if not get_text_field(fields, key))


def _find_oversized_fields(
    fields: Mapping[str, Any], max_lengths_by_field: Mapping[str, int]
) -> Iterator[str]:
    for key, max_length in max_lengths_by_field.items():
        if isinstance(value := fields.get(key), str) and len(value) > max_length:
            yield f"`{key}` has {len(value):,} characters, and the limit is {max_length:,}."
