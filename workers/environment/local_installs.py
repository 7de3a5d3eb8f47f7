"""Finds the sources of the packages that were installed as copies of a directory, by `pip install .`."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

_SOURCE_ROOTS = ("src", "lib", "python", ".")


def iterate_source_roots(site_directory: Path) -> Iterator[Path]:
    """Yield each directory from which a package in `site_directory` was copied, as a `sys.path` entry."""
    for origin_path in sorted(site_directory.glob("*.dist-info/direct_url.json")):
        with suppress(OSError, ValueError, KeyError):  # KeyError: the origin is an archive or a repository
            origin = json.loads(origin_path.read_bytes())
            if origin["dir_info"].get("editable"):
                continue
            project_directory = Path(unquote(urlsplit(origin["url"]).path), origin.get("subdirectory", ""))
            # Each line of RECORD starts with the path of an installed file.
            paths = (
                line.partition(",")[0] for line in origin_path.with_name("RECORD").read_text().splitlines()
            )
            modules = [path for path in paths if path.endswith(".py") and not path.startswith("..")]
            for root in _SOURCE_ROOTS:
                if any((project_directory / root / module).is_file() for module in modules):
                    yield project_directory / root
                    break
