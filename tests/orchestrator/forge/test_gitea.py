"""What only Gitea has: organizations' permissions, an unlisted edit history, and Actions logs."""

import httpx2
import pytest

from loomwork.orchestrator.forge.errors import ForgeRequestError
from loomwork.orchestrator.forge.trust import find_trust_problem
from tests.support.forges.hosted_repository import BOT, MAINTAINER, STRANGER
from tests.support.harness import wait_until

WORKFLOW = "on: push\njobs:\n  test:\n    runs-on: scripted\n    steps:\n      - run: make\n"


def test_reader_in_organization_is_not_classified_as_writer(gitea_repository):
    server, name = gitea_repository.server, gitea_repository.name
    owner = f"organization-{name}"
    server.request_json(MAINTAINER, "POST", "/orgs", username=owner)
    server.request_json(MAINTAINER, "POST", f"/orgs/{owner}/repos", name=name, private=True)
    team = server.request_json(
        MAINTAINER,
        "POST",
        f"/orgs/{owner}/teams",
        name="readers",
        permission="read",
        units=["repo.code", "repo.pulls"],
        includes_all_repositories=True,
    )
    server.request_json(MAINTAINER, "PUT", f"/teams/{team['id']}/members/{STRANGER}")
    with gitea_repository.open_client(owner=owner) as forge:
        server.request_json(
            MAINTAINER, "PUT", f"/repos/{owner}/{name}/collaborators/{BOT}", permission="write"
        )
        with pytest.raises(ForgeRequestError, match="administrator"):
            forge.has_write_access(STRANGER)
        server.request_json(
            MAINTAINER, "PUT", f"/repos/{owner}/{name}/collaborators/{BOT}", permission="admin"
        )
        assert (forge.has_write_access(STRANGER), forge.has_write_access(MAINTAINER)) == (False, True)


def test_edit_before_first_poll_is_not_hidden_by_later_comment(gitea_repository):
    number = gitea_repository.create_issue("A bug", labels=["go"], author=STRANGER)
    gitea_repository.edit_issue(number, user=STRANGER, body="Something else")
    gitea_repository.add_comment(number, "What is this?")
    with gitea_repository.open_client() as forge:
        assert STRANGER in find_trust_problem(forge, forge.get_issue(number), "go")


def test_failed_actions_job_has_log_for_owner(gitea_repository):
    """The test acts as a runner, with the protocol that Gitea defines for runners."""
    url = f"{gitea_repository.server_url}/api/actions/runner.v1.RunnerService/"
    headers = {}

    def call_service(method, **fields):
        return (
            httpx2.post(url + method, json=fields, headers=headers, trust_env=False).raise_for_status().json()
        )

    token = gitea_repository.request_json("POST", "/actions/runners/registration-token")["token"]
    runner = call_service("Register", name="runner", token=token, labels=["scripted"])["runner"]
    headers |= {"x-runner-uuid": runner["uuid"], "x-runner-token": runner["token"]}
    gitea_repository.push_commit("main", {"README": "A project\n"})
    gitea_repository.push_commit("change", {".gitea/workflows/ci.yml": WORKFLOW})
    wait_until(lambda: gitea_repository.request_json("GET", "/actions/runs")["total_count"])
    task_id = call_service("FetchTask")["task"]["id"]
    rows = [{"time": "2026-01-01T00:00:00Z", "content": "FAILED test_parser"}]
    call_service("UpdateLog", taskId=task_id, index=0, rows=rows, noMore=True)
    call_service("UpdateTask", state={"id": task_id, "result": "RESULT_FAILURE"})

    with gitea_repository.open_client() as forge:
        pull_request = forge.create_pull_request(head_branch="change", base_branch="main", title="A", body="")
        [check] = forge.list_failed_checks(pull_request)
        assert forge.read_check_log(check) == ""
    with gitea_repository.open_client(gitea_repository.tokens[MAINTAINER]) as forge:
        [check] = forge.list_failed_checks(pull_request)
        assert "FAILED test_parser" in forge.read_check_log(check)
