"""The daemon's socket and its lock, both in the state folder."""

import contextlib
import fcntl
import http.client
import json
import os
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sweepd.model.base.errors import Unreachable
from sweepd.model.config.places import SOCKET_NAME

API = "/api/v1"
CONNECT_SECONDS = 10
LOCK_NAME = "sweepd.lock"
MAX_SOCKET_PATH = 100


@contextlib.contextmanager
def socket_address(state_dir: Path) -> Iterator[str]:
    """The socket's address. The kernel takes only short paths, so a deep one uses a descriptor."""
    path = state_dir / SOCKET_NAME
    if len(os.fsencode(path)) <= MAX_SOCKET_PATH:
        yield str(path)
        return
    folder = os.open(state_dir, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{SOCKET_NAME}"
    finally:
        os.close(folder)


class UnixConnection(http.client.HTTPConnection):
    def __init__(self, state_dir: Path) -> None:
        super().__init__("localhost")
        self._state_dir = state_dir

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(CONNECT_SECONDS)
        with socket_address(self._state_dir) as address:
            self.sock.connect(address)


def ask_daemon(state_dir: Path, method: str, route: str) -> Any:
    """One request to a daemon on this host, or None if there is none. It starts nothing."""
    with contextlib.closing(UnixConnection(state_dir)) as connection:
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


def take_lock(state_dir: Path) -> int | None:
    """A descriptor that holds the state folder and that no child inherits, or None if taken."""
    lock = os.open(state_dir / LOCK_NAME, os.O_CREAT | os.O_RDWR, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        return None
    return lock
