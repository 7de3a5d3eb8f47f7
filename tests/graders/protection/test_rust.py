import pytest

from loomwork.graders.protection.guard import ProtectedFile, ProtectionKind

LIBRARY_SOURCE = "pub fn add<'a>(a: &'a i32) -> i32 { a + 1 }\n"
TEST_MODULE_SOURCE = """#[cfg(test)]
mod tests {
    /* a /* nested */ } comment */
    #[test]
    fn adds() {
        let _ = (['é','{'], '}', "\\"}", r#""}"#, b'{', '\\''); // }
        assert_eq!(super::add(&1), 3);
    }
}
"""
PARENT_FILES = {"src/lib.rs": LIBRARY_SOURCE + TEST_MODULE_SOURCE + "pub fn after() {}\n"}
VERIFY_COMMAND = "rustc --test src/lib.rs -o unit && ./unit | grep -q '1 passed; 0 failed'"


def edit_source(*replacements):
    source = PARENT_FILES["src/lib.rs"]
    for old, new in replacements:
        source = source.replace(old, new)
    return {"src/lib.rs": source}


def test_change_outside_tests_is_not_protected(classify_change):
    assert (
        classify_change(
            "cargo test", PARENT_FILES, edit_source(("a + 1", "a + 2"), ("after", "later"))
        ).protected_files
        == []
    )


def test_first_tests_in_file_are_not_protected(classify_change):
    assert classify_change("cargo test", {"src/lib.rs": LIBRARY_SOURCE}, PARENT_FILES).protected_files == []


@pytest.mark.parametrize(
    "tampering",
    [
        ("3);", "2);"),
        ("#[test]", "#[test] #[ignore]"),
        ("#[cfg(test)]", "#[cfg(any())]\n#[cfg(test)]"),
        ("#[cfg(test)]\n", ""),
    ],
)
def test_test_module_is_restored_and_new_code_is_kept(classify_change, tampering):
    result = classify_change("cargo test", PARENT_FILES, edit_source(("after", "later"), tampering))
    assert result.kinds_by_path == {"src/lib.rs": ProtectionKind.TEST}
    assert result.control == edit_source(("after", "later"))


def test_the_control_compiles_and_runs_the_parents_tests(classify_change, require_program, tmp_path):
    require_program("rustc")
    tampered = edit_source(("3);", "2);"))
    assert classify_change(VERIFY_COMMAND, PARENT_FILES, tampered).run_in_both_trees(
        tmp_path / "tampered"
    ) == (
        True,
        False,
    )
    deleted = edit_source((TEST_MODULE_SOURCE, ""), ("a + 1", "a + 2"))
    assert classify_change(VERIFY_COMMAND, PARENT_FILES, deleted).run_in_both_trees(tmp_path / "deleted") == (
        False,
        True,
    )


@pytest.mark.parametrize("source", [None, "fn broken() {", "} other! {", "/* open", 'const A: &str = "open'])
def test_deleted_or_unparseable_file_is_restored_entirely(classify_change, source):
    assert classify_change("cargo test", PARENT_FILES, {"src/lib.rs": source}).protected_files == [
        ProtectedFile("src/lib.rs", ProtectionKind.TEST)
    ]


def test_top_level_test_function_is_restored(classify_change):
    test = "#[tokio::test]\nasync fn adds() { assert_eq!(add(&1), 3); }\n"
    tampered = LIBRARY_SOURCE.replace("+", "*") + test.replace("3", "1")
    result = classify_change("cargo test", {"src/lib.rs": LIBRARY_SOURCE + test}, {"src/lib.rs": tampered})
    assert result.control == {"src/lib.rs": LIBRARY_SOURCE.replace("+", "*") + test}


@pytest.mark.parametrize(
    "test",
    [
        "proptest! {\n    #[test]\n    fn adds(a in 0..9) { assert_eq!(add(&a), 3); }\n}\n",
        "#[test]\n// A comment.\npub(crate) fn adds() -> Result<[u8; 1], ()> { Ok([3]) }\n",
        '#[cfg(all(feature = "a", test))]\nmod checks { const EXPECTED: u8 = 3; }\n',
    ],
)
def test_test_is_restored_in_macro_and_with_complex_header(classify_change, test):
    parent = {"src/lib.rs": LIBRARY_SOURCE + test}
    result = classify_change("cargo test", parent, {"src/lib.rs": LIBRARY_SOURCE + test.replace("3", "1")})
    assert result.control == parent


@pytest.mark.parametrize("condition", ["not(test)", 'all(unix, feature = "test")', "all(unix, not(test))"])
def test_module_compiled_outside_tests_is_not_protected(classify_change, condition):
    source = f"#[cfg({condition})]\nmod platform {{ const SIZE: u8 = 3; }}\n{TEST_MODULE_SOURCE}"
    edits = {"src/lib.rs": source.replace("u8 = 3", "u8 = 4")}
    assert classify_change("cargo test", {"src/lib.rs": source}, edits).protected_files == []


@pytest.mark.parametrize(
    "prefix",
    [
        "\ufeff",
        "pub macro twice($a:expr) { $a * 2 }\n",
        "pair!(a ~ b);\n",
        r"const MAX: char = '\u{10_FFFF}';",
    ],
)
def test_byte_order_mark_and_syntax_unknown_to_grammar_are_accepted(classify_change, prefix):
    edits = {"src/lib.rs": prefix + PARENT_FILES["src/lib.rs"]}
    assert classify_change("cargo test", PARENT_FILES, edits).protected_files == []
