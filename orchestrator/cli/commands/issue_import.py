"""`import`."""

from loomwork.orchestrator.cli.toolsets import create_tool_command
from loomwork.orchestrator.tools.issue_import import IMPORT_TOOL

import_command = create_tool_command(IMPORT_TOOL)
