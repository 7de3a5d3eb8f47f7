"""Measures compression and checks its guarantees on the user's agent transcripts."""

import json
import os
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from loomwork.compress.adapters.conversations import find_tool_results
from loomwork.compress.adapters.request_rewriter import split_tool_output
from loomwork.compress.adapters.tool_output import is_exempt_from_compression
from loomwork.compress.guarantees import count_tokens, find_violations
from loomwork.compress.pipeline.compressor import compress
from loomwork.compress.storage.recall_store import RecallStore
from loomwork.workers.agents.adapters.base import resolve_user_directory
from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.serialization import alias

_UNCOMPRESSED_FORMAT_NAME = "left whole"  # the released value in `--json`


@dataclass(frozen=True)
class OutputFormatProfile:
    format_name: str = field(metadata=alias("shape"))
    output_count: int = field(metadata=alias("outputs"))
    tokens_before: int
    tokens_after: int

    def __str__(self) -> str:
        saved_fraction = 1 - self.tokens_after / self.tokens_before if self.tokens_before else 0
        return (
            f"{self.format_name:14}{self.output_count:>8,} outputs"
            f"{self.tokens_before:>13,} tokens{saved_fraction:>7.1%} saved"
        )


@dataclass(frozen=True)
class CompressionProfile:
    transcript_count: int = field(metadata=alias("transcripts"))
    total: OutputFormatProfile
    formats: tuple[OutputFormatProfile, ...] = field(metadata=alias("shapes"))
    violations: tuple[str, ...]

    def __str__(self) -> str:
        findings = self.violations or ["No guarantee was violated."] * bool(self.total.output_count)
        heading = f"Shell, search, listing and fetch results in {self.transcript_count:,} transcripts:"
        return "\n".join(map(str, [heading, *self.formats, self.total, *findings]))


def profile_transcripts(paths: Sequence[Path]) -> CompressionProfile:
    """Transcripts contain what the model received, so savings are relative to the agent's truncation."""
    transcript_paths, counts_by_format, violations = (
        _find_transcripts(paths),
        dict[str, Counter[str]](),
        list[str](),
    )
    with tempfile.TemporaryDirectory(prefix="loomwork-") as store_directory:
        store = RecallStore(Path(store_directory))
        for transcript_path in transcript_paths:
            for result in find_tool_results(_read_transcript_items(transcript_path)):
                original = output = split_tool_output(result.text)[1].encode(errors="replace")
                format_name = _UNCOMPRESSED_FORMAT_NAME
                if not is_exempt_from_compression(result.command):
                    compression = compress(original, command=result.command, store=store)
                    format_name, output = (
                        compression.format_name if compression.handle else format_name,
                        compression.output,
                    )
                violations += (
                    f"{transcript_path}, {result.call_id}: {violation}"
                    for violation in find_violations(original, output, store=store)
                )
                tokens_before = count_tokens(original)
                tokens_after = tokens_before if output == original else count_tokens(output)
                counts_by_format.setdefault(format_name, Counter()).update(
                    output_count=1, tokens_before=tokens_before, tokens_after=tokens_after
                )
    format_profiles = sorted(
        (_build_format_profile(name, counts) for name, counts in counts_by_format.items()),
        key=lambda profile: -profile.tokens_before,
    )
    return CompressionProfile(
        len(transcript_paths),
        _build_format_profile("all", sum(counts_by_format.values(), Counter())),
        tuple(format_profiles),
        tuple(violations),
    )


def _build_format_profile(format_name: str, counts: Counter[str]) -> OutputFormatProfile:
    return OutputFormatProfile(
        format_name, counts["output_count"], counts["tokens_before"], counts["tokens_after"]
    )


def _find_transcripts(paths: Sequence[Path]) -> list[Path]:
    search_paths = paths or [
        resolve_user_directory(os.environ, "CLAUDE_CONFIG_DIR", ".claude") / "projects",
        resolve_user_directory(os.environ, "CODEX_HOME", ".codex") / "sessions",
    ]
    if transcript_paths := [
        file
        for path in search_paths
        for file in ([path] if path.is_file() else sorted(path.rglob("*.jsonl")))
    ]:
        return transcript_paths
    raise InvalidRequestError(
        f"There is no transcript in {' or '.join(map(str, search_paths))}.",
        next_step="Pass a Claude Code or Codex .jsonl transcript, or a directory of transcripts.",
    )


def _read_transcript_items(transcript_path: Path) -> Iterator[Any]:
    with transcript_path.open("rb") as lines:
        for line in lines:
            with suppress(ValueError):  # the agent may still be writing this line
                match json.loads(line):
                    case {"message": item} | {"payload": item} | item:
                        yield item
