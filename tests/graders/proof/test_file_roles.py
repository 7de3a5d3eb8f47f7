import pytest

from loomwork.graders.proof.file_roles import ChangedContent, FileRole, assign_file_roles
from loomwork.workers.git.models import TreeChange, TreeEntry

CODE_CHANGE = {"app.py": (b"1", b"2")}
PRODUCT, TEST, NEUTRAL = FileRole


@pytest.mark.parametrize(
    ("path", "contents", "other_changes", "expected_role"),
    [
        ("pyproject.toml", (b"dev = ['a']", b"dev = ['a', 'b']"), {}, NEUTRAL),
        ("pyproject.toml", (b"a==1.0", b"a==2.0"), {}, PRODUCT),
        ("pyproject.toml", (b"a==1.0", b"a==2.0"), CODE_CHANGE, NEUTRAL),
        ("uv.lock", (b"a==1.0", b"a==2.0"), {}, NEUTRAL),
        ("schema.json", (None, b"{}"), {}, PRODUCT),
        ("schema.json", (None, b"{}"), CODE_CHANGE, NEUTRAL),
        ("templates/page.html", (b"1", b"2"), CODE_CHANGE, PRODUCT),
        ("data/named.csv", (b"1", b"2"), CODE_CHANGE, TEST),
        ("data/named.csv", (b"1", b"2"), {"app.py": (b"", b"open('named.csv')")}, PRODUCT),
        ("CHANGELOG.md", (b"1", b"2"), {}, NEUTRAL),
        ("NAMED.md", (b"1", b"2"), {}, PRODUCT),
        ("README.md", (b">>> f()\n1\n", b">>> f()\n2\n"), {}, TEST),
    ],
)
def test_role_of_a_file_beside_a_new_test(path, contents, other_changes, expected_role):
    changes = {path: contents, "test_app.py": (None, b"open('named.csv'); open('NAMED.md')"), **other_changes}
    files = [
        ChangedContent(TreeChange(name, None, TreeEntry("100644", "blob")), before, after)
        for name, (before, after) in changes.items()
    ]
    assert assign_file_roles(files, ())[path] is expected_role
