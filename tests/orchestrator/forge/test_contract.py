"""What every `Forge` must do, on a real Gitea and on the GitHub stand-in."""

import base64
import os

import pytest

from loomwork.orchestrator.forge.errors import ForgeRequestError
from loomwork.orchestrator.forge.models import CommentKind, PullRequestState, ReviewState
from loomwork.orchestrator.forge.text import MAX_BODY_BYTES, neutralize_text
from loomwork.orchestrator.forge.trust import find_trust_problem
from loomwork.workers.git.client import Git
from tests.support.forges.hosted_repository import BOT, MAINTAINER, STRANGER
from tests.support.harness import wait_until

BRANCH = "loomwork/goal/first"


@pytest.fixture
def forge(hosted_repository):
    with hosted_repository.open_client() as client:
        yield client


def open_pull_request(hosted_repository, forge, **fields):
    hosted_repository.push_commit("main", {"README": "A project\n"})
    hosted_repository.push_commit(BRANCH, {"a.txt": "one\ntwo\n"})
    return forge.create_pull_request(
        **{"head_branch": BRANCH, "base_branch": "main", "title": "First", "body": "Why"} | fields
    )


def test_users_and_write_access(hosted_repository, forge):
    logins = (MAINTAINER, BOT, STRANGER, "nobody-here", "ci[bot]", "")
    assert (forge.get_current_user(), forge.get_default_branch()) == (BOT, "main")
    for permission in ("write", "admin"):
        hosted_repository.set_permission(BOT, permission)
        assert [login for login in logins if forge.has_write_access(login)] == [MAINTAINER, BOT]


def test_issues_by_label_and_number_with_open_dependencies(hosted_repository, forge):
    first = hosted_repository.create_issue("Første", "A body 🙂", labels=["Good first", "a,b"])
    second = hosted_repository.create_issue("Second", labels=["Good first"])
    closed = hosted_repository.create_issue("Closed", labels=["Good first"])
    hosted_repository.create_issue("Unlabelled")
    for blocker in (first, closed):
        hosted_repository.add_dependency(second, blocker)
    hosted_repository.edit_issue(closed, state="closed")

    issues = forge.list_issues("Good first")

    assert [(issue.number, issue.title, issue.body, issue.author) for issue in issues] == [
        (first, "Første", "A body 🙂", MAINTAINER),
        (second, "Second", "", MAINTAINER),
    ]
    assert issues[0].url == f"{hosted_repository.url}/issues/{first}"
    assert forge.list_issues("good FIRST") == issues
    assert forge.list_issues("a,b") == [forge.get_issue(first)] == issues[:1]
    assert forge.list_issues("unknown") == []
    assert [forge.list_dependencies(issue) for issue in issues] == [[], issues[:1]]
    assert not forge.get_issue(closed).is_open
    with pytest.raises(ForgeRequestError, match="no issue #99"):
        forge.get_issue(99)


def test_lists_span_pages(hosted_repository, forge):
    numbers = [hosted_repository.create_issue(f"Issue {index}", labels=["go"]) for index in range(52)]
    if hosted_repository.kind == "github":
        hosted_repository.server.max_page_size = 20
    assert [issue.number for issue in forge.list_issues("go")] == numbers


@pytest.mark.parametrize("field", ["title", "body"])
def test_issue_waits_from_edit_by_stranger_until_it_is_labelled_again(hosted_repository, forge, field):
    def find_problem():
        return find_trust_problem(forge, forge.get_issue(number), "go")

    number = hosted_repository.create_issue("A bug", "Details", labels=["go"], author=STRANGER)
    assert find_problem() is None
    hosted_repository.edit_issue(number, user=STRANGER, **{field: "Something else"})
    hosted_repository.add_comment(number, "What is this?")
    assert STRANGER in find_problem()
    hosted_repository.remove_label(number, "go")
    hosted_repository.add_label(number, "go")
    assert find_problem() is None


