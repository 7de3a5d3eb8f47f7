"""The user's command for one task. `status` imports this module, so it imports nothing slow."""

from dataclasses import dataclass, field

from loomwork.orchestrator.journal.events import CommandAction
from loomwork.workers.base.serialization import alias


@dataclass(frozen=True)
class TaskCommand:
    """A command for one task. It stays in the inbox until its `CommandApplied` event is in the journal.

    A crash before that applies it again, which must have the same result.
    """

    action: CommandAction
    task: str
    text: str = field(default="", metadata=alias("note"))  # the note or the answer
    # The snapshot to approve, or the commit of a rejected task that the user has dropped by a rebase.
    commit: str | None = None
    id: str = ""  # assigned by the inbox
    # `text` is not the user's: `watch` took it from comments and logs on the forge.
    is_forwarded: bool = field(default=False, metadata=alias("forwarded"))
