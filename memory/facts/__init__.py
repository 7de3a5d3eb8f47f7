"""The fact memory: facts with evidence, and session notes."""

from loomwork.memory.facts.operations.context import MemoryCaller
from loomwork.memory.facts.operations.curation import CurationOperations
from loomwork.memory.facts.operations.facts import FactOperations
from loomwork.memory.facts.operations.insights import InsightOperations
from loomwork.memory.facts.operations.sessions import SessionOperations
from loomwork.memory.facts.service import MemoryOperations, MemoryService, open_memory

__all__ = [
    "CurationOperations",
    "FactOperations",
    "InsightOperations",
    "MemoryCaller",
    "MemoryOperations",
    "MemoryService",
    "SessionOperations",
    "open_memory",
]
