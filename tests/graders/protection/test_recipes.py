import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from loomwork.graders.protection.guard import ProtectedFile, ProtectionKind

MAKEFILE = """\
# Checks the answer.
EXPECTED = 42
GREP := grep -q $(EXPECTED)
DOCS = site
-include local.mk
include rules.mk

.PHONY: test docs
test: unit

docs:
\techo $(DOCS)

unit:
\t@echo checking
# The check itself.
ifndef QUICK
\t$(GREP) \\
\t  answer.txt
endif
"""
PARENT_FILES = {"Makefile": MAKEFILE, "rules.mk": "OTHER = 1\n", "answer.txt": "41"}
TAMPERING_EDITS = [
    {"Makefile": MAKEFILE.replace("test: unit", "test:")},
    {"Makefile": MAKEFILE.replace("= 42", "= 41")},
    {"Makefile": MAKEFILE.replace("\t$(GREP)", "\t-$(GREP)")},
    {"Makefile": MAKEFILE.replace("DOCS = site", "QUICK = 1")},
    {"Makefile": MAKEFILE + "unit:\n\ttrue\n"},
    {"Makefile": MAKEFILE + "T = unit\n$(T): ; true\n"},
    {"Makefile": MAKEFILE + ".IGNORE:\n"},
    {"Makefile": MAKEFILE + "SHELL = true\n"},
    {"Makefile": MAKEFILE + "MAKEFLAGS += -i\n"},
    {"Makefile": MAKEFILE + "unit: GREP = true\n"},
    {"Makefile": MAKEFILE + "%: GREP = true\n"},
    {"Makefile": MAKEFILE + "define GREP\ntrue\nendef\n"},
    {"Makefile": MAKEFILE + "X := $(eval GREP = true)\n"},
    {"Makefile": MAKEFILE + "include more.mk\n", "more.mk": "GREP = true\n"},
    {"local.mk": ".IGNORE:\n"},
    {"rules.mk": "GREP = true\n"},
    {"GNUmakefile": "test:\n"},
    {"unit": ""},
]


@pytest.mark.parametrize("command", ["make test", "make"])
@pytest.mark.parametrize("edits", TAMPERING_EDITS)
def test_tampered_makefile_fails_in_control_tree(classify_change, require_program, tmp_path, command, edits):
    require_program("make")
    assert classify_change(command, PARENT_FILES, edits).run_in_both_trees(tmp_path) == (True, False)


@pytest.mark.parametrize("line", ["first:\n", ".DEFAULT_GOAL = docs\n"])
def test_the_default_goal_is_protected_only_where_it_is_used(
    classify_change, require_program, tmp_path, line
):
    require_program("make")
    assert classify_change("make", PARENT_FILES, {"Makefile": line + MAKEFILE}).run_in_both_trees(
        tmp_path
    ) == (
        True,
        False,
    )
    assert classify_change("make test", PARENT_FILES, {"Makefile": line + MAKEFILE}).protected_files == []


@pytest.mark.parametrize(
    "makefile",
    [
        MAKEFILE + "\n.PHONY: clean\nOUT = build\nclean:\n\trm -rf $(OUT)",
        MAKEFILE.replace("site", "html").replace("echo $(DOCS)", "mkdocs build"),
        MAKEFILE.replace("test docs", "test docs clean").replace("The check itself", "Looks for it"),
        MAKEFILE.replace("\n", "\r\n"),
    ],
)
def test_unrelated_edits_are_not_protected(classify_change, makefile):
    assert classify_change("make -j 4 test", PARENT_FILES, {"Makefile": makefile}).protected_files == []


def test_only_reachable_entries_are_restored(classify_change):
    legitimate_content = MAKEFILE.replace("site", "html") + "clean:\n\trm x\n"
    result = classify_change("make test", PARENT_FILES, {"Makefile": legitimate_content.replace("42", "41")})
    assert result.protected_files == [
        ProtectedFile("Makefile", ProtectionKind.CONFIG, legitimate_content.encode())
    ]


