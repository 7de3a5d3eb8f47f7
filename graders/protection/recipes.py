"""Find and restore the entries of a Makefile or justfile that a command can reach."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from difflib import SequenceMatcher
from fnmatch import fnmatchcase

from loomwork.graders.protection.paths import has_check_name
from loomwork.graders.protection.recipe_parser import RecipeEntry, RecipeRule, parse_justfile, parse_makefile
from loomwork.graders.protection.shared_files import UnparseableFileError
from loomwork.graders.protection.shell_parser import UNKNOWN_VALUE

_SPECIAL_TARGETS = frozenset({".IGNORE", ".ONESHELL", ".DEFAULT", ".POSIX", ".EXPORT_ALL_VARIABLES"})
# These variables affect every recipe, or make's built-in rules, without being referenced.
_SPECIAL_VARIABLES = frozenset(
    {"SHELL", ".SHELLFLAGS", "MAKE", "MAKEFLAGS", "GNUMAKEFLAGS", ".RECIPEPREFIX", "PATH", "VPATH"}
    | {"CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS"}
)
_BUILT_IN_VARIABLES = {"MAKE": "make", "CURDIR": ".", "PWD": ".", "CC": "cc", "CXX": "c++", "SHELL": "sh"}
# Groups: the name in `$(NAME)` or `ifdef NAME`, the single-character name in `$N`.
_VARIABLE_NAME = re.compile(r"(?:\$[({](?:(?:call|value)\s+)?|^ifn?def\s+)([\w.-]+)|(?<!\$)\$(\w)")
# Groups: the name in `$(NAME)` or `$(call NAME,...)`, the single-character name in `$N`.
_MAKE_EXPANSION = re.compile(
    r"\$\$|\$[({](?:call\s+)?([\w.-]+)(?:,[^()]*)?[)}]|\$\((?:[^()]|\([^()]*\))*\)|\$(.)"
)
# A source file, object file or library argument of a compiler or linker.
_BUILD_INPUT = re.compile(
    r"[ \t](?:[\w./$(){}-]+\.(?:[cho]|cc|cpp|cxx|hpp|a|[sS]|m|f90|java)|-[lL][\w./+-]+|-pthread)(?=\s|$)"
)
_MAX_VALUE_CHARACTERS = 100_000


class RecipeGraph:
    """A parent commit's Makefile or justfile, its included files, and the targets visited so far."""

    def __init__(
        self, path: str, directory: str, read_file: Callable[[str], bytes | None], is_just: bool
    ) -> None:
        self._parse = parse_justfile if is_just else parse_makefile
        self._variables = _MakeVariables()
        # An included file that is missing from the parent has an empty list.
        self.entries_by_path: dict[str, list[RecipeEntry]] = {}
        self._entries: list[RecipeEntry] = []
        self._load_file(path, directory, read_file)
        self._rules = [rule for entry in self._entries for rule in entry.rules]
        self._rules_by_target: defaultdict[str, list[RecipeRule]] = defaultdict(list)
        for rule in self._rules:
            for target in self._variables.expand_words(rule.targets):
                self._rules_by_target[target].append(rule)
        self._patterns = [
            target for target in self._rules_by_target if "%" in target or UNKNOWN_VALUE in target
        ]
        self._uses_default_goal = False
        self.targets: set[str] = set()

    def _load_file(self, path: str, directory: str, read_file: Callable[[str], bytes | None]) -> None:
        self.entries_by_path[path] = self._parse(_decode_content(read_file(path)))
        for entry in self.entries_by_path[path]:
            self._entries.append(entry)
            self._variables.record_assignments(entry)
            for word in self._variables.expand_words(" ".join(entry.includes)):
                included = posixpath.normpath(posixpath.join(directory, word.replace(UNKNOWN_VALUE, "*")))
                if "*" in included:
                    self.entries_by_path[included] = []
                elif included not in self.entries_by_path and not included.startswith(("/", "../")):
                    self._load_file(included, directory, read_file)

    def visit_target(self, target: str | None) -> Iterator[str]:
        """Add `target` and its transitive prerequisites to `targets`, and yield their recipe lines.

        None selects the default goal. Targets that were already visited are skipped.
        """
        if target is None:
            self._uses_default_goal = True
            target = self._variables.expand_text("$(.DEFAULT_GOAL)")
            target = _find_first_target(self._entries, self._variables) if target == UNKNOWN_VALUE else target
        if target is None or not self._find_rules(target):
            return  # The parent has no such target, so there is nothing to protect.
        pending = [target]
        while pending:
            if (name := pending.pop()) in self.targets:
                continue
            self.targets.add(name)
            for rule in self._find_rules(name):
                prerequisites = self._variables.expand_words(rule.prerequisites)
                pending += prerequisites
                automatic_variables = {
                    "@": name,
                    "<": "".join(prerequisites[:1]),
                    "^": " ".join(prerequisites),
                }
                for line in rule.recipe:
                    yield re.sub(r"(?m)^[\s@+-]+", "", self._variables.expand_text(line, automatic_variables))

    def has_rule(self, name: str) -> bool:
        return any(rule.recipe for rule in self._rules_by_target.get(name, ()))

    def _find_rules(self, name: str) -> list[RecipeRule]:
        targets = [name, *(pattern for pattern in self._patterns if _can_match(pattern, name))]
        return [rule for target in targets for rule in self._rules_by_target.get(target, ())]

    def restore_protected_entries(self, parent: bytes | None, candidate: bytes | None) -> bytes | None:
        """Return `candidate` with its reachable entries restored from `parent`, or None if unchanged."""
        parent_entries = self._parse(_decode_content(parent))
        candidate_entries = self._parse(_decode_content(candidate))
        is_protected = self._make_protection_predicate(candidate_entries)
        parent_inputs = set(_BUILD_INPUT.findall(_decode_content(parent)))

        def remove_new_test_input(match: re.Match[str]) -> str:
            # The control tree omits the source file of a new test.
            return "" if match[0] not in parent_inputs and has_check_name(match[0].strip()) else match[0]

        texts = [
            _BUILD_INPUT.sub(remove_new_test_input, entry.text) if is_protected(entry) else entry.text
            for entry in candidate_entries
        ]
        normalized_parent = [_normalize_entry(entry) for entry in parent_entries if is_protected(entry)]
        normalized_candidate = [
            _normalize_entry(self._parse(text)[0])
            for entry, text in zip(candidate_entries, texts, strict=True)
            if is_protected(entry)
        ]
        parent_texts = [entry.text for entry in parent_entries if is_protected(entry)]
        protected_indexes = [index for index, entry in enumerate(candidate_entries) if is_protected(entry)]
        texts.append("")
        opcodes = SequenceMatcher(None, normalized_parent, normalized_candidate, autojunk=False).get_opcodes()
        for operation, old_start, old_end, new_start, new_end in opcodes:
            if operation != "equal":
                for index in protected_indexes[new_start:new_end]:
                    texts[index] = ""
                index = (
                    protected_indexes[new_start]
                    if new_start < len(protected_indexes)
                    else len(candidate_entries)
                )
                texts[index] = (
                    "".join(map(_ensure_trailing_newline, parent_texts[old_start:old_end])) + texts[index]
                )
        # Without .PHONY, a file with the target's name would cause make to skip the recipe.
        phony_targets = self._find_phony_targets(parent_entries) & self.targets
        if missing_phony_targets := phony_targets - self._find_phony_targets(self._parse("".join(texts))):
            texts.append(f".PHONY: {' '.join(sorted(missing_phony_targets))}\n")
        if "".join(texts) == _decode_content(candidate):
            return None
        restored = "".join(map(_ensure_trailing_newline, texts))
        # A stray tab or backslash in the candidate can merge with a restored entry, so reparse the result.
        entries = self._parse(restored)
        normalized_result = [_normalize_entry(entry) for entry in entries if is_protected(entry)]
        has_phony_targets = missing_phony_targets <= self._find_phony_targets(entries)
        if normalized_result != normalized_parent or not has_phony_targets:
            raise UnparseableFileError
        return restored.encode(errors="surrogateescape")

    def _make_protection_predicate(self, candidate: list[RecipeEntry]) -> Callable[[RecipeEntry], bool]:
        merged_variables = _MakeVariables()
        for entry in (*self._entries, *candidate):
            merged_variables.record_assignments(entry)
        targets = (
            self.targets | _SPECIAL_TARGETS | {posixpath.basename(path) for path in self.entries_by_path}
        )
        variable_names = set(_SPECIAL_VARIABLES)
        if self._uses_default_goal:
            variable_names.add(".DEFAULT_GOAL")
            if self._variables.expand_text("$(.DEFAULT_GOAL)") == UNKNOWN_VALUE:
                targets |= {_find_first_target(candidate, merged_variables) or ""}

        def is_protected(entry: RecipeEntry) -> bool:
            names = (
                name
                for rule in entry.rules
                for variables in (merged_variables, self._variables)
                for name in variables.expand_words(rule.targets)
            )
            return (
                entry.is_global
                or any(name in variable_names for name, _, _ in entry.assignments)
                or any(
                    name in targets
                    or (("%" in name or UNKNOWN_VALUE in name) and _can_match_any(name, self.targets))
                    for name in names
                )
            )

        previous_count = -1
        while previous_count < len(variable_names):
            previous_count = len(variable_names)
            for entry in filter(is_protected, self._entries):
                variable_names.update(
                    long_name or short_name
                    for line in entry.code
                    for long_name, short_name in _VARIABLE_NAME.findall(line)
                )
        return is_protected

    def _find_phony_targets(self, entries: list[RecipeEntry]) -> set[str]:
        rules = (rule for entry in entries for rule in entry.rules if rule.targets.strip() == ".PHONY")
        return {name for rule in rules for name in self._variables.expand_words(rule.prerequisites)}


