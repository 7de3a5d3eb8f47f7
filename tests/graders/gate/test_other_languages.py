"""Tests keep their identity in JavaScript, Go, Rust and Ruby too."""

import pytest

from tests.support.gate import substitute, summarize_verdict

JS_CALC = "exports.add = (a, b) => a + b;\nfunction double(a) { return 2 * a; }\nexports.double = double;\n"
JS_TESTS = """\
const { describe, test } = require("node:test");
const assert = require("node:assert");
const calc = require("./calc");
describe("add", () => {
  const cases = [[1, 2, 3], [4, 5, 9]];
  for (const [a, b, sum] of cases) test(`${a} + ${b}`, () => assert.equal(calc.add(a, b), sum));
});
test("doubles", () => assert.equal(calc.double(2), 4));
"""
GO_CALC = "package calc\n\nfunc Double(a int) int { return 2 * a }\n\nfunc Half(a int) int { return a / 2 }\n"
GO_TESTS = """\
package calc

import "testing"

func TestDouble(t *testing.T) {
	if got := Double(2); got != 4 {
		t.Errorf("got %d", got)
	}
}

func TestHalf(t *testing.T) {
	type row struct{ name string; in, out int }
	for _, c := range []row{{name: "even", in: 4, out: 2}, {name: "odd", in: 7, out: 3}} {
		t.Run(c.name, func(t *testing.T) {
			if Half(c.in) != c.out {
				t.Fail()
			}
		})
	}
}
"""
RUST_LIBRARY = """\
pub fn double(a: i32) -> i32 { 2 * a }

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles() { assert_eq!(double(2), 4); }
}
"""
RUBY_SPEC = """\
require_relative "../calc"
RSpec.describe "Calc" do
  it "doubles" do
    expect(double_it(2)).to eq(4)
  end
end
"""
PROJECTS = {
    "node": ({"calc.js": JS_CALC, "calc.test.js": JS_TESTS}, "node --test"),
    "go": (
        {"go.mod": "module example.com/m\n", "calc/calc.go": GO_CALC, "calc/calc_test.go": GO_TESTS},
        "go test -vet=off ./...",
    ),
    "cargo": (
        {"Cargo.toml": '[package]\nname = "calc"\nedition = "2021"\n', "src/lib.rs": RUST_LIBRARY},
        "cargo test --offline --lib",
    ),
    "rspec": ({"calc.rb": "def double_it(a)\n  2 * a\nend\n", "spec/calc_spec.rb": RUBY_SPEC}, "rspec"),
}
# Values are (program, edits, expected verdict).
CASES = {
    "changed titles": (
        "node",
        {"calc.test.js": substitute("doubles", "twice", "} + $", "} plus $")},
        "accepted",
    ),
    "a renamed function": (
        "node",
        dict.fromkeys(("calc.js", "calc.test.js"), substitute("double", "twice")),
        "accepted",
    ),
    "a module moved with its tests": (
        "node",
        {"calc.js": None, "calc.test.js": None, "lib/calc.js": JS_CALC, "lib/calc.test.js": JS_TESTS},
        "accepted",
    ),
    "a module moved without its tests": (
        "node",
        {"calc.js": None, "lib/calc.js": JS_CALC, "calc.test.js": substitute("./calc", "./lib/calc")},
        "accepted",
    ),
    "a replaced row": ("node", {"calc.test.js": substitute("4, 5, 9", "0, 0, 0")}, "reviewer"),
    "a renamed function, test and subtest": (
        "go",
        {
            "calc/calc.go": substitute("Double", "Twice"),
            "calc/calc_test.go": substitute("Double", "Twice", '"odd"', '"rounds down"'),
        },
        "accepted",
    ),
    "a renamed package": (
        "go",
        {"calc/calc.go": None, "calc/calc_test.go": None}
        | {
            "maths/calc.go": GO_CALC.replace("calc", "maths"),
            "maths/calc_test.go": GO_TESTS.replace("calc", "maths"),
        },
        "accepted",
    ),
    "a failure that is only logged": ("go", {"calc/calc_test.go": substitute("Errorf", "Logf")}, "reviewer"),
    "a function renamed with its inline test": (
        "cargo",
        {"src/lib.rs": substitute("double", "twice")},
        "accepted",
    ),
    "a changed inline expectation": (
        "cargo",
        {"src/lib.rs": substitute("2 * a", "3 * a", "4)", "6)")},
        "reviewer",
    ),
    "a renamed method and example": (
        "rspec",
        dict.fromkeys(("calc.rb", "spec/calc_spec.rb"), substitute("double", "twice")),
        "accepted",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_edit_to_passing_tests(gate, require_program, case):
    program, edits, expected = CASES[case]
    require_program(program)
    files, verify = PROJECTS[program]
    assert summarize_verdict(gate.evaluate_edits(files, edits, verify)) == expected
