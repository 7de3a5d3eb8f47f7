"""Recognizes titles that count, in any language: `Etapa 2`, `Part B`, `2. Build`, `第二阶段`."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

_MAX_PREFIX_LENGTH = 200
_LABEL_STEM_LENGTH = 4  # `Week 1` and `Weeks 2-3` have the same label
_MAX_NUMBER_GAP = 10  # finished phases are often deleted
_CJK_DIGITS = "一二三四五六七八九"
_ROMAN_DIGITS = {"I": 1, "V": 5, "X": 10}
_DELIMITERS = r":.)(\]\u3001\u2013\u2014|\u00b7-"
_ORDINAL = re.compile(
    r"(?:\[[ xX]\]|:\w+:|[\W_])*+"
    r"(?:(?:[^\W\d_]++[ /-])?(?P<label>[^\W\d_]+?)[ -]?)??"
    r"(?:(?P<decimal>\d{1,3}+(?:[.-]\d{1,3}+)*+)(?!\d)"
    r"(?:(?P<suffix>(?(label)[a-zA-Z]|[a-z]))\b|(?:st|nd|rd|th|er|re|e)\b|(?![a-zA-Z%]))"
    rf"|(?<![^\W_])(?P<letters>[IVX]{{1,4}}|[A-H])(?=[*_]*(?:\s*[{_DELIMITERS}]|$))"
    rf"|(?P<cjk>[{_CJK_DIGITS}十]{{1,3}}+))"
)
# A letter or two may follow the number, as in `1단계:` and `第1步:`.
_TITLE_DELIMITER = re.compile(rf"[^\W\x00-\x7f]{{0,2}}[*_]*\s*[{_DELIMITERS}]")


@dataclass(frozen=True, slots=True)
class Ordinal:
    label: str  # the stem of the word before the number, or ""
    number: tuple[int, ...]
    rest: str  # the title after the number

    @property
    def is_delimited(self) -> bool:
        """Whether punctuation ends the ordinal: true for `Step 2: Build`, false for `Add 2 tests`."""
        return bool(_TITLE_DELIMITER.match(self.rest))


@lru_cache(maxsize=1024)
def parse_ordinal(title: str) -> Ordinal | None:
    title = unicodedata.normalize("NFKC", title[:_MAX_PREFIX_LENGTH])
    if not (match := _ORDINAL.match(title)):
        return None
    if (
        match["cjk"]
        and match["label"]
        and not match["label"].endswith("第")
        and title[match.end() :][:1].isalpha()
    ):
        return None  # the numeral is part of a word, as in `阶段一览` (overview of the phases)
    if match["decimal"]:
        number = [int(part) for part in re.split(r"[.-]", match["decimal"])]
        number += [ord(match["suffix"].lower())] if match["suffix"] else []
    else:
        number = [_parse_letters(match["letters"]) if match["letters"] else _parse_cjk_number(match["cjk"])]
    return Ordinal(
        (match["label"] or "").casefold()[:_LABEL_STEM_LENGTH], tuple(number), title[match.end() :]
    )


def _parse_letters(letters: str) -> int:
    if letters[0] not in _ROMAN_DIGITS:
        return ord(letters) - ord("A") + 1
    values = [*(_ROMAN_DIGITS[letter] for letter in letters), 0]
    return sum(-value if value < next_value else value for value, next_value in pairwise(values))


def _parse_cjk_number(digits: str) -> int:
    tens, separator, units = digits.rpartition("十")
    values = [_CJK_DIGITS.find(digit[-1]) + 1 if digit else 0 for digit in (tens, units)]
    return (values[0] or 1) * 10 * bool(separator) + values[1]


def select_counting[Key: Hashable](candidates: Iterable[tuple[Key, Hashable, Ordinal]]) -> dict[Key, Ordinal]:
    """Return the `candidates` that count together with another one of the same scope and label.

    Each candidate is a key, a scope and an ordinal. `Error 404` and `Error 500` do not count.
    """
    ordinals_by_series: dict[Hashable, dict[Key, Ordinal]] = defaultdict(dict)
    for key, scope, ordinal in candidates:
        ordinals_by_series[scope, ordinal.label][key] = ordinal
    counting_ordinals: dict[Key, Ordinal] = {}
    for ordinals_by_key in ordinals_by_series.values():
        numbers = sorted({ordinal.number for ordinal in ordinals_by_key.values()})
        if any(second[0] - first[0] <= _MAX_NUMBER_GAP for first, second in pairwise(numbers)):
            counting_ordinals |= ordinals_by_key
    return counting_ordinals
