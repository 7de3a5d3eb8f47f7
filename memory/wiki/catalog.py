"""A cached full-text index of the wiki pages, synchronized with the files before each query."""

import json
import os
import re
import sqlite3
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from loomwork.memory.database.cache import CacheDatabase
from loomwork.memory.files.directory_monitor import DirectoryMonitor
from loomwork.memory.files.documents import TextDocument
from loomwork.memory.files.stat_signatures import format_stable_signature, format_stat_signature
from loomwork.memory.text.formatting import truncate_text
from loomwork.memory.text.stemming import STOP_WORDS, UNSPACED_SCRIPT_RANGES
from loomwork.memory.wiki.claims import WikiClaim, extract_claims
from loomwork.memory.wiki.markdown import ParsedWikiPage, WikiLink
from loomwork.memory.wiki.models import WikiPageKind, WikiPageSummary, WikiSearchHit
from loomwork.memory.wiki.names import iterate_page_files
from loomwork.workers.base.errors import InvalidRequestError

_SCHEMA = """
CREATE TABLE pages (
    id INTEGER PRIMARY KEY, name UNIQUE, signature, readable, title, kind, summary, links, claims
);
CREATE VIRTUAL TABLE texts USING fts5(title, body, tokenize = 'porter unicode61 remove_diacritics 2')
"""
# Records are numerous and repetitive, so they rank below notes that match equally well.
_SEARCH_SQL = """
SELECT id, name, pages.title, kind FROM texts JOIN pages ON id = texts.rowid
WHERE texts MATCH ? ORDER BY bm25(texts, 5, 1) * iif(kind = 'record', 0.5, 1), name
"""
_EXCERPT_SQL = "SELECT snippet(texts, 1, '', '', '…', 32) FROM texts WHERE texts MATCH ? AND rowid = ?"
# In scripts without spaces between words, each character is indexed as a token.
_UNSPACED_SCRIPT_CHARACTER = re.compile(f"[{UNSPACED_SCRIPT_RANGES}]")
_ZERO_WIDTH_SPACE = "\u200b"
_MAX_QUERY_WORDS = 64


class WikiCatalogCache:
    """Opens the catalog for each query. It is thread-safe."""

    def __init__(self, directory: Path, sanitize: Callable[[str], str]) -> None:
        """`sanitize` is applied to the text of each page before it is indexed."""
        self._cache = CacheDatabase(directory / ".cache", _SCHEMA, source_directory=Path(__file__).parent)
        self._pages_directory = directory / "pages"
        self._sanitize = sanitize
        self._monitor = DirectoryMonitor(self._pages_directory)
        self._lock = threading.Lock()
        self._is_committed = False  # False after a rollback, which discards the pages that were indexed

    def run_query[T](self, query: Callable[[WikiCatalog], T]) -> T:
        def synchronize_and_query(database: sqlite3.Connection) -> T:
            catalog = WikiCatalog(database, self._sanitize)
            has_no_changes = self._monitor.read_changes() == set() and self._is_committed
            self._is_committed = False
            if not has_no_changes or catalog.is_empty():  # the cache may have been deleted
                catalog.synchronize_pages(self._pages_directory)
                self._monitor.update_watches()
            return query(catalog)

        with self._lock:
            result = self._cache.run_transaction(synchronize_and_query)
            self._is_committed = True
            return result


