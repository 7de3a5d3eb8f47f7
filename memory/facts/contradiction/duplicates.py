"""The digest by which a restated fact is recognized. It is stored, so a change needs a migration."""

import hashlib
import re
import unicodedata


def hash_fact_text(text: str) -> str:
    """Return a digest that ignores whitespace, final punctuation, `the`, digit grouping and word case."""
    words = unicodedata.normalize("NFKC", text).replace("\u2019", "'").rstrip(".! ").split()
    normalized_words = [
        word.lower() if word.isalpha() else re.sub(r"(?<=\d),(?=\d{3}\b)", "", word) for word in words
    ]
    return hashlib.sha256(" ".join(word for word in normalized_words if word != "the").encode()).hexdigest()[
        :20
    ]
