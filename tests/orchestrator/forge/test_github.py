"""GitHub's rate limits, caching, paging and check runs, on the stand-in."""

import socket
import time
from email.utils import formatdate

import pytest

from loomwork.orchestrator.forge import github, transport
from loomwork.orchestrator.forge.errors import ForgeRequestError, ForgeUnavailableError
from loomwork.orchestrator.forge.trust import find_trust_problem
from tests.support.forges.github_description import GithubOperation
from tests.support.forges.github_server import HttpReply
from tests.support.forges.hosted_repository import BOT, MAINTAINER, STRANGER


@pytest.fixture
def advance_clock(monkeypatch):
    get_time, offsets = time.time, []
    monkeypatch.setattr(time, "time", lambda: get_time() + sum(offsets))
    return offsets.append


@pytest.fixture
def forge(github_repository):
    with github_repository.open_client() as client:
        yield client


def add_pull_request(repository, index=0, **fields):
    return repository.add_record(
        "A change", "", BOT, head=f"b{index}", base="main", head_commit=f"{index:040}", **fields
    )


def poll_forge(repository, token=None):
    """Read everything that `watch` can react to, with a new client. Return the feedback."""
    repository.server.requests.clear()
    with repository.open_client(token) as forge:
        forge.get_current_user()
        for issue in forge.list_issues("go"):
            assert find_trust_problem(forge, issue, "go") is None
            assert forge.list_dependencies(issue) == forge.list_comments(issue) == []
        return [
            text
            for pull_request in forge.list_open_pull_requests()
            for text in (
                *(comment.body for comment in forge.list_comments(pull_request) if comment.body),
                *(check.name for check in forge.list_failed_checks(pull_request)),
            )
        ]


def test_idle_poll_of_50_pull_requests_uses_at_most_3_counted_requests(github_repository, advance_clock):
    repository, server = github_repository, github_repository.server
    records = [add_pull_request(repository, index) for index in range(50)]
    for record in records:
        repository.create_issue("An issue", labels=["go"])
        repository.set_status(record.head_commit, "success")
    repository.add_review(1, comments=[("a.txt", 1, "Old")])
    advance_clock(5)
    assert poll_forge(repository) == ["Old"]
    assert len(server.counted_requests) > 250

    advance_clock(transport.REPLICATION_LAG_SECONDS)
    assert poll_forge(repository) == ["Old"]
    assert len(server.counted_requests) == 1

    repository.add_comment(2, "Comment")
    repository.add_review(3, comments=[("a.txt", 1, "Review comment")])
    repository.set_status(records[3].head_commit, "failure", context="status")
    repository.add_check_run(records[4].head_commit, "failure", name="check run")
    assert poll_forge(repository) == ["Old", "Comment", "Review comment", "status", "check run"]
    assert len(server.counted_requests) == 6


def test_idle_poll_with_new_token_reads_only_lists(github_repository, advance_clock):
    """Each Actions job has its own token, which invalidates every ETag."""
    for index in range(5):
        add_pull_request(github_repository, index)
    for _ in range(3):
        poll_forge(github_repository, github_repository.server.create_token(BOT))
        advance_clock(transport.REPLICATION_LAG_SECONDS)
    assert len(github_repository.server.requests) == 3


def test_reply_from_lagging_replica_is_not_kept(github_repository):
    record = add_pull_request(github_repository)
    github_repository.add_comment(record.number, "Late")
    poll_forge(github_repository)
    github_repository.add_comment(record.number, "Later")
    github_repository.server.scripted_replies.extend([None, None, HttpReply(304)])
    assert poll_forge(github_repository) == ["Late"]
    assert poll_forge(github_repository) == ["Late", "Later"]


def test_item_after_full_last_page_is_found(github_repository, forge, monkeypatch):
    monkeypatch.setattr(github, "_PAGE_SIZE", 2)
    for count in range(1, 6):
        github_repository.create_issue("An issue", labels=["go"])
        assert len(forge.list_issues("go")) == count


