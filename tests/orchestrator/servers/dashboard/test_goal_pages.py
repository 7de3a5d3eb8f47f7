"""The pages of goals, tasks and runs in headless Chromium, against real runs."""

import re
import signal

from playwright.sync_api import expect

from tests.support.agents import CLAUDE, create_sequential_script, serve_scripted_model
from tests.support.dashboard_page import HTML, expect_text, follow_link
from tests.support.harness import WRITE_FILE_SCRIPT, build_checklist, wait_until
from tests.support.model_server import build_text_block
from tests.support.ui_drivers import start_dashboard

WAIT_SCRIPT = "touch $ARTIFACTS/started; until test -f $ARTIFACTS/go; do sleep 0.05; done"


def test_goal_page_updates_live_and_escapes_text(harness, page):
    harness.create_project(
        f"VERIFY: true\n\n- [ ] Draw {HTML}\n  - id: draw\n- [ ] Second\n  - after: draw\n"
    )
    agent_script = f"""
        printf '\\033[31m\\033]0;title\\007said {HTML}\\n'; echo '{HTML}' > $LOOMWORK_TASK_ID.html
        {WAIT_SCRIPT}
    """
    run_process = harness.start_fan(agent_script)
    wait_until((harness.artifact_directory / "started").exists)
    object_count = harness.run_git("count-objects")
    page.goto(start_dashboard(harness))
    expect_text(page, "0 of 2 done")
    follow_link(page, "draw")
    follow_link(page, "Diff")
    expect_text(page, "current files of a running attempt", "draw.html")
    expect(page.locator("td.code.added")).to_have_text(HTML)
    assert harness.run_git("count-objects") == object_count
    page.get_by_role("navigation", name="Breadcrumb").get_by_role("link").first.click()
    (harness.artifact_directory / "go").touch()
    expect_text(page, "2 of 2 done")
    run_process.wait().assert_exit_code(0)
    for view, text in (
        ("Graph", "draw"),
        ("Changes", HTML),
        ("Cost", "Draw <img"),
        ("Overview", "Draw <img"),
    ):
        follow_link(page, view)
        expect_text(page, text)
    follow_link(page, f"Draw {HTML}")
    expect(page.locator("figure")).to_contain_text(f"In the agent's own wordssaid {HTML}")
    follow_link(page, "Attempt 1 landed")
    for part, text in (("Output", f"said {HTML}"), ("Diff", HTML), ("Prompt", f"Draw {HTML}")):
        follow_link(page, part)
        expect(page.locator(f".part[data-key$={part}]")).to_contain_text(text)
        assert page.locator("main img, main b:text('bold')").count() == 0 and "\x1b" not in page.content()


def test_goal_page_names_startup_phase_until_base_is_graded(harness, page):
    harness.create_project(build_checklist("a", verify=f"echo grading; {WAIT_SCRIPT}"))
    run_process = harness.start_fan()
    wait_until((harness.artifact_directory / "started").exists)
    page.goto(start_dashboard(harness))
    expect(page.get_by_text("Running setup and grading the base")).to_be_visible()
    expect(page.get_by_text("0 of 1 done")).to_be_hidden()
    follow_link(page, "Runs")
    page.locator(".lane .bar").click()
    expect(page.get_by_label("Output")).to_have_text("grading")
    (harness.artifact_directory / "go").touch()
    follow_link(page, "Goals")
    expect(page.get_by_text("1 of 1 done")).to_be_visible()
    run_process.wait().assert_exit_code(0)


def test_failing_base_and_failed_task_show_their_evidence(harness, page):
    harness.create_project(build_checklist(("a", "verify: false"), verify="echo no $((6 * 7)) yet; false"))
    harness.run_fan(WRITE_FILE_SCRIPT, "--attempts", "1").assert_exit_code(1)
    page.goto(start_dashboard(harness))
    expect(page.get_by_role("heading", name="Problems")).to_be_visible()
    expect_text(page, "failing base")
    follow_link(page, "See the output")
    expect(page.get_by_label("Output")).to_have_text("no 42 yet")
    page.go_back()
    follow_link(page, "a")
    expect(page.get_by_role("link", name="Attempt 1 check failed")).to_be_visible()
    expect_text(page, "loomwork retry a --goal goal.md")


