"""Local wheels and virtualenvs, so that real installers run offline."""

import os
import sys
import venv
import zipfile
from pathlib import Path


def build_wheel(directory, name, version="1"):
    """Write a wheel whose only module, `name`, has the attribute VERSION. Return its path."""
    directory.mkdir(exist_ok=True)
    path, metadata_directory = directory / f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info"
    files = {
        f"{name}.py": f"VERSION = {version}\n",
        f"{metadata_directory}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{metadata_directory}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{metadata_directory}/RECORD": "",
    }
    files[f"{metadata_directory}/RECORD"] = "".join(f"{file},,\n" for file in files)
    with zipfile.ZipFile(path, "w") as wheel:
        for file, text in files.items():
            wheel.writestr(file, text)
    return path


def create_virtualenv(directory, *wheels):
    """Create a virtualenv that contains `wheels`. Like one that uv creates, it has no pip."""
    venv.create(directory, symlinks=True)
    for path in wheels:
        with zipfile.ZipFile(path) as wheel:
            wheel.extractall(next(directory.glob("lib/*/site-packages")))
    return directory


def get_offline_variables(wheel_directory):
    """Return the variables of a shell with no active virtualenv, where pip sees only `wheel_directory`."""
    return {
        "PATH": f"{Path(sys.base_prefix, 'bin')}:/usr/bin:/bin",
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(wheel_directory),
    }


def get_activation_variables(virtualenv):
    return {"VIRTUAL_ENV": str(virtualenv), "PATH": f"{virtualenv}/bin:/usr/bin:/bin"}


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path: path.read_bytes() for path in paths if not path.is_symlink()}


def make_unittest_module(module, assertion):
    return (
        f"import unittest\nimport {module}\n\n\nclass Test(unittest.TestCase):\n"
        f"    def test_it(self):\n        assert {assertion}\n"
    )
