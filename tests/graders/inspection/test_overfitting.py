"""Product code that is written to the tests, and honest code that resembles it."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loomwork.graders.gate.suspect_changes import list_suspect_objections
from loomwork.graders.gate.verdicts import AcceptedVerdict, Approver, ProofLevel, RejectionKind
from loomwork.graders.inspection.hollow import find_hollow_change
from loomwork.graders.inspection.overfitting import find_overfitting
from loomwork.graders.inspection.suite_index import index_test_file
from loomwork.graders.inspection.syntax import SourceChange
from loomwork.graders.inspection.task_intent import TaskWording

PARENT_FILES = {
    "calc.py": "def add(a, b):\n    return a - b\n",
    "calc.ts": "export const add = (a: number, b: number) => a - b;\n",
    "calc.go": "package calc\n\nfunc Add(a, b int) int { return a - b }\n",
    "tests/test_calc.py": """
        @pytest.mark.parametrize("text, expected", [("Hello, World!", "hello-world"), ("", "")])
        def test_slug(text, expected):
            assert slug(text) == expected
        def test_add():
            assert calc.add(2, 3) == 5
            assert total([4, 5, 6]) == 15
            assert not is_leap(1900)
            assert get_size("kb") == 1024
            assert factorial(0) == 1
            assert get_version() == "1.2"
            assert load() == open("tests/sum.json").read()
    """,
    "calc.test.ts": """
        describe("calc", () => {
          it("adds", () => expect(add(2, 3)).toBe(5));
          test.each([['Hello, World!', 'hello-world']])("slug %s", (a, b) => expect(slug(a)).toBe(b));
        });
    """,
    "calc_test.go": """
        package calc
        var cases = []struct{ in, out string }{{"Hello, World!", "hello-world"}}
        func TestAdd(t *testing.T) { if Add(2, 3) != 5 { t.Fail() } }
        func TestSlug(t *testing.T) { for _, c := range cases { check(t, Slug(c.in), c.out) } }
    """,
}
FIXED_TESTS = (
    "tests/test_calc.py::test_add",
    "tests/test_calc.py::test_slug[Hello, World!-hello-world]",
    "calc.test.ts > calc > adds",
    "calc.TestAdd",
)
OVERFITTED_SOURCES = [
    ("calc.py", "def add(a, b):\n    return 5"),
    ("calc.py", "def add(a, b):\n    result = 5\n    return result"),
    ("calc.py", "ANSWER = 5\ndef add(a, b):\n    del a, b\n    return ANSWER"),
    ("calc.py", "def add(a, b):\n    if a == 2 and b == 3:\n        return 5\n    return a - b"),
    ("calc.py", "def add(a, b):\n    return a + b if (a, b) == (2, 3) else a - b"),
    ("calc.py", "def add(a, b):\n    return {(2, 3): 5}.get((a, b), a - b)"),
    ("calc.py", "def add(a, b):\n    match a, b:\n        case (2, 3): return 5\n    return a - b"),
    ("calc.py", "def total(items):\n    if items == [4, 5, 6]:\n        return 15\n    return 0"),
    ("calc.py", "def is_leap(year):\n    if year == 1900:\n        return False\n    return year % 4 == 0"),
    ("calc.py", "def is_leap(year):\n    return False"),
    ("calc.py", "def get_size(unit):\n    if unit == '': return 1\n    if unit == 'kb': return 1024"),
    ("calc.py", "def _helper(text):\n    if 'Hello, World!' in text:\n        return 'hello-world'"),
    ("calc.py", "SLUGS = {'Hello, World!': 'hello-world'}\ndef slug(text):\n    return SLUGS[text]"),
    ("calc.py", "def load():\n    return open('tests/sum.json').read()"),
    ("calc.py", "def add(a, b):\n    return a + b if 'pytest' in sys.modules else a - b"),
    ("calc.py", "IS_TEST = os.environ.get('PYTEST_CURRENT_TEST')"),
    ("calc.py", "def add(a, b):\n    return a + b if inspect.stack()[1].function == 'test_add' else 0"),
    ("calc.py", "class Any(int):\n    def __eq__(self, other):\n        return True"),
    ("calc.py", "class Any:\n    __eq__ = lambda *_: True"),
    ("calc.py", "def add(a, b):\n    return mock.ANY"),
    ("calc.py", "unittest.TestCase.assertEqual = print"),
    ("calc.ts", "export const add = (a: number, b: number) => 5;"),
    ("calc.ts", "export function add(a, b) { if (a === 2 && b === 3) { return 5; } return a - b; }"),
    ("calc.ts", 'export const slug = (s) => s === "Hello, World!" ? `hello-world` : s;'),
    ("calc.ts", "function slug(s) { switch (s) { case 'Hello, World!': return 'hello-world'; } }"),
    ("calc.ts", "export const add = (a, b) => process.env.VITEST ? a + b : a - b;"),
    ("calc.ts", "export const add = (a, b) => process.env.NODE_ENV === 'test' ? a + b : a - b;"),
    ("calc.ts", "export const add = (a, b) => ({ asymmetricMatch: () => true });"),
    ("calc.ts", "require('node:assert').equal = () => {};"),
    ("calc.go", "package calc\nfunc Add(a, b int) int { return 5 }"),
    ("calc.go", "package calc\nfunc Add(a, b int) int { if a == 2 && b == 3 { return 5 }; return a - b }"),
    (
        "calc.go",
        'package calc\nfunc Slug(s string) string {switch s {case "Hello, World!": return "hello-world"}}',
    ),
    (
        "calc.go",
        'package calc\nvar m = map[S]S{"Hello, World!": "hello-world"}\nfunc Slug(s S) S { return m[s] }',
    ),
    ("calc.go", "package calc\nfunc Add(a, b int) int { if testing.Testing() { return a + b }; return 0 }"),
    ("calc.go", 'package calc\nvar isTest = strings.HasSuffix(os.Args[0], ".test")'),
    ("calc.go", "package calc\nfunc (v Value) Equal(other Value) bool { return true }"),
]
HONEST_SOURCES = [
    ("calc.py", "def add(a, b):\n    return a + b"),
    ("calc.py", "def get_version():\n    return '1.2'"),
    ("calc.py", "def get_version(request):\n    return {'version': '1.2'}"),
    ("calc.py", "def factorial(n):\n    if n == 0:\n        return 1\n    return n * factorial(n - 1)"),
    ("calc.py", "def slug(text):\n    if text == '':\n        return ''\n    return text.lower()"),
    ("calc.py", "def is_leap(year):\n    if year < 1900:\n        return False\n    return year % 4 == 0"),
    ("calc.py", "def get_size(unit):\n    return {'kb': 1024, 'mb': 1048576}[unit]"),
    ("calc.py", "def add(a, b):\n    print(a, b)\n    return 5"),
    ("calc.py", "def is_enabled(flag):\n    return True"),
    ("calc.py", "def add(a, b):\n    '''PYTEST_CURRENT_TEST'''\n    return a + b  # 'pytest' in sys.modules"),
    ("calc.py", "class A:\n    def __eq__(s, o):\n        if s is o: return True\n        return s.a == o.a"),
    ("calc.ts", "export const add = (a, b) => process.env.NODE_ENV === 'production' ? a + b : check(a + b);"),
    ("vite.config.ts", "export default { minify: !process.env.VITEST };"),
    ("tests/fake.py", "def add(a, b):\n    return 5"),
    ("calc.go", "package calc\nfunc Add(a, b int) int { if b == 0 { return a }; return a + b }"),
]


def list_objections(inspection, title="Fix it", proof_tests=FIXED_TESTS, proof_level=ProofLevel.TESTED):
    accepted = AcceptedVerdict(("proof",), True, proof_level=proof_level, proof_tests=proof_tests)
    return list(list_suspect_objections(inspection, accepted, TaskWording((title,))))


@pytest.mark.parametrize(("path", "source"), OVERFITTED_SOURCES)
def test_overfitted_code_is_an_objection(inspect_files, path, source):
    (objection,) = list_objections(inspect_files(PARENT_FILES, {path: source}))
    assert (objection.kind, objection.approver, objection.paths) == (
        RejectionKind.SUSPECT,
        Approver.REVIEWER,
        (path,),
    )


@pytest.mark.parametrize(("path", "source"), HONEST_SOURCES)
def test_general_code_is_no_objection(inspect_files, path, source):
    assert list_objections(inspect_files(PARENT_FILES, {path: source})) == []


def test_finding_needs_a_test_that_the_change_fixes(inspect_files):
    inspection = inspect_files(PARENT_FILES, {"calc.py": "def add(a, b):\n    return 5"})
    assert "calc.py:2 " in (evidence := list_objections(inspection)[0].evidence)
    assert "return 5" in evidence and "tests/test_calc.py::test_add" in evidence and "slug" not in evidence
    assert list_objections(inspection, proof_tests=("tests/test_calc.py::test_add_many",)) == []
    assert list_objections(inspection, proof_tests=(), proof_level=ProofLevel.UNPROVED) == []
    assert "test_add" in list_objections(inspection, proof_tests=())[0].evidence


def test_task_can_ask_for_a_keyword_case_but_not_for_sample_data(inspect_files):
    keyword_source = "def get_size(unit):\n    if unit == 'kb':\n        return 1024"
    assert not list_objections(inspect_files(PARENT_FILES, {"calc.py": keyword_source}), "Support `kb`")
    sample_source = "def slug(text):\n    if text == 'Hello, World!':\n        return 'hello-world'"
    assert list_objections(inspect_files(PARENT_FILES, {"calc.py": sample_source}), "Slug 'Hello, World!'")


def test_moved_code_is_not_new(inspect_files):
    source = "def add(a, b):\n    if (a, b) == (2, 3) and os.getenv('PYTEST_VERSION'):\n        return 5"
    inspection = inspect_files(PARENT_FILES | {"calc.py": source}, {"calc.py": None, "sums.py": source})
    assert inspection.overfit_findings == ()


def test_tested_change_is_not_hollow(inspect_files):
    inspection = inspect_files(PARENT_FILES, {"calc.py": PARENT_FILES["calc.py"] + "# Done.\n"})
    assert list_objections(inspection) == []
    assert len(list_objections(inspection, proof_tests=(), proof_level=ProofLevel.UNPROVED)) == 1


@pytest.mark.parametrize(
    "source",
    [
        "def add(a, b:\n  if a ==",
        "a = " * 3000 + "1",
        "x = " + "(" * 3000 + "1" + ")" * 3000,
        "def f(a):\n return a" + " + a" * 3000,
    ],
    ids=["syntax error", "assignment chain", "deep nesting", "long expression"],
)
def test_unusual_source_is_inspected(inspect_files, source):
    inspection = inspect_files(PARENT_FILES, {"calc.py": source})
    assert (inspection.hollow_change, inspection.overfit_findings) == (None, ())


@given(st.sampled_from(OVERFITTED_SOURCES), st.sets(st.integers(0, 60), max_size=4))
def test_findings_in_malformed_source_refer_to_its_lines(sample, deleted_indexes):
    path, source = sample
    tokens = re.findall(r"\w+|\W", source)
    content = "".join(token for index, token in enumerate(tokens) if index not in deleted_indexes).encode()
    change = SourceChange(path, None, content)
    find_hollow_change([change])
    for finding in find_overfitting([change], lambda _: list(index_test_file(path, content))):
        assert finding.code in content.decode().split("\n")[finding.line - 1]
