"""Tests with real virtualenvs and installers. They run offline, with this environment's build backends."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from loomwork.workers.base.errors import InfrastructureError
from loomwork.workers.environment import build_project_environment
from tests.support.paths import PROJECT_ROOT
from tests.support.python_packages import read_files

UV = shlex.quote(str(Path(sys.executable).with_name("uv")))
SETUPTOOLS_BUILD_SYSTEM = '[build-system]\nrequires = []\nbuild-backend = "setuptools.build_meta"\n'
HATCH_BUILD_SYSTEM = '[build-system]\nrequires = []\nbuild-backend = "hatchling.build"\n'
PROJECT_TABLE = '[project]\nname = "app"\nversion = "1"\n[project.scripts]\nwhere = "app:main"\n'
LAYOUTS = {
    "pth": ("src/app", SETUPTOOLS_BUILD_SYSTEM + PROJECT_TABLE),
    "finder": ("app", SETUPTOOLS_BUILD_SYSTEM + PROJECT_TABLE),
    "hook": ("src/app", f"{HATCH_BUILD_SYSTEM}{PROJECT_TABLE}[tool.hatch.build]\ndev-mode-exact = true\n"),
}
INSTALL_ARGUMENTS = "install -q --no-index --no-build-isolation"
SITE_PACKAGES_PATH = f"lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages"


def run_shell(command, directory, environment):
    result = subprocess.run(
        command, shell=True, cwd=directory, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


@dataclass
class InstalledProject:
    checkout: Path
    package: str
    environ: dict
    worktree: Path = None

    def with_worktree(self, directory):
        worktree = directory / "the pool's" / "slot"
        shutil.copytree(
            self.checkout, worktree, ignore=shutil.ignore_patterns(".venv", "*.egg-info", "*.pyc")
        )
        (worktree / self.package / "__init__.py").write_text("def main(): print('worktree')")
        (worktree / self.package / "deleted.py").unlink()
        return replace(self, worktree=worktree)

    def build_environment(self):
        return build_project_environment(
            self.environ, self.checkout, self.worktree, self.worktree.with_name("environment")
        )

    def run_command(self, command):
        return run_shell(command, self.worktree, self.build_environment())


def create_project(directory, layout, install_target="-e ."):
    package, pyproject = LAYOUTS[layout]
    checkout = directory / "my project"
    (checkout / package).mkdir(parents=True)
    (checkout / "pyproject.toml").write_text(pyproject)
    (checkout / package / "__init__.py").write_text("def main(): print('checkout')")
    (checkout / package / "deleted.py").touch()
    venv.create(checkout / ".venv", symlinks=True)
    (checkout / ".venv" / SITE_PACKAGES_PATH / "build_backends.pth").write_text(sysconfig.get_path("purelib"))
    environ = {
        "HOME": str(directory),
        "PATH": f"{checkout}/.venv/bin:/usr/bin:/bin",
        "VIRTUAL_ENV": f"{checkout}/.venv",
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "UV_OFFLINE": "1",
    }
    run_shell(f"python -m pip {INSTALL_ARGUMENTS} {install_target}", checkout, environ)
    return InstalledProject(checkout, package, environ)


@pytest.fixture(scope="module")
def get_installed_project(tmp_path_factory):
    projects = {}

    def get_project(layout):
        if layout not in projects:
            projects[layout] = create_project(tmp_path_factory.mktemp(layout), layout)
        return projects[layout]

    return get_project


@pytest.fixture
def project(get_installed_project, tmp_path):
    return get_installed_project("finder").with_worktree(tmp_path)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_editable_install_imports_the_worktree_code(get_installed_project, tmp_path, layout):
    project = get_installed_project(layout).with_worktree(tmp_path)
    child = "import subprocess, sys; subprocess.run([sys.executable, '-I', '-c', 'import app; app.main()'])"
    for command in ("where", "PYTHONPATH=/nowhere where", f'cd / && python3 -c "{child}"'):
        assert project.run_command(command) == "worktree"
    assert "ModuleNotFoundError" in project.run_command("cd / && ! python -c 'import app.deleted' 2>&1")
    shutil.rmtree(project.worktree / project.package)
    assert "Error" in project.run_command("! where 2>&1")
    assert run_shell("where", "/", project.environ) == "checkout"


def test_installed_copy_of_the_checkout_is_shadowed_by_the_worktree_code(tmp_path):
    project = create_project(tmp_path, "pth", install_target=".").with_worktree(tmp_path)
    assert project.run_command("where") == "worktree"
    assert "ModuleNotFoundError" in project.run_command("! python -c 'import app.deleted' 2>&1")
    assert run_shell("where", "/", project.environ) == "checkout"


@pytest.mark.parametrize("installer", ["pip", "python -m pip", f"{UV} pip"])
def test_install_does_not_modify_the_user_environment(project, installer):
    original_files = read_files(project.checkout)
    (project.worktree / "pyproject.toml").write_text(
        SETUPTOOLS_BUILD_SYSTEM + PROJECT_TABLE + 'added = "app:main"\n'
    )
    project.run_command(f"{installer} {INSTALL_ARGUMENTS} -e .")
    assert project.run_command("where; added").split() == ["worktree", "worktree"]
    project.run_command(f"{installer} uninstall {'' if UV in installer else '-y'} app")
    assert read_files(project.checkout) == original_files


def test_worktree_venv_takes_precedence_and_receives_installs(project):
    project.environ = project.environ | {"UV_PROJECT_ENVIRONMENT": project.environ["VIRTUAL_ENV"]}
    original_files = read_files(project.checkout)
    (project.worktree / "pyproject.toml").write_text(PROJECT_TABLE)
    project.run_command(f"{UV} sync -q")
    worktree_venv = project.worktree / ".venv"
    assert (
        project.build_environment()["VIRTUAL_ENV"]
        == project.run_command("python -c 'import sys; print(sys.prefix)'")
        == str(worktree_venv)
    )
    assert project.run_command("where") == "worktree"
    (project.worktree / "pyproject.toml").write_text(SETUPTOOLS_BUILD_SYSTEM + PROJECT_TABLE)
    project.run_command(f"{UV} build -q --wheel --no-build-isolation --python {shlex.quote(sys.executable)}")
    project.run_command("pip install -q --no-index dist/*.whl")
    assert any(worktree_venv.glob("lib/*/site-packages/app/__init__.py"))  # uv may have chosen another Python
    assert read_files(project.checkout) == original_files


def test_overlay_update_adds_new_user_scripts_and_preserves_overlay_packages(tmp_path):
    project = create_project(tmp_path, "pth").with_worktree(tmp_path)
    (Path(project.build_environment()["VIRTUAL_ENV"]) / SITE_PACKAGES_PATH / "from_setup.py").touch()
    script = project.checkout / ".venv/bin/later"
    (tmp_path / "link").symlink_to(project.checkout / ".venv")
    script.write_text(f"#!{tmp_path}/link/bin/python\nimport app, from_setup; app.main()")
    script.chmod(0o755)
    assert project.run_command("later") == "worktree"


def test_cached_overlay_starts_no_process_and_writes_no_file(project, monkeypatch):
    first_environment = project.build_environment()
    environment_directory = project.worktree.with_name("environment")
    modification_times = {path: path.lstat().st_mtime_ns for path in environment_directory.rglob("*")}
    monkeypatch.delattr(subprocess, "Popen")
    assert project.build_environment() == first_environment
    assert {path: path.lstat().st_mtime_ns for path in environment_directory.rglob("*")} == modification_times


def test_start_file_of_the_user_environment_loads_the_worktree_code(directories, tmp_path, require_program):
    """From Python 3.15, a .start file replaces the import lines of the .pth file of the same name."""
    checkout, worktree, environment_directory = directories
    (worktree / "pyproject.toml").touch()
    python = require_program(str(PROJECT_ROOT / ".tools/python-latest/bin/python3"))
    run_shell(f"{shlex.quote(python)} -m venv --without-pip user-venv", tmp_path, {})
    (site_packages,) = tmp_path.glob("user-venv/lib/*/site-packages")
    (site_packages / "app_hook.py").write_text(f"def install(): print({str(checkout / 'src')!r})")
    (site_packages / "app.pth").write_text("import os; print('superseded')")
    (site_packages / "app.start").write_text("# The editable install\napp_hook:install\n")
    environ = {"PATH": f"{tmp_path}/user-venv/bin:/usr/bin:/bin"}
    environment = build_project_environment(environ, checkout, worktree, environment_directory)
    assert set(run_shell("python3 -c pass", worktree, environment).splitlines()) == {str(worktree / "src")}


def test_system_python_gets_an_overlay(project):
    project.environ = {"PATH": f"{sys.base_prefix}/bin:/usr/bin:/bin", "PYTHONPATH": str(project.checkout)}
    code = "import app, sys; app.main(); print(sys.prefix)"
    assert project.run_command(f"cd / && python3 -c '{code}'").splitlines() == [
        "worktree",
        project.build_environment()["VIRTUAL_ENV"],
    ]
    assert project.run_command("pip --version").startswith("pip ")


def test_poetry_project_has_no_active_virtualenv(project):
    (project.worktree / "poetry.lock").touch()
    assert "VIRTUAL_ENV" not in project.build_environment()
    assert project.run_command("where") == "worktree"


@pytest.fixture
def directories(tmp_path):
    paths = [tmp_path / name for name in ("repo", "slot", "private")]
    for directory in paths:
        directory.mkdir()
    return paths


def test_search_paths_in_the_checkout_are_relocated_to_the_worktree(directories, tmp_path):
    checkout, worktree, _ = directories
    (tmp_path / "link").symlink_to(checkout)
    environ = {
        "PATH": f"{checkout}/bin:{checkout}/.tools/bin:{checkout}-other/bin:/bin",
        "PYTHONPATH": f"{checkout}:{tmp_path}/link/src::lib",
        "NODE_PATH": f"{checkout}/node_modules/",
        "OLDPWD": "/",
        "GIT_DIR": f"{checkout}/.git",
    }
    environment = build_project_environment(environ, *directories)
    assert environment["PATH"] == f"{worktree}/bin:{checkout}/.tools/bin:{checkout}-other/bin:/bin"
    assert environment["PYTHONPATH"] == f"{worktree}:{worktree}/src::lib"
    assert (environment["NODE_PATH"], environment["PWD"]) == (f"{worktree}/node_modules", str(worktree))
    assert environment.keys().isdisjoint({"OLDPWD", "GIT_DIR"})


def test_shared_build_output_is_redirected_per_worktree(directories, tmp_path):
    _, worktree, environment_directory = directories
    environment = build_project_environment(
        {"CARGO_TARGET_DIR": "/shared", "PYTHONPYCACHEPREFIX": "/shared"}, *directories
    )
    assert (
        Path(environment["CARGO_TARGET_DIR"]).parent
        == Path(environment["PYTHONPYCACHEPREFIX"]).parent
        == environment_directory
    )
    (worktree / "Cargo.toml").touch()
    environ = {"CARGO_HOME": str(tmp_path)}
    assert "CARGO_TARGET_DIR" not in build_project_environment(environ, *directories)
    (tmp_path / "config.toml").write_text('build.target-dir = "/shared"')
    assert (
        Path(build_project_environment(environ, *directories)["CARGO_TARGET_DIR"]).parent
        == environment_directory
    )


def test_project_without_python_gets_no_overlay(directories):
    _, worktree, environment_directory = directories
    (worktree / "package.json").write_text("{}")
    path = str(Path(sys.executable).parent)
    assert build_project_environment({"PATH": path}, *directories)["PATH"] == path
    assert os.listdir(environment_directory) == []


def test_shim_without_python_is_skipped_and_broken_python_is_reported(directories, tmp_path):
    (directories[1] / "app.py").touch()
    for name, body in {
        "missing": "exit 127",
        "broken": "[ $# = 3 ] || { echo no venv >&2; exit 1; }",
    }.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "python3").write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name / "python3").chmod(0o755)
    assert "VIRTUAL_ENV" not in build_project_environment({"PATH": f"{tmp_path}/missing"}, *directories)
    with pytest.raises(InfrastructureError, match="no venv"):
        build_project_environment({"PATH": f"{tmp_path}/broken"}, *directories)
