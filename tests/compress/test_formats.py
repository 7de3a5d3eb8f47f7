"""Each format retains actionable lines and omits noise."""

import json
import random
import subprocess
import sys

import pytest


def repeat_line(line, count=200):
    return "".join(line.replace("#n", str(index)) + "\n" for index in range(count))


def capture_output(directory, *command):
    return subprocess.run(
        command, cwd=directory, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=60
    ).stdout


def assert_compressed(output, original, *expected, max_ratio=0.3):
    assert [part for part in expected if part not in output] == []
    assert len(output) < len(original) * max_ratio


PYTHON_TESTS = """import json, unittest
class T(unittest.TestCase):
    def test_sum(self):
        print("seen", 41)
        self.assertEqual(1 + 1, 3)
    def test_load(self):
        json.loads("{")
""" + repeat_line("    def test_error_case_#n(self): pass")


@pytest.mark.parametrize(
    "flags", ["pytest -v --color=yes", "pytest -rA --tb=short", "pytest -v --tb=native", "unittest -v"]
)
def test_python_test_output_retains_failures(tmp_path, compress_checked, flags):
    (tmp_path / "test_a.py").write_text(PYTHON_TESTS)
    original = capture_output(tmp_path, sys.executable, "-m", *flags.split())
    locations = (
        ['test_a.py", line 7', "line 5"] if "native" in flags or "unit" in flags else ["a.py:5", "a.py:7"]
    )
    counts = "failures=1, errors=1" if "unit" in flags else "2 failed, 200 passed"
    expected = (
        "test_sum",
        "test_load",
        "2 != 3",
        "JSONDecodeError: Expecting",
        "seen 41",
        counts,
        *locations,
    )
    assert_compressed(compress_checked(original), original, *expected)


def test_crashed_test_run_retains_failures_and_the_last_test(compress_checked):
    original = "=== test session starts ===\n" + repeat_line("a.py::test_#n PASSED  [ 10%]")
    original += (
        "a.py::test_bad FAILED  [ 11%]\n" + repeat_line("b.py::test_#n PASSED  [ 12%]") + "b.py::test_hangs "
    )
    assert_compressed(compress_checked(original), original, "test_bad FAILED", "test_hangs")


@pytest.mark.parametrize(
    "command",
    [
        "jest --verbose --colors --globals={}",
        "vitest run --globals --reporter=verbose",
        "node --test --test-reporter=tap",
        "node --test --test-reporter=spec",
    ],
)
def test_javascript_test_output_retains_failures(tmp_path, compress_checked, require_program, command):
    program, *flags = command.split()
    header = 'const { test } = require("node:test");' if program == "node" else ""
    failing = 'test("reads the first", () => {\n  undefined.first;\n});\n'
    (tmp_path / "a.test.js").write_text(header + failing + repeat_line('test("handles error #n", () => {});'))
    (tmp_path / "package.json").write_text("{}")
    original = capture_output(tmp_path, require_program(program), *flags)
    expected = ("reads the first", "Cannot read properties of undefined", "a.test.js:2:", "201")
    assert_compressed(compress_checked(original), original, *expected)


