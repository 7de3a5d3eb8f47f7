"""Decides whether a labelled issue may start work."""

from collections.abc import Callable

from loomwork.orchestrator.forge.models import Issue
from loomwork.orchestrator.forge.protocol import Forge


def find_trust_problem(
    forge: Forge, issue: Issue, label: str, has_write_access: Callable[[str], bool] | None = None
) -> str | None:
    """Return why `issue` must wait, or None if a user with write access labelled its current text.

    A caller that checks many issues passes a memoized `forge.has_write_access`.
    """
    has_write_access = has_write_access or forge.has_write_access
    history = forge.get_issue_history(issue, label)
    next_step = f"To start it, a user with write access must remove the label `{label}` and add it again."
    if history.labelling is None or not has_write_access(history.labelling.actor):
        return f"Issue #{issue.number} was not labelled by a user with write access. {next_step}"
    for edit in history.edits:
        # Times have a resolution of one second, so an edit in the same second may have come later.
        if edit.time >= history.labelling.time and not has_write_access(edit.actor):
            return (
                f"Issue #{issue.number} may have been edited after it was labelled, by "
                f"{edit.actor or 'an unknown user'}, who has no write access. {next_step}"
            )
    return None
