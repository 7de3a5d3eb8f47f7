"""Each call of `run_check` here is a separate run, with a real pool, real processes and the same store."""

import json
import os
import random
import shutil
import subprocess
import sys
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial

import anyio
import pytest

from loomwork.graders.cache import inputs
from loomwork.graders.cache.policy import ReusePolicy
from loomwork.graders.cache.results import CheckCache
from loomwork.graders.cache.store import MAX_AGE_SECONDS, CheckStore
from loomwork.graders.cache.variables import select_variables
from loomwork.graders.checks import Check, CheckResult, Instrumentation
from loomwork.graders.results.report import CaseOutcome, CheckReport
from loomwork.graders.runner import CheckRequest
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.git.models import Revision
from loomwork.workers.git.repository import Repository
from loomwork.workers.pool.pool import WorktreePool, WorktreeSetup
from loomwork.workers.processes.runner import ProcessExit, ProcessRunner, ProcessTimeouts
from loomwork.workers.processes.tags import ProcessTag

TIMEOUTS = ProcessTimeouts(60)


class CacheFixture:
    def __init__(self, harness, monkeypatch):
        self.harness, self.monkeypatch = harness, monkeypatch
        self.store = CheckStore(harness.directory / "cache")
        (harness.directory / "pool").mkdir()
        # Only these programs are on PATH, so that nothing else on the machine changes a key.
        (harness.directory / "bin").mkdir()
        for name in ("git", "sh", "sleep", "touch"):
            path = shutil.which(name)
            (harness.directory / "bin" / name).symlink_to(path)
        for name in list(os.environ):
            monkeypatch.delenv(name)
        for name, value in (harness.environment | {"PATH": str(harness.directory / "bin")}).items():
            monkeypatch.setenv(name, value)
        harness.commit_files({".gitignore": ".env\n.venv\n", ".worktreeinclude": ".env\n"})

    def write_file(self, path, text):
        self.harness.write_files({f"../{path}": text})

    def run_checks(
        self, *checks, setup=None, timeouts=TIMEOUTS, check_type=Check, replayed_tip=None, **setup_options
    ):
        """Each of `checks` is a command, or a dictionary of the fields of a `Check`."""
        repository = Repository.from_directory(self.harness.root)
        runner = ProcessRunner(ProcessTag.from_random(), SecretRedactor(os.environ))
        setup = WorktreeSetup(setup, TIMEOUTS, **setup_options)
        with closing(WorktreePool(repository, self.harness.directory / "pool", runner, setup)) as pool:
            policy, cache, results = ReusePolicy(self.store), CheckCache(pool, self.store), []
            if replayed_tip:
                policy.begin_replay(replayed_tip)
            for values in checks:
                check = check_type(
                    repository.resolve_head(), **{"command": values} if isinstance(values, str) else values
                )
                request = CheckRequest(check, timeouts, self.harness.directory / "check.log")
                results.append(
                    anyio.run(policy.run_check, check, partial(cache.run_check, request), backend="trio")
                )
            return results

    def run_check(self, command="true", **options):
        return self.run_checks(command, **options)[0]

    def read_entries(self):
        return [zlib.decompress(path.read_bytes()[32:]) for path in self.store.directory.glob("entries/*")]


@pytest.fixture
def cache(harness, monkeypatch):
    return CacheFixture(harness, monkeypatch)


# Each prepares a check, and returns its command and the path of a file on which its result depends.
def prepare_included_file(cache):
    return "true", "repo/.env"


def prepare_program(cache):
    return "true", "bin/tool"


def prepare_toolchain_behind_shim(cache):
    return "true", "home/.rustup/toolchains/stable/bin/rustc"


def prepare_installed_package(cache):
    return "true", f"{create_virtualenv(cache, 'repo/.venv')}/package/module.py"


def create_virtualenv(cache, path):
    """Return the site-packages directory. Both paths are relative to the harness's directory."""
    subprocess.run(
        [sys.executable, "-m", "venv", "--without-pip", cache.harness.directory / path], check=True
    )
    return f"{path}/lib/python3.{sys.version_info.minor}/site-packages"