# Each value is (noise, expected lines, trailer).
OUTPUT_PARTS_BY_KIND = {
    "go": (
        repeat_line("=== RUN   Test#n\n--- PASS: Test#n (0.00s)"),
        "=== RUN   TestBad\n    a_test.go:9: got 1, want 2\n--- FAIL: TestBad (0.00s)\n",
        "FAIL\tshop\t0.01s\n",
    ),
    "cargo": (
        repeat_line("test tests::error_#n ... ok"),
        "thread 'bad' panicked at src/lib.rs:3:5:\nassertion failed\n  left: 1\n right: 2\n",
        "test result: FAILED. 400 passed; 1 failed\n",
    ),
    "gcc": (
        repeat_line(
            "a.c:#n:5: warning: unused variable [-Wunused]\n   #n |     int unused;\n      |         ^~~~~~"
        ),
        "a.c:900:6: error: no member named size\n",
        "make: *** [all] Error 1\n",
    ),
    "rustc": (
        repeat_line("   Compiling crate#n v1.0.#n"),
        "error[E0308]: mismatched types\n --> src/main.rs:2:18\n",
        "error: could not compile `shop`\n",
    ),
    "pip": (
        repeat_line("Collecting p#n\n  Downloading p#n-1.0-py3-none-any.whl (10 kB)"),
        "The conflict is caused by:\n    flask 3.0.0 depends on Werkzeug>=3.0.0\n",
        "ERROR: ResolutionImpossible\n",
    ),
    "npm": (
        repeat_line("npm http fetch GET 200 https://example.com/http-errors-#n 9ms"),
        "npm http fetch GET 404 https://example.com/nope 9ms\nnpm verbose stack Error: gone\n",
        "npm error code E404\n",
    ),
    "log": (
        repeat_line("2024-05-01 10:00:01,#n INFO served /items/#n"),
        "2024-05-01 10:00:02,000 INFO switching to the spare disk\n",
        "2024-05-01 10:00:03,000 INFO stopped\n",
    ),
    "access log": (
        repeat_line('10.0.0.#n - - [01/May/2024:10:00:01 +0000] "GET /a/#n HTTP/1.1" 200 12'),
        '10.0.0.1 - - [01/May/2024:10:00:01 +0000] "GET /a/7 HTTP/1.1" 503 12\n',
        "",
    ),
    "unknown, unusual words": (
        repeat_line("processing record #n"),
        "record 77 has no owner\n",
        "end of output\n",
    ),
    "unknown, unusual status": (repeat_line("job #n ended with 0"), "job 777 ended with 3\n", ""),
    "unknown, unusual size": (repeat_line("job #n took #n ms"), "job 77 took 987654 ms\n", ""),
    "unknown, context": (repeat_line("step #n begins"), "step 999 begins\nerror: bad input\n", ""),
}


@pytest.mark.parametrize("line_ending", ["\n", "\r\n"])
@pytest.mark.parametrize("kind", OUTPUT_PARTS_BY_KIND)
def test_important_lines_between_noise_are_retained(compress_checked, kind, line_ending):
    noise, expected, trailer = (part.replace("\n", line_ending) for part in OUTPUT_PARTS_BY_KIND[kind])
    original = noise + expected + noise + trailer
    assert_compressed(compress_checked(original), original, expected, trailer, max_ratio=0.15)


RANDOM_WORDS = ["".join(random.Random(index).choices("ghklmnoprstu", k=7)) for index in range(400)]


@pytest.mark.parametrize(
    "original",
    [
        "".join(f"{word} is in stock\n" for word in RANDOM_WORDS),
        "".join(f"root {index} 1 0 06:03 ? 00:00:01 {word}\n" for index, word in enumerate(RANDOM_WORDS)),
        repeat_line(" #n | user#n | 2024-05-01 10:00:00 | #n.5"),
        repeat_line("2024-05-01T10:00:00,sensor,#n,#n"),
        repeat_line("#n", 2_000),
        repeat_line("a.py:#n: error: Function is missing a type annotation"),
    ],
    ids=["words", "processes", "table", "csv", "numbers", "errors"],
)
def test_output_without_redundant_lines_is_unchanged(compress_checked, original):
    assert compress_checked(original, command="unknown-tool") == original


def test_log_omits_repeats_and_retains_each_distinct_error(compress_checked):
    def format_failure(second, key):
        frames = repeat_line('  File "/venv/site-packages/web.py", line #n, in call\n    go()', 9)
        trace = f'Traceback (most recent call last):\n{frames}  File "app.py", line 7, in get\n    d[k]\n'
        return f"10:00:{second:02} ERROR request failed\n{trace}KeyError: {key}\n"

    logins = "".join(f"10:00:00 INFO user {word} logged in\n" for word in RANDOM_WORDS)
    original = (
        logins + "".join(format_failure(index, 1) for index in range(20)) + format_failure(59, 2) + logins
    )
    output = compress_checked(original)
    assert_compressed(
        output, original, "KeyError: 2", '"app.py", line 7', "repeats of errors", max_ratio=0.05
    )
    assert output.count("KeyError: 1") == 1


