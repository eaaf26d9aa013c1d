"""Talks to the daemon, and starts one if need be.

It uses `http.client`, because importing httpx would take longer than most commands do.
"""

import contextlib
import http.client
import json
import os
import re
import secrets
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from sweepd.cli import autostart
from sweepd.cli.unix_socket import socket_address
from sweepd.model.base.errors import NotFound, Refused, SweepdError
from sweepd.model.config.places import SOCKET_NAME, ConfigFile, find_config
from sweepd.version import VERSION

API = "/api/v1"
CONNECT_SECONDS = 10
# Submitting may clone a repository, and a backup may copy gigabytes.
REPLY_SECONDS = 3600
TRIES = 4


class Unreachable(SweepdError):
    pass


def segment(name: object) -> str:
    """A user's text as one part of a route."""
    return quote(str(name), safe="", errors="surrogateescape")


class _UnixConnection(http.client.HTTPConnection):
    def __init__(self, state_dir: Path) -> None:
        super().__init__("localhost")
        self._state_dir = state_dir

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(CONNECT_SECONDS)
        with socket_address(self._state_dir) as address:
            self.sock.connect(address)


class Client:
    """Routes are given from `/api/v1` on. Errors are raised with the daemon's own words."""

    def __init__(self, config: Path | None, url: str | None) -> None:
        self.url = url
        self._config_path = config
        self._config: ConfigFile | None = None
        self._has_connected = False
        self._connection: http.client.HTTPConnection | None = None

    @property
    def config(self) -> ConfigFile:
        self._config = self._config or find_config(self._config_path)
        return self._config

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
        given = {name: value for name, value in query.items() if value is not None}
        target = API + route + (f"?{urlencode(given, errors='replace')}" if given else "")
        # One key for all tries, so a submission whose reply was lost starts nothing twice.
        headers = {"Content-Type": "application/json", "Idempotency-Key": secrets.token_hex(16)}
        if self.url and (token := os.environ.get("SWEEPD_TOKEN", "").strip()):
            if not (token.isascii() and token.isprintable()):
                raise Refused("$SWEEPD_TOKEN must be one line of ASCII; copy it again")
            headers["Authorization"] = f"Bearer {token}"
        content = None if method == "GET" else json.dumps(body or {})
        failure = ""
        for tried in range(TRIES):
            time.sleep(0.1 * tried**2)
            try:
                connection = self._connect()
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
                kind = {404: NotFound, 500: SweepdError}.get(response.status, Refused)
                raise kind(failure)
            self.disconnect()
        raise Unreachable(failure)

    def disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _address(self) -> str:
        return self.url or str(self.config.state_dir / SOCKET_NAME)

    def _connect(self) -> http.client.HTTPConnection:
        if self._connection is None:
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
        # Only a command's first request replaces a daemon, or two that wait under different
        # configs would take turns doing so. A later one starts it with the config as it is now.
        is_first, self._has_connected = not self._has_connected, True
        self._config = self._config if is_first else None
        config = self.config
        daemon = ask_daemon(config.state_dir, "GET", "/daemon")
        if daemon is None or (is_first and autostart.is_outdated(daemon, config, VERSION)):
            if daemon is None and config.data.get("autostart") is False:
                raise Unreachable(
                    f"no daemon is running at {self._address()}, and `autostart` is off; "
                    "start the service, or run `sweepd serve`"
                )
            autostart.start(config, lambda route: ask_daemon(config.state_dir, *route), daemon)
        return _UnixConnection(config.state_dir)


def ask_daemon(state_dir: Path, method: str, route: str) -> Any:
    """One request to a daemon on this host, or None if there is none. It starts nothing."""
    with contextlib.closing(_UnixConnection(state_dir)) as connection:
        try:
            connection.request(method, API + route)
            return json.loads(connection.getresponse().read())
        except PermissionError:
            raise Unreachable(
                f"you may not use {state_dir / SOCKET_NAME}; join the daemon's group, or set "
                "$SWEEPD_STATE_DIR to a folder of your own"
            ) from None
        except TimeoutError:
            raise Unreachable(f"the daemon at {state_dir / SOCKET_NAME} does not answer") from None
        except (OSError, ValueError, http.client.HTTPException):
            return None


def _complaint(response: http.client.HTTPResponse) -> str:
    try:
        return str(json.loads(response.read())["error"])
    except (ValueError, KeyError, TypeError):
        return f"the daemon, or a proxy before it, answered {response.status} {response.reason}"
