"""Detection of contradictions, broken links, and orphaned, unindexed or unreadable pages."""

from loomwork.memory.wiki.catalog import WikiCatalog
from loomwork.memory.wiki.claims import find_contradictions
from loomwork.memory.wiki.markdown import ParsedWikiPage
from loomwork.memory.wiki.models import BrokenWikiLink, WikiLintReport, WikiPageKind
from loomwork.memory.wiki.names import WikiPageNames

_INDEX_FILE = "index.md"
_MISSING_PAGE_REASON = "The target page does not exist."
_STUB_REASON = "The target page is a stub."


def lint_wiki(catalog: WikiCatalog, index_text: str, limit: int) -> WikiLintReport:
    """Return up to `limit` findings of each kind, and the number of all findings."""
    kinds_by_page_name = {page.name: page.kind for page in catalog.list_summaries()}
    page_names = WikiPageNames(kinds_by_page_name)
    broken_links, linked_names = [], set()
    for source_name, links in catalog.get_links_by_page().items():
        for link in links:
            if not (target_name := link.resolve_page(page_names)):
                broken_links.append(BrokenWikiLink(source_name, link.target, _MISSING_PAGE_REASON))
            elif kinds_by_page_name[target_name] == WikiPageKind.STUB:
                broken_links.append(BrokenWikiLink(source_name, link.target, _STUB_REASON))
            if target_name != source_name:  # a page that only links to itself is orphaned
                linked_names.add(target_name)
    # A page name is relative to pages/, and the index file is in the parent of that directory.
    index_links = ParsedWikiPage(f"../{_INDEX_FILE}", index_text).links
    target_names_by_index_link = {link: link.resolve_page(page_names) for link in index_links}
    broken_links += [
        BrokenWikiLink(_INDEX_FILE, link.target, _MISSING_PAGE_REASON)
        for link, target_name in target_names_by_index_link.items()
        if not target_name
    ]
    orphaned_pages = [
        name
        for name, kind in kinds_by_page_name.items()
        if kind != WikiPageKind.RECORD and name not in linked_names
    ]
    unindexed_pages = sorted(kinds_by_page_name.keys() - target_names_by_index_link.values())
    contradictions = find_contradictions(catalog.get_claims_by_page())
    unreadable_pages = catalog.list_unreadable_pages()
    finding_lists = (contradictions, broken_links, orphaned_pages, unindexed_pages, unreadable_pages)
    return WikiLintReport(
        contradictions=tuple(contradictions[:limit]),
        broken_links=tuple(broken_links[:limit]),
        orphaned_pages=tuple(orphaned_pages[:limit]),
        unindexed_pages=tuple(unindexed_pages[:limit]),
        unreadable_pages=tuple(unreadable_pages[:limit]),
        finding_count=sum(len(findings) for findings in finding_lists),
    )