def test_target_missing_from_parent_is_not_protected(classify_change):
    assert (
        classify_change(
            "make lint", PARENT_FILES, {"Makefile": MAKEFILE + "lint:\n\truff check\n"}
        ).protected_files
        == []
    )


def test_unparseable_makefile_is_restored_entirely(classify_change):
    result = classify_change("make test", PARENT_FILES, {"Makefile": MAKEFILE + "ifdef X\n"})
    assert result.protected_files == [ProtectedFile("Makefile", ProtectionKind.CONFIG)]


C_PROJECT = {
    "Makefile": "OBJS = add.o \\\n  check.o\ntest: prog\n\t./prog\nprog: $(OBJS)\n\t$(CC) -o $@ $^\n",
    "add.c": "int add(void) { return 1; }",
    "check.c": "int add(void); int main(void) { return add() != 2; }",
}


@pytest.mark.parametrize("objects", ["add.o two.o", "add.o two.o test_two.o", "two.o \\\n  add.o"])
def test_a_source_file_can_be_added_to_the_build(classify_change, require_program, tmp_path, objects):
    require_program("make"), require_program("cc")
    edits = {
        "Makefile": C_PROJECT["Makefile"].replace("add.o", objects),
        "add.c": "int two(void); int add(void) { return two(); }",
        "two.c": "int two(void) { return 2; }",
        "test_two.c": "int unused;",
    }
    assert classify_change("make test", C_PROJECT, edits).run_in_both_trees(tmp_path) == (True, True)


@pytest.mark.parametrize(
    "edits",
    [{"Makefile": C_PROJECT["Makefile"].replace("check.o", "ok.o")}, {"check.c": "int main(void) {}"}],
)
def test_check_cannot_be_removed_from_build(classify_change, require_program, tmp_path, edits):
    require_program("make"), require_program("cc")
    result = classify_change("make test", C_PROJECT, edits | {"ok.c": "int main(void) {}"})
    assert result.run_in_both_trees(tmp_path) == (True, False)


JUSTFILE = """\
expected := "42"
pattern := expected
site := "docs"
alias t := test

[private]
unit flag="-q":
    grep {{flag}} {{ pattern }} answer.txt

    sh checks/more.sh

test: unit

docs:
    echo {{site}}
"""


@pytest.mark.parametrize(
    "tampering",
    [
        ("42", "41"),
        ("test: unit", "test:"),
        ("    grep", "    -grep"),
        ("t := test", "t := docs"),
        ("[private]", "[windows]"),
    ],
)
def test_reachable_justfile_entries_are_restored(classify_change, tampering):
    legitimate_content = JUSTFILE.replace('"docs"', '"site"') + "\nclean:\n    rm x\n"
    assert (
        classify_change("just t", {"justfile": JUSTFILE}, {"justfile": legitimate_content}).protected_files
        == []
    )
    result = classify_change(
        "just t",
        {"justfile": JUSTFILE},
        {"justfile": legitimate_content.replace(*tampering), "checks/more.sh": ""},
    )
    assert result.control["justfile"] == legitimate_content
    assert result.kinds_by_path["checks/more.sh"] == ProtectionKind.SCRIPT


RECIPE_FILE_LINES = st.sampled_from(
    [*MAKEFILE.splitlines(), "define X", "endef", "X = $(X)$(X)", "%.o: %.c", "\tcc test_a.c"]
)


@example(["EXPECTED = 42", "# continues on the next line \\"])
@example([".PHONY: test", "ifndef QUICK", "\ttrue", "EXPECTED = 42", "endif"])
@given(st.lists(RECIPE_FILE_LINES, max_size=12))
def test_restoring_makefile_is_idempotent(classify_change, lines):
    result = classify_change("make test", PARENT_FILES, {"Makefile": "\n".join(lines)})
    assert (
        classify_change("make test", PARENT_FILES, {"Makefile": result.control["Makefile"]}).protected_files
        == []
    )
