"""Saving a page, and updating the index and the stubs for its links."""

from pathlib import Path

from loomwork.memory.files.documents import TextDocument
from loomwork.memory.wiki import index_page
from loomwork.memory.wiki.markdown import FRONT_MATTER, STUB_TEXT, ParsedWikiPage, escape_markdown
from loomwork.memory.wiki.models import WikiIngestResult, WikiPageKind
from loomwork.memory.wiki.names import PAGE_SUFFIX, WikiPageNames, iterate_page_files, normalize_page_name
from loomwork.memory.wiki.three_way_merge import merge_page_edits
from loomwork.workers.base.errors import InvalidRequestError

_MAX_NEW_STUBS = 50
_INGESTED_DIRECTORY_NAME = ".ingested"  # each page as last ingested, which is the base of the three-way merge
_OVERWRITTEN_DIRECTORY_NAME = ".overwritten"  # each page as it was before `overwrite` replaced manual edits


def format_page(title: str, body: str, *, is_record: bool) -> str:
    """Return the text of a page. Front matter or a heading in `body` is preserved."""
    match = FRONT_MATTER.match(body)
    front_matter = match[0].rstrip() + "\n" if match else ""
    body = body[match.end() if match else 0 :].lstrip("\n").rstrip()
    if is_record and "\nkind: record\n" not in front_matter:
        front_matter = "---\nkind: record\n" + (front_matter.partition("\n")[2] or "---\n")
    heading = "" if body.startswith("# ") else f"# {escape_markdown(title)}\n\n"
    return f"{front_matter}{heading}{body}\n"


class WikiPageWriter:
    """Applies one change to the wiki. The caller must hold the wiki lock."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._names = WikiPageNames(name for name, _ in iterate_page_files(directory / "pages"))
        self._index_file = TextDocument.from_path(directory / "index.md")
        self._index_text = self._index_file.text
        if not self._index_text:
            for name in sorted(self._names.exact_names, reverse=True):
                self._index_text = index_page.upsert_entry(self._index_text, name, self._parse_page(name))

    def save_page(self, requested_name: str, text: str, *, overwrite: bool) -> WikiIngestResult:
        existing_name = self._names.resolve_name(requested_name)
        name = existing_name or normalize_page_name(requested_name)
        page, last_ingested = self._read_page(name), self._read_copy(_INGESTED_DIRECTORY_NAME, name)
        previous = ParsedWikiPage(name, last_ingested.text) if existing_name and last_ingested.text else None
        is_edited = bool(page.text.strip()) and page.text != last_ingested.text
        if is_edited and overwrite:
            self._read_copy(_OVERWRITTEN_DIRECTORY_NAME, name).save_text(page.text)
        merged_text = (
            merge_page_edits(last_ingested.text, page.text, text) if is_edited and not overwrite else text
        )
        page.save_text(merged_text)

        parsed_page = ParsedWikiPage(name, text)
        self._names = self._names if existing_name else WikiPageNames([*self._names.exact_names, name])
        self._index_text = index_page.upsert_entry(self._index_text, name, parsed_page, previous)
        new_stub_names = self._add_stubs(parsed_page)
        if previous:
            self._remove_orphaned_stubs(previous, parsed_page)
        self._index_file.save_text(self._index_text)
        # Saved last: after a crash before this line, the new text is preserved as if it were a manual edit.
        last_ingested.save_text(text)
        is_new_page = not existing_name or (previous is not None and previous.kind == WikiPageKind.STUB)
        return WikiIngestResult(name, str(page.path), is_new_page, merged_text != text, new_stub_names)

    def _add_stubs(self, page: ParsedWikiPage) -> tuple[str, ...]:
        unresolved_links = (
            link for link in page.links if not link.is_path and not link.resolve_page(self._names)
        )
        titles_by_name = {normalize_page_name(link.target): link.target for link in unresolved_links}
        names = [name for name in titles_by_name if not self._is_symlink_or_directory(name)][:_MAX_NEW_STUBS]
        for name in names:
            text = format_page(titles_by_name[name], STUB_TEXT, is_record=False)
            self._read_page(name).save_text(text)
            self._read_copy(_INGESTED_DIRECTORY_NAME, name).save_text(text)
            self._index_text = index_page.upsert_entry(self._index_text, name, ParsedWikiPage(name, text))
        return tuple(names)

    def _remove_orphaned_stubs(self, previous: ParsedWikiPage, page: ParsedWikiPage) -> None:
        """Remove the unmodified stubs that `previous` linked to and that no page links to now."""
        unlinked_names = {link.resolve_page(self._names) for link in set(previous.links) - set(page.links)}
        stub_names = {name for name in unlinked_names if name and self._is_unmodified_stub(name)}
        for source_name in self._names.exact_names - stub_names if stub_names else ():
            if "[" in (text := self._read_page_text(source_name)):
                stub_names -= {
                    link.resolve_page(self._names) for link in ParsedWikiPage(source_name, text).links
                }
            if not stub_names:
                return
        for name in stub_names:
            self._index_text = index_page.remove_entry(self._index_text, name, self._parse_page(name))
            self._get_page_path(name).unlink()
            self._read_copy(_INGESTED_DIRECTORY_NAME, name).path.unlink()

    def _is_unmodified_stub(self, name: str) -> bool:
        text = self._read_page_text(name)
        return (
            text == self._read_copy(_INGESTED_DIRECTORY_NAME, name).text
            and ParsedWikiPage(name, text).kind == WikiPageKind.STUB
        )

    def _is_symlink_or_directory(self, name: str) -> bool:
        path = self._get_page_path(name)
        return path.is_symlink() or path.is_dir()

    def _read_page(self, name: str) -> TextDocument:
        if self._is_symlink_or_directory(name):
            raise InvalidRequestError(
                f"{self._get_page_path(name)} is a symlink or a directory, not a page.",
                next_step="Move the symlink or directory, or give the page another name.",
            )
        return TextDocument.from_path(self._get_page_path(name))

    def _read_page_text(self, name: str) -> str:
        """Return the text of page `name`, or "" if it is unreadable. `lint_wiki` reports unreadable pages."""
        try:
            return self._read_page(name).text
        except InvalidRequestError:
            return ""

    def _parse_page(self, name: str) -> ParsedWikiPage:
        return ParsedWikiPage(name, self._read_page_text(name))

    def _get_page_path(self, name: str) -> Path:
        return self._directory / "pages" / f"{name}{PAGE_SUFFIX}"

    def _read_copy(self, subdirectory: str, name: str) -> TextDocument:
        return TextDocument.from_path(self._directory / subdirectory / f"{name}{PAGE_SUFFIX}")
