"""Computes a lower bound on o200k tokens without the vocabulary, which is slow to load.

The tokenizer first splits text into pretokens: words, groups of up to three digits, punctuation and
whitespace. No token spans two pretokens, so counting a subset of their boundaries gives a lower bound.
"""

import string

MAX_TOKEN_BYTES = 128


def _build_class_table(**characters_by_class: str) -> bytes:
    table = bytearray(b"_" * 256)
    for class_name, characters in characters_by_class.items():
        for character in characters:
            table[ord(character)] = ord(class_name)
    return bytes(table)


# The classes: x and w are letters, d digits, p punctuation, s a space, n a newline, and _ any other byte.
_LETTER_TABLE = _build_class_table(x=string.ascii_letters)
_CHARACTER_CLASS_TABLE = _build_class_table(
    w=string.ascii_letters, d=string.digits, p=string.punctuation.replace("/", ""), s=" ", n="\n"
)
# These bytes may continue a word or number. Deleting them merges neighbors, which only lowers the count.
_AMBIGUOUS_BYTES = b"'" + bytes(range(128, 256))


def count_pretokens(data: bytes) -> int:
    """The count is additive over lines, so omitted lines count as the total minus the retained lines."""
    letter_classes = b"_" + data.translate(_LETTER_TABLE, _AMBIGUOUS_BYTES)
    character_classes = b"_" + data.translate(_CHARACTER_CLASS_TABLE, _AMBIGUOUS_BYTES)
    number_count = sum(map(character_classes.count, (b"_d", b"nd", b"wd", b"dddd")))
    prefixed_number_count = 2 * (character_classes.count(b"sd") + character_classes.count(b"pd"))
    boundary_count = sum(map(character_classes.count, (b"ps", b"pn", b"wn", b"dn", b"ssw", b"ssp", b"ppw")))
    return letter_classes.count(b"_x") + number_count + prefixed_number_count + boundary_count
