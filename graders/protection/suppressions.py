"""Finds the directives that a change adds to silence a linter, a type checker or a coverage tool."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

# Each alternative has a keyword, and then the rules that the directive is limited to, if any.
_DIRECTIVE = re.compile(
    rb"""(?P<keyword>
        (?i:\bnoqa\b) | \bno(?:sec|lint|cov|check)\b | \bNO(?:LINT\w*|SONAR)\b | \blint:(?:file-)?ignore
      | \b(?:type|pyright|ty|pyrefly|ruff):\ *(?:file-)?ignore
      | \bmypy:(?=\ *[a-z]+-[a-z]) | \bpyright:(?=\ *(?:basic|report))
      | \b(?:pylint|rubocop|ruff|swiftlint):\ *(?:disable|skip-file|todo) | \bshellcheck\ disable
      | \b(?:fmt|isort):\ *(?:off|skip) | \bprettier-ignore | \bclang-format\ off
      | \b(?:eslint|oxlint|stylelint|tslint|markdownlint)[-:]disable(?:-next)?(?:-line)?
      | (?<=/\*\ )eslint(?=\ ) | \b(?:biome|deno-lint)-ignore | @ts-(?:ignore|expect-error)
      | @(?:phpstan-ignore|psalm-suppress)
      | (?i:\bpragma:?\ *no\ *(?:cover|branch)) | \b(?:istanbul|c8|v8|node:coverage)\ (?:ignore|disable)
      | \b(?:LCOV|GCOVR)_EXCL | @codeCoverageIgnore
    )(?P<rules>[:=\[\ ]*[\w@/-][\w@/,\ -]*)?
    | (?P<attribute>
        \#!?\[(?:allow|expect|coverage)\([^\]]*\)\] | @Suppress(?:Warnings)?\([^)]*\)
      | @(?:typing\.)?no_type_check\b | \#pragma\ warning\ disable.*
    )""",
    re.VERBOSE,
)

type FileVersions = tuple[str, bytes, bytes]  # the path, and the content before and after the change


def disable_added_suppressions(files: Sequence[FileVersions]) -> dict[str, bytes]:
    """Return the new content without its added directives, for each of `files` that has any.

    A directive that moved, or that was limited to specific rules, is not added.
    """
    removed_directives: Counter[tuple[bytes, bytes]] = Counter()
    for _, before, after in files:
        removed_directives.update(map(_get_identity, _find_in_changed_lines(before, after)))
    contents_by_path = {}
    for path, before, after in files:
        content = bytearray(after)
        for match in _find_in_changed_lines(after, before):
            keyword, rules = _get_identity(match)
            identities = [(keyword, rules), (keyword, b"")]
            if identity := next(filter(removed_directives.__getitem__, identities), None):
                removed_directives[identity] -= 1
            else:  # the length is kept, since a linter may count long lines
                start, end = match.span("keyword" if match["keyword"] else "attribute")
                content[start:end] = (b"x" if match["keyword"] else b" ") * (end - start)
        if content != after:
            contents_by_path[path] = bytes(content)
    return contents_by_path


def _get_identity(match: re.Match[bytes]) -> tuple[bytes, bytes]:
    return (match["keyword"] or match["attribute"]).lower(), (match["rules"] or b"").strip(b":=[ ")


def _find_in_changed_lines(content: bytes, other_content: bytes) -> Iterator[re.Match[bytes]]:
    """Yield the directives in the lines of `content` that `other_content` lacks."""
    other_lines = Counter(map(bytes.strip, other_content.splitlines()))
    start = 0
    for line in content.splitlines(keepends=True):
        other_lines[line.strip()] -= 1
        if other_lines[line.strip()] < 0:
            yield from _DIRECTIVE.finditer(content, start, start + len(line))
        start += len(line)
