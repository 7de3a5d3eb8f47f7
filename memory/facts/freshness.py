"""Comparison of a fact's evidence with the current files."""

import os
from functools import cache
from typing import NamedTuple

from loomwork.memory.facts.evidence.citations import FactEvidence, hash_content, hash_symbols
from loomwork.memory.facts.evidence.file_trees import EvidenceTree
from loomwork.memory.facts.models import Freshness
from loomwork.memory.facts.storage.repository import FactRow

_MAX_FILES_SEARCHED = 200


class FreshnessResult(NamedTuple):
    freshness: Freshness | None
    path: str | None = None
    symbol: str | None = None


class FreshnessChecker:
    """Caches file digests without invalidation, so use a new checker for each operation."""

    def __init__(self, tree: EvidenceTree | None) -> None:
        self._tree = tree
        if tree:
            self._list_changed_files = cache(tree.list_changed_files)
        self._get_digests = cache(self._read_digests)

    def check_fact(self, row: FactRow) -> Freshness | None:
        """Return the worst freshness of the evidence of `row`, or None if none of it can be checked."""
        results = {self.check_evidence(evidence, row).freshness for evidence in row.evidence}
        return next((freshness for freshness in reversed(Freshness) if freshness in results), None)

    def check_evidence(self, evidence: FactEvidence, row: FactRow) -> FreshnessResult:
        if not self._tree or not (path := evidence.path):
            return FreshnessResult(None)
        if not evidence.digest:  # the existence of a directory does not verify a fact
            return (
                FreshnessResult(None, path)
                if self._tree.has_directory(path)
                else FreshnessResult(Freshness.MISSING)
            )
        if result := self._check_file(path, evidence, is_cited_file=True):
            return result
        changed_files = self._list_changed_files(row.learned_commit or "HEAD")
        extension = os.path.splitext(path)[1]
        candidates = [
            candidate
            for candidate in changed_files
            if candidate != path and (changed_files[candidate] == path or candidate.endswith(extension))
        ]
        candidates.sort(
            key=lambda candidate: (
                changed_files[candidate] != path,
                os.path.basename(candidate) != os.path.basename(path),
            )
        )
        for candidate in candidates[:_MAX_FILES_SEARCHED]:
            if result := self._check_file(
                candidate, evidence, is_cited_file=changed_files[candidate] == path
            ):
                return result
        return FreshnessResult(Freshness.MISSING)

    def _check_file(
        self, path: str, evidence: FactEvidence, *, is_cited_file: bool
    ) -> FreshnessResult | None:
        """Return the result of finding `evidence` in `path`, or None if it is not there.

        Outside the cited file, both the symbol name and the digest must match.
        """
        digests_by_symbol = self._get_digests(path, bool(evidence.symbol))
        name = evidence.symbol or ""
        if digests_by_symbol.get(name) == evidence.digest:
            return FreshnessResult(Freshness.VERIFIED, path, evidence.symbol)
        if not is_cited_file:
            return None
        if name in digests_by_symbol:
            return FreshnessResult(Freshness.MODIFIED, path, evidence.symbol)
        renamed_symbols = [
            symbol
            for symbol in digests_by_symbol
            if digests_by_symbol[symbol] == evidence.digest and symbol not in evidence.identical_symbols
        ]
        return (
            FreshnessResult(Freshness.VERIFIED, path, renamed_symbols[0])
            if len(renamed_symbols) == 1
            else None
        )

    def _read_digests(self, path: str, by_symbol: bool) -> dict[str, str]:
        """Map each symbol in `path` to its digest or, unless `by_symbol`, map "" to the file's digest."""
        if not self._tree or (content := self._tree.read_file(path)) is None:
            return {}
        return hash_symbols(path, content) if by_symbol else {"": hash_content(content)}
