"""Detection of contradictions between wiki pages.

A sentence is split into a topic and one value: a quantity, a name, or yes or no. Two pages contradict each
other if they give an identical topic different values. Statements that could both be true are ignored.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

from loomwork.memory.text.stemming import STOP_WORDS, parse_word_set, stem_word
from loomwork.memory.wiki.models import WikiContradiction


class WikiClaim(NamedTuple):
    topic: str
    value: str  # normalized, so that `60 s` equals `1 minute`
    raw_value: str  # the value as it was written
    sentence: str


_UNITS_BY_DIMENSION: dict[str, dict[str, float]] = {
    "seconds": {
        "ms millisecond": 0.001,
        "s sec second": 1,
        "min minute": 60,
        "h hr hour": 3600,
        "d day": 86400,
        "week": 604800,
    },
    "bytes": {"byte": 1, "kb kib": 2**10, "mb mib": 2**20, "gb gib": 2**30, "tb tib": 2**40},
    "percent": {"% percent": 1},
}
_UNITS = {
    name: (dimension, size)
    for dimension, sizes in _UNITS_BY_DIMENSION.items()
    for names, size in sizes.items()
    for singular in names.split()
    for name in (singular, singular + "s")
}
_NUMBER_WORDS = {
    word: str(number)
    for number, word in enumerate("two three four five six seven eight nine ten".split(), 2)  # noqa: SIM905
}
_CLAIM_TOKEN = re.compile(
    rf"`[^`]+`|(?P<number>v?\d+(?:[.,:-]\d+)*|(?:{'|'.join(_NUMBER_WORDS)})\b)"
    rf"(?:[ -]?(?P<unit>{'|'.join(_UNITS)}))?(?!\w)|\w+(?:[-./+]\w+|\+\+|#)*|[=:]",
    re.IGNORECASE,
)
_SENTENCE_END = re.compile(r"(?<=[.!?;])(?<!e\.g\.)(?<!i\.e\.)\s+|\n(?=[\w -]{1,40}(?::| =) )")
_COPULAS = parse_word_set("is are be = : equals defaults")
_VERBS = _COPULAS | parse_word_set("has have must should will does do")
_NEGATIONS = parse_word_set("not never no")
_ANTONYMS = {
    "disabled": "enabled",
    "optional": "required",
    "forbidden": "allowed",
    "false": "true",
    "unsupported": "supported",
    "unsafe": "safe",
    "immutable": "mutable",
    "asynchronous": "synchronous",
    "private": "public",
    "stateless": "stateful",
}
# A sentence about the past, a guess, a condition or an example asserts nothing about the present.
_NON_ASSERTIVE_WORDS = parse_word_set(
    "was were had did previously formerly originally might may could would if unless example e.g"
)
# These words allow several values: "supports A" does not contradict "supports B".
_MULTI_VALUED_WORDS = parse_word_set(
    "also can support supports supported include includes accepts contains added fixed see"
)
_PRONOUNS = parse_word_set("it its this these they their here")
_LOCATION_PREPOSITIONS = parse_word_set("in on at to")
_MAX_SENTENCE_LENGTH = 300


def extract_claims(title: str, paragraphs: Iterable[str]) -> Iterator[WikiClaim]:
    subject = [stem_word(word) for word in re.findall(r"\w+", title.lower()) if word not in STOP_WORDS]
    for paragraph in paragraphs:
        for text in _SENTENCE_END.split(paragraph):
            sentence = " ".join(text.split())
            if len(sentence) <= _MAX_SENTENCE_LENGTH and not sentence.endswith(("?", ":")):
                yield from _ClaimParser(sentence, subject).parse_claims()


def find_contradictions(claims_by_page: Mapping[str, Sequence[WikiClaim]]) -> list[WikiContradiction]:
    """Return the contradictions between the claims of different pages."""
    claims_by_topic: dict[str, list[tuple[str, WikiClaim]]] = defaultdict(list)
    for page in sorted(claims_by_page):
        for claim in claims_by_page[page]:
            claims_by_topic[claim.topic].append((page, claim))
    contradictions_by_pair = {}
    for page_claims in claims_by_topic.values():
        first_claim_by_value = {claim.value: (page, claim) for page, claim in reversed(page_claims)}
        # A topic with over two values, or with two on one page, is a template applied to different subjects.
        is_template = len({(page, claim.value) for page, claim in page_claims}) > len(
            {page for page, _ in page_claims}
        )
        if len(first_claim_by_value) != 2 or is_template:
            continue
        for (page, claim), (other_page, other_claim) in combinations(
            sorted(first_claim_by_value.values()), 2
        ):
            if not _is_refinement(claim.value, other_claim.value):
                reason = f"The same statement has the values {claim.raw_value} and {other_claim.raw_value}."
                pair = (page, claim.sentence, other_page, other_claim.sentence)
                contradictions_by_pair[pair] = WikiContradiction(*pair, reason)
    return [contradictions_by_pair[pair] for pair in sorted(contradictions_by_pair)]


def _is_refinement(first: str, second: str) -> bool:
    """Return whether one value is a more specific form of the other: `3.11.7` and `3.11`, for example."""
    shorter, longer = sorted((first, second), key=len)
    return longer.startswith(shorter + ".") or set(shorter.split()) <= set(longer.split())


class _ClaimParser:
    def __init__(self, text: str, page_subject: list[str]) -> None:
        self._text = text
        self._page_subject = page_subject
        text = re.sub(r"(?i)^(?:claim|fact|note|decision): ", "", text)
        text = re.sub("(?i)\\b(?:can(?:not|['\u2019]t)|won['\u2019]t)|n['\u2019]t\\b", " not", text)
        self._tokens = list(_CLAIM_TOKEN.finditer(text))
        self._words = [token[0].lower() for token in self._tokens]

    def parse_claims(self) -> Iterator[WikiClaim]:
        words = self._words
        if len(words) < 3 or not _NON_ASSERTIVE_WORDS.isdisjoint(words):
            return
        negation_count = sum(word in _NEGATIONS or word in _ANTONYMS for word in words)
        ordered_topic = self._extract_topic(
            _ANTONYMS.get(word, word) for word in words if word not in _NEGATIONS
        )
        # Word order is significant here: "a calls b" does not contradict "b never calls a".
        polarity = "no" if negation_count % 2 else "yes"
        yield WikiClaim(" ".join(ordered_topic), polarity, polarity, self._text)
        if not _NEGATIONS.isdisjoint(words) or not _MULTI_VALUED_WORDS.isdisjoint(words):
            return
        for start, end, dimension, value in (*self._find_quantities(), *self._find_named_value()):
            topic = sorted(set(self._extract_topic(words[:start] + words[end:])))
            raw_value = " ".join(token[0] for token in self._tokens[start:end])
            yield WikiClaim(f"{dimension}: {' '.join(topic)}", value, raw_value, self._text)

    def _extract_topic(self, words: Iterable[str]) -> list[str]:
        topic = [
            _parse_quantity(word)[1] if word[0].isdigit() else stem_word(word.strip("`"))
            for word in words
            if word not in STOP_WORDS and word not in _COPULAS and word not in ("default", "set")
        ]
        has_own_subject = len(topic) >= 2 or "=" in self._words
        if has_own_subject and self._words[0] not in _PRONOUNS and ":" not in self._words:
            return topic
        return [word for word in self._page_subject if word not in topic] + topic

    def _find_quantities(self) -> Iterator[tuple[int, int, str, str]]:
        """Yield (start, end, dimension, value) for each number that is a value, not part of the subject.

        The number in "Python 3.11 is needed" is part of the subject.
        """
        for index, token in enumerate(self._tokens):
            if not (token["number"] or re.fullmatch(r"`\d[\w.]*`", token[0])):
                continue
            before, after = self._words[:index], self._words[index + 1 :]
            follows_verb = not _VERBS.isdisjoint(before)
            if follows_verb or (
                _VERBS.isdisjoint(after) and sum(word not in STOP_WORDS for word in before) >= 2
            ):
                yield index, index + 1, *_parse_quantity(token[0].strip("`"))

    def _find_named_value(self) -> Iterator[tuple[int, int, str, str]]:
        """Yield (start, end, "name", value) for Name in "x is Name", "x is kept in Name" or "x = Name"."""
        words = self._words
        start = end = len(words)
        if "=" in words:
            start = words.index("=") + 1
        while "=" not in words and start and _is_name(self._tokens[start - 1]):
            start -= 1
        if not 1 < start < end or any(token["number"] for token in self._tokens[start:]):
            return
        if words[start - 1] in _COPULAS or (
            words[start - 1] in _LOCATION_PREPOSITIONS and not _COPULAS.isdisjoint(words[: start - 1])
        ):
            yield start, end, "name", " ".join(word.strip("`") for word in words[start:])


def _is_name(token: re.Match[str]) -> bool:
    return not token["number"] and (token[0][0].isupper() or re.match(r"`\D", token[0]) is not None)


def _parse_quantity(text: str) -> tuple[str, str]:
    """Return the dimension and the normalized value of `text`."""
    match = _CLAIM_TOKEN.fullmatch(text.lower())
    if not match or not match["number"]:
        return "number", text
    number = re.sub(r"^v|,(?=\d{3}\b)", "", _NUMBER_WORDS.get(match["number"], match["number"]))
    if match["unit"] and re.fullmatch(r"\d+(\.\d+)?", number):
        dimension, size = _UNITS[match["unit"]]
        return dimension, f"{float(number) * size:.6e}"
    return "number", number
