"""Result types of the code graph's operations. Paths are relative to the repository root."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from loomwork.workers.base.serialization import alias


def _format_lines(items: Iterable[object], total: int, empty_message: str) -> str:
    lines = list(map(str, items))
    truncation_notice = [f"… and {total - len(lines):,} more"] if total > len(lines) else []
    return "\n".join(lines + truncation_notice) or empty_message


@dataclass(frozen=True)
class FileList:
    files: tuple[str, ...]
    total: int

    def __str__(self) -> str:
        return _format_lines(self.files, self.total, "No files.")


@dataclass(frozen=True)
class ImportList:
    files: tuple[str, ...]
    # Import specifiers that resolve to no file in the repository.
    external_modules: tuple[str, ...] = field(metadata=alias("external"))
    total: int

    def __str__(self) -> str:
        external_lines = (f"{name} (external)" for name in self.external_modules)
        return _format_lines((*self.files, *external_lines), self.total, "No imports.")


@dataclass(frozen=True)
class ExportedSymbol:
    name: str
    kind: str
    line: int

    def __str__(self) -> str:
        return f"{self.line}: {self.kind} {self.name}"


@dataclass(frozen=True)
class ExportList:
    exports: tuple[ExportedSymbol, ...]
    total: int

    def __str__(self) -> str:
        return _format_lines(self.exports, self.total, "No exports.")


@dataclass(frozen=True)
class RelatedTest:
    path: str
    # The length of the import chain. 0 is the file itself, and None is a match by name only.
    distance: int | None

    def __str__(self) -> str:
        labels_by_distance = {None: "by name", 0: "inline tests", 1: "direct import"}
        return f"{self.path} ({labels_by_distance.get(self.distance, f'import distance {self.distance}')})"


@dataclass(frozen=True)
class RelatedTestList:
    tests: tuple[RelatedTest, ...]
    total: int

    def __str__(self) -> str:
        return _format_lines(self.tests, self.total, "No test reaches this file.")


@dataclass(frozen=True)
class FileDependencyCounts:
    path: str
    dependant_count: int = field(metadata=alias("dependants"))
    import_count: int = field(metadata=alias("imports"))

    def __str__(self) -> str:
        return f"{self.path} (dependants: {self.dependant_count}, imports: {self.import_count})"


@dataclass(frozen=True)
class FanoutReport:
    files: tuple[FileDependencyCounts, ...]
    total: int

    def __str__(self) -> str:
        return _format_lines(self.files, self.total, "No files.")


@dataclass(frozen=True)
class CodeGraphSummary:
    file_count: int = field(metadata=alias("files"))
    file_counts_by_language: dict[str, int] = field(metadata=alias("languages"))
    import_count: int = field(metadata=alias("imports"))
    test_count: int = field(metadata=alias("tests"))
    untested_file_count: int = field(metadata=alias("untested"))
    # Files that are too large or are not UTF-8.
    unreadable_file_count: int = field(metadata=alias("unreadable"))


@dataclass(frozen=True)
class RelevantFiles:
    """Paths sorted by descending relevance."""

    files: tuple[str, ...]
    tests: tuple[str, ...]
    changelog: str | None = None
    # For the files that the task names or shares a word with: the estimated probability of a change.
    change_probabilities: dict[str, float] = field(default_factory=dict)
