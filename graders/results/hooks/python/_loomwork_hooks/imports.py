"""Hooks a test runner when it is imported, so that other programs have almost no overhead."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

PYTEST_PLUGIN = "_loomwork_hooks.pytest_hook"


def enable_pytest_plugin() -> None:
    """Set PYTEST_PLUGINS in-process: pytest would fail in an interpreter that cannot import the plugin."""
    plugins = os.environ.get("PYTEST_PLUGINS", "")
    if os.environ.get("LOOMWORK_REPORT_DIR") and PYTEST_PLUGIN not in plugins:
        os.environ["PYTEST_PLUGINS"] = f"{plugins},{PYTEST_PLUGIN}" if plugins else PYTEST_PLUGIN


class RunnerFinder:
    def __init__(self) -> None:
        self.is_searching = False
        self.hooks_by_module: dict[str, Callable[[ModuleType], None]] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name in ("pytest", "_pytest"):  # the console script imports the second name
            enable_pytest_plugin()
        if name not in self.hooks_by_module or self.is_searching:
            return None
        from importlib import util

        self.is_searching = True
        try:
            spec = util.find_spec(name)
        finally:
            self.is_searching = False
        if spec is None or not hasattr(spec.loader, "exec_module"):
            return spec
        loader: Any = spec.loader
        exec_module = loader.exec_module

        def exec_and_hook_module(module: ModuleType) -> None:
            # A loader may serve other modules too.
            loader.exec_module = exec_module
            exec_module(module)
            self.hooks_by_module[name](module)

        loader.exec_module = exec_and_hook_module
        return spec


def call_after_import(name: str, hook: Callable[[ModuleType], None]) -> None:
    if name in sys.modules:
        hook(sys.modules[name])
    if not any(isinstance(finder, RunnerFinder) for finder in sys.meta_path):
        sys.meta_path.insert(0, RunnerFinder())
    next(finder for finder in sys.meta_path if isinstance(finder, RunnerFinder)).hooks_by_module[name] = hook


def hook_unittest(unittest: ModuleType) -> None:
    from .unittest_hook import install_hook

    install_hook(unittest)


def install_finder() -> None:
    call_after_import("unittest", hook_unittest)
