"""Parameters that several tools of `loomwork run` share."""

from typing import Annotated

MAX_WAIT_SECONDS = 600

GoalParameter = Annotated[str | None, "The goal's file or branch; by default, the goal that ran last"]
