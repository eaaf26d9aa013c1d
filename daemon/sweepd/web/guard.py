"""Who may ask for what over TCP. The Unix socket is guarded by its file's permissions alone."""

import asyncio
import base64
import contextlib
import functools
import hmac
import os
import pwd
import socket
import struct
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from starlette.requests import Request
from uvicorn.protocols.http.h11_impl import H11Protocol

from sweepd.engine.runs.confinement import has_confined_runs
from sweepd.engine.services.settings import Settings
from sweepd.engine.services.socket_users import may_write
from sweepd.model.base.errors import Refused
from sweepd.model.config.keys import is_loopback, split_address
from sweepd.model.config.places import SOCKET_NAME
from sweepd.plugin import HostSecret
from sweepd.web.endpoints import Access, Caller, Denied

FROM_SOCKET = "sweepd.from_socket"
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-real-ip", "via")
_RIGHTS = {
    "report": {"report"},
    "read": {"open", "scrape", "read"},
    "submit": {"open", "scrape", "read", "report", "submit"},
    "admin": {"open", "scrape", "read", "report", "submit", "admin"},
}


class _Token(NamedTuple):
    name: str
    may: str
    secret: bytes


def presented_token(request: Request) -> bytes | None:
    """The request's bearer token, or for browsers the password of HTTP Basic."""
    scheme, _, value = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            return base64.b64decode(value).partition(b":")[2]
    return value.strip().encode("latin-1") if scheme.lower() == "bearer" else None


def same_token(presented: bytes | None, token: bytes | None) -> bool:
    return bool(presented and token) and hmac.compare_digest(presented or b"", token or b"")


def _tokens(settings: Settings) -> Iterator[_Token]:
    http, seen = settings.config.http, dict[bytes, str]()
    listed = [
        ("token_file", "token_file", "admin", http.token_file),
        ("report_token_file", "report_token_file", "report", http.report_token_file),
        *((f"tokens.{name}.file", name, it.may, it.file) for name, it in http.tokens.items()),
    ]
    for key, name, may, path in listed:
        if not path and key == name:
            continue
        try:
            secret = HostSecret(file=str(settings.file.resolve(path or ""))).read().strip()
            if not secret:
                raise Refused(f"{path} is empty; write a long random token in it")
            if secret in seen and key != name:
                raise Refused(f"holds the same token as http.{seen[secret]}; give each its own")
        except Refused as error:
            raise Refused(f"{settings.file.path}: http.{key}: {error}") from None
        seen[secret] = key
        yield _Token(name, may, secret)


@dataclass(frozen=True)
class Guard:
    tokens: Sequence[_Token]
    without_a_token: Set[str]
    """The kinds of access that anyone has."""
    public_host: str | None
    shared_with: Path | None
    """The state folder, if the users of its socket may read over TCP without a token."""

    @classmethod
    def from_settings(cls, settings: Settings) -> "Guard":
        http, tokens = settings.config.http, list(_tokens(settings))
        where = f"{settings.file.path}: http.private_read"
        if http.private_read and http.public_read:
            raise Refused(f"{where}: cannot stand beside `public_read`; keep one of them")
        if http.private_read and not any(token.may != "report" for token in tokens):
            raise Refused(f"{where}: no token could read; add [http.tokens.NAME]")
        free = {"open"} if http.private_read else {"open", "scrape"}
        if http.public_read:
            free.add("read")
        on_loopback = not http.listen or is_loopback(split_address(http.listen)[0])
        return cls(
            tokens,
            free,
            public_host=urlsplit(http.public_url).hostname if http.public_url else None,
            shared_with=settings.state_dir if on_loopback and not http.private_read else None,
        )

    def admit(self, request: Request, access: Access) -> Caller:
        if request.scope.get(FROM_SOCKET):
            name, user = request.client or (None, None)
            return Caller(name, is_admin=True, user=user)
        if access == "own":
            return Caller()
        if request.method not in ("GET", "HEAD"):
            self._refuse_other_sites(request)
        presented = presented_token(request)
        token = next((each for each in self.tokens if same_token(presented, each.secret)), None)
        if token and access in _RIGHTS[token.may]:
            return Caller(token.name, is_admin=token.may == "admin")
        if access in self.without_a_token or (access == "read" and self._is_socket_user(request)):
            self._refuse_rebinding(request)
            return Caller()
        needed = {"report": "submit", "scrape": "read"}.get(access, access)
        if token and token.may == "report":
            raise Denied(403, "the report token is good for POST /api/v1/events alone")
        if token:
            raise Denied(
                403, f'the token {token.name} may {token.may}; this needs may = "{needed}"'
            )
        if any(each.may != "report" or access == "report" for each in self.tokens):
            if presented:
                raise Denied(401, "the daemon does not know this token; check $SWEEPD_TOKEN")
            raise Denied(401, "this needs the token: set $SWEEPD_TOKEN, or send it as a bearer")
        fix = "set http.token_file in the config"
        if access == "read":
            fix += ", or http.public_read to let anyone read"
        raise Denied(403, f"this needs a token over TCP; {fix}")

    def _is_socket_user(self, request: Request) -> bool:
        # A proxy speaks for other people, whichever user it runs as.
        if not self.shared_with or any(name in request.headers for name in _PROXY_HEADERS):
            return False
        client, server = request.client, request.scope.get("server")
        return bool(client and server and may_use_socket(client, server, self.shared_with))

    def _refuse_other_sites(self, request: Request) -> None:
        """Refuse a form that another site posts, to which a browser adds remembered credentials."""
        origin = request.headers.get("origin")
        is_foreign = origin is not None and origin.partition("://")[2] != request.headers.get(
            "host"
        )
        if is_foreign or request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            raise Denied(403, "requests from other sites' pages are refused")

    def _refuse_rebinding(self, request: Request) -> None:
        """Refuse a foreign host name on loopback: a web page has pointed its own DNS name here."""
        server, host = request.scope.get("server"), None
        with contextlib.suppress(ValueError):
            host = urlsplit(f"//{request.headers.get('host', '')}").hostname
        if (
            server
            and is_loopback(server[0])
            and not (host and (is_loopback(host) or host == self.public_host))
        ):
            raise Denied(403, "unknown Host; if a proxy stands in front, set http.public_url")


