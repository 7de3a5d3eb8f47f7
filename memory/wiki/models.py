"""Result types of the wiki operations."""

from dataclasses import dataclass, field
from enum import StrEnum

from loomwork.workers.base.serialization import alias


class WikiPageKind(StrEnum):
    NOTE = "note"  # describes the current state
    RECORD = "record"  # describes a past event; exempt from the orphan and contradiction checks
    STUB = "stub"  # a link target that has no content yet


@dataclass(frozen=True)
class WikiIngestResult:
    name: str
    path: str
    is_new_page: bool = field(metadata=alias("created"))
    has_merged_manual_edits: bool = field(metadata=alias("kept_hand_edits"))
    new_stub_names: tuple[str, ...] = field(metadata=alias("new_stubs"))


@dataclass(frozen=True)
class WikiPageSummary:
    name: str
    title: str
    kind: WikiPageKind
    summary: str


@dataclass(frozen=True)
class WikiPageList:
    pages: tuple[WikiPageSummary, ...]
    total: int


@dataclass(frozen=True)
class WikiSearchHit:
    name: str
    title: str
    kind: WikiPageKind
    excerpt: str


@dataclass(frozen=True)
class WikiSearchResult:
    pages: tuple[WikiSearchHit, ...]
    total: int


@dataclass(frozen=True)
class WikiPage:
    name: str
    title: str
    kind: WikiPageKind
    path: str
    text: str
    total_line_count: int = field(metadata=alias("total_lines"))
    links: tuple[str, ...]
    backlinks: tuple[str, ...] = field(metadata=alias("linked_from"))

    def __str__(self) -> str:
        line_count = self.text.count("\n") + 1
        lines = [self.text, "", f"File: {self.path}"]
        if line_count < self.total_line_count:
            lines.append(
                f"Showing {line_count} of {self.total_line_count} lines. Use --offset and --limit for more."
            )
        if self.backlinks:
            lines.append(f"Linked from: {', '.join(self.backlinks)}")
        return "\n".join(lines)


@dataclass(frozen=True)
class WikiContradiction:
    page: str
    sentence: str = field(metadata=alias("says"))
    other_page: str
    other_sentence: str = field(metadata=alias("other_says"))
    reason: str


@dataclass(frozen=True)
class BrokenWikiLink:
    page: str
    target: str
    reason: str


@dataclass(frozen=True)
class WikiLintReport:
    contradictions: tuple[WikiContradiction, ...] = field(metadata=alias("disagreements"))
    broken_links: tuple[BrokenWikiLink, ...] = field(metadata=alias("dead_links"))
    orphaned_pages: tuple[str, ...] = field(metadata=alias("orphans"))
    unindexed_pages: tuple[str, ...] = field(metadata=alias("unindexed"))
    unreadable_pages: tuple[str, ...] = field(metadata=alias("unreadable"))
    finding_count: int = field(metadata=alias("total"))


@dataclass(frozen=True)
class WikiLogEntry:
    date: str
    event: str
    title: str
    body: str


@dataclass(frozen=True)
class WikiLogEntryList:
    entries: tuple[WikiLogEntry, ...]
    total: int
