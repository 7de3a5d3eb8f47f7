"""The names of the files that describe a project, and what each kind of file is consulted for."""

from enum import Flag, auto

REQUIREMENTS_GLOBS = ("*requirements*.txt", "requirements/*.txt")
TEST_GROUPS = ("dev", "test", "tests", "testing")  # the extras and dependency groups that tests need


class ManifestRole(Flag):
    SETUP_INPUT = auto()  # setup runs again when it changes
    PATH_DEPENDENCIES = auto()  # it can name projects outside the repository
    PROJECT_ROOT = auto()  # its directory is a project


_SETUP, _PATHS, _ROOT = ManifestRole
_GLOBS_BY_ROLES = {
    _SETUP | _PATHS | _ROOT: (
        "pyproject.toml setup.py *requirements*.txt Pipfile package.json Cargo.toml go.mod Gemfile "
        "composer.json mix.exs pom.xml Package.swift"
    ),
    _SETUP | _PATHS: (
        "*requirements*.in deno.json* go.work *.gemspec pubspec.yaml *.gradle *.gradle.kts *.csproj *.fsproj"
    ),
    _SETUP | _ROOT: "setup.cfg tox.ini",
    _SETUP: (
        "requirements/* constraints*.txt *.lock *.lockb pylock*.toml environment.y*ml .python-version "
        ".tool-versions .nvmrc package-lock.json npm-shrinkwrap.json pnpm-*.yaml .npmrc .yarnrc* go.sum "
        "*.lockfile libs.versions.toml packages.lock.json Package.resolved conanfile.* vcpkg.json"
    ),
    _PATHS: "pnpm-workspace.yaml tsconfig*.json CMakeLists.txt",
    _ROOT: "requirements/*.txt pytest.ini manage.py build.gradle* .rspec phpunit*.xml* *.sln*",
}


def list_manifest_globs(role: ManifestRole) -> list[str]:
    return [glob for roles, globs in _GLOBS_BY_ROLES.items() if role in roles for glob in globs.split()]