def test_trace_in_json_log_retains_project_frames(compress_checked):
    stack = "Error: boom\n    at f (/app/a.js:3:1)\n" + repeat_line(
        "    at g (/app/node_modules/x/i.js:#n:1)", 20
    )
    error = json.dumps({"level": "error", "stack": f"{stack}    at main (/app/b.js:9:1)", "url": "/pay"})
    original = repeat_line('{"level": "info", "ms": #n}') + error
    output = compress_checked(original)
    assert_compressed(output, original, "Error: boom", "a.js:3:1", "b.js:9:1", "/pay")
    assert "i.js" not in output


def test_git_log_retains_commits_changed_lines_and_trailing_output(harness, compress_checked):
    for version in range(12):
        harness.write_files(
            {"a.txt": repeat_line("the same line #n", 40).replace("line 20", f"change {version}")}
        )
        harness.run_git("add", "--all")
        harness.run_git("commit", "-qm", f"Make version {version}")
    original = capture_output(harness.root, "git", "log", "-p", "-U15", "--color=always", "-11")
    expected = [f"{sign}the same change {index}\n" for index in range(1, 11) for sign in "+-"]
    expected += [f"Make version {index}\n" for index in range(1, 12)]
    assert_compressed(
        compress_checked(original + b" a remark\n" * 9), original, *expected, " a remark\n" * 9, max_ratio=0.5
    )


def test_matches_and_changed_lines_are_retained_up_to_the_size_limit(compress_checked):
    matches = repeat_line("a-1-b.py:#n:    return value", 3_000)
    assert compress_checked(matches, command="cd src && grep -rn -C1 return .") == matches
    output = compress_checked(matches * 3 + "z.py:1:return\nz.py:2:return\n", command="rg return")
    assert output.startswith(matches) and "z.py:1:" in output and "did not fit" in output
    changes = repeat_line("+    return value #n", 4_000)
    output = compress_checked(f"--- a\n+++ b\n@@ -0,0 +1,12000 @@\n{changes * 3}")
    assert changes in output and "did not fit" in output


def test_match_in_minified_line_is_retained(compress_checked):
    original = f"a.js:1:{'var a=1;' * 2_000}findMe(7);{'var b=2;' * 2_000}\n"
    assert_compressed(
        compress_checked(original, command="grep -rn findMe ."), original, "a.js:1:", "findMe(7)"
    )


def test_listing_retains_every_directory(compress_checked):
    original = (
        "".join(repeat_line(f"src/{word}/file#n.py") for word in RANDOM_WORDS[:20])
        + "find: 'x': Permission denied\n"
    )
    expected = [f"src/{word}/" for word in RANDOM_WORDS[:20]]
    assert_compressed(
        compress_checked(original, command="find src"), original, *expected, "Permission denied"
    )


@pytest.mark.parametrize("indent", [2, None])
def test_json_retains_keys_and_distinctive_values(compress_checked, indent):
    items = [{"color": "red", "sizes": list(range(40))} for _ in range(600)]
    items[200]["color"], items[400]["note"] = "blue", "upload failed"
    original = json.dumps({"items": items, "cursor": "abc"}, indent=indent)
    assert_compressed(compress_checked(original), original, '"blue"', "upload failed", '"cursor": "abc"')


def test_document_retains_headings_and_introductions(compress_checked):
    filler = repeat_line("Here is one more sentence that goes on for quite a while, number #n.\n", 50)
    original = "# Guide\n\n" + "".join(
        f"## {word}\n\nAbout {word}.\n\n{filler}" for word in RANDOM_WORDS[:12]
    )
    expected = [f"## {word}\n\nAbout {word}." for word in RANDOM_WORDS[:12]]
    assert_compressed(compress_checked(original), original, *expected)
    assert compress_checked(original, command="cat guide.md") == original


def test_in_place_sed_is_not_classified_as_a_file_read(compress_checked):
    original = repeat_line("processing record #n")
    assert_compressed(
        compress_checked(original, command="sed -i s/a/b/ a.py && make 2>&1 | tail -n 500"), original
    )