# Who is at the other end of a connection, as the kernel tells it.

_CREDENTIALS = struct.Struct("iII")


class SocketProtocol(H11Protocol):
    """HTTP on the Unix socket, with the user's name and id as the client's host and port."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        peer = transport.get_extra_info("socket")
        packed = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        _, user, _ = _CREDENTIALS.unpack(packed)
        self.client = _name_of(user), user


# A directory service can be slow, and this is asked on the server's one thread.
@functools.lru_cache(maxsize=1024)
def _name_of(user: int) -> str:
    try:
        return pwd.getpwuid(user).pw_name
    except KeyError:
        return f"uid {user}"


Address = tuple[str, int]

# The kernel's side of this exchange is described in sock_diag(7).
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_ANY_STATE, _NO_COOKIE, _TCP_LISTEN = 0xFFFFFFFF, b"\xff" * 8, 10
_HEADER = struct.Struct("=IHHII")
_REQUEST = struct.Struct("=BBxxI4s16s16s4x8s")
_REPLY = struct.Struct("=xB62xII")


class _Peer(NamedTuple):
    user: int
    inode: int


def may_use_socket(client: Address, server: Address, state_dir: Path) -> bool:
    """Whether a TCP client could use the Unix socket instead. False if that cannot be told."""
    try:
        peer = _peer(client, server)
        if not (peer and may_write(peer.user, (state_dir / SOCKET_NAME).stat())):
            return False
    except OSError:
        return False
    # Code in a sandbox runs as the daemon's user too, and may share the host's network.
    may_be_confined = peer.user == os.geteuid() and has_confined_runs(state_dir)
    return not may_be_confined or _is_held_outside_sandboxes(peer.inode)


def _peer(client: Address, server: Address) -> _Peer | None:
    """Ask the kernel who owns the client's end of the connection."""
    family = socket.AF_INET6 if ":" in client[0] else socket.AF_INET
    ports = struct.pack("!HH", client[1], server[1])
    hosts = [socket.inet_pton(family, host) for host, _ in (client, server)]
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, _ANY_STATE, ports, *hosts, _NO_COOKIE)
    header = _HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.settimeout(1)
        kernel.send(header + request)
        reply = kernel.recv(8192)
    if _HEADER.unpack_from(reply)[1] != _SOCK_DIAG_BY_FAMILY:
        return None
    state, user, inode = _REPLY.unpack_from(reply, _HEADER.size)
    # An end that was closed has no inode and seems to be root's. For one that is gone, the kernel
    # answers with whatever listens on its port.
    return _Peer(user, inode) if inode and state != _TCP_LISTEN else None


def _is_held_outside_sandboxes(inode: int) -> bool:
    """Whether a process outside all sandboxes holds a socket.

    A sandbox has a user namespace of its own, which its processes cannot leave.
    """
    ours, wanted = os.readlink("/proc/self/ns/user"), f"socket:[{inode}]"
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):  # it has ended, or is another user's
            if os.readlink(f"/proc/{pid}/ns/user") != ours:
                continue
            for descriptor in os.listdir(f"/proc/{pid}/fd"):
                with contextlib.suppress(OSError):
                    if os.readlink(f"/proc/{pid}/fd/{descriptor}") == wanted:
                        return True
    return False


# Set by the Unix socket's own server. A missing peer address proves nothing: a TCP client that
# resets its connection has none either.
