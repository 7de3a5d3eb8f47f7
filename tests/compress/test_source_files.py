import pytest

from loomwork.compress import read_outline, read_symbol
from loomwork.compress.syntax import find_declarations
from loomwork.workers.base.errors import InvalidRequestError

# For each extension: a declaration template with NAME and BODY placeholders, and a statement for BODY.
TEMPLATES_BY_EXTENSION = {
    "py": ("def NAME(a):\nBODY", "    a = call(a)"),
    "js": ("export function NAME(a) {\nBODY}", "  a = call(a);"),
    "ts": ("export const NAME = (a: number): void => {\nBODY};", "  a = call(a);"),
    "tsx": ("function NAME(a: Props) {\nBODY}", "  a = <p>{a}</p>;"),
    "go": ("func NAME(a int) {\nBODY}", "\ta = call(a)"),
    "rs": ("pub fn NAME(a: u8) {\nBODY}", "    call(a);"),
    "java": ("class NAME {\n  static {\nBODY  }\n}", "    call(a);"),
    "c": ("static int\nNAME(int a)\n{\nBODY}", "    a = call(a);"),
    "cpp": ("template <class T>\nT NAME(T a) {\nBODY}", "    a = call(a);"),
    "cs": ("class NAME {\n  void Run() {\nBODY  }\n}", "    Call(a);"),
    "rb": ("def NAME(a)\nBODYend", "  a = call(a)"),
    "php": ("<?php function NAME($a) {\nBODY} ?>", "  $a = call($a);"),
    "kt": ("fun NAME(a: Int) {\nBODY}", "    call(a)"),
    "swift": ("func NAME(a: Int) {\nBODY}", "    call(a)"),
    "scala": ("def NAME(a: Int): Unit = {\nBODY}", "  call(a)"),
    "lua": ("local function NAME(a)\nBODYend", "  a = call(a)"),
    "sh": ("NAME() {\nBODY}", '  call "$1"'),
}
NAMES = ["first", "second", "third", "fourth", "fifth", "sixth"]


@pytest.mark.parametrize("extension", TEMPLATES_BY_EXTENSION)
def test_outlines_keep_every_top_level_declaration(tmp_path, compress_checked, extension):
    template, statement = TEMPLATES_BY_EXTENSION[extension]
    parts = [template.replace("NAME", name).replace("BODY", f"{statement}\n" * 50).rstrip() for name in NAMES]
    source = "\n\n".join(parts) + "\n"
    (path := tmp_path / f"a.{extension}").write_text(source)

    for outline in (
        str(read_outline(str(path))),
        compress_checked(source, command=f"cat {path}", outline_files=True),
    ):
        assert all(name in outline for name in NAMES)
        assert len(outline) < len(source) / 5
    [third] = read_symbol(str(path), "third").definitions
    assert third.text == parts[2] == "\n".join(source.split("\n")[third.first_line - 1 : third.last_line])


SOURCE = "import os\n" + "".join(f"def f{index}():\n" + "    call(os.name)\n" * 60 for index in range(9))


@pytest.mark.parametrize(
    "command",
    [
        None,
        "cat a.py",
        "cd src && sed -n '1,600p' a.py",
        "pytest; head -600 a.py",
        "nl -ba a.py | sed -n 1,600p",
        "git show HEAD:a.py",
        "bash -lc 'cat a.py'",
        "find . -name a.py | xargs cat",
        "cat < a.py",
    ],
)
def test_file_read_is_unchanged(compress_checked, command):
    assert compress_checked(SOURCE, command=command) == SOURCE


def test_source_without_a_path_is_outlined_unless_an_error_follows(compress_checked):
    assert "def f8():\n[60 lines cut" in compress_checked(SOURCE, outline_files=True)
    assert "cannot continue" in compress_checked(f"{SOURCE}fatal: cannot continue\n", outline_files=True)


