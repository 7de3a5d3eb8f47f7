"""Sends requests to a forge's API, and turns failures into typed errors."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

import httpx2
from pydantic import BaseModel, TypeAdapter, ValidationError

from loomwork.orchestrator.forge.cache import ForgeCache
from loomwork.orchestrator.forge.errors import ForgeRequestError, ForgeUnavailableError
from loomwork.orchestrator.forge.rate_limits import RateLimiter, get_requested_delay, is_rate_limited
from loomwork.workers.base.text import collapse_whitespace

OUTAGE_RETRY_SECONDS = 30
MAX_LOG_BYTES = 2_000_000
# A forge's replicas can lag, so a reply that was read sooner than this after a change is validated again.
REPLICATION_LAG_SECONDS = 60
_TIMEOUT = httpx2.Timeout(60, connect=15)
_MAX_EVIDENCE_LENGTH = 500
_NEXT_STEPS_BY_STATUS = {
    401: "The token is invalid or has expired. Create another, and set it in the same variable.",
    403: "Give the token the permissions that docs/forges.md lists.",
    404: "Check that it exists, that the token can access the repository, and the setting forge-url.",
}


class _CachedReply(BaseModel):
    text: str
    etag: str | None = None
    next_url: str | None = None
    version: str | None = None
    version_time: float = 0  # when `version` was first seen
    validation_time: float = 0


class ForgeTransport:
    """Requests are serial, as GitHub requires. Only `api_url`'s origin receives the token."""

    def __init__(
        self,
        api_url: str,
        token: str,
        cache: ForgeCache,
        *,
        headers: Mapping[str, str] | None = None,
        write_interval_seconds: float = 0,
    ) -> None:
        self.api_url = api_url
        self._token = token
        self._cache = cache
        self._lock = threading.Lock()
        self._rate_limiter = RateLimiter(cache, f"limit {api_url} {token}", write_interval_seconds)
        self._client = httpx2.Client(
            headers={"Authorization": f"Bearer {token}", "User-Agent": "loomwork", **(headers or {})},
            timeout=_TIMEOUT,
            follow_redirects=True,  # the client drops Authorization when a redirect leaves the origin
        )

    def close(self) -> None:
        self._client.close()

    def get[Reply](self, path: str, reply_type: type[Reply]) -> Reply:
        return self.get_page(self.api_url + path, lambda text: self.parse(text, reply_type))[0]

    def write[Reply](
        self, method: str, path: str, fields: Mapping[str, Any], reply_type: type[Reply]
    ) -> Reply:
        """Send the `fields` that are not None."""
        fields = {name: value for name, value in fields.items() if value is not None}
        return self.parse(self.send(method, self.api_url + path, is_write=True, json=fields).text, reply_type)

    def get_page[Page](
        self,
        url: str,
        parse_page: Callable[[str], Page],
        version: str | None = None,
        is_full: Callable[[Page], bool] = lambda _page: False,
    ) -> tuple[Page, str | None]:
        """Return the page at `url` and the next page's URL. Send no request if the cache has `version`."""
        reply = self._cache.read(url, _CachedReply)
        version_time = now = time.time()
        if reply and version and reply.version == version:
            if reply.validation_time - reply.version_time >= REPLICATION_LAG_SECONDS:
                return parse_page(reply.text), reply.next_url
            version_time = reply.version_time
        response = self.send(
            "GET", url, headers={"If-None-Match": reply.etag} if reply and reply.etag else {}
        )
        if not reply or response.status_code != httpx2.codes.NOT_MODIFIED:
            next_url = response.links.get("next", {}).get("url")
            reply = _CachedReply(text=response.text, etag=response.headers.get("etag"), next_url=next_url)
        page = parse_page(reply.text)  # raises before a proxy's error page can be cached
        if not reply.next_url and is_full(page):
            reply.etag = None  # it covers only the body, so it would not reveal a new page
        reply.version, reply.version_time, reply.validation_time = version, version_time, now
        if version or reply.etag:
            self._cache.write(url, reply)
        return page, reply.next_url

    def send(
        self,
        method: str,
        url: str,
        *,
        is_write: bool = False,
        is_rejected: Callable[[httpx2.Response], bool] = is_rate_limited,
        **options: Any,
    ) -> httpx2.Response:
        """Return a successful response. `is_rejected` recognizes a response that reports a rate limit."""
        with self._open_response(method, url, is_write, **options) as response:
            response.read()
            self._check_response(response, is_rejected)
            return response

    def read_log(self, path: str) -> str:
        """Return the last `MAX_LOG_BYTES` of the text at `path`, or "" if it is missing or has expired."""
        with self._open_response("GET", self.api_url + path, False) as response:
            if response.status_code in (httpx2.codes.NOT_FOUND, httpx2.codes.GONE):
                return ""
            if not response.is_success:
                response.read()
            self._check_response(response, is_rate_limited)
            log = bytearray()
            for chunk in response.iter_bytes():
                log += chunk
                del log[:-MAX_LOG_BYTES]
        return log.decode("utf-8-sig", errors="replace").replace(self._token, "[secret]")

    def parse[Reply](self, text: str, reply_type: type[Reply]) -> Reply:
        try:
            reply: Reply = _create_adapter(reply_type).validate_json(text)  # type: ignore[arg-type]
        except ValidationError as error:
            first_error = error.errors()[0]
            raise ForgeUnavailableError(
                f"{self.api_url} sent an unexpected reply. If that persists, check forge and forge-url.",
                retry_after_seconds=OUTAGE_RETRY_SECONDS,
                evidence=f"{'.'.join(map(str, first_error['loc'])) or 'body'}: {first_error['msg']}",
            ) from None
        return reply

    def format_evidence(self, text: str) -> str:
        return collapse_whitespace(text.replace(self._token, "[secret]"))[:_MAX_EVIDENCE_LENGTH]

    @contextmanager
    def _open_response(
        self, method: str, url: str, is_write: bool, **options: Any
    ) -> Iterator[httpx2.Response]:
        if _get_origin(url) != _get_origin(self.api_url):
            raise ForgeRequestError(
                f"{self.api_url} linked to another server, {_get_origin(url)}.",
                status_code=httpx2.codes.MISDIRECTED_REQUEST,
                next_step="Set forge-url to the address that the forge uses for itself.",
            )
        with self._lock:
            self._rate_limiter.acquire(is_write=is_write)
            try:
                with self._client.stream(method, url, **options) as response:
                    yield response
            except httpx2.RequestError as error:
                raise ForgeUnavailableError(
                    f"The request to {self.api_url} failed.",
                    retry_after_seconds=OUTAGE_RETRY_SECONDS,
                    evidence=self.format_evidence(f"{type(error).__name__}: {error}"),
                ) from None

    def _check_response(
        self, response: httpx2.Response, is_rejected: Callable[[httpx2.Response], bool]
    ) -> None:
        self._rate_limiter.record_response(response, is_rejected=is_rejected(response))
        status_code = response.status_code
        if not response.is_error:
            return
        request = (response.history or [response])[0].request  # a redirect's URL may contain a signature
        problem = f"{request.method} {request.url.copy_with(query=None)} failed with HTTP {status_code}."
        evidence = self.format_evidence(response.text)
        if response.is_server_error or status_code == httpx2.codes.REQUEST_TIMEOUT:
            delay_seconds = get_requested_delay(response) or OUTAGE_RETRY_SECONDS
            raise ForgeUnavailableError(problem, retry_after_seconds=delay_seconds, evidence=evidence)
        next_step = _NEXT_STEPS_BY_STATUS.get(status_code, "Fix the cause, then run the same command again.")
        raise ForgeRequestError(problem, status_code=status_code, evidence=evidence, next_step=next_step)


def _get_origin(url: str) -> str:
    parsed_url = httpx2.URL(url)
    return f"{parsed_url.scheme}://{parsed_url.netloc.decode()}"


@cache
def _create_adapter(reply_type: type) -> TypeAdapter[Any]:
    return TypeAdapter(reply_type)
