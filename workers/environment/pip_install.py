"""`loomwork-pip-install [REQUIREMENT...]`: the setup command of a Python project with no lock file.

It installs into the worktree's environment whatever the project in the current directory declares and
the user's environment lacks. A requirement that the user's checkout also declares is satisfied by any
installed version, so that a lane tests with the same packages as the checkout. pip is not started
unless there is something to install. A package in `src/` is made importable without a build.
"""

import configparser
import json
import os
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from loomwork.workers.base.text import compute_short_hash
from loomwork.workers.environment.requirement_files import (
    DeclaredDependencies,
    get_local_path,
    parse_requirement,
    read_dependencies,
)
from loomwork.workers.environment.scope import find_virtualenv

# Runs in the project's Python, which may be older than ours.
_DESCRIBE_PYTHON = """
import json, platform, sys, sysconfig
print("\\n" + json.dumps([sysconfig.get_path("purelib"), [path for path in sys.path if path], {
    "python_version": "%d.%d" % sys.version_info[:2],
    "python_full_version": platform.python_version(),
    "implementation_name": sys.implementation.name,
    "platform_python_implementation": platform.python_implementation(),
}]))
"""


@dataclass(frozen=True)
class _PythonEnvironment:
    site_packages: Path
    markers: dict[str, str]
    versions_by_name: dict[str, str]  # keyed by canonical distribution name
    source_urls: set[str]  # of the distributions that were installed from a path or URL

    @classmethod
    def from_interpreter(cls, python_executable: Path) -> _PythonEnvironment:
        output = subprocess.check_output([python_executable, "-B", "-c", _DESCRIBE_PYTHON], cwd="/")
        site_packages, search_path, markers = json.loads(output.splitlines()[-1])
        environment = cls(Path(site_packages), markers, {}, set())
        for distribution in distributions(path=search_path):
            metadata = distribution.metadata
            if metadata and (name := metadata.get("Name")):
                environment.versions_by_name.setdefault(
                    canonicalize_name(name), metadata.get("Version") or "0"
                )
            if origin := distribution.origin:
                environment.source_urls.add(unquote(origin.url))
        return environment

    def is_applicable(self, line: str) -> bool:
        requirement = parse_requirement(line)
        return not (requirement and requirement.marker) or requirement.marker.evaluate(self.markers)

    def is_installed(self, line: str, checkout_directory: Path) -> bool:
        """Return whether any version of the requirement in `line` is installed."""
        if path := get_local_path(line):
            return f"file://{(checkout_directory / path).resolve()}" in self.source_urls
        if requirement := parse_requirement(line):
            return canonicalize_name(requirement.name) in self.versions_by_name
        return any(url in line for url in self.source_urls)

    def is_satisfied(self, line: str) -> bool:
        requirement = parse_requirement(line)
        if not requirement or requirement.url or "://" in line or get_local_path(line):
            return False
        version = self.versions_by_name.get(canonicalize_name(requirement.name))
        return version is not None and requirement.specifier.contains(version, prereleases=True)


