"""Describes the entries of arrays, objects, tables, enumerations and field lists."""

import re
from dataclasses import replace
from functools import lru_cache

import tree_sitter

from loomwork.graders.merge.structural.imports import build_name_keys
from loomwork.graders.merge.structural.nodes import Node, NodeRank, NodeRole
from loomwork.graders.merge.structural.scopes import SyntaxScope, find_defined_name
from loomwork.graders.merge.structural.syntax_kinds import (
    COMMA_LIST_KINDS,
    DATA_LANGUAGES,
    SPREAD_KINDS,
    get_text,
    list_named_children,
)

AUTOMATIC_VALUE = re.compile(rb"\biota\b|\bauto\(\)")
# The name, or dotted path, of a collection that is a set and that tools keep sorted.
SET_NAME = re.compile(rb"(?i)dependenc|(^|\.)(__all__|requires?(-dev)?)$")
# The name of a list whose entries run or match in order.
_ORDERED_LIST_NAME = re.compile(
    rb"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:steps|stages|pipeline|script|command|cmd|entrypoint|arg[sv]"
    rb"|middlewares?|migrations|routes|urlpatterns|order|ordering|priority|precedence)$"
)
_REQUIREMENT = re.compile(rb"""["']([\w.-]+)[^;]*(;.*)?""")  # groups: the name and the environment marker
_IDENTIFYING_FIELD = re.compile(rb"""(-|\{|\[\[.+\]\])\s*["']?(?:name|id)["']?\s*[:=]\s*([^,}\r\n]+)""")
_TABLE_KINDS = ("table", "table_array_element")


def describe_entry(
    node: Node, syntax: tree_sitter.Node, parent: tree_sitter.Node, scope: SyntaxScope
) -> Node:
    has_commas = parent.type in COMMA_LIST_KINDS or scope.language == "rust"
    node = replace(node, is_comma_separated=has_commas and syntax.type != "enum_body_declarations")
    own_name = None if syntax.type == "table_array_element" else find_defined_name(syntax)
    if _is_position_significant(syntax, parent, scope, has_name=bool(own_name)):
        return node
    name = own_name or _find_entry_identity(node.text, scope)
    is_table = syntax.type in _TABLE_KINDS
    is_sortable = scope.is_lock_file or (SET_NAME.search(scope.path) and not is_table)
    return replace(
        node,
        role=NodeRole.MEMBER,
        key=name,
        names=frozenset([name] if name else []),
        is_open=bool(own_name and _is_mergeable_by_key(syntax, own_name, scope)),
        rank=NodeRank.SECTION if is_table else NodeRank.BODY,
        sort_keys=build_name_keys(name or node.text, scope.language) if is_sortable else (),
        default_newline_count=1 + is_table,
    )


def _find_entry_identity(text: bytes, scope: SyntaxScope) -> bytes | None:
    """Return what identifies an array's entry: its first field if that is `name` or `id`, or its package."""
    if field := _IDENTIFYING_FIELD.match(text):
        return field[1].strip(b"-{") + field[2].strip(b"\"' ")
    requirement = SET_NAME.search(scope.path) and _REQUIREMENT.fullmatch(text)
    return b"".join(requirement.groups(b"")) if requirement else None


def _is_mergeable_by_key(syntax: tree_sitter.Node, name: bytes, scope: SyntaxScope) -> bool:
    """Two new arrays under one key are different values, unless the key names a set."""
    if scope.language not in DATA_LANGUAGES:
        return False
    is_array = get_text(list_named_children(syntax)[-1]).startswith((b"[", b"- "))
    return not is_array or bool(SET_NAME.search(scope.path + b"." + name))


def _is_position_significant(
    syntax: tree_sitter.Node, parent: tree_sitter.Node, scope: SyntaxScope, *, has_name: bool
) -> bool:
    if syntax.type in SPREAD_KINDS or syntax.type.endswith("_key"):
        return True
    if syntax.type in _TABLE_KINDS:  # `[a.b]` belongs to the preceding `[[a]]`
        parts = (find_defined_name(syntax) or b"").split(b".")
        return any(b".".join(parts[:count]) in _list_array_tables(parent) for count in range(1, len(parts)))
    if parent.type == "document":
        return scope.language != "toml"
    if parent.type.startswith("enum") and scope.language not in ("rust", "java"):
        return b"=" not in get_text(syntax)  # its position is its value
    return _is_positional(parent) or (not has_name and bool(_ORDERED_LIST_NAME.search(scope.path)))


# These two are cached, since every child of a parent needs them.
@lru_cache(maxsize=1)
def _list_array_tables(document: tree_sitter.Node) -> set[bytes | None]:
    return {find_defined_name(child) for child in document.children if child.type == "table_array_element"}


@lru_cache(maxsize=1)
def _is_positional(parent: tree_sitter.Node) -> bool:
    if parent.type == "tuple":  # `(x, y)` is a record, but a tuple of strings or of rows is a list
        return {child.type for child in list_named_children(parent)} not in ({"string"}, {"tuple"}, {"call"})
    return parent.type == "const_declaration" and bool(AUTOMATIC_VALUE.search(get_text(parent)))
