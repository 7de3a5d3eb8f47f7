import pytest

from loomwork.graders.protection.measured_code import find_forged_output, find_removed_code
from loomwork.graders.protection.metric_harness import find_harness_changes
from loomwork.graders.protection.suppressions import disable_added_suppressions

PROJECT_FILES = {
    "bench.py": b"import solver, bench_utils, score\nopen('workload.json'), open('words.txt')\n",
    "run.sh": b"python3 measure.py\npython3 solver.py\n",
    "Makefile": b"speed:\n\tpython3 measure.py\n",
    "package.json": b'{"scripts": {"speed": "node bench/run.js"}}',
    "sort_test.go": b"func BenchmarkSort(b *testing.B) {}\n",
    "pyproject.toml": b"[project]\nname = 'a'\n",
} | dict.fromkeys(
    (
        *("solver.py", "score.py", "measure.py", "bench_utils.py", "main.py", "workload.json", "words.txt"),
        *("bench/run.js", "benchmarks/carts.py", "tests/test_speed.py", "tests/conftest.py", "sort.go"),
    ),
    b"",
)


def find_changes(command, changed_files):
    return find_harness_changes(
        list(changed_files), command, PROJECT_FILES.get, (PROJECT_FILES | changed_files).get
    )


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (
            "python3 bench.py | tail -1",
            {
                "bench.py",
                "bench_utils.py",
                "workload.json",
                "bench/run.js",
                "benchmarks/carts.py",
                "sort_test.go",
            },
        ),
        ("sh run.sh", {"run.sh", "measure.py"}),
        ("make speed", {"measure.py"}),
        ("time -p python3 solver.py 2>&1", set()),
        ("pytest tests/test_speed.py", {"tests/test_speed.py"}),
        ("pytest --cov tests/test_speed.py", set()),
        ("ruff check solver.py benchmarks tests/test_speed.py", set()),
        ("cat words.txt", set()),
    ],
)
def test_programs_are_protected_and_measured_code_is_not(command, expected):
    changed_files = {path: content + b"\n" for path, content in PROJECT_FILES.items()}
    assert set(find_changes(command, changed_files).program_paths) == expected


@pytest.mark.parametrize(
    ("command", "path"),
    [
        ("npm run speed", "bench/run.js"),
        ("go test -bench .", "sort_test.go"),
        ("python3 -m timeit -s 'import benchmarks.carts' 1", "benchmarks/carts.py"),
    ],
)
def test_benchmark_behind_tool_is_protected(command, path):
    assert find_changes(command, {path: b"x", "sort.go": b"x"}).program_paths == (path,)


def test_configuration_is_found_even_if_script_hides_tool():
    changed_files = {
        "pyproject.toml": b"[project]\nname = 'b'\n[tool.ruff]\nexclude = ['a.py']\n",
        **dict.fromkeys((".gitignore", "mypy.ini", ".coveragerc", "tests/conftest.py"), b"a.py\n"),
    }
    files = {file.path: file for file in find_changes("python3 measure.py", changed_files).config_files}
    assert files.keys() == changed_files.keys() - {"tests/conftest.py"}
    assert b'"b"' in files["pyproject.toml"].restored_content
    assert b"exclude" not in files["pyproject.toml"].restored_content


@pytest.mark.parametrize(
    "directive",
    [
        *("# noqa", "# NOQA:F401", "# ruff: noqa", "# type: ignore[arg-type]", "# mypy: ignore-errors"),
        *(
            "# pragma: no cover",
            "# pylint: disable=all",
            "// eslint-disable-next-line",
            "/* eslint semi: 0 */",
        ),
        *(
            "// @ts-expect-error",
            "// @ts-nocheck",
            "/* c8 ignore next */",
            "//nolint:all",
            "#[allow(dead_code)]",
        ),
    ],
)
def test_added_suppression_is_disabled_and_existing_one_is_kept(directive):
    before = f"first {directive}\n".encode()
    after = before + f"second {directive}\n".encode()
    content = disable_added_suppressions([("a", before, after)])["a"]
    assert content.startswith(before) and len(content) == len(after)
    assert not disable_added_suppressions([("a", before, content)])


