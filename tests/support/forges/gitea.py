"""A real Gitea on loopback."""

import itertools
import os
import pwd
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2

from tests.support.forges.hosted_repository import BOT, MAINTAINER, STRANGER, USERS, HostedRepository
from tests.support.harness import wait_until
from tests.support.paths import PROJECT_ROOT

GITEA_PROGRAM = PROJECT_ROOT / ".tools/forge/gitea/bin/gitea"
_ADMINISTRATOR = "site-admin"
_TOKEN_SCOPES = ["write:repository", "write:issue", "read:user"]  # the scopes that docs/forges.md lists
# Terminates the server when stdin closes, which also happens if pytest is killed.
_RUN_UNTIL_EOF = '"$@" & read -r _; kill -9 $!; wait'
_CONFIGURATION = """
RUN_USER = {user}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
LOCAL_ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[repository]
ROOT = {repository_root}
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 30000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[oauth2]
ENABLED = false
[queue]
TYPE = channel
[indexer]
ISSUE_INDEXER_TYPE = db
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
"""


class GiteaServer:
    def __init__(self, url, password, repository_root):
        self.url, self.repository_root = url, repository_root
        self.client = httpx2.Client(base_url=f"{url}/api/v1", timeout=60, trust_env=False)
        self.tokens = {}
        self._password = password
        self._repository_counter = itertools.count(1)

    def is_ready(self):
        with suppress(httpx2.TransportError):
            return self.client.get("/version").is_success
        return False

    def create_user(self, login):
        fields = {"username": login, "email": f"{login}@example.com", "password": self._password}
        self.request_json(_ADMINISTRATOR, "POST", "/admin/users", **fields, must_change_password=False)
        scopes = ["all"] if login == MAINTAINER else _TOKEN_SCOPES
        self.tokens[login] = self.request_json(
            login, "POST", f"/users/{login}/tokens", name="t", scopes=scopes
        )["sha1"]

    def create_repository(self, directory):
        name = f"project-{next(self._repository_counter)}"
        self.request_json(MAINTAINER, "POST", "/user/repos", name=name, private=True, default_branch="main")
        repository = GiteaRepository(self, name, directory)
        repository.set_permission(BOT, "write")
        repository.set_permission(STRANGER, "read")
        return repository

    def send_request(self, user, method, path, **fields):
        auth = (user, self.tokens.get(user, self._password))
        return self.client.request(method, path, auth=auth, json=fields or None)

    def request_json(self, user, method, path, **fields):
        response = self.send_request(user, method, path, **fields)
        assert response.is_success, f"{method} {path}: {response.status_code} {response.text}"
        return response.json() if response.content else None


