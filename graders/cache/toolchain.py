"""Locates the programs, packages and configuration that a check uses from outside its tree."""

import glob
import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from string import Template

from loomwork.graders.cache.signatures import compute_signature
from loomwork.workers.environment.scope import find_inactive_virtualenv

_LIBRARY_PATH_VARIABLES = (
    "PYTHONPATH",
    "MYPYPATH",
    "NODE_PATH",
    "RUBYLIB",
    "PERL5LIB",
    "CLASSPATH",
    "LD_LIBRARY_PATH",
)
_VERSIONED_PYTHON = re.compile(r"\b(?:python3\.\d+t?|pypy3?)\b")
# Paths that change when a toolchain behind a shim, a system library or a tool's user configuration does.
_STATE_GLOBS = (
    "/var/lib/dpkg/status",
    "/var/lib/rpm/rpmdb.sqlite",
    "/var/lib/pacman/local",
    "/lib/apk/db/installed",
    "/opt/homebrew/opt",
    "/usr/local/opt",
    "/var/db/xcode_select_link",
    "$CONDA_PREFIX/conda-meta",
    "$JAVA_HOME/release",
    "$RUSTUP_HOME/settings.toml",
    "$RUSTUP_HOME/toolchains/*/bin/*",
    "$CARGO_HOME/config.toml",
    "$GEM_HOME/specifications",
    "/var/lib/gems/*/specifications",
    "$HOME/.gem/ruby/*/specifications",
    "$HOME/.local/share/gem/ruby/*/specifications",
    "$HOME/.bundle/config",
    "$HOME/.npmrc",
    "$HOME/.m2/settings.xml",
    "$HOME/.gradle/gradle.properties",
    "$HOME/.tool-versions",
    "$HOME/.volta/tools/user/platform.json",
    "$HOME/Library/Application Support/go/env",
    "$XDG_CONFIG_HOME/go/env",
    "$XDG_CONFIG_HOME/mise/config.toml",
    "$XDG_CONFIG_HOME/uv/uv.toml",
)
# Relative to the `shims` directory of pyenv, rbenv, asdf or mise.
_SHIM_STATE_GLOBS = ("../version", "../versions/*/bin", "../installs/*/*/bin")
# Runs in the user's Python, which may be older than ours. Prints sys.path, and the editable
# projects that an import hook loads.
_PYTHON_PROBE_SCRIPT = """
import sys
sys.path[:] = filter(None, sys.path)
import glob, json, os, urllib.parse
standard_library = os.path.dirname(os.__file__)
paths = [os.path.realpath(sys.executable)] + [path for path in sys.path if path != standard_library]
source_paths = [path + "/" for path in sys.path if not path.startswith(sys.prefix + "/")]
for path in sys.path:
    for name in glob.glob(glob.escape(path) + "/*.dist-info/direct_url.json"):
        try:
            with open(name, "rb") as file:
                origin = json.load(file)
        except (OSError, ValueError):
            continue
        if origin.get("dir_info", {}).get("editable"):
            project = urllib.parse.unquote(urllib.parse.urlparse(origin["url"]).path)
            if not any(entry.startswith(project + "/") for entry in source_paths):
                paths.append(project)
print("\\n" + json.dumps(paths))
"""
_PROBE_TIMEOUT_SECONDS = 60


def list_program_directories(environ: Mapping[str, str], checkout: Path, project_directory: str) -> list[str]:
    """Return the absolute directories of PATH, after the project's virtualenv if worktrees activate it."""
    venv = find_inactive_virtualenv(environ, checkout, project_directory)
    directories = [*([str(venv / "bin")] if venv else []), *environ.get("PATH", os.defpath).split(os.pathsep)]
    return list(filter(os.path.isabs, directories))


def describe_programs(directories: list[str]) -> list[tuple[str, str, tuple[int, ...]]]:
    """Return the name, directory and signature of each program that a search of `directories` finds."""
    programs_by_name: dict[str, tuple[str, str, tuple[int, ...]]] = {}
    for directory in dict.fromkeys(map(os.path.realpath, directories)):
        with suppress(OSError):
            for name in set(os.listdir(directory)) - {"__pycache__"}:
                path = f"{directory}/{name}"
                if name not in programs_by_name and os.access(path, os.X_OK):
                    programs_by_name[name] = name, directory, compute_signature(path)
    return sorted(programs_by_name.values())


def list_state_paths(environ: Mapping[str, str], program_directories: list[str]) -> list[str]:
    home = environ.get("HOME", "")
    defaults = {"RUSTUP_HOME": ".rustup", "CARGO_HOME": ".cargo", "XDG_CONFIG_HOME": ".config"}
    variables = {name: f"{home}/{path}" for name, path in defaults.items()} | dict(environ)
    escaped_variables = {name: glob.escape(value) for name, value in variables.items()}
    patterns = [Template(pattern).safe_substitute(escaped_variables) for pattern in _STATE_GLOBS]
    patterns += (
        f"{glob.escape(directory)}/{pattern}"
        for directory in program_directories
        if Path(directory).name == "shims"
        for pattern in _SHIM_STATE_GLOBS
    )
    return sorted({path for pattern in patterns if os.path.isabs(pattern) for path in glob.glob(pattern)})


def list_library_paths(environ: Mapping[str, str]) -> Iterator[str]:
    for name in _LIBRARY_PATH_VARIABLES:
        for entry in filter(os.path.isabs, environ.get(name, "").split(os.pathsep)):
            yield entry.removesuffix("*")  # a class path's wildcard stands for a directory's archives


def find_interpreters(program_directories: list[str], commands: str, named_paths: list[str]) -> list[str]:
    """Return the default Python, and each Python that `commands` selects by version or by environment."""
    environment_directories = [
        [directory]
        for path in named_paths
        for directory in (path, os.path.dirname(path))
        if any(os.path.exists(f"{directory}/../{marker}") for marker in ("pyvenv.cfg", "conda-meta"))
    ]
    candidates = [
        [f"{directory}/{name}" for directory in directories for name in ("python3", "python")]
        for directories in (program_directories, *environment_directories)
    ]
    candidates += [
        [f"{directory}/{name}" for directory in program_directories]
        for name in _VERSIONED_PYTHON.findall(commands)
    ]
    return sorted({program for paths in candidates if (program := next(filter(shutil.which, paths), None))})


def list_python_paths(interpreter: str, environ: Mapping[str, str], cwd: Path) -> list[str]:
    """Return the real path of `interpreter`, and the directories that it imports packages from."""
    probe = subprocess.run(
        [interpreter, "-B", "-c", _PYTHON_PROBE_SCRIPT],
        cwd=cwd,  # version managers read a per-directory file, which may be untracked
        env={name: value for name, value in environ.items() if name != "PYTHONPATH"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=_PROBE_TIMEOUT_SECONDS,
    )
    if probe.returncode or not probe.stdout:  # a shim without Python 3
        return []
    paths: list[str] = json.loads(probe.stdout.splitlines()[-1])
    return paths
