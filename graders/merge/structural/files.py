"""Merges the three versions of one file, and checks the result."""

import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from loomwork.graders.merge.hunks import WORD_PATTERN, is_binary
from loomwork.graders.merge.structural.data_values import count_values, require_merged_values
from loomwork.graders.merge.structural.formats import get_line_parser, get_merge_language
from loomwork.graders.merge.structural.lock_files import find_lock_format
from loomwork.graders.merge.structural.nodes import MergeDeclinedError, ParameterPosition
from loomwork.graders.merge.structural.scopes import SyntaxScope
from loomwork.graders.merge.structural.syntax_kinds import DATA_LANGUAGES
from loomwork.graders.merge.structural.syntax_parser import SyntaxParser
from loomwork.graders.merge.structural.tree_merge import TreeMerger
from loomwork.workers.git.client import Git


@dataclass(frozen=True)
class ProjectFacts:
    """What the merge of one file must know about the other files."""

    has_import_linter: Callable[[], bool] = lambda: False
    is_passed_by_position: Callable[[ParameterPosition], bool] = lambda _: False


def merge_file(path: str, base: bytes | None, target: bytes, incoming: bytes, facts: ProjectFacts) -> bytes:
    """Return the merged content, or raise `MergeDeclinedError`. `base` is None if both sides added `path`."""
    if any(map(is_binary, (base or b"", target, incoming))):
        raise MergeDeclinedError("it is a binary file")
    newlines = {
        b"\r\n" if b"\r\n" in content else b"\n" for content in (target, incoming) if b"\n" in content
    }
    if len(newlines) > 1:
        raise MergeDeclinedError("the two sides have different line endings")
    merger = TreeMerger(
        min(newlines, default=b"\n"), _merge_lines, facts.is_passed_by_position, facts.has_import_linter
    )
    try:
        merged = _merge_by_format(merger, path, base if base and base.strip() else None, target, incoming)
    except RecursionError:
        raise MergeDeclinedError("it is nested too deeply") from None
    _require_added_words(base or b"", target, incoming, merged)
    return merged


def _merge_by_format(
    merger: TreeMerger, path: str, base: bytes | None, target: bytes, incoming: bytes
) -> bytes:
    if parse_lines := get_line_parser(path):
        return merger.merge_children(
            parse_lines(base) if base else None, parse_lines(target), parse_lines(incoming)
        )
    if not (language := get_merge_language(path)):
        raise MergeDeclinedError("its format is not supported")
    merge_versions = _merge_data if language in DATA_LANGUAGES else _merge_syntax
    scope = SyntaxScope(language, is_lock_file=bool(find_lock_format(path, target)))
    return merge_versions(merger, scope, base, target, incoming)


def _require_added_words(*versions: bytes) -> None:
    """Check, independently of any parser, that the last of the four versions has what each side added."""
    base, target, incoming, merged = (Counter(WORD_PATTERN.findall(content)) for content in versions)
    expected = base + ((target - base) | (incoming - base)) - ((base - target) + (base - incoming))
    if missing_words := expected - merged:
        raise MergeDeclinedError(f"the merge would lose `{min(missing_words).decode(errors='replace')}`")


def _merge_data(
    merger: TreeMerger, scope: SyntaxScope, base: bytes | None, target: bytes, incoming: bytes
) -> bytes:
    base_values = count_values(base, scope.language) if base else Counter()
    target_values, incoming_values = (
        count_values(target, scope.language),
        count_values(incoming, scope.language),
    )
    merged = _merge_syntax(merger, scope, base, target, incoming)
    require_merged_values(base_values, target_values, incoming_values, count_values(merged, scope.language))
    return merged


def _merge_syntax(
    merger: TreeMerger, scope: SyntaxScope, base: bytes | None, target: bytes, incoming: bytes
) -> bytes:
    base_parser = SyntaxParser(base, scope.language) if base else None
    # A grammar may not know all of a language's syntax, so the errors that the base has are tolerated.
    max_error_count = base_parser.count_errors() if base_parser else 0
    side_parsers = [SyntaxParser(source, scope.language) for source in (target, incoming)]
    if any(parser.count_errors() > max_error_count for parser in side_parsers):
        raise MergeDeclinedError("one side has a syntax error")
    merged = merger.merge_children(
        base_parser.parse_file(scope) if base_parser else None,
        *(parser.parse_file(scope) for parser in side_parsers),
    )
    if SyntaxParser(merged, scope.language).count_errors() > max_error_count:
        raise MergeDeclinedError("the merge would have a syntax error")
    return merged


def _merge_lines(base: bytes, target: bytes, incoming: bytes) -> bytes | None:
    with tempfile.TemporaryDirectory() as directory:
        contents_by_name = {"target": target, "base": base, "incoming": incoming}
        for name, content in contents_by_name.items():
            Path(directory, name).write_bytes(content + b"\n")
        result = Git(Path(directory)).run(
            "merge-file", "--stdout", *contents_by_name, accepted_exit_codes=None
        )
    return None if result.returncode else result.stdout.removesuffix(b"\n")
