import pytest

from loomwork.workers.base.jsonc import blank_comments, blank_trailing_commas, parse_jsonc


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('// first\r\n{"a": /* b\n */ 1} // last', {"a": 1}),
        ('{"a": [1, /* b */ ], // c\n}', {"a": [1]}),
        (r'["http://a/*b*/", "\",]", "\\"] // c', ["http://a/*b*/", '",]', "\\"]),
        ("\ufeff{}", {}),
    ],
)
def test_parse_jsonc_ignores_comments_and_trailing_commas_outside_strings(text, expected):
    assert parse_jsonc(text) == expected


@pytest.mark.parametrize("text", ["", "{} /* a", '{"a": "b // c\n}', "[1/**/2]"])
def test_parse_jsonc_rejects_invalid_text(text):
    with pytest.raises(ValueError):
        parse_jsonc(text)


def test_blanking_preserves_offsets_and_line_breaks():
    assert blank_trailing_commas(blank_comments("[1, /*\r\n*/] //")) == "[1    \r\n  ]   "
