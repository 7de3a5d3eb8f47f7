"""Finds the doctests in Python and Rust code, and copies them from the candidate into the parent's code."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from loomwork.compress.syntax.nodes import get_text
from loomwork.compress.text.lines import decode_lossless
from loomwork.graders.proof.definitions import CaseContent
from loomwork.graders.protection.identity.doctests import find_docstring_spans
from loomwork.graders.protection.identity.locations import CaseLocation
from loomwork.graders.protection.identity.sources import parse_file

if TYPE_CHECKING:
    from tree_sitter import Node

# An example ends at a blank line or with the docstring.
_PYTHON_EXAMPLE = re.compile(rb">>>.*?(?=\n[ \t]*\r?\n|\s*(?:\"\"\"|''')?\s*\Z)", re.DOTALL)
_RUST_EXAMPLE = re.compile(rb"```.*?```", re.DOTALL)

type _ItemPath = tuple[str, ...]  # the names of the enclosing items, followed by the item's name


@dataclass(frozen=True)
class _Documentation:
    span: slice  # empty if the item has no documentation
    separator: bytes  # follows documentation that is inserted at an empty span
    examples: bytes


def extract_python_examples(text: bytes) -> bytes:
    return b" ".join(b" ".join(_PYTHON_EXAMPLE.findall(text)).split())


class DocumentedFile:
    def __init__(self, path: str, content: bytes | None) -> None:
        self._path = path
        self._content = content or b""
        source = None if content is None else parse_file(path, content)
        find_documentation = _find_rust_documentation if path.endswith(".rs") else _find_docstrings
        self._documentation_by_item = dict(find_documentation(source.root, self._content)) if source else {}

    def list_cases(self) -> Iterator[CaseContent]:
        for item_path, documentation in self._documentation_by_item.items():
            if examples := documentation.examples:
                yield CaseContent(
                    self._build_location(item_path), tuple(re.findall(r"\w+|\S", decode_lossless(examples)))
                )

    def has_item(self, location: CaseLocation) -> bool:
        return location.scope in self._documentation_by_item

    def copy_doctests(self, source: DocumentedFile) -> bytes:
        """Return the content with the documentation of each item whose examples differ in `source`."""
        content = self._content
        items = sorted(self._documentation_by_item.items(), key=lambda item: -item[1].span.start)
        for item_path, old in items:
            new = source._documentation_by_item.get(item_path)
            if new and new.examples and new.examples != old.examples:
                separator = old.separator if old.span.start == old.span.stop else b""
                content = (
                    content[: old.span.start]
                    + source._content[new.span]
                    + separator
                    + content[old.span.stop :]
                )
        return content

    def _build_location(self, item_path: _ItemPath) -> CaseLocation:
        file = PurePosixPath(self._path)
        module = file.parent.name if file.stem in ("__init__", "mod") else file.stem
        if file.suffix == ".py":
            pattern = r"(.*[:.])?" + re.escape(".".join((module, *item_path)))
        elif item_path:  # cargo adds the modules before the name, and any generic parameters after a type
            pattern = r".* - (.*::)?" + "(<.*>)?::".join(map(re.escape, item_path)) + r" \(example \d+\)"
        else:
            pattern = rf"\S+( - (.*::)?{re.escape(module)})? \(example \d+\)"
        return CaseLocation(self._path, item_path, "doctest", title_pattern=pattern)


def _find_docstrings(root: Node, content: bytes) -> Iterator[tuple[_ItemPath, _Documentation]]:
    # The first definition of a name prevails: a property's docstring is its getter's.
    for item_path, span in reversed(list(find_docstring_spans(root))):
        indentation = content[content.rfind(b"\n", 0, span.start) + 1 : span.start]
        separator = b"; " if indentation.strip() else b"\n" + indentation
        yield item_path, _Documentation(span, separator, extract_python_examples(content[span]))


def _find_rust_documentation(root: Node, content: bytes) -> Iterator[tuple[_ItemPath, _Documentation]]:
    def describe_comments(comments: list[Node], default_position: int) -> _Documentation:
        span = (
            slice(comments[0].start_byte, comments[-1].end_byte)
            if comments
            else slice(default_position, default_position)
        )
        examples = b" ".join(b" ".join(_RUST_EXAMPLE.findall(content[span])).split())
        return _Documentation(span, b"\n", examples)

    yield (), describe_comments([node for node in root.children if get_text(node).startswith("//!")], 0)
    stack: list[tuple[Node, _ItemPath]] = [(root, ())]
    while stack:
        container, scope = stack.pop()
        comments: list[Node] = []
        for node in container.named_children:
            if node.type.endswith("comment") or node.type == "attribute_item":
                comments += [node] if get_text(node).startswith("///") else []
                continue
            name = get_text(node.child_by_field_name("type" if node.type == "impl_item" else "name"))
            item_path = (*scope, name.partition("<")[0])
            if name and node.type != "impl_item":
                yield item_path, describe_comments(comments, node.start_byte)
            if node.type != "function_item" and (body := node.child_by_field_name("body")):
                stack.append((body, item_path))
            comments = []
