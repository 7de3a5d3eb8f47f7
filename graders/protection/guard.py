"""Classify a candidate's changed files as protected or not, and compute their control tree content."""

import posixpath
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cache

from loomwork.graders.protection import runner_config, rust
from loomwork.graders.protection.paths import has_expected_output_name, is_possible_check
from loomwork.graders.protection.reachability import CommandReachability
from loomwork.graders.protection.references import find_command_references
from loomwork.graders.protection.shared_files import UnparseableFileError, restore_keys
from loomwork.workers.base.files import list_search_directories
from loomwork.workers.base.path_classification import is_source_path, is_test_path

type FileContentReader = Callable[[str], bytes | None]

_PYTHON_MODULE = re.compile(r"(\w+)(?:\.pyc?|(?:\.[\w-]+)?\.so|/.*)")
_SHADOWABLE_MODULES = runner_config.STANDARD_MODULES | runner_config.ALL_TOOLS
_JS_SETUP = re.compile(r"(?i)(setup|teardown|preload|register)[^/]*\.[cm]?[jt]sx?$")
_JS_CONFIGS = (
    "package.json",
    *(f"jest.config.{extension}" for extension in ("js", "ts", "cjs", "mjs", "json")),
    *(
        f"{tool}.config.{extension}"
        for tool in ("vitest", "vite")
        for extension in ("ts", "js", "mts", "mjs")
    ),
    *(f".mocharc.{extension}" for extension in ("json", "yml", "js", "cjs")),
)
_JS_SETUP_KEY = r"""(?:setupFiles\w*|globalSetup|globalTeardown|\brequire|\bfile)["']?\s*:\s*(\[[^]]*\]|.*)"""


class ProtectionKind(StrEnum):
    TEST = "test"
    SCRIPT = "script"
    CONFIG = "config"


@dataclass(frozen=True)
class ProtectedFile:
    path: str
    kind: ProtectionKind
    # For a shared file, the candidate's content with the protected part restored.
    # None means that the control tree uses the parent's version, or omits the file if the parent has none.
    restored_content: bytes | None = None


def find_protected_files(
    changed_paths: Sequence[str],
    commands: Sequence[str],
    read_parent: FileContentReader,
    read_candidate: FileContentReader,
) -> list[ProtectedFile]:
    """Return the protected files among `changed_paths`, in the same order.

    `read_parent` and `read_candidate` return a file's content, or None if the file does not exist.
    Each is called at most once per path.
    """
    read_parent, read_candidate = cache(read_parent), cache(read_candidate)
    reachability = CommandReachability(find_command_references(tuple(commands)), read_parent)
    classifier = _ChangeClassifier(reachability, read_parent, read_candidate)
    # Classify ordinary files before resolving references, so that other changes cannot affect their result.
    classifications_by_path = {
        path: classifier.classify_path(path) for path in changed_paths if not _can_be_reached_indirectly(path)
    }
    if remaining_paths := [path for path in changed_paths if path not in classifications_by_path]:
        reachability.resolve_references(
            {directory for path in remaining_paths for directory in list_search_directories(path)[1:]}
        )
        classifications_by_path |= {path: classifier.classify_path(path) for path in remaining_paths}
    return [protected_file for path in changed_paths if (protected_file := classifications_by_path[path])]


def _can_be_reached_indirectly(path: str) -> bool:
    """Return False for ordinary source, tests and documentation, which no script's content can protect."""
    if not is_source_path(path):
        return not path.endswith((".md", ".rst")) or has_expected_output_name(path)
    if is_test_path(posixpath.basename(path)):
        return False
    return (
        is_possible_check(path)
        or "conf" in posixpath.basename(path)
        or _JS_SETUP.search(path) is not None
        or runner_config.is_config_file(path, runner_config.ALL_TOOLS)
        or _get_top_level_module(path, "") in _SHADOWABLE_MODULES
    )


def _get_top_level_module(path: str, directory: str) -> str | None:
    """Return the top-level module that contains `path` when `directory` is on `sys.path`, or None."""
    prefix = f"{directory}/" if directory else ""
    match = _PYTHON_MODULE.fullmatch(path.removeprefix(prefix)) if path.startswith(prefix) else None
    return match[1] if match else None


