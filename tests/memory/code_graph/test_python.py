import ast

from hypothesis import given
from hypothesis import strategies as st

from loomwork.memory.code_graph.languages import python


def test_all_import_forms_are_resolved_in_src_layout(resolve_imports, graph):
    source = """
        import os, shop.a as a
        from . import b, not_a_module
        from ..c import (
            one,  # import shop.never
            two,
        )
        from shop.deep import \\
            d
        if True: import shop.e; import shop.f
        def later():
            from.g import x
            from yaml.nodes import Node
    """
    expected = [
        f"src/shop/{name}.py" for name in ("a", "deep/b", "c", "deep/d", "e", "f", "deep/g", "deep/__init__")
    ]
    assert resolve_imports(
        {"src/shop/deep/main.py": source}, *expected, "src/shop/__init__.py", "src/shop/never.py"
    ) == set(expected)
    assert graph.list_imports("src/shop/deep/main.py").external_modules == ("os", "yaml.nodes")


def test_sibling_module_in_package_does_not_shadow_library(resolve_imports):
    files = {"app/cache.py": "import redis, types\n"}
    assert resolve_imports(files, "app/__init__.py", "app/redis.py", "app/types.py") == set()


def test_script_imports_sibling_module_and_namespace_package(resolve_imports):
    files = {"tools/run.py": "import helper\nfrom acme.billing import rates\n"}
    expected = {"tools/helper.py", "src/acme/billing/rates.py"}
    assert resolve_imports(files, *expected, "unrelated/helper.py") == expected


def test_monorepo_project_prefers_its_own_package(resolve_imports):
    files = {"b/tests/test_it.py": "import app.views, shared\n"}
    expected = {"b/app/views.py", "libs/core/src/shared.py"}
    assert (
        resolve_imports(files, *expected, "a/app/views.py", "a/setup.py", "libs/core/pyproject.toml")
        == expected
    )


def test_package_dir_maps_package_to_differently_named_directory(resolve_imports):
    files = {
        "check.py": "from shop import cart\n",
        "pyproject.toml": '[tool.setuptools]\npackage-dir = {shop = "lib"}\n',
    }
    assert resolve_imports(files, "lib/cart.py") == {"lib/cart.py"}


def test_imports_after_syntax_error_are_found(resolve_imports):
    files = {"a.py": "def broken(:\n    x = 'open\nimport b\n", "pyproject.toml": "[broken"}
    assert resolve_imports(files, "b.py") == {"b.py"}


_TEXT = st.lists(st.sampled_from(["import no", "\n", "'", '"', '"""', "'''", "#", "\\", "; "])).map("".join)
_NAME = st.sampled_from(["a", "b.c", "imports", "from_", "é"])
_STATEMENT = st.one_of(
    _TEXT.map(lambda text: f"x = {text!r}"),
    _TEXT.map(lambda text: '"""' + text.replace("\\", "\\\\").replace('"', '\\"') + '"""'),
    _TEXT.map(lambda text: "pass # " + text.replace("\n", "")),
    st.builds("import {} as z, {}".format, _NAME, _NAME),
    st.builds("from {}{} import (p,\n q as r)".format, st.sampled_from(["", ".", "..."]), _NAME),
    st.builds("def f():\n\tyield from g\n\timport {}".format, _NAME),
)


@given(st.lists(_STATEMENT))
def test_scanning_agrees_with_pythons_parser(statements):
    source, expected = "\n".join(statements), set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = "" if isinstance(node, ast.Import) else f"{'.' * node.level}{node.module}:"
            expected |= {prefix + alias.name for alias in node.names}
    assert set(python.scan_source(source).imports) == expected