def install_requirements(
    checkout: Path, worktree: Path, overlay_directory: Path, test_tools: Sequence[str]
) -> int:
    """Return the exit code. `test_tools` are installed if missing, even if the project omits them."""
    directory = Path.cwd().relative_to(worktree.resolve())
    python_executable = (
        find_virtualenv(worktree, directory.as_posix(), (".venv",)) or overlay_directory
    ) / "bin/python"
    environment = _PythonEnvironment.from_interpreter(python_executable)
    declared = read_dependencies(Path.cwd())
    _register_source_directory(Path.cwd(), environment.site_packages)
    try:
        baseline_requirements = read_dependencies(checkout / directory).requirements
    except OSError, tomllib.TOMLDecodeError, configparser.Error:  # the user is editing it
        baseline_requirements = declared.requirements

    added_requirements, missing_requirements, installed_requirements = [], [], []
    for line, is_default in declared.requirements.items():
        if not environment.is_applicable(line):
            continue
        # With no baseline, as on a worker node, additions to optional groups cannot be identified.
        if line not in baseline_requirements and (is_default or baseline_requirements):
            added_requirements.append(line)
        elif is_default and environment.is_installed(line, checkout / directory):
            installed_requirements.append(line)
        elif is_default:
            missing_requirements.append(line)
    # Passed to every pip run, which must keep them satisfied.
    pinned_requirements = list(filter(environment.is_satisfied, installed_requirements))

    def run_pip(lines: Sequence[str], *options: str) -> int:
        return (
            _run_pip(overlay_directory, python_executable, declared, [*lines, *pinned_requirements], options)
            if lines
            else 0
        )

    if not installed_requirements:
        exit_code = run_pip([*missing_requirements, *added_requirements])
    else:
        # The user works on this project without these packages, so the tests may not need them.
        if run_pip(missing_requirements, "--retries", "1"):
            print(
                f"Continuing without {', '.join(missing_requirements)}: your environment lacks them too.",
                flush=True,
            )
        exit_code = run_pip(added_requirements)
    if not exit_code and (
        missing_tools := [name for name in test_tools if name not in environment.versions_by_name]
    ):
        # A failure is reported by the baseline check, which names the missing program.
        options = [option for option in declared.options if option != "--require-hashes"]
        _run_pip(
            overlay_directory,
            python_executable,
            DeclaredDependencies(options=options),
            missing_tools,
            ("--retries", "1"),
        )
    return exit_code


def _register_source_directory(project: Path, site_packages: Path) -> None:
    """Put the `src/` of a packaged project on `sys.path`, as an editable install would.

    The .pth file sorts before those of the overlay, so `src/` shadows a copy in the user's environment.
    """
    source_directory, manifest = project / "src", project / "pyproject.toml"
    is_packaged = (project / "setup.py").is_file() or (
        manifest.is_file() and "build-system" in tomllib.loads(manifest.read_text("utf-8-sig"))
    )
    pth_file = site_packages / f"loomwork-source-{compute_short_hash(str(project))}.pth"
    # With an `__init__.py`, `src` is the package itself.
    if not is_packaged or (source_directory / "__init__.py").exists():
        pth_file.unlink(missing_ok=True)
    elif source_directory.is_dir():
        pth_file.write_bytes(os.fsencode(f"{source_directory}\n"))
    else:
        # A task may create it later, but Python 3.15 prints an error at each start for a missing path.
        pth_file.write_text(
            f"import os, sys; os.path.isdir({str(source_directory)!a}) and "
            f"sys.path.insert(sys.path.index({str(site_packages)!a}) + 1, {str(source_directory)!a})\n"
        )


def _run_pip(
    overlay_directory: Path,
    python_executable: Path,
    declared: DeclaredDependencies,
    lines: Sequence[str],
    options: Sequence[str],
) -> int:
    def make_editable(line: str) -> str:
        """Make a local project editable, since verify would otherwise test a stale copy."""
        path = get_local_path(line)
        return f"-e {line}" if path and Path(path).is_dir() and not line.startswith("-") else line

    target = (
        [] if python_executable.is_relative_to(overlay_directory) else ["--python", str(python_executable)]
    )
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="requirements-", suffix=".txt") as file:
        file.write("\n".join([*declared.options, *map(make_editable, lines)]))
        file.flush()
        pip = [
            str(overlay_directory / "bin/python"),
            "-m",
            "pip",
            *target,
            "install",
            "--disable-pip-version-check",
        ]
        return subprocess.run([*pip, "--no-input", *options, "-r", file.name]).returncode


if __name__ == "__main__":
    try:
        sys.exit(install_requirements(Path(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3]), sys.argv[4:]))
    except tomllib.TOMLDecodeError as error:
        sys.exit(f"{Path('pyproject.toml').resolve()} is not valid TOML: {error}")
    except configparser.Error as error:
        sys.exit(f"{Path('tox.ini').resolve()} is not a valid INI file: {error}")
