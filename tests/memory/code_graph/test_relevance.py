"""The signals that rank a briefing's files, and their incremental indexes."""

import random

import pytest

from loomwork.memory.code_graph import CodeGraph

MODULES = {f"app/{name}.py": f"{name}_value = 0\n" for name in "abcdefghijkl"}


@pytest.fixture
def graph(harness):
    harness.commit_files(MODULES)
    return CodeGraph(harness.directory / "cache", harness.root)


def commit_change(harness, subject, *paths):
    for path in paths:
        (harness.root / path).parent.mkdir(exist_ok=True)
        with (harness.root / path).open("a") as stream:
            stream.write("x = 1\n")
    harness.run_git("add", "--all")
    harness.run_git("commit", "-qm", subject)


def test_words_in_a_file_body_match_in_any_language(harness, graph):
    harness.commit_files({"lib/x.rb": "# Caps the backoff\nsleep retryLimit\n", "lib/y.rb": "limit\nretry\n"})
    assert graph.find_relevant_files("Raise the retry limit").files[:2] == ("lib/x.rb", "lib/y.rb")


def test_similar_past_commit_finds_its_file_after_a_rename(harness, graph):
    commit_change(harness, "Handle daylight saving", "app/g.py")
    commit_change(harness, "Speed up the export", "app/h.py")
    harness.run_git("mv", "app/g.py", "app/moved.py")
    harness.run_git("commit", "-qm", "Move")
    assert graph.find_relevant_files("Fix daylight saving again").files[0] == "app/moved.py"
    assert graph.find_relevant_files("Make the export faster").files[0] == "app/h.py"


def test_files_and_tests_that_change_together_are_listed_together(harness, graph):
    harness.commit_files({"app/invoice.py": "def total(): pass\n"})
    for subject in ("One", "Two", "Three"):
        commit_change(harness, subject, "app/invoice.py", "app/k.py", "tests/test_billing.py")
        commit_change(harness, subject, "app/c.py", "app/d.py", "tests/test_other.py")
    result = graph.find_relevant_files("Round the invoice total")
    assert (result.files[:2], result.tests[0]) == (("app/invoice.py", "app/k.py"), "tests/test_billing.py")


def test_goal_adds_its_files_and_words_after_those_of_the_task(harness, graph):
    harness.commit_files({"docs/api.md": "", "app/invoice.py": "", "app/refund.py": ""})
    result = graph.find_relevant_files("Fix refunds", goal="Rework invoices, as docs/api.md describes")
    assert result.files[:2] == ("app/refund.py", "app/invoice.py") and result.files[-1] == "docs/api.md"


def test_changelog_is_the_nearest_above_the_first_file(harness, graph):
    harness.commit_files({"docs/CHANGES.rst": "", "web/CHANGELOG.md": "", "web/router.ts": ""})
    assert graph.find_relevant_files("Fix the router").changelog == "web/CHANGELOG.md"
    assert graph.find_relevant_files("Fix app/a.py").changelog == "docs/CHANGES.rst"


def test_later_commits_do_not_affect_the_ranking_at_an_earlier_one(harness, graph):
    commit_change(harness, "Start", "app/b.py")
    earlier_commit = harness.run_git("rev-parse", "HEAD")
    expected = graph.find_relevant_files("daylight value")
    commit_change(harness, "Handle daylight saving", "app/g.py")
    assert graph.find_relevant_files("daylight value").files[0] == "app/g.py"
    assert graph.find_relevant_files("daylight value", commit=earlier_commit) == expected


@pytest.mark.parametrize("seed", range(2))
def test_incremental_index_ranks_like_a_new_one(harness, graph, seed):
    generator, words = random.Random(seed), ["cart", "tax", "user", "login", 'say "NEAR" *']
    for step in range(8):
        paths = generator.sample([*MODULES, "app/new file.py", "tests/test_a.py"], 2)
        harness.write_files({paths[0]: f"# {generator.choice(words)}\n"})
        commit_change(harness, " ".join(generator.sample(words, 2)), *paths)
        if step % 3 == 2:
            graph.find_relevant_files("")
            harness.run_git("reset", "-q", "--hard", "HEAD~")
        query, new_graph = generator.choice(words), CodeGraph(harness.directory / f"{step}", harness.root)
        assert graph.find_relevant_files(query) == new_graph.find_relevant_files(query)


def test_unusual_subjects_paths_and_git_configuration(harness, graph):
    for setting in ("log.showRoot true", "log.follow true", "diff.renames copies", "color.ui always"):
        harness.run_git("config", *setting.split())
    harness.run_git("commit", "--allow-empty", "--allow-empty-message", "-qm", "")
    commit_change(harness, "R100 %n\t> caf\udce9", "app/new\nline.py", "R 1.py", "app/caf\udce9.py", "_.py")
    commit_change(harness, "Handle daylight saving", "app/g.py")
    harness.run_git("notes", "add", "-m", "A note")
    assert graph.find_relevant_files("daylight").files[0] == "app/g.py"
    generator = random.Random(0)
    for _ in range(100):
        text = "".join(generator.choices("ab_'\"#*-.= \0\udce9éİß日²", k=20))
        assert len(graph.find_relevant_files(text).files) <= 8


def test_shallow_clone_and_damaged_cache(harness, graph):
    commit_change(harness, "Start", "app/b.py")
    commit_change(harness, "Handle daylight saving", "app/g.py")
    clone, cache_directory = harness.directory / "clone", harness.directory / "clone-cache"
    harness.run_git("clone", "-q", "--depth=2", harness.root.as_uri(), str(clone))
    expected = CodeGraph(cache_directory, clone).find_relevant_files("daylight value")
    assert expected.files[0] == "app/g.py"
    for path in cache_directory.rglob("cache.db"):
        path.write_bytes(path.read_bytes()[:4096].ljust(path.stat().st_size, b"\xff"))
    assert CodeGraph(cache_directory, clone).find_relevant_files("daylight value") == expected