def prepare_named_virtualenv(cache):
    return "~/env/bin/python -c pass", f"{create_virtualenv(cache, 'home/env')}/module.py"


def prepare_versioned_interpreter(cache):
    cache.write_file("bin/python3.9", f'#!/bin/sh\nexec {cache.harness.directory}/env/bin/python "$@"')
    (cache.harness.directory / "bin/python3.9").chmod(0o755)
    return "python3.9 -c pass", f"{create_virtualenv(cache, 'env')}/module.py"


def prepare_editable_project_that_contains_the_virtualenv(cache):
    site_packages = create_virtualenv(cache, "library/.venv")
    origin = {"url": (cache.harness.directory / "library").as_uri(), "dir_info": {"editable": True}}
    cache.write_file(f"{site_packages}/library-1.dist-info/direct_url.json", json.dumps(origin))
    cache.write_file(f"{site_packages}/damaged-1.dist-info/direct_url.json", "{")
    cache.monkeypatch.setenv("PATH", f"{cache.harness.directory}/library/.venv/bin:{os.environ['PATH']}")
    return "true", "library/module.py"


def prepare_file_of_a_variable(cache):
    cache.monkeypatch.setenv("APP_CONFIG", str(cache.harness.directory / "app.ini"))
    cache.write_file("bin/python3", "#!/bin/sh\n")  # a stub that prints nothing
    (cache.harness.directory / "bin/python3").chmod(0o755)
    return "true", "app.ini"


def prepare_library_path(cache):
    cache.monkeypatch.setenv("NODE_PATH", str(cache.harness.directory / "modules"))
    return "true", "modules/package/index.js"


def prepare_path_dependency(cache):
    cache.write_file("tax/package.json", "{}")
    cache.harness.commit_files({"package.json": '{"dependencies": {"tax": "file:../tax"}}'})
    return "true", "tax/src/index.js"


def prepare_named_script(cache):
    return f"sh '{cache.harness.directory}/my scripts/check.sh'", "my scripts/check.sh"


def prepare_named_directory(cache):
    return 'sh -c "test -d ~/cases"', "home/cases/a/input"


def prepare_git_attributes(cache):
    return "true", "repo/.git/info/attributes"


def prepare_hooks(cache):
    cache.monkeypatch.setattr(inputs.graders, "__path__", [str(cache.harness.directory / "graders")])
    return "true", "graders/results/hooks/hook.py"


@pytest.mark.parametrize(
    "prepare", [value for name, value in globals().copy().items() if name.startswith("prepare_")]
)
def test_changed_file_outside_the_tree_is_a_miss(cache, prepare):
    command, path = prepare(cache)
    cache.write_file(path, "#!/bin/sh\n# one\n")
    assert [cache.run_check(command).is_reused for _ in range(2)] == [False, True]
    cache.write_file(path, "#!/bin/sh\n# two\n")
    assert not cache.run_check(command).is_reused


def test_key_contains_tree_command_setup_timeout_and_variables(cache):
    cache.run_check()
    cache.harness.run_git("commit", "--allow-empty", "-qm", "The same tree")
    cache.monkeypatch.setenv("PATH", f"/missing:{os.environ['PATH']}:{os.environ['PATH']}")
    assert cache.run_check({"command": "true", "instrumentation": Instrumentation.COMPARE}).is_reused
    assert not cache.run_check({"command": "true", "instrumentation": Instrumentation.OFF}).is_reused
    assert not cache.run_check("true ").is_reused
    assert not cache.run_check(setup="true").is_reused
    assert not cache.run_check(project_directory="web").is_reused
    assert not cache.run_check(timeouts=ProcessTimeouts(30)).is_reused
    cache.monkeypatch.setenv("DATABASE_URL", "other")
    assert not cache.run_check().is_reused
    cache.harness.commit_files({"new": ""})
    assert not cache.run_check().is_reused


