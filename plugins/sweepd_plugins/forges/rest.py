"""The HTTP that all three forges share: tokens, pages, ETags, rate limits and plain errors."""

import base64
import contextlib
import email.utils
import math
import re
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeVar

import httpx

from sweepd.plugin import HostSecret, Json, NotFound, Refused, TryLater
from sweepd_plugins.addresses import is_loopback

T = TypeVar("T")

TIMEOUT_SECONDS = 30
MAX_CACHED_PAGES = 200
LIMIT_PAUSE_SECONDS, MAX_PAUSE_SECONDS = 60, 3600


class Forbidden(Refused):
    """The token is good, but its account may not do this."""


class _Page(NamedTuple):
    etag: str
    entries: list[Any]
    next_query: str | None


class Rest:
    """A REST client that calls one at a time, as GitHub asks, and sends tokens only to `root`."""

    def __init__(self, root: str, headers: Mapping[str, str], write_gap: float = 0) -> None:
        self._root, self._host = root, httpx.URL(root).host
        self._headers, self.write_gap = {"User-Agent": "sweepd", **headers}, write_gap
        self._client: httpx.Client | None = None
        self._calling, self._writing = threading.Lock(), threading.Lock()
        self._pages: dict[str, _Page] = {}
        self._wrote_at = self._limited_until = -math.inf
        self._limits_in_a_row = 0
        self._clock_offset = 0.0
        self._refused = ""

    def has_refused(self, token: str) -> bool:
        return self._refused.endswith(token)

    def now(self) -> datetime:
        """Return the server's time as its latest answer showed it, and never a later one."""
        return datetime.fromtimestamp(time.time() + self._clock_offset, UTC)

    def get(self, path: str, credentials: Mapping[str, str], **query: str | int) -> Any:
        return self._json(self._call("GET", self._url(path, query), credentials))

    def write(self, method: str, path: str, credentials: Mapping[str, str], body: Json) -> Any:
        with self._writing:
            time.sleep(max(0, self._wrote_at + self.write_gap - time.monotonic()))
            try:
                return self._json(self._call(method, self._url(path, {}), credentials, body))
            finally:
                self._wrote_at = time.monotonic()

    def each(
        self,
        path: str,
        credentials: Mapping[str, str],
        convert: Callable[[Json], T | None],
        **query: str | int,
    ) -> Iterator[T]:
        """Yield the entries of every page, except those that convert to None."""
        url = self._url(path, query)
        while True:
            page = self._page(url, credentials, convert)
            yield from (entry for entry in page.entries if entry is not None)
            if page.next_query is None:
                return
            # Behind a proxy a link may name another host, so only its query is taken.
            url = url.copy_with(query=page.next_query.encode())

    def _page(
        self, url: httpx.URL, credentials: Mapping[str, str], convert: Callable[[Json], object]
    ) -> _Page:
        known = self._pages.pop(str(url), None)
        condition = {"If-None-Match": known.etag} if known else {}
        reply = self._call("GET", url, {**credentials, **condition})
        if known and reply.status_code == 304:
            page = known
        else:
            link = reply.links.get("next", {}).get("url")
            page = _Page(
                reply.headers.get("etag", ""),
                [convert(entry) for entry in self._json(reply) or ()],
                httpx.URL(link).query.decode() if link else None,
            )
        # A last page that is full can gain a successor, and yet keep its ETag.
        may_grow = not page.next_query and str(len(page.entries)) == url.params.get("per_page")
        if page.etag and not may_grow:
            self._pages[str(url)] = page
            for oldest in list(self._pages)[:-MAX_CACHED_PAGES]:
                self._pages.pop(oldest, None)
        return page

    def _url(self, path: str, query: Mapping[str, str | int]) -> httpx.URL:
        return httpx.URL(self._root + path, params=query or None)

    def _call(
        self, method: str, url: httpx.URL, headers: Mapping[str, str], body: Json | None = None
    ) -> httpx.Response:
        with self._calling:
            if self._limited_until > time.time():
                raise self._limit_error()
            self._client = self._client or httpx.Client(
                headers=self._headers,
                timeout=TIMEOUT_SECONDS,
                trust_env=not is_loopback(self._host),
                verify=ssl.create_default_context(),  # the host's CAs, which httpx leaves out
            )
            try:
                reply = self._client.request(method, url, headers=headers, json=body)
            except httpx.HTTPError as error:
                cause = _masked(str(error), headers) or type(error).__name__
                raise TryLater(f"cannot reach {self._host}: {cause}") from None
            with contextlib.suppress(ValueError):
                date = email.utils.parsedate_to_datetime(reply.headers.get("date", ""))
                self._clock_offset = date.timestamp() - time.time()
            if _is_rate_limit(reply):
                self._limited_until = time.time() + self._pause_after(reply)
                raise self._limit_error()
            self._limits_in_a_row = 0
        if not (reply.is_success or reply.status_code == 304):
            raise self._error(reply, headers)
        return reply

    def _pause_after(self, reply: httpx.Response) -> float:
        self._limits_in_a_row += 1
        pause: float = LIMIT_PAUSE_SECONDS * 2 ** (self._limits_in_a_row - 1)
        if (after := reply.headers.get("retry-after", "")).isdigit():
            pause = int(after)
        elif _quota(reply, "remaining") == "0" and (reset := _quota(reply, "reset")).isdigit():
            pause = int(reset) - self.now().timestamp()
        return min(max(pause, 1), MAX_PAUSE_SECONDS)

    def _limit_error(self) -> TryLater:
        until = datetime.fromtimestamp(self._limited_until, UTC)
        return TryLater(f"{self._host} has reached its rate limit, until {until:%H:%M:%S} UTC")

    def _error(self, reply: httpx.Response, headers: Mapping[str, str]) -> Exception:
        status, request = reply.status_code, reply.request
        said = reply.text
        with contextlib.suppress(ValueError, KeyError, TypeError):
            said = str(reply.json()["message"])
        said = " ".join(_masked(said, headers).split())[:200]
        text = f"{self._host} answered {status} to {request.method} {request.url.path}"
        if reply.is_redirect:
            return TryLater(f"{text}; set `url` and `repository` to where it has moved")
        if said:
            text += f": {said}"
        if status == 401:
            self._refused = headers.get("Authorization", "")
            return TryLater(f"{text}; the token may be revoked or expired, so replace it")
        if status == 403:
            return Forbidden(f"{text}; check the token's scopes, and its account's access")
        if status in (404, 410):
            return NotFound(text)
        return Refused(text) if status in (400, 413, 422, 423) else TryLater(text)

    def _json(self, reply: httpx.Response) -> Any:
        try:
            return reply.json() if reply.status_code != 204 else None
        except ValueError:
            raise TryLater(f"{self._host} did not answer with JSON; check `url`") from None


