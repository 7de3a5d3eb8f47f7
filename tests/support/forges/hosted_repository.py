"""The test-side interface of a repository on a forge, which is the same for Gitea and the GitHub stand-in."""

import os
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

from loomwork.orchestrator.forge.cache import ForgeCache
from loomwork.orchestrator.forge.connection import create_client
from loomwork.orchestrator.forge.models import ForgeKind, ForgeRepository

MAINTAINER = "maintainer"  # owns the repository
BOT = "loomwork-bot"  # has write access, and is the user of Loomwork's token
STRANGER = "stranger"  # has read access
USERS = (MAINTAINER, BOT, STRANGER)


def wait_for_next_second():
    """Forges store times in whole seconds."""
    time.sleep(1.01 - time.time() % 1)


class HostedRepository(ABC):
    """A private repository. Its methods act as the forge's users, and do not use Loomwork's clients."""

    kind = None

    def __init__(self, server_url, name, tokens, directory, git_directory):
        self.server_url, self.name, self.tokens, self.directory = server_url, name, tokens, directory
        self.git_directory = git_directory  # the server's bare repository
        self.url = f"{server_url}/{MAINTAINER}/{name}"
        self.token = tokens[BOT]

    @property
    def environment(self):
        return {"LOOMWORK_FORGE": self.kind, f"{self.kind.upper()}_TOKEN": self.token}

    def connect_harness(self, harness):
        """Make this repository the harness's `origin`, push its `main`, and give its commands the token."""
        harness.run_git("remote", "add", "origin", f"{self.url}.git")
        self.run_git("push", "-q", "origin", "main", cwd=harness.root)
        harness.environment |= self.environment

    def open_client(self, token=None, owner=MAINTAINER):
        repository = ForgeRepository(ForgeKind(self.kind), self.server_url, owner, self.name)
        return closing(create_client(repository, token or self.token, ForgeCache(self.directory / "cache")))

    def run_git(self, *arguments, cwd=None):
        """Run git with the maintainer's credentials."""
        settings = {
            "user.name": MAINTAINER,
            "user.email": f"{MAINTAINER}@example.com",
            "credential.helper": f"!echo username={MAINTAINER}; echo password={self.tokens[MAINTAINER]}; :",
        }
        result = subprocess.run(
            ["git", *(part for item in settings.items() for part in ("-c", "=".join(item))), *arguments],
            cwd=cwd or self.directory,
            env={"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", "GIT_TERMINAL_PROMPT": "0"},
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def run_server_git(self, *arguments):
        return self.run_git(f"--git-dir={self.git_directory}", *arguments)

    def list_branches(self):
        """Return each branch's commit, by name."""
        listing = self.run_server_git("branch", "--format=%(refname:lstrip=2) %(objectname)")
        return dict(map(str.split, listing.splitlines()))

    def create_clone(self):
        """Return the directory of a new clone."""
        directory = Path(tempfile.mkdtemp(dir=self.directory))
        self.run_git("clone", "-q", self.url, str(directory))
        return directory

    def push_commit(self, branch, files, message="A commit by the maintainer", start_branch="main"):
        """Commit `files` to `branch`, which starts at `start_branch` if it is new. Return the commit."""
        directory = self.create_clone()
        branches = self.run_git("branch", "-r", "--format=%(refname:lstrip=3)", cwd=directory).split()
        if branches:
            parent = branch if branch in branches else start_branch
            self.run_git("checkout", "-q", "--detach", f"origin/{parent}", cwd=directory)
        for name, text in files.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_text(text)
        self.run_git("add", ".", cwd=directory)
        self.run_git("commit", "-q", "-m", message, cwd=directory)
        self.run_git("push", "-q", "origin", f"HEAD:refs/heads/{branch}", cwd=directory)
        return self.run_git("rev-parse", "HEAD", cwd=directory)

    def create_issue(self, title, body="", *, labels=(), author=MAINTAINER):
        """Return the issue's number. The maintainer adds `labels`."""
        number = self._create_issue(title, body, author)
        if labels and author == STRANGER:
            wait_for_next_second()
        for label in labels:
            self.add_label(number, label)
        return number

    def edit_issue(self, number, *, user=MAINTAINER, **fields):
        """Set `title`, `body` or `state`, in a second of its own."""
        wait_for_next_second()
        self._edit_issue(number, user, fields)
        wait_for_next_second()

    def list_pull_requests(self):
        """Return all pull requests, oldest first. `state` is open, closed or merged."""
        return [
            SimpleNamespace(
                number=item["number"],
                title=item["title"],
                body=item["body"] or "",
                state="merged" if item["merged_at"] else item["state"],
                is_draft=item["draft"],
                head_branch=item["head"]["label"].removeprefix(f"{MAINTAINER}:"),
                head_commit=item["head"]["sha"],
                base_branch=item["base"]["ref"],
            )
            for item in sorted(self._list_pull_requests(), key=lambda item: item["number"])
        ]

    def list_comments(self, number, author=None):
        """Return the bodies of the conversation's comments, and then those of the review comments."""
        comments = self._list_comments(number)
        return [comment["body"] for comment in comments if author in (None, comment["user"]["login"])]

    @abstractmethod
    def get_issue_state(self, number): ...

    @abstractmethod
    def set_permission(self, user, permission):
        """`permission` is read, write or admin."""

    @abstractmethod
    def add_label(self, number, label, user=MAINTAINER): ...

    @abstractmethod
    def remove_label(self, number, label, user=MAINTAINER): ...

    @abstractmethod
    def add_dependency(self, number, blocker_number): ...

    @abstractmethod
    def create_pull_request(self, head_branch, body):
        """Open a pull request against `main` as BOT, and return its number."""

    @abstractmethod
    def add_comment(self, number, body, author=MAINTAINER): ...

    @abstractmethod
    def add_review(self, number, body="", *, event="COMMENT", comments=(), author=MAINTAINER):
        """`event` is COMMENT, APPROVE, REQUEST_CHANGES or PENDING. Each comment is (path, line, body)."""

    @abstractmethod
    def set_status(self, commit, state, *, context="ci", description=""):
        """`state` is pending, success, failure or error."""

    @abstractmethod
    def squash_merge(self, number, *, delete_branch=False):
        """Merge as the maintainer. Deleting the branch retargets the pull requests that are based on it."""

    @abstractmethod
    def _create_issue(self, title, body, author): ...

    @abstractmethod
    def _edit_issue(self, number, user, fields): ...

    @abstractmethod
    def _list_pull_requests(self): ...

    @abstractmethod
    def _list_comments(self, number): ...
