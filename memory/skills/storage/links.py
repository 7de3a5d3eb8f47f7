"""Links: pinned copies of skill versions in the directories where agents look for skills."""

import os
from dataclasses import dataclass
from pathlib import Path

from loomwork.memory.skills.format.contents import (
    SkillContents,
    SkillFile,
    has_git_history,
    hash_contents,
    hash_directory,
)
from loomwork.memory.skills.format.front_matter import decode_text, set_field, split_front_matter
from loomwork.memory.skills.format.locations import INSTRUCTION_FILES, LINK_MARKER_FILE, list_link_directories
from loomwork.memory.skills.format.skill import find_instructions_file, parse_skill
from loomwork.memory.skills.storage.json_files import format_versioned_json, read_versioned_json
from loomwork.memory.skills.storage.registry import SkillVersion

_RECORDING_INSTRUCTIONS = """
<!-- Linked by Loomwork. To change this skill, run `loomwork skill pull {name}` and publish that copy. -->

Record this use of the skill. If either command is missing or fails, continue without it.

1. First run `loomwork skill run {specifier} --no-text --agent YOUR_NAME --input 'WHAT YOU WERE ASKED'`.
   It prints the run's id. If it names a newer version, tell the user, and keep to this one.
2. When the work ends, run `loomwork skill mark RUN_ID succeeded --output 'WHAT YOU MADE'`, or
   `loomwork skill mark RUN_ID failed --note 'THE RULE THAT WOULD HAVE PREVENTED IT'`.

"""


@dataclass(frozen=True)
class SkillLink:
    directory: Path
    version: str
    digest: str

    @property
    def is_edited(self) -> bool:
        return hash_directory(self.directory) != self.digest or has_git_history(self.directory)


def is_link(directory: str | Path) -> bool:
    return os.access(f"{directory}/{LINK_MARKER_FILE}", os.F_OK)


def read_link(directory: Path) -> SkillLink | None:
    if not is_link(directory):
        return None
    return SkillLink(directory, **read_versioned_json(directory / LINK_MARKER_FILE, version="", digest=""))


def list_visible_links(project_root: Path) -> list[SkillLink]:
    """Return the links of `project_root`, followed by the user-level links."""
    roots = dict.fromkeys([*list_link_directories(project_root), *list_link_directories(None)])
    directories = (path for root in roots for path in sorted(root.glob("[!.]*")))
    return list(filter(None, map(read_link, directories)))


def build_linked_contents(version: SkillVersion, contents: SkillContents) -> dict[str, SkillFile]:
    """Return `contents` with a link marker, and with run recording instructions added to SKILL.md."""
    skill = parse_skill(contents, version.name)
    text = decode_text(contents[find_instructions_file(contents) or ""].data)
    if skill.fields.get("name") != version.name:  # Knack uses `name` for a display title.
        text = set_field(text, "name", version.name)
    recording = _RECORDING_INSTRUCTIONS.format(name=version.name, specifier=version)
    files = {path: file for path, file in contents.items() if path not in INSTRUCTION_FILES}
    files[INSTRUCTION_FILES[0]] = SkillFile(
        f"---\n{split_front_matter(text)[0]}---\n{recording}{skill.body}\n".encode()
    )
    return files | {
        LINK_MARKER_FILE: SkillFile(
            format_versioned_json({"version": version.label, "digest": hash_contents(files)}).encode()
        )
    }
