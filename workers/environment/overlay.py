"""The overlay: a per-worktree virtualenv layered over the user's Python environment.

The user's packages are importable, but installers write only to the overlay. Packages that were installed
from the user's checkout are redirected to the worktree.
"""

import ast
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from loomwork.workers.base.errors import InfrastructureError
from loomwork.workers.base.files import list_search_directories
from loomwork.workers.environment.local_installs import iterate_source_roots
from loomwork.workers.environment.relocation import PathRelocator
from loomwork.workers.environment.scope import PIP_INSTALL_COMMAND

# Runs in the user's Python, which may be older than ours.
_PROBE_SCRIPT = """
import sys
sys.path[:] = filter(None, sys.path)
import glob, importlib.util, json, os, site, sysconfig, venv
venv.EnvBuilder(symlinks=True).create(sys.argv[1])
sites = site.getsitepackages() + [site.getusersitepackages()]
scripts = [os.path.dirname(sys.executable), sysconfig.get_path("scripts")]
if site.ENABLE_USER_SITE:
    scripts += [os.path.join(site.getuserbase(), "bin"), os.path.join(sys.base_prefix, "bin")]
wheels = [os.path.join(sysconfig.get_path("stdlib"), "ensurepip", "_bundled"),
          sysconfig.get_config_var("WHEEL_PKG_DIR") or "/usr/share/python-wheels"]
pip = [wheel for directory in wheels for wheel in glob.glob(glob.escape(directory) + "/pip-*.whl")]
print("\\n" + json.dumps({
    "executable": sys.executable,
    "is_venv": sys.prefix != sys.base_prefix,
    "sites": [path for path in sys.path if path in sites],
    "script_directories": list(dict.fromkeys(scripts)),
    "pip_wheels": [] if importlib.util.find_spec("pip") else pip[:1],
    "version": "%d.%d" % sys.version_info[:2],
    "site_packages_path": "lib/%s%d.%d%s/site-packages" % (
        "pypy" if sys.implementation.name == "pypy" else "python", *sys.version_info[:2],
        "t" if "t" in sys.abiflags else ""),
}))
"""
_PROBE_TIMEOUT_SECONDS = 60
STAMP_FILE = "venv.json"  # replaced whenever the overlay is updated
_LAUNCHER_HEADER = b"#!/bin/sh\n# Made by Loomwork.\n"
# Sorts after every installer's .pth file, so that the overlay's packages take precedence.
_PTH_PREFIX = "~loomwork-"
_QUOTED_PATH = re.compile(r"""'/[^'\\\n]*'|"/[^"\\\n]*\"""")
# pip and uv use an sh wrapper if the interpreter's path is too long for a shebang or contains a space.
_SHEBANG_INTERPRETER = re.compile(
    r"""#!/bin/sh\n'''exec' (?:["'](/.+?)["']|(/\S+)|.*dirname.*) "\$0"|#! ?(/\S+)"""
)


@dataclass(frozen=True)
class _UserPython:
    executable: str
    is_venv: bool
    sites: list[str]
    script_directories: list[str]
    pip_wheels: list[str]  # the bundled wheel, if pip is not installed
    version: str
    site_packages_path: str  # relative to a virtualenv


def ensure_overlay(
    environ: Mapping[str, str],
    relocate_path: PathRelocator,
    environment_directory: Path,
    project_directory: str,
) -> Path | None:
    """Create or update the overlay and return its directory, or None if PATH has no working Python."""
    executable = _find_python(environ)
    if executable is None:
        return None
    overlay_directory, stamp_path = environment_directory / "venv", environment_directory / STAMP_FILE
    inputs = [
        executable,
        str(relocate_path.checkout),
        str(relocate_path.worktree),
        str(environment_directory),
        environ.get("PYENV_VERSION"),
        project_directory,
        sys.executable,
    ]
    try:
        cached_inputs, cached_modification_times = json.loads(stamp_path.read_bytes())
    except FileNotFoundError, ValueError:
        cached_inputs, cached_modification_times = None, {}
    if cached_inputs != inputs or cached_modification_times != _get_modification_times(
        list(cached_modification_times)
    ):
        environment_directory.mkdir(parents=True, exist_ok=True)
        stamp_path.unlink(missing_ok=True)
        project = relocate_path.checkout / project_directory
        project = project if project.is_dir() else relocate_path.checkout
        watched_paths = [
            executable,
            *(str(path / ".python-version") for path in (project, relocate_path.checkout)),
        ]
        if python := _create_virtualenv(executable, environ, project, overlay_directory):
            _inherit_packages(python, relocate_path, overlay_directory)
            _write_launchers(python, relocate_path, overlay_directory, project_directory)
            watched_paths += [*python.sites, *python.script_directories]
            watched_paths += (str(path) for site in python.sites for path in _list_startup_files(Path(site)))
        stamp_path.write_text(json.dumps([inputs, _get_modification_times(watched_paths)]))
    return overlay_directory if (overlay_directory / "bin/python").exists() else None


