"""Matches a goal's original checkboxes to those of the edited file. Ambiguous ones stay unmatched."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Set
from itertools import groupby

from loomwork.orchestrator.goals.parser.plan import Checkbox

type _CheckboxKeyFunction = Callable[[Checkbox], Hashable | None]  # None excludes a checkbox from that pass


def find_duplicate_titles(checkboxes: list[Checkbox]) -> set[str]:
    return {title for title, count in Counter(checkbox.title for checkbox in checkboxes).items() if count > 1}


def match_checkboxes(
    original: list[Checkbox], current: list[Checkbox], duplicate_titles: Set[str]
) -> dict[Checkbox, Checkbox]:
    """Map each checkbox in `current` to its counterpart in `original`, trying the most specific keys first.

    `duplicate_titles` contains each title that two checkboxes have shared in any version of the file.
    """
    adjacent_titles = _map_adjacent_titles(original) | _map_adjacent_titles(current)
    unmatched_original, unmatched_current = dict.fromkeys(original), dict.fromkeys(current)
    original_by_current: dict[Checkbox, Checkbox] = {}

    def pair_by_key(key: _CheckboxKeyFunction, *, allow_copies: bool = False) -> None:
        """Group the unmatched checkboxes by `key`, and pair groups of equal size in file order."""
        groups_by_key: dict[Hashable, tuple[list[Checkbox], list[Checkbox]]] = defaultdict(lambda: ([], []))
        for side, checkboxes in enumerate(
            (unmatched_original, unmatched_current) if unmatched_original and unmatched_current else ()
        ):
            for checkbox in checkboxes:
                if (value := key(checkbox)) is not None:
                    groups_by_key[value][side].append(checkbox)
        for original_group, current_group in groups_by_key.values():
            if allow_copies and len(current_group) > len(original_group):
                # Only a tick distinguishes a checkbox from an adjacent copy. Copies are usually added below.
                retained = set(
                    sorted(current_group, key=lambda checkbox: not checkbox.is_checked)[: len(original_group)]
                )
                current_group = [checkbox for checkbox in current_group if checkbox in retained]
            if len(current_group) != len(original_group):
                continue
            for original_checkbox, checkbox in zip(original_group, current_group, strict=True):
                original_id, current_id = _get_explicit_id(original_checkbox), _get_explicit_id(checkbox)
                if not (original_id and current_id and original_id != current_id):
                    original_by_current[checkbox] = original_checkbox
                    del unmatched_original[original_checkbox], unmatched_current[checkbox]

    pair_by_key(_get_explicit_id)
    pair_by_key(lambda checkbox: (_build_full_key(checkbox), adjacent_titles[checkbox]), allow_copies=True)
    pair_by_key(lambda checkbox: (_build_full_key(checkbox), adjacent_titles[checkbox][0]))
    pair_by_key(lambda checkbox: (_build_full_key(checkbox), adjacent_titles[checkbox][1]))
    pair_by_key(_build_full_key)

    # An edited checkbox is matched by its unchanged parts, if those were unique among the originals.
    def pair_if_unique(key: _CheckboxKeyFunction) -> None:
        if unmatched_original and unmatched_current:
            counts_by_key = Counter(map(key, original))
            pair_by_key(lambda checkbox: value if counts_by_key[value := key(checkbox)] == 1 else None)

    pair_if_unique(lambda checkbox: (checkbox.title, checkbox.ancestor_titles, checkbox.details))
    pair_if_unique(lambda checkbox: (checkbox.title, checkbox.details) if checkbox.details else None)
    # With a duplicate title, different ancestors or different details may indicate a different task.
    pair_by_key(
        lambda checkbox: (
            None if checkbox.title in duplicate_titles else (checkbox.title, checkbox.ancestor_titles)
        )
    )
    pair_by_key(
        lambda checkbox: None if checkbox.title in duplicate_titles else (checkbox.title, checkbox.details)
    )
    return original_by_current


def normalize_text(*parts: str) -> str:
    """Join `parts` without whitespace and checkbox marks, so that wrapping and ticks make no difference."""
    return re.sub(r"\[.\]|\s", "", "".join(parts))


def has_same_request(original: Checkbox, current: Checkbox) -> bool:
    """Return True if `current` has the text of `original`, and no added or changed `verify`."""
    old_verify, new_verify = (
        checkbox.settings.verify and checkbox.settings.verify.value for checkbox in (original, current)
    )
    return new_verify in (None, old_verify) and (
        original is current
        or normalize_text(original.title, original.details) == normalize_text(current.title, current.details)
    )


def _get_explicit_id(checkbox: Checkbox) -> str | None:
    """Return the `id:` setting. A plan's own numbers are not used: inserting a task renumbers the others."""
    return checkbox.settings.id.value if checkbox.settings.id else None


def _build_full_key(checkbox: Checkbox) -> Hashable:
    return (
        _get_explicit_id(checkbox),
        checkbox.title,
        checkbox.context,
        checkbox.details,
        checkbox.settings.signature,
    )


def _map_adjacent_titles(checkboxes: list[Checkbox]) -> dict[Checkbox, tuple[str, str]]:
    """Map each checkbox to the nearest different titles above and below it."""
    groups = [(title, list(group)) for title, group in groupby(checkboxes, lambda checkbox: checkbox.title)]
    titles = ["", *(title for title, _ in groups), ""]
    return {
        checkbox: (titles[index], titles[index + 2])
        for index, (_, group) in enumerate(groups)
        for checkbox in group
    }
