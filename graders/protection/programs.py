"""Command-line syntax of common programs."""

from collections.abc import Sequence


def _split_names(text: str) -> frozenset[str]:
    return frozenset(text.split())


SHELLS = _split_names("sh bash dash zsh ksh")
INTERPRETERS = _split_names("python node tsx ts-node deno go ruby perl php lua elixir Rscript java pwsh")
ASSERTION_PROGRAMS = _split_names("grep egrep fgrep rg diff cmp test [ [[ jq")
# Programs that run the rest of their arguments as a command.
WRAPPERS = _split_names(
    "env time timeout nice nohup exec command sudo stdbuf xargs xvfb-run valgrind "
    "npx pnpx bunx uvx cross-env dotenv c8 nyc corepack"
)
SUBCOMMAND_WRAPPERS = frozenset(
    {
        (name, "run")
        for name in _split_names("uv poetry pipenv pdm hatch rye pipx conda micromamba pixi coverage")
    }
    | {(name, "exec") for name in _split_names("bundle npm pnpm yarn composer mise")}
    | {("pnpm", "dlx"), ("yarn", "dlx"), ("bun", "x")}
)
WORKSPACE_RUNNERS = _split_names("turbo lerna")
MULTI_SCRIPT_RUNNERS = WORKSPACE_RUNNERS | _split_names("npm-run-all run-s run-p")
SCRIPT_RUNNERS = MULTI_SCRIPT_RUNNERS | _split_names("npm pnpm yarn bun composer")
# Test runners and compilers. An argument that is named like a check is a test file.
TEST_ARGUMENT_PROGRAMS = _split_names(
    "pytest py.test jest vitest mocha ava tap rspec bats prove phpunit cc c++ gcc g++ clang "
    "clang++ javac rustc"
)
# In lookup order.
MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
JUSTFILES = ("justfile", "Justfile", ".justfile", "JUSTFILE")
DIRECTORY_OPTIONS = ("-C", "--directory", "--dir", "--cwd", "--prefix", "--chdir", "--working-directory")
WORKSPACE_OPTIONS = _split_names("-w --workspace --workspaces -ws --ws -r --recursive --filter -F")

_NODE_PRELOADS = "-r --require --import --loader --experimental-loader --env-file --test-reporter"
_VALUE_OPTIONS_BY_PROGRAM = {
    **dict.fromkeys(SHELLS, "-o -O --rcfile"),
    **dict.fromkeys(("node", "tsx", "ts-node"), f"{_NODE_PRELOADS} --run --project -P --tsconfig"),
    **dict.fromkeys(("conda", "micromamba"), "-n --name -p"),
    **dict.fromkeys(
        ("uv", "uvx"), "--with --from --python -p --extra --group --package --project --env-file"
    ),
    "python": "-W -X",
    "ruby": "-I -r",
    "perl": "-I",
    "php": "-d",
    "java": "-cp -classpath",
    "coverage": "--source --rcfile --include --omit --data-file",
    "env": "-u -C",
    "timeout": "-s -k --signal --kill-after",
    "nice": "-n",
    "sudo": "-u",
    "xargs": "-n -I -P -L",
    "xvfb-run": "-s",
    "npx": "-p --package",
    "dotenv": "-e",
    "c8": "-r --reporter --lines",
    "nyc": "-r --reporter --lines",
    "make": "-C -f --file --makefile --justfile -I -o -W",
    "npm": "-w --workspace -C",
    "pnpm": "--filter -F -C",
    "bun": "--filter -F",
    "turbo": "--filter -F",
    "lerna": "--scope",
    "poetry": "-C",
}
_CONFIG_OPTIONS_BY_PROGRAM = {
    **dict.fromkeys(("pytest", "py.test", "jest", "vitest", "eslint", "tox", "phpunit", "rubocop"), "-c"),
    **dict.fromkeys(("playwright", "golangci-lint", "pre-commit", "phpstan"), "-c"),
    **dict.fromkeys(("node", "tsx", "ts-node", "mocha"), f"{_NODE_PRELOADS} --file"),
    **dict.fromkeys(("tsc", "pyright"), "-p --project"),
    "nox": "-f --noxfile",
}
_COMMON_CONFIG_OPTIONS = (
    "--config --config-file --configuration --rcfile --settings-path --ignore-path --bootstrap"
)
# With these options, an interpreter runs inline code or only checks a file's syntax.
_NO_SCRIPT_OPTIONS_BY_INTERPRETER = {
    **dict.fromkeys(SHELLS, "-n -s"),
    "python": "-c -",
    "php": "-r -l",
}


def get_value_options(program: str) -> frozenset[str]:
    """Return the options of `program` that can take the next argument as their value."""
    return _split_names(_VALUE_OPTIONS_BY_PROGRAM.get(program, "")).union(DIRECTORY_OPTIONS[1:])


def get_config_options(program: str) -> frozenset[str]:
    """Return the options of `program` whose value is a configuration file."""
    return _split_names(f"{_COMMON_CONFIG_OPTIONS} {_CONFIG_OPTIONS_BY_PROGRAM.get(program, '')}")


def get_no_script_options(interpreter: str) -> frozenset[str]:
    return _split_names(_NO_SCRIPT_OPTIONS_BY_INTERPRETER.get(interpreter, "-e --eval -p --print -c --check"))


def split_options(
    arguments: Sequence[str], value_options: frozenset[str]
) -> tuple[dict[str, str], Sequence[str]]:
    """Return the leading options with their values, and the remaining arguments."""
    options: dict[str, str] = {}
    index = 0
    while index < len(arguments) and arguments[index].startswith("-"):
        name, equals, value = arguments[index].partition("=")
        index += 1
        if name[:2] in value_options and len(name) > 2:
            name, value = name[:2], name[2:]
        elif (
            not equals
            and index < len(arguments)
            and (name in value_options or arguments[index] == "pipefail")
        ):
            value = arguments[index]
            index += 1
        options[name] = value
    return options, arguments[index:]


def partition_arguments(
    arguments: Sequence[str], value_options: frozenset[str]
) -> tuple[dict[str, str], list[str]]:
    """Return the options at any position in `arguments`, and the positional arguments."""
    options: dict[str, str] = {}
    positional_arguments: list[str] = []
    while arguments:
        leading_options, arguments = split_options(arguments, value_options)
        options |= leading_options
        positional_arguments += arguments[:1]
        arguments = arguments[1:]
    return options, positional_arguments
