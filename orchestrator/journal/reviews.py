"""What a task waits for, and what the user has decided about it.

A `UserReview` is derived from events alone, by the same function in a run and when the journal is read.
"""

import typing
from dataclasses import dataclass, replace
from enum import Enum, auto

from loomwork.graders.gate.verdicts import RejectionKind
from loomwork.orchestrator.journal.events import (
    AttemptStarted,
    CandidateLanded,
    CandidateRejected,
    CommandAction,
    CommandApplied,
    InputRequested,
    LandingRemoved,
)

OpeningEvent = InputRequested | CommandApplied | LandingRemoved  # a task without these has no review
ReviewEvent = OpeningEvent | AttemptStarted | CandidateRejected | CandidateLanded


class ReviewStage(Enum):
    NONE = auto()
    WAITING = auto()  # for the user's response to `request`
    APPROVED = auto()  # the snapshot of `request` has yet to be graded
    REPLAY = auto()  # the commit of `removal` has yet to be graded again
    RETRY = auto()  # the user asked for another attempt, which has yet to start


@dataclass(frozen=True)
class UserReview:
    text_hash: str = ""  # of the task's text that all of this applies to
    stage: ReviewStage = ReviewStage.NONE
    request: InputRequested | None = None
    notes: tuple[str, ...] = ()  # the user's notes and answers, for the prompts of all later attempts
    approved_digests: frozenset[str] = frozenset()  # of the protected edits that the user has approved
    removal: LandingRemoved | None = None  # set until the task lands again
    replay_rejection: CandidateRejected | None = None  # why the commit of `removal` did not land again

    @property
    def is_unlanded(self) -> bool:
        """Whether the journal has no landing of the task since the last request, command or removal."""
        return bool(self.removal) or self.stage is not ReviewStage.NONE


def apply_review_event(review: UserReview, event: ReviewEvent) -> UserReview:
    """Return the review of `event.task` after `event`."""
    if isinstance(event, CommandApplied) and event.refusal:
        return review
    if isinstance(event, OpeningEvent) and event.text_hash != review.text_hash:
        review = UserReview(event.text_hash)
    match event:
        case InputRequested():
            return replace(review, stage=ReviewStage.WAITING, request=event)
        case CommandApplied():
            return _apply_command(review, event)
        case LandingRemoved():
            stage = ReviewStage.NONE if event.replay_index is None else ReviewStage.REPLAY
            return replace(review, stage=stage, request=None, removal=event, replay_rejection=None)
        case _ if not review.text_hash:
            return review
        case AttemptStarted():
            return replace(review, stage=ReviewStage.NONE, request=None, replay_rejection=None)
        case CandidateRejected(rejection_kind=RejectionKind.SUPERSEDED):
            return review
        case CandidateRejected():
            replay_rejection = event if review.stage is ReviewStage.REPLAY else None
            return replace(review, stage=ReviewStage.NONE, request=None, replay_rejection=replay_rejection)
        case CandidateLanded():
            return UserReview(review.text_hash, notes=review.notes, approved_digests=review.approved_digests)
        case _:
            typing.assert_never(event)


def _apply_command(review: UserReview, event: CommandApplied) -> UserReview:
    stage, note = ReviewStage.RETRY, f"The user says: {event.text}"
    match event.action:
        case CommandAction.APPROVE:
            digests = review.approved_digests.union(review.request.edit_digests if review.request else ())
            return replace(review, stage=ReviewStage.APPROVED, approved_digests=digests)
        case CommandAction.ANSWER if review.request:
            # Further lines are quoted, so that a reviewer cannot mistake one for the user's text.
            question = "\n> ".join(review.request.text.splitlines())
            note = f"You asked: {question}\n\nThe user answers: {event.text}"
        case CommandAction.REJECT:
            stage, note = ReviewStage.NONE, f"The user rejected the earlier work, and says: {event.text}"
            review = replace(review, approved_digests=frozenset())
        case CommandAction.CANCEL:
            stage = ReviewStage.NONE
    notes = (*review.notes, note) if event.text and note not in review.notes[-1:] else review.notes
    return replace(review, stage=stage, request=None, notes=notes)
