"""The state of the GitHub stand-in's repository, and the actions of its users."""

import itertools
import re
import threading
import time
from dataclasses import dataclass, field

from tests.support.forges.hosted_repository import BOT, MAINTAINER, STRANGER, HostedRepository

_REVIEW_STATES = {"COMMENT": "COMMENTED", "APPROVE": "APPROVED", "REQUEST_CHANGES": "CHANGES_REQUESTED"}
_CLOSING_REFERENCE = re.compile(r"\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):?\s+#(\d+)", re.IGNORECASE)


def format_current_time():
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time()))


@dataclass
class IssueRecord:
    """An issue or, if it has `head`, a pull request."""

    number: int
    title: str
    body: str
    author: str
    state: str = "open"
    updated_at: str = field(default_factory=format_current_time)
    labels: list = field(default_factory=list)
    blockers: list = field(default_factory=list)
    timeline: list = field(default_factory=list)  # (GraphQL type, actor, time, label)
    body_edits: list = field(default_factory=list)  # (editor, time)
    comments: list = field(default_factory=list)
    head: str | None = None
    head_commit: str | None = None
    base: str | None = None
    is_draft: bool = False
    is_from_fork: bool = False
    merge_commit: str | None = None
    reviews: list = field(default_factory=list)
    review_comments: list = field(default_factory=list)


