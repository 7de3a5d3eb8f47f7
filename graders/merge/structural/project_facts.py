"""Reads, from the other files of a merge, the facts that the merge of one file depends on."""

import re
from collections.abc import Iterator
from functools import cache

from loomwork.compress.syntax.languages import get_path_language, parse_source
from loomwork.graders.merge.structural.files import ProjectFacts
from loomwork.graders.merge.structural.nodes import ParameterPosition
from loomwork.graders.merge.structural.syntax_kinds import list_named_children
from loomwork.workers.git.models import Revision, Snapshot
from loomwork.workers.git.repository import Repository

_LINTER_CONFIG_FILE = re.compile(
    r"(.*/)?(pyproject\.toml|\.?ruff\.toml|setup\.cfg|\.isort\.cfg|\.pre-commit-config\.yaml"
    r"|\.eslintrc.*|eslint\.config\..+|biome\.jsonc?)"
)
_IMPORT_RULE = re.compile(rb"""isort|["'](I|I0+1?|ALL)["']|no-duplicate|organizeImports""")


def read_project_facts(repository: Repository, snapshot: Snapshot, onto: Revision) -> ProjectFacts:
    """Return facts that are computed on first use, since few merges need them."""

    @cache
    def has_import_linter() -> bool:
        paths = filter(_LINTER_CONFIG_FILE.fullmatch, repository.list_paths(onto.tree))
        return any(_IMPORT_RULE.search(repository.read_file(onto.tree, path) or b"") for path in paths)

    @cache
    def read_changed_python_files() -> list[bytes]:
        blobs = {
            change.after.blob
            for side in (onto, snapshot.work)
            for change in repository.list_changes(snapshot.parent.tree, side.tree)
            if change.after and not change.after.is_submodule and get_path_language(change.path) == "python"
        }
        return list(repository.read_blobs(blobs).values())

    @cache
    def is_passed_by_position(position: ParameterPosition) -> bool:
        return any(
            count > position.index
            for source in read_changed_python_files()
            if position.callee + b"(" in source
            for count in _count_positional_arguments(source, position.callee)
        )

    return ProjectFacts(has_import_linter, is_passed_by_position)


def _count_positional_arguments(source: bytes, callee: bytes) -> Iterator[int]:
    """Yield the number of positional arguments of each call of a function or method named `callee`."""
    root = parse_source(source, "python").root_node
    for match in re.finditer(rb"\b%b(\()" % re.escape(callee), source):
        parenthesis = root.descendant_for_byte_range(*match.span(1))
        arguments = parenthesis and parenthesis.parent
        if arguments and arguments.type == "argument_list":
            yield sum(
                child.type not in ("keyword_argument", "dictionary_splat")
                for child in list_named_children(arguments)
            )
