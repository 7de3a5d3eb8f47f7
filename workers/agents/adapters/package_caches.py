"""Locates the user's package caches, for an agent whose own sandbox allows only the listed paths."""

import os
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from loomwork.workers.agents.adapters.base import resolve_user_directory
from loomwork.workers.agents.base import AgentInvocation

_IS_MACOS = sys.platform == "darwin"


@dataclass(frozen=True)
class _PackageCache:
    variable: str  # overrides `home_path`; may be empty
    home_path: str
    programs: tuple[str, ...]  # if one is on PATH or in the slot, a missing directory is created
    subdirectory: str = ""


_PACKAGE_CACHES = (
    _PackageCache("XDG_CACHE_HOME", ".cache", ("pnpm", "pre-commit", "yarn")),
    _PackageCache("", "Library/Caches", ()),
    _PackageCache("CARGO_HOME", ".cargo", ("cargo",)),  # its lock files are at the top level
    _PackageCache("RUSTUP_HOME", ".rustup", ()),
    _PackageCache("GOPATH", "go", ("go",), "pkg"),  # modules and the checksum database
    _PackageCache("GOMODCACHE", "go/pkg/mod", ("go",)),
    _PackageCache("MAVEN_USER_HOME", ".m2", ("mvn", "mvnw")),
    _PackageCache("GRADLE_USER_HOME", ".gradle", ("gradle", "gradlew")),
    _PackageCache("PNPM_HOME", "Library/pnpm" if _IS_MACOS else ".local/share/pnpm", ("pnpm",)),
    _PackageCache("XDG_DATA_HOME", ".local/share", ("pnpm",), "pnpm"),
    _PackageCache("XDG_STATE_HOME", ".local/state", ("pnpm",), "pnpm"),
    _PackageCache("BUN_INSTALL", ".bun", ("bun",), "install/cache"),
    _PackageCache("BUN_INSTALL_CACHE_DIR", ".bun/install/cache", ()),
    _PackageCache("YARN_GLOBAL_FOLDER", ".yarn/berry", ("yarn",)),
    _PackageCache("NUGET_PACKAGES", ".nuget/packages", ("dotnet",)),
)


def prepare_package_caches(invocation: AgentInvocation, denied_paths: Sequence[Path]) -> list[Path]:
    """Return the cache directories, except any that is in `denied_paths` or contains a protected path."""
    environment = invocation.environment
    search_path = os.pathsep.join((str(invocation.directory), environment.get("PATH", "")))
    protected_paths = [
        *invocation.sandbox.read_only_paths,
        invocation.checkout_directory or invocation.directory,
    ]
    directories = []
    for cache in _PACKAGE_CACHES:
        base_directory = resolve_user_directory(environment, cache.variable, cache.home_path)
        directory = Path(str(base_directory).partition(os.pathsep)[0], cache.subdirectory)  # GOPATH is a list
        if not directory.is_absolute() or any(path.is_relative_to(directory) for path in protected_paths):
            continue
        if any(map(directory.is_relative_to, denied_paths)):
            continue
        if not directory.exists() and any(shutil.which(name, path=search_path) for name in cache.programs):
            with suppress(OSError):  # the tool reports the error if it needs the directory
                directory.mkdir(parents=True)
        directories.append(directory)
    return list(dict.fromkeys(directories))
