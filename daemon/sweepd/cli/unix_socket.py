"""The daemon's socket and its lock, both in the state folder."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from sweepd.model.config.places import SOCKET_NAME

LOCK_NAME = "sweepd.lock"
LONGEST_SOCKET_PATH = 100


@contextlib.contextmanager
def socket_address(state_dir: Path) -> Iterator[str]:
    """The kernel takes only short paths, so a deep folder is reached through a descriptor."""
    path = state_dir / SOCKET_NAME
    if len(os.fsencode(path)) <= LONGEST_SOCKET_PATH:
        yield str(path)
        return
    folder = os.open(state_dir, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{SOCKET_NAME}"
    finally:
        os.close(folder)


def take_lock(state_dir: Path) -> int | None:
    """A descriptor that holds the state folder and that no child inherits, or None if taken."""
    lock = os.open(state_dir / LOCK_NAME, os.O_CREAT | os.O_RDWR, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        return None
    return lock
