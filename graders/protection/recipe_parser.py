"""Parse a Makefile or justfile into entries that can be restored individually."""

import re
from dataclasses import dataclass, field

from loomwork.graders.protection.shared_files import UnparseableFileError

_LOGICAL_LINE = re.compile(r"(?:[^\\\n]|\\\r?\n|\\)*+\n|.+", re.DOTALL)
_LINE_CONTINUATION = re.compile(r"\\\r?\n\s*")
# Groups: modifiers, variable name, the operator's characters before `=`, value.
_MAKE_ASSIGNMENT = re.compile(r"((?:(?:export|override|private)\s+)*)([^\s:=+?!]+)\s*(:*|[+?!])=(.*)")
# Groups: modifiers, variable name.
_MAKE_DEFINE = re.compile(r"((?:(?:export|override)\s+)*)define\s+([^\s:=+?!]+)")
# Groups: targets, prerequisites, the recipe after `;`.
_MAKE_RULE = re.compile(r"((?:\$\([^()]*\)|[^:])++)::?([^;]*)(?:;(.*))?")
_MAKE_INCLUDE = re.compile(r"(?:-|s)?include\s+(.*)")
_MAKE_IF = re.compile(r"if(?:n?eq|n?def)\b")
# Groups: `export` or `alias`, name, value.
_JUST_ASSIGNMENT = re.compile(r"(export\s+|alias\s+)?([\w-]+)\s*:=\s*(.*)")
# Groups: recipe name, dependencies.
_JUST_RULE = re.compile(r"""@?([\w-]+)(?:\s(?:"[^"]*"|'[^']*'|[^:"'])*)?:(?!=)(.*)""")
_JUST_IMPORT = re.compile(r"""import\??\s+["'](.*)["']""")


@dataclass
class RecipeRule:
    targets: str
    prerequisites: str
    recipe: list[str] = field(default_factory=list)


@dataclass
class RecipeEntry:
    """A rule, an assignment, a directive, a comment, or a complete conditional block.

    All fields except `text` use make's syntax, even for a justfile.
    """

    text: str = ""
    code: list[str] = field(default_factory=list)
    rules: list[RecipeRule] = field(default_factory=list)
    # (name, operator, value) tuples.
    assignments: list[tuple[str, str, str]] = field(default_factory=list)
    includes: list[str] = field(default_factory=list)
    is_global: bool = False


def parse_makefile(text: str) -> list[RecipeEntry]:
    entries: list[RecipeEntry] = []
    rule: RecipeRule | None = None
    rule_entry_index = depth = 0
    lines = iter(_LOGICAL_LINE.findall(text))
    for line in lines:
        code = _LINE_CONTINUATION.sub(" ", line).strip()
        if line.startswith("\t") and rule is not None:
            # Comments and conditionals can appear between the lines of a recipe.
            _merge_entries_from(entries, rule_entry_index)
            entries[-1].text += line
            entries[-1].code.append(f"\t{code}")
            rule.recipe.append(code)
            continue
        if depth == 0:
            entries.append(RecipeEntry())
        entry = entries[-1]
        entry.text += line
        if not (code := re.sub(r"(?<!\\)#.*", "", code).strip()):
            continue
        entry.code.append(code)
        if _MAKE_IF.match(code) or re.match(r"(else|endif)\b", code):
            depth += bool(_MAKE_IF.match(code)) - code.startswith("endif")
            continue
        rule = None
        entry.is_global |= bool(
            re.match(r"(override\s+)?(un)?export\b", code) or re.search(r"\$.eval\s", code)
        )
        if define_match := _MAKE_DEFINE.match(code):
            body = []
            for body_line in lines:
                entry.text += body_line
                if body_line.split()[:1] == ["endef"]:
                    break
                body.append(body_line)
            else:
                raise UnparseableFileError
            entry.code += body
            entry.assignments.append((define_match[2], "", "".join(body)))
        elif assignment_match := _MAKE_ASSIGNMENT.fullmatch(code):
            entry.assignments.append((assignment_match[2], assignment_match[3], assignment_match[4].strip()))
            entry.is_global |= "$" in assignment_match[2]
        elif include_match := _MAKE_INCLUDE.fullmatch(code):
            entry.includes += include_match[1].split()
            entry.is_global = True
        elif header_match := _MAKE_RULE.fullmatch(code):
            rule, rule_entry_index = (
                RecipeRule(header_match[1], header_match[2], [header_match[3]] if header_match[3] else []),
                len(entries) - 1,
            )
            entry.rules.append(rule)
        else:
            entry.is_global = True
    if depth != 0:
        raise UnparseableFileError
    return entries


def _merge_entries_from(entries: list[RecipeEntry], index: int) -> None:
    merged_entry = entries[index]
    for entry in entries[index + 1 :]:
        merged_entry.text += entry.text
        merged_entry.code += entry.code
    del entries[index + 1 :]


def parse_justfile(text: str) -> list[RecipeEntry]:
    entries: list[RecipeEntry] = []
    rule: RecipeRule | None = None
    rule_entry_index, follows_attribute = 0, False
    for line in _LOGICAL_LINE.findall(text):
        code = _LINE_CONTINUATION.sub(" ", line).strip()
        if code and line[0] in " \t" and rule is not None:
            _merge_entries_from(entries, rule_entry_index)
            rule.recipe.append(_convert_to_make_notation(code))
            entries[-1].text += line
            entries[-1].code.append(f"\t{rule.recipe[-1]}")
            continue
        if not follows_attribute:
            entries.append(RecipeEntry())
        entry = entries[-1]
        entry.text += line
        if not code or code.startswith("#"):
            continue
        entry.code.append(code)
        rule, follows_attribute = None, code.startswith("[")
        if assignment_match := _JUST_ASSIGNMENT.fullmatch(code):
            keyword, name, value = assignment_match.groups("")
            entry.is_global = keyword.startswith("export")
            if keyword.startswith("alias"):
                entry.rules.append(RecipeRule(name, value))
            else:
                entry.assignments.append((name, "", _convert_to_make_notation("{{" + value + "}}")))
                entry.code.append(entry.assignments[-1][2])
        elif header_match := _JUST_RULE.fullmatch(code):
            rule, rule_entry_index = (
                RecipeRule(header_match[1], re.sub(r"[()&]|#.*", " ", header_match[2])),
                len(entries) - 1,
            )
            entry.rules.append(rule)
        elif not follows_attribute:
            entry.includes += _JUST_IMPORT.findall(code)
            entry.is_global = True
    return entries


def _convert_to_make_notation(code: str) -> str:
    def convert_interpolation(match: re.Match[str]) -> str:
        parts = re.findall(r""""([^"]*)"|'([^']*)'|([\w-]+)""", match[1])
        return "".join(
            f"$({name})" if name else double_quoted + single_quoted
            for double_quoted, single_quoted, name in parts
        )

    return re.sub(r"\{\{(.*?)\}\}", convert_interpolation, code.replace("$", "$$"))
