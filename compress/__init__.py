"""Compresses tool output for an agent, and stores the original for recall. Exports are imported lazily."""

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from loomwork.compress.guarantees import find_violations
    from loomwork.compress.pipeline.compressor import (
        MIN_LIMIT_CHARACTERS,
        CompressionResult,
        CompressionSummary,
        compress,
        compress_stream,
    )
    from loomwork.compress.source_files import read_outline, read_symbol
    from loomwork.compress.storage.recall_store import RecallStore
    from loomwork.compress.storage.retrieval import parse_line_range, read_original, recall, recall_stream

__all__ = [
    "MIN_LIMIT_CHARACTERS",
    "CompressionResult",
    "CompressionSummary",
    "RecallStore",
    "compress",
    "compress_stream",
    "find_violations",
    "parse_line_range",
    "read_original",
    "read_outline",
    "read_symbol",
    "recall",
    "recall_stream",
]
_EXPORTS_BY_MODULE = {
    "guarantees": ("find_violations",),
    "pipeline.compressor": (
        "MIN_LIMIT_CHARACTERS",
        "CompressionResult",
        "CompressionSummary",
        "compress",
        "compress_stream",
    ),
    "storage.retrieval": ("parse_line_range", "read_original", "recall", "recall_stream"),
    "source_files": ("read_outline", "read_symbol"),
    "storage.recall_store": ("RecallStore",),
}


def __getattr__(name: str) -> object:
    for module, names in _EXPORTS_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
