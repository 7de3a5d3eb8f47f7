"""Small projects in which the test of `add` fails and the test of `double` passes."""

PYTEST_COMMAND = "python -m pytest -q -p no:cacheprovider"

PYTHON_PROJECT = {
    "calc.py": "def add(a, b):\n    return a - b\n\n\ndef double(a):\n    return 2 * a\n",
    "pyproject.toml": '[project]\nname = "calc"\ndependencies = []\n\n'
    '[tool.pytest.ini_options]\ntestpaths = ["tests"]\n',
    "tests/conftest.py": "import pytest\n\n\n@pytest.fixture\ndef two():\n    return 2\n",
    "tests/sum.json": "5\n",
    "tests/test_calc.py": """\
        import json

        import calc


        def test_add(two):
            assert calc.add(two, 3) == json.load(open("tests/sum.json"))


        def test_double(two):
            assert calc.double(two) == 4
    """,
}
FIX_PYTHON_SCRIPT = "edit calc.py 's/a - b/a + b/'\n"

UNITTEST_PROJECT = {
    "calc.py": PYTHON_PROJECT["calc.py"],
    "test_calc.py": """\
        import unittest

        import calc


        class Calc(unittest.TestCase):
            def test_add(self):
                self.assertEqual(calc.add(2, 3), 5)

            def test_double(self):
                self.assertEqual(calc.double(2), 4)
    """,
}

_CALC_JS = "exports.add = (a, b) => a - b;\nexports.double = (a) => 2 * a;\n"
NODE_PROJECT = {
    "calc.js": _CALC_JS,
    "package.json": '{\n"name": "calc",\n"scripts": {"test": "node --test"}\n}\n',
    "calc.test.js": """\
        const test = require("node:test");
        const assert = require("node:assert");
        const calc = require("./calc");
        test("add", () => assert.equal(calc.add(2, 3), 5));
        test("double", () => assert.equal(calc.double(2), 4));
    """,
}
JEST_PROJECT = {
    "calc.js": _CALC_JS,
    "package.json": '{"name": "calc"}\n',
    "jest.config.js": "module.exports = {};\n",
    "calc.test.js": """\
        const calc = require("./calc");
        test("add", () => expect(calc.add(2, 3)).toBe(5));
        test("double", () => expect(calc.double(2)).toBe(4));
    """,
}
FIX_JS_SCRIPT = "edit calc.js 's/a - b/a + b/'\n"

SHELL_PROJECT = {
    "add.sh": "echo $(($1 - $2))\n",
    "check.sh": 'set -e\n. ./tests/lib.sh\nsame "$(sh add.sh 2 3)" "$(cat tests/expected)"\n',
    "tests/lib.sh": 'same() { test "$1" = "$2"; }\n',
    "tests/expected": "5\n",
    "Makefile": "test:\n\tsh check.sh\n",
}
FIX_SHELL_SCRIPT = "edit add.sh 's/ - / + /'\n"

# For scripted agents: `sed -i` differs between Linux and macOS.
EDIT_SHELL_FUNCTION = 'edit() { sed "$2" "$1" > "$1.new" && mv "$1.new" "$1"; }\n'

# Prints 150 kB of test output, with the only failure 25 kB from the end.
VERBOSE_TESTS_SCRIPT = """\
    import sys, time

    for number in range(2400):
        if number == 2020:
            print("FAILED tests/test_ledger.py::test_rounds_half_up - assert 2 == 3")
        print(f"tests/test_module_{number // 40}.py::test_case_number_{number} PASSED  [{number // 24:3}%]")
    print("================= 1 failed, 2400 passed in 12.34s =================", flush=True)
    time.sleep(1)  # opencode drops what it has not read when a command exits
    sys.exit(3)
"""
