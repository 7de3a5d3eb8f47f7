"""Random insertions by both sides, checked with parsers that the merge does not use where there are any."""

import ast
import json
import random
import re
import tomllib
from collections import Counter
from dataclasses import dataclass

import pytest
import yaml

from loomwork.compress.syntax.languages import get_path_language, parse_source
from loomwork.graders.merge.structural.files import ProjectFacts, merge_file
from loomwork.graders.merge.structural.nodes import MergeDeclinedError

CASE_COUNT = 25
NAME = re.compile(rb"n\d+")


@dataclass(frozen=True)
class Section:
    """A run of entries. Each entry is one of `templates`, with its name in place of `@`."""

    prefix: str
    separator: str
    templates: tuple[str, ...]


LAYOUTS = {
    "a.py": [
        Section("", "\n", ("import @", "from @ import @_name  # why")),
        Section("\nfrom names import (\n", "\n", ("    @,", "    @ as @_alias,  # why")),
        Section("\n)\n\nTABLE = {\n", "\n", ('    "@": 1,', '    # note\n    "@": [\n        1,\n    ],')),
        Section(
            "\n}\n\n\n", "\n\n\n", ("def @():\n    pass", "# note\n\0mark\ndef @():\n    return 1  # why")
        ),
        Section("\n\n\nclass A:\n", "\n\n", ("    @ = 1", "    \0property\n    def @(self):\n        pass")),
    ],
    "a.ts": [
        Section("", "\n", ('import @ from "@";', 'import {\n  @,\n} from "./@";')),
        Section("\n\nconst a = [\n", ",\n", ('  "@"', "  {\n    @: 1,\n  }")),
        Section('\n];\n\ndescribe("a", () => {\n', "\n\n", ('  it("@", () => {\n    f();\n  });',)),
        Section("\n});\n\n", "\n\n", ("/**\n * Doc\n */\nexport function @() {\n}", "const @ = () => {\n};")),
    ],
    "a.go": [
        Section("package a\n\nimport (\n", "\n", ('\t"@"', '\t_ "@" // why')),
        Section("\n)\n\n", "\n\n", ("func @() {\n\tf()\n}", "// Doc\ntype @ struct {\n\tA int\n}")),
    ],
    "a.rs": [Section("use a::a;\n\n", "\n\n", ("#[test]\nfn @() {\n}", "/// Doc\n#[test]\nfn @() {\n}"))],
    "a.json": [
        Section('{\n  "a": [\n', ",\n", ('    "@"', '    {\n      "@": 1\n    }')),
        Section("\n  ],\n", ",\n", ('  "@": 1', '  "@": {\n    "a": null\n  }')),
        Section("\n}", "", ()),
    ],
    "a.toml": [
        Section("", "\n", ("@ = 1  # why", "# note\n@ = [\n  1,\n]")),
        Section("\n\n", "\n\n", ("[@]\na = 1  # why", '# note\n[[a]]\nname = "@"')),
    ],
    "a.yaml": [
        Section("a:\n", "\n", ("  - @", "  - id: @\n    b: 1  # why")),
        Section("\nb:\n", "\n", ("  @: 1  # why", "  # note\n  @:\n    - a", "  @: |-\n    text")),
    ],
    "a.md": [
        Section("# Log\n\n", "\n", ("- @", "- @\n  continued", "- @\n  - nested")),
        Section("\n\n", "\n\n", ("## @\n\n- item", "## @\n\n```\n# code\n```")),
    ],
}
PARSERS = {"a.py": ast.parse, "a.json": json.loads, "a.toml": tomllib.loads, "a.yaml": yaml.safe_load}


def generate_versions(sections, generator):
    """Return the base and two sides. The sides insert entries of their own, and some equal entries."""
    versions = ["", "", ""]
    names = iter(f"n{number}" for number in generator.sample(range(1000), 1000))
    for section in sections:
        base_entries, *side_entries, shared_entries = (
            [generator.choice(section.templates).replace("@", next(names)) for _ in range(count)]
            if section.templates
            else []
            for count in (generator.randint(1, 3), *(generator.randint(0, 2) for _ in range(3)))
        )
        entry_lists = [base_entries, list(base_entries), list(base_entries)]
        for entries, own_entries in zip(entry_lists[1:], side_entries, strict=True):
            for entry in own_entries + shared_entries[:1]:
                entries.insert(generator.choice([0, len(entries), generator.randint(0, len(entries))]), entry)
        for index, entries in enumerate(entry_lists):
            versions[index] += section.prefix + section.separator.join(entries)
    newline, ending = generator.choice(["\n", "\r\n"]), generator.choice(["", "\n"])
    return [(text + ending).replace("\0", "@").replace("\n", newline).encode() for text in versions]


def count_lines(content):
    return Counter(filter(None, (line.removesuffix(b",") for line in content.splitlines())))


def assert_parses(path, content):
    if path in PARSERS:
        PARSERS[path](content.decode())
    elif language := get_path_language(path):
        assert not parse_source(content + b"\n", language).root_node.has_error


@pytest.mark.parametrize("path", LAYOUTS)
def test_insertions_are_all_kept_once_in_either_landing_order(path):
    for seed in range(CASE_COUNT):
        base, target, incoming = generate_versions(LAYOUTS[path], random.Random(seed))
        merged = merge_file(path, base, target, incoming, ProjectFacts())
        assert_parses(path, merged)
        merged_lines = count_lines(merged)
        assert merged_lines >= count_lines(target) | count_lines(incoming), seed
        assert merged_lines <= count_lines(target) + count_lines(incoming) - count_lines(base), seed
        assert all(count == 1 for line, count in merged_lines.items() if NAME.search(line)), seed
        assert count_lines(merge_file(path, base, incoming, target, ProjectFacts())) == merged_lines, seed
        assert merged.count(b"\r") == merged.count(b"\n") * (b"\r" in base), seed
        assert merged.endswith(b"\n") == base.endswith(b"\n"), seed


@pytest.mark.parametrize("path", LAYOUTS)
def test_unchanged_side_leaves_the_other_side_byte_for_byte(path):
    for seed in range(CASE_COUNT):
        base, changed, _ = generate_versions(LAYOUTS[path], random.Random(seed))
        assert merge_file(path, base, changed, base, ProjectFacts()) == changed, seed
        assert merge_file(path, base, base, changed, ProjectFacts()) == changed, seed


@pytest.mark.parametrize("path", LAYOUTS)
def test_damaged_input_is_merged_or_declined_without_another_error(path):
    for seed in range(CASE_COUNT):
        generator = random.Random(seed)
        versions = generate_versions(LAYOUTS[path], generator)
        damaged_line = generator.choice(versions[0].splitlines())
        cut_index = generator.randint(0, len(damaged_line))
        replacement = damaged_line[:cut_index] + generator.choice([b"", b",", b"\xff", b"(", b"#", b";"])
        base, target, incoming = (content.replace(damaged_line, replacement, 1) for content in versions)
        try:
            merged = merge_file(path, base, target, incoming, ProjectFacts())
        except MergeDeclinedError:
            continue
        assert set(NAME.findall(merged)) == set(NAME.findall(target + incoming)), seed
