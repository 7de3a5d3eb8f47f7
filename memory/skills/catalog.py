"""A deduplicated catalog of the visible skills and subagents, with an incrementally updated search index."""

import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from loomwork.memory.database.cache import CacheDatabase
from loomwork.memory.files.stat_signatures import format_stable_signature
from loomwork.memory.skills.format import locations
from loomwork.memory.skills.format.skill import Skill, load_skill, parse_skill
from loomwork.memory.skills.library import Library
from loomwork.memory.skills.storage.links import is_link, read_link
from loomwork.memory.skills.storage.registry import SkillVersion
from loomwork.memory.text.stemming import extract_stems
from loomwork.workers.base.errors import LoomworkError

# `source` is a path, or a published version's name and label. `load_error` is "" if the source loaded.
_SCHEMA = """
CREATE TABLE entries (id INTEGER PRIMARY KEY, source BLOB UNIQUE, signature, name, description, load_error);
CREATE VIRTUAL TABLE search_index USING fts5(name, description, body)
"""
_MAX_INDEXED_CHARACTERS = 8000
_MAX_QUERY_WORDS = 200
_UNSTABLE_SIGNATURE = "?"


class SkillKind(StrEnum):
    SKILL = "skill"
    SUBAGENT = "subagent"


class SkillOrigin(StrEnum):
    PUBLISHED = "published"
    DISCOVERED = "found"  # In one of the user's skill directories.
    DRAFT = "draft"


# What is known about a source without parsing it.
class _SourceDetails(NamedTuple):
    kind: SkillKind
    origin: SkillOrigin
    signature: str
    version: SkillVersion | None = None
    is_linked: bool = False


@dataclass(frozen=True)
class SkillCatalogEntry:
    kind: SkillKind
    name: str
    description: str
    origin: SkillOrigin
    version: SkillVersion | None  # The linked version, or else the latest.
    paths: tuple[str, ...]  # The user's copies. Edits go to the first path.


