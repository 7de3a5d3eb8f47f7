"""Finds the name that a tree-sitter node defines, and tracks the definitions that enclose a node."""

import re
from dataclasses import dataclass, replace

import tree_sitter

from loomwork.graders.merge.structural.syntax_kinds import (
    ASSIGNMENT_KINDS,
    FUNCTION_KIND,
    get_field,
    get_text,
    list_named_children,
)

_KEYED_KIND = re.compile(r"\w*pair|keyed_element|table|table_array_element|field_initializer|shorthand_\w+")
_NAMED_KIND = re.compile(
    r"(?!impl_)\w*(declaration|declarator|definition|_item|_spec|specifier|signature|_elem|_def|argument)"
    r"|enum\w+|class|module|\w*method"
)
# The child that has the name of a declaration without a `name` field, as in `const a = 1`.
_DECLARED_KIND = re.compile(
    r"\w+_(spec|declarator|element|alias)|variable_declaration|(simple|type)_identifier"
)
_RECEIVER_TYPE = re.compile(rb"(\w+)(?:\[.*\])?\)$")


@dataclass(frozen=True)
class SyntaxScope:
    """What the ancestors of a node contribute to its meaning."""

    language: str
    path: bytes = b""  # the names of the enclosing definitions and keys, each after a dot
    is_in_function: bool = False
    is_lock_file: bool = False  # its package manager sorts all its entries

    def enter_node(self, syntax: tree_sitter.Node) -> SyntaxScope:
        name = find_defined_name(syntax)
        return replace(
            self,
            path=self.path + b"." + name if name else self.path,
            is_in_function=self.is_in_function or bool(FUNCTION_KIND.fullmatch(syntax.type)),
        )


def find_defined_name(syntax: tree_sitter.Node) -> bytes | None:
    """Return the name or key that `syntax` defines. The name of a Go method includes its receiver's type."""
    kind = syntax.type
    if _KEYED_KIND.fullmatch(kind) or (kind == "array_element_initializer" and syntax.named_child_count > 1):
        return get_text(syntax.named_child(0) if syntax.named_child_count else syntax).strip(b"\"'")
    if not (kind in ASSIGNMENT_KINDS or _NAMED_KIND.fullmatch(kind)):
        return None
    if name := get_field(syntax, "name", "left", "pattern", "property"):
        receiver_types = _RECEIVER_TYPE.findall(get_text(get_field(syntax, "receiver")))
        return b".".join([*receiver_types, get_text(name)])
    if not (declared := get_field(syntax, "declarator")):
        children = [child for child in list_named_children(syntax) if _DECLARED_KIND.fullmatch(child.type)]
        is_group = syntax.child_count > 1 and syntax.children[1].type == "("  # as in Go's `const (...)`
        if len(children) != 1 or is_group:
            return None
        declared = children[0]
    return find_defined_name(declared) or get_text(declared)
