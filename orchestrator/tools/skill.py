"""`loomwork skill`."""

from loomwork.memory.skills.library import Library
from loomwork.memory.skills.operations import (
    authoring,
    finding,
    interviewing,
    linking,
    procedures,
    publishing,
    running,
    sharing,
    versions,
)
from loomwork.orchestrator.context import ToolContext
from loomwork.orchestrator.tools.definition import ToolDefinition, ToolEffect


def _get_skill_library(context: ToolContext) -> Library:
    return Library(context.slot or context.resources.directory)


TOOLS = (
    ToolDefinition(finding.search, ToolEffect.READS, _get_skill_library, name="search"),
    ToolDefinition(finding.list_, ToolEffect.READS, _get_skill_library, name="list"),
    ToolDefinition(finding.read, ToolEffect.READS, _get_skill_library, name="read"),
    ToolDefinition(finding.scan, ToolEffect.WRITES, _get_skill_library, name="scan"),
    ToolDefinition(authoring.create, ToolEffect.WRITES, _get_skill_library, name="create"),
    ToolDefinition(interviewing.interview, ToolEffect.WRITES, _get_skill_library, name="interview"),
    ToolDefinition(authoring.compose, ToolEffect.WRITES, _get_skill_library, name="compose"),
    ToolDefinition(authoring.validate, ToolEffect.READS, _get_skill_library, name="validate"),
    ToolDefinition(authoring.rule, ToolEffect.WRITES, _get_skill_library, name="rule"),
    # The next three tools run commands that a skill's author wrote.
    ToolDefinition(publishing.test, ToolEffect.DESTROYS, _get_skill_library, name="test"),
    ToolDefinition(publishing.publish, ToolEffect.DESTROYS, _get_skill_library, name="publish"),
    ToolDefinition(procedures.execute, ToolEffect.DESTROYS, _get_skill_library, name="execute"),
    ToolDefinition(procedures.save, ToolEffect.WRITES, _get_skill_library, name="save"),
    ToolDefinition(versions.history, ToolEffect.READS, _get_skill_library, name="history"),
    ToolDefinition(versions.diff, ToolEffect.READS, _get_skill_library, name="diff"),
    ToolDefinition(sharing.configure, ToolEffect.WRITES, _get_skill_library, name="configure"),
    ToolDefinition(sharing.sync, ToolEffect.WRITES, _get_skill_library, name="sync"),
    ToolDefinition(sharing.pull, ToolEffect.WRITES, _get_skill_library, name="pull"),
    ToolDefinition(linking.link, ToolEffect.WRITES, _get_skill_library, name="link"),
    ToolDefinition(linking.unlink, ToolEffect.DESTROYS, _get_skill_library, name="unlink"),
    ToolDefinition(running.run, ToolEffect.WRITES, _get_skill_library, name="run"),
    ToolDefinition(running.mark, ToolEffect.WRITES, _get_skill_library, name="mark"),
    ToolDefinition(running.runs, ToolEffect.READS, _get_skill_library, name="runs"),
    ToolDefinition(running.stats, ToolEffect.READS, _get_skill_library, name="stats"),
)
