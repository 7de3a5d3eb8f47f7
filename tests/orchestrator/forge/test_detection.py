import pytest

from loomwork.orchestrator.forge.credentials import add_git_credentials, find_token
from loomwork.orchestrator.forge.github import get_api_url
from loomwork.orchestrator.forge.remotes import parse_remote_url
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.git.client import Git


def parse_remote(url, kind=None, server_url=None, **environ):
    return parse_remote_url(url, kind=kind, server_url=server_url, environ=environ)


@pytest.mark.parametrize(
    ("url", "options", "kind", "server_url"),
    [
        ("git@github.com:team/app.git", {}, "github", "https://github.com"),
        ("ssh://git@ssh.github.com:443/team/app", {}, "github", "https://github.com"),
        ("https://me:secret@GitHub.com/team/app.git/", {}, "github", "https://github.com"),
        ("acme@acme.ghe.com:team/app.git", {}, "github", "https://acme.ghe.com"),
        ("https://github.example.com/team/app", {}, "github", "https://github.example.com"),
        ("git@example.com:team/app", {"GH_HOST": "example.com"}, "github", "https://example.com"),
        ("https://a.test/team/app", {"GITHUB_SERVER_URL": "https://a.test"}, "github", "https://a.test"),
        ("ssh://git@codeberg.org:2222/team/app.git", {}, "gitea", "https://codeberg.org"),
        ("http://[::1]:3000/git/team/app.git", {"kind": "gitea"}, "gitea", "http://[::1]:3000/git"),
        ("work:team/app", {"server_url": "https://github.com/"}, "github", "https://github.com"),
    ],
)
def test_remote_url_identifies_repository(url, options, kind, server_url):
    repository = parse_remote(url, **options)
    assert (repository.kind, repository.url) == (kind, f"{server_url}/team/app")


@pytest.mark.parametrize(
    "url", ["/srv/team/app", "https://me:secret@github.com/app", "https://github.com/../app", "http://[x/a/b"]
)
def test_unusable_remote_url_is_rejected_without_its_password(url):
    with pytest.raises(InvalidRequestError, match="git remote -v") as raised:
        parse_remote(url)
    assert "secret" not in str(raised.value)


def test_invalid_server_url_names_setting():
    with pytest.raises(InvalidRequestError, match="Set forge-url"):
        parse_remote("git@a.test:team/app", "gitea", "https://a.test:port")


def test_unknown_host_names_setting():
    with pytest.raises(InvalidRequestError, match='forge = "gitea"'):
        parse_remote("https://code.example.com/team/app")


def test_api_url_of_each_github_product():
    assert list(map(get_api_url, ["https://github.com", "https://acme.ghe.com", "https://a.test:8443"])) == [
        "https://api.github.com",
        "https://api.acme.ghe.com",
        "https://a.test:8443/api/v3",
    ]


def test_token_goes_only_to_its_kind_of_server():
    cloud, enterprise, gitea = (
        parse_remote(f"https://{host}/team/app") for host in ("github.com", "github.a.test", "gitea.a.test")
    )
    environ = {"GH_TOKEN": "cloud\n"}
    assert find_token(cloud, environ | {"GH_ENTERPRISE_TOKEN": "server"}, is_configured=False) == "cloud"
    assert find_token(enterprise, environ | {"GH_ENTERPRISE_TOKEN": "server"}, is_configured=True) == "server"
    assert find_token(enterprise, environ, is_configured=True) == "cloud"
    for repository, name in ((enterprise, "GH_ENTERPRISE_TOKEN"), (gitea, "GITEA_TOKEN")):
        with pytest.raises(InvalidRequestError, match=f"Set {name}"):
            find_token(repository, environ, is_configured=False)
    with pytest.raises(InvalidRequestError, match="characters"):
        find_token(cloud, {"GH_TOKEN": "a\nb"}, is_configured=False)


def test_token_comes_from_gh_if_no_variable_has_one(tmp_path):
    (tmp_path / "gh").write_text('#!/bin/sh\n[ "$*" = "auth token --hostname github.com" ] && echo stored\n')
    (tmp_path / "gh").chmod(0o755)
    environ = {"PATH": str(tmp_path)}
    assert find_token(parse_remote("git@github.com:a/b"), environ, is_configured=False) == "stored"
    with pytest.raises(InvalidRequestError, match="gh auth login"):
        find_token(parse_remote("git@github.a.test:a/b"), environ, is_configured=False)


def test_git_credentials_apply_to_one_server_and_keep_inherited_settings(tmp_path):
    inherited = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "a.b", "GIT_CONFIG_VALUE_0": "kept"}
    git = add_git_credentials(Git(tmp_path).with_environment(**inherited), "https://a.test", "token")
    assert git.read_output("config", "a.b") == "kept"
    for url in ("https://a.test/team/app", "https://a.test.b.test/team/app", "http://a.test/team/app"):
        header = git.read_output(
            "config", "--get-urlmatch", "http.extraHeader", url, accepted_exit_codes=None
        )
        assert header.startswith("Authorization") == (url == "https://a.test/team/app")
