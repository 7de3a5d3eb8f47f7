import pytest
from hypothesis import given
from hypothesis import strategies as st

from loomwork.graders.protection.paths import is_path_allowed
from loomwork.workers.base.path_classification import is_test_path

TEST_PATHS = """
test_calc.py pkg/calc_test.py app/tests.py tests/data/input.csv tests/__snapshots__/test_a.ambr
src/a.test.ts src/a.spec.jsx app/[id].test.ts src/__tests__/a.js src/__mocks__/fs.js test.js e2e/login.ts
src/app.e2e-spec.ts cypress/support/commands.js src/__snapshots__/a.test.js.snap
calc_test.go internal/parse/testdata/in.txt tests/cli.rs src/parse/tests.rs src/snapshots/a__b.snap
src/test/java/a/Helper.java lib/CalcTest.java app/src/androidTest/kotlin/A.kt
core/src/testFixtures/java/A.java
spec/models/user_spec.rb spec/rails_helper.rb spec/fixtures/a.yml features/login.feature
Calc.Tests/Helper.cs Calc/CalcTests.cs tests/Unit/A.php src/CalcTest.php ext/bug.phpt
src/calc_test.cc src/calc_unittest.cpp test_calc.c test/calc_test.exs Tests/CalcTests/A.swift
AppUITests/A.swift
test.sh calc.bats t/basic.t integration_tests/a.py fixtures/users.json out.golden pkg/fixtures/a.json
internal/testutil/eq.go src/test-utils/render.tsx testutils.py expected.json
cases/a.expected.txt expected/a.txt
"""
NON_TEST_PATHS = """
src/contest.py latest.js docs/spec/overview.md specs/001/tasks.md pandas/testing.py lib/testing/asserts.py
src/attestation.go protest.rb testimonial.tsx src/Contest.java src/Latest.cs src/PodSpec.java src/AUDIT.java
src/main/java/a/test/Runner.java src/main/kotlin/ABTest.kt api/openapi.spec.yaml spec/openapi.yaml app.spec
src/spec/parser.ts docs/tests/how-to.md src/snapshots/store.ts src/fixtures/league.py contests/a.py
Requests/a.swift README.md .github/workflows/test.yml requirements-test.txt src/expected.hpp unexpected.txt
tests/.gitkeep tests/README.md
"""


@pytest.mark.parametrize("path", TEST_PATHS.split())
def test_conventional_tests_are_recognised(path):
    assert is_test_path(path)


@pytest.mark.parametrize("path", NON_TEST_PATHS.split())
def test_ordinary_files_are_not_classified_as_tests(path):
    assert not is_test_path(path)


@pytest.mark.parametrize(
    ("path", "patterns", "expected"),
    [
        ("tests/test_a.py", [], False),
        ("tests/test_a.py", ["tests/test_a.py"], True),
        ("tests/test_a.py", ["./tests/test_a.py"], True),
        ("tests/test_a.py", ["tests/test_b.py"], False),
        ("tests/unit/test_a.py", ["tests/"], True),
        ("tests/unit/test_a.py", ["tests/*.py"], False),
        ("tests/unit/test_a.py", ["tests/**/*.py"], True),
        ("web/a.test.ts", ["*.test.ts"], True),
        ("tests/test_a.py", ["tests/*", "!tests/test_a.py"], False),
        ("app/[id]/page.test.ts", ["app/[id]/"], True),
        ("tests/test_a.py", ["", " ", "!", "\\"], False),
    ],
)
def test_allow_patterns_follow_gitignore_syntax(path, patterns, expected):
    assert is_path_allowed(path, patterns) is expected


@given(st.lists(st.text("ab[]*?!#\\-(é", min_size=1, max_size=5), min_size=1, max_size=3))
def test_any_path_allows_itself(parts):
    path = "/".join(parts)
    assert is_path_allowed(path, [f"/{path}" if path.startswith("!") else path])  # a leading ! negates