@pytest.mark.parametrize("revision", ["release...", "refs/heads/release", "$BASE"])
def test_key_contains_the_refs_that_the_command_names(cache, revision):
    cache.monkeypatch.setenv("BASE", "release")
    cache.harness.run_git("branch", "release")
    assert [cache.run_check(f"git diff --quiet {revision}").is_reused for _ in range(2)] == [False, True]
    cache.harness.run_git("commit", "--allow-empty", "-qm", "The same tree")
    cache.harness.run_git("branch", "--force", "release")
    assert not cache.run_check(f"git diff --quiet {revision}").is_reused


def test_command_with_the_url_of_a_service_is_not_stored(cache):
    cache.monkeypatch.setenv("STAGING", "https://staging.invalid")
    cache.run_checks("true http://localhost:8000/health", 'true "$STAGING/health"')
    assert cache.read_entries() == []
    cache.run_checks("true http://localhost:$PORT/health", "true sqlite:///test.db")
    assert len(cache.read_entries()) == 2


def test_environment_with_too_many_files_is_walked_once(cache):
    walked_roots = []

    def reject_directory(root, *_):
        walked_roots.append(root)
        raise inputs.UncomparableInputError(root)

    cache.monkeypatch.setattr(inputs, "compute_recursive_digest", reject_directory)
    cache.monkeypatch.setattr(inputs, "_REFRESH_FACTOR", 10**6)
    assert not any(result.is_reused for result in cache.run_checks("true", "true"))
    assert len(walked_roots) == 1


@dataclass(frozen=True)
class ExtendedCheck(Check):
    seed: int = 0
    profiled_paths: tuple = field(default=(), repr=False)


def test_added_field_is_in_the_key_and_a_detailed_result_answers_a_plain_check(cache):
    plain, detailed = {"command": "true"}, {"command": "true", "profiled_paths": ("a",)}
    checks = (plain, detailed, detailed, plain, plain | {"profiled_paths": ("b",)}, plain | {"seed": 1})
    results = cache.run_checks(*checks, check_type=ExtendedCheck)
    assert [result.is_reused for result in results] == [False, False, True, True, False, False]


def test_session_variable_counts_only_if_a_command_names_it():
    environ = {"CI": "true", "TMUX_PANE": "%1", "GITHUB_SHA": "abc", "GITHUB_TOKEN": "job", "TMPDIR": "/t"}
    assert select_variables(environ, "make") == [("CI", "true"), ("GITHUB_TOKEN", True)]
    assert dict(select_variables(environ, "check ${GITHUB_SHA} $GITHUB_TOKEN $TMPDIR")) == {
        name: environ[name] for name in ("CI", "GITHUB_SHA", "GITHUB_TOKEN")
    }


def test_timeout_and_failed_setup_are_not_stored(cache):
    assert cache.run_check(setup="false").has_setup_failed
    assert cache.run_check("sleep 60", timeouts=ProcessTimeouts(0.01)).exit.termination_reason
    assert cache.read_entries() == []


def test_failure_is_reused_only_while_a_met_goal_is_replayed(cache):
    commands, tree = (
        ("false", "echo 1..1; echo not ok 1 - a"),
        cache.harness.run_git("rev-parse", "HEAD^{tree}"),
    )
    cache.run_checks(*commands)
    for replayed_tip in (None, tree):
        assert not any(result.is_reused for result in cache.run_checks(*commands, replayed_tip=replayed_tip))
    results = cache.run_checks(*commands, "true", *commands, replayed_tip="another tree")
    assert [result.is_reused for result in results] == [True, True, False, False, False]
    assert results[1].output == results[4].output


def test_result_is_not_stored_if_an_input_changes_during_the_check(cache):
    cache.monkeypatch.setattr(inputs, "_REFRESH_FACTOR", 0)
    cache.harness.write_files({".env": "one"})
    cache.harness.commit_files({"edit.sh": f"echo two > {cache.harness.root}/.env"})
    cache.run_checks("sh edit.sh", 'echo true >> "$ARTIFACTS/check.sh"', 'echo row >> "$ARTIFACTS/test.db"')
    assert cache.read_entries() == []


