import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loomwork.memory.code_graph import CodeGraph
from loomwork.memory.code_graph.languages import load_language_module, python
from loomwork.memory.code_graph.relevance import finder
from loomwork.workers.base.errors import InvalidRequestError

SHOP_FILES = {
    "shop/__init__.py": "",
    "shop/money.py": "def round_half_even(): pass\n",
    "shop/cart.py": "from shop import money\nclass ShoppingCart: pass\n",
    "shop/cli.py": "from shop import cart\n",
    "shop/legacy.py": "from shop import money\n",
    "tests/test_cart.py": "from shop import cart\ndef test_adds(): pass\n",
    "tests/test_cli.py": "import subprocess\ndef test_runs(): pass\n",
    "tests/helpers.py": "from shop import money\n",
    "web/app.ts": "",
    "web/node_modules/left/index.js": "",
    "config/limits.yaml": "",
    ".gitignore": "ignored.py\n",
}


@pytest.fixture
def shop_commit(harness):
    return harness.commit_files(SHOP_FILES)


@pytest.fixture
def scanned_texts(monkeypatch):
    texts, scan_source = [], python.scan_source
    monkeypatch.setattr(python, "scan_source", lambda text: texts.append(text) or scan_source(text))
    return texts


def test_queries_report_dependants_tests_and_untested_files(shop_commit, graph):
    assert graph.list_dependants("shop/money.py").files == (
        "shop/cart.py",
        "shop/legacy.py",
        "tests/helpers.py",
    )
    assert graph.list_dependants("shop/money.py", is_transitive=True).files[3:] == (
        "shop/cli.py",
        "tests/test_cart.py",
    )
    assert str(graph.tests("shop/money.py")) == "tests/test_cart.py (import distance 2)"
    assert str(graph.tests("shop/cli.py")) == "tests/test_cli.py (by name)"
    assert graph.list_untested_files().files == ("shop/legacy.py", "web/app.ts")
    assert graph.list_untested_files(directory="shop/", is_direct_only=True).files == (
        "shop/money.py",
        "shop/legacy.py",
    )
    assert str(graph.rank_by_fanout(limit=1)) == "shop/money.py (dependants: 3, imports: 0)\n… and 1 more"
    summary = graph.get_summary()
    assert (summary.file_counts_by_language, summary.import_count, summary.test_count) == (
        {"python": 8, "typescript": 1},
        5,
        2,
    )
    assert graph.rebuild_graph() == summary


def test_path_argument_is_normalized(shop_commit, harness, graph):
    for raw_path in (
        "./shop/cart.py",
        "shop\\cart.py",
        str(harness.root / "shop/cart.py"),
        " shop/cart.py\n",
    ):
        assert graph.list_imports(raw_path).files == ("shop/money.py",)


def test_invalid_input_error_names_cause(shop_commit, harness, graph):
    (harness.directory / "outside.py").write_text("import secret\n")
    (harness.root / "link.py").symlink_to(harness.directory / "outside.py")
    (harness.root / "utf16.py").write_text("import os\n", encoding="utf-16")
    harness.write_files({"ignored.py": "", "oversized.py": "#" * 3_000_000})
    for path, message in {
        "cart.py": "Did you mean shop/cart.py",
        "../outside.py": "is not a file in",
        "link.py": "is not a file in",
        "ignored.py": "git ignores it",
        "config/limits.yaml": "is not a source file that the code graph supports",
        "utf16.py": "UTF-8",
        "oversized.py": "over 2 MiB",
    }.items():
        with pytest.raises(InvalidRequestError, match=message):
            graph.list_imports(path)
    assert graph.get_summary().unreadable_file_count == 2
    with pytest.raises(InvalidRequestError, match="not a directory"):
        graph.list_untested_files(directory="shp")
    with pytest.raises(InvalidRequestError, match="limit must be between 1 and 100,000, got 0"):
        graph.rank_by_fanout(limit=0)
    for commit in ("--output=x", "0" * 40):
        with pytest.raises(InvalidRequestError, match="no commit"):
            graph.find_relevant_files("cart", commit=commit)


@pytest.mark.parametrize("line_ending", ["\r\n", "\r"])
def test_byte_order_mark_line_endings_and_unusual_file_names_are_supported(harness, graph, line_ending):
    harness.write_files({"b.py": "", "c.py": ""})
    source = "import b # caf".encode("utf-8-sig") + b"\xe9" + f"{line_ending}import c".encode()
    (harness.root / 'unusual "näme"\n.py').write_bytes(source)
    assert graph.list_imports('unusual "näme"\n.py').files == ("b.py", "c.py")


@pytest.mark.parametrize("seed", range(3))
def test_incrementally_updated_graph_equals_new_graph(harness, graph, seed):
    generator = random.Random(seed)
    versions_by_path = {
        "a.py": ["import p.b", "from p import c", ""],
        "p/b.py": ["from . import c", "import a"],
        "p/c.py": ["", "import p"],
        "p/__init__.py": [""],
        "x.ts": ["import '@/y'"],
        "one/y.ts": [""],
        "tsconfig.json": ['{"compilerOptions": {"paths": {"@/*": ["one/*"]}}}', "{}"],
        "g/a.go": ["package g\nvar A = B"],
        "g/b.go": ["package g\nvar B = 1", "package g\nvar C = A"],
    }
    harness.commit_files({path: versions[0] for path, versions in versions_by_path.items()})
    commands = ["add -A", "commit -qam x", "stash -uq", "stash pop -q", "reset -q HEAD~", "reset -q --hard"]

    def list_edges(code_graph):
        return {
            row.path: code_graph.list_imports(row.path)
            for row in code_graph.rank_by_fanout(metric="imports").files
        }

    for step in range(20):
        path, sample = generator.choice(list(versions_by_path)), generator.random()
        if sample < 0.5:
            harness.write_files({path: generator.choice(versions_by_path[path])})
        elif sample < 0.65:
            (harness.root / path).unlink(missing_ok=True)
        else:
            harness.run_git(*generator.choice(commands).split(), check=False)
        assert list_edges(graph) == list_edges(CodeGraph(harness.directory / f"cache-{step}", harness.root))


