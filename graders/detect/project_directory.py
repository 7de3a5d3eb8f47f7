"""Selects the project of a monorepo that a goal belongs to."""

import posixpath
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from loomwork.graders.detect.manifests import read_text
from loomwork.graders.detect.projects import (
    PathPredicate,
    find_node_workspace,
    find_python_project,
    has_python_manifest,
    trace_command,
)
from loomwork.graders.detect.verify import (
    NODE_TEST_GLOBS,
    PYTHON_TEST_GLOBS,
    detect_verify,
    find_files,
)
from loomwork.graders.protection.programs import JUSTFILES, MAKEFILES
from loomwork.graders.protection.reachability import CommandReachability
from loomwork.workers.base.files import list_search_directories
from loomwork.workers.base.manifests import ManifestRole, list_manifest_globs
from loomwork.workers.base.path_classification import is_test_path

_MANIFEST_GLOBS = (*list_manifest_globs(ManifestRole.PROJECT_ROOT), *MAKEFILES, *JUSTFILES)
_TEST_GLOBS = (*PYTHON_TEST_GLOBS, *NODE_TEST_GLOBS, "*_spec.rb", "*.bats")
_DOCUMENTATION_DIRECTORIES = {"doc", "docs", "spec", "specs"}
# pytest without a path argument, which collects every subdirectory.
_UNRESTRICTED_PYTEST = re.compile(r"^(?!.*\binstall\b).*\bpytest( +-\S+)* *($|&)", re.MULTILINE)
_PYTEST_CONFIG_FILES = ("pytest.toml", "pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg")
_TESTPATHS_SETTING = re.compile(r"^testpaths *= *(\[[^]]*|.*(?:\n[ \t]+.*)*)", re.MULTILINE)


@dataclass(frozen=True)
class _DetectedProject:
    root: Path
    directory: str

    @cached_property
    def verify_command(self) -> str:
        """The test command, which is empty if the project has no tests."""
        return detect_verify(self.root, self.directory) or ""

    @cached_property
    def reachability(self) -> CommandReachability:
        return trace_command(self.root, self.verify_command)


def find_project_directory(root: Path, directory: str, is_tracked: PathPredicate) -> str:
    """Return the nearest project at or above `directory`. Both are relative to `root`, which is "".

    A project has a tracked manifest, tracked tests, or both. With only one of the two, it is skipped
    if the enclosing project's test command covers it. The result may therefore have no test command.
    """
    project, project_without_manifest = _DetectedProject(root, ""), None
    for candidate in reversed(list_search_directories(directory)[:-1]):
        has_manifest = _has_manifest(root, candidate, is_tracked)
        # `tests/requirements.txt` does not make `tests/` a project.
        is_test_root = posixpath.basename(candidate) in ("test", "tests")
        candidate_project = _DetectedProject(root, candidate)
        if has_manifest and not is_test_root and candidate_project.verify_command:
            project, project_without_manifest = candidate_project, None
        elif _is_test_or_documentation_directory(candidate):
            continue
        elif has_manifest:
            project_without_manifest = None
            if not _is_untested_project_covered(project, candidate, is_tracked):
                project = candidate_project
        elif (tests := _list_own_tests(root, candidate, is_tracked)) and not _are_tests_covered(
            project, candidate, tests
        ):
            project_without_manifest = candidate
    return project_without_manifest or project.directory


def _has_manifest(root: Path, directory: str, is_tracked: PathPredicate) -> bool:
    manifests = (path for pattern in _MANIFEST_GLOBS for path in (root / directory).glob(pattern))
    return any(is_tracked(path.relative_to(root).as_posix()) for path in manifests)


def _is_test_or_documentation_directory(directory: str) -> bool:
    return is_test_path(f"{directory}/") or not _DOCUMENTATION_DIRECTORIES.isdisjoint(directory.split("/"))


def _list_own_tests(root: Path, directory: str, is_tracked: PathPredicate) -> list[str]:
    """Return the first tracked test file of each subdirectory that is not part of a nested project."""
    tests_by_directory: dict[str, str] = {}
    for file in find_files(root / directory, *_TEST_GLOBS):
        path = file.relative_to(root).as_posix()
        if (parent := posixpath.dirname(path)) not in tests_by_directory and is_tracked(path):
            tests_by_directory[parent] = path
    return [
        path
        for parent, path in tests_by_directory.items()
        if not any(
            _is_within(ancestor, directory)
            and not _is_test_or_documentation_directory(ancestor)
            and _has_manifest(root, ancestor, is_tracked)
            for ancestor in list_search_directories(parent)
        )
    ]


def _is_untested_project_covered(
    project: _DetectedProject, directory: str, is_tracked: PathPredicate
) -> bool:
    """Whether the test command of `project` covers `directory`, which has a manifest but no tests."""
    if not project.verify_command:
        return False
    root = project.root
    is_python = has_python_manifest(root, directory, is_tracked)
    has_package_json = is_tracked(f"{directory}/package.json")
    return (
        (has_package_json and find_node_workspace(root, directory, is_tracked) != directory)
        or (is_python and find_python_project(root, directory, is_tracked) != directory)
        or (is_python and _is_collected_by_pytest(project, directory))
        or _is_entered_by_command(project, directory)
    )


def _are_tests_covered(project: _DetectedProject, directory: str, tests: list[str]) -> bool:
    """Whether the test command of `project` runs `tests`, which are in `directory`."""
    if not project.verify_command:
        return bool(project.directory)
    if _is_entered_by_command(project, directory):
        return True
    reachability = project.reachability
    is_covered_by_suffix = {
        # unittest is detected only if its discovery finds every test.
        ".py": bool(re.search(r"-m unittest|manage\.py test", project.verify_command))
        or _is_collected_by_pytest(project, directory),
        ".rb": False,
        ".bats": False,
    }
    runs_node = (
        "node" in reachability.directories_by_tool
        or (project.root / project.directory / "package.json").exists()
    )
    return all(
        path in reachability.test_paths or is_covered_by_suffix.get(PurePosixPath(path).suffix, runs_node)
        for path in tests
    )


def _is_entered_by_command(project: _DetectedProject, directory: str) -> bool:
    """Whether the test command of `project` runs a program or a Makefile in `directory` or below it."""
    reachability = project.reachability
    return any(
        _is_within(path, directory) for paths in reachability.directories_by_tool.values() for path in paths
    ) or any(reachability.list_recipe_graphs(f"{directory}/{name}") for name in MAKEFILES)


def _is_collected_by_pytest(project: _DetectedProject, directory: str) -> bool:
    """Whether the test command of `project` runs pytest in a way that collects the tests in `directory`."""
    project_path = project.root / project.directory
    recipes = (read_text(project_path / name) for name in (*MAKEFILES, *JUSTFILES))
    if project.directory not in project.reachability.directories_by_tool.get("pytest", ()) or not any(
        map(_UNRESTRICTED_PYTEST.search, (project.verify_command, *recipes))
    ):
        return False
    config_text = "\n".join(read_text(project_path / name) for name in _PYTEST_CONFIG_FILES)
    if not (match := _TESTPATHS_SETTING.search(config_text)):
        return True
    test_paths = (posixpath.join(project.directory, word) for word in re.findall(r"[\w./-]+", match[1]))
    return any(_is_within(directory, path) or _is_within(path, directory) for path in test_paths)


def _is_within(path: str, directory: str) -> bool:
    return PurePosixPath(path).is_relative_to(directory)
