"""Properties that hold for any input."""

import io
import os
import subprocess
import sys

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from loomwork.compress import compress, compress_stream, find_violations, recall
from loomwork.compress.formats.program_output import ProgramOutputFormat
from loomwork.compress.guarantees import count_tokens
from loomwork.compress.text import markers
from loomwork.compress.text.lines import BLOCK_BYTES, count_utf16_units
from loomwork.compress.text.tokens import count_pretokens
from loomwork.workers.base.errors import InvalidRequestError

# Lines from many tools, which the strategies combine in arbitrary order.
FRAGMENTS = """\
=== test session starts ===
=== FAILURES ===
=== warnings summary ===
=== 1 failed, # passed in 0.1s ===
____ test_# ____
E   assert # == 2
tests/a.py:#: AssertionError
tests/a.py::test_# PASSED  [ 50%]
FAILED tests/a.py::test_# - boom
Traceback (most recent call last):
  File "a.py", line #, in f
    at f (/app/a.js:#:1)
\t/app/a.go:# +0x1
    indented #
a.c:#:1: error: nope
a.c:#:1: warning: hm
 --> a.rs:#:1
  # | code
    ^^^
  1:# error bad
=== RUN   Test#
--- PASS: Test# (0.00s)
--- FAIL: Test# (0.00s)
ok # - fine
not ok # - broken
Tests:       1 failed, # total
  ✓ works #
  ● group \u203a test #
Summary of all failing tests
test t# ... ok
test result: FAILED. # passed
Collecting thing#
2024-01-01 10:00:00 INFO served # bytes
2024-01-01 10:00:00 ERROR lost # bytes
commit abcdef012#
Author: A
+++ b/file
@@ -1,# +1,2 @@
+added #
 same #
{
[
"key#": [
},
# Title
## Section #
import os
def f#():
src/a/file#.py
src/a.py:#:match
\x1b[31mred #\x1b[0m
\x1b[0m
10%\r20%\r30%\r40%\r#%
[3 lines cut: 1-3]
[5 characters cut from line 1]
日本語のテキスト İ 🙂
""".encode().split(b"\n")
JEST_FAILURES = "".join(f"  ● group \u203a test {index}\n" for index in range(60)).encode()

fragments = st.one_of(
    st.sampled_from(FRAGMENTS), st.sampled_from(FRAGMENTS), st.binary(max_size=40), st.text().map(str.encode)
)
repeated_fragments = st.builds(
    lambda fragment, count, end: b"".join(
        fragment.replace(b"#", b"%d" % index) + end for index in range(count)
    ),
    fragments,
    st.sampled_from([1, 1, 1, 2, 60, 400]),
    st.sampled_from([b"\n", b"\n", b"\n", b"\n", b"\r\n", b" ", b""]),
)
outputs = st.lists(repeated_fragments, min_size=1, max_size=14).map(b"".join)
commands = st.sampled_from(
    [None, None, "make", "grep -C1 -rn match .", "find .", "cat a.md", "cat a.py", "'"]
)


@settings(max_examples=400)
@example(b"".join(b"FAILED a.py::test_%d - boom\n" % index for index in range(60)), "find .", 1_000)
@example(JEST_FAILURES, None, None)
@example(JEST_FAILURES + b"2024-01-01 10:00:00 INFO served 0 bytes\n", None, None)
@example(b"FAILED a.py::test - boom\n" * 60 + b"Tests: 1 failed\n", "cat a.py", None)
@example(b"=== test session starts ===\n" * 60 + b"\x1b[0m", None, None)
@given(outputs, commands, st.sampled_from([None, None, 1_000, 5_000]))
def test_any_input_satisfies_all_guarantees(store, data, command, limit):
    options = {"command": command, "limit": limit, "store": store, "outline_files": command != "make"}
    result = compress(data, **options)
    assert "failed" not in result.reason
    assert find_violations(data, result.output, store=store) == []
    assert compress(data, **options) == result
    assert result.tokens_before - result.tokens_after <= count_tokens(data) - count_tokens(result.output)
    if limit and result.handle:
        assert count_utf16_units(result.output.decode(errors="surrogateescape")) <= limit
    sink = io.BytesIO()
    compress_stream(io.BytesIO(data), sink, **options)
    assert sink.getvalue() == result.output


@given(st.binary(max_size=1_000))
def test_short_input_is_unchanged(store, data):
    assert compress(data, store=store).output == data


@settings(max_examples=500)
@given(st.text(" \t\r\nab'Z019./([é\u0301\u00a0日") | st.text())
def test_pretoken_count_never_exceeds_token_count(text):
    assert count_pretokens(text.encode()) <= count_tokens(text.encode())


