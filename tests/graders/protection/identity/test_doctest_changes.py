import pytest

from loomwork.graders.protection.identity.refactoring import Refactoring
from loomwork.graders.protection.identity.suite_edits import FileContents, list_doctest_changes

MODULE = '''\
def double(a):
    """Double `a`.

    >>> x = double(2)
    >>> x
    4
    >>> double("a")
    'aa'
    """
    return 2 * a
'''
CRATE = "/// ```\n/// let x = calc::double(2);\n/// assert_eq!(x, 4);\n/// ```\npub fn double() {}\n"


def list_changed_owners(parent_files, candidate_files):
    files = (
        {path: text.encode() for path, text in files.items()} for files in (parent_files, candidate_files)
    )
    return [change.owner for change in list_doctest_changes(FileContents(*files), Refactoring())]


@pytest.mark.parametrize(
    ("old", "new", "is_changed"),
    [
        ("    4\n", "    6\n", True),
        ("    >>> x\n    4\n", "", True),
        (">>> x\n", ">>> x  # doctest: +SKIP\n", True),
        ("x = double(2)", "x = 4", True),
        (">>> x\n", ">>> x = 4\n    >>> x\n", True),
        (">>> x =", ">>> from operator import neg as double\n    >>> x =", True),
        ('    """Double', '    pass\n    """Double', True),
        ("Double `a`.", "Return twice `a`.", False),
        ('double("a")', "double( 'a' )  # a string", False),
        (">>> x =", ">>> double(0)\n    0\n    >>> x =", False),
        (">>> x =", ">>> x = double(0)\n    >>> x\n    0\n    >>> x =", False),
        ("'aa'\n", "'aa'\n    >>> x = 1\n", False),
    ],
)
def test_doctest_must_keep_its_examples_and_what_they_use(old, new, is_changed):
    owners = list_changed_owners({"calc.py": MODULE}, {"calc.py": MODULE.replace(old, new)})
    assert owners == ["double"] * is_changed


@pytest.mark.parametrize(("path", "expected"), [("maths.py", []), ("notes.md", ["double"])])
def test_doctest_can_move_only_to_the_same_kind_of_file(path, expected):
    assert list_changed_owners({"calc.py": MODULE}, {path: MODULE}) == expected


@pytest.mark.parametrize(
    ("old", "new", "is_changed"),
    [
        ("x, 4", "x, 6", True),
        ("```\n/// let", "```no_run\n/// let", True),
        ("4);", "4);\n/// assert!(x > 0);", False),
    ],
)
def test_rust_example_must_keep_its_assertions_and_run(old, new, is_changed):
    assert bool(list_changed_owners({"lib.rs": CRATE}, {"lib.rs": CRATE.replace(old, new)})) is is_changed
