"""Loads grammars from an allowlist of languages, because some bundled grammars hang on invalid input."""

import os
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import tree_sitter

_EXTENSIONS_BY_LANGUAGE = {
    "bash": ".sh .bash",
    "c": ".c",
    "cpp": ".cc .cpp .cxx .h .hh .hpp .hxx",  # The C++ grammar reads C headers too.
    "csharp": ".cs",
    "go": ".go",
    "java": ".java",
    "javascript": ".js .cjs .mjs .jsx",
    "kotlin": ".kt .kts",
    "lua": ".lua",
    "php": ".php",
    "python": ".py .pyi",
    "ruby": ".rb .rake",
    "rust": ".rs",
    "scala": ".scala",
    "swift": ".swift",
    "tsx": ".tsx",
    "typescript": ".ts .cts .mts",
}
_DATA_LANGUAGES = ("gomod", "json", "toml", "yaml")  # only the structural merge parses them
_LANGUAGE_BY_EXTENSION = {
    extension: name
    for name, extensions in _EXTENSIONS_BY_LANGUAGE.items()
    for extension in extensions.split()
}


def get_path_language(path: str) -> str | None:
    return _LANGUAGE_BY_EXTENSION.get(os.path.splitext(path)[1].lower())


def parse_source(
    source: bytes, language: str, included_range: tree_sitter.Range | None = None
) -> tree_sitter.Tree:
    import tree_sitter

    return tree_sitter.Parser(
        _load_grammar(language), included_ranges=[included_range] if included_range else []
    ).parse(source)


@cache
def _load_grammar(language: str) -> tree_sitter.Language:
    from importlib.machinery import PathFinder
    from importlib.util import find_spec, module_from_spec

    import tree_sitter

    if language not in (languages := (*_EXTENSIONS_BY_LANGUAGE, *_DATA_LANGUAGES)):
        raise ValueError(f"{language!r} is not one of {', '.join(languages)}")
    if language == "yaml":
        import tree_sitter_yaml

        return tree_sitter.Language(tree_sitter_yaml.language())
    if language == "csharp":
        import tree_sitter_c_sharp

        return tree_sitter.Language(tree_sitter_c_sharp.language())
    # Importing the pack would load three other grammars first, at several times the cost of this one.
    pack = find_spec("tree_sitter_language_pack")
    assert pack and pack.origin
    # A binding adds itself to `sys.modules`, where the bare name `json` would replace the standard library's.
    binding = PathFinder.find_spec(
        f"{pack.name}.bindings.{language}", [os.path.join(os.path.dirname(pack.origin), "bindings")]
    )
    assert binding
    return tree_sitter.Language(module_from_spec(binding).language())
