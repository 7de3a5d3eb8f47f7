"""Create draft skill directories, and edit a skill's SKILL.md."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from loomwork.memory.files.documents import TextDocument
from loomwork.memory.skills.catalog import SkillOrigin, query_skill_catalog
from loomwork.memory.skills.format import front_matter
from loomwork.memory.skills.format.contents import SkillContents, SkillFile, write_skill_directory
from loomwork.memory.skills.format.sections import RULE_HEADINGS, RULES_SECTION_TITLE, append_list_items
from loomwork.memory.skills.format.skill import find_instructions_file, read_definition_files
from loomwork.memory.skills.format.validation import MAX_DESCRIPTION_LENGTH
from loomwork.memory.skills.library import Library
from loomwork.memory.text.formatting import sanitize_text
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.text import compute_short_hash, slugify

PLACEHOLDER_DESCRIPTION = "Say here what the skill does and when to use it."
RULES_SECTION_TEMPLATE = "\n\n".join(
    [f"## {RULES_SECTION_TITLE}", *(f"### {heading}" for heading in RULE_HEADINGS.values())]
)

_SCAFFOLD_FILES = {
    "examples/README.md": SkillFile(b"Real inputs, and the outputs that were right for them.\n"),
    "tests/described.sh": SkillFile(
        f"""# Each .sh file, executable or test_*.py here runs in a copy of the skill.
# All must pass to publish it.
if grep -q '^description: {PLACEHOLDER_DESCRIPTION}' SKILL.md; then
    echo 'Write the description in SKILL.md: agents choose a skill by it.'
    exit 1
fi
""".encode()
    ),
}


def validate_description(text: str) -> str:
    # The reference validator treats three hyphens as the end of the front matter.
    description = " ".join(sanitize_text(text).split()).replace("---", "\N{EM DASH}")
    if not 0 < len(description) <= MAX_DESCRIPTION_LENGTH:
        raise InvalidRequestError(
            f"description must have 1 to {MAX_DESCRIPTION_LENGTH:,} characters, got {len(description):,}.",
            next_step="Describe what the skill does and when to use it.",
        )
    return description


def format_title(name: str) -> str:
    return f"# {name.replace('-', ' ').capitalize()}"


def create_draft(
    library: Library,
    fields: Mapping[str, Any],
    body: str,
    parent_directory: str | None,
    extra_files: SkillContents | None = None,
) -> Path:
    name = fields["name"]
    directory: Path = (
        library.resolve_path(parent_directory) if parent_directory else library.drafts_directory
    ) / name
    if (
        not parent_directory
        and (existing_entry := query_skill_catalog(library, lambda catalog: catalog.find_entry(name)))
        and existing_entry.origin is SkillOrigin.DISCOVERED
    ):
        raise InvalidRequestError(
            f"A skill named {name} already exists in {existing_entry.paths[0]}.",
            next_step="Edit the existing skill, or choose another name.",
        )
    with library.acquire_lock():
        if os.path.lexists(directory):
            raise InvalidRequestError(
                f"{directory} already exists.", next_step="Edit the existing skill, or choose another name."
            )
        if library.registry.list_published_versions(name):
            raise InvalidRequestError(
                f"{name} is already published.",
                next_step=f"Run `loomwork skill pull {name}` to edit that skill, or choose another name.",
            )
        library.registry.ensure_repository()
        author = library.registry.author.partition(" <")[0]
        text = front_matter.format_document({**fields, "metadata": {"author": author}}, body)
        write_skill_directory(
            directory,
            {"SKILL.md": SkillFile(text.encode(errors="replace")), **_SCAFFOLD_FILES, **(extra_files or {})},
        )
        library.register_directory(directory)
        get_interview_path(library, directory).unlink(missing_ok=True)
    return directory


def get_interview_path(library: Library, directory: Path) -> Path:
    return (
        library.library_directory
        / "interviews"
        / f"{slugify(directory.name)}-{compute_short_hash(str(directory.resolve()))}.json"
    )


def edit_instructions(directory: Path, transform: Callable[[str], str]) -> None:
    """Apply `transform` to the text of SKILL.md in `directory`. The caller must hold the library lock."""
    if not (instructions := find_instructions_file(read_definition_files(directory))):
        raise InvalidRequestError(f"{directory} has no SKILL.md.", next_step="Pass a skill directory.")
    document = TextDocument.from_path(directory / instructions)
    document.save_text(transform(document.text))


def add_section_items(
    directory: Path, headings: Sequence[str], items: Sequence[str], *, is_numbered: bool = False
) -> None:
    def append_items(text: str) -> str:
        body = front_matter.split_front_matter(text)[1]
        new_body = append_list_items(body, headings, list(map(sanitize_text, items)), is_numbered=is_numbered)
        return text.removesuffix(body) + new_body

    edit_instructions(directory, append_items)
