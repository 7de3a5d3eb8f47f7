"""Sums the savings log by agent and by output format."""

import time
from collections import Counter
from dataclasses import dataclass, field

from loomwork.compress.storage.savings_log import (
    BASELINE_TOKENS_KEY,
    CALL_ID_KEY,
    COMPRESSED_TOKENS_KEY,
    FORMAT_NAME_KEY,
    RECALL_HANDLE_KEY,
    RECALLED_TOKENS_KEY,
    read_records_since,
)
from loomwork.workers.base.serialization import alias

_DAY_SECONDS = 86_400

type _SavingsGroup = tuple[str, str]  # the kind ("total", "agent" or "format") and the name
_TOTAL_GROUP = ("total", "All")


@dataclass(frozen=True)
class TokenSavings:
    name: str
    output_count: int = field(metadata=alias("outputs"))
    baseline_tokens: int = field(metadata=alias("unaided_tokens"))
    compressed_tokens: int = field(metadata=alias("shown_tokens"))
    recalled_tokens: int
    saved_tokens: int  # negative if the agent's own truncation would have removed more

    def __str__(self) -> str:
        return (
            f"{self.name}: {self.saved_tokens:,} tokens saved on {self.output_count:,} outputs "
            f"({self.baseline_tokens:,} baseline, {self.compressed_tokens:,} compressed, "
            f"{self.recalled_tokens:,} recalled)"
        )


@dataclass(frozen=True)
class SavingsReport:
    total: TokenSavings
    by_agent: tuple[TokenSavings, ...]
    by_format: tuple[TokenSavings, ...] = field(metadata=alias("by_shape"))

    def __str__(self) -> str:
        return "\n".join(
            [str(self.total), *(f"  {savings}" for savings in (*self.by_agent, *self.by_format))]
        )


def compute_savings(days: float) -> SavingsReport:
    counts_by_group: dict[_SavingsGroup, Counter[str]] = {_TOTAL_GROUP: Counter()}
    groups_by_handle: dict[str, tuple[_SavingsGroup, ...]] = {}
    seen_calls: set[tuple[str, str]] = set()
    for record in read_records_since(time.time() - days * _DAY_SECONDS):
        recall_handle = record[RECALL_HANDLE_KEY]
        if RECALLED_TOKENS_KEY in record:
            counts = Counter(recalled_tokens=record[RECALLED_TOKENS_KEY])
        elif (call_id := record[CALL_ID_KEY], recall_handle) in seen_calls:
            continue
        else:
            if call_id:
                seen_calls.add((call_id, recall_handle))
            counts = Counter(
                output_count=1,
                baseline_tokens=record[BASELINE_TOKENS_KEY],
                compressed_tokens=record[COMPRESSED_TOKENS_KEY],
            )
            groups_by_handle[recall_handle] = (
                _TOTAL_GROUP,
                ("agent", record["agent"]),
                ("format", record[FORMAT_NAME_KEY]),
            )
        # A recall counts against the groups of its compression, and is ignored if that precedes the period.
        for group in groups_by_handle.get(recall_handle, ()):
            counts_by_group.setdefault(group, Counter()).update(counts)

    def list_savings(kind: str) -> tuple[TokenSavings, ...]:
        entries = (
            _build_token_savings(name, counts)
            for (group_kind, name), counts in counts_by_group.items()
            if group_kind == kind
        )
        return tuple(sorted(entries, key=lambda savings: -savings.saved_tokens))

    return SavingsReport(list_savings("total")[0], list_savings("agent"), list_savings("format"))


def _build_token_savings(name: str, counts: Counter[str]) -> TokenSavings:
    return TokenSavings(
        name,
        output_count=counts["output_count"],
        baseline_tokens=counts["baseline_tokens"],
        compressed_tokens=counts["compressed_tokens"],
        recalled_tokens=counts["recalled_tokens"],
        saved_tokens=counts["baseline_tokens"] - counts["compressed_tokens"] - counts["recalled_tokens"],
    )
