"""Parses what all dialects share: sections, checkboxes with their details, directives and the rubric."""

from collections import defaultdict
from collections.abc import Iterator
from enum import Enum, auto

from loomwork.orchestrator.goals.parser import task_settings
from loomwork.orchestrator.goals.parser.blocks import (
    MarkdownBlock,
    MarkdownBlockKind,
    MarkdownListItem,
    find_enclosing_item,
    join_raw_text,
)
from loomwork.orchestrator.goals.parser.front_matter import METRIC_KEYS
from loomwork.orchestrator.goals.parser.labels import GoalLabel, get_raw_key, is_explicit_label, parse_label
from loomwork.orchestrator.goals.parser.metric import TARGET_KEY, is_prose_target
from loomwork.orchestrator.goals.parser.plan import Checkbox, PlanDocument, PlanSection
from loomwork.orchestrator.goals.parser.rubric import is_rubric_heading, parse_rubric
from loomwork.orchestrator.goals.parser.source import GoalSource
from loomwork.orchestrator.goals.parser.yaml_fence import FENCE_LANGUAGE, apply_yaml_fence

REASON_IN_RUBRIC = "part of the rubric"
REASON_EMPTY = "an empty checkbox"
_DIRECTIVE_KEYS = frozenset({"verify", "reviewer", "setup", "known-failing"}) | METRIC_KEYS


class LabelPolicy(Enum):
    """Which `key: value` lines are labels. Plans written for other tools contain prose in that form."""

    ANY = auto()
    EXPLICIT = auto()
    EXPLICIT_UNDER_HEADINGS = auto()  # a heading is a task, so `verify:` below it is not a directive


def parse_checklist(
    source: GoalSource, blocks: list[MarkdownBlock], label_policy: LabelPolicy
) -> PlanDocument:
    plan = _ChecklistParser(source, blocks, label_policy, _DIRECTIVE_KEYS).parse_plan()
    # `Target:` is prose unless the goal has a metric, which may be declared below it.
    if source.has_front_matter_metric or any(label.key in METRIC_KEYS for label in plan.directives):
        return _ChecklistParser(source, blocks, label_policy, _DIRECTIVE_KEYS | {TARGET_KEY}).parse_plan()
    return plan


def extract_brief(plan: PlanDocument) -> str:
    sections = (section for section in plan.sections if section not in plan.sections_excluded_from_brief)
    blocks = [block for section in sections for block in (section.heading, *section.prose) if block]
    return join_raw_text(_drop_empty_sections(blocks))


