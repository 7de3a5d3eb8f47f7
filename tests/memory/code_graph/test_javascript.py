import json

import pytest


def test_all_import_forms_are_resolved(resolve_imports):
    source = """
        /// <reference path="globals.d.ts" />
        import a, { type X,
          y } from './a'
        import './b.css?inline'
        export * as c from "./c.js"
        const d = await import(/* lazy */ '../d')
        const all = { ...require('./e') }
        import type { F } from './f/'
    """
    expected = {
        "src/globals.d.ts",
        "src/a.tsx",
        "src/b.css",
        "src/c.ts",
        "d/index.js",
        "src/e.json",
        "src/f/index.ts",
    }
    assert resolve_imports({"src/main.ts": source}, *expected, "src/f.ts") == expected


@pytest.mark.parametrize(
    "source",
    [
        "// import './no'",
        "/* import './no'\n*/",
        "const s = \"import './no'\"",
        "const t = `${list.map(x => `\nimport './no'`)}\nimport './no'`",
        "const r = /[`'/*]/, half = a / 2",
        "const p = <p>Don't <br /></p>",
        "Array.from('./no'); loader.import('./no'); require('./no' + name)",
    ],
)
def test_import_text_in_comments_and_literals_is_ignored(resolve_imports, source):
    assert resolve_imports({"main.jsx": f"{source}\nimport './yes'\n"}, "no.js", "yes.js") == {"yes.js"}


def test_tsconfig_paths_follow_extends_and_references(resolve_imports):
    files = {
        "web/src/main.ts": "import '@/a'; import '@/special/b'; import 'plain'; import 'react'",
        "web/tsconfig.json": '{"references": [{"path": "./tsconfig.app.json"}]}',
        "web/tsconfig.app.json": '{"extends": ["./tsconfig.app", "../base"], /* a loop */}',
        "base.json": """{
            // The longest prefix wins.
            "compilerOptions": {"baseUrl": "web",
            "paths": {"@/*": ["missing/*", "src/*"], "@/special/*": ["other/*"],}}
        }""",
    }
    expected = {"web/src/a.ts", "web/other/b.ts", "web/plain.ts"}
    assert resolve_imports(files, *expected, "web/src/special/b.ts") == expected


@pytest.mark.parametrize(
    "workspace_config",
    [{"package.json": '{"workspaces": ["packages/*"]}'}, {"pnpm-workspace.yaml": "packages:\n- packages/*"}],
)
def test_workspace_package_resolves_to_its_source(resolve_imports, workspace_config):
    exports = {".": {"import": "./dist/index.mjs"}, "./parts/*": "./dist/esm/pieces/*.js"}
    files = {
        "packages/app/main.ts": "import '@x/ui'; import '@x/ui/parts/button'; import '#own'; import 'react'",
        "packages/app/package.json": '{"imports": {"#own": "./own.js"}}',
        "packages/ui/package.json": json.dumps({"name": "@x/ui", "exports": exports}),
        "packages/ui/fixtures/react/package.json": '{"name": "react"}',
    }
    expected = {"packages/ui/src/index.ts", "packages/ui/src/pieces/button.tsx", "packages/app/own.ts"}
    assert (
        resolve_imports(files | workspace_config, *expected, "packages/ui/fixtures/react/index.js")
        == expected
    )


@pytest.mark.parametrize(
    "manifest", ["[]", "{", '{"workspaces": 3, "exports": 1, "extends": {}, "references": [1]}']
)
def test_invalid_manifests_are_ignored(resolve_imports, manifest):
    files = {
        "a.js": "require('./b'); require('c'); require('.')",
        "package.json": manifest,
        "tsconfig.json": manifest,
    }
    assert resolve_imports(files, "b.js") == {"b.js"}
