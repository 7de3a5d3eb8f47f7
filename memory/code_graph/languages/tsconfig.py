"""Resolve the path aliases in tsconfig.json, jsconfig.json and package.json."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from loomwork.memory.code_graph.languages.base import FileIndex
from loomwork.memory.code_graph.manifests import ensure_list, extract_strings, get_table
from loomwork.memory.code_graph.paths import get_parent_directory, join_path
from loomwork.workers.base.files import list_search_directories
from loomwork.workers.base.jsonc import parse_jsonc


@dataclass(frozen=True)
class PathAliases:
    base_url: str | None = None
    paths: dict[str, Any] = field(default_factory=dict)
    paths_directory: str = ""

    def iterate_candidate_paths(self, specifier: str) -> Iterator[str]:
        base_directory = self.paths_directory if self.base_url is None else self.base_url
        for target in expand_path_mapping(self.paths, specifier):
            yield join_path(base_directory, target)
        if self.base_url is not None:
            yield join_path(self.base_url, specifier)


def load_path_aliases(file_index: FileIndex, directory: str) -> list[PathAliases]:
    """Return the aliases of the configuration nearest to `directory`, then of its project references."""
    files = (
        join_path(ancestor, name)
        for ancestor in list_search_directories(directory)
        for name in ("tsconfig.json", "jsconfig.json")
    )
    if not (file := next((file for file in files if file in file_index.hashes_by_path), None)):
        return []
    references = ensure_list(get_table(file_index.parse_manifest(file, parse_jsonc)).get("references"))
    referenced_files = [
        join_path(get_parent_directory(file), path)
        for reference in references
        for path in extract_strings(get_table(reference).get("path"))
    ]
    return [
        _apply_config(file_index, path, PathAliases(), set())
        for path in (file, *referenced_files)
        if path in file_index.hashes_by_path
    ]


def _apply_config(
    file_index: FileIndex, file: str, aliases: PathAliases, visited_files: set[str]
) -> PathAliases:
    visited_files.add(file)
    settings, directory = get_table(file_index.parse_manifest(file, parse_jsonc)), get_parent_directory(file)
    for parent in extract_strings(settings.get("extends")):
        if (parent_file := join_path(directory, parent.removesuffix(".json") + ".json")) not in visited_files:
            aliases = _apply_config(file_index, parent_file, aliases, visited_files)
    options = get_table(settings, "compilerOptions")
    for base_url in extract_strings(options.get("baseUrl")):
        aliases = replace(aliases, base_url=join_path(directory, base_url))
    if "paths" in options:
        aliases = replace(aliases, paths=get_table(options, "paths"), paths_directory=directory)
    return aliases


def expand_path_mapping(mapping: dict[str, Any], specifier: str) -> list[str]:
    """Return the targets of the key equal to `specifier`, or of the wildcard key with the longest prefix."""
    if specifier in mapping:
        return _flatten_targets(mapping[specifier])
    for key in sorted((key for key in mapping if "*" in key), key=lambda key: (-key.index("*"), -len(key))):
        prefix, _, suffix = key.partition("*")
        if specifier.startswith(prefix) and specifier[len(prefix) :].endswith(suffix):
            matched = specifier[len(prefix) : len(specifier) - len(suffix)]
            return [target.replace("*", matched) for target in _flatten_targets(mapping[key])]
    return []


def _flatten_targets(value: object) -> list[str]:
    """Return the targets of all package.json `exports` or `imports` conditions, with `types` last.

    All are returned because the active condition, such as `import` or `require`, depends on the runtime.
    """
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value, key=lambda key: key == "types")]
    return (
        [target for item in value for target in _flatten_targets(item)]
        if isinstance(value, list)
        else extract_strings(value)
    )
