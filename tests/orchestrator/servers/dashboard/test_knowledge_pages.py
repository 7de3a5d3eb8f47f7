"""The pages of memory, the wiki, code, skills and agents in headless Chromium."""

import re

from playwright.sync_api import expect

from tests.support.dashboard_page import HTML, expect_text, follow_link
from tests.support.harness import WRITE_FILE_SCRIPT, build_checklist
from tests.support.mcp_client import connect_mcp_client
from tests.support.ui_drivers import start_dashboard


def save_facts(harness, *texts):
    harness.commit_files({"README": ""})
    with connect_mcp_client(harness) as client:
        for text in texts:
            client.call_tool("memory_save", text=text)


def list_active_facts(harness):
    return [fact["text"] for fact in harness.run_cli("memory", "list", "--json").json["facts"]]


def test_fact_conflict_is_resolved_with_keyboard(harness, page):
    save_facts(harness, "The service uses Redis.", "The service uses Postgres.")
    page.goto(f"{start_dashboard(harness)}#/memory")
    expect(page.get_by_text("Unresolved conflicts")).to_be_visible()
    page.get_by_role("button", name="Keep the newer").press("Enter")
    expect(page.get_by_text("Unresolved conflicts")).to_be_hidden()
    assert list_active_facts(harness) == ["The service uses Postgres."]
    page.keyboard.press("/")
    page.keyboard.type("service")
    expect(page.get_by_text("Best matches")).to_be_visible()
    expect(page.get_by_role("row").filter(has_text="uses Redis")).to_contain_text("superseded")
    page.get_by_role("link", name="uses Postgres").click()
    expect_text(page, "superseded by f2")


def test_memory_page_shows_lessons_and_outcomes_of_briefed_facts(harness, page):
    harness.create_project(build_checklist("first", ("second", "after: first"), verify="sh check.sh"))
    harness.commit_files({"check.sh": f"test ! -f bad || {{ cat <<'END'\nError: {HTML}\nEND\nfalse; }}"})
    harness.run_cli("memory", "save", "Every new file needs a header.").assert_exit_code(0)
    agent_script = (
        f"rm -f bad; test $LOOMWORK_TASK_ID$LOOMWORK_ATTEMPT = second1 && touch bad; {WRITE_FILE_SCRIPT}"
    )
    harness.run_fan(agent_script).assert_exit_code(0)
    page.goto(f"{start_dashboard(harness)}#/memory")
    briefed_row = page.locator("section", has_text="Briefed to tasks").get_by_role("row").last
    expect(briefed_row.get_by_role("cell")).to_have_text(
        [re.compile("needs a header.*second: retried, first: landed"), "1", "1", "0", "0.92"]
    )
    lesson_row = page.locator("section", has_text="Lessons from runs").get_by_role("row").last
    expect(lesson_row).to_contain_text(f"Error: {HTML}")
    expect(lesson_row).to_contain_text("Fixed in bad")


def test_double_click_resolves_one_conflict_and_can_be_undone(harness, page):
    texts = (
        "The service uses Redis.",
        "The service uses Postgres.",
        "The worker uses RabbitMQ.",
        "The worker uses Numpy.",
    )
    save_facts(harness, *texts)
    page.goto(f"{start_dashboard(harness)}#/memory")
    expect_text(page, "2 pairs")
    for label, active_count in (("Keep the newer", 3), ("Keep the older", 3), ("Keep both", 4)):
        page.get_by_role("button", name=label).first.dblclick(delay=150)
        expect_text(page, "1 pair")
        assert len(list_active_facts(harness)) == active_count
        page.get_by_role("button", name="Undo").click()
        expect_text(page, "2 pairs")
    page.route("**/memory_settle", lambda route: route.abort())
    page.get_by_role("button", name="Keep both").first.click()
    expect(page.get_by_role("alert")).to_contain_text("Keep both failed")


def test_every_fact_can_be_reached_and_its_history_opens_in_view(harness, page):
    save_facts(harness, *(f"Service{index} listens on port {8000 + index}." for index in range(105)))
    page.goto(f"{start_dashboard(harness)}#/memory")
    follow_link(page, "Show more of the 105")
    follow_link(page, "Service2 listens on port 8002.")
    expect(page.get_by_text("History of f3")).to_be_in_viewport()
    page.get_by_role("searchbox").fill("F7")
    expect(page.locator("tbody a")).to_have_text(["Service6 listens on port 8006."])


def test_embedding_search_finds_fact_without_shared_words(harness, page, model_directory):
    harness.environment["LOOMWORK_MODEL_DIR"] = str(model_directory)
    save_facts(harness, "Customers pay by credit card.", "The logo is green.", "Builds run on Linux.")
    page.goto(f"{start_dashboard(harness)}#/memory")
    page.get_by_role("searchbox").fill("billing method")
    expect_text(page, "Best matches")
    expect(page.locator("tbody a").first).to_have_text("Customers pay by credit card.")
    expect(page.get_by_text("keywords only")).to_be_hidden()


def test_wiki_link_opens_at_the_top_and_dead_link_keeps_the_page(harness, page):
    harness.commit_files({"README": ""})
    for title, links in (("Taxes", ""), ("Billing", "[[Taxes]] [gone](gone.md)")):
        harness.run_cli("wiki", "ingest", title, f"{title} text.\n\n" * 100 + links).assert_exit_code(0)
    page.goto(f"{start_dashboard(harness)}#/wiki?name=billing")
    page.locator("article").get_by_role("link", name="gone").click()
    expect(page.get_by_role("alert")).to_contain_text("The wiki has no page 'gone'")
    page.locator("article").get_by_role("link", name="Taxes").click()
    expect(page.get_by_role("heading", name="Taxes")).to_be_in_viewport()
    page.go_back()
    expect(page.locator("article").get_by_role("link", name="gone")).to_be_in_viewport()


def test_wiki_code_compression_skills_and_agents_pages_show_their_data(harness, page):
    harness.commit_files({"shop/cart.py": "def total(): ...\n", "shop/cli.py": "import shop.cart\n"})
    harness.run_cli(
        "wiki", "ingest", "Billing", f"{HTML} [run](javascript:alert(1)) [[Taxes]]"
    ).assert_exit_code(0)
    harness.run_cli(
        "skill", "save", "greet", "Greet.", "--step", "true", "--verify", "true"
    ).assert_exit_code(0)
    harness.run_cli("skill", "execute", "greet").assert_exit_code(0)
    page.goto(start_dashboard(harness))

    def expect_link_target(name, expected):
        follow_link(page, name)
        expect_text(page, expected)

    expect_link_target("Wiki", HTML)
    assert page.locator("main img, main b, a[href^=javascript]").count() == 0
    expect_link_target("Taxes", re.compile("Linked frombilling"))
    expect_link_target("Code", "Files with the most dependants")
    expect_link_target("shop/cart.py", "total")
    for partial_name, path in (("tota", "shop/cart.py"), ("cl", "shop/cli.py")):
        page.get_by_role("searchbox").fill(partial_name)
        expect(page.locator(".card", has_text="Matching paths").get_by_role("link")).to_have_text([path])
    expect_link_target("Compression", "No output has been compressed")
    expect_link_target("Skills", "100% of 1")
    with connect_mcp_client(harness) as client:
        client.call_tool("memory_recall", query="anything at all")
        expect_link_target("Agents", "anything at all")
