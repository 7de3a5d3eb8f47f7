"""Reads and edits the arguments of `go test`."""

from __future__ import annotations

import re
import subprocess
from pathlib import Path

from .selection import HookSelection

# The flags of `go help build` and `go help testflag` that take no separate value.
BOOLEAN_FLAGS = (
    "a|artifacts|asan|benchmem|buildvcs|cover|failfast|fullpath|json|linkshared|modcacherw|msan|race|short"
    "|trimpath|v|work|x"
)
PACKAGE_LOADING_FLAGS = "tags|mod|modfile|overlay"


def skip_directory_option(arguments: list[str], index: int) -> int:
    """Return the index after a -C option at `index`, if any. go requires -C before other flags."""
    if has_flag(arguments[index : index + 1], "C"):
        return index + (1 if "=" in arguments[index] else 2)
    return index


def has_flag(arguments: list[str], name_pattern: str) -> bool:
    return any(
        re.fullmatch(rf"--?(test\.)?({name_pattern})(=(?!false$).*)?", argument) for argument in arguments
    )


def split_arguments(arguments: list[str]) -> tuple[list[str], list[str], list[str]]:
    """Return the flags before the package patterns, the patterns, and the arguments after them."""
    start = 0
    while start < len(arguments) and arguments[start].startswith("-"):
        flag = arguments[start]
        if flag in ("-args", "--args", "--"):
            break
        start += 1 if "=" in flag or has_flag([flag], BOOLEAN_FLAGS) else 2
    end = start
    while end < len(arguments) and not arguments[end].startswith("-"):
        end += 1
    return arguments[:start], arguments[start:end], arguments[end:]


def list_package_directories(
    list_options: list[str], patterns: list[str], condition: str = ".Dir"
) -> dict[str, str]:
    """Return the directory of each package that matches `patterns` and the template `condition`."""
    template = "{{if " + condition + "}}{{.ImportPath}} {{.Dir}}{{end}}"
    command = ["go", "list", *list_options, "-e", "-find", "-f", template, *patterns]
    lines = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    return {
        package: directory for package, _, directory in (line.partition(" ") for line in lines) if directory
    }


def list_declared_functions(file: Path) -> list[str]:
    return re.findall(r"(?m)^func (\w+)\(", file.read_text(errors="replace"))


def apply_selection(
    selection: HookSelection, directory_option: list[str], arguments: list[str]
) -> list[str] | None:
    """Return `arguments` restricted to `selection`, or None if they include no selected package."""
    flags, patterns, remainder = split_arguments(arguments)
    list_options = list(directory_option)
    for index, argument in enumerate(arguments):
        if has_flag([argument], PACKAGE_LOADING_FLAGS):
            list_options += arguments[index : index + (1 if "=" in argument else 2)]
    directories_by_package = list_package_directories(list_options, patterns)
    if not directories_by_package or any(pattern.endswith(".go") for pattern in patterns):
        return arguments
    selected_directories = {Path(file).parent for file in selection.files}
    packages = [
        name
        for name, directory in directories_by_package.items()
        if Path(directory).resolve() in selected_directories
    ]
    if not packages:
        return None
    functions = {
        name
        for file in map(Path, selection.files)
        if file.is_file()
        for name in list_declared_functions(file)
        if not selection.tests or any(f".{name}/" in f"{test}/" for test in selection.tests)
    }
    # A -run of the user's comes later, and takes precedence.
    return ["-run=^(" + "|".join(sorted(functions)) + ")$", *flags, *packages, *remainder]
