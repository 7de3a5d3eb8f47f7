"""Decides whether a goal is clear enough to start agents on."""

import re

from pydantic import Field

from loomwork.graders.review.responses import (
    QueryResult,
    ResponseSchema,
    build_unanswered_result,
    format_code_block,
    parse_response,
)
from loomwork.workers.agents.base import AgentResult
from loomwork.workers.base.errors import InvalidRequestError

_VAGUE_WORDS = re.compile(
    r"better|best|improve\w*|enhance\w*|optimi[sz]e|polish|moderni[sz]e|refactor|clean\w*|tidy|nicer?|good"
    r"|great|awesome|perfect|faster|robust|stuff|things|everything|something|whatever|bugs|issues|problems"
    r"|tbd|todo|fixme|wip|xxx"
)
_FILLER_WORDS = re.compile(
    r"the|an?|it|its|this|that|our|my|all|any|some|and|or|of|to|in|up|so|is|be|as|bit|lot|more|much|very|really"
    r"|just|please|overall|general\w*|possible|i|we|you|want|need|should|can|make|do|fix|get|look|feel|work"
    r"|code|codebase|app|application|project|repo|repository|system|software|product|quality|performance"
    r"|goal|task|plan|title|here|etc"
)
_DEFAULT_QUESTIONS = (
    "- What should be different when this is done, as a user or a caller would see it?\n"
    "- Which files, modules or features does it concern?\n"
    "- Which test or command would show that it is done?"
)


class JudgeResponse(ResponseSchema):
    clear: bool = Field(description="Whether an engineer could start, and would know when to stop")
    questions: list[str] = Field(description="If it is not clear, the questions that would make it so")


def validate_goal_text(text: str) -> None:
    """Raise InvalidRequestError if `text` consists only of vague words and filler words."""
    words = re.findall(r"\w+", text.lower())
    if all(_VAGUE_WORDS.fullmatch(word) or _FILLER_WORDS.fullmatch(word) for word in words):
        raise build_unclear_goal_error(_DEFAULT_QUESTIONS, "too vague to work on" if words else "empty")


def build_unclear_goal_error(
    questions: str, reason: str = "not clear enough to work on"
) -> InvalidRequestError:
    return InvalidRequestError(
        f"The goal is {reason}.",
        evidence=questions,
        next_step="Answer these questions in the goal file, then run the same command again.",
    )


def build_judge_prompt(goal_text: str, verify_command: str) -> str:
    return (
        "Coding agents are about to work on this goal unattended, in the repository that you are in. "
        "Decide whether it is clear enough. Look at the code if that helps.\n\n"
        "It is clear if a capable engineer could start without asking anything and would know when to stop. "
        "Details that the code settles, or that any sensible choice would settle, need not be given. "
        "Call it unclear only if the work would probably be wasted.\n\n"
        f"The work will be checked with `{verify_command}`.\n\n{format_code_block(goal_text, 'markdown')}\n"
    )


def parse_judge_response(agent_result: AgentResult) -> QueryResult:
    if not (response := parse_response(JudgeResponse, agent_result)):
        return build_unanswered_result(agent_result)
    if response.clear:
        return QueryResult(True)
    return QueryResult(
        False, "\n".join(f"- {question}" for question in response.questions) or _DEFAULT_QUESTIONS
    )