class WikiCatalog:
    def __init__(self, database: sqlite3.Connection, sanitize: Callable[[str], str]) -> None:
        self._database = database
        self._sanitize = sanitize

    def is_empty(self) -> bool:
        return not self._database.execute("SELECT 1 FROM pages LIMIT 1").fetchone()

    def synchronize_pages(self, pages_directory: Path) -> None:
        cached_signatures = dict(self._database.execute("SELECT name, signature FROM pages"))
        for name, file in iterate_page_files(pages_directory):
            with suppress(FileNotFoundError, UnicodeEncodeError):
                stat_result = file.stat(follow_symlinks=False)
                if cached_signatures.get(name) != format_stat_signature(stat_result):
                    self._index_page(name, Path(file.path), stat_result)
                cached_signatures.pop(name, None)
        for name in cached_signatures:
            self._remove_page(name)

    def list_summaries(self) -> list[WikiPageSummary]:
        rows = self._database.execute("SELECT name, title, kind, summary FROM pages ORDER BY name")
        return [
            WikiPageSummary(name, title, WikiPageKind(kind), summary) for name, title, kind, summary in rows
        ]

    def get_links_by_page(self) -> dict[str, list[WikiLink]]:
        return {
            name: [WikiLink(*link) for link in links]
            for name, links in self._read_json_column("links").items()
        }

    def get_claims_by_page(self) -> dict[str, list[WikiClaim]]:
        return {
            name: [WikiClaim(*claim) for claim in claims]
            for name, claims in self._read_json_column("claims").items()
        }

    def list_unreadable_pages(self) -> list[str]:
        return sorted(name for (name,) in self._database.execute("SELECT name FROM pages WHERE NOT readable"))

    def search_pages(self, question: str, limit: int) -> tuple[list[WikiSearchHit], int]:
        """Return the `limit` best hits and the total number of matching pages."""
        words = re.findall(r"[^\s!-/:-@[-^`{-~]+", question.lower())
        terms = list(dict.fromkeys([word for word in words if word not in STOP_WORDS] or words))
        phrases = [phrase for term in terms for phrase in _build_search_phrases(term)][:_MAX_QUERY_WORDS]
        query = " OR ".join(f'"{phrase}"' for phrase in phrases) or '""'
        rows = self._database.execute(_SEARCH_SQL, [query]).fetchall()
        hits = []
        for page_id, name, title, kind in rows[:limit]:
            (excerpt,) = self._database.execute(_EXCERPT_SQL, [query, page_id]).fetchone()
            hits.append(
                WikiSearchHit(
                    name,
                    title,
                    WikiPageKind(kind),
                    truncate_text(excerpt.replace(_ZERO_WIDTH_SPACE, ""), 300),
                )
            )
        return hits, len(rows)

    def _read_json_column(self, column: str) -> dict[str, Any]:
        rows = self._database.execute(
            f"SELECT name, {column} FROM pages WHERE {column} != '[]' ORDER BY name"
        )
        return {name: json.loads(value) for name, value in rows}

    def _index_page(self, name: str, path: Path, stat_result: os.stat_result) -> None:
        self._remove_page(name)
        signature = format_stable_signature(stat_result)
        try:
            text, is_readable = self._sanitize(TextDocument.from_path(path).text), True
        except InvalidRequestError, PermissionError:
            text, is_readable = "", False
        page = ParsedWikiPage(name, text)
        links = json.dumps([(link.target, link.is_path) for link in page.links])
        claims = json.dumps(
            list(extract_claims(page.title, page.iterate_paragraphs()))
            if page.kind == WikiPageKind.NOTE
            else []
        )
        row = (name, signature, is_readable, page.title, page.kind.value, page.summary, links, claims)
        page_id = self._database.execute(
            "INSERT INTO pages VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", row
        ).lastrowid
        if page.kind != WikiPageKind.STUB:
            body = page.body.lstrip().partition("\n")[2] if page.heading else page.body
            search_row = (
                page_id,
                _separate_unspaced_characters(f"{page.title} {name}"),
                _separate_unspaced_characters(body),
            )
            self._database.execute("INSERT INTO texts (rowid, title, body) VALUES (?, ?, ?)", search_row)

    def _remove_page(self, name: str) -> None:
        self._database.execute(
            "DELETE FROM texts WHERE rowid = (SELECT id FROM pages WHERE name = ?)", [name]
        )
        self._database.execute("DELETE FROM pages WHERE name = ?", [name])


def _separate_unspaced_characters(text: str) -> str:
    return _UNSPACED_SCRIPT_CHARACTER.sub(rf"{_ZERO_WIDTH_SPACE}\g<0>{_ZERO_WIDTH_SPACE}", text)


def _build_search_phrases(term: str) -> list[str]:
    if len(term) > 2 and _UNSPACED_SCRIPT_CHARACTER.search(term):
        tokens = _separate_unspaced_characters(term).replace(_ZERO_WIDTH_SPACE, " ").split()
        return [" ".join(tokens[start : start + 2]) for start in range(len(tokens) - 1)]
    return [_separate_unspaced_characters(term)]