def _quota(reply: httpx.Response, name: str) -> str:
    return str(reply.headers.get(f"x-ratelimit-{name}", reply.headers.get(f"ratelimit-{name}", "")))


def _is_rate_limit(reply: httpx.Response) -> bool:
    if reply.status_code != 403:
        return reply.status_code == 429
    is_spent = _quota(reply, "remaining") == "0"
    return is_spent or "retry-after" in reply.headers or "rate limit" in reply.text.lower()


def _masked(text: str, headers: Mapping[str, str]) -> str:
    for value in headers.values():
        text = text.replace(value.split()[-1], "***")
    return text


class TokenAccount:
    """An account whose token is read for each call, so replacing its file needs no restart."""

    def __init__(self, rest: Rest, secret: HostSecret) -> None:
        self._rest, self._secret = rest, secret
        self._user_ids: dict[str, int] = {}

    def token(self, repository: str) -> str:
        token = read_secret(self._secret).strip()
        if not re.fullmatch(rb"[!-~]+", token):
            where = self._secret.file or self._secret.credential
            raise TryLater(f"{where} must hold the forge's token and nothing else")
        return token.decode()

    def headers(self, repository: str) -> Mapping[str, str]:
        return bearer(self.token(repository))

    def user_id(self, repository: str) -> int:
        if (token := self.token(repository)) not in self._user_ids:
            self._user_ids = {token: self._rest.get("/user", bearer(token))["id"]}
        return self._user_ids[token]

    def secret_values(self) -> Sequence[bytes]:
        with contextlib.suppress(TryLater):
            return [read_secret(self._secret).strip()]
        return []


def read_secret(secret: HostSecret) -> bytes:
    try:
        return secret.read()
    except Refused as error:
        raise TryLater(str(error)) from None


def bearer(token: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"}


def basic(user: str, token: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{token}".encode()).decode()


def is_clone_url(url: str, site: str, repository: str) -> bool:
    return url.rstrip("/").removesuffix(".git").lower() == f"{site}/{repository}".lower()