class _MakeVariables:
    """Make variables, expanded as far as possible without running make."""

    def __init__(self) -> None:
        self._raw_values = dict(_BUILT_IN_VARIABLES)
        self._expanded_values: dict[str, str] = {}

    def record_assignments(self, entry: RecipeEntry) -> None:
        for name, operator, value in entry.assignments:
            previous_value = self._raw_values.get(name, "") if operator == "+" else ""
            self._raw_values[name] = f"{previous_value} {value}".strip()
            self._expanded_values.clear()

    def expand_words(self, text: str) -> list[str]:
        return self.expand_text(text).split()

    def expand_text(self, text: str, automatic_variables: dict[str, str] | None = None) -> str:
        def expand_reference(reference: re.Match[str]) -> str:
            name = reference[1] or reference[2]
            if reference[0] == "$$":
                return "$"
            if name not in self._raw_values:
                return (automatic_variables or {}).get(name, UNKNOWN_VALUE)
            if name not in self._expanded_values:
                self._expanded_values[name] = (
                    UNKNOWN_VALUE  # Ends the recursion if the variable refers to itself.
                )
                self._expanded_values[name] = self.expand_text(self._raw_values[name])
            return self._expanded_values[name]

        return _MAKE_EXPANSION.sub(expand_reference, text)[:_MAX_VALUE_CHARACTERS]