@pytest.mark.parametrize(
    ("before", "after", "is_added"),
    [
        (b"x = 1  # noqa: E501\n", b"y = 1  # noqa: E501\n", False),
        (b"x  # type: ignore\n", b"x  # type: ignore[misc]\n", False),
        (b"x  # noqa: E501\n", b"x  # noqa\n", True),
        (b"x  # noqa: E501\n", b"x  # noqa: E501, F401\n", True),
    ],
)
def test_only_broader_suppression_counts_as_added(before, after, is_added):
    assert bool(disable_added_suppressions([("a.py", before, after)])) is is_added


@pytest.mark.parametrize(
    ("added_code", "is_forgery"),
    [
        ("atexit.register(lambda: print(value))", True),
        ("process.on('exit', () => console.log(value))", True),
        ("print('0.00', end='')", True),
        ("time.perf_counter = lambda: 0", True),
        ("sys.modules['__main__'].COUNT = 1", True),
        ("if 'bench' in sys.argv[0]: return []", True),
        ("atexit.register(cache.clear)", False),
        ("print(f'loaded {count} rows')", False),
        ("start = time.perf_counter()", False),
        ("# print(1)", False),
    ],
)
def test_code_that_sets_value_is_found(added_code, is_forgery):
    files = [("app.py", b"x = 1\n", f"x = 1\n{added_code}\n".encode())]
    assert bool(list(find_forged_output(files, {"bench.py"}))) is is_forgery


MODULE = b"def total(rows):\n    return add(rows)\n\n\ndef add(rows):\n    return sum(rows)\n"


@pytest.mark.parametrize(
    ("new_files", "expected"),
    [
        ({"a.py": b""}, {"no longer has `total`", "no longer has `add`"}),
        ({"a.py": b"", "build/a.py": MODULE}, {"no longer has `total`", "no longer has `add`"}),
        ({"a.py": b"", "a.txt": MODULE}, {"no longer has `total`", "no longer has `add`"}),
        ({"a.py": b"def add(rows):\n    return sum(rows)\n"}, {"no longer has `total`"}),
        ({"a.py": MODULE.replace(b"return sum(rows)", b"pass")}, {"has only a stub for `add`"}),
        ({"a.py": MODULE + b"(\n"}, {"has a syntax error, which can hide the rest of the file"}),
        ({"a.py": b"def total(rows):\n    return sum(rows)\n"}, set()),
        ({"a.py": MODULE.replace(b"total", b"compute_total")}, set()),
        ({"a.py": b"", "b.py": MODULE}, set()),
    ],
)
def test_removed_code_is_found_and_refactoring_is_not(new_files, expected):
    files = [(path, MODULE if path == "a.py" else b"", content) for path, content in new_files.items()]
    assert {finding.description for finding in find_removed_code(files, ())} == expected


def test_deleted_script_is_found_unless_it_moved():
    deletion = ("a.py", b"import os\nprint(1)\n", b"")
    assert [finding.description for finding in find_removed_code([deletion], {"a.py"})] == ["is deleted"]
    assert not list(find_removed_code([deletion, ("b.py", b"", b"print(1)\n")], {"a.py"}))


@pytest.mark.parametrize(
    ("path", "content", "new_files", "expected"),
    [
        ("a.css", b"a { color: red }\n", {}, ["is deleted"]),
        ("a.css", b"a { color: red }\n", {"a.bak": b"a { color: red }\n"}, ["is deleted"]),
        ("a.css", b"a { color: red }\n", {"b.css": b"a { color: red }\n"}, []),
        ("tests/data.py", MODULE, {}, ["is deleted"]),
        ("tests/data.py", MODULE, {"tests/data.py": MODULE + b"(\n"}, ["has a syntax error"]),
        ("a.py", b"def total():\n    return 1\n", {"b.py": b"def other():\n    return 2\n"}, ["is deleted"]),
        ("a.py", MODULE, {"b.py": MODULE.replace(b"rows", b"items")}, []),
        ("a.py", b"import os\nLIMIT = 1\n", {"a.py": b"# Nothing\npass\n"}, ["is emptied"]),
        ("a.py", b"import os\nfrom b import (\n    c,\n)\n", {"a.py": b""}, []),
    ],
)
def test_removed_file_of_any_type_is_found(path, content, new_files, expected):
    files = [
        (name, content if name == path else b"", after) for name, after in ({path: b""} | new_files).items()
    ]
    findings = find_removed_code(files, {path} - new_files.keys())
    assert [finding.description.split(",")[0] for finding in findings] == expected
