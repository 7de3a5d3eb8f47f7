"""Trace the verify commands through the parent commit's scripts, recipes and package scripts."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from functools import lru_cache

from loomwork.graders.protection.paths import (
    has_check_name,
    has_entry_point_name,
    is_possible_check,
    split_file_name,
)
from loomwork.graders.protection.recipes import RecipeGraph
from loomwork.graders.protection.references import (
    CommandReference,
    FileArgumentReference,
    PackageScriptReference,
    ProgramReference,
    RecipeReference,
    ToolReference,
    find_shell_references,
)
from loomwork.graders.protection.shared_files import UnparseableFileError, parse_package_scripts
from loomwork.workers.base.path_classification import is_source_path

_NON_SHELL_CONTENT = re.compile(rb"#!(?![^\n]*\b(ba|da|z|k)?sh\b)|[^\n]*\0")


class PathSet:
    """A set of literal paths and globs."""

    def __init__(self) -> None:
        self._literal_paths: set[str] = set()
        self._globs: set[str] = set()

    def add(self, pattern: str) -> None:
        (self._globs if "*" in pattern else self._literal_paths).add(pattern)

    def __contains__(self, path: str) -> bool:
        return path in self._literal_paths or any(fnmatchcase(path, glob) for glob in self._globs)


class CommandReachability:
    """The files and tools that the verify commands use.

    Until `resolve_references` is called, this includes only what the commands name directly.
    """

    def __init__(
        self, direct_references: frozenset[CommandReference], read_parent: Callable[[str], bytes | None]
    ) -> None:
        self._direct_references = direct_references
        self._read_parent = read_parent
        self._programs_by_path: defaultdict[str, list[ProgramReference]] = defaultdict(list)
        self._glob_programs: list[ProgramReference] = []
        self._called_scripts = PathSet()
        self._recipe_graphs_by_path: dict[str, RecipeGraph] = {}
        self.test_paths = PathSet()
        self.config_paths = PathSet()
        # Targets that make builds. If a candidate adds a file with such a name, make skips the recipe.
        self.build_outputs: set[str] = set()
        # The working directories in which each tool runs.
        self.directories_by_tool: dict[str, set[str]] = {}
        # The names of the reachable package scripts.
        self.script_names_by_manifest: defaultdict[str, set[str]] = defaultdict(set)
        for reference in direct_references:
            self._record_reference(reference, caller=None)

    def is_check_script(self, path: str) -> bool:
        """Return whether `path` is executed as a check, as opposed to being the program under test."""
        programs = [*self._programs_by_path.get(path, ())]
        programs += (
            program
            for program in self._glob_programs
            if any(fnmatchcase(path, glob) for glob in program.paths)
        )
        # A script that the command names but the parent lacks is not protected: the agent must write it.
        return path in self._called_scripts or any(
            self._read_parent(program_path) is not None
            for program in programs
            for program_path in (path, *program.paths)
            if "*" not in program_path
        )

    def list_recipe_graphs(self, path: str) -> list[RecipeGraph]:
        """Return the graphs of the reachable Makefiles or justfiles that include `path`."""
        graphs = self._recipe_graphs_by_path.values()
        return [
            graph
            for graph in graphs
            if graph.targets and any(fnmatchcase(path, pattern) for pattern in graph.entries_by_path)
        ]

    def resolve_references(self, workspaces: Iterable[str]) -> None:
        """Follow all references transitively, reading scripts from the parent commit.

        `workspaces` lists the directories to search for a package script that runs in every workspace.
        """
        workspace_directories = list(workspaces)
        seen: set[tuple[CommandReference, str | None]] = set()
        pending: list[tuple[CommandReference, str | None]] = [
            (reference, None) for reference in self._direct_references
        ]
        while pending:
            if (step := pending.pop()) in seen:
                continue
            seen.add(step)
            reference, caller = step
            if caller is not None:
                self._record_reference(reference, caller)
            if isinstance(reference, ProgramReference):
                pending += self._find_script_references(reference, caller)
            elif isinstance(reference, RecipeReference):
                pending += ((callee, "") for callee in self._find_recipe_references(reference))
            elif isinstance(reference, PackageScriptReference):
                for directory in (
                    workspace_directories if reference.directory is None else [reference.directory]
                ):
                    pending += (
                        (callee, "") for callee in self._find_package_references(reference, directory)
                    )

    def _record_reference(self, reference: CommandReference, caller: str | None) -> None:
        if isinstance(reference, ToolReference):
            self.directories_by_tool.setdefault(reference.name, set()).add(reference.directory)
        elif isinstance(reference, FileArgumentReference):
            (self.config_paths if reference.is_config else self.test_paths).add(reference.pattern)
        elif isinstance(reference, ProgramReference):
            for path in _filter_check_paths(reference, caller):
                if caller is not None:
                    self._called_scripts.add(path)
                elif "*" in path:
                    self._glob_programs.append(reference)
                else:
                    self._programs_by_path[path].append(reference)

    def _find_script_references(
        self, program: ProgramReference, caller: str | None
    ) -> Iterator[tuple[CommandReference, str]]:
        for path in _filter_check_paths(program, caller):
            content = None if is_source_path(path) or "*" in path else self._read_parent(path)
            if content is not None and not _NON_SHELL_CONTENT.match(content):
                text = content.decode("utf-8-sig", "replace")
                yield from (
                    (reference, path)
                    for reference in find_shell_references(text, program.directory, posixpath.dirname(path))
                )

    def _find_recipe_references(self, recipe: RecipeReference) -> Iterator[CommandReference]:
        path = next((file for file in recipe.file_paths if self._read_parent(file) is not None), None)
        if path is None:
            return
        # make uses the first file name that exists. `just` fails if more than one exists.
        for alternative_path in (
            recipe.file_paths if recipe.is_just else recipe.file_paths[: recipe.file_paths.index(path)]
        ):
            if alternative_path != path:
                self.config_paths.add(alternative_path)
        try:
            if path not in self._recipe_graphs_by_path:
                self._recipe_graphs_by_path[path] = RecipeGraph(
                    path, recipe.directory, self._read_parent, recipe.is_just
                )
        except UnparseableFileError:
            self.config_paths.add(path)
            return
        graph = self._recipe_graphs_by_path[path]
        visited_targets = set(graph.targets)
        for line in graph.visit_target(recipe.target):
            yield from find_shell_references(line, recipe.directory, recipe.directory)
        for target in graph.targets - visited_targets:
            file = posixpath.normpath(posixpath.join(recipe.directory, target))
            if graph.has_rule(target):
                self.build_outputs.add(file)
            if "." in target and has_check_name(target) and not target.startswith(("src/", "lib/")):
                yield FileArgumentReference(re.sub(r"\.o$", ".c*", file))

    def _find_package_references(
        self, reference: PackageScriptReference, directory: str
    ) -> Iterator[CommandReference]:
        manifest = posixpath.join(directory, reference.manifest)
        scripts = parse_package_scripts(self._read_parent(manifest))
        for name in scripts:
            if name == reference.pattern or fnmatchcase(name, reference.pattern):
                for script_name in (f"pre{name}", name, f"post{name}"):
                    self.script_names_by_manifest[manifest].add(script_name)
                    text = re.sub(r"(?m)^@(?!php\b)", "composer ", scripts.get(script_name, "")).replace(
                        "@php ", "php "
                    )
                    yield from find_shell_references(text, directory, directory)


@lru_cache(maxsize=8192)
def _filter_check_paths(program: ProgramReference, caller: str | None) -> tuple[str, ...]:
    """Return the paths of `program` that are checks, as opposed to the program under test.

    `caller` is the path of the calling script, None for a verify command, or "" for a recipe or npm script.
    """

    def is_check(path: str) -> bool:
        if program.is_check or has_check_name(path):
            return True
        if program.is_under_test or (program.has_input_arguments and has_entry_point_name(path)):
            return False
        if program.is_sourced:
            # `test_math.sh` sources `math.sh` in order to test it.
            is_test_subject = set() < set(split_file_name(path)) < set(split_file_name(caller or ""))
            return not (is_test_subject or path.startswith("src/"))
        return caller is None or is_possible_check(path)

    return tuple(filter(is_check, program.paths))
