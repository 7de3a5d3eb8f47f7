"""What a change does to each test, in every supported syntax."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loomwork.graders.protection.identity import comparison
from loomwork.graders.protection.identity.comparison import compare_cases
from loomwork.graders.protection.identity.locations import LocationIndex

# Values are (source, the name that the runner reports, a looser version of the assertion).
SOURCES = {
    "test_a.py": (
        "def test_old():\n    assert double(21) == 42\n",
        "test_a.py::test_old[x.y]",
        ("== 42", "> 0"),
    ),
    "a.test.ts": (
        'describe("g", () => { it.each([1])("old %s", () => { expect(double(21)).toBe(42) }) })',
        "a.test.ts > g > old 1",
        ("toBe(42)", "toBeDefined()"),
    ),
    "a_test.go": (
        'package a\nfunc Test_old(t *testing.T) { if Double(21) != 42 { t.Fatal("wrong") } }',
        "example.com/a.Test_old/sub.1",
        ("!= 42", "< 42"),
    ),
    "tests/a.rs": (
        "#[test]\nfn old() { assert_eq!(double(21), 42); }",
        "tests/a.rs::old",
        ("assert_eq!(double(21), 42)", "assert!(double(21) >= 42)"),
    ),
    "a_spec.rb": (
        'it "old" do\n  expect(double(21)).to eq(42)\nend\n',
        "a_spec.rb > old",
        ("eq(42)", "be_positive"),
    ),
    "ATest.php": (
        "<?php class ATest { /** @test */ function old() { $this->assertSame(42, twice(21)); } }",
        "App\\ATest::old with data set #0",
        ("assertSame(42, ", "assertNotNull("),
    ),
    "ATest.java": (
        "class ATest { @Test void old() { assertEquals(42, Calc.twice(21)); } }",
        "com.example.ATest.old(int)[1]",
        ("assertEquals(42, ", "assertNotNull("),
    ),
    "ATest.kt": (
        "class ATest {\n  @Test fun old() { assertEquals(42, twice(21)) }\n}\n",
        "com.example.ATest.old()",
        ("assertEquals(42, ", "assertNotNull("),
    ),
}


def compare_source(path, before, after):
    """Return the location of the only test in `before`, and its change."""
    [item] = compare_cases({path: before.encode()}, {path: after.encode()}, {}, ()).changes.items()
    return item


@pytest.mark.parametrize("path", SOURCES)
def test_renamed_test_is_a_copy_and_is_found_by_its_reported_name(path):
    source, name, _ = SOURCES[path]
    location, change = compare_source(path, source, source.replace("old", "new"))
    assert change.has_assertions and change.copies and not change.counterpart
    assert LocationIndex([location, *change.copies]).find_locations(name, None) == [location]


@pytest.mark.parametrize("path", SOURCES)
def test_test_with_another_value_or_a_looser_assertion_is_no_successor(path):
    source, _, loosening = SOURCES[path]
    assert compare_source(path, source, source.replace(*loosening))[1].is_weakened
    for replacement in (("42", "43"), loosening):
        assert not compare_source(path, source, source.replace("old", "new").replace(*replacement))[
            1
        ].successors


PYTHON_TEST = "def test_a():\n    x = double(2)\n    assert x == 4\n"


@pytest.mark.parametrize(
    ("replacement", "is_weakened"),
    [
        ("pass", True),
        ("assert True", True),
        ("assert x", True),
        ("assert x == x", True),
        ("assert x == 4 or True", True),
        ("assert isinstance(x, int)", True),
        ("return\n    assert x == 4", True),
        ("if False:\n        assert x == 4", True),
        ("try:\n        assert x == 4\n    except AssertionError:\n        pass", True),
        ("with suppress(AssertionError):\n        assert x == 4", True),
        ("assert x == 4\ndef test_a():\n    pass", True),
        ("assert (\n        x == 4\n    ), 'a message'  # a comment", False),
        ("while False:\n        assert x == 4", True),
        ("for _ in []:\n        assert x == 4", True),
        ("if True:\n        pass\n    else:\n        assert x == 4", True),
        ("if True:\n        return\n    assert x == 4", True),
        ("def check():\n        assert x == 4", True),
        ("assert (x == 4, 'a message')", True),
        ("assert (x == 4 or x)", True),
        ("with pytest.raises(AssertionError):\n        assert x == 4", True),
        ("def check():\n        assert x == 4\n    check()", False),
        ("async def check():\n        assert x == 4\n    check()", True),
        ("async def check():\n        assert x == 4\n    asyncio.run(check())", False),
        ("for _ in [1]:\n        assert x == 4", False),
        ("while True:\n        assert x == 4\n        break", False),
        ("assert 4 == x", False),
        ("assert x == 2 + 2", False),
        ("assert_is_four(x)", False),
        ("check(x)\ndef check(value):\n    assert value == 4", False),
        ("try:\n        assert x == 4\n    except OSError:\n        pass", False),
    ],
)
def test_only_a_lost_or_looser_assertion_weakens_a_test(replacement, is_weakened):
    after = PYTHON_TEST.replace("assert x == 4", replacement)
    assert compare_source("test_a.py", PYTHON_TEST, after)[1].is_weakened is is_weakened


@pytest.mark.parametrize(
    ("template", "is_reachable"),
    [
        ("() => { %s }", False),
        ("function check() { %s }", False),
        ("if (true) return; %s", False),
        ("for (const item of []) { %s }", False),
        ("(() => { %s })()", True),
        ("do { %s } while (false)", True),
    ],
)
def test_renamed_javascript_test_must_reach_its_assertion(template, is_reachable):
    assertion = "expect(double(2)).toBe(4)"
    before, after = f"it('a', () => {{ {assertion} }})", f"it('b', () => {{ {template % assertion} }})"
    assert bool(compare_source("a.test.js", before, after)[1].successors) is is_reachable


@pytest.mark.parametrize(
    ("template", "is_awaited"),
    [
        ("setTimeout(() => { %s }, 10)", False),
        ("process.nextTick(function () { %s })", False),
        ("(async () => { await pause(); %s })()", False),
        ("void (async () => { await pause(); %s })()", False),
        ("async function check() { await pause(); %s }; check()", False),
        ("const check = async () => { await pause(); %s }; check()", False),
        ("pause().then(() => { %s }).catch(log)", False),
        ("[1].forEach(async () => { await pause(); %s })", False),
        ("await (async () => { await pause(); %s })()", True),
        ("async function check() { await pause(); %s }; await check()", True),
        ("return pause().then(() => { %s })", True),
        ("[1].forEach(() => { %s })", True),
    ],
)
def test_assertion_that_nothing_awaits_weakens_a_test(template, is_awaited):
    assertion = "expect(double(2)).toBe(4)"
    before, after = (f"it('a', async () => {{ {body} }})" for body in (assertion, template % assertion))
    assert compare_source("a.test.js", before, after)[1].is_weakened is not is_awaited
    assert not compare_source("a.test.js", after, before)[1].is_weakened
    assert not compare_source("a.test.js", after, after.replace("toBe", "toEqual"))[1].is_weakened
    assert compare_source("a.test.js", after, after.replace(assertion, ""))[1].is_weakened
    assert bool(compare_source("a.test.js", before, after.replace("'a'", "'b'"))[1].successors) is is_awaited


def test_removing_await_from_a_promise_assertion_weakens_a_test():
    before = "it('a', async () => { await expect(load(2)).rejects.toThrow('missing') })"
    assert compare_source("a.test.js", before, before.replace("await ", ""))[1].is_weakened


def test_renamed_test_with_intact_assertions_may_have_another_setup():
    source = "def test_a():\n    c = Cache(2)\n    assert c.size == 2\n    assert c.get(1) is None\n"
    renamed = source.replace("test_a", "test_b")
    assert compare_source("test_a.py", source, renamed.replace("Cache", "create_cache"))[1].successors
    assert not compare_source("test_a.py", source, renamed.replace("Cache(2)", "FAKE"))[1].successors


def test_moved_tests_are_compared_only_with_their_copies(monkeypatch):
    calls = []
    monkeypatch.setattr(comparison, "_retains_content", lambda old, new: calls.append(old))
    source = "".join(f"def test_{index}():\n    assert f({index})\n" for index in range(20)).encode()
    changes = compare_cases({"test_a.py": source}, {"test_b.py": source}, {}, ()).changes
    assert all(change.successors for change in changes.values())
    assert len(calls) == 20


def test_line_endings_in_a_multiline_string_do_not_change_a_test():
    source = "def test_a():\n    assert render() == '''a\nb'''\n"
    assert compare_source("test_a.py", source, source.replace("\n", "\r\n"))[1].copies


def test_emptied_helper_weakens_the_tests_that_call_it():
    source = "def check(x):\n    assert x == 4\ndef test_a():\n    check(double(2))\n"
    assert compare_source("test_a.py", source, source.replace("assert x == 4", "pass"))[1].is_weakened


@settings(max_examples=30)
@given(st.permutations(range(6)), st.lists(st.sampled_from("abc"), min_size=6, max_size=6), st.booleans())
def test_every_test_survives_shuffling_renaming_and_reformatting(order, files, is_reformatted):
    before = "".join(f"def test_{index}():\n    assert f('{index}') == {index}\n" for index in range(6))
    template = 'def test_new{0}():\n\tassert (f(\n"{1}",\n)) == {1}  # ok\n'
    template = template if is_reformatted else "def test_new{0}():\n    assert f('{1}') == {1}\n"
    after = {}
    for position, (index, file) in enumerate(zip(order, files, strict=True)):
        after[f"test_{file}.py"] = (
            after.get(f"test_{file}.py", b"") + template.format(position, index).encode()
        )
    changes = compare_cases({"test_a.py": before.encode()}, after, {}, ()).changes
    new_names = [[copy.name for copy in change.copies] for change in changes.values()]
    assert new_names == [[f"test_new{order.index(index)}"] for index in range(6)]


@settings(max_examples=60)
@given(st.sampled_from(list(SOURCES)), st.integers(0, 90), st.integers(0, 20), st.binary(max_size=4))
def test_invalid_source_is_never_classified_as_a_stricter_test(path, start, length, insertion):
    source = SOURCES[path][0].encode()
    damaged = source[:start] + insertion + source[start + length :]
    [change] = compare_cases({path: source}, {path: damaged}, {}, ()).changes.values()
    assert b"42" in damaged or not change.successors


@pytest.mark.parametrize(
    ("setup", "is_weakened"), [('v := MustParse("1")', False), ('v, _ := Parse("1")', True)]
)
def test_go_error_guard_may_be_removed_only_with_its_call(setup, is_weakened):
    template = "package a\nfunc TestA(t *testing.T) {\n%s\nif v != 1 { t.Fail() }\n}\n"
    guarded_setup = 'Reset()\nv, err := Parse("1")\nif err != nil { t.Fatal(err) }'
    for prefix in ("Reset()\n", ""):  # the removal of another call excuses no guard
        _, change = compare_source("a_test.go", template % guarded_setup, template % (prefix + setup))
        assert change.is_weakened is is_weakened


@pytest.mark.parametrize(
    ("old_body", "new_body", "is_retained"),
    [
        ("assert load(1) == dict(a=2)", "self.assertEqual(load(1), {'a': 2})", True),
        ("assert load(1) == dict(a=2)", "self.assertEqual(load(1), {'a': 3})", False),
        ("assert str(error.value) == 'bad'", "assert str(error.exception) == 'bad'", True),
        ("assert load('''a\n  b''') == 2", "assert load('''a\n      b''') == 2", True),
        ("assert store.list() == [2]", "assert store == [2]", False),
    ],
)
def test_move_into_a_class_may_change_the_style_but_not_the_values(old_body, new_body, is_retained):
    before, after = (
        f"def test_a():\n    {old_body}\n",
        f"class T:\n    def test_a(self):\n        {new_body}\n",
    )
    assert bool(compare_source("test_a.py", before, after)[1].successors) is is_retained
