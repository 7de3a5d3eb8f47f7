"""Gives each node of a tree-sitter tree its role, its key and the names that it defines."""

import re
from dataclasses import replace
from functools import partial

import tree_sitter

from loomwork.graders.merge.structural.collection_entries import AUTOMATIC_VALUE, SET_NAME, describe_entry
from loomwork.graders.merge.structural.effects import analyze_statement
from loomwork.graders.merge.structural.imports import (
    describe_import,
    describe_imported_name,
    is_import,
    is_imported_name,
)
from loomwork.graders.merge.structural.nodes import Node, NodeRank, NodeRole, ParameterPosition
from loomwork.graders.merge.structural.scopes import SyntaxScope, find_defined_name
from loomwork.graders.merge.structural.syntax_kinds import (
    ARGUMENT_LIST_KINDS,
    BLOCK_KINDS,
    CALL_KINDS,
    CASE_KINDS,
    COMMA_LIST_KINDS,
    DEFINITION_KIND,
    FUNCTION_KIND,
    KEYWORD_ENTRY_KINDS,
    LINE_LIST_KINDS,
    get_text,
    list_named_children,
)

# A call that declares something by its title: a test, a suite of tests, or a Ruby dependency.
_DECLARING_CALL = re.compile(
    rb"(?:RSpec\.)?(?:(?P<suite>describe|context|suite|test\.describe)|it|test|bench|specify|gem|\w\.Run)"
    rb"""(?:\.(?:each|for)\b|(?:\.\w+)*[ (]\s*(?P<title>(["'`]).*?\3|[A-Z][\w:]*))"""
)
_TEST_SUITE_NAME = re.compile(rb"Test.*|.*Tests?|.*TestCase|tests?")
_WRAPPER_KINDS = ("decorated_definition", "export_statement", "expression_statement", "template_declaration")
_FILE_HEADER_KINDS = ("string", "package_clause", "package_declaration", "package_header")
_CONSTANT_CASE = re.compile(
    rb"""(?:case\s+)?("[^"]*"|'[^']*'|\d+|\w+(?:(?:\.|::)\w+)+)\s*(?::(?!:)|=>|[({][^|]*?[)}]\s*=>)"""
)
_CASE_END = re.compile(rb"\b(break|return|throw|continue)\b[^\n]*\s*\}?$")


def classify_node(node: Node, syntax: tree_sitter.Node, parent: tree_sitter.Node, scope: SyntaxScope) -> Node:
    """Return `node`, which is ORDERED, with the attributes that `syntax` has as a child of `parent`."""
    if is_imported_name(syntax, parent):
        return describe_imported_name(node, syntax, scope.language)
    if is_import(syntax):
        return describe_import(node, syntax, scope.language)
    if syntax.type in CASE_KINDS:
        return _describe_case(node, syntax)
    if parent.type in ARGUMENT_LIST_KINDS or syntax.type in KEYWORD_ENTRY_KINDS:
        return _describe_argument(node, syntax, parent)
    if parent.type in COMMA_LIST_KINDS or parent.type in LINE_LIST_KINDS:
        return describe_entry(node, syntax, parent, scope)
    if parent.type in BLOCK_KINDS:
        return _describe_block_child(node, syntax, scope)
    return node


def _describe_block_child(node: Node, syntax: tree_sitter.Node, scope: SyntaxScope) -> Node:
    inner = syntax
    while inner.type in _WRAPPER_KINDS and (children := list_named_children(inner)):
        inner = children[-1]
    name = find_defined_name(inner)
    newline_count = 1 + (b"\n" in node.text)
    if DEFINITION_KIND.fullmatch(inner.type):
        is_suite = bool(name and _TEST_SUITE_NAME.fullmatch(name)) and not FUNCTION_KIND.fullmatch(inner.type)
        if scope.language == "python" and not scope.path:
            newline_count = 3
        return replace(_name_member(node, name), is_open=is_suite, default_newline_count=newline_count)
    if inner.type in CALL_KINDS and (call := _DECLARING_CALL.match(node.text)):
        title = call["title"] and b'"%b"' % call["title"].strip(b"\"'`")
        return replace(
            _name_member(node, title), is_open=bool(call["suite"]), default_newline_count=newline_count
        )
    if inner.type in _FILE_HEADER_KINDS:
        return replace(node, default_newline_count=2)
    if AUTOMATIC_VALUE.search(node.text):
        return node
    is_constant = bool(name) and not scope.is_in_function
    return replace(
        _name_member(node, name),
        role=NodeRole.STATEMENT,
        is_open=bool(name and SET_NAME.search(name)) or name == b"module.exports",
        is_constant=is_constant,
        is_placeholder=node.text == b"pass",
        rank=NodeRank.FOOTER if node.text.startswith(b"if __name__") else NodeRank.BODY,
        default_newline_count=newline_count if is_constant else 1,
        analyze_effects=partial(analyze_statement, syntax, is_constant=is_constant),
    )


def _describe_argument(node: Node, syntax: tree_sitter.Node, parent: tree_sitter.Node) -> Node:
    """A keyword entry on a line of its own is a member. Two edits within one line of code are a conflict."""
    node = replace(node, is_comma_separated=parent.type in ARGUMENT_LIST_KINDS)
    if syntax.type not in KEYWORD_ENTRY_KINDS or not node.gap.newline_count:
        return node
    position = _find_parameter_position(syntax, parent) if parent.type == "parameters" else None
    return replace(_name_member(node, get_text(syntax.named_children[0])), parameter_position=position)


def _find_parameter_position(
    parameter: tree_sitter.Node, parameters: tree_sitter.Node
) -> ParameterPosition | None:
    """Return the position of a Python parameter, or None if it is keyword-only."""
    siblings = list_named_children(parameters)
    preceding_texts = [get_text(sibling) for sibling in siblings[: siblings.index(parameter)]]
    if any(text.startswith(b"*") for text in preceding_texts):
        return None
    callee = parameters.parent
    while callee and find_defined_name(callee) in (None, b"__init__"):  # a constructor has its class's name
        callee = callee.parent
    index = sum(text not in (b"self", b"cls", b"/") for text in preceding_texts)
    return ParameterPosition((callee and find_defined_name(callee)) or b"", index)


def _describe_case(node: Node, syntax: tree_sitter.Node) -> Node:
    """Cases for distinct constants can be reordered, unless one falls through to the next."""
    label = _CONSTANT_CASE.match(node.text)
    has_no_exit = syntax.type == "switch_case" and not _CASE_END.search(node.text)
    return node if not label or has_no_exit or b"fallthrough" in node.text else _name_member(node, label[1])


def _name_member(node: Node, name: bytes | None) -> Node:
    return replace(node, role=NodeRole.MEMBER, key=name, names=frozenset([name] if name else []))
