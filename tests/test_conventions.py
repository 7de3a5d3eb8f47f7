import ast
from collections import Counter

from tests.support.paths import PROJECT_ROOT

SOURCE_DIRECTORIES = ("orchestrator", "graders", "memory", "compress", "workers")


def test_class_names_are_unique():
    files = [file for name in SOURCE_DIRECTORIES for file in (PROJECT_ROOT / name).rglob("*.py")]
    nodes = (node for file in files for node in ast.walk(ast.parse(file.read_bytes())))
    counts = Counter(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef))
    assert counts and [name for name, count in counts.items() if count > 1] == []
