import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from loomwork.orchestrator.forge.text import neutralize_text, truncate_body

FRAGMENTS = "@ @ user org/team # ! 12 GH- &#64; &commat; &num; &#49; \\ * _ ` <!-- --> <b> </b> [ ] ( )"
FRAGMENTS += " Closes fixed resolves : https://example.com/a/b/issues/12 \x00 \x1b[0m"
ACTIVE_TEXT = re.compile(r"@\w|[#!]\d|\bGH-\d|\b(?:closes|fixed|resolves):?\s+https", re.IGNORECASE)


@given(st.lists(st.sampled_from([*FRAGMENTS.split(" "), " ", "\n"])).map("".join))
def test_neutralized_text_renders_without_mention_reference_or_html(text):
    neutralized = neutralize_text(text)
    for block in MarkdownIt().parse(neutralized):
        tokens = block.children or []
        assert not any(token.type.startswith("html") for token in (block, *tokens))
        assert not ACTIVE_TEXT.search(
            "".join("\n" if "break" in token.type else token.content for token in tokens)
        )
    assert neutralize_text(neutralized) == neutralized
    assert neutralized.replace("\u200b", "") == text.replace("\x00", "").replace("\x1b[0m", "")


@pytest.mark.parametrize(
    "text", ["Fix the parser", "a < b && c", "# Title", "See https://example.com/issues/1"]
)
def test_ordinary_text_is_unchanged(text):
    assert neutralize_text(text) == text


@pytest.mark.parametrize(
    "text", ["[skip ci]", "[Actions Skip]", "Fixes: [this](https://example.com/issues/1)"]
)
def test_ci_directive_and_linked_reference_are_neutralized(text):
    assert neutralize_text(text) != text


@given(st.text(), st.integers(20, 60))
def test_truncated_body_fits_and_keeps_its_start(text, max_bytes):
    body = truncate_body(text, max_bytes)
    assert len(body.encode()) <= max_bytes
    assert (
        body == text
        if len(text.encode()) <= max_bytes
        else text.startswith(body.removesuffix("\n\n[truncated]"))
    )
