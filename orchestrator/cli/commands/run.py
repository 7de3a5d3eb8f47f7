"""`fan`, `orchestrate` and `loomwork loop`."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from loomwork.orchestrator.cli.common import complete_file, json_option, print_json, print_text, report_errors
from loomwork.orchestrator.cli.help_sections import RunCommand
from loomwork.orchestrator.cli.interrupts import run_async
from loomwork.orchestrator.cli.run_presenter import present_run

if TYPE_CHECKING:
    from loomwork.orchestrator.run.preparation import RunRequest

HELP_CONTEXT_SETTINGS = {"help_option_names": ["-h", "--help"]}
_DETECT_SENTINEL = "\0"  # the value of a bare --verify; no argument can contain NUL

type _CommandDecorator = Callable[[Callable[..., None]], Callable[..., None]]


def _create_setting_option(flag: str, metavar: str, help_text: str, **options: Any) -> _CommandDecorator:
    """Create an untyped option. `Settings` validates it, so that flags and files give the same errors."""
    return click.option(f"--{flag}", metavar=metavar, help=help_text, **options)


_PARALLEL_OPTIONS = [
    _create_setting_option("workers", "N", "Maximum concurrent agents.  [4]"),
    _create_setting_option("lanes", "N", "Concurrent verify commands.  [as the CPU allows, up to --workers]"),
    _create_setting_option("batch", "N", "Grade up to N waiting candidates with one verify run.  [1]"),
]
_COMMON_OPTIONS = [
    _create_setting_option(
        "verify",
        "[CMD]",
        "The command that verifies the work.  [the goal's VERIFY, or a detected command]",
        is_flag=False,
        flag_value=_DETECT_SENTINEL,
    ),
    _create_setting_option(
        "agent",
        "AGENT",
        "The agent: claude, codex, gemini, opencode, copilot, PRESET:MODEL, acp:CMD, or any command.  "
        "[an installed preset]",
    ),
    _create_setting_option(
        "reviewer", "AGENT", "The reviewer: a preset, `none`, or a command that approves by exiting 0."
    ),
    click.option(
        "--require-proof",
        is_flag=True,
        default=None,
        help="Tick a task only if a test proves it, or a reviewer or you approve it.",
    ),
    _create_setting_option(
        "setup", "CMD", "A command to run once in each worktree, or `none`.  [a detected command]"
    ),
    _create_setting_option("attempts", "N", "Maximum attempts per task.  [3]"),
    _create_setting_option("timeout", "DURATION", "Timeout for each attempt.  [30m]"),
    _create_setting_option("for", "DURATION", "Timeout for the whole run.  [24h]"),
    _create_setting_option("budget", "USD", "Maximum cost of the run."),
    _create_setting_option("max-tokens", "N", "Maximum tokens that the run may use."),
    _create_setting_option("verify-timeout", "DURATION", "Timeout for each verify command.  [30m]"),
    _create_setting_option("setup-timeout", "DURATION", "Timeout for each setup command.  [30m]"),
    _create_setting_option(
        "idle-timeout",
        "DURATION",
        "Maximum time without output. A preset's busy commands also count.  [15m for preset agents]",
    ),
    _create_setting_option("fallback-agent", "AGENT", "The agent to use after a provider error."),
    _create_setting_option("retry-agent", "AGENT", "The agent to use for a task after a failed attempt."),
    _create_setting_option("best-of", "N", "Parallel attempts per task; the best passing attempt lands."),
    _create_setting_option("rival", "AGENT", "An additional agent for --best-of attempts.", multiple=True),
    click.option(
        "--sandbox/--no-sandbox",
        default=None,
        help="Confine agents, setup and verify to their worktree, or use no sandbox.  "
        "[your checkout and git configuration are read-only]",
    ),
    click.option(
        "--only",
        "task_selections",
        multiple=True,
        metavar="TASK",
        help="Run only the task with this handle, id or title, and its dependencies.",
    ),
    _create_setting_option("allow", "PATH", "A protected path that every task may change.", multiple=True),
    _create_setting_option("branch", "NAME", "The result branch.  [loomwork/GOAL]"),
    _create_setting_option("dirty", "include|ignore", "How to treat uncommitted changes.  [ask]"),
    _create_setting_option(
        "log-format", "live|text|json", "The progress format.  [live on a terminal, otherwise json]"
    ),
    _create_setting_option("junit", "FILE", "Write a JUnit report of the tasks."),
    _create_setting_option("report", "FILE", "Write a Markdown report, suitable for a pull request."),
    _create_setting_option(
        "on-end", "CMD", "A command to run when the run ends, with the JSON result on stdin."
    ),
    _create_setting_option(
        "on-wait", "CMD", "A command to run when a task starts to wait for you, with the inbox item on stdin."
    ),
    _create_setting_option(
        "temporal", "ADDRESS", "Run attempts and grading on this Temporal server's worker nodes."
    ),
    _create_setting_option(
        "transport", "URL", "The git remote that transfers commits to and from worker nodes."
    ),
    click.option(
        "--pr", "should_publish", is_flag=True, help="Open a pull request; a draft if the goal is not met."
    ),
    click.option("--restore", "should_restore", is_flag=True, help="Restore a deleted result branch."),
    click.option(
        "--redo",
        "should_redo",
        is_flag=True,
        help="Back up the result branch, and run the goal's tasks again.",
    ),
    click.option(
        "--dry-run", "is_dry_run", is_flag=True, help="Show the tasks and commands, and start nothing."
    ),
    json_option,
]


def _create_run_command(name: str, summary: str, *options: _CommandDecorator) -> click.Command:
    def invoke_run_command(
        goal: str,
        should_restore: bool,
        should_redo: bool,
        should_publish: bool,
        is_dry_run: bool,
        as_json: bool,
        task_selections: tuple[str, ...],
        is_plan_only: bool = False,
        **flags: object,
    ) -> None:
        if should_restore and should_redo:
            raise click.UsageError("Give either --restore or --redo, not both.")
        with report_errors(as_json, met=False, branch=None, tasks=[]):
            from loomwork.orchestrator.run.config_builder import RunMode
            from loomwork.orchestrator.run.inline_goals import resolve_goal_file
            from loomwork.orchestrator.run.preparation import RunRequest
            from loomwork.orchestrator.run.start_point import RecoveryMode

            recovery_mode = (
                RecoveryMode.RESTORE if should_restore else RecoveryMode.REDO if should_redo else None
            )
            request = RunRequest(
                resolve_goal_file(goal, Path()),
                RunMode(name),
                # Omit the flags that were not given, and a bare --verify, so that other sources apply.
                {flag: value for flag, value in flags.items() if value not in (None, _DETECT_SENTINEL, ())},
                recovery=recovery_mode,
                is_dry_run=is_dry_run,
                selected_tasks=tuple(task.strip() for value in task_selections for task in value.split(",")),
                is_plan_only=is_plan_only,
                confirm_include_uncommitted=_prompt_include_uncommitted
                if sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()
                else None,
            )
            sys.exit(execute_run_request(request, as_json, should_publish=should_publish))

    function: Callable[..., None] = invoke_run_command
    for option in reversed([click.argument("goal", shell_complete=complete_file), *options]):
        function = option(function)
    return click.command(name, RunCommand, help=summary, context_settings=HELP_CONTEXT_SETTINGS)(function)


def execute_run_request(request: RunRequest, as_json: bool, *, should_publish: bool = False) -> int:
    """Execute `request`, or only describe it if it is a dry run. Return the exit code."""
    from loomwork.orchestrator.reports.summary import format_dry_run
    from loomwork.orchestrator.run.preparation import prepare_run

    prepared_run = prepare_run(request)
    if not request.is_dry_run:
        return present_run(prepared_run, as_json, should_publish=should_publish)
    from loomwork.orchestrator.operations.dry_run import simulate_run

    report = run_async(lambda: simulate_run(prepared_run))
    print_json(report) if as_json else print_text(format_dry_run(report))
    return 0


def _prompt_include_uncommitted(paths: Sequence[str]) -> bool:
    print_text(
        "These changes are not committed:\n" + "\n".join(f"  {path}" for path in paths[:20]), to_stderr=True
    )
    choices = click.Choice(["include", "ignore"])
    try:
        prompt = "Include the uncommitted changes in the run's base?"
        return bool(click.prompt(prompt, type=choices, err=True) == "include")
    except click.Abort:
        raise KeyboardInterrupt from None


fan = _create_run_command(
    "fan", "Run a goal's checklist on several agents in parallel.", *_PARALLEL_OPTIONS, *_COMMON_OPTIONS
)
loop = _create_run_command(
    "loop", "Run a goal's checklist one task at a time, in file order.", *_COMMON_OPTIONS
)
orchestrate = _create_run_command(
    "orchestrate",
    "Check that a goal is clear, then plan, run and review the work until the goal is met.\n\n"
    "GOAL is a file, a sentence in quotes, or - for stdin.",
    *_PARALLEL_OPTIONS,
    _create_setting_option("max-cycles", "N", "Maximum cycles of work and review.  [5]"),
    _create_setting_option(
        "planner",
        "AGENT",
        "The agent that turns prose into tasks and splits failing tasks, or `none`.  [the value of --agent]",
    ),
    click.option(
        "--plan-only", "is_plan_only", is_flag=True, help="Write the plan for you to edit, and stop."
    ),
    *_COMMON_OPTIONS,
)
