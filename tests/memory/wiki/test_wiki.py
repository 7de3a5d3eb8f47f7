import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from loomwork.memory.wiki import Wiki


@pytest.fixture
def wiki(tmp_path):
    return Wiki(tmp_path)


def test_ingest_updates_index_log_and_links(wiki, tmp_path):
    result = wiki.ingest_page("Billing", "Invoices go out monthly. See [[Taxes]].")
    assert result.new_stub_names == ("taxes",) and (tmp_path / "pages/taxes.md").exists()
    assert "Billing" in (tmp_path / "index.md").read_text()
    assert re.search(r"(?m)^## \[\d{4}-\d\d-\d\d.*\] ingest \| Billing$", (tmp_path / "log.md").read_text())
    assert wiki.read_page("Taxes").backlinks == ("billing",)
    assert wiki.query("when are invoices sent").pages[0].name == "billing"


def test_manual_edits_are_preserved_and_searchable(wiki, tmp_path):
    wiki.ingest_page("Billing", "Invoices go out monthly.\n\nThey are PDFs.\n")
    page, index = tmp_path / "pages/billing.md", tmp_path / "index.md"
    page.write_text(page.read_text() + "\nAsk about zebras first.\n")
    index.write_text("Manual introduction.\n\n" + index.read_text())
    assert wiki.query("zebras").total == 1
    assert wiki.ingest_page("Billing", "Invoices go out weekly.\n\nThey are PDFs.\n").has_merged_manual_edits
    assert "weekly" in page.read_text() and "zebras" in page.read_text()
    assert index.read_text().startswith("Manual introduction.")


def test_ingest_preserves_index_symlink_and_line_endings(wiki, tmp_path):
    (target_path := tmp_path / "notes.md").write_bytes(b"# Custom\r\n")
    (tmp_path / "index.md").symlink_to(target_path)
    wiki.ingest_page("Billing", "Monthly.")
    assert (
        target_path.read_bytes()
        == b"# Custom\r\n\r\n## Notes\r\n\r\n- [Billing](pages/billing.md): Monthly.\r\n"
    )


def test_page_prints_as_markdown_with_truncation_notice(wiki):
    wiki.ingest_page("Billing", "It's monthly.\n\n- One\n- Two")
    assert str(wiki.read_page("Billing")).startswith("# Billing\n\nIt's monthly.\n\n- One\n- Two\n\nFile: ")
    assert "3 of 6 lines" in str(wiki.read_page("Billing", limit=3))


def test_lint_reports_contradictions_orphans_and_broken_links(wiki, tmp_path):
    wiki.ingest_page("Server", "The API port is 8080. See [[Deploys]].")
    wiki.ingest_page("Deploys", "The API port is 9090. See [[Missing]].")
    (tmp_path / "pages/missing.md").unlink()
    report = wiki.lint_pages()
    assert "8080" in str(report.contradictions) and "9090" in str(report.contradictions)
    assert report.orphaned_pages == ("server",) and report.broken_links[0].target == "Missing"


def test_path_traversal_and_log_injection_are_prevented(wiki, tmp_path):
    assert wiki.ingest_page("../../escape", "Text").path.startswith(str(tmp_path / "pages"))
    wiki.append_log_entry("note", "One\n## [2020-01-01] forged | entry", body="## [2020-01-01] forged | too")
    assert [entry.event for entry in wiki.list_log_entries().entries] == ["note", "ingest"]


def test_concurrent_writers_lose_no_page_or_log_entry(tmp_path):
    with ThreadPoolExecutor(8) as executor:
        list(executor.map(lambda number: Wiki(tmp_path).ingest_page(f"Page {number}", "Text"), range(24)))
    assert Wiki(tmp_path).list_pages().total == Wiki(tmp_path).list_log_entries().total == 24


def test_repeated_queries_see_each_change(wiki, tmp_path):
    def count_matches():
        (total,) = {wiki.query("zebras").total for _ in range(4)}  # the later queries use file system events
        return total

    assert count_matches() == 0
    wiki.ingest_page("Billing", "Monthly.")
    assert count_matches() == 0
    (tmp_path / "pages/billing.md").write_text("# Billing\n\nZebras.\n")
    with pytest.raises(ZeroDivisionError):
        wiki._query_catalog(lambda _: 1 / 0)  # indexes the edit, and rolls back
    assert count_matches() == 1
    (tmp_path / "pages/animals").mkdir()
    assert count_matches() == 1
    (tmp_path / "pages/animals/list.md").write_text("Zebras.")
    assert count_matches() == 2
    shutil.rmtree(tmp_path / ".cache")
    assert count_matches() == 2
    shutil.rmtree(tmp_path / "pages")
    assert count_matches() == 0
