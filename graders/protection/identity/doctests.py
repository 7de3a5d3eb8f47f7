"""Finds the examples in documentation that a change alters or removes: Python's doctests and Rust's."""

import difflib
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from loomwork.compress.syntax.nodes import get_text
from loomwork.compress.text.lines import decode_lossless
from loomwork.graders.protection.identity.sources import WORD, format_diff, parse_file

if TYPE_CHECKING:
    from tree_sitter import Node

type TextNormalizer = Callable[[str, bool], str]  # the flag is True for output, and False for code

_PYTHON_SUFFIXES = (".py", ".md", ".rst", ".txt", ".doctest")
_PYTHON_EXAMPLE = re.compile(
    r"""^[ \t]*(?:[rR]?["']{3})?>>>[ ](.*(?:\n[ \t]*\.\.\.(?:[ ].*)?$)*)
        ((?:\n[ \t]*(?!>>>|```|["']{3})\S.*)*)""",
    re.MULTILINE | re.VERBOSE,
)
_RUST_BLOCK = re.compile(r"^[ \t]*//[/!] ?```(.*)\n((?:[ \t]*//[/!].*\n)*?)[ \t]*//[/!] ?```", re.MULTILINE)
_RUST_LANGUAGE_TAG = re.compile(r"\b(rust|edition\d+)\b|[\s,]")
_RUST_TEST_TAGS = ("", "should_panic", "compile_fail")
_QUOTED_TEXT_OR_COMMENT = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|\#(?!\s*doctest:).*|\s+""")
_BINDING = re.compile(
    r"^(?:let (?:mut )?)?([\w.\[\], ]+?)(?::.*?)?(?<![=!<>])=(?!=)|\b(?:def|class|fn|import|use) (.*)"
)
_PATCHING_CALL = re.compile(r"setattr|patch|exec\(|globals\(|displayhook|\breturn\b")


@dataclass(frozen=True)
class DoctestChange:
    path: str
    owner: str  # the declaration that contains the examples, if any
    diff: str


@dataclass(frozen=True)
class _Example:
    key: str  # independent of formatting
    source: str
    text: str
    is_assertion: bool


def can_have_examples(path: str) -> bool:
    return path.endswith((*_PYTHON_SUFFIXES, ".rs"))


def has_examples(path: str, content: bytes) -> bool:
    return can_have_examples(path) and (b"```" if path.endswith(".rs") else b">>> ") in content


def find_doctest_changes(
    parent_files: Mapping[str, bytes],
    candidate_files: Mapping[str, bytes],
    normalize_text: TextNormalizer,
) -> Iterator[DoctestChange]:
    """Yield the doctests of `parent_files` that `candidate_files` do not retain, in the same file or moved.

    `normalize_text` gives the same text for an example before and after the change's renames.
    """
    parent_groups, candidate_groups = (
        {
            (path, owner): examples
            for path, content in files.items()
            if has_examples(path, content)
            for owner, examples in _group_examples(path, content, normalize_text).items()
        }
        for files in (parent_files, candidate_files)
    )
    for (path, owner), examples in parent_groups.items():
        extension = path.rpartition(".")[2]
        # A runner that collects the examples of one kind of file may ignore those of another.
        own_examples = candidate_groups.get((path, owner), ())
        if not _retains_examples(examples, own_examples) and not any(
            other_path.endswith(extension) and _retains_examples(examples, other_examples)
            for (other_path, _), other_examples in candidate_groups.items()
        ):
            yield DoctestChange(path, owner, format_diff(*map(_join_examples, (examples, own_examples))))


def _join_examples(examples: Sequence[_Example]) -> str:
    return "\n".join(line.strip() for example in examples for line in example.text.splitlines())


def _group_examples(path: str, content: bytes, normalize_text: TextNormalizer) -> dict[str, list[_Example]]:
    """Group the examples that run as one test. The key is "" for a module's docstring and for a text file."""
    content = content.replace(b"\r\n", b"\n")
    groups: dict[str, list[_Example]] = {}
    if path.endswith(".rs"):
        owned_examples = _parse_rust_examples(decode_lossless(content), normalize_text)
    else:
        owned_examples = (
            (owner, example)
            for owner, text in (_read_docstrings(content) if path.endswith(".py") else [("", content)])
            for example in _parse_python_examples(decode_lossless(text), normalize_text)
        )
    for owner, example in owned_examples:
        groups.setdefault(owner, []).append(example)
    return groups