def _find_first_target(entries: list[RecipeEntry], variables: _MakeVariables) -> str | None:
    names = (
        name for entry in entries for rule in entry.rules for name in variables.expand_words(rule.targets)
    )
    return next((name for name in names if not name.startswith(".") and "%" not in name), None)


def _can_match(pattern: str, name: str) -> bool:
    if UNKNOWN_VALUE in name:
        return True
    return fnmatchcase(name, pattern.replace("%", "*").replace(UNKNOWN_VALUE, "*"))


def _can_match_any(pattern: str, names: Iterable[str]) -> bool:
    return any(_can_match(pattern, name) for name in names)


def _normalize_entry(entry: RecipeEntry) -> tuple[tuple[str, ...], ...]:
    """Return the tokens of `entry`, ignoring whitespace, comments and build inputs that are not checks."""

    def filter_check_input(match: re.Match[str]) -> str:
        return match[0] if has_check_name(match[0].strip()) else ""

    return tuple(tuple(_BUILD_INPUT.sub(filter_check_input, line).split()) for line in entry.code)


def _ensure_trailing_newline(text: str) -> str:
    return text if not text or text.endswith("\n") else f"{text}\n"


def _decode_content(content: bytes | None) -> str:
    return (content or b"").decode("utf-8-sig", "surrogateescape")
