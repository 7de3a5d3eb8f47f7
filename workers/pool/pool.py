"""Leases worktrees. They persist between runs, and a run locks those that it uses until it ends."""

import itertools
import os
import shutil
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path

import anyio
from filelock import FileLock, Timeout

from loomwork.workers.base.errors import InfrastructureError
from loomwork.workers.base.files import remove_path
from loomwork.workers.environment import ProjectScope
from loomwork.workers.git.repository import Repository
from loomwork.workers.pool.clones import can_clone_checkout
from loomwork.workers.pool.idle_queue import IdleQueue
from loomwork.workers.pool.ports import lease_ports
from loomwork.workers.pool.protected_paths import list_protected_paths, reserve_git_config_paths
from loomwork.workers.pool.retention import ObjectRetention, release_retained_objects
from loomwork.workers.pool.setup_fingerprint import compute_setup_fingerprint
from loomwork.workers.pool.snapshots import has_pending_snapshot, recover_snapshot
from loomwork.workers.pool.template import WorktreeTemplate
from loomwork.workers.pool.worktree import LEASE_FILE, Worktree, read_lease_record
from loomwork.workers.processes.runner import (
    ProcessExit,
    ProcessRunner,
    ProcessSpec,
    ProcessTimeouts,
    build_shell_argv,
)
from loomwork.workers.processes.scripts import make_fail_fast
from loomwork.workers.processes.tags import ProcessTag
from loomwork.workers.sandbox import SandboxMode, SandboxPolicy

_MIN_FREE_DISK_BYTES = 32 * 2**20
_BLOCK_BYTES = 4096


class WorktreeRole(StrEnum):
    SLOT = "slot"
    LANE = "lane"  # only for grading; no agent runs in a lane


@dataclass(frozen=True)
class WorktreeSetup:
    command: str | None
    timeouts: ProcessTimeouts
    sandbox: SandboxPolicy = field(default_factory=SandboxPolicy)  # the base of each worktree's policy
    project_directory: str = ""


