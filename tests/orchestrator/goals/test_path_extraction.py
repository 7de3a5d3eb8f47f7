import pytest

from loomwork.orchestrator.goals.path_extraction import find_paths


@pytest.mark.parametrize(
    ("text", "paths"),
    [
        ("Edit a.py, `b/c.rs:10-20` and (d/e.xyz).", "a.py b/c.rs d/e.xyz"),
        ("In app/(shop)/[id]/page.tsx, Makefile, .gitignore", "app/(shop)/[id]/page.tsx Makefile .gitignore"),
        ("Use Node.js 1.2, e.g. res.json() and/or user.name", ""),
        ("Call https://a.org/b.html and github.com/a/b.go for *.py", ""),
        ("As described in `spec.md`, per docs/plan.md", ""),
        ("a.py\n```\nb.py\n```", "a.py"),
    ],
)
def test_find_paths_extracts_mentioned_files(text, paths):
    assert list(find_paths(text)) == paths.split()
