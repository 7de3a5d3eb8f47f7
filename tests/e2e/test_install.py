"""The package, installed outside the checkout, runs the demo. It reuses this environment's dependencies."""

import json
import shutil
import site
import subprocess
import sys

import pytest

from tests.support.paths import PROJECT_ROOT


@pytest.fixture
def source_root(harness):
    """Return a repository with a copy of the project's current working tree."""
    for name in harness.run_git("ls-files", "-z", "-co", "--exclude-standard", cwd=PROJECT_ROOT).split("\0")[
        :-1
    ]:
        if (PROJECT_ROOT / name).exists():
            (harness.root / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(PROJECT_ROOT / name, harness.root / name, follow_symlinks=False)
    harness.run_git("add", "--all")
    harness.run_git("commit", "-m", "The project")
    return harness.root


@pytest.mark.parametrize("install_method", ["wheel", "git URL"])
def test_installed_package_runs_demo(harness, source_root, install_method):
    def run_command(*command, cwd=harness.directory):
        result = subprocess.run(command, cwd=cwd, env=harness.environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result

    venv = harness.directory / "venv"
    run_command(sys.executable, "-m", "venv", "--without-pip", venv)
    (site_packages,) = venv.glob("lib/*/site-packages")
    (site_packages / "libraries.pth").write_text("\n".join(site.getsitepackages()))
    python = venv / "bin/python"
    if install_method == "wheel":
        # As in `uv build`, the wheel is built from the source distribution.
        run_command(python, "-m", "hatchling", "build", "--target", "sdist", cwd=source_root)
        (sdist,) = source_root.glob("dist/*.tar.gz")
        run_command(python, "-m", "pip", "wheel", "--no-index", "--no-deps", "--no-build-isolation", sdist)
        (package,) = harness.directory.glob("*.whl")
    else:
        package = f"git+file://{source_root}"
    run_command(
        python, "-m", "pip", "install", "-I", "--no-index", "--no-deps", "--no-build-isolation", package
    )
    shutil.rmtree(source_root)
    module_path = run_command(
        python, "-c", "import loomwork.workers as package; print(package.__file__)"
    ).stdout
    assert module_path.startswith(str(venv))
    assert all((venv / "bin" / name).exists() for name in ("fan", "orchestrate"))

    demo = run_command(venv / "bin/loomwork", "demo", "--json", "--dir", source_root)
    assert json.loads(demo.stdout)["met"] and "a script, not a model" in demo.stderr
    assert len(harness.ticked_tasks) == len(harness.list_landed_subjects()) == 4
    attempts = {
        task: [attempt["verdict"] for attempt in harness.run_cli("show", task, "--json").json["attempts"]]
        for task in ("discount", "rename", "receipt")
    }
    assert attempts.pop("discount") == ["red", "landed"]
    assert sorted(attempts.values()) == [["landed"], ["red", "landed"]]
