"""Parameters that several operations share."""

from typing import Annotated

SkillName = Annotated[str, "The skill's name"]
NewSkillName = Annotated[str, "Lowercase letters, digits and hyphens"]
SkillDescription = Annotated[str, "What the skill does, and when to use it"]
SkillSpec = Annotated[str, "NAME, or NAME@X.Y.Z"]
SkillNameOrPath = Annotated[str, "A skill's directory or name"]
ParentDirectory = Annotated[str | None, "Parent directory for the skill; by default the library's drafts"]
TimeoutSeconds = Annotated[int, "Timeout for each command, in seconds"]
PushFlag = Annotated[bool, "Push the run record to the team's registry, if one is configured"]
ForceFlag = Annotated[bool, "Also replace your own changes, after backing them up in the library"]
