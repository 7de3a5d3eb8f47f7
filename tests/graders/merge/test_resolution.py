"""The structural merge of two commits in a real repository."""

import pytest

from loomwork.graders.merge.structural.resolution import MAX_FILE_BYTES, MAX_FILE_COUNT

SIGNATURE = "def fetch(\n    url,\n{}):\n    pass\n"


@pytest.fixture
def merge_files(harness, build_candidate):
    """Return a function that merges two changes of `base`. A content of None deletes the file."""

    def commit_change(files):
        for path in [path for path, content in files.items() if content is None]:
            harness.run_git("rm", "-q", path)
        harness.write_files({path: content for path, content in files.items() if content is not None})
        harness.run_git("add", "--all")
        harness.run_git("commit", "-q", "-m", "Change")
        return harness.run_git("rev-parse", "HEAD")

    def merge_changes(base, target, incoming):
        base_commit, incoming_commit = commit_change(base), commit_change(incoming)
        harness.run_git("reset", "-q", "--hard", base_commit)
        return build_candidate(commit_change(target), incoming_commit)

    return merge_changes


def build_list_versions(*paths, base="- a\n"):
    return [dict.fromkeys(paths, base + entry) for entry in ("", "- z\n", "- b\n")]


def test_mode_rename_and_other_changes_are_kept(harness, merge_files):
    script = "#!/usr/bin/env python\n" + "".join(f"A{number} = 1\n" for number in range(9))
    candidate = merge_files(
        {"a b.py": script, "goal.md": "- a\n"},
        {"a b.py": None, "é.py": f"{script}Z = 1\n", "goal.md": "- z\n"},
        {"a b.py": f"{script}B = 1\n", "new": "", "goal.md": "- b\n"},
    )
    assert (candidate.structurally_merged_paths, candidate.changed_paths) == (("é.py",), {"é.py", "new"})
    assert harness.read_file("é.py", candidate.revision.commit) == f"{script}Z = 1\nB = 1"
    assert harness.run_git("ls-tree", candidate.revision.commit, "é.py").startswith("100755")


def test_one_real_conflict_leaves_all_conflicts_to_the_agent(merge_files):
    base, target, incoming = build_list_versions("a.md", "b.md")
    candidate = merge_files(base, target, incoming | {"b.md": None})
    assert (candidate.conflicts, candidate.structurally_merged_paths) == (("a.md", "b.md"), ())
    assert candidate.merge_failure.reason == "b.md: the conflict is not between two versions of a text file"


@pytest.mark.parametrize("attribute", ["binary", "-merge", "merge=custom", "filter=custom"])
@pytest.mark.parametrize("source", ["base", "incoming", "info"])
def test_file_with_a_git_attribute_is_declined(harness, merge_files, attribute, source):
    base, target, incoming = build_list_versions("a.md")
    if source == "info":
        harness.write_files({".git/info/attributes": f"*.md {attribute}\n"})
    else:
        (base if source == "base" else incoming)[".gitattributes"] = f"*.md {attribute}\n"
    assert merge_files(base, target, incoming).conflicts == ("a.md",)


def test_attributes_that_do_not_concern_merging_are_ignored(merge_files):
    base, target, incoming = build_list_versions("a.md")
    base[".gitattributes"] = "*.md text=auto -diff merge=text\n"
    assert merge_files(base, target, incoming).structurally_merged_paths == ("a.md",)


def test_large_file_is_declined(merge_files):
    candidate = merge_files(*build_list_versions("a.md", base="- a\n" * (MAX_FILE_BYTES // 4)))
    assert candidate.merge_failure.reason == "a.md: it is larger than 1 MiB"


def test_too_many_files_are_declined(merge_files):
    candidate = merge_files(*build_list_versions(*(f"{index}.md" for index in range(MAX_FILE_COUNT + 1))))
    assert candidate.merge_failure.reason == "more than 100 files conflict"


@pytest.mark.parametrize(("call", "is_merged"), [("fetch(url, b=2)", True), ("api.fetch(url, 2)", False)])
def test_new_parameter_keeps_its_position_if_a_call_depends_on_it(merge_files, call, is_merged):
    base, target, incoming = ({"api.py": SIGNATURE.format(line)} for line in ("", "    z=1,\n", "    b=1,\n"))
    candidate = merge_files(base, target, incoming | {"caller.py": f"{call}\n"})
    assert bool(candidate.structurally_merged_paths) == is_merged


@pytest.mark.parametrize(
    ("rules", "expected"), [("E", "from m import b\nfrom m import z"), ("I", "from m import b, z")]
)
def test_imports_are_joined_only_if_the_project_has_an_import_linter(harness, merge_files, rules, expected):
    base, target, incoming = (
        {"a.py": f"import os\n{line}"} for line in ("", "from m import z\n", "from m import b\n")
    )
    candidate = merge_files(base | {"ruff.toml": f'lint.select = ["{rules}"]\n'}, target, incoming)
    assert harness.read_file("a.py", candidate.revision.commit) == f"import os\n{expected}"