def _find_python(environ: Mapping[str, str]) -> str | None:
    directories = filter(os.path.isabs, environ.get("PATH", os.defpath).split(os.pathsep))
    programs = (f"{directory}/{name}" for directory in directories for name in ("python3", "python"))
    return next((program for program in programs if os.access(program, os.X_OK)), None)


def _get_modification_times(paths: list[str]) -> dict[str, int | None]:
    return {path: os.stat(path).st_mtime_ns if os.path.exists(path) else None for path in paths}


def _create_virtualenv(
    program: str, environ: Mapping[str, str], checkout: Path, overlay_directory: Path
) -> _UserPython | None:
    """Create an empty virtualenv at `overlay_directory`, preserving any packages already installed there."""
    for link in overlay_directory.glob("bin/python*"):
        if link.is_symlink():
            link.unlink()

    def run_python(*arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [program, "-B", "-c", *arguments],
            cwd=checkout,  # version managers read a per-directory file, which may be untracked
            env={name: value for name, value in environ.items() if name != "PYTHONPATH"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_PROBE_TIMEOUT_SECONDS,
        )

    try:
        probe = run_python(_PROBE_SCRIPT, str(overlay_directory))
        if probe.returncode == 0:
            return _UserPython(**json.loads(probe.stdout.splitlines()[-1]))
        if run_python("import sys; sys.exit(sys.version_info < (3,))").returncode != 0:
            return None  # a shim without Python 3, so there is no environment to protect
        evidence = probe.stderr
    except (OSError, subprocess.TimeoutExpired) as error:
        evidence = str(error)
    raise InfrastructureError(
        f"{program} failed to create a virtual environment in {overlay_directory}.",
        evidence=evidence,
        next_step="Repair that Python, or activate another environment, and run again.",
    )


def _inherit_packages(python: _UserPython, relocate_path: PathRelocator, overlay_directory: Path) -> None:
    site_packages, relocated_directory = (
        overlay_directory / python.site_packages_path,
        overlay_directory / "relocated",
    )
    for stale_file in site_packages.glob(f"{_PTH_PREFIX}*"):
        stale_file.unlink()
    shutil.rmtree(relocated_directory, ignore_errors=True)
    relocated_directory.mkdir()
    # A directory listed in a .pth file is added to sys.path, but its own .pth and .start files are not read.
    # Each item has the lines of a .pth file, and those of the .start file of the same name (PEP 829).
    startup_files = [{".pth": [str(relocated_directory), *python.pip_wheels]}]
    for site_directory in map(Path, python.sites):
        # An installed copy of the checkout's code is stale, so the worktree's sources precede it.
        source_roots = map(str, iterate_source_roots(site_directory))
        worktree_roots = [path for root in source_roots if (path := relocate_path(root)) != root]
        startup_files.append({".pth": [*worktree_roots, str(site_directory)]})
        startup_files += (
            {
                path.suffix: list(_relocate_startup_file(path, relocate_path, relocated_directory))
                for path in paths
            }
            for _, paths in groupby(_list_startup_files(site_directory), lambda path: path.stem)
        )
        for link in site_directory.glob("*.egg-link"):
            # `setup.py develop` leaves the metadata in the checkout, untracked.
            for metadata in (site_directory / _read_text(link).partition("\n")[0]).glob("*.egg-info"):
                shutil.copytree(metadata, relocated_directory / metadata.name, dirs_exist_ok=True)
    for index, lines_by_suffix in enumerate(startup_files):
        for suffix, lines in lines_by_suffix.items():
            startup_path = site_packages / f"{_PTH_PREFIX}{index:04}{suffix}"
            startup_path.write_bytes(os.fsencode("\n".join(lines) + "\n"))


def _list_startup_files(site_directory: Path) -> list[Path]:
    """Return the files in the order of their processing, with each .start file beside its .pth file."""
    paths = (path for suffix in (".pth", ".start") for path in site_directory.glob(f"[!.]*{suffix}"))
    return sorted(paths, key=lambda path: f"{path.stem}.pth")


def _relocate_startup_file(
    path: Path, relocate_path: PathRelocator, relocated_directory: Path
) -> Iterator[str]:
    def relocate_strings(code: str) -> str:
        def relocate_literal(literal: re.Match[str]) -> str:
            path = ast.literal_eval(literal[0])
            return literal[0] if (relocated_path := relocate_path(path)) == path else repr(relocated_path)

        return _QUOTED_PATH.sub(relocate_literal, code)

    code_pattern = r"import[ \t]+(\w*)" if path.suffix == ".pth" else r"\s*(\w*)"
    for line in _read_text(path).splitlines():
        if module_match := re.match(code_pattern, line):
            # An editable install's import hook stores its paths in a module next to this file.
            hook = path.with_name(f"{module_match[1]}.py")
            if hook.is_file() and (code := relocate_strings(_read_text(hook))) != _read_text(hook):
                (relocated_directory / hook.name).write_bytes(os.fsencode(code))
            # The .pth files of namespace packages read their site directory from the calling frame.
            yield relocate_strings(line).replace(
                "sys._getframe(1).f_locals['sitedir']", repr(str(path.parent))
            )
        elif line.strip() and not line.startswith("#"):
            yield relocate_path(str(path.parent / line.rstrip()))


def _write_launchers(
    python: _UserPython, relocate_path: PathRelocator, overlay_directory: Path, project_directory: str
) -> None:
    """Write launchers that run the user's scripts with the overlay's interpreter instead of their shebang."""
    bin_directory = overlay_directory / "bin"
    for existing_file in bin_directory.iterdir():
        if not existing_file.is_symlink() and _read_header(existing_file).startswith(_LAUNCHER_HEADER):
            existing_file.unlink()
    overlay_python = shlex.quote(str(bin_directory / "python"))
    worktree_venvs = (
        relocate_path.worktree / path / ".venv" for path in list_search_directories(project_directory)
    )
    # uv creates a .venv without pip, and `pip` must still install into the environment that `python` uses.
    pip_command = (
        f"for venv in {shlex.join(map(str, worktree_venvs))}; do\n"
        '  [ -f "$venv/pyvenv.cfg" ] && set -- --python "$venv/bin/python" "$@" && break\n'
        f"done\nexec {overlay_python} -m pip"
    )
    commands_by_launcher_name = dict.fromkeys(("pip", "pip3", f"pip{python.version}"), pip_command)
    # -E and -P keep the project's modules out of Loomwork's own interpreter.
    installer = (sys.executable, "-E", "-P", "-m", f"{__package__}.pip_install")
    paths = map(str, (relocate_path.checkout, relocate_path.worktree, overlay_directory))
    commands_by_launcher_name[PIP_INSTALL_COMMAND] = f"exec {shlex.join((*installer, *paths))}"
    for script_directory in filter(Path.is_dir, map(Path, python.script_directories)):
        for script_path in script_directory.iterdir():
            if not (os.access(script_path, os.R_OK | os.X_OK) and script_path.is_file()):
                continue
            if _is_script_for_interpreter(python, script_path):
                commands_by_launcher_name.setdefault(
                    script_path.name, f"exec {overlay_python} {shlex.quote(str(script_path))}"
                )
            elif (
                python.is_venv
                and script_directory == Path(python.executable).parent
                and not script_path.is_symlink()
            ):
                # Modules such as `python -m ruff` expect their executable next to the interpreter.
                commands_by_launcher_name.setdefault(
                    script_path.name, f"exec {shlex.quote(str(script_path))}"
                )
    for name, command in commands_by_launcher_name.items():
        # Never a symlink: an installer that replaces a script would write through it.
        if not os.path.lexists(launcher := bin_directory / name):
            launcher.write_bytes(_LAUNCHER_HEADER + os.fsencode(f'{command} "$@"\n'))
            launcher.chmod(0o755)


def _is_script_for_interpreter(python: _UserPython, script_path: Path) -> bool:
    shebang_match = _SHEBANG_INTERPRETER.match(os.fsdecode(_read_header(script_path)))
    if shebang_match is None:
        return False
    interpreter = Path(next(filter(None, shebang_match.groups()), script_path.resolve().with_name("python")))
    # Another virtualenv's interpreter, such as pipx's, resolves to the same file, so compare directories too.
    return interpreter.resolve() == Path(python.executable).resolve() and any(
        interpreter.parent.resolve() == Path(directory).resolve() for directory in python.script_directories
    )


def _read_header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(1024)


def _read_text(path: Path) -> str:
    return path.read_text("utf-8-sig", "surrogateescape")
