"""The code graph: the imports between a repository's files, and the tests that reach each file."""

from loomwork.memory.code_graph.graph import CodeGraph
from loomwork.memory.code_graph.models import RelevantFiles

__all__ = ["CodeGraph", "RelevantFiles"]
