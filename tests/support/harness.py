"""Runs CLI commands in a real repository, with a temporary home directory."""

import itertools
import json
import os
import re
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

import psutil

from tests.support import cli_process

RESULT_BRANCH = "loomwork/goal"
WRITE_FILE_SCRIPT = 'echo "$LOOMWORK_TASK" > "$LOOMWORK_TASK_ID.txt"'
_INHERITED_VARIABLES = ("LANG", "RUSTUP_HOME", "CARGO_HOME", "PYENV_ROOT")


def build_checklist(*tasks, verify=None):
    """Return a goal file's text. Each task is an id, which is also its title, or a tuple (id, *settings)."""
    lines = ["# The goal", "", *([f"VERIFY: {verify}", ""] if verify else [])]
    for task in tasks:
        task_id, *settings = [task] if isinstance(task, str) else task
        lines += [f"- [ ] {task_id}", *(f"  - {setting}" for setting in (f"id: {task_id}", *settings))]
    return "\n".join(lines) + "\n"


def wait_until(condition, timeout_seconds=60):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"the condition is still false after {timeout_seconds} s"
        time.sleep(0.02)


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@dataclass
class CliResult:
    exit_code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def tasks(self):
        return {task["id"]: task for task in self.json["tasks"]}

    @property
    def states(self):
        return {task_id: task["state"] for task_id, task in self.tasks.items()}

    @property
    def events(self):
        return [json.loads(line) for line in self.stderr.splitlines() if line.startswith('{"timestamp"')]

    @property
    def messages(self):
        return "\n".join(event["message"] for event in self.events) or self.stderr

    def assert_exit_code(self, expected_code):
        assert self.exit_code == expected_code, f"exit {self.exit_code}\n{self.stdout}\n{self.messages}"
        return self


@dataclass
class CliProcess:
    process: object
    stdout_path: Path
    stderr_path: Path

    def send_signal(self, signal_number):
        os.kill(self.process.pid, signal_number)

    def wait(self, timeout_seconds=180):
        self.process.join(timeout_seconds)
        assert self.process.exitcode is not None, (
            f"still running\n{CliResult(0, '', self.stderr_path.read_text()).messages}"
        )
        return CliResult(self.process.exitcode, self.stdout_path.read_text(), self.stderr_path.read_text())


class CliHarness:
    def __init__(self, directory):
        self.directory = directory.resolve()
        self.root = self.directory / "repo"
        self.artifact_directory = (
            self.directory / "artifacts"
        )  # $ARTIFACTS, where scripts write files for assertions
        self.state_directory = self.directory / "state"
        for subdirectory in (
            self.root,
            self.artifact_directory,
            self.directory / "home",
            self.directory / "tmp",
        ):
            subdirectory.mkdir()
        self.environment = {name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ} | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(self.directory / "home"),
            "TMPDIR": str(self.directory / "tmp"),
            "LOOMWORK_HOME": str(self.state_directory),
            "LOOMWORK_OFFLINE": "1",
            "ARTIFACTS": str(self.artifact_directory),
            "GIT_CONFIG_NOSYSTEM": "1",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # this suite's plugins only slow down sample projects
        }
        (self.directory / "home" / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n")
        self.run_git("init", "-q", "-b", "main")
        self._file_counter = itertools.count()
        self._processes = []

    def close(self):
        for cli in self._processes:
            if cli.process.is_alive():
                cli.process.kill()
                cli.process.join()

    def run_git(self, *arguments, cwd=None, check=True):
        result = subprocess.run(
            ["git", *arguments], cwd=cwd or self.root, env=self.environment, capture_output=True, text=True
        )
        assert not (check and result.returncode), result.stderr
        return result.stdout.strip()

    def write_files(self, files):
        for name, text in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(dedent(text))
            if text.startswith("#!"):
                path.chmod(0o755)

    def commit_files(self, files, message="A commit by the user"):
        self.write_files(files)
        self.run_git("add", "--", *files)
        self.run_git("commit", "-q", "-m", message)
        return self.run_git("rev-parse", "HEAD")

    def create_project(self, goal, files=None):
        self.commit_files(files or {"README": "A project\n"})
        self.write_files({"goal.md": goal})

    def create_script(self, text):
        """Write `text` to a shell script outside the repository, and return the command that runs it."""
        path = self.directory / f"script-{next(self._file_counter)}.sh"
        path.write_text(dedent(text))
        return f"sh {shlex.quote(str(path))}"

    def start_cli(self, *arguments, cwd=None, **variables):
        number = next(self._file_counter)
        stdout, stderr = (self.directory / f"{number}.{stream}" for stream in ("out", "err"))
        stdout.touch()
        stderr.touch()
        process = cli_process.start_cli_process(
            list(map(str, arguments)), cwd or self.root, self.environment | variables, stdout, stderr
        )
        self._processes.append(CliProcess(process, stdout, stderr))
        return self._processes[-1]

    def run_cli(self, *arguments, **options):
        return self.start_cli(*arguments, **options).wait()

    def start_fan(self, agent_script=WRITE_FILE_SCRIPT, *arguments, command="fan", goal="goal.md", **options):
        return self.start_cli(
            command, goal, "--json", "--agent", self.create_script(agent_script), *arguments, **options
        )

    def run_fan(self, *arguments, **options):
        return self.start_fan(*arguments, **options).wait()

    def run_orchestrate(self, *arguments, **options):
        return self.run_fan(*arguments, command="orchestrate", **options)

    @property
    def ticked_tasks(self):
        return re.findall(r"\[[xX]\] (.*)", (self.root / "goal.md").read_text())

    def list_files(self, revision=RESULT_BRANCH):
        return set(self.run_git("ls-tree", "-r", "-z", "--name-only", revision).split("\0")) - {""}

    def read_file(self, path, revision=RESULT_BRANCH):
        return self.run_git("show", f"{revision}:{path}")

    def list_landed_subjects(self, revision=f"main..{RESULT_BRANCH}"):
        """Return the commit subjects in `revision`, oldest first."""
        return self.run_git("log", "--reverse", "--topo-order", "--format=%s", revision).splitlines()

    def read_artifact(self, name):
        path = self.artifact_directory / name
        return path.read_text() if path.exists() else ""

    def list_snapshot_refs(self):
        refs = self.run_git("for-each-ref", "--format=%(refname)", "refs/loomwork").splitlines()
        return [ref for ref in refs if "/attempts/" in ref]

    def list_worktrees(self, role):
        return sorted(self.state_directory.glob(f"projects/*/pool/{role}-*/tree"))

    def capture_checkout_state(self):
        """Return the user's files, HEAD, index, git configuration and refs, which a run must not change."""
        files = {
            str(path): path.read_bytes()
            for path in self.root.rglob("*")
            if path.is_file() and ".git" not in path.relative_to(self.root).parts and path.name != "goal.md"
        }
        git_dir = Path(self.run_git("rev-parse", "--absolute-git-dir"))
        refs = self.run_git(
            "for-each-ref", "refs/heads", "refs/tags", "refs/stash", "refs/remotes"
        ).splitlines()
        git_files = [(git_dir / name).read_bytes() for name in ("HEAD", "index")]
        return (
            files,
            git_files,
            self.run_git("config", "--local", "-l"),
            [ref for ref in refs if "loomwork/" not in ref],
        )
