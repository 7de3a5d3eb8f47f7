"""Projects in which every task adds a changelog line, an import and a test to the same three files."""

from dataclasses import dataclass

from platformdirs import user_cache_dir

# With the harness's empty home directory, Go would compile its standard library first.
SHARED_CACHE_VARIABLES = {"GOCACHE": user_cache_dir("go-build")}

# After a conflict, it does the task again on the landed work, which resolves the conflict in one call.
_AGENT_SCRIPT = r"""
name=$LOOMWORK_TASK_ID
echo $name >> "$ARTIFACTS/calls"
insert_after() {{
    awk -v pattern="$2" -v text="$3" '{{ print }} $0 ~ pattern {{ print text }}' $1 > $1.new && mv $1.new $1
}}
[ $LOOMWORK_ATTEMPT = 1 ] || git reset -q --hard
echo "- Add $name" >> CHANGELOG.md
{edits}
"""


@dataclass(frozen=True)
class MergeProject:
    verify: str
    sources: dict[str, str]  # the file with the imports, the file with the tests, and any others
    edits: str

    @property
    def files(self):
        return {"CHANGELOG.md": "# Changelog\n\n## Unreleased\n\n- Start\n", **self.sources}

    @property
    def shared_paths(self):
        return list(self.files)[:3]

    @property
    def agent_script(self):
        return _AGENT_SCRIPT.format(edits=self.edits)


MERGE_PROJECTS = {
    "Python": MergeProject(
        "python -m unittest",
        {
            "app/__init__.py": "from app.start import start\n",
            "test_app.py": "import unittest\n\nimport app\n\n\nclass AppTest(unittest.TestCase):\n"
            "    def test_start(self):\n        self.assertEqual(app.start('a'), 'a')\n",
            "app/start.py": "def start(text):\n    return text\n",
            ".gitignore": "__pycache__\n",
        },
        r"""
printf 'def %s(text):\n    return text + "%s"\n' $name $name > app/$name.py
echo "from app.$name import $name" >> app/__init__.py
printf '\n    def test_%s(self):\n        self.assertEqual(app.%s("a"), "a%s")\n' \
    $name $name $name >> test_app.py
""",
    ),
    "TypeScript": MergeProject(
        "node index.test.ts",
        {
            "index.ts": 'import { start } from "./start.ts";\n\nexport const app = {\n  start,\n};\n',
            "index.test.ts": 'import assert from "node:assert";\nimport { test } from "node:test";\n'
            'import { app } from "./index.ts";\n\n'
            'test("start", () => {\n  assert.equal(app.start("a"), "a");\n});\n',
            "start.ts": "export const start = (text: string) => text;\n",
            "package.json": '{ "type": "module" }\n',
        },
        r"""
echo "export const $name = (text: string) => text + \"$name\";" > $name.ts
insert_after index.ts 'import . start ' "import { $name } from \"./$name.ts\";"
insert_after index.ts '^  start,' "  $name,"
printf '\ntest("%s", () => {\n  assert.equal(app.%s("a"), "a%s");\n});\n' $name $name $name >> index.test.ts
""",
    ),
    "Go": MergeProject(
        "go test .",
        {
            "app.go": 'package app\n\nimport (\n\t"app/start"\n)\n\nvar Start = start.Run\n',
            "app_test.go": 'package app\n\nimport "testing"\n\n'
            'func TestStart(t *testing.T) {\n\tif Start("a") != "a" {\n\t\tt.Fail()\n\t}\n}\n',
            "start/start.go": "package start\n\nfunc Run(text string) string { return text }\n",
            "go.mod": "module app\n\ngo 1.22\n",
        },
        r"""
mkdir -p $name
printf 'package %s\n\nfunc Run(text string) string { return text + "%s" }\n' $name $name > $name/$name.go
insert_after app.go '"app/start"' "\t\"app/$name\""
printf '\nvar Run_%s = %s.Run\n' $name $name >> app.go
printf '\nfunc Test_%s(t *testing.T) {\n\tif Run_%s("a") != "a%s" {\n\t\tt.Fail()\n\t}\n}\n' \
    $name $name $name >> app_test.go
""",
    ),
}
