"""A project on a forge, whose verify command records each tree that it grades."""

import os
import pkgutil
import signal

from tests.support import cli_process
from tests.support.harness import build_checklist

_VERIFY_SCRIPT = """
    git rev-parse 'HEAD^{tree}' >> "$ARTIFACTS/graded"
    env >> "$ARTIFACTS/environment"
    ! grep -rs BROKEN --include='*.txt' . && ! { [ -e first.txt ] && [ -e excludes-first ]; }
"""
_AGENT_PREAMBLE = """
    prompt=$(cat)
    echo "$LOOMWORK_TASK_ID" >> "$ARTIFACTS/calls"
    printf %s "$prompt" > "$ARTIFACTS/prompt"
    env >> "$ARTIFACTS/environment"
"""
WATCH_ARGUMENTS = ("watch", "--label", "agent", "--json")
APPEND_LINE_SCRIPT = 'echo line >> "$LOOMWORK_TASK_ID.txt"'


class HostedProject:
    def __init__(self, harness, hosted, files=None):
        self.harness, self.hosted = harness, hosted
        harness.commit_files({"README": "A project\n", **(files or {})})
        hosted.connect_harness(harness)
        harness.environment["LOOMWORK_VERIFY"] = harness.create_script(_VERIFY_SCRIPT)
        self.set_agent(APPEND_LINE_SCRIPT)

    def set_agent(self, script):
        """`script` has the prompt in $prompt."""
        self.harness.environment["LOOMWORK_AGENT"] = self.harness.create_script(_AGENT_PREAMBLE + script)

    def run_goal(self, *tasks, arguments=(), exit_code=0):
        """Run `tasks` in their order, or resume the goal if there are none."""
        if tasks:
            self.harness.write_files({"goal.md": build_checklist(*tasks)})
        return self.harness.run_cli("loop", "goal.md", "--json", *arguments).assert_exit_code(exit_code)

    def publish_goal(self, *arguments, exit_code=0):
        return self.harness.run_cli("pr", "--json", *arguments).assert_exit_code(exit_code).json

    def watch_once(self, *arguments, exit_code=0, **options):
        """Return the status of each issue in the result, by number."""
        result = self.harness.run_cli(*WATCH_ARGUMENTS, "--once", *arguments, **options)
        return {
            issue["number"]: issue["status"] for issue in result.assert_exit_code(exit_code).json["issues"]
        }

    def kill_watch_after(self, method_path):
        """Run a pass that gets SIGKILL when the method at `method_path`, as `module:Class.name`, returns."""
        harness, log_path = self.harness, self.harness.directory / "killed.log"
        process = cli_process.forkserver_context.Process(
            target=_run_until_method, args=(method_path, harness.root, harness.environment, log_path)
        )
        process.start()
        process.join()
        assert process.exitcode == -signal.SIGKILL, log_path.read_text()

    def create_new_machine(self):
        """Return the options for a command in a shallow clone, with an empty state directory."""
        directory = self.hosted.directory / f"machine-{len(list(self.hosted.directory.glob('machine-*')))}"
        self.hosted.run_git("clone", "-q", "--depth=1", self.hosted.url, str(directory / "repo"))
        return {"cwd": directory / "repo", "LOOMWORK_HOME": str(directory / "state")}

    @property
    def agent_calls(self):
        return self.harness.read_artifact("calls").split()

    def read_remote(self, *arguments):
        return self.hosted.run_server_git(*arguments)

    def list_subjects(self, revision_range):
        return self.read_remote(
            "log", "--reverse", "--topo-order", "--format=%s", revision_range
        ).splitlines()

    def is_graded(self, branch):
        return (
            self.read_remote("rev-parse", f"{branch}^{{tree}}")
            in self.harness.read_artifact("graded").split()
        )


def _run_until_method(method_path, directory, environment, log_path):
    class_path, _, name = method_path.rpartition(".")
    owner = pkgutil.resolve_name(f"loomwork.orchestrator.{class_path}")
    method = getattr(owner, name)

    def call_and_kill(*arguments, **keywords):
        method(*arguments, **keywords)
        os.kill(os.getpid(), signal.SIGKILL)

    setattr(owner, name, call_and_kill)
    cli_process.run_cli([*WATCH_ARGUMENTS, "--once"], directory, environment, log_path, log_path)
