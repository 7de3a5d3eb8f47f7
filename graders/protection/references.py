"""Statically find the programs, tools and files that shell code refers to."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from loomwork.graders.protection import programs
from loomwork.graders.protection.paths import has_check_name, has_expected_output_name, is_possible_check
from loomwork.graders.protection.programs import split_options
from loomwork.graders.protection.shell_parser import UNKNOWN_VALUE, SimpleShellCommand, parse_simple_commands
from loomwork.workers.base.path_classification import is_source_path


@dataclass(frozen=True)
class ProgramReference:
    """A repository file that is executed. `paths` lists the alternatives if the command is ambiguous."""

    paths: tuple[str, ...]
    directory: str
    is_sourced: bool = False
    is_under_test: bool = False
    is_check: bool = False
    has_input_arguments: bool = False


@dataclass(frozen=True)
class ToolReference:
    name: str
    directory: str


@dataclass(frozen=True)
class FileArgumentReference:
    """A path or glob passed as a test, an expected output or a tool's configuration file."""

    pattern: str
    is_config: bool = False


@dataclass(frozen=True)
class RecipeReference:
    """A make or just target. A `target` of None means the default goal."""

    file_paths: tuple[str, ...]
    directory: str
    target: str | None
    is_just: bool


@dataclass(frozen=True)
class PackageScriptReference:
    """A script in a package manifest. A `directory` of None means that it runs in every workspace."""

    directory: str | None
    pattern: str
    manifest: str = "package.json"


type CommandReference = (
    ProgramReference | ToolReference | FileArgumentReference | RecipeReference | PackageScriptReference
)

_VARIABLE_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
# Groups: the name in `$NAME`, the name in `${NAME}`, the default in `${NAME:-default}`.
_VARIABLE_EXPANSION = re.compile(r"\$(\w+)|\$\{(\w+)(?::?[-=]([^{}]*))?\}|\$\{[^{}]*\}|\$[@*]")
_MAX_WORD_CHARACTERS = 4096


@lru_cache(maxsize=16)
def find_command_references(commands: tuple[str, ...]) -> frozenset[CommandReference]:
    references: set[CommandReference] = set()
    for command in set(commands):
        command_references = find_shell_references(command, "")
        # In `./build.sh && grep -q x out.txt`, grep is the check and build.sh is the program under test.
        precedes_assertion = False
        for reference in reversed(command_references):
            references.add(
                replace(reference, is_under_test=True)
                if precedes_assertion and isinstance(reference, ProgramReference)
                else reference
            )
            precedes_assertion |= (
                isinstance(reference, ToolReference) and reference.name in programs.ASSERTION_PROGRAMS
            )
    return frozenset(references)


@lru_cache(maxsize=4096)
def find_shell_references(
    text: str, directory: str, script_directory: str = ""
) -> tuple[CommandReference, ...]:
    """Return the references in the shell code `text`, in execution order.

    `directory` is the initial working directory, and `script_directory` contains the script.
    """
    references: list[CommandReference] = []
    variables: dict[str, str] = {}
    directories_by_scope: dict[tuple[int, ...], list[str]] = {(): [directory]}
    for command in parse_simple_commands(text):
        scope = command.scope
        while scope not in directories_by_scope:
            scope = scope[:-1]
        words = _expand_variables(command.words, variables)
        analyzers = [
            _CommandAnalyzer(command, working_directory, script_directory)
            for working_directory in directories_by_scope[scope]
        ]
        if words[:1] in (["cd"], ["pushd"]):
            destinations = [path for analyzer in analyzers for path in analyzer.resolve_paths(words[-1])]
            directories_by_scope[command.scope] = list(dict.fromkeys(destinations))[:4] or [directory]
        elif words[:1] == ["popd"]:
            directories_by_scope[command.scope] = [directory]
        else:
            for analyzer in analyzers:
                references += analyzer.find_expected_outputs([*words, *command.input_files])
                references += analyzer.analyze_command(words)
    return tuple(references)


def _expand_variables(words: list[str], variables: dict[str, str]) -> list[str]:
    """Expand the statically known variables in `words`, and record its assignments in `variables`."""

    def get_value(match: re.Match[str]) -> str:
        return variables.get(match[1] or match[2]) or match[3] or UNKNOWN_VALUE

    expanded = []
    for word in words:
        expanded_word = _VARIABLE_EXPANSION.sub(get_value, word)[:_MAX_WORD_CHARACTERS]
        expanded += expanded_word.split() if _VARIABLE_EXPANSION.fullmatch(word) else [expanded_word]
    if expanded[:1] == ["for"] and len(expanded) > 3:
        variables[expanded[1]] = " ".join(expanded[3:])
    for word in expanded:
        if assignment_match := _VARIABLE_ASSIGNMENT.fullmatch(word):
            variables[assignment_match[1]] = assignment_match[2]
        elif word not in ("export", "local", "readonly", "declare"):
            break
    return expanded


