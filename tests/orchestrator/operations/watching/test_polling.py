import logging

from loomwork.orchestrator.operations.watching.planning import (
    JobPlanner,
    WatchJob,
    find_issue_pull_requests,
)
from tests.support.forges.hosted_repository import MAINTAINER


def plan_jobs(forge):
    issues, planner = forge.list_issues("go"), JobPlanner(forge, "go", 5, set())
    assert find_issue_pull_requests(forge, issues) == {}
    return [type(planner.plan_job(issue, None, lambda _marker: False)) for issue in issues]


def test_poll_reads_each_pull_request_list_and_permission_once(gitea_repository, caplog):
    gitea_repository.push_commit("main", {"README": "A project\n"})
    for _ in range(3):
        gitea_repository.create_issue("An issue", labels=["go"])
    with gitea_repository.open_client() as forge, caplog.at_level(logging.INFO, "httpx2"):
        assert plan_jobs(forge) == [WatchJob] * 3
    paths = ("/pulls?state=open", "/pulls?state=closed", f"/{MAINTAINER}/permission")
    assert [caplog.text.count(path) for path in paths] == [1, 1, 1]