def test_graphql_lists_span_pages_and_omit_forks(github_repository, forge):
    github_repository.server.max_page_size = 2
    for index in range(5):
        add_pull_request(github_repository, index, is_from_fork=index == 1)
    number = github_repository.create_issue("An issue", labels=["a", "b", "c", "d", "go"])
    assert [item.number for item in forge.list_open_pull_requests()] == [1, 3, 4, 5]
    assert forge.find_pull_request("b1") is None
    assert forge.get_issue_history(forge.get_issue(number), "go").labelling.actor == MAINTAINER


def test_app_is_not_mistaken_for_user_with_same_name(github_repository, forge):
    number = github_repository.create_issue("An issue", author=STRANGER)
    github_repository.add_label(number, "go", f"{MAINTAINER}[bot]")
    assert "not labelled by" in find_trust_problem(forge, forge.get_issue(number), "go")


def test_history_that_is_older_than_issue_is_an_outage(github_repository, forge):
    issue = forge.get_issue(github_repository.create_issue("An issue", labels=["go"]))
    github_repository.issues[issue.number].updated_at = "2020-01-01T00:00:00Z"
    with pytest.raises(ForgeUnavailableError, match="outdated"):
        forge.get_issue_history(issue, "go")


def test_token_without_access_to_checks_lists_pull_requests(github_repository, forge):
    add_pull_request(github_repository)
    github_repository.can_read_checks = False
    assert [item.cache_version for item in forge.list_open_pull_requests()] == [None]


def test_failed_check_runs_and_end_of_log(github_repository, forge):
    commit = add_pull_request(github_repository).head_commit
    log = "x" * transport.MAX_LOG_BYTES + f"{github_repository.token} failed"
    github_repository.add_check_run(commit, "failure", name="job", log=log)
    github_repository.add_check_run(commit, "timed_out", name="external", summary="Too slow", app="other")
    for conclusion in ("success", "cancelled", "skipped", None):
        github_repository.add_check_run(commit, conclusion, name=str(conclusion))
    job, external = forge.list_failed_checks(forge.get_pull_request(1))
    text = forge.read_check_log(job)  # the stand-in fails the test if the token follows the redirect
    assert text.endswith("x[secret] failed") and len(text) <= transport.MAX_LOG_BYTES
    assert (external.summary, forge.read_check_log(external)) == ("Too slow", "")
    github_repository.server.scripted_replies.append(HttpReply(410))
    assert forge.read_check_log(job) == ""


