"""Reduction of prose, paths and identifiers to comparable word stems."""

import re
from functools import lru_cache

# Character ranges of Thai, Japanese kana and CJK ideographs, which have no spaces between words.
UNSPACED_SCRIPT_RANGES = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"


def parse_word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


STOP_WORDS = parse_word_set(
    """a an the of to in on at by for with from into as and or but if then than so that this these those it
    its they their them we our you your is are be been being was were do does did has have had will would
    should shall must can could may might not no when where which what who how why there each every all any
    some also only just now currently always"""
)
_WORD_PART = re.compile(r"[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])\d*|[A-Z]?[^\W\dA-Z_]+\d*")
_INFLECTION_SUFFIX = re.compile(r"(?<=...)(?:ations?|ate[ds]?|ating|ings?|ie[sd]|e[sd]|[ey]|(?<![su])s)$")


@lru_cache(maxsize=2**16)
def stem_word(word: str) -> str:
    """Return the stem of `word`, which need not be a word: `retry`, `retries` and `retried` share one."""
    return re.sub(r"(?<=..)(.)\1$", r"\1", _INFLECTION_SUFFIX.sub("", word.lower()))


def extract_stems(text: str) -> list[str]:
    """Return the word stems of `text`. `parseHTTPHeaders` and `parse the HTTP header` give the same stems."""
    return [
        stem_word(part)
        for part in _WORD_PART.findall(text)
        if len(part) > 1 and part.lower() not in STOP_WORDS
    ]