def test_goal_spans_its_runs_and_follows_git(harness, page):
    # The verify command is also a formatter, so each landed commit differs from its snapshot.
    verify_command = "sed -i s/raw/formatted/ README *.txt; echo checked $(ls *.txt)"
    harness.create_project(
        build_checklist("a", ("b", "after: a"), verify=verify_command), {"README": "", "0.txt": ""}
    )
    agent_script = f"echo raw > $LOOMWORK_TASK_ID.txt; test $LOOMWORK_TASK_ID = a || {{ {WAIT_SCRIPT}; }}"
    killed_process = harness.start_fan(agent_script)
    wait_until((harness.artifact_directory / "started").exists)
    killed_process.send_signal(signal.SIGKILL)
    killed_process.wait()
    (harness.artifact_directory / "go").touch()
    harness.run_fan(agent_script).assert_exit_code(0)
    page.goto(start_dashboard(harness))
    expect_text(page, "2 of 2 done", "in 2 runs", "Attempts3", "loomwork apply goal.md")
    follow_link(page, "Runs")
    expect(page.get_by_role("row").filter(has_text="killed")).to_contain_text("Run 2 resumed its work")

    def expect_landed_commit():
        follow_link(page, "Overview")
        follow_link(page, "a")
        expect(page.locator("td.code")).to_have_text(["formatted"])
        expect(page.locator(".check")).to_contain_text([re.compile(r"passedsed -i .*checked 0\.txt a\.txt")])
        follow_link(page, "Full output")
        expect(page.get_by_label("Output")).to_have_text("checked 0.txt a.txt")
        page.get_by_role("navigation", name="Breadcrumb").get_by_role("link").click()
        follow_link(page, "Changes")
        expect(page.locator(".file-title code")).to_have_text(["a.txt", "b.txt"])
        follow_link(page, "Overview")

    expect_landed_commit()
    tip = harness.run_git("rev-parse", "loomwork/goal")
    harness.run_git("branch", "-D", "loomwork/goal")
    expect_text(page, "was deleted without being merged", "--restore")
    expect(page.get_by_role("button", name="Apply")).to_be_hidden()
    harness.run_git("branch", "loomwork/goal", tip)
    harness.run_cli("apply").assert_exit_code(0)
    harness.run_cli("clean").assert_exit_code(0)
    expect_text(page, "The goal's work is in HEAD.")
    expect(page.get_by_role("button", name="Apply")).to_be_hidden()
    expect_landed_commit()
    harness.run_git("revert", "--no-edit", "HEAD")
    expect_text(page, "1 of 2 done", "b · the task's commit was reverted")


def test_reviews_and_proving_tests_are_shown(harness, page):
    test_source = "import unittest, shop\nclass Cart(unittest.TestCase):\n    def test_sum(self):\n"
    test_source += "        self.assertEqual(shop.add(1, 2), 3)\n"
    files = {"test_shop.py": test_source, "shop.py": "def add(a, b): return a - b\n", ".gitignore": "*.pyc\n"}
    harness.create_project(build_checklist("fix-sum", verify="python -m unittest"), files)
    # The reviewer of the whole result gets no task id.
    reviewer = harness.create_script(
        'test "$LOOMWORK_TASK_ID" || { echo The manual is missing; exit 1; }; echo Clear and small'
    )
    arguments = "--reviewer", reviewer, "--max-cycles", "1"
    harness.run_orchestrate("sed -i 's/a - b/b + a + 0/' shop.py", *arguments).assert_exit_code(1)
    page.goto(start_dashboard(harness))
    expect_text(page, "Review of the whole result", "Reviewer rejected", "The manual is missing")
    assert "The manual is missing" in harness.run_cli("status").stdout
    follow_link(page, "fix-sum")
    expect_text(page, "Prooftested", "Cart.test_sum", "Ran 1 test", "Reviewer approved", "Clear and small")
    shown_text = harness.run_cli("show", "fix-sum").stdout
    assert all(text in shown_text for text in ("tested", "Cart.test_sum", "Ran 1 test", "Clear and small"))


