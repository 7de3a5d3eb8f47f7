"""`loomwork-pip-install`, with real pip and local wheels."""

import hashlib
import os
import subprocess
import sysconfig

import pytest

from loomwork.workers.environment import ProjectScope, build_project_environment
from loomwork.workers.environment.requirement_files import read_dependencies
from tests.support.python_packages import build_wheel, create_virtualenv, get_offline_variables, read_files


@pytest.fixture
def run_setup(tmp_path):
    """The checkout's `.venv` has alpha 1. alpha 2 and beta 1 can be installed."""
    checkout, worktree, wheels = (tmp_path / name for name in ("checkout", "work tree", "wheels"))
    virtualenv = create_virtualenv(checkout / ".venv", build_wheel(wheels, "alpha"))
    build_wheel(wheels, "alpha", "2")
    build_wheel(wheels, "beta")

    def run_setup_command(checkout_files, changed_files=(), check_command="true", arguments=""):
        for root, files in ((checkout, checkout_files), (worktree, checkout_files | dict(changed_files))):
            for name, text in files.items():
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                (root / name).write_text(text)
        command, original_files = f"loomwork-pip-install {arguments}", read_files(virtualenv)
        environment = build_project_environment(
            get_offline_variables(wheels), checkout, worktree, tmp_path / "private", ProjectScope("", command)
        )
        result = subprocess.run(
            f"{command} && {check_command}",
            shell=True,
            cwd=worktree,
            env=environment,
            capture_output=True,
            text=True,
        )
        assert read_files(virtualenv) == original_files
        return result

    return run_setup_command


@pytest.mark.parametrize(
    "requirements",
    ["alpha==1", "Alpha == 2  # the user has another version", "alpha\nabsent; python_version < '3'"],
)
def test_pip_is_not_started_for_installed_requirements(run_setup, requirements):
    result = run_setup({"requirements.txt": requirements, "requirements-docs.txt": "absent"})
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_changed_pin_shadows_the_users_version(run_setup):
    check = "python -c 'import alpha; assert alpha.VERSION == 2'"
    result = run_setup({"requirements.txt": "alpha==1"}, {"requirements.txt": "alpha==2"}, check)
    assert result.returncode == 0, result.stderr


def test_unavailable_requirement_that_the_user_also_lacks_is_skipped(run_setup):
    result = run_setup(
        {"requirements.txt": "alpha\nabsent"}, {"requirements-extra.txt": "beta"}, "python -c 'import beta'"
    )
    assert result.returncode == 0, result.stderr
    assert "Continuing without absent" in result.stdout


@pytest.mark.parametrize(
    ("checkout_files", "changed_files", "expected_error"),
    [
        ({"requirements.txt": "absent"}, {}, "No matching distribution found for absent"),
        ({"requirements.txt": "alpha"}, {"requirements.txt": "alpha\nabsent"}, "found for absent"),
        ({"requirements.txt": "alpha==1"}, {"requirements-dev.txt": "alpha==2"}, "ResolutionImpossible"),
        ({"requirements.txt": "alpha"}, {"pyproject.toml": "[project"}, "pyproject.toml is not valid TOML"),
        ({"requirements.txt": "alpha"}, {"tox.ini": "deps = beta"}, "tox.ini is not a valid INI file"),
    ],
)
def test_setup_failure_names_its_cause(run_setup, checkout_files, changed_files, expected_error):
    result = run_setup(checkout_files, changed_files)
    assert result.returncode == 1
    assert expected_error in result.stderr


def test_hashes_are_checked(run_setup, tmp_path):
    digest = hashlib.sha256((tmp_path / "wheels/beta-1-py3-none-any.whl").read_bytes()).hexdigest()
    assert "DO NOT MATCH" in run_setup({"requirements.txt": f"beta==1 --hash=sha256:{'0' * 64}"}).stderr
    files = {"requirements.txt": f"beta==1 \\\n  --hash=sha256:{digest}\n  # via app\n"}
    assert run_setup(files, check_command="python -c 'import beta'").returncode == 0


def test_undeclared_test_tool_is_installed(run_setup):
    assert (
        run_setup({"app.py": ""}, check_command="python -c 'import beta'", arguments="beta").returncode == 0
    )


