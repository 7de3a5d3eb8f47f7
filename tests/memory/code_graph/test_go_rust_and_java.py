def test_go_import_resolves_to_files_whose_names_are_used(resolve_imports, graph):
    files = {
        "cmd/main.go": """
            package main
            import (
            \t"fmt" // "example.com/m/unused"
            \tdb "example.com/m/store"
            \t_ "example.com/other/driver"
            )
            func main() { s := db.NewStore(); s.Save(limit, `db.Other`); fmt.Println() }
        """,
        "cmd/flags.go": "package main\nconst (\n\tfirst, limit = 1, 2\n)\n",
        "cmd/unused.go": "package main\nfunc Println() {}\n",
        "go.mod": "module example.com/m\nreplace example.com/other => ./third\n",
        "store/new.go": "package store\nfunc NewStore() *Store {}\n",
        "store/save.go": "package store\nfunc (s *Store) Save() {}\n",
        "store/other.go": "package store\nfunc Other() {}\n",
        "store/new_test.go": 'package store_test\nimport "example.com/m/store"\nfunc TestIt() { '
        "store.Other() }\n",
        "third/driver/driver.go": "package driver\n",
    }
    assert resolve_imports(files) == {
        "cmd/flags.go",
        "store/new.go",
        "store/save.go",
        "third/driver/driver.go",
    }
    assert graph.list_imports("cmd/main.go").external_modules == ("fmt",)
    assert graph.list_dependants("store/other.go").files == ("store/new_test.go",)


def test_rust_follows_mod_and_use(resolve_imports, graph):
    files = {
        "app/src/net/client.rs": """
            use crate::{config::{self, Settings as S}, net::wire::*};
            use my_core::shapes::Circle;
            use std::fmt;
            mod retry;
            /* /* nested */ use crate::unused; */
            fn go<'a>(c: &'a str) { let _ = ('{', r#"" crate::unused::f()"#); super::super::generated::run() }
            #[cfg(test)]
            mod tests { use super::*; #[test] fn works() {} }
        """,
        "app/Cargo.toml": '[package]\nname = "app"\n',
        "app/src/main.rs": 'mod config; mod net; mod unused;\n#[path = "gen/x.rs"]\nmod generated;\n',
        "app/src/net/mod.rs": "pub mod client; pub mod wire;",
        "core/Cargo.toml": '[package]\nname = "my-core"\n[lib]\npath = "root.rs"\n',
        "core/root.rs": "pub mod shapes;",
        "core/tests/areas.rs": "use my_core::shapes;\n#[test]\nfn area() {}",
    }
    expected = {f"app/src/{name}.rs" for name in ("config", "net/wire", "net/client/retry", "gen/x")} | {
        "core/shapes.rs"
    }
    assert resolve_imports(files, *expected, "app/src/unused.rs") == expected
    assert graph.list_imports("app/src/net/client.rs").external_modules == ("std",)
    assert [test.path for test in graph.tests("core/shapes.rs").tests] == [
        "core/tests/areas.rs",
        "app/src/net/client.rs",
    ]
    assert graph.tests("app/src/net/client.rs").tests[0].distance == 0


def test_java_finds_types_by_their_package(resolve_imports, graph):
    def build_type_files(package, *names):
        return {f"lib/src/main/java/{package}/{name}.java": f"package {package};" for name in names}

    source = """
        package shop;
        import java.util.List;
        import util.Outer.Inner;
        import static util.Maths.max;
        import model.*;
        class CartTest { @Test void adds() { new Cart(new Item(), net.Util.X, "Unused"); List x; } } // Unused
    """
    expected = (
        build_type_files("shop", "Cart")
        | build_type_files("util", "Outer", "Maths")
        | build_type_files("model", "Item")
        | build_type_files("net", "Util")
    )
    unused_files = build_type_files("shop", "Unused", "List") | build_type_files("model", "Cart", "Unused")
    assert resolve_imports({"app/src/test/java/shop/CartTest.java": source} | expected | unused_files) == set(
        expected
    )
    assert graph.list_imports("app/src/test/java/shop/CartTest.java").external_modules == ("java.util.List",)
