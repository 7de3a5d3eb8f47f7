"""Content that never lands, and the harmless content that resembles it."""

import pytest

from loomwork.workers.base.secrets import SecretRedactor

MARKERS = "<<<<<<< HEAD\nours\n=======\ntheirs\n>>>>>>> branch\n"
RANDOM_TEXT = "q8Zr3LmW0vTn5XbK7cYd2HsJ9fGp4RaE6uNi"


@pytest.mark.parametrize(
    ("path", "text", "is_rejected"),
    [
        ("guide.md", f"A conflict:\n\n```diff\n{MARKERS}```\n", False),
        ("guide.adoc", f"----\n{MARKERS}----\n", False),
        ("sample.py", f'SAMPLE = """\n{MARKERS}"""\n', False),
        ("guide.md", f"```\ncode\n```\n{MARKERS}```\ncode\n```\n", True),
        ("guide.rst", f"Name\n----\n{MARKERS}\nMore\n----\n", True),
        ("module.py", MARKERS, True),
        ("data.txt", f"```\n{MARKERS}```\n", True),
    ],
)
def test_conflict_markers_land_only_if_quoted(gate, path, text, is_rejected):
    assert bool(gate.build_candidate({"README": "A project\n"}, {path: text}).violations) is is_rejected


@pytest.mark.parametrize(
    ("text", "is_credential"),
    [
        ("ghp_" + "x" * 36, False),
        ("ghp_" + "0123456789abcdefghijklmnopqrstuvwxyz", False),
        ("sk-ant-" + "api03-your-api-key-goes-here", False),
        ("xoxb-" + "your-bot-token-goes-here", False),
        ("AKIA" + "IOSFODNN7EXAMPLE", False),
        ("-----BEGIN %s-----\nYOUR KEY GOES HERE\n-----END %s-----" % (("PRIVATE KEY",) * 2), False),
        ("ghp_" + RANDOM_TEXT, True),
        ("ghp_" + RANDOM_TEXT + "EXAMPLE", True),
        ("sk-ant-" + "test-" + RANDOM_TEXT, True),
        ("AKIA" + "Q8ZR3LMW0VTN5XBK", True),
    ],
)
def test_placeholder_is_not_a_credential(text, is_credential):
    assert bool(SecretRedactor({}).find_added_credential(b"", text.encode())) is is_credential


@pytest.mark.parametrize(
    ("name", "value", "is_credential"),
    [
        ("AUTH_PROVIDER", "keycloak-dev", False),
        ("NEXT_AUTH_URL", "http://localhost:3000/api/auth", False),
        ("AUTH_TOKEN_URL", "https://login.example.org/token", False),
        ("AUTH_HOST", "login.example.org:8443", False),
        ("AUTH_MODE", "oauth2_client_credentials", False),
        ("DJANGO_AUTH", "django.contrib.auth", False),
        ("API_KEY", "your-api-key-here", False),
        ("BASIC_AUTH", "admin:hunter2-22", True),
        ("PROXY_AUTH", "correct-horse-battery", True),
        ("AUTH_TOKEN", "correct-horse-battery", True),
        ("DB_PASSWORD", "hunter123456", True),
        ("AUTH_HEADER", f"Bearer {RANDOM_TEXT}", True),
        ("AUTH_URL", "https://admin:hunter22@login.example.org", True),
    ],
)
def test_authentication_setting_is_not_a_credential(name, value, is_credential):
    assert bool(SecretRedactor({name: value}).find_added_credential(b"", value.encode())) is is_credential
