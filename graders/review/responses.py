"""Parses the responses of judges and reviewers strictly: only a valid, explicit approval counts."""

from dataclasses import dataclass

from pydantic import BaseModel, ConfigDict, ValidationError

from loomwork.workers.agents.base import AgentExitStatus, AgentResult


class ResponseSchema(BaseModel):
    """The base class of structured model responses."""

    model_config = ConfigDict(strict=True, extra="forbid", defer_build=True)


@dataclass(frozen=True)
class QueryResult:
    is_approved: bool | None  # None if there was no valid response
    comments: str = ""
    permits_edits: bool = False
    score: int = 0


def parse_response[Response: ResponseSchema](
    response_type: type[Response], agent_result: AgentResult
) -> Response | None:
    try:
        return (
            response_type.model_validate(agent_result.answer)
            if agent_result.exit_status is AgentExitStatus.FINISHED
            else None
        )
    except ValidationError:
        return None


def build_unanswered_result(agent_result: AgentResult) -> QueryResult:
    cause = (
        "its answer could not be read"
        if agent_result.exit_status is AgentExitStatus.FINISHED
        else f"it {agent_result.exit_status}"
    )
    return QueryResult(None, f"{cause}: {agent_result.message[-500:]}")


def format_code_block(text: str, language: str = "") -> str:
    """Return `text` in a Markdown code fence that `text` cannot close."""
    fence = "```"
    while fence in text:
        fence += "```"
    return f"{fence}{language}\n{text}\n{fence}"
