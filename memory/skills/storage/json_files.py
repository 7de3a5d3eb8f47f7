"""Read and write the library's JSON files, each of which records its format version."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from loomwork.workers.base.errors import InfrastructureError
from loomwork.workers.base.files import write_atomically

FORMAT_VERSION = 1


def read_versioned_json(path: Path, **defaults: Any) -> dict[str, Any]:
    """Read the fields named in `defaults`, checking their types. Return `defaults` if `path` is missing."""
    try:
        stored = json.loads(path.read_bytes())
        is_newer = stored["format"] > FORMAT_VERSION
        fields = {name: stored.get(name, default) for name, default in defaults.items()}
        if not is_newer and any(
            type(fields[name]) is not type(default) for name, default in defaults.items()
        ):
            raise TypeError("a field has the wrong type")
    except FileNotFoundError:
        return defaults
    except (ValueError, TypeError, KeyError) as error:
        raise InfrastructureError(
            f"{path} is corrupt ({error}).", next_step="Fix or move the file, which has not been changed."
        ) from None
    if is_newer:
        raise InfrastructureError(
            f"{path} was written by a newer Loomwork.", next_step="Upgrade Loomwork. The file is unchanged."
        )
    return fields


def format_versioned_json(fields: Mapping[str, Any]) -> str:
    return json.dumps({"format": FORMAT_VERSION, **fields}, indent=1) + "\n"


def write_versioned_json(path: Path, fields: Mapping[str, Any]) -> None:
    path.parent.mkdir(exist_ok=True)
    write_atomically(path, format_versioned_json(fields))