class WorktreePool:
    def __init__(
        self,
        repository: Repository,
        directory: Path,
        runner: ProcessRunner,
        setup: WorktreeSetup,
        retired_pool_directory: Path | None = None,
    ) -> None:
        self.repository = repository
        self.runner = runner
        self._directory = directory
        self.setup = setup
        self._retired_pool = retired_pool_directory
        self.template = WorktreeTemplate(repository)
        self._idle_queues_by_role = {role: IdleQueue[Worktree]() for role in WorktreeRole}
        self._counters_by_role = {role: itertools.count(1) for role in WorktreeRole}
        self.retention = ObjectRetention(repository, directory, runner.tag.run_number)
        self._leased_worktrees: list[Worktree] = []
        self._exit_stack = ExitStack()
        self._exit_stack.callback(self.retention.close)
        if setup.sandbox.mode is not SandboxMode.OFF:
            reserve_git_config_paths(self._exit_stack)

    def close(self) -> None:
        with self._exit_stack:
            end_time = time.time()
            for worktree in self._leased_worktrees:
                worktree.usage.with_last_use(end_time).save_to_directory(worktree.base_directory)

    def recover_slots(self) -> list[Path]:
        """End the processes and save the work of killed runs. Return the slots that could not be saved."""
        unsaved_slots: list[Path] = []
        if self._retired_pool and self._retired_pool.is_dir():
            _, retained_directories = remove_idle_worktrees(self.repository, self._retired_pool)
            unsaved_slots += filter(has_pending_snapshot, retained_directories)
            if not retained_directories:
                remove_path(self._retired_pool)
        for base_directory in list_worktree_directories(self._directory):
            # Without a private git directory, it is a linked worktree of version 0.1.0.
            if (
                (base_directory / LEASE_FILE).exists()
                or has_pending_snapshot(base_directory)
                or not (base_directory / "git").exists()
            ):
                with suppress(Timeout), lock_worktree(base_directory):
                    if not _reclaim_worktree(Worktree(self.template, base_directory)):
                        unsaved_slots.append(base_directory)
        release_retained_objects(self.repository, self._directory)
        return unsaved_slots

    def is_nested_run(self) -> bool:
        """Whether this process descends from an agent or a check of another run in this pool."""
        lease_records = map(read_lease_record, list_worktree_directories(self._directory))
        return any(
            ProcessTag(record.run_number).has_process(os.getpid()) for record in lease_records if record
        )

    def check_disk_space(self, slot_count: int, lane_count: int) -> None:
        missing_count = max(0, slot_count - self._count_on_disk(WorktreeRole.SLOT)) + max(
            0, lane_count - self._count_on_disk(WorktreeRole.LANE)
        )
        required_bytes = _MIN_FREE_DISK_BYTES
        if missing_count:
            can_clone = can_clone_checkout(self.template.settings, self._directory)
            required_bytes += missing_count * _measure_checkout_bytes(self.repository, can_clone=can_clone)
        if (free_bytes := shutil.disk_usage(self._directory).free) < required_bytes:
            raise InfrastructureError(
                f"The file system of {self._directory} has {free_bytes >> 20} MB free, "
                f"and this run needs {required_bytes >> 20} MB.",
                next_step="Run `loomwork clean`, free some disk space, use fewer --workers and --lanes, "
                "or move LOOMWORK_HOME.",
            )

    @asynccontextmanager
    async def lease_worktree(self, role: WorktreeRole) -> AsyncIterator[Worktree]:
        idle_queue = self._idle_queues_by_role[role]
        # A lane that is on disk already costs nothing, and no agent waits for another to finish.
        can_wait = role is WorktreeRole.LANE and self._count_on_disk(role) <= idle_queue.worktree_count
        if not (worktree := await idle_queue.take_item(can_wait=can_wait)):
            try:
                worktree = await anyio.to_thread.run_sync(self._acquire_worktree, role)
            except BaseException:
                idle_queue.worktree_count -= 1
                raise
        worktree.ready_time, use_seconds = anyio.current_time(), None
        try:
            yield worktree
            use_seconds = anyio.current_time() - worktree.ready_time
        except BaseException:
            worktree.index.invalidate()
            raise
        finally:
            idle_queue.creation_seconds = worktree.usage.creation_seconds
            if not has_pending_snapshot(worktree.base_directory):
                idle_queue.put_item(worktree, use_seconds)

    async def prepare_worktree(
        self, worktree: Worktree, commit: str, tree: str, log_path: Path, *, should_run_setup: bool = True
    ) -> ProcessExit | None:
        """Check out `tree`, and run setup if its inputs changed. Return setup's exit if it failed."""
        command, directory = self.setup.command if should_run_setup else None, self.setup.project_directory
        worktree.scope, start_time = ProjectScope(directory, command or ""), anyio.current_time()

        def check_out_and_fingerprint() -> str | None:
            worktree.check_out(commit, tree)
            fingerprint = compute_setup_fingerprint(
                command, tree, worktree.index.git, self.repository.root, directory
            )
            # Setup may rely on the user's packages, and a reset would restore the outdated overlay.
            if fingerprint == worktree.setup_artifacts.fingerprint and not worktree.update_overlay_once():
                return None
            worktree.clear_for_setup()
            return fingerprint

        if not (fingerprint := await anyio.to_thread.run_sync(check_out_and_fingerprint)):
            return None
        environment = await anyio.to_thread.run_sync(worktree.build_environment)
        if command:
            process_exit = await self.run_command(
                worktree,
                ProcessSpec(
                    build_shell_argv(make_fail_fast(command)),
                    worktree.path,
                    environment,
                    log_path,
                    self.setup.timeouts,
                ),
            )
            if process_exit.code != 0:
                await anyio.to_thread.run_sync(worktree.revert_tracked_changes, tree)
                await anyio.to_thread.run_sync(worktree.clear_for_setup)
                return process_exit
        await anyio.to_thread.run_sync(
            lambda: worktree.record_setup_artifacts(fingerprint, tree, has_run_setup=bool(command))
        )
        if command and not worktree.linked_git_dir:  # setup may have installed hooks
            await anyio.to_thread.run_sync(worktree.reset_git_dir, commit)
            await anyio.to_thread.run_sync(worktree.back_up_submodule_state)
        worktree.ready_time = anyio.current_time()
        creation_seconds = worktree.usage.creation_seconds or worktree.ready_time - start_time
        worktree.usage = replace(worktree.usage, creation_seconds=creation_seconds, size_bytes=None)
        return None

    async def run_command(
        self, worktree: Worktree, process_spec: ProcessSpec, *writable_paths: Path
    ) -> ProcessExit:
        def wrap_command() -> ProcessSpec:
            return (
                self.build_sandbox_policy(worktree)
                .with_paths(writable=writable_paths)
                .wrap_command(process_spec)
            )

        return await self.runner.run(await anyio.to_thread.run_sync(wrap_command))

    def build_sandbox_policy(self, worktree: Worktree) -> SandboxPolicy:
        """Return the policy for every command in `worktree`: agents, queries, setup and verify."""
        policy = self.setup.sandbox
        read_only_paths = list_protected_paths(self.template.settings) | {self._directory}
        read_only_paths -= {worktree.path, *policy.writable_paths}
        if worktree.linked_git_dir:  # a team's worktree, in which git writes to the common directory
            read_only_paths.discard(self.repository.common_dir.resolve())
            policy = policy.with_paths(exempt=[self.repository.common_dir])
        return policy.with_paths(
            writable=(worktree.environment_directory, worktree.git_dir),
            read_only=read_only_paths,
            exempt=[worktree.base_directory],  # for output directories such as `../build`
        )

    def open_linked_worktree(self, base_directory: Path) -> Worktree:
        """Return a team's linked worktree, which is set up like a slot but is never leased."""
        base_directory.mkdir(parents=True, exist_ok=True)
        return Worktree(self.template, base_directory, is_linked=True)

    def _count_on_disk(self, role: WorktreeRole) -> int:
        return len(list(self._directory.glob(f"{role}-*/")))

    def _acquire_worktree(self, role: WorktreeRole) -> Worktree:
        while True:
            base_directory = self._directory / f"{role}-{next(self._counters_by_role[role])}"
            with suppress(Timeout), ExitStack() as resources:
                resources.enter_context(lock_worktree(base_directory))
                base_directory.mkdir(exist_ok=True)
                worktree = Worktree(self.template, base_directory)
                if _reclaim_worktree(worktree):
                    worktree.begin_lease(self.runner.tag.run_number, lease_ports(resources))
                    resources.callback(worktree.end_lease)
                    self._exit_stack.push(resources.pop_all())
                    self._leased_worktrees.append(worktree)
                    return worktree


