"""Classifies files as tests or source code by path."""

import re
from posixpath import basename

_SOURCE_EXTENSIONS = (
    "py|pyi|[cm]?[jt]sx?|vue|svelte|go|rs|java|kt|scala|groovy|rb|cs|fs|php|"
    "c|cc|cpp|cxx|h|hpp|m|mm|exs?|erl|swift|dart|lua|pl"
)
_SOURCE_OR_SHELL_EXTENSIONS = f"{_SOURCE_EXTENSIONS}|sh|bash|zsh"

_SOURCE_FILE = re.compile(rf"\.({_SOURCE_EXTENSIONS})$")
# Maven and Gradle production code, documentation and placeholder files, even if their path contains `test`.
_NON_TEST_PATH = re.compile(
    r"^(?:(?!tests?/)[^/]+/)*?src/main/|^((docs?|specs?)/.*|tests?/README)\.(md|rst|adoc)$|/\.(git)?keep$"
)
_TEST_DIRECTORY = re.compile(
    r"""(^|/)(
        [Tt]ests? | __(tests?|mocks|snapshots|fixtures|image_snapshots)__ | test[-_]?(data|suite|cases|files)
        | (unit|integration|functional|acceptance|regression|e2e|smoke|system|ui|api)[-_]?tests?
        | tests?[-_](unit|integration|e2e|fixtures|support) | tests?[-_]?(helpers?|utils?)
        | e2e | cypress | step_definitions | features/(steps|support) | spec/(support|factories|cassettes)
        | [^/]+Tests | [^/]+\.Test | src/(\w+Test|testFixtures) | [^/]+\.(spec|test)\.\w+-snapshots
    )/""",
    re.VERBOSE,
)
_SPEC_CODE = re.compile(r"^(?!docs?/|src/|lib/)(.*/)?spec/.*\.(rb|[cm]?[jt]sx?|lua|sh|php|cr)$")
_FIXTURE_DIRECTORY = re.compile(r"(^|/)(fixtures|snapshots|goldens?|expected)/")
_EXPECTED_FILE = re.compile(r"expected([-_.].*)?|.+[-_.]expected\.\w+")
_TEST_FILE = re.compile(
    rf"""
    (tests?|test[-_].+|test(utils?|helpers?)|.+[-_](unit)?tests?)\.({_SOURCE_OR_SHELL_EXTENSIONS})
    | .+\.(test|test-d|spec|e2e|e2e-spec|cy)\.({_SOURCE_OR_SHELL_EXTENSIONS})
    | .+_spec\.(rb|lua|sh|cr) | spec_helper\.rb | .+_SUITE\.erl
    | (.*Tests?|.*TestCase|Test[A-Z].*)\.(java|kt|scala|groovy|cs|fs|php|swift|cpp|cc|m|mm)
    | .*[a-z]IT\.(java|kt) | .+(Spec|Suite)\.(scala|groovy)
    | .+\.(bats|t|phpt|feature|snap|ambr|golden|expected) | .+\.(approved|verified|golden)\.\w+
    """,
    re.VERBOSE,
)


def is_test_path(path: str) -> bool:
    """Return whether `path` is a test, fixture or snapshot by the conventions of any supported language."""
    if _NON_TEST_PATH.search(path):
        return False
    if _TEST_DIRECTORY.search(path) or _TEST_FILE.fullmatch(basename(path)) or _SPEC_CODE.match(path):
        return True
    if _EXPECTED_FILE.fullmatch(basename(path)) and not is_source_path(path):
        return True
    # Source code in a nested `fixtures/` or `snapshots/` directory is usually a product feature.
    fixture_match = _FIXTURE_DIRECTORY.search(path)
    return fixture_match is not None and (path.startswith("fixtures/") or not is_source_path(path))


def is_source_path(path: str) -> bool:
    """Return whether `path` is source code in a language other than shell."""
    return _SOURCE_FILE.search(path) is not None


def is_within(path: str, parent_path: str | None) -> bool:
    """Return whether `path` is `parent_path`, or is inside that directory."""
    return bool(parent_path) and f"{path}/".startswith(f"{parent_path}/")