def test_local_project_is_installed_editable(run_setup):
    backend = "import site\nsite.addsitedir({!r})\nfrom hatchling.build import build_editable\n"
    files = {
        "requirements.txt": "./lib",
        "lib/backend.py": backend.format(sysconfig.get_path("purelib")),
        "lib/local/__init__.py": "",
        "lib/pyproject.toml": '[project]\nname = "local"\nversion = "1"\n'
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
    }
    result = run_setup(files, check_command="python -c 'import local; print(local.__file__)'")
    assert result.stdout.endswith("work tree/lib/local/__init__.py\n"), result.stderr


@pytest.mark.parametrize("manifest", [{"pyproject.toml": "[build-system]\n"}, {"setup.py": ""}])
def test_source_directory_shadows_an_installed_copy_without_pip(run_setup, manifest):
    files = manifest | {"src/alpha/__init__.py": ""}
    result = run_setup(files, check_command="python -c 'import alpha; print(alpha.__file__, end=\"\")'")
    assert result.stdout.endswith("work tree/src/alpha/__init__.py"), result.stderr
    assert "\n" not in result.stdout


def test_source_directory_can_be_created_after_setup(run_setup):
    check = "mkdir src && touch src/alpha.py && python -c 'import alpha; print(alpha.__file__)'"
    result = run_setup({"setup.py": ""}, check_command=check)
    assert result.stdout.endswith("work tree/src/alpha.py\n"), result.stderr


def test_pth_files_list_no_missing_path(run_setup, tmp_path):
    """Python 3.15 reports each one on stderr, at every start."""
    assert run_setup({"setup.py": ""}, check_command="python -c pass").stderr == ""
    lines = [line for path in tmp_path.glob("private/**/*.pth") for line in path.read_text().splitlines()]
    assert lines
    assert [line for line in lines if not line.startswith("import ") and not os.path.exists(line)] == []


@pytest.mark.parametrize(
    "files", [{"pyproject.toml": "[project]\n"}, {"setup.py": "", "src/__init__.py": ""}]
)
def test_source_directory_that_is_no_import_root_shadows_nothing(run_setup, files):
    result = run_setup(files | {"src/alpha.py": ""}, check_command="python -c 'from alpha import VERSION'")
    assert result.returncode == 0, result.stderr


def test_tox_requirement_that_a_task_adds_is_installed(run_setup):
    tox = "[testenv]\ndeps =\n    alpha\n"
    result = run_setup({"tox.ini": tox}, {"tox.ini": f"{tox}    beta\n"}, "python -c 'import beta'")
    assert result.returncode == 0, result.stderr


def test_only_unconditional_tox_requirements_are_read(tmp_path):
    (tmp_path / "tox.ini").write_text(
        "[testenv]\ndeps =\n  pytest>=8  # comment\n  py39: old\n  {[base]deps}\n  -r other.txt\n"
        "[testenv:docs]\ndeps = sphinx\n"
    )
    assert read_dependencies(tmp_path).requirements == {"pytest>=8": True}


def test_includes_groups_and_extras_are_expanded(tmp_path):
    (tmp_path / "requirements").mkdir()
    (tmp_path / "requirements/test.txt").write_text("-r shared.txt\n-c ../pins\n--pre\n")
    (tmp_path / "requirements/shared.txt").write_text("-rtest.txt\nincluded\n", "utf-16")
    (tmp_path / "pins").touch()
    (tmp_path / "pyproject.toml").write_text("""
        [project]
        name = "My.App"
        dependencies = ["runtime", "sibling", "member"]
        optional-dependencies = { yaml = ["extra"], gpu = ["optional"], test = ["my-app[yaml]"] }
        [dependency-groups]
        dev = [{ include-group = "lint" }]
        lint = ["linter"]
        [tool.uv.sources]
        sibling = { path = "../sibling" }
        member = { workspace = true }
    """)
    declared = read_dependencies(tmp_path)
    expected = dict.fromkeys(("included", "runtime", "./../sibling", "extra", "linter"), True)
    assert declared.requirements == expected | {"optional": False}
    assert set(declared.options) == {f"-c {tmp_path}/requirements/../pins", "--pre"}
