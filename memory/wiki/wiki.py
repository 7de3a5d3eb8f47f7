"""The wiki operations, one per public method. The Markdown parser is imported only where it is needed."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from loomwork.memory.database.cache import lock_directory
from loomwork.memory.files.documents import TextDocument
from loomwork.memory.limits import Limit, validate_limit
from loomwork.memory.text.formatting import sanitize_text, truncate_text
from loomwork.memory.wiki import log
from loomwork.memory.wiki.models import (
    WikiIngestResult,
    WikiLintReport,
    WikiLogEntry,
    WikiLogEntryList,
    WikiPage,
    WikiPageKind,
    WikiPageList,
    WikiSearchResult,
)
from loomwork.memory.wiki.names import PAGE_SUFFIX, WikiPageNames, normalize_page_name
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.base.serialization import alias

if TYPE_CHECKING:
    from loomwork.memory.wiki.catalog import WikiCatalog, WikiCatalogCache

Offset = Annotated[int, "Number of items to skip"]

_MAX_PAGE_LENGTH = 2_000_000
_MAX_TITLE_LENGTH = 200
_MAX_LINKS_SHOWN = 100


class Wiki:
    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def ingest_page(
        self,
        title: Annotated[str, "The page's title; the same title updates the same page"],
        body: Annotated[str, "The full page in Markdown; link to other pages as [[Title]]"],
        *,
        name: Annotated[str | None, "The page's name; by default, derived from the title"] = None,
        is_record: Annotated[bool, "The page describes a past event, such as a run", alias("record")] = False,
        overwrite: Annotated[bool, "Also replace manual edits"] = False,
    ) -> WikiIngestResult:
        """Save a wiki page, and update the index and the log.

        Manually edited lines are preserved. A [[link]] to a missing page creates a stub.
        """
        from loomwork.memory.wiki.ingestion import WikiPageWriter, format_page

        if len(body) > _MAX_PAGE_LENGTH:
            raise InvalidRequestError(
                f"The page has {len(body):,} characters, and the limit is {_MAX_PAGE_LENGTH:,}.",
                next_step="Split the text into several pages that link to each other.",
            )
        title, body = " ".join(self._sanitize_text(title).split()), self._sanitize_text(body)
        name = title if name is None else self._sanitize_text(name)
        if not title:
            raise InvalidRequestError("The page's title is empty.", next_step="Pass a non-empty title.")
        if not normalize_page_name(name):
            raise InvalidRequestError(
                f"The page name {truncate_text(name, 80)!r} contains no letter or digit.",
                next_step="Pass a name that contains a letter or a digit. The default name is the title.",
            )
        if not body.strip():
            raise InvalidRequestError("The page's body is empty.", next_step="Pass the body in Markdown.")
        text = format_page(truncate_text(title, _MAX_TITLE_LENGTH), body, is_record=is_record)
        with lock_directory(self._directory):
            result = WikiPageWriter(self._directory).save_page(name, text, overwrite=overwrite)
            log.append_entry(self._directory / "log.md", log.create_entry("ingest", title, ""))
        return result

    def query(
        self, question: Annotated[str, "A question or keywords"], *, limit: Limit = 8
    ) -> WikiSearchResult:
        """Search the wiki pages, best match first."""
        validate_limit(limit)
        if not (question := self._sanitize_text(question).strip()):
            raise InvalidRequestError(
                "The question is empty.", next_step="Pass a question or keywords, or list the pages instead."
            )
        hits, total = self._query_catalog(lambda catalog: catalog.search_pages(question, limit))
        return WikiSearchResult(tuple(hits), total)

    def read_page(
        self,
        name: Annotated[str, "The page's name or title"],
        *,
        limit: Annotated[int, "Maximum number of lines"] = 400,
        offset: Offset = 0,
    ) -> WikiPage:
        """Read a wiki page, with its links and the pages that link to it."""
        _validate_pagination(limit, offset)
        pages, links_by_page = self._query_catalog(
            lambda catalog: (catalog.list_summaries(), catalog.get_links_by_page())
        )
        names = WikiPageNames(page.name for page in pages)
        resolved_name, key = names.resolve_name(name), normalize_page_name(name)
        name_matches = (page for page in pages if page.name == resolved_name)
        title_matches = (page for page in pages if key and normalize_page_name(page.title) == key)
        if not (page := next(name_matches, None) or next(title_matches, None)):
            raise InvalidRequestError(
                f"The wiki has no page {truncate_text(self._sanitize_text(name), 80)!r}.",
                next_step="Query or list the wiki to find the page's name.",
            )
        path = self._directory / "pages" / f"{page.name}{PAGE_SUFFIX}"
        lines = self._sanitize_text(TextDocument.from_path(path).text).split("\n")
        targets = dict.fromkeys(
            link.resolve_page(names) or link.target for link in links_by_page.get(page.name, ())
        )
        sources = [
            linking_page_name
            for linking_page_name in links_by_page
            if any(link.resolve_page(names) == page.name for link in links_by_page[linking_page_name])
        ]
        return WikiPage(
            page.name,
            page.title,
            page.kind,
            str(path),
            text="\n".join(lines[offset : offset + limit]),
            total_line_count=len(lines),
            links=tuple(targets)[:_MAX_LINKS_SHOWN],
            backlinks=tuple(sources[:_MAX_LINKS_SHOWN]),
        )

    def list_pages(
        self,
        *,
        kind: Annotated[WikiPageKind | None, "Only pages of this kind"] = None,
        limit: Limit = 50,
        offset: Offset = 0,
    ) -> WikiPageList:
        """List the wiki's pages with their summaries, notes first."""
        _validate_pagination(limit, offset)
        pages = [
            page
            for page in self._query_catalog(lambda catalog: catalog.list_summaries())
            if kind in (None, page.kind)
        ]
        pages.sort(key=lambda page: page.kind != WikiPageKind.NOTE)
        return WikiPageList(tuple(pages[offset : offset + limit]), len(pages))

    def lint_pages(
        self, *, limit: Annotated[int, "Maximum number of findings of each kind"] = 20
    ) -> WikiLintReport:
        """Report contradictions, broken links, orphaned pages and pages missing from the index."""
        from loomwork.memory.wiki.linter import lint_wiki

        validate_limit(limit)
        index_text = self._sanitize_text(TextDocument.from_path(self._directory / "index.md").text)
        return self._query_catalog(lambda catalog: lint_wiki(catalog, index_text, limit))

    def append_log_entry(
        self,
        event: Annotated[str, "The event name, such as decision"],
        title: Annotated[str, "A one-line summary"],
        *,
        body: Annotated[str, "Details"] = "",
    ) -> WikiLogEntry:
        """Append an entry to the wiki's log."""
        event, title, body = map(self._sanitize_text, (event, title, body))
        with lock_directory(self._directory):
            entry = log.create_entry(event, title, body)  # under the lock, so that the log is in date order
            log.append_entry(self._directory / "log.md", entry)
        return entry

    def list_log_entries(
        self, *, event: Annotated[str | None, "Only entries of this event"] = None, limit: Limit = 10
    ) -> WikiLogEntryList:
        """Show the latest entries in the wiki's log, newest first."""
        validate_limit(limit)
        with lock_directory(self._directory):
            entries, total = log.read_recent_entries(self._directory / "log.md", event, limit)
        sanitize = self._sanitize_text
        sanitized_entries = (
            replace(
                entry, event=sanitize(entry.event), title=sanitize(entry.title), body=sanitize(entry.body)
            )
            for entry in entries
        )
        return WikiLogEntryList(tuple(sanitized_entries), total)

    def _query_catalog[T](self, query: Callable[[WikiCatalog], T]) -> T:
        return self._catalog_cache.run_query(query)

    @cached_property
    def _catalog_cache(self) -> WikiCatalogCache:
        from loomwork.memory.wiki.catalog import WikiCatalogCache

        return WikiCatalogCache(self._directory, self._sanitize_text)

    def _sanitize_text(self, text: str) -> str:
        return self._redactor.redact_prose(sanitize_text(text))

    @cached_property
    def _redactor(self) -> SecretRedactor:
        return SecretRedactor(os.environ)


def _validate_pagination(limit: int, offset: int) -> None:
    validate_limit(limit)
    if offset < 0:
        raise InvalidRequestError(
            f"offset must not be negative, got {offset}.", next_step="Pass an offset of 0 or more."
        )
