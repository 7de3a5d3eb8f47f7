"""Traverse the import graph to find dependants, related tests and untested files."""

from collections.abc import Callable, Collection, Iterable

from loomwork.memory.code_graph.languages import get_language_family
from loomwork.memory.code_graph.models import RelatedTest
from loomwork.memory.code_graph.paths import (
    count_common_directories,
    get_basename,
    get_module_name,
    get_parent_directory,
    get_tested_module_name,
)
from loomwork.memory.code_graph.source_index import SourceIndex


def build_dependants_map(source_index: SourceIndex) -> dict[str, list[str]]:
    dependants_by_path: dict[str, list[str]] = {}
    for path in source_index.languages_by_path:
        for imported in source_index.get_imported_files(path):
            dependants_by_path.setdefault(imported, []).append(path)
    return dependants_by_path


def compute_distances(
    start_paths: Iterable[str], get_neighbors: Callable[[str], Iterable[str] | None]
) -> dict[str, int]:
    distances = dict.fromkeys(start_paths, 0)
    queue = list(distances)
    for path in queue:
        for neighbor in get_neighbors(path) or ():
            if neighbor not in distances:
                distances[neighbor] = distances[path] + 1
                queue.append(neighbor)
    return distances


def find_related_tests(source_index: SourceIndex, path: str) -> list[RelatedTest]:
    """Return the tests for `path`: those named after it first, then by increasing import distance."""
    distances = compute_distances([path], build_dependants_map(source_index).get)
    name = get_module_name(path)
    same_name_files = _group_by_module_name(source_index).get(name, ())
    name_matches = {
        test
        for test in source_index.test_paths
        if name in test
        and get_tested_module_name(test) == name
        and path in find_tested_files(source_index, test, same_name_files)
    }
    tests = [
        RelatedTest(test, distances.get(test))
        for test in name_matches | distances.keys()
        if source_index.is_test(test)
    ]
    return sorted(
        tests,
        key=lambda test: (
            test.path != path and test.path not in name_matches,
            # A match by name only ranks as an import at distance 2.
            2 if test.distance is None else test.distance,
            -compute_path_affinity(test.path, path),
            test.path,
        ),
    )


def find_untested_files(source_index: SourceIndex, *, is_direct_only: bool) -> list[str]:
    tests = list(filter(source_index.is_test, source_index.languages_by_path))
    files_by_module = _group_by_module_name(source_index)
    tested_paths = {
        path
        for test in tests
        for path in find_tested_files(
            source_index, test, files_by_module.get(get_tested_module_name(test), ())
        )
    }
    if is_direct_only:
        tested_paths.update(
            tests,
            *(source_index.get_imported_files(test) for test in tests if test in source_index.test_paths),
        )
    else:
        fixtures = source_index.paths_by_name.get("conftest.py", ())  # pytest imports these implicitly.
        tested_paths = set(
            compute_distances([*tests, *tested_paths, *fixtures], source_index.get_imported_files)
        )
    return [
        path
        for path in source_index.languages_by_path
        if path not in tested_paths
        and path not in source_index.test_paths
        and _has_testable_code(source_index, path)
    ]


def find_tested_files(
    source_index: SourceIndex, test_path: str, same_name_files: Collection[str]
) -> set[str]:
    """Return the `same_name_files` that `test_path` imports, or else the closest one if there is no tie."""
    family = get_language_family(source_index.languages_by_path[test_path])
    files = {
        path
        for path in same_name_files
        if get_language_family(source_index.languages_by_path.get(path, "")) == family
    }
    if not files or (imported_files := files & source_index.get_imported_files(test_path)):
        return files and imported_files
    affinities_by_path = {path: compute_path_affinity(test_path, path) for path in files}
    max_affinity = max(affinities_by_path.values())
    closest_paths = {path for path in files if affinities_by_path[path] == max_affinity}
    return closest_paths if len(closest_paths) == 1 else set()


def compute_path_affinity(test_path: str, path: str) -> int:
    """Score how close the paths are. Tests are usually next to their code, or in a mirrored tree."""
    return (
        count_common_directories(test_path, path)
        + len(set(test_path.split("/")[:-1]) & set(path.split("/")[:-1]))
        + (get_parent_directory(test_path) == get_parent_directory(path))
    )


def _group_by_module_name(source_index: SourceIndex) -> dict[str, list[str]]:
    files_by_module: dict[str, list[str]] = {}
    for path in source_index.languages_by_path.keys() - source_index.test_paths:
        files_by_module.setdefault(get_module_name(path), []).append(path)
    return files_by_module


def _has_testable_code(source_index: SourceIndex, path: str) -> bool:
    name = get_basename(path)
    if name.endswith((".pyi", ".d.ts", "-info.java")) or name == "conftest.py":
        return False
    return name not in ("__init__.py", "doc.go") or bool(source_index.get_scan(path).terms)
