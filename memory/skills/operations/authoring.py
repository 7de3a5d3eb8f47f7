"""Operations that create and validate skills, and add rules to them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Annotated, Literal

from loomwork.memory.skills import drafts
from loomwork.memory.skills.catalog import SkillCatalog, SkillCatalogEntry, SkillKind, query_skill_catalog
from loomwork.memory.skills.format import front_matter, locations
from loomwork.memory.skills.format.contents import read_skill_directory
from loomwork.memory.skills.format.names import validate_new_name
from loomwork.memory.skills.format.sections import RULE_HEADINGS, RULES_SECTION_TITLE, append_list_items
from loomwork.memory.skills.format.style import SkillStyle, infer_style
from loomwork.memory.skills.format.validation import SkillIssue, SkillIssueSeverity, validate_skill_directory
from loomwork.memory.skills.library import Library
from loomwork.memory.skills.lookup import resolve_editable_directory, resolve_entry, resolve_skill_directory
from loomwork.memory.skills.operations.parameters import (
    NewSkillName,
    ParentDirectory,
    SkillDescription,
    SkillNameOrPath,
)
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.serialization import alias

_MAX_STYLE_SAMPLES = 20
_MAX_EXAMPLES = 3


@dataclass(frozen=True)
class SkillWriteResult:
    path: str
    next_step: str

    def __str__(self) -> str:
        return f"Wrote {self.path}\n{self.next_step}"


@dataclass(frozen=True)
class SkillComposeResult:
    path: str | None
    style: SkillStyle
    example_paths: tuple[str, ...] = field(metadata=alias("read_these"))
    outline: str
    next_step: str


@dataclass(frozen=True)
class SkillValidationResult:
    directory: str = field(metadata=alias("folder"))
    is_valid: bool = field(metadata=alias("valid"))
    issues: tuple[SkillIssue, ...]

    @property
    def exit_code(self) -> int:
        return 0 if self.is_valid else 1

    def __str__(self) -> str:
        return "\n".join(
            [*map(str, self.issues), f"{self.directory} is {'valid' if self.is_valid else 'not valid'}."]
        )


def create(
    library: Library,
    name: NewSkillName,
    description: SkillDescription = drafts.PLACEHOLDER_DESCRIPTION,
    *,
    step: Annotated[Sequence[str], "A step, in natural language"] = (),
    into: ParentDirectory = None,
) -> SkillWriteResult:
    """Create a draft skill with SKILL.md, examples/ and tests/."""
    name = validate_new_name(name)
    body = append_list_items(
        f"{drafts.format_title(name)}\n\n## Steps\n\n{drafts.RULES_SECTION_TEMPLATE}",
        ["Steps"],
        step,
        is_numbered=True,
    )
    directory = drafts.create_draft(
        library, {"name": name, "description": drafts.validate_description(description)}, body, into
    )
    return SkillWriteResult(
        str(directory), f"Edit the skill's SKILL.md, or run `loomwork skill interview {name}`."
    )


def compose(
    library: Library,
    name: NewSkillName,
    description: SkillDescription,
    body: Annotated[str, "The Markdown body; omit it to get the style and an outline first"] = "",
    *,
    kind: Annotated[SkillKind, "Whether to create a skill or a subagent"] = SkillKind.SKILL,
    into: Annotated[str | None, "Parent directory; by default the drafts, or .claude/agents"] = None,
) -> SkillComposeResult:
    """Write a skill or a subagent in the style of the user's existing ones."""
    name = validate_new_name(name)
    description = drafts.validate_description(description)
    kind = SkillKind(kind)

    if front_matter.parse_fields_leniently(front_matter.split_front_matter(body)[0]):
        raise InvalidRequestError(
            "The body starts with front matter, which `compose` writes itself.",
            next_step="Pass only the Markdown, and add other fields to the file afterwards.",
        )

    def select_style_samples(catalog: SkillCatalog) -> list[SkillCatalogEntry]:
        if catalog.find_entry(name, kind):
            raise InvalidRequestError(
                f"A {kind} named {name} already exists.",
                next_step=f"Edit the existing {kind}, or choose another name.",
            )
        related = list(islice(catalog.search_entries(f"{name} {description}", kind), _MAX_STYLE_SAMPLES))
        same_kind_entries = (entry for entry in catalog.list_entries() if entry.kind == kind)
        return list(dict.fromkeys([*related, *same_kind_entries]))[:_MAX_STYLE_SAMPLES]

    samples = [resolve_entry(library, entry) for entry in query_skill_catalog(library, select_style_samples)]
    style = infer_style([sample.skill for sample in samples])
    example_paths = tuple(str(sample.path) for sample in samples[:_MAX_EXAMPLES])
    if not body.strip():
        parts = [drafts.format_title(name)] * style.has_title
        parts += [
            f"## {heading}" for heading in style.headings or ["Steps"] if heading != RULES_SECTION_TITLE
        ]
        outline = "\n\n".join([*parts, *[drafts.RULES_SECTION_TEMPLATE] * (kind is SkillKind.SKILL)])
        return SkillComposeResult(
            None,
            style,
            example_paths,
            outline,
            "Complete the outline, and pass the result to `compose` as body.",
        )
    fields = {"name": name, "description": description, **style.fields}
    if kind is SkillKind.SKILL:
        for heading in RULE_HEADINGS.values():
            body = append_list_items(body, [RULES_SECTION_TITLE, heading], [])
        path = drafts.create_draft(library, fields, body, into)
        return SkillComposeResult(
            str(path), style, example_paths, "", f"Publish the skill with `loomwork skill publish {name}`."
        )
    path = (
        library.resolve_path(into) if into else locations.get_subagent_directory(library.project_root)
    ) / f"{name}.md"
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("xb") as file:
            file.write(front_matter.format_document(fields, body).encode(errors="replace"))
    except FileExistsError:
        raise InvalidRequestError(
            f"{path} already exists.", next_step="Edit the existing subagent, or choose another name."
        ) from None
    return SkillComposeResult(str(path), style, example_paths, "", "Restart your agent to load the subagent.")


def validate(library: Library, skill: SkillNameOrPath = ".") -> SkillValidationResult:
    """List a skill's violations of the Agent Skills specification."""
    directory = resolve_skill_directory(library, skill)
    issues = validate_skill_directory(directory)
    is_valid = all(issue.severity is SkillIssueSeverity.WARNING for issue in issues)
    try:
        if is_valid:
            read_skill_directory(directory)
    except InvalidRequestError as error:
        issues.append(
            SkillIssue(".", f"The skill cannot be published. {error.problem}", SkillIssueSeverity.WARNING)
        )
    return SkillValidationResult(str(directory), is_valid, tuple(issues))


def rule(
    library: Library,
    skill: SkillNameOrPath,
    text: Annotated[str, "The rule, such as a failure note suggested by `stats`"],
    *,
    under: Annotated[Literal["always", "except-when", "edge-cases"], "Intuition subsection"] = "edge-cases",
) -> SkillWriteResult:
    """Add a rule to a skill's directory, for its next version."""
    if not text.strip():
        raise InvalidRequestError("The rule is empty.", next_step="State what to do and when, in a sentence.")
    directory = resolve_editable_directory(library, skill)
    with library.acquire_lock():
        drafts.add_section_items(directory, [RULES_SECTION_TITLE, RULE_HEADINGS[under]], [text])
    return SkillWriteResult(str(directory), "Publish the skill to make the rule part of a version.")