def test_preset_output_is_a_transcript_with_its_cost(harness, page, require_program):
    require_program("claude")
    harness.create_project(build_checklist("a", verify="true"))
    script = create_sequential_script(
        CLAUDE.build_shell_call("cat README missing"),
        CLAUDE.build_shell_call("echo hello > a.txt"),
        build_text_block(f"I assumed {HTML}"),
    )
    with serve_scripted_model(harness, CLAUDE, script):
        result = harness.run_cli("fan", "goal.md", "--json", "--agent", "claude", "--reviewer", "none")
    cost_usd = result.assert_exit_code(0).json["cost_usd"]
    assert cost_usd >= 0.005
    page.goto(start_dashboard(harness))
    expect_text(page, f"Cost${cost_usd:.2f}")
    follow_link(page, "Cost")
    expect(page.get_by_role("row").filter(has_text="worker")).to_contain_text(f"${cost_usd:.2f}")
    follow_link(page, "a")
    expect(page.locator("figure")).to_have_text(f"In the agent's own wordsI assumed {HTML}")
    follow_link(page, "Attempt 1 landed")
    steps = page.get_by_role("list", name="Transcript").locator("summary, .message")
    expect(steps).to_have_text(
        ["Bashcat README missingfailed", "Bashecho hello > a.txt", f"I assumed {HTML}"]
    )
    steps.first.press("Enter")
    expect(page.get_by_text("A project")).to_be_visible()
    follow_link(page, "Show the raw log")
    expect_text(page, '"type":"assistant"')
    transcript = f"> Bash cat README missing (failed)\n> Bash echo hello > a.txt\nI assumed {HTML}\n"
    assert harness.run_cli("logs", "a", "--transcript").stdout == transcript
    assert transcript in harness.run_cli("show", "a").stdout


def test_large_diff_and_long_log_are_loaded_on_demand(harness, page):
    harness.create_project(
        build_checklist("a", verify="true"), {"old.txt": "same\n" * 9, "edit.txt": "one two\n"}
    )
    agent_script = r"""
        mkdir many; for number in $(seq 100 399); do seq 30 > many/$number.txt; done
        seq 50000 > big.txt; mv old.txt renamed.txt; echo one three > edit.txt; printf 'a\0' > binary.dat
        printf 'if \342\200\256admin\n' > "$(printf 'a\377.txt')"; seq 200000
    """
    harness.run_fan(agent_script).assert_exit_code(0)
    patch_requests = []
    page.on("request", lambda request: "/api/patch" in request.url and patch_requests.append(request.url))
    page.goto(f"{start_dashboard(harness)}#/goals?goal=goal&view=Changes")
    expect_text(page, "305 files", "if <U+202E>admin", "Binary files", "Show the 50,000 changed lines")
    expect(page.locator(".file mark")).to_have_text(["two", "three"])
    assert len(patch_requests) < 30 and page.locator(".file").count() == 200
    page.get_by_label("Side by side").check()
    expect(page.get_by_role("row").filter(has_text="one two")).to_contain_text("one three")
    for key in "jjjk":
        page.keyboard.press(key)
    expect(page.get_by_role("region", name="big.txt")).to_be_focused()
    page.get_by_role("region", name="big.txt").get_by_label("Viewed").check()
    page.reload()
    expect_text(page, "1 of 305 viewed")
    page.keyboard.press("/")
    page.keyboard.type("renamed")
    expect(page.locator(".file")).to_contain_text([re.compile("old.txt → renamed.txt.*has not changed")])

    page.goto(page.url.replace("view=Changes", "task=a&attempt=1"))
    log = page.get_by_label("Output")
    expect(log).to_contain_text("200000")
    assert "\n170000\n" not in log.inner_text()
    page.get_by_role("link", name="Show earlier output").click()
    expect(log).to_contain_text("170000")
    page.set_viewport_size({"width": 360, "height": 700})
    for link in ("Summary", "← The goal"):
        follow_link(page, link)
        expect(page.get_by_role("link", name=re.compile("Summary|Overview"))).to_have_attribute(
            "aria-current", "page"
        )
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_metric_chart_shows_kept_and_discarded_attempts(harness, page):
    harness.create_project(
        "# Lower the value\n\nVERIFY: true\nMINIMIZE: cat value\nTARGET: 0\n", {"value": "10\n"}
    )
    script = "echo $(($(cat value) + (LOOMWORK_ATTEMPT == 1 ? 2 : -5))) > value"
    harness.run_orchestrate(script, "--workers", 1).assert_exit_code(0)
    page.goto(f"{start_dashboard(harness)}#/goals?goal=goal")
    expect_text(page, "0, from 10 (-100.0%); target 0", "2 attempts kept", "2 discarded")
    follow_link(page, "search-2, attempt 1: 5 to 7, discarded")
    expect_text(page, "it makes the metric worse, from 5 to 7")
