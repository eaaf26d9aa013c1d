"""Storage in a folder on the daemon's host."""

import contextlib
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

from sweepd.plugin import NotFound, Refused, Storage, StorageType, Table, TryLater, hookimpl
from sweepd.plugin._internal import sync_to_disk


class FilesystemConfig(Table):
    path: str | None = None
    """The folder. Default: `storage` in the state folder."""


class FilesystemStorage(Storage):
    def __init__(self, config: FilesystemConfig, state_dir: Path) -> None:
        self._root = state_dir / Path(config.path or "storage").expanduser()

    def put(self, key: str, source: Path) -> None:
        target = self._path(key)
        partial = target.with_name(f".{secrets.token_hex(8)}.partial")
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, partial)
            sync_to_disk(partial)
            partial.replace(target)
            sync_to_disk(target.parent)
        except OSError as error:
            with contextlib.suppress(OSError):
                partial.unlink()
            raise TryLater(f"cannot write {target}: {error.strerror}") from None

    def read(self, key: str, offset: int = 0) -> Iterator[bytes]:
        try:
            with self._path(key).open("rb") as file:
                file.seek(offset)
                while chunk := file.read(2**20):
                    yield chunk
        except FileNotFoundError:
            raise NotFound(f"{self.uri(key)} is gone") from None
        except OSError as error:
            raise TryLater(f"cannot read {self.uri(key)}: {error.strerror}") from None

    def size(self, key: str) -> int | None:
        try:
            return self._path(key).stat().st_size
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise TryLater(f"cannot read {self.uri(key)}: {error.strerror}") from None

    def delete(self, key: str) -> None:
        path = self._path(key)
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise TryLater(f"cannot delete {path}: {error.strerror}") from None
        with contextlib.suppress(OSError):  # the first folder that is not empty ends it
            for folder in path.relative_to(self._root).parents[:-1]:
                (self._root / folder).rmdir()

    def uri(self, key: str) -> str:
        return self._path(key).absolute().as_uri()

    def _path(self, key: str) -> Path:
        if {"", ".", ".."} & set(key.split("/")):
            raise Refused(f"{key!r} is not a storage key")
        return self._root / key


@hookimpl
def register_storage() -> list[StorageType]:
    return [StorageType(name="filesystem", config=FilesystemConfig, create=FilesystemStorage)]
