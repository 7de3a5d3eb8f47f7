"""Adds and removes Loomwork's entries in a host's JSON or TOML settings."""

import json
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from loomwork.orchestrator.hosts.config.jsonc import JsoncDocument, JsoncNode, detect_newline
from loomwork.orchestrator.hosts.config.text_buffer import TextBuffer, UnsafeEditError
from loomwork.workers.base.serialization import alias


@dataclass(frozen=True)
class ConfigEntry:
    """The `value` of the setting at `keys`, or an item of the list at `keys` if `item_marker` is set."""

    keys: Sequence[str]
    value: Any
    # A substring of the item's JSON, which identifies the item even after the user has edited it.
    item_marker: str = field(default="", metadata=alias("sign"))

    def __str__(self) -> str:
        return ".".join(self.keys)


@dataclass(frozen=True)
class ConfigFileEdit:
    """Entries in a JSON or TOML file."""

    path: Path
    entries: tuple[ConfigEntry, ...]
    # Entries that the host's format requires in every file.
    required_entries: tuple[ConfigEntry, ...] = field(default=(), metadata=alias("required"))

    def apply_to(self, buffer: TextBuffer, previous_entries: Sequence[ConfigEntry]) -> None:
        """Add the entries to `buffer`, and remove the `previous_entries` that are no longer needed."""
        editor = _create_editor(self.path)
        for entry in previous_entries:
            if entry not in self.entries:
                editor.remove_entry(buffer, entry)
        # Only the warnings about `self.entries` are reported.
        buffer.warnings.clear()
        for entry in self.required_entries:
            editor.add_entry(buffer, entry)
        buffer.warnings.clear()
        for entry in self.entries:
            editor.add_entry(buffer, entry)

    def remove_from(
        self, buffer: TextBuffer, previous_entries: Sequence[ConfigEntry], *, was_created_by_setup: bool
    ) -> bool:
        """Remove the entries from `buffer`. Return True if the file should be deleted."""
        editor = _create_editor(self.path)
        for entry in reversed(previous_entries or self.entries):
            editor.remove_entry(buffer, entry)
        minimal_json = json.dumps({entry.keys[0]: entry.value for entry in self.required_entries})
        return was_created_by_setup and "".join(buffer.text.split()) in ("", "".join(minimal_json.split()))


def _format_conflict_warning(entry: ConfigEntry) -> str:
    return f"Your existing {entry} was kept. Delete your value to use Loomwork's value."


def _format_edited_warning(entry: ConfigEntry) -> str:
    return f"{entry} was edited, so it was not removed. Delete the entry manually."


class _JsonConfigEditor:
    def add_entry(self, buffer: TextBuffer, entry: ConfigEntry) -> None:
        if not buffer.text.strip("\ufeff \t\r\n"):
            buffer.apply_revisions([f"{buffer.text}{{}}{detect_newline(buffer.text)}"])
        document = self._parse_document(buffer)
        nodes = document.resolve_path(entry.keys)
        parent, missing_keys = nodes[-1], entry.keys[len(nodes) - 1 :]
        if not missing_keys and not entry.item_marker:
            buffer.warnings += [_format_conflict_warning(entry)] * (parent.value != entry.value)
            return
        if not isinstance(parent.value, dict if missing_keys else list):
            expected_type = "an object" if missing_keys else "a list"
            raise UnsafeEditError(f"{parent.key} is not {expected_type}. Correct the value.")
        if missing_keys:
            value = [entry.value] if entry.item_marker else entry.value
            for key in reversed(missing_keys[1:]):
                value = {key: value}
            buffer.apply_revisions(document.generate_insertion_steps(parent, missing_keys[0], value))
        elif entry.value not in parent.value:
            if entry.item_marker in json.dumps(parent.value, ensure_ascii=False):
                buffer.warnings.append(_format_conflict_warning(entry))
            else:
                buffer.apply_revisions(document.generate_insertion_steps(parent, None, entry.value))

    def remove_entry(self, buffer: TextBuffer, entry: ConfigEntry) -> None:
        if not buffer.text.strip("\ufeff \t\r\n"):
            return
        document = self._parse_document(buffer)
        nodes = document.resolve_path(entry.keys)
        if len(nodes) <= len(entry.keys):
            return
        if entry.item_marker:
            items = list(document.iterate_children(nodes[-1])) if isinstance(nodes[-1].value, list) else []
            matching_items = [
                item for item in items if entry.item_marker in json.dumps(item.value, ensure_ascii=False)
            ]
            if not matching_items:
                return
            nodes.append(
                next((item for item in matching_items if item.value == entry.value), matching_items[0])
            )
        if nodes[-1].value != entry.value or document.has_comment(nodes[-1]):
            buffer.warnings.append(_format_edited_warning(entry))
            return
        buffer.apply_revisions(
            document.generate_removal_steps(_find_outermost_removable_node(document, nodes))
        )

    def _parse_document(self, buffer: TextBuffer) -> JsoncDocument:
        try:
            return JsoncDocument(buffer.text)
        except (ValueError, RecursionError) as error:
            raise UnsafeEditError(f"The file cannot be read as JSON: {error}. Correct the syntax.") from None