def _has_input_arguments(arguments: Sequence[str]) -> bool:
    """Distinguish input data (`cli.py add 1 2`) from a request to run checks (`cli.py --self-test`)."""
    return bool(arguments) and not any(map(is_possible_check, arguments))


@dataclass(frozen=True)
class _CommandAnalyzer:
    command: SimpleShellCommand
    directory: str
    script_directory: str

    def resolve_paths(self, word: str) -> list[str]:
        """Return the repository paths that `word` can refer to, with `*` in place of unknown parts."""
        base_directories = [self.directory]
        if word == UNKNOWN_VALUE or word.startswith(f"{UNKNOWN_VALUE}/"):
            # An unknown prefix is almost always the script's directory or the repository root.
            base_directories, word = (
                [self.script_directory, "", self.directory],
                "." + word.removeprefix(UNKNOWN_VALUE),
            )
        paths = (
            posixpath.normpath(posixpath.join(base, word.replace(UNKNOWN_VALUE, "*")))
            for base in base_directories
        )
        repository_paths = (path for path in paths if not re.match(r"/|~|\.\.(/|$)", path))
        return list(dict.fromkeys("" if path == "." else path for path in repository_paths))

    def find_expected_outputs(self, words: Sequence[str]) -> Iterator[CommandReference]:
        is_comparison = bool(words) and words[0] in ("diff", "cmp")
        for word in words if is_comparison else (word for word in words if re.search(r"\.\w+$", word)):
            name = posixpath.splitext(word)[0] if is_comparison else word
            if has_expected_output_name(name) and not re.search(r"\s|\.(sh|bash)$|^src/", word):
                yield from self._resolve_file_or_directory(word.rpartition("=")[2])

    def analyze_command(self, words: Sequence[str]) -> Iterator[CommandReference]:
        while words and _VARIABLE_ASSIGNMENT.fullmatch(words[0]):
            words = words[1:]
        if not words:
            return
        program, arguments = words[0], words[1:]
        name = re.sub(r"^(python|pypy)[\d.]*$", "python", posixpath.basename(program).partition("@")[0])
        yield ToolReference(name, self.directory)
        if "/" in program or is_source_path(program):
            yield from self._analyze_program(program, arguments)

        options, operands = split_options(arguments, programs.get_value_options(name))
        if name in programs.WRAPPERS:
            yield from self._apply_directory_options(options).analyze_command(
                operands[1:] if name == "timeout" else operands
            )
        elif operands and (name, operands[0]) in programs.SUBCOMMAND_WRAPPERS:
            subcommand_options, operands = split_options(operands[1:], programs.get_value_options(name))
            yield from self._apply_directory_options(options | subcommand_options).analyze_command(
                ["python", "-m", *operands] if "-m" in subcommand_options else operands
            )
        elif name in (".", "source"):
            yield from self._analyze_program(operands[0] if operands else "", (), is_sourced=True)
        elif name in programs.SHELLS and any(re.fullmatch("-[a-z]*c[a-z]*", option) for option in options):
            yield from find_shell_references(
                operands[0] if operands else "", self.directory, self.script_directory
            )
        elif name in programs.SHELLS or name in programs.INTERPRETERS:
            yield from self._analyze_interpreter(name, options, operands)
        elif name in ("make", "gmake", "just"):
            yield from self._find_recipes(arguments, is_just=name == "just")
        elif name in programs.SCRIPT_RUNNERS:
            yield from self._find_package_scripts(name, arguments)
        elif name == "concurrently":
            for command_text in operands:
                yield from find_shell_references(
                    re.sub(r"^(\w+):", r"\1 run ", command_text), self.directory, self.script_directory
                )
        else:
            yield from self._analyze_tool_arguments(name, arguments)

    def _apply_directory_options(self, options: dict[str, str]) -> _CommandAnalyzer:
        directories = (
            self.resolve_paths(options[name]) for name in programs.DIRECTORY_OPTIONS if name in options
        )
        return replace(self, directory=next((paths[0] for paths in directories if paths), self.directory))

    def _analyze_program(
        self, word: str, arguments: Sequence[str], is_sourced: bool = False
    ) -> Iterator[CommandReference]:
        if word.strip(f"{UNKNOWN_VALUE}*/."):
            paths = tuple(self.resolve_paths(word))
            yield ProgramReference(
                paths,
                self.directory,
                is_sourced,
                self._is_under_test(arguments),
                has_input_arguments=_has_input_arguments(arguments),
            )

    def _is_under_test(self, arguments: Sequence[str]) -> bool:
        return self.command.is_under_test or "--help" in arguments or "--version" in arguments

    def _analyze_interpreter(
        self, name: str, options: dict[str, str], arguments: Sequence[str]
    ) -> Iterator[CommandReference]:
        if name == "python" and "-m" in options and arguments:
            yield from self._analyze_python_module(arguments[0], arguments[1:])
            return
        yield from self._find_config_files(name, options)
        if "--run" in options:
            yield PackageScriptReference(self.directory, options["--run"])
        elif "--test" in options or (name == "deno" and "test" in arguments[:1]):
            yield from self._find_test_arguments(arguments)
        elif arguments and options.keys().isdisjoint(programs.get_no_script_options(name)):
            if name in ("deno", "go") and arguments[0] == "run":
                arguments = split_options(arguments[1:], frozenset())[1] or [""]
            elif name in ("deno", "go"):
                return
            yield from self._analyze_program(arguments[0], arguments[1:])
            if name == "node" and not is_source_path(arguments[0]):
                yield from self._analyze_program(f"{arguments[0]}.js", arguments[1:])
            if name in programs.SHELLS and "*" in arguments[0]:
                # A loop variable can expand to several globs.
                for glob in arguments[1:]:
                    yield from self._analyze_program(glob, ())

    def _analyze_python_module(self, module: str, arguments: Sequence[str]) -> Iterator[CommandReference]:
        yield from self.analyze_command([module.partition(".")[0], *arguments])
        path = module.replace(".", "/")
        files = [f"{path}.py", f"{path}/__main__.py"]
        if is_check := has_check_name(f"{path}.py"):
            files += [f"{path}/__init__.py", f"{path}/*"]
        paths = tuple(
            resolved_path
            for file in files
            for prefix in ("", "src/")
            for resolved_path in self.resolve_paths(prefix + file)
        )
        yield ProgramReference(
            paths,
            self.directory,
            is_under_test=self._is_under_test(arguments),
            is_check=is_check,
            has_input_arguments=_has_input_arguments(arguments),
        )

    def _find_recipes(self, arguments: Sequence[str], is_just: bool) -> Iterator[CommandReference]:
        options, words = programs.partition_arguments(arguments, programs.get_value_options("make"))
        analyzer = self._apply_directory_options(options)
        explicit_names = [
            options[name] for name in ("-f", "--file", "--makefile", "--justfile") if name in options
        ]
        names = explicit_names or (programs.JUSTFILES if is_just else programs.MAKEFILES)
        files = tuple(path for name in names for path in analyzer.resolve_paths(name))
        targets: list[str | None] = [word for word in words if not re.search(r"=|^\d+$|\$", word)]
        for target in targets or [None]:
            yield RecipeReference(files, analyzer.directory, target, is_just)

    def _find_package_scripts(self, name: str, arguments: Sequence[str]) -> Iterator[CommandReference]:
        options, words = programs.partition_arguments(arguments, programs.get_value_options(name))
        analyzer = self._apply_directory_options(options)
        runs_in_all_workspaces = (
            name in programs.WORKSPACE_RUNNERS or not programs.WORKSPACE_OPTIONS.isdisjoint(options)
        )
        if words[:1] in (["workspace"], ["workspaces"]):
            runs_in_all_workspaces, words = True, words[1:] if words[1:2] == ["run"] else words[2:]
        directory = None if runs_in_all_workspaces else analyzer.directory
        if words[:1] in (["run"], ["run-script"], ["run-many"]):
            words = words[1:]
        elif name == "npm" and words[:1] in (["t"], ["tst"], ["it"], ["cit"]):
            words = ["test"]
        manifest = "composer.json" if name == "composer" else "package.json"
        for script in words if name in programs.MULTI_SCRIPT_RUNNERS else words[:1]:
            yield PackageScriptReference(directory, script, manifest)
        if name in ("yarn", "pnpm", "bun") and words:
            # These runners fall back to an executable if no script has that name.
            yield from analyzer.analyze_command(arguments[arguments.index(words[0]) :])

    def _analyze_tool_arguments(self, name: str, arguments: Sequence[str]) -> Iterator[CommandReference]:
        options, words = programs.partition_arguments(arguments, programs.get_config_options(name))
        yield from self._find_config_files(name, options)
        if name == "cargo" and words:
            yield ToolReference(f"cargo-{words[0]}", self.directory)
        if name in programs.TEST_ARGUMENT_PROGRAMS:
            yield from self._find_test_arguments(words)

    def _find_config_files(self, name: str, options: dict[str, str]) -> Iterator[CommandReference]:
        for option in programs.get_config_options(name) & options.keys():
            if re.search(r"[./]\w", options[option]):
                yield from (
                    FileArgumentReference(path, is_config=True)
                    for path in self.resolve_paths(options[option])
                )

    def _find_test_arguments(self, words: Sequence[str]) -> Iterator[CommandReference]:
        for word in words:
            word = posixpath.normpath(word.partition("::")[0])
            if not word.startswith(("src/", "lib/")) and has_check_name(word):
                yield from self._resolve_file_or_directory(word)

    def _resolve_file_or_directory(self, word: str) -> Iterator[CommandReference]:
        for path in self.resolve_paths(word):
            yield FileArgumentReference(path)
            if not posixpath.splitext(path)[1]:
                yield FileArgumentReference(f"{path}/*")
