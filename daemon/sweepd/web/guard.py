"""Who may ask for what over TCP. The Unix socket is guarded by its file's permissions alone."""

import base64
import contextlib
import hmac
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.requests import Request

from sweepd.engine.services.settings import Settings
from sweepd.model.base.errors import Refused, SweepdError
from sweepd.model.config.keys import is_loopback, split_address
from sweepd.plugin import HostSecret
from sweepd.web.endpoints import Access

# Set by the Unix socket's own server. A missing peer address proves nothing: a TCP client that
# resets its connection has none either.
FROM_SOCKET = "sweepd.from_socket"


class Denied(SweepdError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def presented_token(request: Request) -> bytes | None:
    """A bearer token, or for browsers the password of HTTP Basic."""
    scheme, _, value = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            return base64.b64decode(value).partition(b":")[2]
    return value.strip().encode("latin-1") if scheme.lower() == "bearer" else None


def same_token(presented: bytes | None, token: bytes | None) -> bool:
    return bool(presented and token) and hmac.compare_digest(presented or b"", token or b"")


@dataclass(frozen=True)
class Guard:
    token: bytes | None
    report_token: bytes | None
    reading_is_open: bool
    public_host: str | None

    @classmethod
    def from_settings(cls, settings: Settings) -> "Guard":
        http = settings.config.http

        def read(key: str, path: str | None) -> bytes | None:
            try:
                token = HostSecret(file=str(settings.file.resolve(path))).read() if path else None
                if token is not None and not token.strip():
                    raise Refused(f"{path} is empty; write a long random token in it")
            except Refused as error:
                raise Refused(f"{settings.file.path}: http.{key}: {error}") from None
            return token and token.strip()

        on_loopback = not http.listen or is_loopback(split_address(http.listen)[0])
        return cls(
            token=read("token_file", http.token_file),
            report_token=read("report_token_file", http.report_token_file),
            reading_is_open=on_loopback or http.public_read,
            public_host=urlsplit(http.public_url).hostname if http.public_url else None,
        )

    def admit(self, request: Request, access: Access) -> None:
        if request.scope.get(FROM_SOCKET) or access == "own":
            return
        if request.method not in ("GET", "HEAD"):
            self._refuse_other_sites(request)
        presented = presented_token(request)
        if same_token(presented, self.token):
            return
        if access == "report" and same_token(presented, self.report_token):
            return
        if access == "open" or (access == "read" and self.reading_is_open):
            self._refuse_rebinding(request)
        elif same_token(presented, self.report_token):
            raise Denied(403, "the report token is good for POST /api/v1/events alone")
        elif self.token or (access == "report" and self.report_token):
            raise Denied(401, "this needs the token: set $SWEEPD_TOKEN, or send it as a bearer")
        else:
            raise Denied(403, "this needs a token over TCP; set http.token_file in the config")

    def _refuse_other_sites(self, request: Request) -> None:
        """A browser adds remembered Basic credentials to a form that another site posts."""
        origin = request.headers.get("origin")
        is_foreign = origin is not None and origin.partition("://")[2] != request.headers.get(
            "host"
        )
        if is_foreign or request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            raise Denied(403, "requests from other sites' pages are refused")

    def _refuse_rebinding(self, request: Request) -> None:
        """On loopback, a foreign name means that a web page has pointed its own DNS name here."""
        server, host = request.scope.get("server"), None
        with contextlib.suppress(ValueError):
            host = urlsplit(f"//{request.headers.get('host', '')}").hostname
        if (
            server
            and is_loopback(server[0])
            and not (host and (is_loopback(host) or host == self.public_host))
        ):
            raise Denied(403, "unknown Host; if a proxy stands in front, set http.public_url")
