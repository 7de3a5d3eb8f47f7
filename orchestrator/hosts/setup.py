"""Registers Loomwork with the user's hosts, or removes the registration."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from loomwork.orchestrator.hosts.config.catalog import HostApplication, find_host, get_supported_hosts
from loomwork.orchestrator.hosts.config.edit_builders import build_server_entry
from loomwork.orchestrator.hosts.config.edit_log import (
    EditLog,
    FileEditAction,
    FileEditResult,
    HostFileEdit,
    open_edit_log,
)
from loomwork.orchestrator.hosts.config.entries import ConfigFileEdit
from loomwork.orchestrator.hosts.config.project_files import build_project_edits
from loomwork.orchestrator.workflow.project_outline import read_project_outline
from loomwork.workers.agents.base import SERVER_NAME
from loomwork.workers.base.errors import InvalidRequestError, LoomworkError
from loomwork.workers.base.serialization import alias
from loomwork.workers.git.repository import Repository

# For each resolved path: the edit, and the names of the hosts that require it.
type HostEditPlan = dict[Path, tuple[HostFileEdit, list[str]]]


@dataclass(frozen=True)
class HostSetupReport:
    host_titles: tuple[str, ...] = field(metadata=alias("hosts"))
    file_results: tuple[FileEditResult, ...] = field(metadata=alias("files"))
    notices: tuple[str, ...]
    snippet: str | None
    is_dry_run: bool = field(metadata=alias("is_dry"))

    @property
    def exit_code(self) -> int:
        return int(any(result.action is FileEditAction.SKIPPED for result in self.file_results))

    def __str__(self) -> str:
        lines = [f"Hosts: {', '.join(self.host_titles) or 'none found'}"]
        for result in self.file_results:
            if result.action is not FileEditAction.UNCHANGED or result.warning:
                lines += [
                    f"  {result.action.name.lower():10}  {result.path}",
                    *[f"{'':14}{result.warning}"] * bool(result.warning),
                ]
        lines += ["Nothing to change."] * (len(lines) == 1 and bool(self.host_titles))
        lines += self.notices
        if self.snippet:
            lines.append(f"For any other host, add this entry to the host's MCP settings:\n{self.snippet}")
        return "\n".join(lines + ["This was a dry run: nothing was written."] * self.is_dry_run)


def set_up_hosts(
    directory: Path,
    host_names: Sequence[str],
    *,
    includes_all_projects: bool,
    is_removal: bool,
    is_dry_run: bool,
) -> HostSetupReport:
    """Set up or remove the hosts in `host_names`, or all installed hosts if `host_names` is empty.

    With `includes_all_projects`, also update every project that was set up before.
    """
    supported_hosts = get_supported_hosts()
    host_names = [host.name if (host := find_host(name)) else name for name in map(str.lower, host_names)]
    hosts = [
        host
        for host in supported_hosts.values()
        if (host.name in host_names if host_names else host.is_installed)
    ]
    unknown_names = [name for name in host_names if name not in supported_hosts]
    notices = [
        f"Unknown host {name!r}. Supported hosts: {', '.join(supported_hosts)}." for name in unknown_names
    ]
    current_repository = _find_repository(directory)
    if not (current_repository or includes_all_projects or is_removal):
        notices.append(f"{directory.resolve()} is not a git checkout, so no project files were written.")
    with open_edit_log(is_dry_run=is_dry_run) as edit_log:
        execute_plan = partial(_revert_plan if is_removal else _apply_plan, edit_log, host_names)
        user_edits = [(host, host.build_edits(host.config_directory)) for host in hosts]
        user_edits += [(host, host.build_retired_edits()) for host in hosts if is_removal]
        results = execute_plan(_build_edit_plan(user_edits), None)
        roots = dict.fromkeys(
            [
                *([current_repository.root] if current_repository else ()),
                *(edit_log.projects if includes_all_projects else ()),
            ]
        )
        for root in roots:
            repository = _find_repository(root)
            if repository and repository.root == root:
                try:
                    outline = read_project_outline(repository)
                except LoomworkError as error:  # an error in one project must not stop the others
                    results.append(
                        FileEditResult(str(root), FileEditAction.SKIPPED, " ".join(str(error).split()))
                    )
                else:
                    results += execute_plan(
                        _build_edit_plan((host, build_project_edits(host, root, outline)) for host in hosts),
                        root,
                    )
            elif is_removal:
                results += execute_plan({}, root)
            else:
                notices.append(f"{root} is no longer a git checkout, so its files were not refreshed.")
        if is_removal and set(edit_log.projects) - roots.keys():
            notices.append("Other projects still have Loomwork's files. Add --all to remove those files too.")
    if not is_removal and any(
        result.action in (FileEditAction.CREATED, FileEditAction.UPDATED) for result in results
    ):
        notices += [
            *(host.setup_notice for host in hosts if host.setup_notice),
            "Restart your agent to load the changes.",
        ]
    snippet = json.dumps({"mcpServers": {SERVER_NAME: build_server_entry()}}, indent=2)
    needs_snippet = (unknown_names or not hosts) and not is_removal
    return HostSetupReport(
        tuple(host.title for host in hosts),
        tuple(results),
        tuple(notices),
        snippet if needs_snippet else None,
        is_dry_run,
    )


def _find_repository(directory: Path) -> Repository | None:
    try:
        return Repository.from_directory(directory)
    except InvalidRequestError:
        return None


def _build_edit_plan(edits_by_host: Iterable[tuple[HostApplication, Iterable[HostFileEdit]]]) -> HostEditPlan:
    plan: HostEditPlan = {}
    for host, edits in edits_by_host:
        for edit in edits:
            resolved_path = Path(os.path.realpath(edit.path))
            planned_edit, host_names = plan.get(resolved_path, (edit, []))
            if (
                isinstance(planned_edit, ConfigFileEdit)
                and isinstance(edit, ConfigFileEdit)
                and planned_edit is not edit
            ):
                new_entries = tuple(entry for entry in edit.entries if entry not in planned_edit.entries)
                planned_edit = replace(planned_edit, entries=planned_edit.entries + new_entries)
            plan[resolved_path] = planned_edit, [*host_names, host.name]
    return plan


def _apply_plan(
    edit_log: EditLog, host_names: Sequence[str], plan: HostEditPlan, project_root: Path | None
) -> list[FileEditResult]:
    selected_hosts = {*host_names, *(name for _, hosts in plan.values() for name in hosts)}
    obsolete_edits = [
        edit
        for edit in _list_obsolete_edits(edit_log, plan, project_root)
        if selected_hosts >= set(edit_log.get_host_names(edit))
    ]
    return [
        *(edit_log.revert_edit(edit, project_root) for edit in obsolete_edits),
        *(edit_log.apply_edit(edit, hosts, project_root) for edit, hosts in plan.values()),
    ]


def _revert_plan(
    edit_log: EditLog, host_names: Sequence[str], plan: HostEditPlan, project_root: Path | None
) -> list[FileEditResult]:
    """Revert the recorded edits and those in `plan`, which covers unrecorded files, as in a fresh clone."""
    results = []
    for edit in [*_list_obsolete_edits(edit_log, plan, project_root), *(edit for edit, _ in plan.values())]:
        if host_names and set(edit_log.get_host_names(edit)) - set(host_names):
            edit_log.remove_hosts(edit, host_names)
        else:
            results.append(edit_log.revert_edit(edit, project_root))
    return results


def _list_obsolete_edits(
    edit_log: EditLog, plan: HostEditPlan, project_root: Path | None
) -> list[HostFileEdit]:
    """Return the recorded edits that are not in `plan`, such as the subagent for a previous language."""
    return [
        edit for edit in edit_log.list_edits(project_root) if Path(os.path.realpath(edit.path)) not in plan
    ]