@contextmanager
def start_gitea():
    # pytest's temporary directories are private, and the server may run as another user.
    with tempfile.TemporaryDirectory(dir="/tmp", prefix="gitea-", ignore_cleanup_errors=True) as name:
        directory, program = Path(name), GITEA_PROGRAM
        account = pwd.getpwuid(os.getuid()) if os.getuid() else pwd.getpwnam("nobody")  # Gitea refuses root
        options = {
            "cwd": directory,
            "env": {"PATH": os.environ["PATH"], "HOME": name, "USER": account.pw_name},
        }
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        configuration_path = directory / "app.ini"
        repository_root = directory / "repositories"
        configuration_path.write_text(
            _CONFIGURATION.format(user=account.pw_name, port=port, repository_root=repository_root)
        )
        if not os.getuid():
            program = shutil.copy(program, directory)
            for path in (directory, configuration_path, program):
                os.chown(path, account.pw_uid, account.pw_gid)
            options |= {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
        command = [program, "--work-path", name, "--config", configuration_path]
        password = secrets.token_hex(12)
        create_administrator = (
            f"admin user create --admin --username {_ADMINISTRATOR} --password {password} "
            "--email admin@example.com --must-change-password=false"
        )
        for arguments in ("migrate", create_administrator):
            result = subprocess.run([*command, *arguments.split()], capture_output=True, text=True, **options)
            assert result.returncode == 0, result.stdout + result.stderr
        server = GiteaServer(f"http://127.0.0.1:{port}", password, repository_root)
        with (
            (directory / "server.log").open("w") as log,
            subprocess.Popen(
                ["sh", "-c", _RUN_UNTIL_EOF, "sh", *command, "web"],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                **options,
            ),
            server.client,
        ):
            try:
                wait_until(server.is_ready)
            except AssertionError as error:
                error.add_note(Path(log.name).read_text())
                raise
            for login in USERS:
                server.create_user(login)
            yield server


class GiteaRepository(HostedRepository):
    kind = "gitea"

    def __init__(self, server, name, directory):
        git_directory = server.repository_root / MAINTAINER / f"{name}.git"
        super().__init__(server.url, name, server.tokens, directory, git_directory)
        self.server = server
        self.api_path = f"/repos/{MAINTAINER}/{name}"
        self._label_ids = {}

    def request_json(self, method, path, user=MAINTAINER, **fields):
        return self.server.request_json(user, method, self.api_path + path, **fields)

    def get_issue_state(self, number):
        return self.request_json("GET", f"/issues/{number}")["state"]

    def set_permission(self, user, permission):
        self.request_json("PUT", f"/collaborators/{user}", permission=permission)

    def add_label(self, number, label, user=MAINTAINER):
        if label not in self._label_ids:
            self._label_ids[label] = self.request_json("POST", "/labels", name=label, color="#00aa00")["id"]
        self.request_json("POST", f"/issues/{number}/labels", user, labels=[self._label_ids[label]])

    def remove_label(self, number, label, user=MAINTAINER):
        self.request_json("DELETE", f"/issues/{number}/labels/{self._label_ids[label]}", user)

    def add_dependency(self, number, blocker_number):
        self.request_json(
            "POST", f"/issues/{number}/dependencies", owner=MAINTAINER, repo=self.name, index=blocker_number
        )

    def create_pull_request(self, head_branch, body):
        return self.request_json(
            "POST", "/pulls", BOT, head=head_branch, base="main", title="Fix", body=body
        )["number"]

    def add_comment(self, number, body, author=MAINTAINER):
        self.request_json("POST", f"/issues/{number}/comments", author, body=body)

    def add_review(self, number, body="", *, event="COMMENT", comments=(), author=MAINTAINER):
        comments = [{"path": path, "new_position": line, "body": text} for path, line, text in comments]
        event = "APPROVED" if event == "APPROVE" else event
        self.request_json(
            "POST", f"/pulls/{number}/reviews", author, body=body, event=event, comments=comments
        )

    def set_status(self, commit, state, *, context="ci", description=""):
        self.request_json(
            "POST", f"/statuses/{commit}", state=state, context=context, description=description
        )

    def squash_merge(self, number, *, delete_branch=False):
        def try_merge():  # Gitea answers 405 until it has checked for conflicts in the background
            path = f"{self.api_path}/pulls/{number}/merge"
            response = self.server.send_request(
                MAINTAINER, "POST", path, Do="squash", delete_branch_after_merge=delete_branch
            )
            assert response.status_code in (200, 405), response.text
            time.sleep(0 if response.is_success else 0.3)
            return response.is_success

        wait_until(try_merge)

    def _create_issue(self, title, body, author):
        return self.request_json("POST", "/issues", author, title=title, body=body)["number"]

    def _edit_issue(self, number, user, fields):
        self.request_json("PATCH", f"/issues/{number}", user, **fields)

    def _list_pull_requests(self):
        # In a list, the head commit lags behind a push.
        items = self.request_json("GET", "/pulls?state=all&limit=50")
        return [self.request_json("GET", f"/pulls/{item['number']}") for item in items]

    def _list_comments(self, number):
        comments = self.request_json("GET", f"/issues/{number}/comments")
        if self.request_json("GET", f"/issues/{number}")["pull_request"]:
            for review in self.request_json("GET", f"/pulls/{number}/reviews?limit=50"):
                comments += self.request_json("GET", f"/pulls/{number}/reviews/{review['id']}/comments")
        return comments
