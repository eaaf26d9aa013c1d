"""Talks to the daemon, and starts one if need be.

It uses `http.client`, because importing httpx would take longer than most commands do.
"""

import contextlib
import copy
import http.client
import json
import math
import os
import re
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, urlencode, urlsplit

from sweepd.client import _discovery
from sweepd.client._socket import API, CONNECT_SECONDS, UnixConnection
from sweepd.model.base.errors import Conflict, NotFound, Refused, SweepdError, Unreachable
from sweepd.model.base.sending import programs_on
from sweepd.model.base.values import Json
from sweepd.model.config.places import SOCKET_NAME, ConfigFile, find_config
from sweepd.version import VERSION

# Submitting may clone a repository, and a backup may copy gigabytes.
REPLY_SECONDS = 3600
TRIES = 4
SLOW_SECONDS = 5
# Long enough to sit out a restart of the service.
PATIENCE_SECONDS = 30
# What an upgrade needs of the daemon that it replaces.
_ROUTES_OF_EVERY_RELEASE = ("/daemon", "/daemon/stop", "/backup")
_NEEDS_NO_CONFIG = re.compile(r"GET .*|POST /(runs/[^/]+/cancel|backup)")


class Denied(Refused):
    """The daemon refused the caller, such as for its token, and did not judge the request."""


_ERRORS = {401: Denied, 403: Denied, 404: NotFound, 409: Conflict, 500: SweepdError}


def segment(name: object) -> str:
    """A user's text as one part of a route."""
    return quote(str(name), safe="", errors="surrogateescape")


