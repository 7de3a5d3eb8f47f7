"""Hook actions that use project memory. Its import is slow, and only start and stop events need it."""

from collections.abc import Sequence
from pathlib import Path

from loomwork.memory.facts.service import open_project_memory
from loomwork.memory.project import Project
from loomwork.orchestrator.workflow.project_outline import read_project_outline
from loomwork.orchestrator.workflow.sanitization import sanitize_line
from loomwork.orchestrator.workflow.session_context import CHECKPOINT_TAG, load_session_context
from loomwork.workers.base.text import compute_short_hash


def build_session_briefing(host: str, root: Path) -> str:
    from loomwork.orchestrator.hosts.config.catalog import find_host
    from loomwork.orchestrator.hosts.config.project_files import has_outline

    project = Project.containing(root)
    with open_project_memory(project) as memory:
        session_context = load_session_context(memory.as_caller(), project.wiki())
    host_application = find_host(host)
    is_outline_loaded = host_application and has_outline(host_application, root)
    outline = "" if is_outline_loaded else f"{read_project_outline(project.repository)}\n\n"
    return f"{outline}Loomwork has loaded this session, so load_session is not needed.\n\n{session_context}"


def save_checkpoint(
    root: Path, *, host: str, start_time: float, request: str, edited_paths: Sequence[str], last_reply: str
) -> bool:
    """Save a summary of the session. Return True if a fact has been saved since `start_time`."""
    parts = {"Asked": request, "Edited": ", ".join(edited_paths), "Said": last_reply}
    text = "\n".join(f"{name}: {sanitize_line(part, 400)}" for name, part in parts.items() if part.strip())
    with open_project_memory(Project.containing(root)) as memory:
        operations = memory.as_caller()
        # The second tag identifies the session, so that only its latest checkpoint is loaded.
        tags = [CHECKPOINT_TAG, f"{host}-{compute_short_hash(str(start_time))}"]
        operations.sessions.save_summary(text or "Edited files.", tags=tags)
        latest_facts = operations.facts.list_facts(limit=1).facts
    return any(fact.saved_at.timestamp() >= int(start_time) for fact in latest_facts)