class _ChecklistParser:
    def __init__(
        self,
        source: GoalSource,
        blocks: list[MarkdownBlock],
        label_policy: LabelPolicy,
        directive_keys: frozenset[str],
    ) -> None:
        self.directive_keys = directive_keys
        self.source = source
        self.blocks = blocks
        self.label_policy = label_policy
        self.section = PlanSection(None)
        self.plan = PlanDocument(source, sections=[self.section])
        self.checkboxes_by_item: dict[MarkdownListItem, Checkbox] = {}
        self.details_by_checkbox: dict[Checkbox, list[MarkdownBlock]] = defaultdict(list)
        self.setting_items: set[MarkdownListItem] = set()
        # The last line of the latest paragraph under each checkbox; the key None is the top level.
        self.captions_by_checkbox: dict[Checkbox | None, str] = {}
        self.rubric_level = 0  # the heading level of the current rubric section, or 0 outside a rubric
        self.rubric_blocks: list[MarkdownBlock] = []
        self.title_block: MarkdownBlock | None = None

    def parse_plan(self) -> PlanDocument:
        headings = [
            block for block in self.blocks if block.kind is MarkdownBlockKind.HEADING and not block.item
        ]
        if headings and headings[0].level == 1 and not is_rubric_heading(headings[0].text):
            self.plan.title = headings[0].text
            if sum(heading.level == 1 for heading in headings) == 1:  # otherwise it also starts a section
                self.title_block = headings[0]
        index = 0
        while index < len(self.blocks):
            index += self._consume_block(index)
        self._finalize_checkboxes()
        self.plan.rubric = parse_rubric(self.source, self.rubric_blocks)
        self.plan.ignore_reasons_by_line |= {
            block.line: REASON_IN_RUBRIC for block in self.rubric_blocks if block.checkbox_item
        }
        return self.plan

    def _consume_block(self, index: int) -> int:
        """Process the block at `index`, and return the number of blocks consumed."""
        block = self.blocks[index]
        item = block.item
        if block.is_item_start and item and item.mark_offset is not None and not self.rubric_level:
            self._start_checkbox(block, item, item.mark_offset)
        elif ":" in block.text_with_comments and (label := self._consume_label(index)):
            self.plan.has_labels = True
            return label.block_count
        elif block.kind is MarkdownBlockKind.HEADING and not item:
            self._start_section(block)
        elif self.rubric_level:
            self.rubric_blocks.append(block)
        else:
            checkbox = self._find_checkbox(item)
            self.section.blocks.append(block)
            (self.details_by_checkbox[checkbox] if checkbox else self.section.prose).append(block)
            if block.kind is MarkdownBlockKind.TEXT and not block.is_item_start:
                self.captions_by_checkbox[self._find_checkbox(find_enclosing_item(item, block.column))] = (
                    block.text
                )
        return 1

    def _find_checkbox(self, item: MarkdownListItem | None) -> Checkbox | None:
        while item and item not in self.checkboxes_by_item:
            item = item.parent
        return self.checkboxes_by_item[item] if item else None

    def _start_section(self, heading: MarkdownBlock) -> None:
        if heading.level <= self.rubric_level:
            self.rubric_level = 0
        if not self.rubric_level and is_rubric_heading(heading.text):
            self.rubric_level = heading.level
        if not self.rubric_level and heading is not self.title_block:
            ancestors = (
                section
                for section in self.section.path
                if section.heading and section.heading.level < heading.level
            )
            self.section = PlanSection(heading, tuple(ancestors))
            self.plan.sections.append(self.section)
            self.captions_by_checkbox.clear()

    def _start_checkbox(self, block: MarkdownBlock, item: MarkdownListItem, mark_offset: int) -> None:
        parent = self._find_checkbox(item)
        checkbox = Checkbox(
            item.title, block.line, mark_offset, item.mark, self.section, parent, item.is_starred
        )
        bullet_titles: list[str] = []
        ancestor = item.parent
        while ancestor and ancestor not in self.checkboxes_by_item:
            bullet_titles.insert(0, ancestor.title)
            ancestor = ancestor.parent
        checkbox.caption = bullet_titles[-1] if bullet_titles else self.captions_by_checkbox.get(parent, "")
        if bullet_titles and item.parent and item.parent.number is not None:
            checkbox.caption = f"{item.parent.number}. {checkbox.caption}"
        checkbox.list_number = item.number
        # Only the titles below the parent checkbox; `_finalize_checkboxes` prepends the rest.
        checkbox.ancestor_titles = (
            *(() if parent else (section.title for section in self.section.path if section.heading)),
            *bullet_titles,
        )
        self.checkboxes_by_item[item] = checkbox
        self.section.blocks.append(block)

    def _consume_label(self, index: int) -> GoalLabel | None:
        block = self.blocks[index]
        # Markdown attaches a line directly below a list to the last item; a label follows its indentation.
        item = find_enclosing_item(block.item, block.column)
        if not self._find_checkbox(item) and (label := self._consume_directive(index)):
            return label
        if not self._find_checkbox(item):
            item = block.item
        checkbox = self._find_checkbox(item)
        # In a more deeply nested list, such as a record's fields, `id:` is plain text.
        if not (
            checkbox
            and item
            and (
                item in self.checkboxes_by_item
                or item.parent in self.checkboxes_by_item
                or item.parent in self.setting_items
            )
            and (self.label_policy is LabelPolicy.ANY or is_explicit_label(block))
        ):
            return None
        if label := parse_label(self.source, self.blocks, index, task_settings.TASK_SETTING_KEYS):
            self.setting_items.add(item)
            checkbox.settings.apply_label(self.source, label)
        return label

    def _can_be_directive(self, key: str) -> bool:
        is_in_preamble = not (self.checkboxes_by_item or self.section.heading)
        if self.label_policy is LabelPolicy.ANY or is_in_preamble or key.isupper():
            return True
        return key.islower() and (
            self.label_policy is LabelPolicy.EXPLICIT or key not in task_settings.TASK_SETTING_KEYS
        )

    def _consume_directive(self, index: int) -> GoalLabel | None:
        if not self._can_be_directive(get_raw_key(self.blocks[index])):
            return None
        if label := parse_label(self.source, self.blocks, index, self.directive_keys):
            if is_prose_target(self.blocks[index], label):
                return None
            self.plan.directives.append(label)
            for next_index in range(index + label.block_count, len(self.blocks)):
                next_block = self.blocks[next_index]
                if (
                    not next_block.is_continuation
                    or next_block.item is None
                    or find_enclosing_item(next_block.item, next_block.column)
                ):
                    break
                next_block.item = None
        return label

    def _finalize_checkboxes(self) -> None:
        parents = {checkbox.parent for checkbox in self.checkboxes_by_item.values()}
        child_contexts: dict[Checkbox, tuple[str, ...]] = {}
        for item, checkbox in self.checkboxes_by_item.items():
            if details := self.details_by_checkbox.get(checkbox):
                self._attach_details(checkbox, item, details)
            if not checkbox.title:
                if not (details or checkbox in parents or checkbox.settings.id or checkbox.settings.verify):
                    # Editors often leave an empty checkbox at the end of a list.
                    self.plan.ignore_reasons_by_line[checkbox.line] = REASON_EMPTY
                    continue
                self.source.add_error(
                    checkbox.line, "this checkbox has no title", "Describe the task after the checkbox."
                )
            checkbox.context = checkbox.ancestor_titles
            if parent := checkbox.parent:
                parent.children.append(checkbox)
                checkbox.context = (*child_contexts[parent], *checkbox.ancestor_titles)
                checkbox.ancestor_titles = (*parent.ancestor_titles, parent.title, *checkbox.ancestor_titles)
            if checkbox in parents:
                child_contexts[checkbox] = (*checkbox.context, checkbox.text)
            self.plan.checkboxes.append(checkbox)
            checkbox.section.checkboxes.append(checkbox)

    def _attach_details(
        self, checkbox: Checkbox, item: MarkdownListItem, details: list[MarkdownBlock]
    ) -> None:
        if not checkbox.title and details[0].is_continuation:
            checkbox.title = details.pop(0).text
        checkbox.details = _dedent_details(
            join_raw_text(block for block in details if block.language != FENCE_LANGUAGE), item.column
        )
        for block in details:
            if block.language == FENCE_LANGUAGE:
                apply_yaml_fence(self.source, block, checkbox)


