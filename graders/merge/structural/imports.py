"""Describes import statements: their module, the names that they bind, and their sort orders."""

import re
from collections.abc import Iterator
from dataclasses import replace

import tree_sitter

from loomwork.graders.merge.structural.nodes import Node, NodeRank, NodeRole, SortKey
from loomwork.graders.merge.structural.syntax_kinds import (
    IMPORT_KINDS,
    IMPORT_LIST_KINDS,
    get_field,
    get_text,
    list_named_children,
)

_BARE_IMPORT = re.compile(rb"""import\s*["']""")
_WILDCARD_NAMES = (b"*", b"_", b".", b"self")


def is_import(syntax: tree_sitter.Node) -> bool:
    if syntax.type == "export_statement":
        return any(child.type in ("export_clause", "*", "namespace_export") for child in syntax.children)
    return syntax.type in IMPORT_KINDS or (syntax.type == "mod_item" and not get_field(syntax, "body"))


def is_imported_name(syntax: tree_sitter.Node, parent: tree_sitter.Node) -> bool:
    if parent.type in ("import_from_statement", "future_import_statement"):
        return syntax != get_field(parent, "module_name")
    return parent.type in IMPORT_LIST_KINDS or syntax.type in ("import_spec", "require_spec")


def describe_import(node: Node, syntax: tree_sitter.Node, language: str) -> Node:
    name_list = _find_name_list(syntax)
    key = b" ".join(node.text.split())
    if name_list:  # the statement without its names
        key = node.text[: name_list.start_byte - syntax.start_byte] + get_text(get_field(syntax, "source"))
    elif syntax.type in ("import_from_statement", "future_import_statement"):
        key = key.partition(b" import")[0]
    elif key.startswith(b"require ("):
        key = b"require ("
    module = get_text(get_field(syntax, "module_name", "source", "name", "argument")) or node.text
    is_export = syntax.type == "export_statement"
    # The order of C's includes, and of JavaScript's imports without names, can have meaning.
    is_sortable = syntax.type != "preproc_include" and (language == "go" or not _BARE_IMPORT.match(node.text))
    sort_keys = _build_module_keys(module.decode("latin-1"), syntax.type, language) if is_sortable else ()
    if first_name := syntax.type == "import_from_statement" and get_field(syntax, "name"):
        # Several imports of one module are sorted by name. -1 ends the module's key, below any number in it.
        name_key = build_name_keys(get_text(first_name), language)[0]
        sort_keys = ((*sort_keys[0], -1, *name_key), *sort_keys[1:])
    return replace(
        node,
        role=NodeRole.IMPORT,
        key=key,
        names=frozenset(b"export " * is_export + name for name in _list_bound_names(syntax)),
        is_open=True,
        rank=NodeRank.BODY if is_export else NodeRank.HEADER,
        sort_keys=sort_keys,
    )


def describe_imported_name(node: Node, syntax: tree_sitter.Node, language: str) -> Node:
    node = replace(node, role=NodeRole.IMPORT, names=frozenset(_list_bound_names(syntax)))
    if language in ("go", "gomod"):
        module = get_text(get_field(syntax, "path") or syntax.named_child(0))
        return replace(node, key=module, sort_keys=((module.decode("latin-1").strip('"'),),))
    sort_keys = build_name_keys(node.text.removeprefix(b"type "), language)
    return replace(node, key=b" ".join(node.text.split()), sort_keys=sort_keys, is_comma_separated=True)


def build_name_keys(name: bytes, language: str) -> tuple[SortKey, ...]:
    text = name.decode("latin-1").strip("\"'")
    # isort puts constants before classes, and classes before functions. rustfmt does the reverse.
    case_rank = 0 if text.isupper() and len(text) > 1 else 1 if text[:1].isupper() else 2
    keys = (_build_natural_key(text.lower()), (text,))
    if language == "python":
        return ((case_rank, *keys[0]), *keys)
    return ((text != "self", -case_rank, *keys[0]), *keys) if language == "rust" else keys


def _build_module_keys(module: str, kind: str, language: str) -> tuple[SortKey, ...]:
    module = module.strip("\"';")
    if language in ("go", "java", "kotlin"):
        return ((module,),)
    # Relative imports come last, the most distant first.
    prefix = module[: len(module) - len(module.lstrip("./"))]
    parent_count = prefix.count(".")
    key = (parent_count > 0, -parent_count, *_build_natural_key(module.lower()))
    return ((kind != "future_import_statement", kind == "import_from_statement", *key), key, (module,))


def _build_natural_key(text: str) -> SortKey:
    """Return a key that puts `a2` before `a10`. Strings and numbers alternate, so keys are comparable."""
    return tuple(
        int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]{1,9})", text))
    )


def _find_name_list(syntax: tree_sitter.Node) -> tree_sitter.Node | None:
    if syntax.type in IMPORT_LIST_KINDS:
        return syntax
    return next(filter(None, map(_find_name_list, syntax.named_children)), None)


def _list_bound_names(syntax: tree_sitter.Node) -> Iterator[bytes]:
    excluded_children = (get_field(syntax, "module_name"), get_field(syntax, "source"))
    if name := get_field(syntax, "alias", "list"):
        yield from _list_bound_names(name)
    elif syntax.type in ("import_spec", "scoped_identifier", "qualified_name") or "identifier" in syntax.type:
        text = get_text(get_field(syntax, "name") or syntax)
        if (last_part := re.split(rb"[/.]", text.strip(b'"'))[-1]) and last_part not in _WILDCARD_NAMES:
            # The last part of a Go import path is not always the package's name, as in `example.com/a/v2`.
            yield text if text.startswith(b'"') else last_part
    elif syntax.type in ("dotted_name", "module_path"):
        yield get_text(syntax)
    elif syntax.type not in ("use_wildcard", "using_directive") and not get_text(syntax).endswith(b"*;"):
        for child in list_named_children(syntax):
            if child not in excluded_children:
                yield from _list_bound_names(child)
