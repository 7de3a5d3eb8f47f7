"""Tests for skills that the user wrote in an agent's skill directory, without Loomwork."""

from tests.memory.skills.test_life_cycle import run_skill_command


def write_user_skill(root, name, description):
    (path := root / ".claude/skills" / name / "SKILL.md").parent.mkdir(parents=True)
    path.write_text(f"---\nname: {name}\ndescription: {description}\n---\n{description}\n")
    return path


def test_shared_name_resolves_to_current_projects_skill(harness):
    harness.run_git("init", "-q", str(other_project := harness.directory / "other"))
    other_skill, project_skill = (
        write_user_skill(other_project, "deploy", "Deploy the shop."),
        write_user_skill(harness.root, "deploy", "Deploy the blog."),
    )
    harness.run_cli("skill", "publish", "deploy", cwd=other_project).assert_exit_code(0)
    run_skill_command(harness, "rule", "deploy", "Warm the cache")
    assert "Warm the cache" in project_skill.read_text() and "Warm the cache" not in other_skill.read_text()
    assert "blog" in run_skill_command(harness, "run", "deploy")["text"]
    assert "shop" in run_skill_command(harness, "run", "deploy@0.1.0")["text"]
    assert harness.run_cli("skill", "read", "deploy", "--json", cwd=other_project).json["version"] == "0.1.0"
    run_skill_command(harness, "link", "deploy")
    assert "shop" in run_skill_command(harness, "run", "deploy")["text"]


def test_new_draft_cannot_shadow_user_skill(harness):
    path = write_user_skill(harness.directory / "home", "triage", "Sort the bugs.")
    assert str(path.parent) in run_skill_command(harness, "create", "triage", exit_code=2)["error"]["problem"]
    assert run_skill_command(harness, "read", "triage")["text"] == "Sort the bugs."


def test_invalid_yaml_line_does_not_affect_other_fields(harness):
    front_matter = 'name: "fix"\ndescription: >-\n  Fix an\n  issue.\nargument-hint: [number] [priority]\n'
    harness.write_files(
        {".claude/skills/fix/SKILL.md": f"---\n{front_matter}metadata:\n  version: 2.0.0\n---\nText\n"}
    )
    assert run_skill_command(harness, "read", "fix")["description"] == "Fix an issue."
    assert run_skill_command(harness, "publish", "fix")["version"] == "2.0.0"


def test_edit_preserves_symlink_mode_bom_and_line_endings(harness):
    path, target_path = write_user_skill(harness.root, "fix", "Fix."), harness.directory / "fix.md"
    target_path.write_bytes(original_content := b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    target_path.chmod(0o600)
    path.unlink()
    path.symlink_to(target_path)
    run_skill_command(harness, "rule", "fix", "Test first")
    assert (
        target_path.read_bytes()
        == original_content + b"\r\n## Intuition\r\n\r\n### Edge cases\r\n\r\n- Test first\r\n"
    )
    assert path.is_symlink() and target_path.stat().st_mode & 0o777 == 0o600


def test_composed_subagent_follows_existing_style_and_has_one_front_matter(harness):
    text = "---\nname: {0}\ndescription: Reviews {0}.\nmodel: small\n---\n## Checks\n"
    harness.write_files({f".claude/agents/{name}.md": text.format(name) for name in ("css", "sql")})
    compose = ("skill", "compose", "--json", "--kind", "subagent", "--", "go", "Reviews Go.")
    assert harness.run_cli(*compose).assert_exit_code(0).json["outline"] == "## Checks"
    assert "front matter" in harness.run_cli(*compose, text.format("go")).assert_exit_code(2).stderr
    harness.run_cli(*compose, "## Checks\n\nRun vet.").assert_exit_code(0)
    assert (harness.root / ".claude/agents/go.md").read_text() == (
        "---\nname: go\ndescription: Reviews Go.\nmodel: small\n---\n\n## Checks\n\nRun vet.\n"
    )