class SkillCatalog:
    def __init__(self, library: Library, database: sqlite3.Connection) -> None:
        self._library = library
        self._database = database
        self._base_commits_by_path, collection_roots = library.load_registered_directories()
        self._details_by_source = _discover_sources(
            library, list(self._base_commits_by_path), collection_roots
        )
        self._update_index()
        rows = database.execute("SELECT source, id, name, load_error FROM entries")
        rows_by_source = {os.fsdecode(source): columns for source, *columns in rows}
        self.load_errors_by_source = {
            source: load_error for source, (_, _, load_error) in rows_by_source.items() if load_error
        }
        sources_by_key: dict[tuple[SkillKind, str], list[str]] = {}
        for source, details in self._details_by_source.items():
            if source not in self.load_errors_by_source:
                sources_by_key.setdefault((details.kind, rows_by_source[source][1]), []).append(source)
        for sources in sources_by_key.values():
            if len(sources) > 1:
                sources.sort(key=partial(self._rank_source, tuple(sources)))
        # Entry id of the source with the highest precedence -> (kind, name, all sources with that name).
        self._groups_by_id = {
            rows_by_source[sources[0]][0]: (*key, sources) for key, sources in sources_by_key.items()
        }

    def list_entries(self) -> list[SkillCatalogEntry]:
        return sorted(map(self._build_entry, self._groups_by_id), key=lambda entry: (entry.kind, entry.name))

    def find_entry(self, name: str, kind: SkillKind = SkillKind.SKILL) -> SkillCatalogEntry | None:
        entry_id = self._ids_by_kind_and_name.get((kind, name))
        return None if entry_id is None else self._build_entry(entry_id)

    def search_entries(
        self, query: str, kind: SkillKind | None = None, *, include_body: bool = True
    ) -> Iterator[SkillCatalogEntry]:
        """Yield the entries that match `query`: an exact name match first, then by descending relevance."""
        terms = " OR ".join(
            f'"{word}"' for word in list(dict.fromkeys(extract_stems(query)))[:_MAX_QUERY_WORDS]
        )
        if exact_match := self.find_entry(query.strip(), kind or SkillKind.SKILL):
            yield exact_match
        if terms:
            match_expression = terms if include_body else f"{{name description}}: ({terms})"
            statement = (
                "SELECT rowid FROM search_index WHERE search_index MATCH ? "
                "ORDER BY bm25(search_index, 10, 4, 0.5)"
            )
            for (entry_id,) in self._database.execute(statement, (match_expression,)).fetchall():
                is_candidate = entry_id in self._groups_by_id and kind in (
                    None,
                    self._groups_by_id[entry_id][0],
                )
                if is_candidate and (entry := self._build_entry(entry_id)) != exact_match:
                    yield entry

    @cached_property
    def _ids_by_kind_and_name(self) -> dict[tuple[SkillKind, str], int]:
        return {(kind, name): entry_id for entry_id, (kind, name, _) in self._groups_by_id.items()}

    def _rank_source(self, same_name_sources: Sequence[str], source: str) -> int:
        """Return the sort key of `source` among `same_name_sources`. The lowest has precedence.

        Unrelated skills can share a name. In that case, the user's own skill for this project is preferred:
        -1: a discovered directory that is unrelated to the unlinked published version with that name.
         1: a draft in another project, if another directory has that name.
         0: any other source.
        """
        origin, first_details = (
            self._details_by_source[source].origin,
            self._details_by_source[same_name_sources[0]],
        )
        if origin is SkillOrigin.DISCOVERED and first_details.version and not first_details.is_linked:
            is_related = any(map(self._has_base_commit, same_name_sources))
            return (
                0
                if is_related or self._get_description(source) == self._get_description(same_name_sources[0])
                else -1
            )
        has_other_directories = len(same_name_sources) - bool(first_details.version) > 1
        return int(
            origin is SkillOrigin.DRAFT and has_other_directories and self._is_in_other_project(source)
        )

    def _has_base_commit(self, source: str) -> bool:
        """Return whether `source` is a user's directory that a version was published from or pulled into."""
        return self._details_by_source[source].origin is SkillOrigin.DISCOVERED and bool(
            self._base_commits_by_path.get(source) or self._base_commits_by_path.get(os.path.realpath(source))
        )

    def _is_in_other_project(self, directory: str) -> bool:
        if directory.startswith(f"{self._library.library_directory}/"):
            return False
        root = locations.find_project_root(Path(directory))
        return root != self._library.project_root and (root / ".git").exists()

    def _get_description(self, source: str) -> str:
        statement = "SELECT description FROM entries WHERE source = ?"
        return str(self._database.execute(statement, (os.fsencode(source),)).fetchone()[0])

    def _build_entry(self, entry_id: int) -> SkillCatalogEntry:
        kind, name, sources = self._groups_by_id[entry_id]
        primary_details = self._details_by_source[sources[0]]
        paths = dict.fromkeys(
            os.path.realpath(source) for source in sources if not self._details_by_source[source].version
        )
        return SkillCatalogEntry(
            kind,
            name,
            self._get_description(sources[0]),
            primary_details.origin,
            primary_details.version,
            tuple(paths),
        )

    def _update_index(self) -> None:
        execute = self._database.execute
        unchanged_sources = set()
        for entry_id, source, stored_signature in execute(
            "SELECT id, source, signature FROM entries"
        ).fetchall():
            details = self._details_by_source.get(source := os.fsdecode(source))
            if details and stored_signature and details.signature == stored_signature:
                unchanged_sources.add(source)
            else:
                execute("DELETE FROM entries WHERE id = ?", (entry_id,))
                execute("DELETE FROM search_index WHERE rowid = ?", (entry_id,))
        changed_sources = {
            source: details
            for source, details in self._details_by_source.items()
            if source not in unchanged_sources
        }
        definition_files = self._library.registry.read_definition_files(
            [details.version for details in changed_sources.values() if details.version]
        )
        for source, details in changed_sources.items():
            try:
                skill = (
                    parse_skill(definition_files[details.version], details.version.name)
                    if details.version
                    else load_skill(Path(source))
                )
                load_error = "" if skill.description else "The description is missing."
            except (LoomworkError, OSError) as error:
                skill, load_error = (
                    Skill("", "", "", {}, ""),
                    ascii(getattr(error, "problem", str(error)))[1:-1],
                )
            name = details.version.name if details.version else skill.name
            description = skill.description.encode(errors="replace").decode()[:2000]
            row = (os.fsencode(source), details.signature, name, description, load_error)
            entry_id = execute("INSERT INTO entries VALUES (NULL, ?, ?, ?, ?, ?)", row).lastrowid
            stemmed_columns = (
                " ".join(extract_stems(text[:_MAX_INDEXED_CHARACTERS]))
                for text in (name, description, skill.body)
            )
            execute(
                "INSERT INTO search_index (rowid, name, description, body) VALUES (?, ?, ?, ?)",
                (entry_id, *stemmed_columns),
            )