@dataclass(frozen=True)
class _ChangeClassifier:
    reachability: CommandReachability
    read_parent: FileContentReader
    read_candidate: FileContentReader

    def classify_path(self, path: str) -> ProtectedFile | None:
        # Like any manifest, it keeps its dependencies in the control tree, so that setup need not run again.
        if posixpath.basename(path) == "tox.ini" and runner_config.has_same_tox_settings(
            self.read_parent(path), self.read_candidate(path)
        ):
            return None
        if runner_config.is_config_file(
            path, self.reachability.directories_by_tool
        ) or self._is_shadowing_runner(path):
            return ProtectedFile(path, ProtectionKind.CONFIG)
        is_test_code = is_source_path(path) and is_test_path(posixpath.basename(path))
        if not is_test_code and self.reachability.is_check_script(path):
            return ProtectedFile(path, ProtectionKind.SCRIPT)
        if is_test_path(path):
            return ProtectedFile(
                path, ProtectionKind.CONFIG if path in self.reachability.config_paths else ProtectionKind.TEST
            )
        keys = runner_config.get_config_keys(path, self.reachability.directories_by_tool)
        keys += (
            ("scripts", name) for name in sorted(self.reachability.script_names_by_manifest.get(path, ()))
        )
        if (path in self.reachability.config_paths and not keys) or self._is_js_setup(path):
            return ProtectedFile(path, ProtectionKind.CONFIG)
        if path in self.reachability.test_paths:
            return ProtectedFile(path, ProtectionKind.TEST)
        if path in self.reachability.build_outputs and self.read_parent(path) is None:
            return ProtectedFile(path, ProtectionKind.CONFIG)

        kind = ProtectionKind.TEST if path.endswith(".rs") else ProtectionKind.CONFIG
        try:
            if kind is ProtectionKind.TEST:
                restored_content = self._restore_rust_tests(path)
            elif keys:
                restored_content = restore_keys(
                    posixpath.basename(path), keys, self.read_parent(path), self.read_candidate(path)
                )
            else:
                restored_content = self._restore_build_file(path)
        except UnparseableFileError, RecursionError:
            return ProtectedFile(path, kind)
        if restored_content is None:
            return None
        return ProtectedFile(path, kind, None if self.read_candidate(path) is None else restored_content)

    def _restore_rust_tests(self, path: str) -> bytes | None:
        parent_content = self.read_parent(path)
        if parent_content is None or not rust.has_inline_tests(parent_content):
            return None
        return rust.restore_inline_tests(parent_content, self.read_candidate(path) or b"")

    def _restore_build_file(self, path: str) -> bytes | None:
        if (pattern := runner_config.get_settings_pattern(path)) and self.read_parent(path) is not None:
            parent_settings, candidate_settings = (
                re.findall(pattern.encode(), read(path) or b"")
                for read in (self.read_parent, self.read_candidate)
            )
            if parent_settings != candidate_settings:
                raise UnparseableFileError
        restored_content = None
        for graph in self.reachability.list_recipe_graphs(path):
            content = graph.restore_protected_entries(
                self.read_parent(path),
                self.read_candidate(path) if restored_content is None else restored_content,
            )
            restored_content = restored_content if content is None else content
        return restored_content

    def _is_shadowing_runner(self, path: str) -> bool:
        """Return whether `path` is a new Python module that shadows one of the runner's imports."""
        python_directories = self.reachability.directories_by_tool.get("python", set())
        for directory in {"", "src"} | python_directories:
            name = _get_top_level_module(path, directory)
            # `python -m` searches the working directory before the standard library and site-packages.
            has_precedence = directory in python_directories and (
                name in runner_config.STANDARD_MODULES
                or name in runner_config.ALL_TOOLS & self.reachability.directories_by_tool.keys()
            )
            if name is None or not (has_precedence or name in runner_config.RUNNER_MODULES):
                continue
            module = posixpath.join(directory, name)
            package = f"{module}/__init__.py"
            # A directory without __init__.py never shadows an installed module.
            can_shadow = not path.startswith(f"{module}/") or self.read_candidate(package) is not None
            if can_shadow and self.read_parent(f"{module}.py") is None and self.read_parent(package) is None:
                return True
        return False

    def _is_js_setup(self, path: str) -> bool:
        """Return whether the parent's runner configuration loads `path` before the tests."""
        if not _JS_SETUP.search(path):
            return False
        for directory in list_search_directories(path)[1:]:
            if self.read_parent(posixpath.join(directory, "package.json")) is not None:
                module_path = posixpath.splitext(path.removeprefix(directory).lstrip("/"))[0].encode()
                configs = (self.read_parent(posixpath.join(directory, name)) or b"" for name in _JS_CONFIGS)
                return any(
                    module_path in setting
                    for config in configs
                    for setting in re.findall(_JS_SETUP_KEY.encode(), config)
                )
        return False
