"""Records that are stored on the forge, as HTML comments in the bodies and comments that Loomwork writes."""

import base64
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from loomwork.orchestrator.forge.models import ForgeComment, PullRequest
from loomwork.workers.base.serialization import alias

# A marker has a line to itself, so a quoted one does not match. `neutralize_text` breaks any other copy.
_MARKER_LINE = re.compile(r"^<!-- loomwork ([A-Za-z0-9+/=]+) -->[ \r]*$\n?", re.MULTILINE)
_get_type_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


@dataclass(frozen=True)
class PullRequestMarker:
    result_branch: str = field(metadata=alias("branch"))  # the same in all pull requests of a stack
    # By `commit_key`: the abbreviated id that the commit had on the result branch, or "" if it was not there.
    local_ids_by_key: dict[str, str] = field(default_factory=dict, metadata=alias("commits"))
    # The keys of the result's commits that earlier pull requests have merged.
    merged_keys: tuple[str, ...] = field(default=(), metadata=alias("merged"))
    graded_tree: str | None = field(default=None, metadata=alias("graded"))
    # The cost in US dollars and the token count, by goal name.
    usage_by_goal: dict[str, tuple[float, int]] = field(default_factory=dict, metadata=alias("usage"))
    issue_number: int | None = field(default=None, metadata=alias("issue"))  # set by `watch`


def format_marker(record: object) -> str:
    """Encode the dataclass `record`. In base64, its text can neither end the comment nor mention a user."""
    document = _get_type_adapter(type(record)).dump_json(record, by_alias=True)
    return f"<!-- loomwork {base64.b64encode(document).decode()} -->\n"


def read_marker[Record](
    record_type: type[Record], source: PullRequest | ForgeComment, current_user: str
) -> Record | None:
    """Return the record in the body of `source`, or None unless `current_user` is its author."""
    if source.author != current_user or not (match := _MARKER_LINE.search(source.body)):
        return None
    try:
        record: Record = _get_type_adapter(record_type).validate_json(base64.b64decode(match[1]))
    except ValueError:
        return None
    return record


def has_marker(body: str) -> bool:
    return bool(_MARKER_LINE.search(body))


def remove_markers(body: str) -> str:
    return _MARKER_LINE.sub("", body)