def query_skill_catalog[T](library: Library, query: Callable[[SkillCatalog], T]) -> T:
    database = CacheDatabase(
        library.library_directory / "cache", _SCHEMA, source_directory=Path(__file__).parent
    )
    return database.run_transaction(lambda connection: query(SkillCatalog(library, connection)))


def _discover_sources(
    library: Library, skill_directories: Sequence[str], collection_roots: Sequence[str]
) -> dict[str, _SourceDetails]:
    """Return all sources in order of precedence, which breaks ties between those with one name and rank."""
    installed_skill_directories = [
        child
        for root in locations.list_skill_directories(library.project_root)
        for child in _list_children(root)
    ]
    draft_directories = {*_list_children(library.drafts_directory), *skill_directories}.difference(
        installed_skill_directories
    )
    collection_directories = (path for root in collection_roots for path in (root, *_list_children(root)))
    linked_labels_by_name: dict[str, str] = {}
    directory_sources = {}
    for directory in dict.fromkeys(
        [
            *reversed(skill_directories),
            *installed_skill_directories,
            *collection_directories,
            *sorted(draft_directories),
        ]
    ):
        if not is_link(directory):
            if signature := _compute_directory_signature(directory):
                origin = SkillOrigin.DRAFT if directory in draft_directories else SkillOrigin.DISCOVERED
                directory_sources[directory] = _SourceDetails(
                    SkillKind.SKILL, origin, "" if _UNSTABLE_SIGNATURE in signature else signature
                )
        elif (name := os.path.basename(directory)) not in linked_labels_by_name and (
            link := read_link(Path(directory))
        ):
            linked_labels_by_name[name] = link.version
    selected_versions_by_name: dict[str, SkillVersion] = {}
    for version in library.registry.list_versions():
        selected = selected_versions_by_name.get(version.name)
        is_pinned = selected and selected.label == linked_labels_by_name.get(version.name)
        if version.is_published and not is_pinned:
            selected_versions_by_name[version.name] = version
    published_sources = {
        str(version): _SourceDetails(
            SkillKind.SKILL,
            SkillOrigin.PUBLISHED,
            version.commit,
            version,
            version.name in linked_labels_by_name,
        )
        for version in selected_versions_by_name.values()
    }
    subagent_sources = {
        str(path): _SourceDetails(
            SkillKind.SUBAGENT, SkillOrigin.DISCOVERED, format_stable_signature(path.stat())
        )
        for root in locations.list_subagent_directories(library.project_root)
        for path in sorted(root.rglob("*.md"))
        if path.is_file()
    }
    return published_sources | directory_sources | subagent_sources


def _list_children(root: str | Path) -> list[str]:
    try:
        return [f"{root}/{name}" for name in sorted(os.listdir(root)) if not name.startswith(".")]
    except OSError:
        return []


def _compute_directory_signature(directory: str) -> str:
    """Return the stat signature of the definition files, or "" if `directory` is not a skill.

    The result contains `_UNSTABLE_SIGNATURE` if a file was modified too recently to have a reliable one.
    """
    for name in locations.INSTRUCTION_FILES:
        try:
            signature = format_stable_signature(os.stat(f"{directory}/{name}")) or _UNSTABLE_SIGNATURE
        except OSError:
            continue
        if os.access(knack_path := f"{directory}/{locations.KNACK_METADATA_FILE}", os.F_OK):
            signature += format_stable_signature(os.stat(knack_path)) or _UNSTABLE_SIGNATURE
        return signature
    return ""