class Transport:
    """A connection to the daemon. Routes are given from `/api/v1` on.

    Errors are raised with the daemon's own words.
    """

    def __init__(
        self,
        config: Path | None,
        url: str | None,
        warn: Callable[[str], None],
        say_waiting: Callable[[str], None] = lambda text: None,
    ) -> None:
        self.url = url
        self.config_path, self._warn, self._say_waiting = config, warn, say_waiting
        self._found: _discovery.Found | None = None
        self._connection: http.client.HTTPConnection | None = None
        self._is_version_checked = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.disconnect()

    def another(self) -> Self:
        """A transport to the same daemon, over a connection of its own."""
        other = copy.copy(self)
        other._connection = None
        return other

    @property
    def config(self) -> ConfigFile:
        return find_config(self.config_path)

    @property
    def state_dir(self) -> Path:
        """The state folder of the daemon on this host, which need not be running."""
        return (self._found or _discovery.find(self.config_path)).state_dir

    def running_daemon(self) -> Path | None:
        """The state folder of the daemon on this host, if it is running. Starts nothing."""
        found = self._noting_errors(_discovery.find(self.config_path))
        return found.state_dir if found.daemon else None

    def keep_older_daemon(self) -> None:
        """Use a daemon of an earlier release as it is, since its successor migrates the state."""
        if not self.url:
            found = _discovery.find(self.config_path)
            if found.daemon and _discovery.is_older(found.daemon):
                self._found = found

    def wait_for_run(self, run: int, seconds: float, give_up_at: float = math.inf) -> Json:
        """A run's record, once it has ended or the time is up. It outlasts a daemon's restart."""
        has_said = False
        while True:
            try:
                record: Json = self.get(f"/runs/{run}", wait_ms=math.ceil(seconds * 1000))
                return record
            except Unreachable as error:
                give_up_at = min(give_up_at, time.monotonic() + PATIENCE_SECONDS)
                if time.monotonic() > give_up_at:
                    raise
                if not has_said:
                    left = give_up_at - time.monotonic()
                    self._say_waiting(f"waiting up to {left:.0f} s for the daemon: {error}")
                has_said, seconds = True, 0
                time.sleep(0.2)

    def cancel_run(self, run: int | str, *, force: bool, abandon: bool) -> Json:
        body = {"force": force, "abandon": abandon}
        record: Json = self.post(f"/runs/{segment(run)}/cancel", body)
        return record

    def get(self, route: str, **query: object) -> Any:
        return json.loads(self.read(self.open("GET", route, query)))

    def post(self, route: str, body: object = None, **query: object) -> Any:
        return json.loads(self.read(self.open("POST", route, query, body)))

    def pages(self, route: str, **query: object) -> Iterator[Any]:
        """Every entry of a paged list."""
        following: str | None = route
        while following:
            response = self.open("GET", following, query)
            yield from json.loads(self.read(response))
            link = re.match(rf"<{API}(.*?)>", response.getheader("Link", ""))
            following, query = link and link[1], {}

    def read(self, response: http.client.HTTPResponse) -> bytes:
        return b"".join(self.chunks(response))

    def chunks(self, response: http.client.HTTPResponse) -> Iterator[bytes]:
        try:
            while chunk := response.read(2**18):
                yield chunk
            if response.length:
                raise http.client.IncompleteRead(b"")
        except (OSError, http.client.HTTPException):
            self.disconnect()
            raise Unreachable("the daemon's reply broke off; its log may say why") from None

    def open(
        self, method: str, route: str, query: dict[str, object], body: object = None
    ) -> http.client.HTTPResponse:
        if not self._is_version_checked and route not in _ROUTES_OF_EVERY_RELEASE:
            self._refuse_older_daemon()
        given = {name: value for name, value in query.items() if value is not None}
        target = API + route + (f"?{urlencode(given, errors='replace')}" if given else "")
        # One key for all tries, so a submission whose reply was lost starts nothing twice.
        headers = {"Content-Type": "application/json", "Idempotency-Key": secrets.token_hex(16)}
        if self.url and (token := os.environ.get("SWEEPD_TOKEN", "").strip()):
            if not (token.isascii() and token.isprintable()):
                raise Refused("$SWEEPD_TOKEN must be one line of ASCII; copy it again")
            headers["Authorization"] = f"Bearer {token}"
        content = None if method == "GET" else json.dumps(self._completed(body), default=_plain)
        failure, asked_wait = "", float(str(given.get("wait_ms", 0))) / 1000
        for tried in range(TRIES):
            time.sleep(0.1 * tried**2)
            try:
                connection = self._connect()
                self._refuse_stale_config(f"{method} {route}")
                with self._saying_if_slow("answer", SLOW_SECONDS + asked_wait):
                    connection.request(method, target, content, headers)
                    response = connection.getresponse()
                if response.status < 300:
                    return response
                failure = _complaint(response)
            except (OSError, http.client.HTTPException) as error:
                failure = f"cannot reach the daemon at {self._address()}: {error}"
                self.disconnect()
                continue
            if response.status < 502:
                raise _ERRORS.get(response.status, Refused)(failure)
            self.disconnect()
        raise Unreachable(failure)

    def _completed(self, body: object) -> object:
        """Another user's daemon may not see all of a `PATH`, so it is told what that finds here."""
        if self.url or not (isinstance(body, dict) and "PATH" in body.get("env", ())):
            return body or {}
        if self.state_dir.stat().st_uid == os.geteuid():
            return body
        return body | {"programs": programs_on(body["env"]["PATH"])}

    @contextlib.contextmanager
    def _saying_if_slow(self, what: str, seconds: float) -> Iterator[None]:
        timer = threading.Timer(seconds, self._say_waiting, [f"waiting for the daemon to {what}"])
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _address(self) -> str:
        return self.url or str(self.state_dir / SOCKET_NAME)

    def _connect(self) -> http.client.HTTPConnection:
        if self._connection is None:
            with self._saying_if_slow("start or take a connection", SLOW_SECONDS):
                self._connection = self._to_url(self.url) if self.url else self._to_own_daemon()
                if self._connection.sock is None:
                    self._connection.connect()
            self._connection.sock.settimeout(REPLY_SECONDS)
        return self._connection

    def _to_url(self, url: str) -> http.client.HTTPConnection:
        with contextlib.suppress(ValueError):
            parts = urlsplit(url)
            if parts.scheme in ("http", "https") and parts.hostname:
                is_tls = parts.scheme == "https"
                kind = http.client.HTTPSConnection if is_tls else http.client.HTTPConnection
                return kind(parts.hostname, parts.port, timeout=CONNECT_SECONDS)
        raise Refused(f"--url: {url!r} is not an address like http://host:9847")

    def _to_own_daemon(self) -> http.client.HTTPConnection:
        # Only the first request replaces a daemon, or two clients that wait under different
        # configs would take turns doing so.
        if self._found is None:
            self._found = self._noting_errors(_discovery.find_or_start(self.config_path))
        else:
            _discovery.restart(self.config_path, self._found.state_dir)
        return UnixConnection(self._found.state_dir)

    def _noting_errors(self, found: _discovery.Found) -> _discovery.Found:
        if found.config_error:
            self._warn(found.warning)
        return found

    def _refuse_older_daemon(self) -> None:
        daemon = self.get("/daemon")
        if _discovery.is_older(daemon):
            raise Refused(
                f"the daemon at {self._address()} is sweepd {daemon['version']}, which is older "
                f"than this client, {VERSION}; upgrade and restart the daemon (`sweepd backup` "
                f"and `sweepd stop` work with it), or use sweepd {daemon['version']} here"
            )
        self._is_version_checked = True

    def _refuse_stale_config(self, request: str) -> None:
        """Refuse work that would ignore an edit to the config, because the file is broken.

        A daemon that a command started follows its file, so its user counts on the edit.

        One that `serve` runs changes only at a reload, and is no staler for a broken file.
        """
        found = self._found
        is_stale = found and found.config_error and found.daemon and found.daemon["autostarted"]
        if is_stale and not _NEEDS_NO_CONFIG.fullmatch(request):
            raise Refused("this would ignore the config's latest edit; correct the config first")


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, range):
        return list(value)
    if hasattr(value, "tolist"):  # numpy's and pandas's arrays and numbers
        return value.tolist()
    raise Refused(f"a {type(value).__name__} cannot be sent; use text, numbers, lists and dicts")


def _complaint(response: http.client.HTTPResponse) -> str:
    try:
        return str(json.loads(response.read())["error"])
    except (ValueError, KeyError, TypeError):
        return f"the daemon, or a proxy before it, answered {response.status} {response.reason}"
