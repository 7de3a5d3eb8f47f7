import pytest

CASES = {
    "plain.py": (
        "import os\nLIMIT = 1\ndef run(): pass\nclass A:\n  def m(self): pass\ndef _internal(): pass",
        "LIMIT run A",
    ),
    "dunder_all.py": (
        "from x import y\ndef a(): pass\ndef b(): pass\n__all__ = ['a']\n__all__ += ['y']",
        "a y",
    ),
    "pkg/__init__.py": ("from .a import b as c, _d\n", "c"),
    "module.ts": (
        "export const a = 1, b = 2\nfunction internal() {}\nexport { internal as exported }\n"
        "export interface I { x: 1 }\n"
        "export default class K {}\nexport * from './o'\nexport * as ns from './p'\nexport declare "
        "function d(): void",
        "a b exported I default * from './o' ns d",
    ),
    "common.js": ("function f() {}\nmodule.exports = { f, g() {}, 'h': 1 }\nexports.i = () => 1", "f g h i"),
    "a.go": (
        "package a\ntype T struct{}\nfunc (t T) Run() {}\nfunc internal() {}\nconst Max = 1",
        "T T.Run Max",
    ),
    "a.rs": (
        "pub struct S;\nimpl S { pub fn new() {} fn internal() {} }\nmod m { pub fn hidden() {} }\npub use "
        "x::{y, z as w};",
        "S S.new y w",
    ),
    "A.java": (
        "public class A {\n@Deprecated public void run() {}\nvoid internal() {}\npublic interface I { int "
        "f(); }\n}\n"
        "class B { public void hidden() {} }",
        "A A.run A.I A.I.f",
    ),
}


@pytest.mark.parametrize("path", CASES)
def test_exports_follow_language_visibility_rules(harness, graph, path):
    source, expected = CASES[path]
    harness.write_files({path: source})
    assert " ".join(export.name for export in graph.list_exports(path).exports) == expected


def test_an_export_has_its_kind_and_line(harness, graph):
    harness.commit_files({"a.py": "\n@cache\ndef run(): pass\nclass Job: pass\n"})
    assert str(graph.list_exports("a.py", limit=1)) == "3: function run\n… and 1 more"
