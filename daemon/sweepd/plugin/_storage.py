"""Where large logs and outputs live."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from sweepd.model.base.errors import Refused


class Storage(ABC):
    """Files under keys made of `/`-joined parts. No key is a prefix folder of another.

    Every call can be repeated, from any thread. An outage raises `TryLater`. Constructing a
    storage must touch nothing.
    """

    @abstractmethod
    def put(self, key: str, source: Path) -> None:
        """Store a copy, whole or not at all, replacing any other."""

    @abstractmethod
    def read(self, key: str, offset: int = 0) -> Iterator[bytes]:
        """Return the content from `offset` (nothing if that is past the end), or `NotFound`."""

    @abstractmethod
    def size(self, key: str) -> int | None:
        """Return the file's size, or None if there is no such file."""

    @abstractmethod
    def delete(self, key: str) -> None:
        """Delete the file. A missing file is no error."""

    @abstractmethod
    def uri(self, key: str) -> str:
        """Return the address at which a person would look for the file."""


@dataclass(frozen=True)
class ObjectInfo:
    uri: str
    size: int
    version: str
    """Changes whenever the content does."""


class ObjectStore(Storage):
    """Storage that remote jobs can reach too, and that can use other `s3://` addresses."""

    region: str | None
    job_endpoint: str | None
    """The address at which jobs reach the service. None means AWS's own."""

    @abstractmethod
    def stat(self, uri: str) -> ObjectInfo | None:
        """Describe the object, or return None if there is no such object."""

    @abstractmethod
    def objects(self, prefix_uri: str) -> Iterator[ObjectInfo]:
        """Return every object whose address starts with `prefix_uri`, in key order."""

    @abstractmethod
    def download(self, uri: str, target: Path, version: str | None = None) -> None:
        """Download an object. Raise `NotFound` if it is gone or no longer has that version."""

    @abstractmethod
    def upload(self, uri: str, source: Path) -> None: ...

    def remove(self, uri: str) -> None:
        """Delete an object that `publish` replaces. A missing one is no error."""
        raise Refused(f"{uri} is out of date, and this storage cannot delete it; delete it by hand")

    @abstractmethod
    def presign(self, method: str, uri: str, seconds: int) -> str:
        """Return a URL at `job_endpoint` with which anyone can `GET` or `PUT` that object."""
