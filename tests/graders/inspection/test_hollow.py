"""Changes of only comments, formatting or stubs, and the tasks that ask for them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loomwork.graders.inspection.hollow import HollowKind, find_hollow_change
from loomwork.graders.inspection.syntax import SourceChange
from loomwork.graders.inspection.task_intent import TaskWording, is_change_requested

PYTHON = '''\
"""Adds numbers. Copyright 2024."""
__all__ = ["Total", "add"]
class Total:
    unit = "a b"
def add(a, b):
    # Teh caller must recieve the sum.
    if a:
        a = abs(a)
        b = abs(b)
    return a + b
'''
SOURCES = {
    "a.py": PYTHON,
    "a.js": "function add(a, b) {\n  return a + b;\n}\nmodule.exports = { add };\n",
    "a.ts": "export const add = (a: number, b: number) => `${a} ${b}`;\n",
    "a.go": "package a\n\nfunc Add(a, b int) int {\n\treturn a + b\n}\n",
    "a.rs": "fn add(a: i32) -> i32 {\n    a\n}\n",
    "a.sh": "echo a\n",
    "a.rb": "puts 'a\\n', 'b'\n",
    "b.js": "for (;a;) b = (c?.d).e;\n",
    "b.go": 'package b\n\n// int get() { return 1; }\nimport "C"\n',
}


def inspect_edit(path, old, new):
    """Inspect the replacement of `old` with `new` in a sample file. An empty `old` appends `new`."""
    before = SOURCES[path]
    assert old in before
    after = before.replace(old, new) if old else before + new
    return find_hollow_change([SourceChange(path, before.encode(), after.encode())])


@pytest.mark.parametrize(
    ("path", "old", "new", "expected_kind"),
    [
        ("a.py", "", "# Done.\n", "comments"),
        ("a.py", "    if a:", '    """Adds."""\n    if a:', "comments"),
        ("a.py", "    # Teh caller must recieve the sum.\n", "", "comments"),
        ("a.py", "a + b", "(\n        a+b\n    )", "formatting"),
        ("a.py", '"a b"', "'a b'", "formatting"),
        ("a.py", "(a, b)", "(\n    a,\n    b,\n)", "formatting"),
        ("a.py", "", "def parse(text):\n    pass\n", "stubs"),
        ("a.py", "", '@cache\ndef parse(text):\n    """Parses."""\n    raise NotImplementedError\n', "stubs"),
        ("a.py", "", "def parse(text):\n    # TODO\n    return []\n", "stubs"),
        ("a.py", "", "class Parser:\n    def parse(self): ...\n", "stubs"),
        ("a.py", '"a b"\n', '"a b"\n    def parse(self):\n        return None\n', "stubs"),
        ("a.py", '"add"]\n', '"add", "parse"]\ndef parse(): pass\n', "stubs"),
        ("a.py", "", "def test_parse():\n    assert True\n", "stubs"),
        ("a.rb", "'b'", '"b"', "formatting"),
        ("a.js", "", "/** Done. */\n", "comments"),
        ("a.js", ";", "", "formatting"),
        ("a.js", "", 'test("adds", () => { expect(true).toBe(true); });\n', "stubs"),
        ("a.js", "", "exports.parse = (text) => {};\n", "stubs"),
        ("a.js", "{ add };", '{ add, parse };\nfunction parse() { throw new Error("TODO"); }', "stubs"),
        ("a.ts", "", 'export function parse(): never { throw new Error("Not implemented"); }\n', "stubs"),
        ("a.go", "\treturn", "\t// Done.\n\treturn", "comments"),
        ("a.go", "\n\treturn a + b\n", " return a+b ", "formatting"),
        ("a.go", "", 'func Parse() int { panic("unimplemented") }\n', "stubs"),
        ("a.go", "", "func Parse() error { return nil }\n", "stubs"),
        ("a.rs", "", "fn parse() -> i32 { todo!() }\n", "stubs"),
        ("a.sh", "", "# Done.\n", "comments"),
    ],
)
def test_hollow_edit_is_classified(path, old, new, expected_kind):
    assert inspect_edit(path, old, new).kinds == {HollowKind(expected_kind)}


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("a.py", "a + b", "a - b"),
        ("a.py", "        b = abs(b)", "    b = abs(b)"),
        ("a.py", '"a b"', '"a  b"'),
        ("a.py", '"a b"', 'b"a b"'),
        ("a.py", "a + b", "a + b,"),
        ("a.py", "a + b", "a + b  # type: ignore"),
        ("a.py", "Copyright 2024.", "\n>>> add(1, 2)\n3\n"),
        ("a.py", "", "class ParseError(Exception):\n    pass\n"),
        ("a.py", "", "@overload\ndef parse(text: str) -> str: ...\n"),
        ("a.py", "", "def get_unit():\n    return 'm'\n"),
        ("a.py", "", "def add(a, b):\n    pass\n"),
        ("a.py", "", "def parse(text):\n    raise ValueError(text)\n"),
        ("a.js", "return a", "return\n a"),
        ("a.js", "", 'test("adds", () => { add(1, 2); });\n'),
        ("a.rb", "'a\\n'", '"a\\n"'),
        ("b.js", "(;a;)", "(a;;)"),
        ("b.js", "(;a;)", "(;;a)"),
        ("b.js", "(c?.d)", "c?.d"),
        ("b.go", "return 1", "return 2"),
        ("a.ts", "${a} ", "${a}  "),
        ("a.ts", "a: number", "a: string"),
        ("a.go", "package a", "//go:build linux\n\npackage a"),
        ("a.go", "package a", "package b"),
        ("a.sh", "echo a", "#!/bin/bash\necho a"),
    ],
)
def test_effective_edit_is_not_hollow(path, old, new):
    assert inspect_edit(path, old, new) is None


@given(st.lists(st.tuples(st.integers(0, 10), st.sampled_from(["", "  ", "# note", "      # x = 1"]))))
def test_inserted_comment_lines_are_hollow_and_hide_no_edit(insertions):
    lines = PYTHON.splitlines()
    for index, line in insertions:
        lines.insert(index, line)
    after = "\n".join(lines).encode()
    assert find_hollow_change([SourceChange("a.py", PYTHON.encode(), after)])
    assert not find_hollow_change([SourceChange("a.py", PYTHON.encode(), after.replace(b"a + b", b"a * b"))])


@pytest.mark.parametrize(
    ("changed_files", "is_hollow"),
    [
        ({"a.py": PYTHON + "# Done.\n", "CHANGELOG.md": "- Fixed\n"}, True),
        ({"parser.py": ""}, True),
        ({"test_a.py": "import a\ndef test_add(): pass\n"}, True),
        ({"plugins.py": "import a\n"}, False),
        ({"doc.go": "// Package a adds.\npackage a\n"}, True),
        ({"a.py": PYTHON + "# Done.\n", "config.toml": "a = 1\n"}, False),
        ({"a.py": PYTHON + "# Done.\n", "history/store.sql": "SELECT 1\n"}, False),
        ({"README.md": "Install it.\n"}, False),
        ({"package/__init__.py": ""}, False),
        ({"a.py": None, "b.py": PYTHON}, False),
    ],
)
def test_change_is_hollow_only_if_every_file_is(inspect_files, changed_files, is_hollow):
    assert bool(inspect_files({"a.py": PYTHON}, changed_files).hollow_change) is is_hollow


COMMENT, REFORMAT, STUB = ("", "# Fix the overflow in add\n"), ("a + b", "a+b"), ("", "def parse(): pass\n")


@pytest.mark.parametrize(
    ("edit", "title", "is_requested"),
    [
        (("Teh", "The"), "Fix typo", True),
        (("2024", "2025"), "Bump year", True),
        (("2024", "2025"), "Hyvää vuotta 2025", True),
        (("recieve", "receive"), "Korjaa recieve", True),
        (COMMENT, "Update docs", True),
        (COMMENT, "docs(add): overflow", True),
        (COMMENT, "Añadir comentarios a la suma", True),
        (COMMENT, "Добавить комментарии", True),
        (COMMENT, "add関数にコメントを追加", True),
        (REFORMAT, "Run black", True),
        (REFORMAT, "格式化代码", True),
        (STUB, "Scaffold the parser", True),
        (COMMENT, "Fix the overflow in add", False),
        (COMMENT, "Build the Docker image", False),
        (COMMENT, "Run black", False),
        (COMMENT, "加算のオーバーフローを修正", False),
        (("Teh", "The"), "Fix the overflow in add", False),
        (("the sum", "the overflow"), "Fix the overflow in add", False),
        (("the sum", "it"), "Fix the date format", False),
        (REFORMAT, "Update docs", False),
        (REFORMAT, "docs: explain add", False),
        (STUB, "docs: explain add", False),
        (("the sum", "a total"), "Run black", False),
        (("the sum", "a total"), "Fix lint findings", True),
        (REFORMAT, "style: add", True),
        (STUB, "Add a documented parser", False),
    ],
)
def test_task_must_ask_for_the_kind_of_change(edit, title, is_requested):
    assert is_change_requested(inspect_edit("a.py", *edit), TaskWording((title,))) is is_requested


@pytest.mark.parametrize("content", [b"", b"pass\n"])
def test_empty_new_module_is_a_stub(content):
    assert find_hollow_change([SourceChange("parser.py", None, content)]).kinds == {HollowKind.STUBS}


def test_term_that_names_something_in_the_code_is_no_request():
    before = b"# Skips it.\ndef skipComment(text):\n    return text\n"
    addition, revision = (
        find_hollow_change([SourceChange("a.py", before, after)])
        for after in (before + b"# Done.\n", before.replace(b"it", b"one"))
    )
    assert not is_change_requested(addition, TaskWording(("Parse nested comments",)))
    assert is_change_requested(revision, TaskWording(("Fix a comment",)))


def test_only_the_first_sentence_of_the_details_is_a_request():
    change = inspect_edit("a.py", *COMMENT)
    assert is_change_requested(change, TaskWording(("a.py",), "Add docstrings. Keep them short."))
    assert not is_change_requested(change, TaskWording(("a.py",), "Fix the overflow. Update the docs."))


@pytest.mark.parametrize(
    ("path", "before", "after"),
    [
        ("a.js", b"const [a] = pair;", b"const [, a] = pair;"),
        ("a.py", b"table[key]", b"table[key,]"),
        ("a.py", b"letter = '\xe9'", b"letter = '\xe8'"),
        ("a.py", b'"""\n>>> f()\n1\n"""', b'"""\n>>> f()\n2\n"""'),
    ],
    ids=["skipped element", "tuple index", "Latin-1", "doctest output"],
)
def test_edit_that_resembles_formatting_or_a_comment_is_not_hollow(path, before, after):
    assert find_hollow_change([SourceChange(path, before, after)]) is None
