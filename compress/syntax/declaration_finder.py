"""Finds a source file's declarations, at top level and inside types and modules."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

from loomwork.compress.syntax.languages import parse_source
from loomwork.compress.syntax.node_kinds import (
    FUNCTION_NODE_TYPES,
    TRANSPARENT_NODE_TYPES,
    TYPE_KINDS,
    WRAPPER_NODE_TYPES,
    get_declaration_kinds,
)
from loomwork.compress.syntax.nodes import get_text

if TYPE_CHECKING:
    from tree_sitter import Node, Range

    from loomwork.compress.syntax.preprocessing import MacroDefinition

_NAME_TYPES = frozenset({"name", "simple_identifier", "type_identifier", "variable_declaration"})
_DECLARATOR_WRAPPERS = frozenset(
    {"reference_declarator", "parenthesized_declarator", "attributed_declarator"}
)
_PARAGRAPH_BREAK = re.compile(rb"\n[ \t\r]*\n(?=[^\s{})\]])")
_IMPLICIT_NAMES = {"companion_object": "Companion", "secondary_constructor": "constructor"}


@dataclass(frozen=True, slots=True)
class SourceDeclaration:
    """Line numbers are 1-based and inclusive. The span includes decorators and modifiers such as `export`.

    `kind` is function, method, class, struct, enum, interface, impl, module, type, macro or variable.
    `is_top_level` is also True for direct members of a module or namespace.
    The signature extends from `name_line` to `signature_end_line`.
    """

    name: str
    qualified_name: str
    kind: str
    depth: int
    is_top_level: bool
    start_line: int
    end_line: int
    start_byte: int
    end_byte: int
    name_line: int
    signature_end_line: int


def find_declarations(source: bytes, language: str) -> list[SourceDeclaration]:
    """Return declarations in source order, each before its members. Function locals are excluded."""
    declarations: list[SourceDeclaration] = []
    if language in ("c", "cpp"):
        from loomwork.compress.syntax.preprocessing import preprocess_source

        source, macros = preprocess_source(source)
        declarations += _build_macro_declarations(macros, source)
    kinds_by_node_type, root = get_declaration_kinds(language), parse_source(source, language).root_node
    declarations += _collect_declarations(root, kinds_by_node_type)
    # A syntax error can hide the rest of the file, so reparse the affected nodes paragraph by paragraph.
    seen_keys = {(declaration.name, declaration.name_line) for declaration in declarations}
    for error_range in _find_error_ranges(root, source):
        reparsed_declarations = _collect_declarations(
            parse_source(source, language, error_range).root_node, kinds_by_node_type
        )
        declarations += [
            declaration
            for declaration in reparsed_declarations
            if (declaration.name, declaration.name_line) not in seen_keys
        ]
    return sorted(declarations, key=lambda declaration: declaration.start_byte)


def _build_macro_declarations(macros: list[MacroDefinition], source: bytes) -> Iterator[SourceDeclaration]:
    line, position = 1, 0
    for name, start, end in macros:
        line, position = line + source.count(b"\n", position, start), start
        last_line = line + source.count(b"\n", start, end)
        yield SourceDeclaration(name, name, "macro", 0, True, line, last_line, start, end, line, line)


def _find_error_ranges(root: Node, source: bytes) -> Iterator[Range]:
    """Split nodes with syntax errors into paragraphs, which start unindented after a blank line."""
    from tree_sitter import Range

    for node in [root] if root.is_error else root.children if root.has_error else ():
        if node.has_error:
            starts = [
                match.end() for match in _PARAGRAPH_BREAK.finditer(source, node.start_byte, node.end_byte)
            ]
            row, position = node.start_point[0], node.start_byte
            for start, end in pairwise([*starts, node.end_byte]):
                row, position = row + source.count(b"\n", position, start), start
                yield Range((row, 0), (row + source.count(b"\n", start, end) + 1, 0), start, end)


def _collect_declarations(root: Node, kinds_by_node_type: dict[str, str]) -> list[SourceDeclaration]:
    declarations: list[SourceDeclaration] = []
    # Use an explicit stack, since nesting can exceed Python's recursion limit.
    pending: list[tuple[Node, Node, SourceDeclaration | None]] = [
        (child, child, None) for child in reversed(root.named_children)
    ]
    while pending:
        node, span_node, owner = pending.pop()
        children: list[Node] = []
        kind = kinds_by_node_type.get(node.type)
        if kind and (node_declarations := list(_build_declarations(node, span_node, kind, owner))):
            declarations += node_declarations
            pending += [(tag, tag, owner) for tag in _find_tagged_type(node, node_declarations[-1].name)]
            owner, children = node_declarations[-1], _list_members(node, node_declarations[-1].kind)
        elif kind or node.type in TRANSPARENT_NODE_TYPES or node.type in WRAPPER_NODE_TYPES:
            children = node.named_children
        elif node.type in ("call", "call_expression", "unary_expression", "parenthesized_expression"):
            children = _unwrap_call(node)
        # In `var (a = 1; b = 2)`, each variable has its own span.
        is_wrapper = (
            node.type in WRAPPER_NODE_TYPES
            and sum(child.type in kinds_by_node_type for child in children) <= 1
        )
        pending += [(child, span_node if is_wrapper else child, owner) for child in reversed(children)]
    return declarations


def _build_declarations(
    node: Node, span_node: Node, kind: str, owner: SourceDeclaration | None
) -> Iterator[SourceDeclaration]:
    value = _get_value_node(node)
    body = node.child_by_field_name("body") or (value and value.child_by_field_name("body"))
    if node.type.endswith("_specifier") and not body:
        return  # `struct point origin;` uses a type, and does not declare it.
    body = body or next((child for child in node.named_children if child.type.endswith("_body")), None)
    for name_node, is_function in _find_name_nodes(node):
        name = _format_name(node, name_node)
        scope, separator, short_name = name.rpartition(".")
        refined_kind = _refine_kind(kind, node, value, is_function)
        if refined_kind == "function" and (separator or (owner and owner.kind in TYPE_KINDS)):
            refined_kind = "method"
        if receiver := node.type == "method_declaration" and node.child_by_field_name("receiver"):
            scope = "".join(re.findall(r"(\w+)\s*(?:\[.*\])?[\s,]*\)$", get_text(receiver)))
        name_line = name_node.start_point[0] + 1
        if body and (before_body := body.prev_sibling):
            while before_body.is_extra and before_body.prev_sibling:
                before_body = before_body.prev_sibling
            signature_end = _get_last_line(before_body)
        else:
            signature_end = _get_last_line(node) if refined_kind in ("function", "method") else name_line
        yield SourceDeclaration(
            name=short_name,
            qualified_name=".".join(filter(None, (owner.qualified_name if owner else "", scope, short_name))),
            kind=refined_kind,
            depth=owner.depth + 1 if owner else 0,
            is_top_level=not owner or owner.kind == "module",
            start_line=span_node.start_point[0] + 1,
            end_line=_get_last_line(span_node),
            start_byte=span_node.start_byte,
            end_byte=span_node.end_byte,
            name_line=name_line,
            signature_end_line=max(name_line, signature_end),
        )


def _find_tagged_type(node: Node, name: str) -> list[Node]:
    """`typedef struct tag {...} name;` declares the tag too."""
    type_node = node.child_by_field_name("type")
    tag = type_node and type_node.type.endswith("_specifier") and type_node.child_by_field_name("name")
    return [type_node] if type_node and tag and get_text(tag) != name else []


def _find_name_nodes(node: Node) -> Iterator[tuple[Node, bool]]:
    """Yield each name that `node` declares, and whether a C declarator makes it a function."""
    if declarators := node.children_by_field_name("declarator"):
        yield from map(_find_declarator_name, declarators)
        return
    if node.type == "impl_item":
        names = node.children_by_field_name("type")
    elif node.type == "assignment_statement":
        names = node.named_children[0].children_by_field_name("name")
    elif node.type == "property_declaration" and (elements := _filter_children(node, "property_element")):
        names = [element.named_children[0] for element in elements]
    elif node.type in ("const_spec", "var_spec"):
        names = [name for name in node.children_by_field_name("name") if name.is_named]
    else:
        fields = ("name", "left", "pattern", "property", "key")
        name_node = next(filter(None, map(node.child_by_field_name, fields)), None)
        name_node = name_node or next(
            (child for child in node.named_children if child.type in _NAME_TYPES), None
        )
        is_member = node.type in _IMPLICIT_NAMES or node.type.endswith(
            ("operator_declaration", "init_declaration")
        )
        names = [name_node] if name_node else [node] * is_member
    while names:
        name = names.pop(0)
        if name.named_child_count and name.type.endswith(("_pattern", "pattern_list")):
            binding = name.child_by_field_name("value") or name.child_by_field_name("left")
            names[:0] = [binding] if binding else name.named_children
        elif name.end_byte > name.start_byte and not name.type.startswith(("subscript", "comment")):
            yield name, False


def _find_declarator_name(node: Node) -> tuple[Node, bool]:
    is_function = False
    while True:
        inner = node.child_by_field_name("declarator")
        if not inner and node.type in _DECLARATOR_WRAPPERS and node.named_child_count:
            inner = node.named_children[0]
        if not inner:
            return node, is_function
        is_function = node.type == "function_declarator" or (
            is_function and node.type in _DECLARATOR_WRAPPERS
        )
        node = inner


def _format_name(node: Node, name: Node) -> str:
    if name == node:
        return _IMPLICIT_NAMES.get(node.type, node.type.removesuffix("_declaration"))
    if name.type == "variable_declaration":
        name = name.named_children[0]
    text = " ".join(get_text(name).split())
    if name.type == "string":
        return text.strip("'\"")
    if "operator" not in text:
        text = re.sub(r"<[^<>]*>(?=::)|(?<=\w)<.*", "", text)
    return re.sub(r"::|[:\\]", ".", text).strip(".") or text


def _refine_kind(kind: str, node: Node, value: Node | None, is_function: bool) -> str:
    if kind == "variable" and (is_function or (value and value.type in FUNCTION_NODE_TYPES)):
        return "function"
    if kind == "variable" and value and value.type == "class":
        return "class"
    if node.type == "type_spec" and (type_node := node.child_by_field_name("type")):
        return {"struct_type": "struct", "interface_type": "interface"}.get(type_node.type, kind)
    if node.type == "class_declaration":  # Kotlin and Swift distinguish type kinds by a keyword.
        keywords = {child.type for child in node.children}
        return "impl" if "extension" in keywords else min(keywords & TYPE_KINDS, default=kind)
    return kind


def _list_members(node: Node, kind: str) -> list[Node]:
    value = _get_value_node(node)
    if value and value.type in ("class", "object"):
        # Of an object literal's properties, only functions count as declarations.
        return [
            member
            for member in value.named_children
            if member.type != "pair"
            or ((member_value := _get_value_node(member)) and member_value.type in FUNCTION_NODE_TYPES)
        ]
    return node.named_children if kind in TYPE_KINDS or kind == "module" else []


def _unwrap_call(node: Node) -> list[Node]:
    """Return the nodes inside JavaScript's `(function () {...})()` or Ruby's `private def ...`."""
    if node.type == "call":
        return [
            inner
            for group in _filter_children(node, "argument_list")
            for inner in _filter_children(group, "method")
        ]
    callee = node.child_by_field_name("function") or node.child_by_field_name("argument")
    if callee and callee.type == "member_expression":
        callee = callee.child_by_field_name("object")
    inner = [callee] if callee else node.named_children
    return [
        part
        for child in inner
        for part in (child.children_by_field_name("body") if child.type in FUNCTION_NODE_TYPES else [child])
    ]


def _get_value_node(node: Node) -> Node | None:
    if node.type == "assignment_statement":
        node = node.named_children[-1]
    value = node.child_by_field_name("value") or node.child_by_field_name("right")
    while value and value.type == "assignment_expression":
        value = value.child_by_field_name("right")
    return value


def _filter_children(node: Node, node_type: str) -> list[Node]:
    return [child for child in node.named_children if child.type == node_type]


def _get_last_line(node: Node) -> int:
    row, column = node.end_point
    return row + 1 if column or row == node.start_point[0] else row