def test_worktrees_share_the_cache_and_each_sees_its_own_files(shop_commit, harness, graph, scanned_texts):
    graph.get_summary()
    second_worktree = harness.directory / "other"
    harness.run_git("worktree", "add", "-q", str(second_worktree))
    (second_worktree / "new.py").write_text("import shop.cli\n")
    scanned_texts.clear()
    assert CodeGraph(harness.directory / "cache", second_worktree).list_dependants("shop/cli.py").files == (
        "new.py",
    )
    assert scanned_texts == ["import shop.cli\n"]
    assert graph.list_dependants("shop/cli.py").files == ()


def test_corrupt_cache_is_rebuilt_under_concurrent_reads(shop_commit, harness, graph):
    expected = graph.get_summary()
    (harness.directory / "cache" / "cache.db").write_bytes(b"corrupt" * 999)
    graphs = [graph, graph, *(CodeGraph(harness.directory / "cache", harness.root) for _ in range(6))]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(CodeGraph.get_summary, graphs)) == [expected] * 8


def test_a_sparse_partial_clone_downloads_nothing(shop_commit, harness):
    harness.run_git("config", "uploadpack.allowFilter", "true")
    clone = harness.directory / "clone"
    harness.run_git("clone", "-q", "--filter=blob:none", "--sparse", harness.root.as_uri(), str(clone))
    harness.run_git("sparse-checkout", "set", "shop", cwd=clone)
    objects = harness.run_git("count-objects", "-v", cwd=clone)
    graph = CodeGraph(harness.directory / "cache", clone)
    assert graph.find_relevant_files("ShoppingCart").files[0] == "shop/cart.py"
    assert graph.list_dependants("shop/cart.py").files == ("shop/cli.py",)
    assert harness.run_git("count-objects", "-v", cwd=clone) == objects
    harness.run_git("sparse-checkout", "disable", cwd=clone)
    assert graph.list_dependants("shop/cart.py").files == ("shop/cli.py", "tests/test_cart.py")


def test_relevant_files_match_words_identifiers_and_paths(shop_commit, graph):
    for task in ("Let carts hold coupons", "Fix `ShoppingCart`."):
        result = graph.find_relevant_files(task)
        assert (result.files[0], result.tests[0]) == ("shop/cart.py", "tests/test_cart.py")
    result = graph.find_relevant_files("Fix `ShoppingCart`, with the limit from limits.yaml.")
    assert result.files[:2] == ("config/limits.yaml", "shop/cart.py")
    assert graph.find_relevant_files("Rounding is off by half a cent").files == ("shop/money.py",)
    assert graph.find_relevant_files("Update the license").files == graph.find_relevant_files("").tests == ()


def test_switching_commits_scans_only_changed_files(shop_commit, harness, graph, scanned_texts):
    graph.find_relevant_files("")
    harness.run_git("rm", "-q", "tests/test_cart.py")
    new_commit = harness.commit_files({"shop/coupons.py": "def redeem(): pass\n"})
    harness.write_files({"shop/redeem.py": "# not committed\n"})
    scanned_texts.clear()
    for _ in range(2):
        assert graph.find_relevant_files("redeem", commit=new_commit).files == ("shop/coupons.py",)
        assert "tests/test_cart.py" not in graph.find_relevant_files("cart", commit=new_commit).tests
        assert graph.find_relevant_files("redeem", commit=shop_commit).files == ()
        assert graph.find_relevant_files("cart", commit=shop_commit).tests[0] == "tests/test_cart.py"
    assert scanned_texts == ["def redeem(): pass\n"]


def test_scan_timeout_falls_back_to_paths_and_next_run_resumes(harness, graph, monkeypatch):
    monkeypatch.setattr(finder, "_INDEXING_TIMEOUT_SECONDS", 0)
    harness.commit_files(
        {f"a/m{n}.py": f"x = {n}\n" for n in range(300)} | {"z/ledger.py": "def reconcile(): pass\n"}
    )
    assert graph.find_relevant_files("reconcile").files == ()
    assert graph.find_relevant_files("ledger").files == ("z/ledger.py",)
    assert CodeGraph(harness.directory / "cache", harness.root).find_relevant_files("reconcile").files == (
        "z/ledger.py",
    )


_TOKENS = "import from use mod package func class ( ) { } , ; . :: * ' \" ` / # a B as".split()  # noqa: SIM905


@given(st.lists(st.sampled_from([*_TOKENS, " ", "\n", "\\"])).map("".join))
def test_scanning_arbitrary_text_yields_no_empty_imports(text):
    for language in ("python", "javascript", "go", "rust", "java"):
        assert all(load_language_module(language).scan_source(text).imports)
