"""The `limit` parameter, which bounds the size of a result."""

from typing import Annotated

from loomwork.workers.base.errors import InvalidRequestError

Limit = Annotated[int, "Maximum number of results"]
_MAX_LIMIT = 100_000


def validate_limit(limit: int) -> None:
    if not 1 <= limit <= _MAX_LIMIT:
        raise InvalidRequestError(
            f"limit must be between 1 and {_MAX_LIMIT:,}, got {limit}.",
            next_step="Pass a limit in that range.",
        )
