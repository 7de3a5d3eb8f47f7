"""The user's decisions on the dashboard, and who may make them."""

import http.client
import json
from urllib.parse import urlsplit

from playwright.sync_api import expect

from tests.support import review_scenario
from tests.support.dashboard_page import DashboardInterface, confirm_action, expect_text, follow_link
from tests.support.harness import WRITE_FILE_SCRIPT, build_checklist, wait_until
from tests.support.ui_drivers import start_dashboard


def send_request(url, path, body=None, **headers):
    """Return the response's status and text. A `path` without a leading slash is relative to `url`."""
    url = urlsplit(url)
    connection = http.client.HTTPConnection(url.netloc)
    full_path = path if path.startswith("/") else url.path + path
    connection.request("GET" if body is None else "POST", full_path, json.dumps(body), headers)
    response = connection.getresponse()
    return response.status, response.read().decode()


def fetch_json(url, path):
    return json.loads(send_request(url, f"api/{path}")[1])


def test_review_through_dashboard(harness, page):
    review_scenario.run_until_blocked(harness)
    url = start_dashboard(harness)
    page.goto(url)
    page.get_by_role("button", name="Approve").press("Enter")
    expect(page.get_by_role("dialog").locator(".file").first).to_contain_text("tests/expectedneeds approval")
    page.keyboard.press("Escape")
    expect(page.get_by_role("button", name="Approve")).to_be_focused()
    review_scenario.review_and_assert_result(harness, DashboardInterface(page, url))
    actions = [job["action"] for job in fetch_json(url, "jobs")["jobs"]]
    assert actions == ["approve", "approve", "reject", "answer", "retry"]


def test_cancel_retry_stop_and_apply(harness, page):
    harness.create_project(build_checklist("quick", "slow", "slower", verify="true"))
    agent_script = f"{WRITE_FILE_SCRIPT}; cat > $ARTIFACTS/$LOOMWORK_TASK_ID.$LOOMWORK_ATTEMPT\n"
    agent_script += "test $LOOMWORK_TASK_ID = quick || sleep 600"
    run_process = harness.start_fan(agent_script, "--workers", "3")
    wait_until(lambda: harness.ticked_tasks)
    page.goto(start_dashboard(harness))
    follow_link(page, "slow")
    assert "has received the command" in confirm_action(page, "Cancel task")
    expect_text(page, "you cancelled the task")
    assert "succeeded" in confirm_action(page, "Retry", "Hurry")
    wait_until(lambda: "Hurry" in harness.read_artifact("slow.2"))
    follow_link(page, "← The goal")
    assert "succeeded" in confirm_action(page, "Stop the run")
    run_process.wait().assert_exit_code(130)

    harness.write_files({"quick.txt": "The user's own file\n"})
    result = confirm_action(page, "Apply")
    assert "apply failed" in result and "quick.txt" in result
    (harness.root / "quick.txt").unlink()
    assert "Merged loomwork/goal" in confirm_action(page, "Apply")
    assert harness.read_file("quick.txt", "HEAD") == "quick"
    expect_text(page, "The goal's work is in HEAD.")


def test_decision_about_changed_work_is_refused_in_its_dialog(harness, page):
    harness.create_project(build_checklist("a", "b", verify="true"))
    harness.run_fan().assert_exit_code(0)
    page.goto(start_dashboard(harness))
    page.get_by_role("button", name="Apply").click()
    harness.run_cli("reject", "b").assert_exit_code(0)
    head = harness.run_git("rev-parse", "HEAD")
    page.get_by_role("dialog").get_by_role("button", name="Apply").click()
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("The result has changed")
    page.route("**/api/actions", lambda route: route.abort())
    page.get_by_role("dialog").get_by_role("button", name="Apply").click()
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("not responding")
    assert harness.run_git("rev-parse", "HEAD") == head


def test_server_requires_users_token_and_valid_requests(harness):
    harness.create_project(build_checklist("a", verify="true"))
    harness.run_fan(
        f"{WRITE_FILE_SCRIPT}; printf %s $LOOMWORK_MCP_TOKEN > $ARTIFACTS/token"
    ).assert_exit_code(0)
    url, worker_token = start_dashboard(harness), harness.read_artifact("token")
    version = fetch_json(url, "goal?goal=goal")["tasks"][0]["version"]
    request = {"id": "1", "action": "retry", "goal": "goal", "task": "a", "text": "Again", "version": version}

    def get_status(path, body=None, **headers):
        return send_request(url, path, body, **headers)[0]

    assert worker_token and get_status("api/goals") == 200
    assert get_status("/") == get_status("/api/goals") == get_status(f"/x{urlsplit(url).path[1:]}") == 401
    assert get_status(f"/{worker_token}/api/actions", request) == 401
    assert get_status("/api/actions", request, Authorization=f"Bearer {worker_token}") == 401
    assert get_status("", Host="example.com") == get_status("", Origin="http://example.com") == 403
    assert get_status("api/actions", request, Origin="http://example.com") == 403
    for tool in ("run_start", "run_approve", "memory_forget"):
        assert get_status(f"api/tools/{tool}", {}) == 400
    for changes in ({"action": "publish"}, {"goal": "other"}, {"task": "b"}, {"version": "old"}):
        assert get_status("api/actions", request | changes) == 400
    for path in (
        "goal?goal=x",
        "run?goal=goal&run=9",
        f"check?run={2**70}",
        "patch?base=--output%3Dx&target=HEAD",
    ):
        assert get_status(f"api/{path}") == 400
    assert fetch_json(url, "jobs")["jobs"] == []

    assert get_status("api/actions", request) == get_status("api/actions", request) == 200
    wait_until(lambda: [job["state"] for job in fetch_json(url, "jobs")["jobs"]] == ["succeeded"])
    assert len(fetch_json(url, "goal?goal=goal")["tasks"][0]["queued_commands"]) == 1


def test_dashboard_that_a_worker_starts_cannot_approve(harness):
    review_scenario.create_greeting_project(harness, "greet")
    harness.run_fan("echo hi > greeting; echo hi > tests/expected", "--attempts", "1").assert_exit_code(1)
    harness.write_files({"other.md": build_checklist("serve", verify="true")})
    harness.start_fan(
        f"cd {harness.root}; loomwork dashboard > $ARTIFACTS/url", "--no-sandbox", goal="other.md"
    )
    wait_until(lambda: harness.read_artifact("url").endswith("\n"))
    url = harness.read_artifact("url").strip()
    version = fetch_json(url, "goal?goal=goal")["tasks"][0]["version"]
    request = {"id": "1", "action": "approve", "goal": "goal", "task": "greet", "version": version}
    send_request(url, "api/actions", request)
    wait_until(lambda: fetch_json(url, "jobs")["jobs"][0]["state"] != "running")
    assert "Only the user can approve" in fetch_json(url, "jobs")["jobs"][0]["message"]
    assert harness.run_cli("status", "goal.md", "--json").states == {"greet": "blocked"}
