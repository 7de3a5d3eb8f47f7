"""Resolves a user's reference to a task: its id, handle or title, or a prefix of one of them."""

import re
from collections.abc import Iterable, Mapping

from loomwork.workers.base.errors import InvalidRequestError
from loomwork.workers.base.text import compute_short_hash, format_list

_GENERATED_ID = re.compile(r"(?P<slug>[a-z0-9-]{1,32}?)(?:-[0-9a-f]{6}){1,3}(?:-\d+)?")
_MAX_HANDLE_SLUG_LENGTH = 12
_HANDLE_HASH_LENGTH = 5


def get_task_handle(task_id: str) -> str:
    """Return the name to show for a task: its id or, for a long generated id, its first words and a hash.

    The handle depends only on `task_id`, so it is as stable as the id, and is never stored.
    """
    is_long = len(task_id) > _MAX_HANDLE_SLUG_LENGTH + len("-000000")
    if not (is_long and (match := _GENERATED_ID.fullmatch(task_id))):
        return task_id
    whole_words = f"{match['slug']}-"[: _MAX_HANDLE_SLUG_LENGTH + 1].rpartition("-")[0]
    slug = whole_words or match["slug"][:_MAX_HANDLE_SLUG_LENGTH]
    return f"{slug}-{compute_short_hash(task_id)[:_HANDLE_HASH_LENGTH]}"


def format_task_handles(task_ids: Iterable[str], max_count: int = 5) -> str:
    return format_list(list(map(get_task_handle, task_ids)), max_count)


def find_task_id(query: str, titles_by_id: Mapping[str, str]) -> str | None:
    """Return the id of the task that matches `query`, or None. Raise if several tasks match."""
    if query in titles_by_id:
        return query
    prefix = query.lower()
    names_by_id = {
        task_id: (task_id.lower(), get_task_handle(task_id), title.lower())
        for task_id, title in titles_by_id.items()
    }
    matching_ids = [task_id for task_id, names in names_by_id.items() if prefix in names] or [
        task_id for task_id, names in names_by_id.items() if any(name.startswith(prefix) for name in names)
    ]
    if len(matching_ids) > 1:
        handles = set(map(get_task_handle, matching_ids))
        names = handles if len(handles) == len(matching_ids) else matching_ids
        raise InvalidRequestError(
            f"Several tasks match {query!r}.", next_step=f"Specify one of: {format_list(names, 20)}"
        )
    return next(iter(matching_ids), None)


def build_unknown_task_error(query: str, task_ids: Iterable[str]) -> InvalidRequestError:
    return InvalidRequestError(
        f"There is no task {query}.", next_step=f"The tasks are: {format_task_handles(task_ids, 20)}"
    )
