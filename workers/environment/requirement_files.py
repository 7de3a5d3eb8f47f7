"""Reads the dependencies that a Python project declares in its requirements files and manifests."""

import configparser
import re
import shlex
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from loomwork.workers.base.manifests import REQUIREMENTS_GLOBS, TEST_GROUPS

_DEFAULT_FILE_WORDS = {"requirements", "base", "common", "main", "development", *TEST_GROUPS}
# Groups: option name, path or URL.
_FILE_OPTION = re.compile(r"(-[rcf]|--requirement|--constraint|--find-links)[\s=]*(.+)")
_EDITABLE_OPTION = re.compile(r"(-e|--editable)[\s=]*")


@dataclass
class DeclaredDependencies:
    # Each requirement in pip's syntax, and whether running the tests is assumed to need it.
    requirements: dict[str, bool] = field(default_factory=dict)
    options: list[str] = field(default_factory=list)  # such as --index-url, with absolute paths

    def add_requirement(self, line: str, *, is_default: bool) -> None:
        self.requirements[line] = is_default or self.requirements.get(line, False)


def read_dependencies(directory: Path) -> DeclaredDependencies:
    declared = DeclaredDependencies()
    for path in sorted(path for pattern in REQUIREMENTS_GLOBS for path in directory.glob(pattern)):
        is_default = set(re.split(r"[-_.]", path.stem)) <= _DEFAULT_FILE_WORDS
        for line in _read_logical_lines(path, set()):
            if line.startswith("-") and not _EDITABLE_OPTION.match(line):
                declared.options.append(line)
            else:
                declared.add_requirement(line, is_default=is_default)
    if (path := directory / "pyproject.toml").is_file():
        for line, is_default in _list_pyproject_requirements(tomllib.loads(path.read_text("utf-8-sig"))):
            declared.add_requirement(line, is_default=is_default)
    for line in _list_tox_requirements(directory / "tox.ini"):
        declared.add_requirement(line, is_default=True)
    return declared


def parse_requirement(line: str) -> Requirement | None:
    """Return None for a path or URL that does not name its distribution."""
    egg_match = re.search(r"[#&]egg=([\w.-]+)", line)
    if not egg_match and re.fullmatch(r"[^@\s]+\.(whl|zip|tar\.gz)", line):
        return None
    try:
        return Requirement(egg_match[1] if egg_match else re.split(r"\s--\w", line)[0])
    except InvalidRequirement:
        return None


def get_local_path(line: str) -> str | None:
    """Return the path in a line such as `-e ./lib[test]`, or None if the line names no local path."""
    target = _EDITABLE_OPTION.sub("", line, count=1) if line.startswith("-") else line
    target = re.split(r"[\[;#]", target.removeprefix("file:"))[0].strip()
    is_path = target.startswith(".") or ("/" in target and not re.search("[:@]", target))
    return target if is_path or (line.startswith("-") and ":" not in target) else None


def _read_logical_lines(path: Path, visited: set[Path]) -> Iterator[str]:
    """Yield the lines of `path` and the files that it includes, without comments or continuations."""
    if path.resolve() in visited:
        return
    visited.add(path.resolve())
    content = path.read_bytes()
    # `pip freeze > requirements.txt` writes UTF-16 in Windows PowerShell.
    text = content.decode("utf-16" if content.startswith(b"\xff\xfe") else "utf-8-sig", "replace")
    for raw_line in re.sub(r"\\\r?\n", " ", re.sub(r"(?m)(^|[ \t])#.*", "", text)).splitlines():
        line = " ".join(raw_line.split())
        option_match = _FILE_OPTION.fullmatch(line)
        if not option_match or not (target := path.parent / option_match[2].strip("'\"")).exists():
            yield from filter(None, [line])
        elif option_match[1] in ("-r", "--requirement"):
            yield from _read_logical_lines(target, visited)
        else:
            yield f"{option_match[1]} {shlex.quote(str(target))}"


def _list_tox_requirements(path: Path) -> list[str]:
    """Return the `deps` of `[testenv]`, except those with a factor condition, a substitution or an option."""
    parser = configparser.RawConfigParser(strict=False, inline_comment_prefixes=("#",))
    parser.read(path, "utf-8-sig")
    lines = parser.get("testenv", "deps", fallback="").splitlines()
    return [line for line in lines if "{" not in line and ":" not in line and parse_requirement(line)]


def _list_pyproject_requirements(pyproject: dict[str, Any]) -> Iterator[tuple[str, bool]]:
    project = pyproject.get("project", {})
    project_name = canonicalize_name(project.get("name", ""))
    sources_by_name = pyproject.get("tool", {}).get("uv", {}).get("sources", {})
    sources_by_name = {canonicalize_name(name): source for name, source in sources_by_name.items()}
    entries_by_group: dict[str, list[Any]] = {"": list(project.get("dependencies", []))}
    for table in (project.get("optional-dependencies", {}), pyproject.get("dependency-groups", {})):
        for name, entries in table.items():
            entries_by_group.setdefault(canonicalize_name(name), []).extend(entries)

    def expand_group(name: str, visited: set[str]) -> Iterator[str]:
        if name in visited:
            return
        visited.add(name)
        for entry in entries_by_group.get(name, ()):
            if isinstance(entry, dict):
                yield from expand_group(canonicalize_name(entry.get("include-group", "")), visited)
            elif not (requirement := parse_requirement(entry)):
                yield entry  # pip reports the syntax error
            elif (distribution := canonicalize_name(requirement.name)) == project_name:
                for extra in requirement.extras:
                    yield from expand_group(canonicalize_name(extra), visited)
            elif distribution not in sources_by_name:
                yield entry
            # For any other source, the index may have an unrelated distribution with the same name.
            elif "path" in sources_by_name[distribution]:
                yield f"./{sources_by_name[distribution]['path']}"

    for name in entries_by_group:
        yield from ((line, name in ("", *TEST_GROUPS)) for line in expand_group(name, set()))
