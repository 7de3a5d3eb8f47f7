"""Regenerates conflicted lock files with the real package managers."""

import os
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from loomwork.graders.checks import CheckResult
from loomwork.graders.merge.structural.lock_files import find_lock_format
from loomwork.workers.processes.runner import ProcessExit
from tests.graders.merge.package_registries import PACKAGE_MANAGERS
from tests.support.paths import PROJECT_ROOT

JAVASCRIPT_BIN_DIRECTORIES = [
    PROJECT_ROOT / ".tools/javascript" / name / "node_modules/.bin"
    for name in ("package-managers", "bun-1.5")
]


class RegistryHandler(SimpleHTTPRequestHandler):
    extensions_map = {"": "application/json"}  # noqa: RUF012

    def log_message(self, *arguments):
        pass


class LockedProject:
    """A project that depends on `old` 1.0.0, whose registry has 1.1.0 when the sides change it."""

    def __init__(self, harness, manager, url):
        self.harness, self.manager, self.url = harness, manager, url
        self.directory = harness.artifact_directory
        variables = {
            name: value.format(directory=self.directory, url=url) for name, value in manager.variables.items()
        }
        self.environment = harness.environment | variables
        for name in ("old", "pa", "pb"):
            self.publish_package(name, "1.0.0")
        harness.commit_files({".gitignore": "node_modules\n.yarn\n"})
        self.base = self.commit_dependencies("HEAD", ["old"])
        self.publish_package("old", "1.1.0")

    def publish_package(self, name, version):
        self.manager.publish_package(self.directory, self.url, name, version)

    def commit_dependencies(self, parent, names):
        self.harness.run_git("checkout", "-q", "--detach", parent)
        self.harness.write_files(self.manager.build_files(self.directory, self.url, names))
        return self.commit_command(find_lock_format(self.manager.lock_file, b"").command)

    def commit_command(self, command):
        result = subprocess.run(
            command, shell=True, cwd=self.harness.root, env=self.environment, capture_output=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
        self.harness.run_git("add", "--all")
        self.harness.run_git("commit", "-q", "--allow-empty", "-m", "Lock")
        return self.harness.run_git("rev-parse", "HEAD")

    def run_lock_check(self, candidate, command=None):
        check = candidate.merge_failure.lock_check
        assert check, candidate.merge_failure.reason
        self.harness.run_git("checkout", "-q", "--detach", check.revision.commit)
        commit = self.commit_command(command or check.command)
        return CheckResult(
            ProcessExit(0), rewritten_tree=self.harness.run_git("rev-parse", f"{commit}^{{tree}}")
        )


@pytest.fixture
def project(request, harness, require_program, monkeypatch):
    path = os.pathsep.join([*map(str, JAVASCRIPT_BIN_DIRECTORIES), harness.environment["PATH"]])
    monkeypatch.setenv("PATH", path)
    harness.environment["PATH"] = path
    require_program(request.param.program)
    handler = partial(RegistryHandler, directory=harness.artifact_directory)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield LockedProject(harness, request.param, f"http://127.0.0.1:{server.server_port}")
        finally:
            server.shutdown()


def parametrize_managers(*programs):
    managers = [manager for manager in PACKAGE_MANAGERS if manager.program in programs or not programs]
    return pytest.mark.parametrize("project", managers, indirect=True, ids=lambda manager: manager.program)


@parametrize_managers()
def test_lock_file_equals_that_of_adding_both_dependencies(project, harness, build_candidate):
    target, incoming = (project.commit_dependencies(project.base, ["old", name]) for name in ("pb", "pa"))
    expected_commit = project.commit_dependencies(target, ["old", "pa", "pb"])
    candidate = build_candidate(target, incoming, project.run_lock_check(build_candidate(target, incoming)))
    assert not candidate.merge_failure
    lock_file = project.manager.lock_file
    assert lock_file in candidate.structurally_merged_paths
    content = harness.read_file(lock_file, candidate.revision.commit)
    assert content == harness.read_file(lock_file, expected_commit)
    pins = find_lock_format(lock_file, b"").parse_pins(content.encode())
    pins.pop(b"app", None)
    assert [name.rpartition(b"/")[2] for name in pins] == [b"old", b"pa", b"pb"]
    assert {version.lstrip(b"v") for versions in pins.values() for version in versions} == {b"1.0.0"}
    assert not (project.directory / "script").exists()


@parametrize_managers("cargo")
def test_regeneration_that_changes_a_locked_version_is_declined(project, build_candidate):
    target, incoming = (project.commit_dependencies(project.base, ["old", name]) for name in ("pb", "pa"))
    lock_result = project.run_lock_check(build_candidate(target, incoming), "cargo update")
    reason = build_candidate(target, incoming, lock_result).merge_failure.reason
    assert reason == "Cargo.lock: regenerating it would lock old 1.1.0 instead of 1.0.0"


@parametrize_managers("cargo")
def test_upgrade_by_one_side_is_kept(project, harness, build_candidate):
    target = project.commit_dependencies(project.base, ["old", "pb"])
    project.commit_dependencies(project.base, ["old", "pa"])
    upgraded_commit = project.commit_command("cargo update old")
    incoming = harness.run_git(
        "commit-tree", "-p", project.base, "-m", "Upgrade", f"{upgraded_commit}^{{tree}}"
    )
    candidate = build_candidate(target, incoming, project.run_lock_check(build_candidate(target, incoming)))
    assert 'name = "old"\nversion = "1.1.0"' in harness.read_file("Cargo.lock", candidate.revision.commit)


@parametrize_managers("cargo")
def test_failing_package_manager_leaves_the_conflict_with_its_output(project, build_candidate):
    target, incoming = (project.commit_dependencies(project.base, ["old", name]) for name in ("pb", "pa"))
    candidate = build_candidate(target, incoming, CheckResult(ProcessExit(127), "cargo: not found"))
    assert candidate.conflicts == ("Cargo.lock", "Cargo.toml")
    assert candidate.merge_failure.reason.endswith("exited with 127\ncargo: not found")
