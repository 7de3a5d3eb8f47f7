"""Imported only by the fork server, so that a forked CLI process has nothing left to import."""

import gc
import re
from importlib import import_module
from pathlib import Path

import loomwork

# These are scripts, or run inside another program.
_EXCLUDED_MODULES = re.compile(r"\.(__main__|hooks|migrations|demo|fetch_model)\b")
# Not a library that reads the environment or starts a thread at import, such as huggingface_hub or numpy.
_LAZILY_IMPORTED_LIBRARIES = (
    "aiosqlite",
    "anyio._backends._asyncio",
    "anyio._backends._trio",
    "anyio.from_thread",
    "pathspec",
    "sqlalchemy.dialects.sqlite",
    "sqlalchemy.ext.asyncio",
    "structlog",
    "tomlkit",
)


def _list_modules():
    package_directory = Path(loomwork.__path__[0])
    for path in sorted(package_directory.rglob("*.py", recurse_symlinks=True)):
        name = ".".join(path.relative_to(package_directory.parent).with_suffix("").parts)
        if not _EXCLUDED_MODULES.search(name):
            yield name.removesuffix(".__init__")


gc.disable()
for module_name in (*_LAZILY_IMPORTED_LIBRARIES, *_list_modules()):
    import_module(module_name)
# A collection in a child would write to every inherited object, and so copy every page.
gc.freeze()
gc.enable()
