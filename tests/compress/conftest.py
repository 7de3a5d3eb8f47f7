import pytest

from loomwork.compress import RecallStore, compress, find_violations


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    return RecallStore(tmp_path_factory.mktemp("recall"))


@pytest.fixture(scope="session")
def compress_checked(store):
    """Return a function that compresses text, checks every guarantee and returns the output."""

    def compress_and_check(text, **options):
        data = text if isinstance(text, bytes) else text.encode()
        result = compress(data, store=store, **options)
        assert "failed" not in result.reason
        assert find_violations(data, result.output, store=store) == []
        return result.output.decode(errors="replace")

    return compress_and_check