def test_comments_and_edits_by_writers_do_not_make_issue_wait(hosted_repository, forge):
    reported = hosted_repository.create_issue("A bug", labels=["go"], author=STRANGER)
    planned = hosted_repository.create_issue("A feature", labels=["go"])
    assert find_trust_problem(forge, forge.get_issue(reported), "go") is None
    hosted_repository.edit_issue(planned, title="A better feature", body="Details")
    hosted_repository.add_comment(reported, "Any news?", STRANGER)
    with hosted_repository.open_client() as restarted:
        issues = restarted.list_issues("go")
        assert [find_trust_problem(restarted, issue, "go") for issue in issues] == [None, None]


def test_label_from_user_without_write_access_is_not_trusted(hosted_repository, forge):
    number = hosted_repository.create_issue("A bug", labels=["other"])
    hosted_repository.set_permission(STRANGER, "write")
    hosted_repository.add_label(number, "go", STRANGER)
    hosted_repository.set_permission(STRANGER, "read")
    assert "not labelled by a user with write" in find_trust_problem(forge, forge.get_issue(number), "go")


def test_pull_request_life_cycle(hosted_repository, forge):
    fixed, unrelated = (hosted_repository.create_issue(title) for title in ("Fixed", "Unrelated"))
    first = open_pull_request(hosted_repository, forge, is_draft=True)
    commit = hosted_repository.push_commit("second", {"b.txt": "b\n"}, start_branch=BRANCH)
    assert forge.find_pull_request("second") is None
    agent_text = f"Closes #{unrelated}, fixes {hosted_repository.url}/issues/{unrelated}"
    body = f"Closes #{fixed}\n\n{neutralize_text(agent_text)}\n{'é' * MAX_BODY_BYTES}"
    second = forge.create_pull_request(head_branch="second", base_branch=BRANCH, title="x" * 300, body=body)

    assert (first.title, first.is_draft, first.author, first.merge_commit) == ("First", True, BOT, None)
    assert (second.head_commit, second.base_branch, second.is_draft) == (commit, BRANCH, False)
    assert second.body.endswith("[truncated]") and second.title.endswith("…")
    assert forge.list_open_pull_requests() == [first, second]
    assert forge.find_pull_request(BRANCH) == forge.get_pull_request(first.number) == first
    with pytest.raises(ForgeRequestError):
        forge.create_pull_request(head_branch=BRANCH, base_branch="main", title="Again", body="")
    with pytest.raises(ForgeRequestError, match="no issue"):
        forge.get_issue(first.number)

    first = forge.update_pull_request(first, title="Renamed", is_open=False)
    assert (first.title, first.body, first.is_draft) == ("Renamed", "Why", True)
    assert forge.find_pull_request(BRANCH).state is PullRequestState.CLOSED
    assert forge.update_pull_request(second, base_branch="main").base_branch == "main"

    hosted_repository.squash_merge(second.number, delete_branch=True)
    merged = forge.find_pull_request("second")
    assert (merged.number, merged.state) == (second.number, PullRequestState.MERGED)
    assert (merged.head_commit, merged.merge_commit) == (commit, hosted_repository.list_branches()["main"])
    assert forge.list_open_pull_requests() == []
    closed_by_branch = forge.find_closed_pull_requests([BRANCH, "second", "missing"], first.number)
    assert closed_by_branch == {BRANCH: forge.find_pull_request(BRANCH), "second": merged}
    assert [item.state for item in hosted_repository.list_pull_requests()] == ["closed", "merged"]
    wait_until(lambda: hosted_repository.get_issue_state(fixed) == "closed")
    assert hosted_repository.get_issue_state(unrelated) == "open"