def _find_outermost_removable_node(document: JsoncDocument, nodes: list[JsoncNode]) -> JsoncNode:
    """Return the last of `nodes`, or the outermost non-root ancestor that contains nothing else."""
    while len(nodes) > 2 and len(nodes[-2].value) == 1 and not document.has_comment(nodes[-2]):
        nodes = nodes[:-1]
    return nodes[-1]


class _TomlConfigEditor:
    """Appends a table to the file or prepends a top-level scalar, and parses the result to validate it."""

    def add_entry(self, buffer: TextBuffer, entry: ConfigEntry) -> None:
        if (existing_value := self._find_value(buffer.text, entry)) is not None:
            buffer.warnings += [_format_conflict_warning(entry)] * (existing_value != entry.value)
            return
        newline = detect_newline(buffer.text)
        if not isinstance(entry.value, dict):  # after a table header, the key would belong to that table
            body = buffer.text.removeprefix("\ufeff")
            buffer.apply_revisions(
                [buffer.text.removesuffix(body) + self._format_entry(entry, newline) + body]
            )
            return
        # End the last line if necessary, and leave one blank line before the table.
        separator = newline * (bool(buffer.text) + (not buffer.text.endswith("\n") and bool(buffer.text)))
        buffer.apply_revisions([buffer.text + separator + self._format_entry(entry, newline)])
        try:
            self._find_value(buffer.text, entry)
        except UnsafeEditError:
            raise UnsafeEditError(
                f"{entry.keys[0]} is an inline table. Rewrite the table with [table] headers."
            ) from None

    def remove_entry(self, buffer: TextBuffer, entry: ConfigEntry) -> None:
        if (existing_value := self._find_value(buffer.text, entry)) is None:
            return
        newline = detect_newline(buffer.text)
        remaining_text = re.sub(
            f"((?<=\n){newline})?{re.escape(self._format_entry(entry, newline))}", "", buffer.text, count=1
        )
        if existing_value != entry.value or self._find_value(remaining_text, entry) is not None:
            buffer.warnings.append(_format_edited_warning(entry))
        else:
            buffer.apply_revisions([remaining_text])

    def _format_entry(self, entry: ConfigEntry, newline: str) -> str:
        import tomlkit

        if not isinstance(entry.value, dict):
            return tomlkit.dumps({str(entry): entry.value}).replace("\n", newline)
        return f"[{entry}]\n{tomlkit.dumps(_convert_to_inline_tables(entry.value))}".replace("\n", newline)

    def _find_value(self, text: str, entry: ConfigEntry) -> Any:
        try:
            value: Any = tomllib.loads(text.removeprefix("\ufeff"))
        except tomllib.TOMLDecodeError as error:
            raise UnsafeEditError(f"The file cannot be read as TOML: {error}. Correct the syntax.") from None
        for key in entry.keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value


def _convert_to_inline_tables(values: dict[str, Any]) -> dict[str, Any]:
    import tomlkit

    inlined = dict(values)
    for key, value in values.items():
        if isinstance(value, dict):
            inlined[key] = tomlkit.inline_table()
            inlined[key].update(value)
    return inlined


def _create_editor(path: Path) -> _JsonConfigEditor | _TomlConfigEditor:
    return _TomlConfigEditor() if path.suffix == ".toml" else _JsonConfigEditor()