def test_pytest_output_retains_late_diff_lines_and_skip_reasons(tmp_path, compress_checked):
    (tmp_path / "test_a.py").write_text(
        "import pytest\ndef test_skipped(): pytest.skip('no database')\ndef test_long():\n"
        "    assert [n if n != 250 else 'outlier' for n in range(500)] == list(range(500))\n"
    )
    original = capture_output(tmp_path, sys.executable, "-m", "pytest", "-vv", "-rs")
    output = compress_checked(original)
    assert_compressed(output, original, "+     'outlier',", "-     250,", "2: no database", max_ratio=0.8)


BORROW_CHECKER_ERROR = """error[E0382]: borrow of moved value: `s`
 --> src/lib.rs:9:5
  |
2 |     let t = s;
  |             - value moved here
9 |     s.len()
  |     ^ value borrowed here after move
  |
help: consider importing this trait
  |
1 + use shop::Len;
  |
"""


def test_secondary_spans_and_suggestions_are_retained_beyond_the_detail_budget(compress_checked):
    other_errors = repeat_line(
        "error[E0308]: mismatched types\n --> a.rs:#n:1\n  |\n#n |     let a = 1;\n  |     ^", 50
    )
    output = compress_checked(
        other_errors + BORROW_CHECKER_ERROR + other_errors + "error: could not compile `shop`\n"
    )
    assert_compressed(output, other_errors * 2, "2 |     let t", "moved here", "use shop::Len", max_ratio=1)


@pytest.mark.parametrize(
    "expected",
    [
        "/usr/src/app/a.cpp:10:30:   required from here\n",
        "/opt/shop/a.cpp:7:1: note: declared here\n",
        "a.yaml:3:5: required key is missing\nb.yaml:3:5: required key is missing\n",
        "    at check (/app/src/testing/check.js:3:1)\n    at main (/app/main.js:9:1)\n",
    ],
)
def test_project_locations_are_not_classified_as_library_locations(compress_checked, expected):
    original = (
        repeat_line("processing record #n")
        + "Error: bad input\n"
        + expected
        + repeat_line("processing record #n")
    )
    assert_compressed(compress_checked(original), original, expected)


@pytest.mark.parametrize(
    ("command", "line"),
    [
        ("grep -A1 ERROR app.log", "2024-05-01 10:00:00 ERROR order #n was lost"),
        ("diff old new", "< limit #n is 5"),
        ("git log --graph -p", "| +limit #n is 5"),
        ("find . -name '*.c' -exec gcc -c {} +", "./a.c:#n:1: error: no member named size"),
    ],
)
def test_requested_lines_are_not_omitted(compress_checked, command, line):
    assert compress_checked(repeat_line(line, 1_000), command=command) == repeat_line(line, 1_000)


def test_markdown_report_retains_errors_in_code_blocks(compress_checked):
    filler = repeat_line("Here is one more sentence that goes on for quite a while, number #n.\n")
    original = f"# Report\n\n## One\n\n{filler}```\na.c:3:1: error: bad input\n```\n## Two\n\n{filler}"
    assert_compressed(compress_checked(original), original, "a.c:3:1: error: bad input")


@pytest.mark.parametrize("crash", ["1 / 0", "faulthandler.dump_traceback()"])
def test_deep_trace_retains_innermost_and_outermost_frames(tmp_path, compress_checked, crash):
    calls = "".join(f"def f{index}(): f{index + 1}()\n" for index in range(60))
    (tmp_path / "a.py").write_text(f"import faulthandler\n{calls}def f60(): {crash}\nf0()\nprint('done')\n")
    original = capture_output(tmp_path, sys.executable, "a.py")
    assert_compressed(compress_checked(original), original, "line 62", "line 63", max_ratio=0.5)


def test_late_failure_in_single_line_json_is_retained_or_reported_as_omitted(compress_checked):
    tests = [{"title": f"adds {index}", "status": "passed", "numPassingAsserts": 1} for index in range(3_000)]
    tests[2_500] = {"title": "divides", "status": "failed", "failureMessages": ["expected 2 to be 3"]}
    original = json.dumps({"tests": tests})
    output = compress_checked(original)
    assert_compressed(output, original, "divides", "expected 2 to be 3")
    assert "did not fit" not in output
    assert "did not fit" in compress_checked(original.replace("passed", "failed"))