def test_members_that_do_not_fit_are_counted_and_can_be_listed(tmp_path):
    (path := tmp_path / "a.py").write_text(
        "class A:\n" + "".join(f"  def m{index}(s): 0\n" for index in range(300))
    )
    outline = read_outline(str(path))
    assert (outline.entries, outline.omitted_count) == (("1-301 A",), 300)
    assert len(read_outline(str(path), symbol="A").entries) == 301


def test_read_symbol_handles_bom_and_crlf(tmp_path):
    text = "class A:\r\n  @cached\r\n  def run(s): 0\r\nclass B:\r\n  def run(s): 1\r\n"
    (path := tmp_path / "a.py").write_bytes(text.encode("utf-8-sig"))
    declarations = read_symbol(str(path), "run").definitions
    assert [(declaration.name, declaration.first_line) for declaration in declarations] == [
        ("A.run", 2),
        ("B.run", 5),
    ]
    assert len(read_symbol(str(path), "B::run").definitions) == 1


@pytest.mark.parametrize(
    ("name", "content", "expected_message"),
    [
        ("a.py", b"def parse(): 0", "Try parse"),
        ("a.txt", b"", "not in a language"),
        ("a.py", "def pars(): 0".encode("utf-16"), "not UTF-8"),
        ("a.py", None, "not a file"),
    ],
)
def test_invalid_read_reports_its_cause(tmp_path, name, content, expected_message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InvalidRequestError, match=expected_message):
        read_symbol(str(tmp_path / name), "pars")


HEADER = """#ifndef DOOR_H
#define DOOR_H
#define WIDTH /* in cm */ \\
    90
namespace house VISIBLE(default) {
BEGIN_VERSION
template <class T>
class DOOR_API Door : public Part {
 public:
  DOOR_CONSTEXPR Door() DOOR_NOEXCEPT : open_(false) {}
#if OLD
  void swing(int by) {
#else
  void swing(long by) {
#endif
    FOR_EACH(hinge) { turn("}"); }
  }
  DOOR_FIELDS
};
END_VERSION
}
DOOR_FUNC(int) door_count(void) __THROW __nonnull((1));
DOOR_API Handle *DOOR_CALL
door_handle(int side);
typedef void (DOOR_CALL *door_bell)(int times);
typedef struct lock_s { int pins; } lock_t;
BOOL IS_OPEN(DWORD door);
#endif
"""


def test_macro_uses_neither_hide_nor_create_declarations():
    declarations = find_declarations(HEADER.encode(), "cpp")
    assert [
        (declaration.qualified_name, declaration.start_line, declaration.end_line)
        for declaration in declarations
        if declaration.kind != "variable"
    ] == [
        ("DOOR_H", 2, 2),
        ("WIDTH", 3, 4),
        ("house", 5, 21),
        ("house.Door", 7, 19),
        ("house.Door.Door", 10, 10),
        ("house.Door.swing", 12, 17),
        ("door_count", 22, 22),
        ("door_handle", 23, 24),
        ("door_bell", 25, 25),
        ("lock_t", 26, 26),
        ("lock_s", 26, 26),
        ("IS_OPEN", 27, 27),
    ]


def test_syntax_error_does_not_hide_later_declarations():
    unparsable_source = 'find_one()\n{\n  for L in "$@"; do\n    [ "$OP" "$L" ] || continue\n  done\n}\n\n'
    declarations = find_declarations(
        (unparsable_source + "".join(f"{name}()\n{{\n  :\n}}\n\n" for name in NAMES)).encode(), "bash"
    )
    assert [(declaration.name, declaration.start_line) for declaration in declarations][-6:] == list(
        zip(NAMES, range(8, 38, 5), strict=True)
    )


def test_overloads_share_an_entry_when_only_names_fit(tmp_path):
    (path := tmp_path / "a.h").write_text("".join(f"void put(Type{index} value);\n" for index in range(99)))
    assert read_outline(str(path)).entries == ("1-99 put",)
