"""Creates a team's worktree."""

import os
import shlex

from anyio.to_thread import run_sync

from loomwork.compress.text.excerpt import format_excerpt
from loomwork.memory.project import Project
from loomwork.orchestrator.context import ProgressCallback
from loomwork.orchestrator.executors.pools import open_pool
from loomwork.orchestrator.operations.teams.locks import acquire_team_lock
from loomwork.orchestrator.operations.teams.models import TeamWorktree
from loomwork.orchestrator.operations.teams.records import TeamRecord, find_team, resolve_user_project
from loomwork.orchestrator.run.preparation import detect_missing_commands
from loomwork.orchestrator.settings import load_settings
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.pool.worktree import Worktree


async def create_team_worktree(
    project: Project, name: str, description: str, report_progress: ProgressCallback
) -> TeamWorktree:
    head = project.repository.resolve_head()
    if not (target_ref := project.repository.get_head_ref()):
        raise InvalidRequestError(
            "HEAD is detached, so there is no branch to merge into.", next_step="Switch to a branch."
        )
    project = resolve_user_project(project)
    repository, description = project.repository, SecretRedactor(os.environ).redact_prose(description)
    team = TeamRecord(
        name,
        description,
        target_ref.removeprefix("refs/heads/"),
        str(repository.root),
        base_commits=(head.commit,),
    )
    settings = detect_missing_commands(load_settings({}, {}, repository.root), repository)
    team_directory = team.get_directory(project)
    async with acquire_team_lock(project, team.key, report_progress):
        if find_team(project, name):
            raise InvalidRequestError(
                f"The team {name!r} already has a worktree: {team.describe_worktree(project).path}",
                next_step="Continue working there, finalize it, or choose another name.",
            )
        if repository.resolve_revision(f"refs/heads/{team.branch}"):
            raise InvalidRequestError(
                f"The branch {team.branch} already exists.", next_step="Choose another name."
            )
        with open_pool(project, settings, project.pool_directory) as pool:
            worktree, log_path = pool.open_linked_worktree(team_directory), team_directory / "setup.log"
            await report_progress(f"Checking out and setting up {team.branch}")
            failed_setup_exit = await pool.prepare_worktree(worktree, head.commit, head.tree, log_path)
            team.save_to_project(project)
            await run_sync(_attach_branch, team, worktree, head.commit)
            notes = [await run_sync(_write_activation_script, worktree)]
    if failed_setup_exit:
        log_excerpt = format_excerpt(log_path.read_text("utf-8", "replace"), 2000)
        notes.append(f"The setup command {failed_setup_exit}:\n{log_excerpt}")
    return team.describe_worktree(project, "\n".join(filter(None, notes)))


def _attach_branch(team: TeamRecord, worktree: Worktree, commit: str) -> None:
    worktree.repository.update_refs(f"create refs/heads/{team.branch} {commit}")
    worktree.git.run("symbolic-ref", "HEAD", f"refs/heads/{team.branch}")


def _write_activation_script(worktree: Worktree) -> str:
    """Write a script that exports the worktree's environment. Return a usage note, or "" if none is needed.

    Without the script, a virtualenv that points at the user's checkout would import the checkout's code
    instead of the worktree's.
    """
    changed_variables = {
        name: value
        for name, value in worktree.build_project_environment().items()
        if os.environ.get(name) != value
    }
    changed_variables.pop("PWD", None)
    if not changed_variables:
        return ""
    script_path = worktree.base_directory / "activate"
    script_path.write_text(
        "".join(f"export {name}={shlex.quote(value)}\n" for name, value in changed_variables.items())
    )
    return f"To make commands use this worktree's code, first run: . {shlex.quote(str(script_path))}"
