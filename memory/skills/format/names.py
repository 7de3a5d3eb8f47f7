"""Validate and parse skill names and version numbers, which are used in paths and git tags."""

import re
import unicodedata

from loomwork.workers.base.errors import InvalidRequestError

type VersionNumber = tuple[int, ...]

UNPUBLISHED = "unpublished"
MAX_NAME_LENGTH = 64
_SAFE_NAME = re.compile(r"[^\W_](?:[^\W_]|-){0,99}")
_VERSION_NUMBER = re.compile(r"v?(0|[1-9][0-9]{0,8})\.(0|[1-9][0-9]{0,8})\.(0|[1-9][0-9]{0,8})")


def normalize_name(name: str) -> str:
    return unicodedata.normalize("NFKC", name.strip())


def is_safe_name(name: str) -> bool:
    """Apply Knack's naming rule, which is looser than the specification's, allowing any script's letters."""
    return bool(_SAFE_NAME.fullmatch(name)) and name == name.lower()


def list_name_violations(name: str) -> list[str]:
    """Return the ways in which `name` violates the Agent Skills specification."""
    violations = {
        "is empty": not name,
        f"has {len(name)} characters, and the limit is {MAX_NAME_LENGTH}": len(name) > MAX_NAME_LENGTH,
        "has uppercase letters": name != name.lower(),
        "starts or ends with a hyphen": name != name.strip("-"),
        "has consecutive hyphens": "--" in name,
        "has characters other than letters, digits and hyphens": not all(
            character.isalnum() or character == "-" for character in name
        ),
    }
    return [violation for violation, is_violated in violations.items() if is_violated]


def validate_new_name(name: str) -> str:
    if violations := list_name_violations(name := normalize_name(name)):
        raise InvalidRequestError(
            f"The name {name[:100]!r} {' and '.join(violations)}.",
            next_step="Use a name such as release-notes.",
        )
    return name


def split_skill_specifier(specifier: str) -> tuple[str, str]:
    """Split `name@1.2.0` into name and version. For `name` or `/name`, the version is ""."""
    name, _, version = normalize_name(specifier).removeprefix("/").partition("@")
    if not is_safe_name(name):
        raise InvalidRequestError(
            f"{specifier[:100]!r} is not a valid skill name.",
            next_step="Use a name such as release-notes or release-notes@1.2.0. See `loomwork skill list`.",
        )
    return name, version.removeprefix("v")


def parse_version(version: str) -> VersionNumber:
    """Return the parts of an X.Y.Z `version`, or an empty tuple if it has another format."""
    match = _VERSION_NUMBER.fullmatch(version)
    return tuple(map(int, match.groups())) if match else ()


def format_version(number: VersionNumber) -> str:
    return ".".join(map(str, number))


def bump_version(number: VersionNumber, part: str) -> VersionNumber:
    major, minor, patch = number or (0, 0, 0)
    if part == "major":
        return major + 1, 0, 0
    return (major, minor + 1, 0) if part == "minor" or not number else (major, minor, patch + 1)
