"""Opens a project's worktree pool and process runner, and finds a running goal's supervisor process."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import psutil

from loomwork.graders.cache.policy import ReusePolicy
from loomwork.graders.cache.store import CheckStore
from loomwork.memory.project import Project
from loomwork.orchestrator.settings import DISABLED, Settings
from loomwork.workers.base.files import write_atomically
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.pool.origin import link_repository
from loomwork.workers.pool.pool import WorktreePool, WorktreeSetup
from loomwork.workers.processes.run_registry import register_run
from loomwork.workers.processes.runner import ProcessRunner, ProcessTimeouts
from loomwork.workers.processes.tags import ProcessTag
from loomwork.workers.sandbox import SandboxPolicy, select_sandbox_mode

_PROCESS_TAG_FILE = "mark"  # contains the run number with which child processes are tagged
_PROCESS_FILE = "process"  # contains the supervisor's pid and start time
_CHECK_CACHE_DIRECTORY = "check-cache"
_START_TIME_TOLERANCE_SECONDS = 2


@contextmanager
def open_pool(
    project: Project,
    settings: Settings,
    directory: Path,
    goal: str | None = None,
    goal_path: str | None = None,
) -> Iterator[WorktreePool]:
    """Open a pool whose processes are terminated on exit. First terminate any left by `goal`'s last run."""
    with (
        ExitStack() as outer_stack,  # closes the pool after the runner has terminated its processes
        open_runner(project.get_goal_directory(goal) if goal else None) as runner,
    ):
        yield outer_stack.enter_context(closing(create_pool(project, settings, directory, runner, goal_path)))


@contextmanager
def open_runner(state_directory: Path | None) -> Iterator[ProcessRunner]:
    """Open a runner. Its tag is saved in `state_directory`, so the next runner can terminate its orphans."""
    runner = ProcessRunner(ProcessTag.from_random(), SecretRedactor(os.environ))
    if state_directory:
        state_directory.mkdir(exist_ok=True)
        with suppress(FileNotFoundError, ValueError):  # the file can be empty after a power failure
            ProcessTag(int((state_directory / _PROCESS_TAG_FILE).read_text())).terminate_processes()
        write_atomically(state_directory / _PROCESS_TAG_FILE, str(runner.tag.run_number))
        write_atomically(state_directory / _PROCESS_FILE, f"{os.getpid()} {psutil.Process().create_time()}")
    with register_run(runner.tag), runner.start_watchdog():
        yield runner
    if state_directory:
        (state_directory / _PROCESS_TAG_FILE).unlink()


def create_pool(
    project: Project, settings: Settings, directory: Path, runner: ProcessRunner, goal_path: str | None = None
) -> WorktreePool:
    """`goal_path` is absolute, or relative to the checkout. The pool's commands cannot write that file."""
    root = project.repository.root
    sandbox = SandboxPolicy(
        select_sandbox_mode(settings.sandbox),
        writable_paths=tuple(
            (root / os.path.expanduser(path)).resolve() for path in settings.sandbox_writable
        ),
        read_only_paths=(root / goal_path,) if goal_path else (),
    )
    setup = WorktreeSetup(
        None if settings.setup == DISABLED else settings.setup,
        ProcessTimeouts(settings.setup_timeout, settings.idle_timeout),
        sandbox,
        project_directory=settings.project_directory or "",
    )
    link_repository(project.repository.common_dir, project.create_worktree_directory())
    repository = project.repository.configure_for_writing(runner.tag.variables)
    return WorktreePool(repository, directory, runner, setup, project.legacy_pool_directory)


def get_check_store(project: Project) -> CheckStore:
    return CheckStore(project.state_directory / _CHECK_CACHE_DIRECTORY)


def create_reuse_policy(
    project: Project, settings: Settings, pool: WorktreePool, known_failing: Sequence[str]
) -> ReusePolicy:
    # A run that an agent starts must not store results on which the user's runs would rely.
    is_enabled = settings.check_cache and not pool.is_nested_run()
    return ReusePolicy(get_check_store(project), known_failing, is_enabled=is_enabled)


def find_supervisor_process(project: Project, goal: str) -> psutil.Process | None:
    """Return the process that is running `goal`, or None. Start times are compared, since pids are reused."""
    with suppress(FileNotFoundError, ValueError, psutil.NoSuchProcess):
        pid, start_time = (project.get_goal_directory(goal) / _PROCESS_FILE).read_text().split()
        process = psutil.Process(int(pid))
        start_time_difference = abs(process.create_time() - float(start_time))
        if start_time_difference < _START_TIME_TOLERANCE_SECONDS and project.is_running(goal):
            return process
    return None
