"""Who is at the other end of the Unix socket, as the kernel tells it."""

import asyncio
import functools
import pwd
import socket
import struct

from uvicorn.protocols.http.h11_impl import H11Protocol

_CREDENTIALS = struct.Struct("iII")


class SocketProtocol(H11Protocol):
    """Gives the user's name as the host of the request's client."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        peer = transport.get_extra_info("socket")
        packed = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        _, user, _ = _CREDENTIALS.unpack(packed)
        self.client = _name_of(user), 0


# A directory service can be slow, and this is asked on the server's one thread.
@functools.lru_cache(maxsize=1024)
def _name_of(user: int) -> str:
    try:
        return pwd.getpwuid(user).pw_name
    except KeyError:
        return f"uid {user}"
