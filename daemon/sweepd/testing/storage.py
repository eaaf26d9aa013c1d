"""What every storage must do. Subclass a suite as `Test...` and give it a `storage` fixture."""

import random
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sweepd.plugin import NotFound, ObjectStore, Storage


def _file(folder: Path, content: bytes, name: str = "source") -> Path:
    (folder / name).write_bytes(content)
    return folder / name


def _content(storage: Storage, key: str, offset: int = 0) -> bytes:
    return b"".join(storage.read(key, offset))


class StorageContract:
    """The tests that all storage must pass. The `storage` fixture gives an empty `Storage`."""

    @pytest.mark.parametrize("size", [0, 1, 9 * 2**20])
    def test_content_comes_back_whole(self, storage: Storage, tmp_path: Path, size: int) -> None:
        content = random.Random(size).randbytes(size)
        storage.put("a/b/log", _file(tmp_path, content))
        assert storage.size("a/b/log") == size
        assert _content(storage, "a/b/log") == content

    def test_it_keeps_a_copy_of_its_own(self, storage: Storage, tmp_path: Path) -> None:
        source = _file(tmp_path, b"before")
        storage.put("log", source)
        assert source.read_bytes() == b"before"
        source.write_bytes(b"after")
        assert _content(storage, "log") == b"before"

    @pytest.mark.parametrize("offset", [0, 2, 4, 5, 99])
    def test_reading_from_an_offset(self, storage: Storage, tmp_path: Path, offset: int) -> None:
        storage.put("log", _file(tmp_path, b"01234"))
        assert _content(storage, "log", offset) == b"01234"[offset:]

    def test_put_replaces(self, storage: Storage, tmp_path: Path) -> None:
        storage.put("log", _file(tmp_path, b"the longer first"))
        storage.put("log", _file(tmp_path, b"second"))
        assert _content(storage, "log") == b"second"

    def test_a_missing_file(self, storage: Storage) -> None:
        assert storage.size("no/such") is None
        with pytest.raises(NotFound):
            _content(storage, "no/such")

    def test_delete_takes_one_file_and_repeats(self, storage: Storage, tmp_path: Path) -> None:
        for key in ("run/1", "run/10"):
            storage.put(key, _file(tmp_path, b"x"))
        storage.delete("run/1")
        storage.delete("run/1")
        assert (storage.size("run/1"), storage.size("run/10")) == (None, 1)

    def test_awkward_names_stay_apart(self, storage: Storage, tmp_path: Path) -> None:
        keys = ["Q3 team's $5 (v2).wav", "é/日本", "a+b", "a b", "a%20b", "a?b#c", "-x"]
        for key in keys:
            storage.put(key, _file(tmp_path, key.encode()))
        assert [_content(storage, key).decode() for key in keys] == keys
        assert len({storage.uri(key) for key in keys}) == len(keys)

    def test_racing_writers_leave_one_whole_copy(self, storage: Storage, tmp_path: Path) -> None:
        contents = [bytes([n]) * 100_000 for n in range(8)]
        sources = [_file(tmp_path, content, str(n)) for n, content in enumerate(contents)]
        with ThreadPoolExecutor(len(sources)) as pool:
            list(pool.map(storage.put, ["log"] * len(sources), sources))
        assert _content(storage, "log") in contents


class ObjectStoreContract(StorageContract):
    """The tests for an `ObjectStore`. `storage` gives an empty one, with a live `job_endpoint`."""

    def test_versions_follow_content(self, storage: ObjectStore, tmp_path: Path) -> None:
        uri = storage.uri("in/a")
        assert storage.stat(uri) is None
        storage.upload(uri, _file(tmp_path, b"one"))
        first = storage.stat(uri)
        storage.upload(uri, _file(tmp_path, b"two"))
        second = storage.stat(uri)
        assert first and second and first.version != second.version
        assert (second.uri, second.size) == (uri, 3)

    def test_listing_is_ordered_and_agrees(self, storage: ObjectStore, tmp_path: Path) -> None:
        for key in ("in/b c", "in/a/deep", "other"):
            storage.put(key, _file(tmp_path, key.encode()))
        expected = [storage.stat(storage.uri(key)) for key in ("in/a/deep", "in/b c")]
        assert list(storage.objects(storage.uri("in/"))) == expected

    def test_download_holds_to_a_version(self, storage: ObjectStore, tmp_path: Path) -> None:
        uri, target = storage.uri("in/a"), tmp_path / "target"
        storage.upload(uri, _file(tmp_path, b"one"))
        [found] = storage.objects(uri)
        storage.download(uri, target, found.version)
        storage.upload(uri, _file(tmp_path, b"two"))
        with pytest.raises(NotFound):
            storage.download(uri, target, found.version)
        with pytest.raises(NotFound):
            storage.download(storage.uri("in/none"), target)
        assert target.read_bytes() == b"one"

    def test_signed_addresses_need_no_credentials(self, storage: ObjectStore) -> None:
        uri, direct = storage.uri("a b"), urllib.request.ProxyHandler({})
        fetch = urllib.request.build_opener(direct).open
        put = urllib.request.Request(storage.presign("PUT", uri, 600), b"sent", method="PUT")
        fetch(put, timeout=60).close()
        with fetch(storage.presign("GET", uri, 600), timeout=60) as reply:
            assert reply.read() == _content(storage, "a b") == b"sent"
