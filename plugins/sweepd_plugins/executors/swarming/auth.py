"""Gets access tokens from a command, a file or LUCI's local auth service, and sends them."""

import json
import os
import re
import ssl
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

import httpx

from sweepd.plugin import TryLater, read_file
from sweepd_plugins.addresses import is_loopback
from sweepd_plugins.executors.swarming import SwarmingConfig

TIMEOUT_SECONDS = 30


class Connections:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._clients: dict[bool, httpx.Client] = {}

    def post(self, url: str, body: object, headers: dict[str, str]) -> httpx.Response:
        """POST JSON. Raises `httpx.RequestError`."""
        local = is_loopback(urlsplit(url).hostname or "")
        with self._lock:
            if local not in self._clients:
                # A proxy from the environment would capture loopback requests, tokens and all.
                self._clients[local] = httpx.Client(
                    trust_env=not local,
                    timeout=TIMEOUT_SECONDS,
                    verify=ssl.create_default_context(),  # the host's CAs, which httpx leaves out
                )
        headers = {"Accept": "application/json", **headers}
        return self._clients[local].post(url, json=body, headers=headers)


def run_program(
    key: str, command: Sequence[str], seconds: float
) -> subprocess.CompletedProcess[str]:
    """Run a program that the config names under `key`. The caller judges its exit status."""
    try:
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=seconds,
        )
    except OSError as error:
        raise TryLater(f"cannot run {key} {command[0]}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise TryLater(f"{key} {command[0]} did not finish in {seconds:g}s") from None


def error_text(done: subprocess.CompletedProcess[str]) -> str:
    return " ".join(done.stderr.split())[-300:]


EMAIL_SCOPE = "https://www.googleapis.com/auth/userinfo.email"
PUBSUB_SCOPE = "https://www.googleapis.com/auth/pubsub"

_REFRESH_MARGIN_SECONDS = 60
_KEEP_UNDATED_SECONDS = 60


@dataclass(frozen=True)
class _Token:
    value: str = field(repr=False)
    """Empty for calling anonymously."""
    refresh_at: float


class Tokens:
    """A cache of one token, which is renewed shortly before it expires or once it is refused."""

    def __init__(
        self,
        config: SwarmingConfig,
        connections: Connections,
        scope: str,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._config, self._connections, self._scope = config, connections, scope
        self._clock = clock
        self._lock = threading.Lock()
        self._token: _Token | None = None

    def post(self, url: str, body: object, headers: dict[str, str]) -> httpx.Response:
        """POST with the token, and once more with a new one if it is refused."""
        token = self._current(refused=None)
        reply = self._connections.post(url, body, headers | _authorization(token))
        if reply.status_code == httpx.codes.UNAUTHORIZED:
            token = self._current(refused=token)
            reply = self._connections.post(url, body, headers | _authorization(token))
        return reply

    def _current(self, refused: _Token | None) -> _Token:
        with self._lock:
            token = self._token
            if token is None or token is refused or self._clock() >= token.refresh_at:
                token = self._token = self._obtain()
            return token

    def _obtain(self) -> _Token:
        if command := self._config.token_command:
            return self._parse(_output_of(command), "token_command")
        if path := self._config.token_file:
            return self._parse(_content_of(path, "token_file"), f"token_file {path}")
        if reply := self._ask_local_auth():
            return self._parse(reply, "the local auth service of LUCI_CONTEXT")
        return _Token("", self._clock() + _KEEP_UNDATED_SECONDS)

    def _parse(self, text: str, source: str) -> _Token:
        try:
            fields = json.loads(text) if text.startswith("{") else {"token": text}
            value = fields.get("token") or fields.get("access_token")
            expiry = float(fields.get("expiry") or 0)
        except (ValueError, TypeError):
            value = None
        if not isinstance(value, str) or not re.fullmatch(r"[!-~]+", value):
            raise TryLater(
                f"{source} gave no token: it must give one alone, or JSON with `token` and "
                "`expiry` in Unix seconds"
            )
        now = self._clock()
        if not expiry:
            return _Token(value, now + _KEEP_UNDATED_SECONDS)
        return _Token(value, expiry - min(_REFRESH_MARGIN_SECONDS, (expiry - now) / 2))

    def _ask_local_auth(self) -> str | None:
        """Ask LUCI's local auth service. Return None if there is none, or it has no account."""
        if not (path := os.environ.get("LUCI_CONTEXT")):
            return None
        try:
            service = json.loads(_content_of(path, "LUCI_CONTEXT")).get("local_auth") or {}
            if not (account := service.get("default_account_id")):
                return None
            port = int(service["rpc_port"])
            reply = self._connections.post(
                f"http://127.0.0.1:{port}/rpc/LuciLocalAuthService.GetOAuthToken",
                {"scopes": [self._scope], "secret": service["secret"], "account_id": account},
                {},
            )
            complaint = reply.json().get("error_message") if reply.is_success else reply.text
        except (ValueError, LookupError, TypeError, AttributeError, httpx.RequestError) as error:
            raise TryLater(f"cannot use `local_auth` of LUCI_CONTEXT {path}: {error}") from None
        if complaint:
            raise TryLater(f"the local auth service of LUCI_CONTEXT says: {complaint[:200]}")
        return reply.text.strip()


def _authorization(token: _Token) -> dict[str, str]:
    return {"Authorization": f"Bearer {token.value}"} if token.value else {}


def _output_of(command: list[str]) -> str:
    done = run_program("token_command", command, TIMEOUT_SECONDS)
    if done.returncode:
        complaint = error_text(done)
        raise TryLater(f"token_command exited with {done.returncode}: {complaint}")
    return done.stdout.strip()


def _content_of(path: str, source: str) -> str:
    try:
        return read_file(Path(path).expanduser()).decode("utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise TryLater(f"cannot read {source} {path}: {error.strerror}") from None
