"""boto3 clients that follow the credentials files, which boto3 itself reads only once."""

import os
import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from botocore.exceptions import BotoCoreError

from sweepd.plugin import Refused

_FILES = {"AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials", "AWS_CONFIG_FILE": "~/.aws/config"}

ClientT = TypeVar("ClientT")


class Clients(Generic[ClientT]):
    """A cache of clients, which `connect` makes from the arguments that `get` is given."""

    def __init__(self, connect: Callable[..., ClientT]) -> None:
        self._connect = connect
        self._lock = threading.Lock()
        self._made: dict[Hashable, tuple[object, ClientT]] = {}

    def get(self, *arguments: Hashable) -> ClientT:
        versions = [_version(os.environ.get(name, usual)) for name, usual in _FILES.items()]
        with self._lock:
            if arguments not in self._made or self._made[arguments][0] != versions:
                try:
                    self._made[arguments] = versions, self._connect(*arguments)
                except (Refused, BotoCoreError):
                    # If it has worked before, the file is probably just being rewritten.
                    if arguments not in self._made:
                        raise
            return self._made[arguments][1]


def _version(path: str) -> tuple[int, ...]:
    try:
        status = os.stat(os.path.expanduser(path))
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns
