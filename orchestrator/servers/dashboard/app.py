"""The dashboard's server. The token is the first path segment, since a cookie would leak to other ports."""

import json
import os
import secrets
from collections.abc import Awaitable, Callable
from contextlib import closing
from dataclasses import is_dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, TypeAdapter, ValidationError
from starlette.requests import HTTPConnection, Request
from starlette.responses import Response
from starlette.routing import Mount, Route, Router

from loomwork.orchestrator.context import ToolContext, open_project_resources
from loomwork.orchestrator.operations.diff_ranges import DiffRangeFinder
from loomwork.orchestrator.servers.dashboard.actions import ActionRequest, DashboardActionRunner
from loomwork.orchestrator.servers.dashboard.goal_api import DashboardGoalApi
from loomwork.orchestrator.servers.dashboard.goal_cache import GoalCache
from loomwork.orchestrator.servers.dashboard.task_api import DashboardTaskApi
from loomwork.orchestrator.servers.dashboard.tool_api import call_tool, read_wiki_page
from loomwork.orchestrator.servers.http_server import is_valid_token, serve_app
from loomwork.orchestrator.servers.listener import TcpListener
from loomwork.orchestrator.servers.mcp.client_registry import list_connected_clients
from loomwork.workers.base.concurrency import open_task_group
from loomwork.workers.base.errors import InvalidRequestError, convert_to_user_error
from loomwork.workers.base.secrets import SecretRedactor
from loomwork.workers.base.serialization import get_field_values
from loomwork.workers.base.text import strip_control_sequences

_SECURITY_HEADERS = {
    # With Trusted Types and no policy, the browser refuses to parse any string as HTML.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}

type _Number = Annotated[int, Field(ge=0, lt=2**31)]


async def serve_dashboard(directory: Path, address: str, on_ready: Callable[[str], None]) -> None:
    token = secrets.token_urlsafe(24)

    def authenticate_request(request: HTTPConnection) -> bool | None:
        return is_valid_token(request.scope["path"].removeprefix("/").partition("/")[0], token) or None

    async with open_project_resources(directory) as resources, open_task_group() as task_group:
        goal_cache = GoalCache(resources)
        await resources.get_store()  # report an unusable store before the URL is printed
        with (
            closing(DiffRangeFinder(resources.project)) as range_finder,
            closing(TcpListener.from_address(address)) as listener,
        ):
            routes = [
                *_build_file_routes(),
                *_build_goal_routes(
                    DashboardGoalApi(goal_cache), DashboardActionRunner(goal_cache, task_group)
                ),
                *_build_task_routes(DashboardTaskApi(goal_cache, range_finder)),
                *_build_tool_routes(ToolContext(resources)),
            ]
            on_ready(f"{listener.url}/{token}/")
            await serve_app(listener, Router([Mount(f"/{token}", routes=routes)]), authenticate_request)


class _ApiQuery(BaseModel):
    """The query parameters of all routes. Each route reads those that it needs."""

    goal: str = ""
    task: str = ""
    version: str | None = None
    run: _Number = 0
    attempt: _Number | None = None
    check: _Number = 0
    pages: Annotated[int, Field(ge=1, le=1000)] = 1
    raw: bool = False
    base: str = ""
    target: str = ""
    file: str = ""
    context: _Number = 3
    name: str = ""


def _build_file_routes() -> list[Route]:
    files_by_name = {file.name: file for file in Path(__file__).with_name("page").iterdir()}
    files_by_name[""] = files_by_name["index.html"]
    return [
        _create_file_route(f"/{name}", file)
        for name, file in files_by_name.items()
        if file.suffix in _MEDIA_TYPES
    ]


def _build_goal_routes(goal_api: DashboardGoalApi, action_runner: DashboardActionRunner) -> list[Route]:
    async def list_jobs(_: _ApiQuery) -> object:
        return {"jobs": action_runner.list_jobs()}

    async def start_job(request: Request) -> object:
        return await action_runner.start_job(ActionRequest.model_validate_json(await request.body()))

    return [
        _create_query_route("goals", lambda _: goal_api.list_goals()),
        _create_query_route("goal", lambda query: goal_api.get_goal(query.goal, query.version)),
        _create_query_route("run", lambda query: goal_api.get_run(query.goal, query.run)),
        _create_query_route("jobs", list_jobs),
        _create_api_route("actions", start_job, "POST"),
    ]


def _build_task_routes(task_api: DashboardTaskApi) -> list[Route]:
    return [
        _create_query_route("task", lambda query: task_api.get_task(query.goal, query.task)),
        _create_query_route(
            "prompt", lambda query: task_api.get_prompt(query.goal, query.task, query.attempt or 0)
        ),
        _create_query_route(
            "output",
            lambda query: task_api.get_output(
                query.goal, query.task, query.attempt or 0, query.pages, is_raw=query.raw
            ),
        ),
        _create_query_route("check", lambda query: task_api.get_check(query.run, query.check, query.pages)),
        _create_query_route("diff", lambda query: task_api.get_diff(query.goal, query.task, query.attempt)),
        _create_query_route(
            "patch", lambda query: task_api.get_patch(query.base, query.target, query.file, query.context)
        ),
    ]


def _build_tool_routes(context: ToolContext) -> list[Route]:
    async def list_agents(_: _ApiQuery) -> object:
        return {"agents": list_connected_clients(context.project.state_directory)}

    async def handle_tool_call(request: Request) -> object:
        arguments = TypeAdapter(dict[str, Any]).validate_json(await request.body())
        return await call_tool(context, request.path_params["name"], arguments)

    return [
        _create_query_route("agents", list_agents),
        _create_query_route("wiki", lambda query: read_wiki_page(context, query.name, query.pages)),
        _create_api_route("tools/{name}", handle_tool_call, "POST"),
    ]


def _create_file_route(path: str, file: Path) -> Route:
    return Route(
        path, Response(file.read_bytes(), 200, _SECURITY_HEADERS, _MEDIA_TYPES[file.suffix]), methods=["GET"]
    )


def _create_query_route(name: str, handler: Callable[[_ApiQuery], Awaitable[object]]) -> Route:
    return _create_api_route(
        name, lambda request: handler(_ApiQuery.model_validate(dict(request.query_params))), "GET"
    )


def _create_api_route(name: str, handler: Callable[[Request], Awaitable[object]], method: str) -> Route:
    async def handle_request(request: Request) -> Response:
        try:
            status, body = 200, await handler(request)
        except ValidationError as validation_error:
            problems = (
                " ".join([*map(str, detail["loc"]), detail["msg"]]) for detail in validation_error.errors()
            )
            status, body = 400, {"error": f"Invalid request: {'; '.join(problems)}."}
        except Exception as exception:
            if not (error := convert_to_user_error(exception)):
                raise
            status = 400 if isinstance(error, InvalidRequestError) else 503
            body = {"error": SecretRedactor(os.environ).redact_text(str(error))}
        return Response(json.dumps(_sanitize_json(body)), status, _SECURITY_HEADERS, "application/json")

    return Route(f"/api/{name}", handle_request, methods=[method])


def _sanitize_json(value: Any) -> Any:
    """Convert `value` to JSON values, without terminal control sequences or bidirectional overrides."""
    if isinstance(value, str):
        return value if value.isprintable() else strip_control_sequences(value)
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, list | tuple):
        return list(map(_sanitize_json, value))
    values = get_field_values(value) if is_dataclass(value) else value
    return {key: _sanitize_json(item) for key, item in values.items()}