def _drop_empty_sections(prose: list[MarkdownBlock]) -> Iterator[MarkdownBlock]:
    """Yield `prose` without the headings and horizontal rules that have only tasks under them."""
    pending_blocks: list[MarkdownBlock] = []
    for block in prose:
        if block.kind is MarkdownBlockKind.HEADING:
            pending_blocks = [
                *(ancestor for ancestor in pending_blocks if 0 < ancestor.level < block.level),
                block,
            ]
        elif block.kind is MarkdownBlockKind.RULE:
            pending_blocks.append(block)
        else:
            yield from pending_blocks
            yield block
            pending_blocks = []


def _dedent_details(text: str, checkbox_column: int) -> str:
    """Dedent `text`. Unlike textwrap.dedent, handle block quotes, tabs and unindented continuation lines."""
    rows = []
    for line in text.split("\n"):
        if not line[:checkbox_column].strip(" \t>"):
            line = line[:checkbox_column].replace(">", " ") + line[checkbox_column:]
        body = line.lstrip(" \t")
        rows.append((line[: len(line) - len(body)], body))
    widths = (len(indent.expandtabs(4)) for indent, body in rows if body)
    margin = min((width for width in widths if width > checkbox_column), default=checkbox_column)
    return "\n".join(_reduce_indent(indent, margin) + body if body else "" for indent, body in rows)


def _reduce_indent(indent: str, columns: int) -> str:
    for index in range(min(columns, len(indent)) + 1):
        if (width := len(indent[:index].expandtabs(4))) >= columns:
            return " " * (width - columns) + indent[index:]
    return ""
