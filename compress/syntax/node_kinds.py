"""Maps tree-sitter node types to declaration kinds. Most grammars share names, so one table covers all."""


def _index_by_node_type(node_types_by_kind: dict[str, str]) -> dict[str, str]:
    return {
        node_type: kind for kind, node_types in node_types_by_kind.items() for node_type in node_types.split()
    }


_KINDS_BY_NODE_TYPE = _index_by_node_type(
    {
        "function": """function_definition function_declaration function_item function_signature
            function_signature_item generator_function_declaration""",
        "method": """method singleton_method method_definition method_declaration method_signature
            abstract_method_signature method_elem constructor_declaration compact_constructor_declaration
            destructor_declaration operator_declaration conversion_operator_declaration indexer_declaration
            secondary_constructor init_declaration deinit_declaration subscript_declaration
            protocol_function_declaration annotation_type_element_declaration""",
        "class": """class class_definition class_declaration abstract_class_declaration class_specifier
            record_declaration object_declaration object_definition companion_object""",
        "struct": "struct_item struct_specifier struct_declaration union_item union_specifier",
        "enum": "enum_item enum_specifier enum_declaration enum_definition",
        "interface": """interface_declaration protocol_declaration annotation_type_declaration trait_item
            trait_declaration trait_definition""",
        "impl": "impl_item",
        "module": """module mod_item internal_module namespace_definition namespace_declaration
            file_scoped_namespace_declaration package_object""",
        "type": """type_spec type_alias type_item type_definition type_alias_declaration type_alias_statement
            typealias_declaration alias_declaration associated_type concept_definition
            delegate_declaration""",
        "macro": "macro_definition",
        "variable": """variable_declarator const_spec var_spec const_item static_item const_element
            val_definition var_definition val_declaration given_definition property_declaration
            protocol_property_declaration field_definition public_field_definition property_signature""",
    }
)
_C_KINDS = {"declaration": "variable", "field_declaration": "variable"}
_JAVASCRIPT_KINDS = dict.fromkeys(("assignment_expression", "pair"), "variable")
_EXTRA_KINDS_BY_LANGUAGE = {
    "bash": {"variable_assignment": "variable"},
    "c": _C_KINDS,
    "cpp": _C_KINDS,
    "javascript": _JAVASCRIPT_KINDS,
    "lua": {"assignment_statement": "variable"},
    "python": {"assignment": "variable"},
    "ruby": {"assignment": "variable"},
    "tsx": _JAVASCRIPT_KINDS,
    "typescript": _JAVASCRIPT_KINDS,
}

TYPE_KINDS = frozenset({"class", "struct", "enum", "interface", "impl"})

# These add a keyword or a decorator to the declaration inside them, and count as part of it.
WRAPPER_NODE_TYPES = frozenset(
    """decorated_definition export_statement ambient_declaration template_declaration expression_statement
    lexical_declaration variable_declaration field_declaration event_field_declaration constant_declaration
    type_declaration const_declaration var_declaration declaration_command""".split()  # noqa: SIM905
)
# Declarations inside these nodes belong to the enclosing scope.
TRANSPARENT_NODE_TYPES = frozenset(
    """ERROR block statement_block compound_statement declaration_list field_declaration_list class_body
    interface_body enum_body enum_class_body enum_body_declarations enum_declaration_list protocol_body
    annotation_type_body template_body body_statement var_spec_list interface_type object singleton_class
    linkage_specification foreign_mod_item package_clause extension_definition preproc_if
    preproc_else preproc_elif if_statement elif_clause else_clause try_statement except_clause finally_clause
    with_statement if unless then else begin""".split()  # noqa: SIM905
)
FUNCTION_NODE_TYPES = frozenset(
    {"arrow_function", "function_expression", "generator_function", "function_definition"}
)


def get_declaration_kinds(language: str) -> dict[str, str]:
    return _KINDS_BY_NODE_TYPE | _EXTRA_KINDS_BY_LANGUAGE.get(language, {})
