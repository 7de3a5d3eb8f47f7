"""Module paths in strings resolve. No type checker sees them, so a move or a rename can break one."""

import ast
import pkgutil
import re

from tests.compatibility.declared_names import find_source_files
from tests.support.paths import PROJECT_ROOT

MODULE_PATH = re.compile(r"\bloomwork\.(?:orchestrator|graders|memory|workers|compress)\b(?:[.:]\w+)*")


def collect_strings(path):
    nodes = ast.walk(ast.parse(path.read_bytes()))
    return [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def is_resolvable(dotted_path):
    if dotted_path.replace(":", ".") in find_source_files():
        return True
    try:
        pkgutil.resolve_name(dotted_path)
    except ImportError, AttributeError:
        return False
    return True


def test_absolute_module_paths_resolve():
    python_files = [*find_source_files().values()]
    python_files += [path for name in ("tests", "benchmarks") for path in (PROJECT_ROOT / name).rglob("*.py")]
    texts = [text for path in python_files for text in collect_strings(path)]
    for pattern in ("pyproject.toml", "Makefile", ".ci/*", "*.md", "docs/*.md"):
        texts += [path.read_text() for path in PROJECT_ROOT.glob(pattern) if path.name != "CHANGELOG.md"]
    dotted_paths = {match for text in texts for match in MODULE_PATH.findall(text)}
    for text in texts:
        imports = re.findall(rf"from ({MODULE_PATH.pattern}) import (\w+)", text)
        dotted_paths |= {f"{module}.{name}" for module, name in imports}
    assert dotted_paths
    assert [path for path in dotted_paths if not is_resolvable(path)] == []


def test_package_relative_module_paths_resolve():
    dotted_paths = []
    for module_name, path in find_source_files().items():
        package = module_name if path.stem == "__init__" else module_name.rpartition(".")[0]
        source = path.read_text()
        for suffix, is_computed in re.findall(r"\{__package__\}((?:\.\w+)+)(\.\{)?", source):
            # A computed path takes its end from a table of "module.Class" strings in the same file.
            entries = [text for text in collect_strings(path) if re.fullmatch(r"[a-z_]+\.[A-Z]\w+", text)]
            dotted_paths += [f"{package}{suffix}.{entry}" for entry in entries if is_computed]
            dotted_paths.append(package + suffix)
    assert dotted_paths
    assert [path for path in dotted_paths if not is_resolvable(path)] == []


def test_lazy_exports_resolve():
    packages = [
        pkgutil.resolve_name(name) for name, path in find_source_files().items() if path.stem == "__init__"
    ]
    exports = [
        f"{package.__name__}:{name}" for package in packages for name in getattr(package, "__all__", ())
    ]
    assert exports
    assert [path for path in exports if not is_resolvable(path)] == []
