"""Classifies tree-sitter's node kinds. The grammars share naming conventions, so one table serves all."""

import re

import tree_sitter


def _split_kinds(text: str) -> frozenset[str]:
    return frozenset(text.split())


DATA_LANGUAGES = ("json", "toml", "yaml")
# Their children are statements.
BLOCK_KINDS = _split_kinds("""
    module program source_file translation_unit compilation_unit chunk block statement_block statement_list
    compound_statement body_statement block_body statements constructor_body switch_case switch_default
    class_body declaration_list template_body enum_body_declarations import_list
""")
# Their children are entries, separated by commas.
COMMA_LIST_KINDS = _split_kinds("""
    list set dictionary tuple array object object_pattern hash inline_table flow_mapping flow_sequence
    literal_value array_expression field_initializer_list enum_variant_list enum_body enumerator_list
    enum_member_declaration_list array_initializer initializer_list initializer_expression array_literal
    array_creation_expression table_constructor collection_expression
""")
# Their children are entries, on separate lines or with a terminator of their own.
LINE_LIST_KINDS = _split_kinds("""
    block_mapping block_sequence document table table_array_element field_declaration_list interface_body
    interface_type object_type const_declaration var_spec_list protocol_body
""")
IMPORT_KINDS = _split_kinds("""
    import_statement import_from_statement future_import_statement import_declaration import_header
    use_declaration extern_crate_declaration using_directive namespace_use_declaration preproc_include
    require_directive
""")
# Their children are the names or modules of one import or export statement.
IMPORT_LIST_KINDS = _split_kinds("named_imports export_clause use_list import_spec_list namespace_use_group")
ARGUMENT_LIST_KINDS = _split_kinds("argument_list arguments parameters")
KEYWORD_ENTRY_KINDS = _split_kinds("keyword_argument default_parameter typed_default_parameter jsx_attribute")
# A later entry overrides an earlier one, so their position has meaning.
SPREAD_KINDS = _split_kinds(
    "spread_element dictionary_splat list_splat rest_pattern base_field_initializer hash_splat_argument"
)
# They precede the definition that they belong to, as its siblings.
ATTRIBUTE_KINDS = _split_kinds("attribute_item decorator")
CALL_KINDS = _split_kinds("""
    call call_expression method_invocation invocation_expression function_call function_call_expression
    member_call_expression scoped_call_expression macro_invocation new_expression object_creation_expression
""")
ASSIGNMENT_KINDS = _split_kinds("""
    assignment assignment_expression assignment_statement short_var_declaration let_declaration
    variable_declarator init_declarator var_spec const_spec public_field_definition field_definition
""")
CASE_KINDS = _split_kinds("switch_case expression_case match_arm case_clause")
FUNCTION_KIND = re.compile(
    r"(function|method|constructor)_(definition|declaration|item)|(singleton_)?method|arrow_function"
    r"|function_expression|func_literal|lambda\w*|closure_expression|do_block"
)
DEFINITION_KIND = re.compile(
    r"(\w+_)?(function|method|constructor|class|interface|struct|enum|union|trait|impl|type|type_alias|mod"
    r"|module|namespace|object|record|macro|protocol|property|const|static|signature)"
    r"_(definition|declaration|item|specifier)|(\w+_)?(function|method)_signature"
    r"|(singleton_)?method|class|module|internal_module|preproc_(function_)?def"
)
# The children of these kinds become children of the parent, by language. They add no syntax of their own,
# or, like the parentheses of Go's imports, one side may add them.
TRANSPARENT_KINDS_BY_LANGUAGE = {
    "go": _split_kinds("statement_list import_spec_list"),
    "kotlin": _split_kinds("import_list statements"),
    "python": _split_kinds("block"),
    "ruby": _split_kinds("body_statement"),
    "yaml": _split_kinds("document block_node block_mapping block_sequence"),
}
_ATOMIC_KIND = re.compile(
    r"(?!concatenated).*(string|comment|heredoc|regex).*|\w+_scalar|(dotted|quoted)_key"
)


def get_text(node: tree_sitter.Node | None) -> bytes:
    return (node and node.text) or b""


def get_field(node: tree_sitter.Node, *field_names: str) -> tree_sitter.Node | None:
    """Return the child in the first of `field_names` that `node` has."""
    return next(filter(None, map(node.child_by_field_name, field_names)), None)


def is_comment(node: tree_sitter.Node) -> bool:
    return node.type.endswith("comment")


def is_atomic(node: tree_sitter.Node) -> bool:
    """Whether the whitespace inside `node` has meaning, or its structure is unknown."""
    return node.is_error or bool(_ATOMIC_KIND.fullmatch(node.type))


def list_named_children(node: tree_sitter.Node) -> list[tree_sitter.Node]:
    return [child for child in node.named_children if not is_comment(child)]
