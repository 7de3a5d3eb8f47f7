"""Guesses an output's format from its first lines, when the command does not determine it."""

import re

_SIGNATURE_BY_LANGUAGE = {
    "python": r"(?:from [\w.]+ import |import [\w.]+$|(?:async )?def \w+\(|class \w+.*:$)",
    "go": r"package \w+$|func [\w(].*\{$",
    "rust": r"(?:pub )?(?:use [\w:]+.*;$|fn \w+|impl[ <]|mod \w+;)",
    "java": r"(?:package|import) [\w.*]+;$|public (?:\w+ )?(?:class|interface) ",
    "csharp": r"using [\w.]+;$|namespace [\w.]+;?$",
    "cpp": r"#\s*(?:include [<\"]|define |ifndef )",
    "php": r"<\?php|function \w+\(\$",
    "ruby": r"require(?:_relative)? ['\"]|module [A-Z]\w+$|end$",
    "typescript": r"import .* from ['\"]|export |(?:async )?function \w+\(|(?:const|var|let) .+ = ",
    "bash": r"#!.*sh$|\w+\(\) \{$",
}
_is_code = re.compile(
    r"""(?x) \s* (?: \# | // | /?\* | "{3} | <\?php | ['"]use\ | (?: import | from | package | use | using
    | export
    | const | var | def | class | function | func | fn | pub | public | module | require )\b )"""
).match
_is_search_match = re.compile(r"[^\s:]*[./][^\s:]*:\d+:(?!\d+:? | (?:error|warning|note))").match
_is_path = re.compile(r"[^\s:]*/[^\s:]*$").match


def guess_language(lines: list[str]) -> str | None:
    if not any(map(_is_code, lines[:3])):
        return None
    match_counts_by_language = {
        language: sum(1 for _ in filter(re.compile(signature).match, lines))
        for language, signature in _SIGNATURE_BY_LANGUAGE.items()
    }
    best_language = max(match_counts_by_language, key=match_counts_by_language.__getitem__)
    return best_language if match_counts_by_language[best_language] >= 2 else None


def is_json(lines: list[str]) -> bool:
    """Return whether `lines` start a single JSON document, as opposed to a JSON Lines log."""
    first_line = lines[0].strip()
    return first_line in ("[", "{", "[{") or (
        len(lines) == 1 and first_line.startswith(('{"', "[{", '["', "[["))
    )


def is_markdown(lines: list[str]) -> bool:
    sentence_count = sum(line.count(" ") > 8 and line[:1].isalpha() for line in lines)
    has_sections = sum(line.startswith("## ") for line in lines) >= 2
    return (
        any(line.startswith("# ") for line in lines[:5]) and has_sections and sentence_count * 10 > len(lines)
    )


def is_search(lines: list[str]) -> bool:
    return all(map(_is_search_match, lines))


def is_listing(lines: list[str]) -> bool:
    return sum(1 for _ in filter(_is_path, lines)) >= max(len(lines) - 1, 20)
