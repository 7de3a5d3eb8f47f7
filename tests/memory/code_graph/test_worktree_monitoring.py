"""A long-lived code graph skips `git status` when it can, and gives the same answers as one that does not."""

import random
import shutil
import sys

import pytest

from loomwork.memory.code_graph import CodeGraph
from loomwork.workers.git.client import Git

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="inotify is specific to Linux")


@pytest.fixture(autouse=True)
def git_commands(harness, monkeypatch):
    """The git subcommands that the code graph runs, with the harness's global configuration."""
    monkeypatch.setenv("HOME", harness.environment["HOME"])
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    commands, run_git = [], Git.run

    def record_command(git, *arguments, **options):
        commands.append(arguments[0])
        return run_git(git, *arguments, **options)

    monkeypatch.setattr(Git, "run", record_command)
    return commands


def start_monitoring(graph):
    for _ in range(3):
        graph.get_summary()


def list_files(graph):
    return set(graph.search_files("", limit=500).files)


def test_edit_of_known_or_ignored_file_runs_no_git_command(harness, graph, git_commands):
    harness.commit_files({"a.py": "", "b.py": "", ".gitignore": "build/\n*.log\n"})
    harness.write_files({"build/a.py": "", "debug.log": ""})
    start_monitoring(graph)
    git_commands.clear()
    harness.write_files({"build/new/b.py": "", "debug.log": "text", "b.py.tmp": "import a\n"})
    (harness.root / "b.py.tmp").replace(harness.root / "b.py")
    assert graph.list_dependants("a.py").files == ("b.py",)
    assert git_commands == []


def test_ignore_rules_outside_worktree_take_effect(harness, graph):
    harness.commit_files({"a.py": ""})
    harness.write_files(dict.fromkeys(("b.py", "c.py", "d.py"), ""))
    start_monitoring(graph)
    harness.write_files({".git/info/exclude": "b.py\n"})
    assert list_files(graph) == {"a.py", "c.py", "d.py"}
    (excludes_path := harness.directory / "home/excludes").write_text("c.py\n")
    harness.run_git("config", "--global", "core.excludesFile", "~/excludes")
    assert list_files(graph) == {"a.py", "d.py"}
    excludes_path.write_text("d.py\n")
    assert list_files(graph) == {"a.py", "c.py"}
    harness.run_git("add", "--force", "d.py")
    assert list_files(graph) == {"a.py", "c.py", "d.py"}


def test_file_removed_from_index_in_ignored_directory_leaves_graph(harness, graph):
    harness.commit_files({"a.py": "", "build/b.py": "import a\n"})
    start_monitoring(graph)
    harness.write_files({".git/info/exclude": "build/\n"})
    assert list_files(graph) == {"a.py", "build/b.py"}
    harness.run_git("rm", "-r", "--cached", "build")
    assert list_files(graph) == {"a.py"}


def test_head_commit_follows_commits_and_symbolic_refs(harness, graph):
    assert [graph.get_head_commit(), graph.get_head_commit()] == [None, None]
    harness.commit_files({"a.py": ""})
    harness.run_git("symbolic-ref", "refs/heads/alias", "refs/heads/main")
    for branch in ("main", "main", "alias", "alias"):
        harness.run_git("symbolic-ref", "HEAD", f"refs/heads/{branch}")
        harness.run_git("commit", "--allow-empty", "-qm", "Change")
        assert graph.get_head_commit() == harness.run_git("rev-parse", "HEAD")


def test_random_changes_give_same_graph_as_git_status(harness, graph):
    generator, directories = random.Random(0), ("one", "two", "one/inner")
    paths = [f"{directory}/m{number}.py" for directory in (".", *directories) for number in range(2)]

    def write_module():
        module = generator.choice(paths).removeprefix("./").removesuffix(".py").replace("/", ".")
        harness.write_files({generator.choice(paths): f"import {module}\n"})

    def move_directory():
        source, target = (harness.root / name for name in generator.sample(directories[:2], 2))
        shutil.rmtree(target, ignore_errors=True)
        if source.exists():
            source.rename(target)

    changes = [
        *[write_module] * 6,
        move_directory,
        lambda: (harness.root / generator.choice(paths)).unlink(missing_ok=True),
        lambda: harness.write_files({".gitignore": generator.choice(("", "one/", "inner/", "m1.py", "*"))}),
        lambda: harness.run_git("add", "--force", generator.choice(paths), check=False),
        lambda: harness.run_git("commit", "-qam", "Change", check=False),
        lambda: harness.run_git("rm", "-q", "--cached", generator.choice(paths), check=False),
    ]
    harness.commit_files(dict.fromkeys(paths, ""))
    expected_graph = CodeGraph(harness.directory / "cache", harness.root, is_monitored=False)
    start_monitoring(graph)
    for step in range(80):
        generator.choice(changes)()
        assert graph.rank_by_fanout() == expected_graph.rank_by_fanout(), step
        assert list_files(graph) == list_files(expected_graph), step