def _read_docstrings(content: bytes) -> Iterator[tuple[str, bytes]]:
    if source := parse_file("module.py", content):
        yield from ((".".join(names), content[span]) for names, span in find_docstring_spans(source.root))


def find_docstring_spans(module: Node) -> Iterator[tuple[tuple[str, ...], slice]]:
    """Yield the qualified name and the docstring of `module` and of each definition that doctest searches.

    Without a docstring, the span is empty and precedes the first statement.
    """
    stack: list[tuple[Node, tuple[str, ...]]] = [(module, ())]
    while stack:
        node, names = stack.pop()
        body = module if node == module else None
        if node.type in ("function_definition", "class_definition"):
            names = (*names, get_text(node.child_by_field_name("name")))
            body = node.child_by_field_name("body")
        if body and (first := next((child for child in body.named_children if not child.is_extra), None)):
            has_docstring = "string" in (first.type, first.child_count == 1 and first.children[0].type)
            yield names, slice(first.start_byte, first.end_byte if has_docstring else first.start_byte)
        if node.type != "function_definition":  # doctest does not search nested functions
            stack += ((child, names) for child in reversed(node.named_children))


def _parse_python_examples(text: str, normalize_text: TextNormalizer) -> Iterator[_Example]:
    for match in _PYTHON_EXAMPLE.finditer(text):
        source = re.sub(r"\n[ \t]*\.\.\.", "\n", match[1])
        output = " ".join(re.split("\"{3}|'{3}", match[2])[0].split())
        code = _QUOTED_TEXT_OR_COMMENT.sub(
            lambda part: f'"{part[1][1:-1]}"' if part[1] else "", normalize_text(source, False)
        )
        if code:
            key = re.sub(r",(?=[)\]}])", "", code) + "\n" + normalize_text(output, True)
            yield _Example(key, source, match[0], bool(output) or source.startswith("assert"))


def _parse_rust_examples(text: str, normalize_text: TextNormalizer) -> Iterator[tuple[str, _Example]]:
    """Yield each statement of each code block, with a label for the block."""
    line_number, offset = 1, 0
    for match in _RUST_BLOCK.finditer(text):
        line_number, offset = line_number + text.count("\n", offset, match.start()), match.start()
        if (tags := _RUST_LANGUAGE_TAG.sub("", match[1])) in _RUST_TEST_TAGS:
            code = re.sub(r"(?m)^[ \t]*//[/!] ?(# )?|(?<!:)//.*", "", match[2])
            for statement in filter(None, map(str.strip, code.split(";"))):
                key = tags + "".join(normalize_text(statement, False).split())
                yield (
                    f"line {line_number}",
                    _Example(key, statement, statement, statement.startswith("assert")),
                )


def _retains_examples(before: Sequence[_Example], after: Sequence[_Example]) -> bool:
    """Whether `after` has the assertions of `before` in order, with no change to what those use."""
    before_keys, after_keys = ([example.key for example in examples] for examples in (before, after))
    if Counter(example.key for example in before if example.is_assertion) - Counter(after_keys):
        return False
    matcher = difflib.SequenceMatcher(None, before_keys, after_keys, autojunk=False)
    for tag, before_start, before_end, after_start, after_end in matcher.get_opcodes():
        if tag == "equal":
            continue
        removed, inserted = before[before_start:before_end], after[after_start:after_end]
        if not all(map(_is_import, removed)):
            return False
        # An import may follow a moved symbol.
        if any(
            _affects_examples(example, before[before_end:])
            for example in inserted
            if not (removed and _is_import(example))
        ):
            return False
    return True


def _is_import(example: _Example) -> bool:
    return bool(re.match(r"(from|import|use) (?!.* as )", example.source))


def _affects_examples(inserted: _Example, later_examples: Sequence[_Example]) -> bool:
    """Whether `inserted` binds a name that one of `later_examples` reads."""
    if later_examples and _PATCHING_CALL.search(inserted.source):
        return True
    names = _list_bound_names(inserted)
    for example in later_examples:
        names -= _list_bound_names(example)
        if names.intersection(WORD.findall(example.source)):
            return True
    return False


def _list_bound_names(example: _Example) -> set[str]:
    match = _BINDING.search(example.source)
    return set(WORD.findall(match[1] or match[2].partition("(")[0])) if match else set()
