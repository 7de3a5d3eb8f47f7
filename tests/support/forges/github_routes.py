"""The REST operations and GraphQL fields that the GitHub stand-in implements."""

import re
from collections import Counter

from tests.support.forges.hosted_repository import MAINTAINER

ROUTES = {}  # a handler returns the reply's known fields, or the URL of a redirect


class GithubApiError(Exception):
    def __init__(self, status_code, message="Not Found"):
        super().__init__(message)
        self.status_code = status_code


def register_route(method, path):
    return lambda handler: ROUTES.setdefault((method, "/repos/{owner}/{repo}" + path), handler)


def get_record(repository, number, *, is_pull_request=False):
    record = repository.issues.get(number)
    if not record or (is_pull_request and not record.head):
        raise GithubApiError(404)
    return record


def check_lengths(title="", body=""):
    if len(title) > 256 or len(body) > 65_536:
        raise GithubApiError(422, "Validation Failed")


@register_route("GET", "")
def get_repository(repository, user):
    return {"default_branch": "main"}


@register_route("GET", "/collaborators/{username}/permission")
def get_permission(repository, user, username):
    if username not in repository.permissions:
        raise GithubApiError(404)
    return {"permission": repository.permissions[username]}


@register_route("GET", "/issues")
def list_issues(repository, user, state="open", labels="", direction="desc"):
    required_labels = set(labels.lower().split(",")) - {""}
    return [
        repository.format_issue(record)
        for _, record in sorted(repository.issues.items(), reverse=direction == "desc")
        if state in ("all", record.state) and required_labels <= set(map(str.lower, record.labels))
    ]


@register_route("GET", "/issues/{issue_number}")
def get_issue(repository, user, issue_number):
    return repository.format_issue(get_record(repository, issue_number))


@register_route("GET", "/issues/{issue_number}/dependencies/blocked_by")
def list_blockers(repository, user, issue_number):
    return [get_issue(repository, user, number) for number in get_record(repository, issue_number).blockers]


@register_route("GET", "/issues/{issue_number}/comments")
def list_comments(repository, user, issue_number):
    return list(get_record(repository, issue_number).comments)


@register_route("POST", "/issues/{issue_number}/comments")
def create_comment(repository, user, issue_number, body):
    check_lengths(body=body)
    return repository.add_comment(get_record(repository, issue_number).number, body, user)


@register_route("GET", "/pulls")
def list_pull_requests(repository, user, state="open", head=None):
    return [
        repository.format_pull_request(record)
        for record in reversed(repository.issues.values())
        if record.head and state in ("all", record.state) and head in (None, f"{MAINTAINER}:{record.head}")
    ]


@register_route("POST", "/pulls")
def create_pull_request(repository, user, head, base, title, body="", draft=False):
    check_lengths(title, body)
    if not {head, base} <= repository.branches.keys() or not repository.has_new_commits(base, head):
        raise GithubApiError(422, f"No commits between {base} and {head}")
    if any((item.head, item.base, item.state) == (head, base, "open") for item in repository.issues.values()):
        raise GithubApiError(422, f"A pull request already exists for {MAINTAINER}:{head}.")
    record = repository.add_record(title, body, user, head=head, base=base, is_draft=draft)
    repository.are_branches_stale = True
    repository.refresh_pull_requests()
    return repository.format_pull_request(record)


@register_route("GET", "/pulls/{pull_number}")
def get_pull_request(repository, user, pull_number):
    return repository.format_pull_request(get_record(repository, pull_number, is_pull_request=True))


@register_route("PATCH", "/pulls/{pull_number}")
def update_pull_request(repository, user, pull_number, **fields):
    record = get_record(repository, pull_number, is_pull_request=True)
    check_lengths(fields.get("title", ""), fields.get("body", ""))
    if "base" in fields and (record.state != "open" or fields["base"] not in repository.branches):
        raise GithubApiError(422, "Cannot change the base branch")
    if fields.get("state") == "open" and (record.merge_commit or record.head not in repository.branches):
        raise GithubApiError(422, "state cannot be changed")
    vars(repository.touch_record(pull_number)).update(fields)
    return repository.format_pull_request(record)


@register_route("GET", "/pulls/{pull_number}/reviews")
def list_reviews(repository, user, pull_number):
    return list(repository.issues[pull_number].reviews)