class GithubRepository(HostedRepository):
    kind = "github"

    def __init__(self, server, tokens, directory):
        super().__init__(server.url, "project", tokens, directory, directory / "remote.git")
        self.server = server
        self.lock = threading.RLock()
        self.run_git("init", "-q", "--bare", "-b", "main", str(self.git_directory))
        self.branches = {}
        self.are_branches_stale = False
        self.permissions = {MAINTAINER: "admin", BOT: "write", STRANGER: "read"}
        self.can_read_checks = True
        self.issues = {}
        self.statuses = {}  # by commit, then by context
        self.check_runs = {}  # by commit, then by name
        self.job_logs = {}
        self._ids = itertools.count(1000)

    def refresh_pull_requests(self):
        """Apply the pushes since the last call."""
        with self.lock:
            if not self.are_branches_stale:
                return
            self.are_branches_stale = False
            self.branches = self.list_branches()
            for record in self.issues.values():
                if record.head and record.state == "open" and not record.is_from_fork:
                    if not {record.head, record.base} <= self.branches.keys():
                        self.touch_record(record.number).state = "closed"
                    elif record.head_commit != self.branches[record.head]:
                        self.touch_record(record.number).head_commit = self.branches[record.head]
                        self.run_server_git(
                            "update-ref", f"refs/pull/{record.number}/head", record.head_commit
                        )

    def touch_record(self, number):
        self.issues[number].updated_at = format_current_time()
        return self.issues[number]

    def add_record(self, title, body, author, **fields):
        with self.lock:
            record = IssueRecord(len(self.issues) + 1, title, body, author, **fields)
            self.issues[record.number] = record
            return record

    def build_comment(self, number, body, author, **fields):
        comment_id = next(self._ids)
        url = f"{self.url}/issues/{number}#comment-{comment_id}"
        return {"id": comment_id, "html_url": url, "user": {"login": author}, "body": body, **fields}

    def format_issue(self, record):
        blockers = [self.issues[number] for number in record.blockers]
        return self._format_common_fields(record) | {
            "labels": [{"name": label} for label in record.labels],
            "comments": len(record.comments),
            "issue_dependencies_summary": {
                "blocked_by": sum(blocker.state == "open" for blocker in blockers),
                "total_blocked_by": len(blockers),
            },
            **({"pull_request": {}} if record.head else {}),
        }

    def format_pull_request(self, record):
        head_repository = {"id": 2 if record.is_from_fork else 1}
        return self._format_common_fields(record) | {
            "draft": record.is_draft,
            "head": {
                "label": f"{MAINTAINER}:{record.head}",
                "ref": record.head,
                "sha": record.head_commit,
                "repo": head_repository,
            },
            "base": {"ref": record.base, "sha": self.branches.get(record.base, ""), "repo": {"id": 1}},
            "closed_at": record.updated_at if record.state == "closed" else None,
            "merged_at": record.updated_at if record.merge_commit else None,
            "merge_commit_sha": record.merge_commit or "f" * 40,  # an open pull request has a test merge
        }

    def get_issue_state(self, number):
        return self.issues[number].state

    def set_permission(self, user, permission):
        self.permissions[user] = permission

    def add_label(self, number, label, user=MAINTAINER):
        with self.lock:
            record = self.touch_record(number)
            record.labels.append(label)
            record.timeline.append(("LabeledEvent", user, record.updated_at, label))

    def remove_label(self, number, label, user=MAINTAINER):
        self.touch_record(number).labels.remove(label)

    def add_dependency(self, number, blocker_number):
        self.issues[number].blockers.append(blocker_number)

    def create_pull_request(self, head_branch, body):
        self.refresh_pull_requests()
        fields = {"head": head_branch, "head_commit": self.branches[head_branch], "base": "main"}
        return self.add_record("Fix", body, BOT, **fields).number

    def add_comment(self, number, body, author=MAINTAINER):
        comment = self.build_comment(number, body, author, created_at=format_current_time())
        self.touch_record(number).comments.append(comment)
        return comment

    def add_review(self, number, body="", *, event="COMMENT", comments=(), author=MAINTAINER):
        with self.lock:
            record = self.touch_record(number)
            review = self.build_comment(number, body, author, state=_REVIEW_STATES.get(event, event))
            record.reviews.append(
                review if event == "PENDING" else review | {"submitted_at": record.updated_at}
            )
            for path, line, text in comments:
                fields = {"path": path, "line": line, "side": "RIGHT", "diff_hunk": f"@@ -0,0 +{line} @@"}
                fields |= {"pull_request_review_id": review["id"], "created_at": record.updated_at}
                record.review_comments.append(self.build_comment(number, text, author, **fields))

    def set_status(self, commit, state, *, context="ci", description=""):
        status = {"id": next(self._ids), "state": state, "context": context, "description": description}
        self.statuses.setdefault(commit, {})[context] = status

    def add_check_run(self, commit, conclusion, *, name="test", summary=None, log=None, app="github-actions"):
        run_id = next(self._ids)
        self.check_runs.setdefault(commit, {})[name] = {
            "id": run_id,
            "name": name,
            "status": "completed" if conclusion else "in_progress",
            "conclusion": conclusion,
            "output": {"summary": summary},
            "app": {"slug": app},
        }
        if log is not None:
            self.job_logs[run_id] = log

    def squash_merge(self, number, *, delete_branch=False):
        with self.lock:
            self.refresh_pull_requests()
            record = self.touch_record(number)
            assert record.state == "open"
            tree = self.run_server_git("merge-tree", "--write-tree", record.base, record.head)
            messages = self.run_server_git(
                "log", "--reverse", "--format=* %B", f"{record.base}..{record.head}"
            )
            message = f"{record.title} (#{number})\n\n{messages}"
            record.merge_commit = self.run_server_git("commit-tree", tree, "-p", record.base, "-m", message)
            self.run_server_git("update-ref", f"refs/heads/{record.base}", record.merge_commit)
            record.state = "closed"
            for reference in _CLOSING_REFERENCE.findall(f"{record.body}\n{message}"):
                if record.base == "main" and int(reference) in self.issues:
                    self.touch_record(int(reference)).state = "closed"
            if delete_branch:
                for dependent in self.issues.values():
                    if dependent.base == record.head and dependent.state == "open":
                        self.touch_record(dependent.number).base = record.base
                self.run_server_git("update-ref", "-d", f"refs/heads/{record.head}")
            self.are_branches_stale = True

    def has_new_commits(self, base, head):
        return self.run_server_git("rev-list", "--count", f"{base}..{head}") != "0"

    def _create_issue(self, title, body, author):
        return self.add_record(title, body, author).number

    def _edit_issue(self, number, user, fields):
        with self.lock:
            record = self.touch_record(number)
            vars(record).update(fields)
            if "title" in fields:
                record.timeline.append(("RenamedTitleEvent", user, record.updated_at, None))
            if "body" in fields:
                record.body_edits.insert(0, (user, record.updated_at))

    def _list_pull_requests(self):
        with self.lock:
            self.refresh_pull_requests()
            return [self.format_pull_request(record) for record in self.issues.values() if record.head]

    def _list_comments(self, number):
        return self.issues[number].comments + self.issues[number].review_comments

    def _format_common_fields(self, record):
        return {
            "id": record.number,
            "number": record.number,
            "html_url": f"{self.url}/{'pull' if record.head else 'issues'}/{record.number}",
            "title": record.title,
            "body": record.body or None,
            "user": {"login": record.author},
            "state": record.state,
            "updated_at": record.updated_at,
        }