@given(st.integers(1, 10**9), st.integers(0, 10**9), st.binary(min_size=10, max_size=10))
def test_markers_do_not_exceed_max_tokens(first_line, count, handle):
    footer = markers.build_footer(handle.hex(), repeat_count=count, overflow_count=first_line)
    for marker in (
        markers.build_gap_marker(first_line, first_line + count),
        markers.build_clip_marker(count, first_line),
        footer,
    ):
        assert count_tokens(f"{marker.text}\n".encode()) <= marker.max_tokens


LOG = (
    b"".join(b"12:00:00 INFO served %d bytes\n" % index for index in range(300))
    + b"a.c:1:1: error: nope\nbye\n"
)


def test_output_is_deterministic_across_processes(tmp_path):
    data = b"\n".join(fragment.replace(b"#", b"%d" % index) for fragment in FRAGMENTS for index in range(60))
    program = "import sys, loomwork.compress as c; c.compress_stream(sys.stdin.buffer, sys.stdout.buffer)"
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", program],
            input=data,
            env=os.environ | {"PYTHONHASHSEED": seed, "LOOMWORK_HOME": str(tmp_path / seed)},
        )
        for seed in "12"
    )
    assert first == second != data


def test_internal_error_returns_the_original(store, monkeypatch):
    monkeypatch.setattr(ProgramOutputFormat, "rank_lines", lambda self, lines: 1 / 0)
    result = compress(LOG, store=store)
    assert (result.output, result.handle) == (LOG, None)
    assert "ZeroDivisionError" in result.reason


def test_compressed_output_is_not_compressed_again(store):
    compressed = compress(
        LOG + b"".join(b"a.c:%d:1: error: no\n" % index for index in range(99)), store=store
    ).output
    assert compress(compressed, store=store).output == compressed


def test_limit_prioritizes_names_and_totals_and_reports_overflow(compress_checked):
    errors = "".join(f"a.c:{index}:1: error: nope\n" for index in range(999))
    text = f"=== test session starts ===\n{errors}FAILED a.py::test_x\n{errors}=== 1 failed in 1.0s ===\n"
    output = compress_checked(text, limit=1_000)
    assert len(output) <= 1_000
    assert all(part in output for part in ("a.py::test_x", "1 failed in", "a.c:0:1", "did not fit"))


def test_limit_below_the_minimum_is_rejected():
    with pytest.raises(InvalidRequestError, match="at least 1000"):
        compress(LOG, limit=10)


def test_error_in_the_middle_of_a_multi_block_line_is_retained(compress_checked):
    half = "é word " * (BLOCK_BYTES // 7)
    output = compress_checked(f"first\n{half}FATAL: disk is full {half}\nlast")
    assert "FATAL: disk is full" in output
    assert output.startswith("first\n") and "\nlast\n" in output and len(output) < 10_000


def test_line_numbers_are_continuous_across_blocks(store, compress_checked):
    data = LOG * (2 * BLOCK_BYTES // len(LOG))
    handle = markers.find_recall_handle(compress_checked(data))
    assert recall(handle, lines=(302 * 200 - 1, 302 * 200), store=store) == b"a.c:1:1: error: nope\nbye\n"


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        (b"served 0", b"served zero", "reworded"),
        (b"cut: 2-", b"cut: 3-", "incorrect line range"),
        (b"bye\n", b"", "accounts for"),
        (b"a.c:1:1: error: nope\n", b"[1 line cut: 301]\n", "without notice"),
        (b"recall:", b"", "no recall handle"),
        (b"bye\n", b"bye\n" + b"more words\n" * 3_000, "tokens"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_checker_detects_each_violation(store, old, new, expected_message):
    output = compress(LOG, store=store).output
    assert old in output
    assert expected_message in " ".join(find_violations(LOG, output.replace(old, new), store=store))


def test_checker_detects_a_handle_for_different_bytes(store):
    output = compress(LOG.replace(b"served 77 ", b"served 78 "), store=store).output
    assert find_violations(LOG, output, store=store) == ["The recalled bytes differ from the original."]


def test_checker_distinguishes_long_test_names(store):
    names = [b"FAILED a.py::test[%s%d]\n" % (b"long-" * 60, number) for number in range(2)]
    footer = compress(data := b"".join(names) + LOG, store=store).output.splitlines(keepends=True)[-1]
    count = data.count(b"\n")
    output = names[0] + b"[%d lines cut: 2-%d]\n" % (count - 1, count) + footer
    assert f"Result line omitted without notice: {names[1].decode().strip()}" in find_violations(
        data, output, store=store
    )
