"""GraphQL queries for what GitHub's REST API lacks: edit history, and a cheap summary of pull requests."""

from typing import Any

import httpx2
from pydantic import AliasPath, AwareDatetime, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from loomwork.orchestrator.forge.cache import hash_text
from loomwork.orchestrator.forge.errors import ForgeRequestError, ForgeUnavailableError
from loomwork.orchestrator.forge.models import IssueEvent, PullRequest, PullRequestState
from loomwork.orchestrator.forge.payloads import DELETED_USER
from loomwork.orchestrator.forge.rate_limits import is_rate_limited
from loomwork.orchestrator.forge.transport import OUTAGE_RETRY_SECONDS, ForgeTransport

# GET /user rejects the token of an app, such as the one that Actions provides.
VIEWER_QUERY = "query { viewer { login } }"
PULL_REQUESTS_QUERY = """
query($owner: String!, $name: String!, $cursor: String) {
  repository(owner: $owner, name: $name) {
    page: pullRequests(states: OPEN, first: 100, after: $cursor) {
      pageInfo { hasNextPage endCursor }
      nodes {
        number url title body isDraft isCrossRepository headRefName headRefOid baseRefName updatedAt
        author { __typename login }
        comments { totalCount }
        reviews { totalCount }
        commits(last: 1) { nodes { commit { statusCheckRollup { contexts {
          checkRunCountsByState { state count }
          statusContextCountsByState { state count }
        } } } } }
      }
    }
  }
}"""
TIMELINE_QUERY = """
query($owner: String!, $name: String!, $number: Int!, $cursor: String) {
  repository(owner: $owner, name: $name) {
    issue(number: $number) {
      updatedAt
      page: timelineItems(itemTypes: [LABELED_EVENT, RENAMED_TITLE_EVENT], first: 100, after: $cursor) {
        pageInfo { hasNextPage endCursor }
        nodes {
          ... on LabeledEvent { time: createdAt actor { __typename login } label { name } }
          ... on RenamedTitleEvent { time: createdAt actor { __typename login } }
        }
      }
    }
  }
}"""
EDITS_QUERY = """
query($owner: String!, $name: String!, $number: Int!, $cursor: String) {
  repository(owner: $owner, name: $name) {
    issue(number: $number) {
      updatedAt
      page: userContentEdits(first: 100, after: $cursor) {
        pageInfo { hasNextPage endCursor }
        nodes { time: editedAt actor: editor { __typename login } }
      }
    }
  }
}"""
_STATUS_CODES_BY_ERROR_TYPE = {"NOT_FOUND": 404, "FORBIDDEN": 403, "INSUFFICIENT_SCOPES": 403}


class _GraphqlModel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)


class _GraphqlActor(BaseModel):
    type_name: str = Field(alias="__typename")
    login: str


def _get_login(actor: _GraphqlActor | None) -> str:
    """Return the login as REST spells it, so that an app is not mistaken for a user with the same name."""
    if actor is None:
        return DELETED_USER
    return actor.login.removesuffix("[bot]") + ("[bot]" if actor.type_name == "Bot" else "")


class ViewerReply(BaseModel):
    login: str = Field(validation_alias=AliasPath("data", "viewer", "login"))


class PullRequestNode(_GraphqlModel):
    number: int
    url: str
    title: str
    body: str
    author: _GraphqlActor | None
    is_draft: bool
    is_cross_repository: bool
    head_ref_name: str
    head_ref_oid: str
    base_ref_name: str
    # These fields only contribute to `PullRequest.cache_version`.
    updated_at: str
    comments: object
    reviews: object
    commits: object

    def to_pull_request(self, *, is_complete: bool) -> PullRequest:
        return PullRequest(
            number=self.number,
            url=self.url,
            title=self.title,
            body=self.body,
            author=_get_login(self.author),
            state=PullRequestState.OPEN,
            is_draft=self.is_draft,
            head_branch=self.head_ref_name,
            head_commit=self.head_ref_oid,
            base_branch=self.base_ref_name,
            cache_version=hash_text(self.model_dump_json()) if is_complete else None,
        )


class EventNode(_GraphqlModel):
    time: AwareDatetime
    actor: _GraphqlActor | None
    label: str | None = Field(default=None, validation_alias=AliasPath("label", "name"))

    def to_event(self) -> IssueEvent:
        return IssueEvent(_get_login(self.actor), self.time)


class GraphqlPage[Node](BaseModel):
    nodes: list[Node]
    has_next_page: bool = Field(validation_alias=AliasPath("pageInfo", "hasNextPage"))
    end_cursor: str | None = Field(validation_alias=AliasPath("pageInfo", "endCursor"))


class PullRequestsReply(BaseModel):
    page: GraphqlPage[PullRequestNode] = Field(validation_alias=AliasPath("data", "repository", "page"))
    errors: list[object] = []


class EventsReply(BaseModel):
    page: GraphqlPage[EventNode] = Field(validation_alias=AliasPath("data", "repository", "issue", "page"))
    updated_at: AwareDatetime = Field(validation_alias=AliasPath("data", "repository", "issue", "updatedAt"))


class _GraphqlFailure(BaseModel):
    type: str = ""
    message: str = ""
    path: list[str | int] = []


class _GraphqlFailures(BaseModel):
    errors: list[_GraphqlFailure] = []


class GraphqlClient:
    def __init__(self, transport: ForgeTransport) -> None:
        self._transport = transport
        self._url = transport.api_url.removesuffix("/v3") + "/graphql"

    def run_query[Reply](self, query: str, reply_type: type[Reply], **variables: Any) -> Reply:
        text = self._transport.send(
            "POST",
            self._url,
            is_rejected=self._is_rate_limited,
            json={"query": query, "variables": variables},
        ).text
        for error in self._list_errors(text):
            # A token may lack access to checks, which `pr` does not need.
            if "statusCheckRollup" in error.path:
                continue
            evidence = self._transport.format_evidence(error.message)
            if status_code := _STATUS_CODES_BY_ERROR_TYPE.get(error.type):
                raise ForgeRequestError(
                    "GitHub rejected a query.",
                    status_code=status_code,
                    evidence=evidence,
                    next_step="Check the repository's name, and the token's permissions in docs/forges.md.",
                )
            raise ForgeUnavailableError(
                "GitHub could not answer a query.",
                retry_after_seconds=OUTAGE_RETRY_SECONDS,
                evidence=evidence,
            )
        return self._transport.parse(text, reply_type)

    def list_pages[Reply: (PullRequestsReply, EventsReply)](
        self, query: str, reply_type: type[Reply], **variables: Any
    ) -> list[Reply]:
        replies = [self.run_query(query, reply_type, **variables)]
        while (page := replies[-1].page).has_next_page:
            replies.append(self.run_query(query, reply_type, **variables, cursor=page.end_cursor))
        return replies

    def _list_errors(self, text: str) -> list[_GraphqlFailure]:
        return self._transport.parse(text, _GraphqlFailures).errors

    def _is_rate_limited(self, response: httpx2.Response) -> bool:
        if response.is_success:  # GraphQL reports a rate limit with the status 200
            return any(
                error.type.startswith("RATE_LIMIT") or "rate limit" in error.message.lower()
                for error in self._list_errors(response.text)
            )
        return is_rate_limited(response)
