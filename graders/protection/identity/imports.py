"""Updates the imports of a parent's test for the symbols and modules that moved."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from loomwork.compress.syntax.nodes import get_text
from loomwork.compress.text.lines import encode_lossless
from loomwork.graders.protection.identity.refactoring import Refactoring
from loomwork.graders.protection.identity.sources import WORD, ParsedSource

if TYPE_CHECKING:
    from tree_sitter import Node

type ByteEdit = tuple[int, int, bytes]  # the start, the end and the replacement

_IMPORT_TYPES = frozenset(
    {"import_declaration", "import_from_statement", "import_header", "import_spec", "import_statement"}
    | {"namespace_use_declaration", "use_declaration"}
)
_REQUIRE_TYPES = frozenset({"lexical_declaration", "variable_declaration", "call"})
_REQUIRE = re.compile(r"""((const|let|var)\s[^=]*=\s*)?require(_relative)?[ (]["'][^"']+["']\)?;?""")
_KEYWORDS = frozenset(
    {"as", "const", "from", "import", "let", "require", "require_relative", "static", "type", "use", "var"}
)
# A quoted path, Python's `from module`, or the prefix of a list in Rust or PHP.
_MODULE_NAME = re.compile(r"""["']([^"']*?)(?:\.[cm]?[jt]sx?)?["']|^from\s+(\S+)|(\S+)(?=(?:::|\\)\{)""")
_MODULE_SEPARATOR = re.compile(r"[./\\:]+")


@dataclass(frozen=True)
class _Binding:
    module: tuple[str, ...]
    imported_name: str
    local_name: str


@dataclass(frozen=True)
class _Import:
    node: Node
    bindings: frozenset[_Binding]

    @property
    def local_names(self) -> set[str]:
        return {binding.local_name for binding in self.bindings}


def list_import_edits(
    parent: ParsedSource, candidate: ParsedSource, refactoring: Refactoring, *, is_relocated: bool
) -> Iterator[ByteEdit]:
    """Yield the edits that give `parent` those imports of `candidate` that follow a move, and no others.

    `is_relocated` means that `parent` will be at the path of `candidate`, so its relative imports change too.
    """
    old_imports, new_imports = _find_imports(parent), _find_imports(candidate)
    old_bindings = {binding for statement in old_imports for binding in statement.bindings}
    new_bindings = {binding for statement in new_imports for binding in statement.bindings}
    used_names = {token.text for token in parent.tokens}

    def is_moved(binding: _Binding) -> bool:
        return binding not in old_bindings and _follows_move(binding, old_bindings, refactoring, is_relocated)

    # An import that binds a name of the parent's to anything else would change what the test checks.
    valid_imports = [
        statement
        for statement in new_imports
        if all(
            binding in old_bindings or binding.local_name not in used_names or is_moved(binding)
            for binding in statement.bindings
        )
    ]
    pending = [statement for statement in valid_imports if any(map(is_moved, statement.bindings))]
    if not (pending and old_imports):
        return
    moved_names = {name for statement in pending for name in statement.local_names}
    separator = b"; " if parent.language == "python" else b"\n"
    adopted: list[_Import] = []
    for old_import in old_imports:
        lost_bindings = old_import.bindings - new_bindings
        if not (
            (
                old_import.local_names & moved_names
                and all(old_import.bindings != new.bindings for new in new_imports)
            )
            or any(binding.imported_name in refactoring.moves for binding in lost_bindings)
        ):
            continue
        replacements = [
            statement
            for statement in valid_imports
            if statement.local_names & old_import.local_names
            # Python's imports may be local to a function, and JavaScript's cannot be repeated.
            and (parent.language == "python" or statement not in adopted)
        ]
        adopted += replacements
        text = separator.join(_format_import(statement, old_import.node) for statement in replacements)
        yield *old_import.node.byte_range, text or (b"pass" if parent.language == "python" else b"")
    first = old_imports[0].node
    line_break = b"\n" + b" " * first.start_point.column
    for statement in pending:
        if statement not in adopted:
            yield first.start_byte, first.start_byte, _format_import(statement, first) + line_break


def _follows_move(
    binding: _Binding, old_bindings: set[_Binding], refactoring: Refactoring, is_relocated: bool
) -> bool:
    target = (*binding.module, binding.imported_name)[-2:]
    previous = [
        old
        for old in old_bindings
        if (old.imported_name, old.local_name) == (binding.imported_name, binding.local_name)
    ]
    if is_relocated and any(old.module[-1:] == binding.module[-1:] for old in previous):
        return True
    names = {binding.imported_name, *(name for old in previous for name in old.module[-1:])}
    if previous:
        return any(
            target[0] in refactoring.moves[name].destination for name in names & refactoring.moves.keys()
        )
    is_new_name = all(old.local_name != binding.local_name for old in old_bindings)
    return is_new_name and any(
        binding.local_name in move.destination | {name} and move.destination.intersection(target)
        for name, move in refactoring.moves.items()
    )


def _format_import(statement: _Import, neighbor: Node) -> bytes:
    """Return `statement` in the form of `neighbor`. An entry of a Go import list has no keyword."""
    text = get_text(statement.node)
    if "import_spec" in (statement.node.type, neighbor.type):
        text = ("" if neighbor.type == "import_spec" else "import ") + text.removeprefix("import ")
    return encode_lossless(text)


def _find_imports(source: ParsedSource) -> Sequence[_Import]:
    imports: list[_Import] = []
    for node in source.nodes:
        if imports and node.start_byte < imports[-1].node.end_byte:
            continue
        is_go_list = node.type == "import_declaration" and node.children[-1].type == "import_spec_list"
        if (node.type in _IMPORT_TYPES and not is_go_list) or (
            node.type in _REQUIRE_TYPES and _REQUIRE.fullmatch(get_text(node))
        ):
            imports.append(_Import(node, frozenset(_parse_bindings(get_text(node)))))
    return imports


def _parse_bindings(statement: str) -> Iterator[_Binding]:
    statement = re.sub(r"(?m)(#|(?<!:)//).*", "", statement)
    if match := _MODULE_NAME.search(statement):
        module = tuple(filter(None, _MODULE_SEPARATOR.split(match[match.lastindex or 0])))
        statement = statement.replace(match[0], " ", 1)
    else:
        module = ()
    has_names = False
    for item in statement.split(","):
        path, *alias = re.split(r"\sas\s|(?<!:):(?!:)", item, maxsplit=1)
        words = [word for word in WORD.findall(path) if word not in _KEYWORDS] or re.findall(r"\*", path)
        if words:
            has_names = True
            local_name = next(iter(WORD.findall("".join(alias))), words[-1])
            yield _Binding((*module, *words[:-1]), words[-1], local_name)
    if module and not has_names:  # Go and Ruby
        yield _Binding(module[:-1], module[-1], module[-1])
