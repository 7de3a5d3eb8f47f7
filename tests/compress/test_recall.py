import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loomwork.compress import RecallStore, compress, parse_line_range, read_original, recall
from loomwork.compress.text import markers
from loomwork.workers.base.errors import InfrastructureError, InvalidRequestError

DAY_SECONDS = 24 * 60 * 60


def generate_log(seed):
    numbers = random.Random(seed).sample(range(10**9), 200)
    return b"".join(b"12:00:00 \x1b[32mINFO\x1b[0m served %d \xff\r\n" % number for number in numbers)


@given(st.integers(1, 200), st.integers(0, 300))
def test_range_returns_exactly_its_lines(store, first_line, extra_line_count):
    handle = compress(generate_log(0), store=store).handle
    expected = generate_log(0).splitlines(keepends=True)[first_line - 1 : first_line + extra_line_count]
    assert recall(handle, lines=(first_line, first_line + extra_line_count), store=store) == b"".join(
        expected
    )


def test_pattern_ignores_color_codes_and_numbers_matching_lines(store):
    line = generate_log(0).splitlines(keepends=True)[41]
    handle = compress(generate_log(0), store=store).handle
    pattern = f"INFO served {line.split()[3].decode()} .$"
    assert recall(f"recall:{handle}", pattern=pattern, store=store) == b"42:" + line


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"lines": (201, None)}, "has 200 lines"),
        ({"lines": (5, 4)}, "no lines from 5 to 4"),
        ({"pattern": "("}, "not a regular expression"),
        ({"handle": "../usage"}, "not a recall handle"),
        ({"handle": "0" * 20}, "kept for 30 days"),
    ],
)
def test_invalid_request_reports_its_cause(store, options, expected_message):
    with pytest.raises(InvalidRequestError, match=expected_message):
        recall(**{"handle": compress(generate_log(0), store=store).handle} | options, store=store)


def test_read_original_truncates_long_output_with_a_notice(tmp_path, monkeypatch):
    monkeypatch.setenv("LOOMWORK_HOME", str(tmp_path))
    handle = compress(b"".join(b"12:00:00 INFO served %d\n" % number for number in range(9_000))).handle
    assert str(read_original(handle, lines="2")) == "12:00:00 INFO served 1\n"
    output = str(read_original(handle))
    assert len(output) < 41_000 and "More follows" in output


def test_parse_line_range_accepts_each_syntax():
    assert [parse_line_range(text) for text in ("5-16", " 5 ", "5-", "5,6")] == [
        (5, 16),
        (5, 5),
        (5, None),
        (5, 6),
    ]


def test_full_store_rejects_originals_until_an_entry_expires(tmp_path):
    def age_store(days):
        for path in tmp_path.glob("*.gz"):
            os.utime(path, (0, path.stat().st_mtime - days * DAY_SECONDS))
        (tmp_path / "usage").unlink()  # It contains the time of the last cleanup.

    store = RecallStore(tmp_path, max_bytes=2 * 4096)
    old_handle, refreshed_handle = (compress(generate_log(seed), store=store).handle for seed in (1, 2))
    age_store(days=1)
    compress(generate_log(2), store=store)

    age_store(days=28.9)
    rejected = compress(generate_log(3), store=store)
    assert (rejected.output, rejected.reason) == (generate_log(3), "the recall store is full")
    assert recall(old_handle, store=store) == generate_log(1)

    age_store(days=0.2)
    assert compress(generate_log(3), store=store).handle
    assert recall(refreshed_handle, store=store) == generate_log(2)
    assert not store.get_path(old_handle).exists()


def test_concurrent_writers_respect_max_bytes_and_produce_valid_handles(tmp_path):
    store = RecallStore(tmp_path, max_bytes=10 * 4096)
    with ThreadPoolExecutor(8) as pool:
        handles = list(pool.map(lambda seed: compress(generate_log(seed), store=store).handle, range(30)))
    stored_handles = {seed: handle for seed, handle in enumerate(handles) if handle}
    assert len(stored_handles) == 10
    assert all(recall(handle, store=store) == generate_log(seed) for seed, handle in stored_handles.items())


def test_unwritable_store_returns_the_original(tmp_path):
    (tmp_path / "file").touch()
    assert compress(generate_log(0), store=RecallStore(tmp_path / "file")).output == generate_log(0)


def test_corrupt_original_is_reported_and_replaced(tmp_path):
    store = RecallStore(tmp_path)
    path = store.get_path(handle := compress(generate_log(0), store=store).handle)
    assert path.stat().st_mode & 0o077 == 0
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InfrastructureError, match="corrupt"):
        recall(handle, store=store)
    compress(generate_log(0), store=store)
    assert recall(handle, store=store) == generate_log(0)


def test_cli_compress_and_recall_preserve_bytes(tmp_path):
    def run_loomwork(*arguments, data=b""):
        program, environment = Path(sys.executable).with_name("loomwork"), {"LOOMWORK_HOME": str(tmp_path)}
        return subprocess.run([program, *arguments], input=data, capture_output=True, env=environment)

    handle = markers.find_recall_handle(
        run_loomwork("compress", "--command", "serve", data=generate_log(0)).stdout.decode("latin-1")
    )
    assert run_loomwork("recall", handle).stdout == generate_log(0)
    assert run_loomwork("recall", handle, "--lines", "2-3").stdout == b"".join(
        generate_log(0).splitlines(True)[1:3]
    )
    assert run_loomwork(
        "compress", "--command", "cat a.txt", "--whole-files", data=generate_log(0)
    ).stdout == generate_log(0)
    rejected = run_loomwork("recall", handle, "--lines", "x")
    assert (rejected.returncode, b"not a range of lines" in rejected.stderr) == (2, True)
