"""Which lines of JavaScript and TypeScript files are reported as unexecuted."""

import re

import pytest

from tests.graders.results.coverage_markers import list_marked_lines

APP = """
    function sign(number) {
      if (number < 0) {
        // A comment.
        return Math.min( // never
          -1, // never
        );
      }
      [].map(() => {
        return 0; // never
      }, 100);
      return 1;
    }
    function unused() { // never
      return 2; // never
    }
    class Shape {
      area() {
        return 3;
      }
    }
"""
EXPORTS = "{ sign, unused, Shape }"
TEST = "it('works', () => { app.sign(1); new app.Shape().area(); });"
NODE_HEADER = "const { it } = require('node:test'); const assert = require('node:assert');"
UNUSED = "console.log(1); // never\n"


def build_commonjs_files(test):
    return {
        "package.json": "{}",
        "app.js": f"{APP}    module.exports = {EXPORTS};",
        "unused.js": UNUSED,
        "a.test.js": f"const app = require('./app.js');\n{test}",
    }


@pytest.mark.parametrize(
    ("runner", "command"),
    [
        ("node-26", "node --test"),
        ("jest-30", "jest -i"),
        ("jest-29", "jest -i --coverage"),
        ("mocha-12", "mocha a.test.js"),
    ],
)
def test_commonjs_lines_are_traced(verify_with, runner, command):
    files = build_commonjs_files(NODE_HEADER + TEST if runner == "node-26" else TEST)
    result = verify_with(runner)(command, files, traced_paths=["app.js"])
    assert result.exit_code == 0, result.output
    assert result.unexecuted_lines == {"app.js": list_marked_lines(APP)}
    if "coverage" in command:
        assert "| 4,9,14" in result.output


@pytest.mark.parametrize(
    ("runner", "command"),
    [
        ("node-26", "node --test --experimental-test-coverage"),
        ("jest-30", "jest -i --coverage --coverageProvider=v8"),
    ],
)
def test_v8_coverage_of_the_project_is_unchanged(verify_with, runner, command):
    files = build_commonjs_files(NODE_HEADER + TEST if runner == "node-26" else TEST)
    run_verify = verify_with(runner)
    traced, untraced = run_verify(command, files, traced_paths=["app.js"]), run_verify(command, files)
    traced_rows, untraced_rows = (
        re.findall(r"app\.js +\|.*", result.output) for result in (traced, untraced)
    )
    assert traced_rows == untraced_rows != []
    assert traced.unexecuted_lines == {}


@pytest.mark.parametrize(
    ("runner", "command"),
    [
        ("node-26", "node --test"),
        ("vitest-5", "vitest run --globals"),
        ("vitest-4", "vitest run --globals --pool=threads"),
    ],
)
def test_typescript_lines_are_traced(verify_with, runner, command):
    source = "    interface Options {\n      size: number;\n    }" + APP.replace(
        "(number)", "(number: number)"
    )
    header = "import { it } from 'node:test';" if runner == "node-26" else ""
    files = {
        "package.json": '{"type": "module"}',
        "app.ts": f"{source}    export {EXPORTS};",
        "unused.ts": UNUSED,
        "sibling.ts": "export {};",
        "a.test.ts": f"{header}import * as app from './app.ts';\nimport './sibling.ts';\n{TEST}",
    }
    result = verify_with(runner)(command, files, traced_paths=["app.ts", "unused.ts"])
    assert result.exit_code == 0, result.output
    assert result.unexecuted_lines == {"app.ts": list_marked_lines(source), "unused.ts": (1,)}


def test_children_and_workers_are_traced_and_see_the_users_environment(verify_with):
    test = """
        const check = `if (/LOOMWORK_REPORT|tracing/.test(JSON.stringify(process.env))) process.exit(3);`;
        it('child', () => {
          require('node:child_process').execFileSync('node', ['-e', check + `require('./app.js').sign(1)`]);
        });
        it('worker', async () => {
          const { Worker } = require('node:worker_threads');
          const worker = new Worker(check + `new (require('./app.js').Shape)().area()`, { eval: true });
          assert.deepEqual(await require('node:events').once(worker, 'exit'), [0]);
        });
    """
    result = verify_with("node-26")(
        "node --test", build_commonjs_files(NODE_HEADER + test), traced_paths=["app.js"]
    )
    assert result.exit_code == 0, result.output
    assert result.unexecuted_lines == {"app.js": list_marked_lines(APP)}


@pytest.mark.parametrize(
    "statement",
    [
        "require('node:child_process').execSync('node app.js')",
        "require('node:util').promisify(require('node:child_process').execFile)('node', ['app.js'])",
        "require('./dist/bundle.js')",
    ],
)
def test_file_is_unknown_if_it_may_run_untraced(verify_with, statement):
    files = build_commonjs_files(f"{NODE_HEADER} it('runs', () => {statement});") | {"dist/bundle.js": ""}
    result = verify_with("node-26")("node --test", files, traced_paths=["app.js"])
    assert (result.exit_code, result.unexecuted_lines) == (0, {}), result.output
