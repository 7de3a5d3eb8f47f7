"""An in-memory text with an undo history, used while setup edits a file."""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, field

type TextSplice = tuple[int, int, str]  # (start offset, inserted length, replaced text)


class UnsafeEditError(Exception):
    """A file cannot be changed safely. The message states the cause and the next step."""


@dataclass
class TextBuffer:
    """A text and its undo history. The history omits unchanged text, which may contain secrets."""

    text: str
    splices: list[TextSplice] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # about the entries that an edit could not change

    def apply_revisions(self, revisions: Iterable[str]) -> None:
        """Replace the text with each of `revisions` in turn. Each must change one contiguous range."""
        for new_text in revisions:
            old_text, start = self.text, _measure_common_prefix(self.text, new_text)
            # The changed range lies between the common prefix and the common suffix.
            suffix_length = _measure_common_prefix(old_text[start:][::-1], new_text[start:][::-1])
            if old_text != new_text:
                self.splices.append(
                    (
                        start,
                        len(new_text) - start - suffix_length,
                        old_text[start : len(old_text) - suffix_length],
                    )
                )
            self.text = new_text

    def undo_all(self) -> None:
        while self.splices:
            start, inserted_length, replaced_text = self.splices.pop()
            self.text = self.text[:start] + replaced_text + self.text[start + inserted_length :]


def _measure_common_prefix(left: str, right: str) -> int:
    """Return the length of the common prefix, by binary search for the first index that differs."""
    return bisect_left(range(len(left)), True, key=lambda index: not right.startswith(left[: index + 1]))