@pytest.mark.parametrize(
    ("status_code", "body", "headers", "expected_seconds"),
    [
        (403, {}, {"Retry-After": 90}, 90),
        (429, {}, {"Retry-After": "{date}"}, 600),
        (403, {}, {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": "{time}"}, 600),
        (403, {"message": "You have exceeded a secondary rate limit."}, {}, 60),
        (
            200,
            {"errors": [{"type": "RATE_LIMITED"}]},
            {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": "{time}"},
            600,
        ),
    ],
)
def test_rate_limit_blocks_later_commands_until_it_ends(
    github_repository, advance_clock, status_code, body, headers, expected_seconds
):
    reset_time = int(time.time()) + 600
    values = {"time": reset_time, "date": formatdate(reset_time, usegmt=True)}
    headers = {name: str(value).format(**values) for name, value in headers.items()}
    github_repository.server.scripted_replies.append(HttpReply(status_code, body, headers))
    for expected_request_count in (1, 0):
        with pytest.raises(ForgeUnavailableError, match="rate limit") as raised:
            poll_forge(github_repository)
        assert raised.value.retry_after_seconds == pytest.approx(expected_seconds, abs=20)
        assert len(github_repository.server.requests) == expected_request_count
    advance_clock(expected_seconds + 1)
    assert poll_forge(github_repository) == []


def test_repeated_secondary_limits_back_off_until_request_succeeds(github_repository, forge, advance_clock):
    delays = []
    for is_limited in (True, True, True, False, True):
        github_repository.server.scripted_replies.append(HttpReply(429) if is_limited else None)
        try:
            forge.get_default_branch()
        except ForgeUnavailableError as error:
            delays.append(error.retry_after_seconds)
            advance_clock(delays[-1])
    assert delays == [60, 120, 240, 60]


def test_last_permitted_request_succeeds_and_next_is_not_sent(github_repository, forge):
    headers = {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(time.time()) + 600}
    github_repository.server.scripted_replies.append(HttpReply(200, {"default_branch": "trunk"}, headers))
    assert forge.get_default_branch() == "trunk"
    with pytest.raises(ForgeUnavailableError):
        forge.get_default_branch()
    assert len(github_repository.server.requests) == 1


def test_writes_are_spaced_and_not_repeated_after_outage(github_repository, monkeypatch):
    delays = []
    monkeypatch.setattr(github, "WRITE_INTERVAL_SECONDS", 1000)
    monkeypatch.setattr(time, "sleep", delays.append)
    with github_repository.open_client() as forge:
        issue = forge.get_issue(github_repository.create_issue("An issue"))
        forge.create_comment(issue, "First")
        github_repository.server.scripted_replies.append(HttpReply(502))
        with pytest.raises(ForgeUnavailableError):
            forge.create_comment(issue, "Second")
    assert delays == pytest.approx([0, 1000], abs=100)
    assert github_repository.list_comments(issue.number) == ["First"]


@pytest.mark.parametrize(
    "reply",
    [
        HttpReply(503),
        HttpReply(200, b"<html>Sign in", {"ETag": '"a"'}),
        HttpReply(200, b"[", {"Content-Length": 9}),
    ],
)
def test_outage_is_typed_and_next_request_recovers(github_repository, forge, reply):
    github_repository.server.scripted_replies.append(reply)
    with pytest.raises(ForgeUnavailableError):
        forge.list_issues("go")
    assert forge.list_issues("go") == []


def test_refused_connection_is_an_outage(github_repository):
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        github_repository.server_url = f"http://127.0.0.1:{unused_socket.getsockname()[1]}"
        with github_repository.open_client() as forge, pytest.raises(ForgeUnavailableError):
            forge.get_default_branch()


def test_missing_permission_is_not_an_outage_and_token_is_redacted(github_repository, forge):
    github_repository.server.scripted_replies.append(HttpReply(403, {"message": github_repository.token}))
    with pytest.raises(ForgeRequestError, match="permissions") as raised:
        forge.has_write_access(MAINTAINER)
    assert github_repository.token not in str(raised.value)


def test_link_to_another_origin_is_not_followed(github_repository, forge):
    link = f'<http://localhost:{github_repository.server.server_port}/api/v3/next>; rel="next"'
    github_repository.server.scripted_replies.append(HttpReply(200, [], {"Link": link}))
    with pytest.raises(ForgeRequestError, match="another server"):
        forge.list_issues("go")
    assert len(github_repository.server.requests) == 1


def test_cache_has_no_token_and_damage_is_a_miss(github_repository):
    github_repository.add_comment(add_pull_request(github_repository).number, "Hello")
    poll_forge(github_repository)
    paths = list((github_repository.directory / "cache").iterdir())
    assert paths and all(github_repository.token not in path.name + path.read_text() for path in paths)
    for path in paths:
        path.write_bytes(b"\xff{")
    assert poll_forge(github_repository) == ["Hello"]


def test_stand_in_rejects_what_github_does_not_document(github_repository):
    operation = GithubOperation("POST", "/repos/{owner}/{repo}/pulls")
    operation.validate_request_body({"head": "a", "base": "b"})
    for body in (
        {"head": "a"},
        {"head": "a", "base": "b", "draft": "yes"},
        {"head": "a", "base": "b", "wip": True},
    ):
        with pytest.raises(AssertionError):
            operation.validate_request_body(body)
    for status_code, reply in ((200, {}), (201, {"state": "merged"}), (201, {"head": {"name": "a"}})):
        with pytest.raises(AssertionError):
            operation.complete_reply(status_code, reply)
    with pytest.raises(AssertionError):
        operation.parse_parameters({}, {"limit": "1"})
