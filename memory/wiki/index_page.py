"""index.md, which has one line for each page. Lines that a user has edited are never changed."""

import re
from urllib.parse import quote

from loomwork.memory.wiki.markdown import ParsedWikiPage, escape_markdown
from loomwork.memory.wiki.models import WikiPageKind
from loomwork.memory.wiki.names import PAGE_SUFFIX

_SECTION_TITLES = {
    WikiPageKind.NOTE: "Notes",
    WikiPageKind.RECORD: "Records",
    WikiPageKind.STUB: "Not written yet",
}


def upsert_entry(
    index_text: str, name: str, page: ParsedWikiPage, previous: ParsedWikiPage | None = None
) -> str:
    """Return `index_text` with an entry for `page`. `previous` is the last ingested version of the page."""
    index_text = (index_text or "# Index").removesuffix("\n") + "\n"
    if previous:
        old_line = f"\n{_format_entry(name, previous)}"
        if previous.kind == page.kind or old_line not in index_text:
            return index_text.replace(old_line, f"\n{_format_entry(name, page)}", 1)
        index_text = remove_entry(index_text, name, previous)
    if f"({_format_page_url(name)})" in index_text or f"[[{name}]]" in index_text:
        return index_text
    heading = f"## {_SECTION_TITLES[page.kind]}"
    if not (section_match := re.search(rf"\n{heading}[ \t]*\n\n?", index_text)):
        return f"{index_text}\n{heading}\n\n{_format_entry(name, page)}"
    return index_text[: section_match.end()] + _format_entry(name, page) + index_text[section_match.end() :]


def remove_entry(index_text: str, name: str, page: ParsedWikiPage) -> str:
    return index_text.replace(f"\n{_format_entry(name, page)}", "\n", 1)


def _format_entry(name: str, page: ParsedWikiPage) -> str:
    summary = f": {escape_markdown(page.summary)}" if page.summary and page.kind != WikiPageKind.STUB else ""
    return f"- [{escape_markdown(page.title)}]({_format_page_url(name)}){summary}\n"


def _format_page_url(name: str) -> str:
    return "pages/" + re.sub(r"[\s()<>%#?&\\]", lambda match: quote(match[0]), name) + PAGE_SUFFIX
