import pytest
from hypothesis import given
from hypothesis import strategies as st

from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.processes.log import MAX_TAIL_BYTES, BoundedLog

SECRET_VALUE = b"correct-horse-7-battery"
PRIVATE_KEY = b"-----BEGIN %b-----\nMIIEowIBAA\nMIIEowIBAB\n-----END %b-----" % ((b"RSA PRIVATE KEY",) * 2)
SECRET_REDACTOR = SecretRedactor(
    {"DB_PASSWORD": SECRET_VALUE.decode(), "SSH_AUTH_SOCK": "/no/such/socket", "API_KEY": "short"}
)


def write_log(path, chunks, **options):
    log = BoundedLog(path, SECRET_REDACTOR, **options)
    for chunk in chunks:
        log.write(chunk)
    log.close()
    return path.read_bytes()


@given(
    st.lists(
        st.sampled_from([SECRET_VALUE, PRIVATE_KEY, b"ghp_" + b"a1" * 18, b"\xff", b"word"]), max_size=6
    ),
    st.sampled_from([b" ", b"\n"]),
    st.integers(1, 40),
    st.sampled_from([10, 60, 10**6]),
)
def test_secret_is_redacted_for_any_chunk_size(tmp_path_factory, segments, separator, chunk_size, head_bytes):
    data = separator.join(segments)
    chunks = [data[start : start + chunk_size] for start in range(0, len(data), chunk_size)]
    expected = separator.join(segment if len(segment) < 5 else b"[secret]" for segment in segments)
    assert write_log(tmp_path_factory.getbasetemp() / "log", chunks, head_bytes=head_bytes) == expected


def test_long_output_retains_head_and_tail_and_counts_dropped_bytes(tmp_path):
    lines = [b"%099d\n" % number for number in range(20_000)]
    content = write_log(tmp_path / "log", lines, head_bytes=1000)
    head, _, remainder = content.partition(b"\n[")
    dropped_bytes, _, tail = remainder.partition(b" bytes of output not kept]\n")
    assert head == b"".join(lines[:10]) and b"".join(lines).endswith(tail)
    assert len(tail) <= MAX_TAIL_BYTES + 100
    assert len(head) + int(dropped_bytes.replace(b",", b"")) + len(tail) == 100 * len(lines)


@pytest.mark.parametrize(
    "text", ["/no/such/socket", "short", "task-" + "a" * 40, "https://example.com/a:b@c"]
)
def test_non_secret_is_not_redacted(text):
    assert SECRET_REDACTOR.redact_text(text) == text


def test_url_password_is_redacted():
    assert SECRET_REDACTOR.redact_text("postgres://me:hunter22@db/x") == "postgres://me:[secret]@db/x"
