"""Builds a host's project-level files: the project outline in its rules file, and the subagents."""

import json
from collections.abc import Iterator
from pathlib import Path

from loomwork.orchestrator.hosts.config.catalog import HostApplication
from loomwork.orchestrator.hosts.config.managed_blocks import ManagedBlock
from loomwork.orchestrator.workflow.project_outline import ProjectOutline
from loomwork.orchestrator.workflow.project_profile import ROLE_PREFIX, RULES_FILES
from loomwork.orchestrator.workflow.roles import SubagentRole, list_roles

_READ_ONLY_PERMISSIONS = {
    "claude": "disallowedTools: Edit, Write, NotebookEdit\nreadonly: true\n",  # `readonly` is for Cursor
    "gemini": "tools: [read_file, list_directory, glob, grep_search, run_shell_command]\n",
    "opencode": "permission:\n  edit: deny\n",
    "kiro": "tools: [read, shell]\n",
    "codex": 'sandbox_mode = "read-only"\n',
}
_WRITE_PERMISSIONS = {"kiro": "tools: [read, write, shell]\n"}


def build_project_edits(host: HostApplication, root: Path, outline: ProjectOutline) -> Iterator[ManagedBlock]:
    text = str(outline)
    # Several hosts load only the first rules file that they find, so a new file could shadow the user's.
    has_user_rules = any(_has_user_content(root / name) for name in RULES_FILES)
    if _has_managed_block(root / host.rules_file) or not has_user_rules:
        yield ManagedBlock(root / host.rules_file, text)
    elif host.secondary_rules_file:
        yield ManagedBlock(
            root / host.secondary_rules_file,
            text,
            host.secondary_rules_header and f"---\n{host.secondary_rules_header}\n---\n",
        )
    for role in list_roles(outline.language) if host.subagent_path_template else ():
        yield _build_subagent_block(root, host.subagent_path_template, role, text)


def has_outline(host: HostApplication, root: Path) -> bool:
    return any(
        _has_managed_block(root / name) for name in (host.rules_file, host.secondary_rules_file) if name
    )


def _has_managed_block(path: Path) -> bool:
    return ManagedBlock(path, "").is_present_in(_read_text_or_empty(path))


def _has_user_content(path: Path) -> bool:
    return path.exists() and not ManagedBlock(path, "").is_sole_content_of(_read_text_or_empty(path))


def _read_text_or_empty(path: Path) -> str:
    try:
        return path.read_text("utf-8", errors="replace")
    except OSError:
        return ""


def _build_subagent_block(root: Path, path_template: str, role: SubagentRole, outline: str) -> ManagedBlock:
    # The template's first directory names the format, as in `.claude/agents/{}.md`.
    name, host_name = ROLE_PREFIX + role.name, path_template[1:].partition("/")[0]
    path, body = root / path_template.format(name), f"{role.brief}\n\n{outline}"
    permissions = (_WRITE_PERMISSIONS if role.can_edit else _READ_ONLY_PERMISSIONS).get(host_name, "")
    if host_name == "codex":
        header = f'name = "{name}"\ndescription = {json.dumps(role.description)}\n{permissions}'
        return ManagedBlock(
            path, f"developer_instructions = {json.dumps(body, ensure_ascii=False)}", header, "# {}"
        )
    mode = "mode: subagent\n" * (host_name == "opencode")
    return ManagedBlock(
        path,
        body,
        f"---\nname: {name}\ndescription: {json.dumps(role.description)}\n{mode}{permissions}---\n",
    )