def remove_idle_worktrees(repository: Repository, pool_directory: Path) -> tuple[list[Path], list[Path]]:
    """Return the worktrees that were removed, and those that are in use or contain unsaved work."""
    removed_directories, retained_directories = [], []
    template = WorktreeTemplate(repository)
    for base_directory in list_worktree_directories(pool_directory):
        worktree = Worktree(template, base_directory)
        with suppress(Timeout), lock_worktree(base_directory):
            if _reclaim_worktree(worktree):
                remove_path(base_directory)
                removed_directories.append(base_directory)
                continue
        retained_directories.append(base_directory)
    release_retained_objects(repository, pool_directory)
    return removed_directories, retained_directories


def _measure_checkout_bytes(repository: Repository, *, can_clone: bool) -> int:
    """Return the space that a copy of the user's checkout needs. The checkout may be sparse or use LFS."""
    total_bytes = 0
    for path in repository.git.read_fields("ls-files", "-z"):
        with suppress(OSError):
            size = os.lstat(f"{repository.root}/{path}").st_size
            total_bytes += _BLOCK_BYTES + (0 if can_clone else size)
    return total_bytes


def list_worktree_directories(pool_directory: Path) -> list[Path]:
    return sorted(
        base_directory
        for role in WorktreeRole
        for base_directory in pool_directory.glob(f"{role}-*")
        if base_directory.is_dir()
    )


@contextmanager
def lock_worktree(base_directory: Path) -> Iterator[None]:
    with FileLock(base_directory.with_suffix(".lock"), blocking=False, thread_local=False):
        yield


def _reclaim_worktree(worktree: Worktree) -> bool:
    """Clean up after a killed run. Return False, and change no file, if its work cannot be saved."""
    if lease_record := read_lease_record(worktree.base_directory):
        ProcessTag(lease_record.run_number).terminate_processes()
    try:
        recover_snapshot(worktree)
    except InfrastructureError, OSError, ValueError:  # a power failure can leave the marker empty
        return False
    worktree.end_lease()
    worktree.unregister()
    return True
