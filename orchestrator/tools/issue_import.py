"""The tool of `loomwork run` that imports issues."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from loomwork.orchestrator.context import ToolContext
from loomwork.orchestrator.tools.definition import ToolDefinition, ToolEffect

if TYPE_CHECKING:
    from loomwork.orchestrator.operations.issue_import import IssueImportResult


def import_forge_issues(
    context: ToolContext,
    numbers: Annotated[Sequence[int], "The numbers of the issues"] = (),
    *,
    label: Annotated[str | None, "Also import the open issues that have this label"] = None,
    output: Annotated[str, "The goal file to create"] = "issues.md",
) -> IssueImportResult:
    """Write a goal file with one task for each issue on GitHub, Gitea or Forgejo."""
    from loomwork.orchestrator.operations.issue_import import import_issues

    return import_issues(context.resources.directory, numbers, label, Path(output))


IMPORT_TOOL = ToolDefinition(import_forge_issues, ToolEffect.WRITES, name="import")