def test_flaky_command_is_not_reused_or_stored(cache):
    cache.harness.commit_files({"flaky.sh": 'test ! -e "$ARTIFACTS/failing"'})
    cache.run_checks("sh flaky.sh", "true")
    rerun = {"command": "sh flaky.sh", "is_rerun": True}
    assert [result.is_reused for result in cache.run_checks("sh flaky.sh", rerun, "true")] == [
        True,
        False,
        True,
    ]
    (cache.harness.artifact_directory / "failing").touch()
    assert [result.exit.code for result in cache.run_checks("sh flaky.sh", rerun)] == [0, 1]
    (cache.harness.artifact_directory / "failing").unlink()
    results = cache.run_checks("sh flaky.sh", "sh flaky.sh", "true", "true")
    assert [result.is_reused for result in results] == [False, False, False, True]


def test_tests_that_change_outcome_mark_the_command_flaky(tmp_path):
    policy, check = ReusePolicy(CheckStore(tmp_path)), Check(Revision("tree", "commit"), "make")

    async def run_scoped_check(outcome, _scope):
        return CheckResult(ProcessExit(0), report=CheckReport({"a": CaseOutcome.PASSED, "b": outcome}))

    anyio.run(policy.run_check, check, partial(run_scoped_check, CaseOutcome.PASSED))
    anyio.run(policy.run_check, replace(check, is_rerun=True), partial(run_scoped_check, CaseOutcome.SKIPPED))
    assert policy.store.is_flaky("make")


def test_no_secret_is_stored(cache):
    cache.monkeypatch.setenv("API_TOKEN", "t0ps3cret-value")
    cache.monkeypatch.setenv("DB_PASSWORD", "postgres")
    cache.write_file("repo/.env", "echo known-only-to-the-project")
    command = "sh .env; echo $API_TOKEN; echo TAP version 13; echo 1..1; echo ok 1 - uses postgres"
    first_result, second_result = cache.run_check(command), cache.run_check(command)
    assert second_result.is_reused and second_result.report == first_result.report
    assert list(second_result.report.outcomes) == ["uses postgres"]
    (entry,) = cache.read_entries()
    assert not any(secret in entry for secret in (b"t0ps3cret", b"postgres", b"known-only"))


def test_result_whose_rewritten_tree_was_pruned_is_a_miss(cache):
    command = "echo more >> .gitignore"
    assert cache.run_check(command).rewritten_tree == cache.run_check(command).rewritten_tree is not None
    assert cache.run_check(command).is_reused
    cache.harness.run_git("prune", "--expire=now")
    assert not cache.run_check(command).is_reused


def test_unusable_cache_directory_does_not_fail_a_check(cache):
    cache.store.directory.touch()
    assert cache.run_check().exit.code == 0


def test_damaged_copied_or_expired_entry_is_a_miss(tmp_path):
    store, generator = CheckStore(tmp_path), random.Random(0)
    store.write_entry("key", b"result" * 50)
    path = tmp_path / "entries" / "key"
    content = path.read_bytes()
    for index in range(len(content)):
        changed_byte = bytes([content[index] ^ generator.randrange(1, 256)])
        for damaged_content in (content[:index], content[:index] + changed_byte + content[index + 1 :]):
            path.write_bytes(damaged_content)
            assert store.read_entry("key") is None
    path.write_bytes(content)
    path.with_name("other").write_bytes(content)
    assert (store.read_entry("key"), store.read_entry("other")) == (b"result" * 50, None)
    os.utime(path, (time.time() - MAX_AGE_SECONDS - 1,) * 2)
    assert store.read_entry("key") is None


def test_store_stays_bounded_and_consistent_under_concurrent_writes(tmp_path):
    store = CheckStore(tmp_path, max_entry_count=20, max_bytes=10_000)
    store.get_generation()

    def write_and_read(seed):
        key = str(seed % 40)
        content = random.Random(key).randbytes(int(key) * 30)
        store.write_entry(key, content)
        assert store.read_entry(key) in (content, None)

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(write_and_read, range(200)))
    store.write_entry("last", b"result")
    sizes = [path.stat().st_size for path in (tmp_path / "entries").iterdir()]
    assert store.read_entry("last") == b"result" and len(sizes) <= 20 and sum(sizes) <= 10_000