def test_comments_reviews_replies_and_statuses(hosted_repository, forge):
    pull_request = open_pull_request(hosted_repository, forge)
    number, commit = pull_request.number, pull_request.head_commit
    assert forge.list_comments(pull_request) == forge.list_failed_checks(pull_request) == []
    hosted_repository.add_comment(number, "Hello", STRANGER)
    hosted_repository.add_review(number, "No", event="REQUEST_CHANGES", comments=[("a.txt", 2, "Rename")])
    hosted_repository.add_review(
        number, "Draft", event="PENDING", comments=[("a.txt", 1, "Unsent")], author=STRANGER
    )

    comments = {comment.body: comment for comment in forge.list_comments(pull_request)}
    assert {body: (comment.kind, comment.author) for body, comment in comments.items()} == {
        "Hello": (CommentKind.COMMENT, STRANGER),
        "No": (CommentKind.REVIEW, MAINTAINER),
        "Rename": (CommentKind.REVIEW_COMMENT, MAINTAINER),
    }
    request = comments["Rename"]
    assert comments["No"].review_state is ReviewState.CHANGES_REQUESTED
    assert (request.path, request.line, request.review_id) == ("a.txt", 2, comments["No"].id)

    reply = forge.create_comment(pull_request, "Done", reply_to=request)
    second_reply = forge.create_comment(pull_request, "Really", reply_to=reply)
    answer = forge.create_comment(pull_request, "Hi", reply_to=comments["Hello"])
    listed_comments = forge.list_comments(pull_request)
    assert [item for item in listed_comments if item.thread_id == request.id] == [
        request,
        reply,
        second_reply,
    ]
    assert answer in listed_comments and answer.kind is CommentKind.COMMENT
    assert len({comment.key for comment in listed_comments}) == len(listed_comments)
    assert hosted_repository.list_comments(number, BOT) == ["Hi", "Done", "Really"]

    for context, states in {"lint": ["failure", "success"], "unit": ["error"], "slow": ["pending"]}.items():
        for state in states:
            hosted_repository.set_status(commit, state, context=context, description="2 failed")
    [check] = forge.list_failed_checks(pull_request)
    assert (check.name, check.summary, forge.read_check_log(check)) == ("unit", "2 failed", "")
    hosted_repository.set_status(commit, "failure", context="unit")
    assert forge.list_failed_checks(pull_request)[0].key != check.key


def test_git_pushes_with_token_that_is_neither_stored_nor_traced(hosted_repository, forge, tmp_path):
    commit = hosted_repository.push_commit("main", {"README": "A project\n"})
    directory, trace_path = hosted_repository.create_clone(), tmp_path / "trace"
    variables = dict.fromkeys(("GIT_TRACE", "GIT_TRACE_CURL", "GIT_TRACE2_EVENT"), str(trace_path))
    variables |= {"GIT_TRACE_REDACT": "0", "GIT_TRACE2_CONFIG_PARAMS": "*", "GIT_CONFIG_NOSYSTEM": "1"}
    git = Git(directory, {"PATH": os.environ["PATH"], **variables})
    git.run(
        "config", f"http.{hosted_repository.server_url}/.extraHeader", "Authorization: Basic b2xkOm9sZA=="
    )
    assert not git.is_successful("push", "origin", f"{commit}:refs/heads/new")

    forge.authenticate_git(git).run("push", "origin", f"{commit}:refs/heads/new")

    assert hosted_repository.list_branches()["new"] == commit
    token = hosted_repository.token.encode()
    stored = b"".join(path.read_bytes() for path in (trace_path, *directory.rglob("*")) if path.is_file())
    assert token not in stored and base64.b64encode(b"x-access-token:" + token) not in stored


def test_invalid_token_is_reported_without_its_value(hosted_repository):
    with (
        hosted_repository.open_client("0123456789abcdef") as forge,
        pytest.raises(ForgeRequestError) as raised,
    ):
        forge.list_issues("go")
    assert raised.value.status_code == 401
    assert "expired" in str(raised.value) and "0123456789abcdef" not in str(raised.value)
