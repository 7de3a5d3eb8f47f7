"""Runs at the start of each Python process of a verify command, so it must parse in any Python version."""

import os
import sys

_hook_directory = os.path.dirname(os.path.abspath(__file__))
_is_hook_entry = [os.path.abspath(entry) == _hook_directory for entry in sys.path]
# A sitecustomize on an earlier entry has already run, and imported this one.
_later_entries = sys.path[_is_hook_entry.index(True) if True in _is_hook_entry else 0 :]
_later_entries = [entry for entry in _later_entries if os.path.abspath(entry) != _hook_directory]

if os.environ.get("LOOMWORK_REPORT_DIR") and sys.hexversion >= 0x03070000:
    sys.path.insert(0, _hook_directory)
    __import__("_loomwork_hooks.imports", fromlist=["install_finder"]).install_finder()
    if os.path.exists(os.path.join(os.environ["LOOMWORK_REPORT_DIR"], "lines.index")):
        __import__("_loomwork_hooks.line_tracer").line_tracer.start_tracing(os.environ["LOOMWORK_REPORT_DIR"])
elif os.environ.get("LOOMWORK_REPORT_TRACE"):  # a child of a test, which must not find any sign of the hooks
    _user_modules = set(sys.modules)
    _hooks = __import__("_loomwork_hooks.line_tracer")
    _hooks.line_tracer.start_tracing(_hooks.child_processes.restore_environment())
    for _name in set(sys.modules) - _user_modules:
        del sys.modules[_name]
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _hook_directory]

if sys.hexversion >= 0x03050000:
    from importlib.machinery import PathFinder

    _shadowed_spec = PathFinder.find_spec("sitecustomize", _later_entries)
    if _shadowed_spec and _shadowed_spec.loader:
        from importlib.util import module_from_spec

        sys.modules["sitecustomize"] = module_from_spec(_shadowed_spec)
        _shadowed_spec.loader.exec_module(sys.modules["sitecustomize"])
else:
    # site ignores the ImportError that is raised if there is no other sitecustomize.
    _imp = __import__("imp")
    _imp.load_module("sitecustomize", *_imp.find_module("sitecustomize", _later_entries))