@register_route("GET", "/pulls/{pull_number}/comments")
def list_review_comments(repository, user, pull_number):
    return list(repository.issues[pull_number].review_comments)


@register_route("POST", "/pulls/{pull_number}/comments/{comment_id}/replies")
def create_reply(repository, user, pull_number, comment_id, body):
    check_lengths(body=body)
    comments = repository.issues[pull_number].review_comments
    parent = next(
        (item for item in comments if item["id"] == comment_id and "in_reply_to_id" not in item), None
    )
    if not parent:
        raise GithubApiError(404)
    repository.add_review(pull_number, comments=[(parent["path"], parent["line"], body)], author=user)
    comments[-1]["in_reply_to_id"] = comment_id
    return comments[-1]


@register_route("GET", "/commits/{ref}/status")
def get_combined_status(repository, user, ref):
    return {"statuses": list(repository.statuses.get(ref, {}).values())}


@register_route("GET", "/commits/{ref}/check-runs")
def list_check_runs(repository, user, ref):
    return {"check_runs": list(repository.check_runs.get(ref, {}).values())}


@register_route("GET", "/actions/jobs/{job_id}/logs")
def get_log_url(repository, user, job_id):
    return f"http://localhost:{repository.server.server_port}/logs/{job_id}"  # another origin


def build_graphql_root(repository, user, max_page_size):
    def build_actor(login):
        return {
            "__typename": "Bot" if login.endswith("[bot]") else "User",
            "login": login.removesuffix("[bot]"),
        }

    def build_connection(nodes, first, after=None):
        assert 1 <= first <= 100
        end = int(after or 0) + min(first, max_page_size)
        page_info = {"hasNextPage": end < len(nodes), "endCursor": str(end)}
        return {"nodes": nodes[int(after or 0) : end], "pageInfo": page_info}

    def count_states(states):
        return [{"state": state.upper(), "count": count} for state, count in sorted(Counter(states).items())]

    def build_rollup(commit):
        if not repository.can_read_checks:
            raise GithubApiError(403, "Resource not accessible by personal access token")
        runs, statuses = (
            items.get(commit, {}).values() for items in (repository.check_runs, repository.statuses)
        )
        contexts = {
            "checkRunCountsByState": count_states(run["conclusion"] or run["status"] for run in runs),
            "statusContextCountsByState": count_states(status["state"] for status in statuses),
        }
        return {"contexts": contexts} if runs or statuses else None

    def build_pull_request(record):
        return {
            "number": record.number,
            "url": f"{repository.url}/pull/{record.number}",
            "title": record.title,
            "body": record.body,
            "author": build_actor(record.author),
            "isDraft": record.is_draft,
            "isCrossRepository": record.is_from_fork,
            "headRefName": record.head,
            "headRefOid": record.head_commit,
            "baseRefName": record.base,
            "updatedAt": record.updated_at,
            "comments": {"totalCount": len(record.comments)},
            "reviews": {"totalCount": len(record.reviews)},
            "commits": {
                "nodes": [{"commit": {"statusCheckRollup": lambda _: build_rollup(record.head_commit)}}]
            },
        }

    def list_pull_request_nodes(_info, states, **page):
        records = [item for item in repository.issues.values() if item.head and item.state.upper() in states]
        return build_connection(list(map(build_pull_request, records)), **page)

    def get_issue_node(_info, number):
        record = get_record(repository, number)

        def list_timeline(_info, **arguments):
            item_types = arguments.pop("itemTypes")
            nodes = [
                {"__typename": kind, "actor": build_actor(actor), "createdAt": time, "label": {"name": label}}
                for kind, actor, time, label in record.timeline
                if re.sub(r"\B(?=[A-Z])", "_", kind).upper() in item_types
            ]
            return build_connection(nodes, **arguments)

        edits = [{"editor": build_actor(editor), "editedAt": time} for editor, time in record.body_edits]
        return {
            "updatedAt": record.updated_at,
            "timelineItems": list_timeline,
            "userContentEdits": lambda _info, **page: build_connection(edits, **page),
        }

    def get_repository_node(_info, owner, name, **_):
        if (owner, name) != (MAINTAINER, repository.name):
            raise GithubApiError(404, "Could not resolve to a Repository")
        return {"pullRequests": list_pull_request_nodes, "issue": get_issue_node}

    return {"viewer": {"login": user}, "repository": get_repository_node}
