"""Infers which of the product's symbols and modules a change renames or moves."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import permutations
from posixpath import basename, dirname, splitext
from typing import TYPE_CHECKING

from loomwork.compress.syntax.nodes import get_text, iterate_ancestors
from loomwork.compress.text.lines import decode_lossless
from loomwork.graders.protection.identity.sources import (
    FUNCTION_TYPES,
    WORD,
    ParsedSource,
    find_name_node,
    parse_file,
)

if TYPE_CHECKING:
    from tree_sitter import Node

_DECLARATION_TYPE = re.compile(
    r"(declaration|definition|declarator|_item|_spec|_signature|parameter|enum_variant|enum_constant)$"
    r"|^(method|singleton_method|class|assignment|pair)$"
)
_VALUE_FIELDS = ("value", "right")
_INDEX_STEMS = frozenset({"__init__", "index", "mod", "lib"})
_MIN_SYMBOL_SIMILARITY = 0.6
_MIN_FILE_SIMILARITY = 0.5


@dataclass(frozen=True)
class SymbolMove:
    """The words of the paths from which and to which a symbol or a module moved."""

    origin: frozenset[str]
    destination: frozenset[str]


@dataclass(frozen=True)
class Refactoring:
    new_names: Mapping[str, str] = field(default_factory=dict)  # by old name
    moves: Mapping[str, SymbolMove] = field(default_factory=dict)  # by new name

    def __bool__(self) -> bool:
        return bool(self.new_names or self.moves)

    def rename_words(self, text: str, should_rename: Callable[[re.Match[str]], bool] = bool) -> str:
        if not self.new_names:
            return text
        return self._old_name_pattern.sub(
            lambda match: self.new_names[match[0]] if should_rename(match) else match[0], text
        )

    def normalize_references(self, text: str) -> str:
        """Return the same text for a line before and after the refactoring."""
        text = self.rename_words(text)
        for name, move in self.moves.items():
            if name in text:
                qualifier = "|".join(
                    map(re.escape, sorted(move.origin | move.destination | {"crate", "super"}))
                )
                text = re.sub(rf"\b(?:(?:{qualifier})(?:\.|::|/|\\))+(?={re.escape(name)}\b)", "", text)
        return text

    def append(self, later: Refactoring) -> Refactoring:
        """Return the refactoring that has the effect of this one, followed by `later`."""
        new_names = {old: later.new_names.get(new, new) for old, new in self.new_names.items()}
        moves = {later.new_names.get(name, name): move for name, move in self.moves.items()}
        for name, move in later.moves.items():
            moves[name] = replace(move, origin=move.origin | moves.get(name, move).origin)
        return Refactoring({**later.new_names, **new_names}, moves)

    @cached_property
    def _old_name_pattern(self) -> re.Pattern[str]:
        return re.compile(rf"\b(?:{'|'.join(map(re.escape, self.new_names))})\b")


@dataclass(frozen=True)
class _Symbol:
    path: str
    owner: str  # the name of the enclosing declaration
    name: str
    kind: str = field(compare=False)
    tokens: Counter[str] = field(compare=False)  # of its declaration, without its name
    is_value: bool = field(compare=False)


def infer_refactoring(
    parent_files: Mapping[str, bytes],
    candidate_files: Mapping[str, bytes],
    old_words_by_path: Mapping[str, Counter[str]],
    new_words_by_path: Mapping[str, Counter[str]],
) -> Refactoring:
    """Compare the changed product files. The word counts are those of the changed tests, before and after.

    A symbol is renamed only if its declaration is gone and a similar one is new. So a test cannot be
    redirected to a function that already existed, or to a copy of one that remains.
    """
    old_words, new_words = (
        {word for words in words_by_path.values() for word in words}
        for words_by_path in (old_words_by_path, new_words_by_path)
    )
    # Counted by file, since a new test elsewhere may still use an old name, to check its deprecation.
    lost_words, gained_words = (
        {word for path, words in first.items() for word in words - second.get(path, Counter())}
        for first, second in permutations((old_words_by_path, new_words_by_path))
    )
    if not (gained_words or lost_words or parent_files.keys() - candidate_files.keys()):
        return Refactoring()
    before, after = (
        dict.fromkeys(symbol for path, content in files.items() for symbol in _find_symbols(path, content))
        for files in (parent_files, candidate_files)
    )
    removed = [symbol for symbol in before if symbol not in after]
    added = [symbol for symbol in after if symbol not in before]
    new_names: dict[str, str] = {}
    moves: dict[str, SymbolMove] = {}
    for old, new in _pair_symbols(removed, added, new_words):
        if old.name in lost_words and new.name in gained_words:
            new_names.setdefault(old.name, new.name)
        if old.path != new.path and not new.owner and old.name in old_words:
            moves[new.name] = SymbolMove(_list_path_words(old.path), _list_path_words(new.path))
    for old_path, new_path in pair_moved_files(parent_files, candidate_files).items():
        old_parts, new_parts = _split_module_path(old_path), _split_module_path(new_path)
        if len(old_parts) != len(new_parts):
            old_parts, new_parts = old_parts[-1:], new_parts[-1:]
        for old_name, new_name in zip(old_parts, new_parts, strict=False):
            if old_name in lost_words and new_name in gained_words:
                new_names.setdefault(old_name, new_name)
        move = SymbolMove(_list_path_words(old_path), _list_path_words(new_path))
        moves |= dict.fromkeys(new_parts[-1:], move)
    return Refactoring(new_names, moves)


def pair_moved_files(
    parent_files: Mapping[str, bytes], candidate_files: Mapping[str, bytes]
) -> dict[str, str]:
    """Map each deleted path to the added path with the most similar content, if there is one."""
    deleted, added = (
        {
            path: Counter(re.findall(r"\w+", decode_lossless(content)))
            for path, content in files.items()
            if path not in other_files
        }
        for files, other_files in ((parent_files, candidate_files), (candidate_files, parent_files))
    )
    new_paths: dict[str, str] = {}
    for old_path, old_words in deleted.items():
        # A file that keeps its name is compared with few others, which bounds the cost of a large move.
        paths = [path for path in added if basename(path) == basename(old_path)] or added
        scores = {
            path: (
                _measure_similarity(old_words, added[path]),
                len(set(dirname(path).split("/")) & set(dirname(old_path).split("/"))),
            )
            for path in paths
        }
        if scores and scores[best_path := max(scores, key=scores.__getitem__)][0] >= _MIN_FILE_SIMILARITY:
            new_paths[old_path] = best_path
            del added[best_path]
    return new_paths


def _pair_symbols(
    removed: list[_Symbol], added: list[_Symbol], referenced_words: Collection[str]
) -> Iterator[tuple[_Symbol, _Symbol]]:
    # Renaming several symbols at once must not make their declarations differ.
    changed_names = {symbol.name for symbol in removed} ^ {symbol.name for symbol in added}
    tokens_by_symbol = {
        symbol: Counter(
            {token: count for token, count in symbol.tokens.items() if token not in changed_names}
        )
        for symbol in (*removed, *added)
    }
    scored_pairs = []
    for new in added:
        for old in removed if new.name in referenced_words else ():
            if old.kind != new.kind or (
                old.name != new.name and old.owner != new.owner and old.owner not in changed_names
            ):
                continue
            similarity = _measure_similarity(tokens_by_symbol[old], tokens_by_symbol[new])
            if similarity >= (1 if old.is_value else _MIN_SYMBOL_SIMILARITY):
                scored_pairs.append(((old.name == new.name, similarity), old, new))
    paired: set[_Symbol] = set()
    for _, old, new in sorted(scored_pairs, key=lambda pair: pair[0], reverse=True):
        if paired.isdisjoint((old, new)):
            paired |= {old, new}
            yield old, new


def _measure_similarity(first: Counter[str], second: Counter[str]) -> float:
    total = first.total() + second.total()
    return 2 * (first & second).total() / total if total else 1


def _find_symbols(path: str, content: bytes) -> Iterator[_Symbol]:
    if not (source := parse_file(path, content)):
        return
    for node in source.nodes:
        if node.type == "parameters":  # Python has no node for a plain parameter
            for child in node.named_children:
                if child.type == "identifier":
                    yield _build_symbol(path, source, node, child)
        elif (name_node := _find_declared_name(node)) and not _is_local_variable(node, name_node):
            yield _build_symbol(path, source, node, name_node)


def _find_declared_name(node: Node) -> Node | None:
    if not _DECLARATION_TYPE.search(node.type) or "import" in node.type or node.type.startswith("use_"):
        return None
    name = next(filter(None, map(node.child_by_field_name, ("left", "key", "pattern"))), None)
    name = name or (node.named_child(0) if node.type == "typed_parameter" else find_name_node(node))
    if name and name.child_count:  # `self.name = value`, or PHP's `$name`
        name = name.child_by_field_name("attribute") or (
            name.named_child(0) if name.type == "variable_name" else None
        )
    return name if name and WORD.fullmatch(get_text(name)) else None


def _is_local_variable(declaration: Node, name: Node) -> bool:
    is_variable = declaration.type == "variable_declarator" or name == declaration.child_by_field_name("left")
    return is_variable and any(
        ancestor.type in FUNCTION_TYPES or ancestor.type == "statement_block"
        for ancestor in iterate_ancestors(declaration)
    )


def _build_symbol(path: str, source: ParsedSource, declaration: Node, name_node: Node) -> _Symbol:
    name = get_text(name_node)
    owner = next(filter(None, map(_find_declared_name, iterate_ancestors(declaration))), None)
    value = next(filter(None, map(declaration.child_by_field_name, _VALUE_FIELDS)), None)
    tokens = Counter(token.text for token in source.get_tokens(declaration) if token.text != name)
    is_value = value is not None and "function" not in value.type
    return _Symbol(path, get_text(owner) if owner else "", name, declaration.type, tokens, is_value)


def _split_module_path(path: str) -> list[str]:
    """Return the components of the name by which code imports `path`."""
    *directories, stem = splitext(path)[0].split("/")
    return directories if stem in _INDEX_STEMS or path.endswith(".go") else [*directories, stem]


def _list_path_words(path: str) -> frozenset[str]:
    return frozenset(splitext(path)[0].split("/"))
