"""List a file's exported symbols according to the visibility rules of its language."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from loomwork.compress.syntax import SourceDeclaration, find_declarations, get_path_language, parse_source
from loomwork.compress.syntax.nodes import get_line, get_text
from loomwork.memory.code_graph.models import ExportedSymbol

if TYPE_CHECKING:
    from tree_sitter import Node

_REEXPORT_KIND = "re-export"


def list_file_exports(path: str, source: bytes) -> list[ExportedSymbol]:
    language = get_path_language(path)
    assert language
    declarations = find_declarations(source, language)
    if language == "python":
        exports = _find_python_exports(source, declarations, is_package=path.endswith("__init__.py"))
    elif language == "go":
        exports = (
            _convert_declaration(declaration)
            for declaration in declarations
            if not declaration.depth and declaration.name[0].isupper()
        )
    elif language == "java":
        exports = _find_java_exports(source, declarations)
    elif language == "rust":
        exports = _find_rust_exports(source, declarations)
    else:
        exports = _find_javascript_exports(parse_source(source, language).root_node, declarations)
    exports_by_name: dict[str, ExportedSymbol] = {}
    for export in sorted(exports, key=lambda export: export.line):
        exports_by_name.setdefault(export.name, export)
    return list(exports_by_name.values())


def _find_python_exports(
    source: bytes, file_declarations: list[SourceDeclaration], *, is_package: bool
) -> Iterator[ExportedSymbol]:
    local_exports_by_name = {
        declaration.name: _convert_declaration(declaration)
        for declaration in reversed(file_declarations)
        if not declaration.depth
    }
    statements = parse_source(source, "python").root_node.named_children
    dunder_all_statements = [node for node in statements if re.match(r"__all__\b", get_text(node))]
    if dunder_all_statements:
        for node in (
            node
            for statement in dunder_all_statements
            for node in _find_descendants(statement, "string_content")
        ):
            yield local_exports_by_name.get(get_text(node)) or _convert_name_node(node, _REEXPORT_KIND)
        return
    yield from (export for name, export in local_exports_by_name.items() if not name.startswith("_"))
    for statement in statements if is_package else ():
        for node in (
            statement.children_by_field_name("name") if statement.type == "import_from_statement" else ()
        ):
            if not get_text(name := node.child_by_field_name("alias") or node).startswith("_"):
                yield _convert_name_node(name, _REEXPORT_KIND)


def _find_java_exports(source: bytes, file_declarations: list[SourceDeclaration]) -> Iterator[ExportedSymbol]:
    visible_kinds_by_name = {"": "package"}
    for declaration in file_declarations:
        owner_kind = visible_kinds_by_name.get(declaration.qualified_name.rpartition(".")[0])
        modifiers = _list_modifiers(source, declaration)
        if owner_kind and (
            "public" in modifiers or (owner_kind == "interface" and "private" not in modifiers)
        ):
            visible_kinds_by_name.setdefault(declaration.qualified_name, declaration.kind)
            yield _convert_declaration(declaration)


def _find_rust_exports(source: bytes, file_declarations: list[SourceDeclaration]) -> Iterator[ExportedSymbol]:
    private_names: set[str] = set()
    for declaration in file_declarations:
        preceding_text = source[max(0, declaration.start_byte - 200) : declaration.start_byte].rpartition(
            b"}"
        )[2]
        is_public = source.startswith(b"pub", declaration.start_byte) or (
            declaration.kind == "macro" and b"macro_export" in preceding_text
        )
        if declaration.qualified_name.rpartition(".")[0] in private_names or (
            declaration.kind == "module" and not is_public
        ):
            private_names.add(declaration.qualified_name)
        elif is_public:
            yield _convert_declaration(declaration)
    for node in parse_source(source, "rust").root_node.named_children:
        if node.type == "use_declaration" and get_text(node).startswith("pub"):
            for name in re.findall(r"(\w+(?:::\*)?)\s*[,};]", get_text(node)):
                yield ExportedSymbol(name, _REEXPORT_KIND, get_line(node))


def _find_javascript_exports(
    root: Node, file_declarations: list[SourceDeclaration]
) -> Iterator[ExportedSymbol]:
    top_level_declarations = [declaration for declaration in file_declarations if not declaration.depth]
    kinds_by_name = {declaration.name: declaration.kind for declaration in top_level_declarations}
    declarations_by_start: dict[int, list[SourceDeclaration]] = {}
    for declaration in top_level_declarations:
        declarations_by_start.setdefault(declaration.start_byte, []).append(declaration)
    for node in root.named_children:
        if node.type == "expression_statement":
            yield from _find_commonjs_exports(node.named_children[0], kinds_by_name)
        elif node.type != "export_statement":
            continue
        elif any(child.type in ("default", "=") for child in node.children):
            declarations = declarations_by_start.get(node.start_byte)
            yield ExportedSymbol(
                "default", declarations[0].kind if declarations else "variable", get_line(node)
            )
        elif declaration_node := node.child_by_field_name("declaration"):
            starts = (node.start_byte, *(child.start_byte for child in declaration_node.named_children))
            yield from (
                _convert_declaration(declaration)
                for start in starts
                for declaration in declarations_by_start.get(start, ())
            )
        else:
            yield from _parse_export_list(node, kinds_by_name)


def _parse_export_list(statement: Node, kinds_by_name: dict[str, str]) -> Iterator[ExportedSymbol]:
    module_specifier_node = statement.child_by_field_name("source")
    for specifier in _find_descendants(statement, "export_specifier"):
        local_name, *_ = names = specifier.named_children
        yield _convert_name_node(
            names[-1],
            _REEXPORT_KIND
            if module_specifier_node
            else kinds_by_name.get(get_text(local_name), _REEXPORT_KIND),
        )
    for namespace in _find_descendants(statement, "namespace_export"):
        yield _convert_name_node(namespace.named_children[-1], _REEXPORT_KIND)
    if module_specifier_node and any(child.type == "*" for child in statement.children):
        yield ExportedSymbol(f"* from {get_text(module_specifier_node)}", _REEXPORT_KIND, get_line(statement))


def _find_commonjs_exports(node: Node, kinds_by_name: dict[str, str]) -> Iterator[ExportedSymbol]:
    target, value = node.child_by_field_name("left"), node.child_by_field_name("right")
    if not (
        target and value and (match := re.fullmatch(r"(?:module\.)?exports(?:\.([\w$]+))?", get_text(target)))
    ):
        return
    if match[1] or value.type != "object":
        yield ExportedSymbol(match[1] or "default", _infer_export_kind(value, kinds_by_name), get_line(node))
        return
    for member in value.named_children:
        name = member.child_by_field_name("key") or member.child_by_field_name("name") or member
        if member.type not in ("comment", "spread_element"):
            yield _convert_name_node(
                name, _infer_export_kind(member.child_by_field_name("value") or member, kinds_by_name)
            )


def _infer_export_kind(value: Node, kinds_by_name: dict[str, str]) -> str:
    if "function" in value.type or value.type == "method_definition":
        return "function"
    return "class" if value.type == "class" else kinds_by_name.get(get_text(value), "variable")


def _list_modifiers(source: bytes, declaration: SourceDeclaration) -> list[str]:
    head = source[declaration.start_byte : min(declaration.end_byte, declaration.start_byte + 4000)].decode(
        errors="replace"
    )
    words = re.findall(r'"[^"\n]*"|[\w$]+', head)
    return words[: words.index(declaration.name)] if declaration.name in words else []


def _find_descendants(node: Node, node_type: str) -> Iterator[Node]:
    nodes = [node]
    for descendant in nodes:
        nodes += descendant.named_children
    return (descendant for descendant in nodes if descendant.type == node_type)


def _convert_declaration(declaration: SourceDeclaration) -> ExportedSymbol:
    return ExportedSymbol(declaration.qualified_name, declaration.kind, declaration.name_line)


def _convert_name_node(node: Node, kind: str) -> ExportedSymbol:
    return ExportedSymbol(get_text(node).strip("'\""), kind, get_line(node))
