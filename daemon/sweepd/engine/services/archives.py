"""Packs a folder into tar files, so that a similar folder gives mostly the same ones.

Executors know a file by its digest, and do not send one that a host already has. So a neighbouring
commit costs only the archives that hold a changed file. Calls here block.
"""

import gzip
import io
import json
import os
import secrets
import stat
import tarfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from hashlib import file_digest
from pathlib import Path
from typing import NamedTuple

from sweepd.engine.services.folders import remove_tree
from sweepd.model.base.errors import Refused
from sweepd.plugin import Input

MIN_ARCHIVE_BYTES = 32 * 2**10
"""The usual size of an archive, which doubles until a folder needs only about `_ARCHIVES`."""
_ARCHIVES = 64
# A larger one is mostly of compiled files, which are many times slower to compress than to send.
_COMPRESSED_BYTES = 8 * 2**20
_INDEX = "index.json"
# It lies before any build, and is late enough for a zip file.
_SOURCE_TIME = 946_684_800


class Member(NamedTuple):
    path: Path
    info: tarfile.TarInfo


def members(
    folder: Path,
    name: str,
    *,
    sources_until: float = 0,
    relinks: Sequence[tuple[Path, str]] = (),
    follows: Callable[[str], bool] = lambda name: False,
    with_git: bool = False,
) -> Iterator[Member]:
    """Yields a folder and all that is in it, under `name` and in a fixed order.

    Files that were written by `sources_until`, in nanoseconds, all get one time, since that of a
    checkout differs each time. A link into one of the folders of `relinks` is made to lead to the
    member with that name. Any other is replaced by what it leads to if `follows` says so.
    """
    todo = [(folder, name)]
    while todo:
        path, name = todo.pop()
        info, facts = tarfile.TarInfo(name), path.lstat()
        info.mtime = _SOURCE_TIME
        if stat.S_ISLNK(facts.st_mode):
            info.linkname = _relinked(os.readlink(path), name, relinks)
            leaves = not any(path.resolve().is_relative_to(top.resolve()) for top, _ in relinks)
            if not (leaves and follows(name) and path.exists()):
                info.type = tarfile.SYMTYPE
                yield Member(path, info)
                continue
            info.linkname, facts = "", path.stat()
        if stat.S_ISDIR(facts.st_mode):
            info.type, info.mode = tarfile.DIRTYPE, 0o755
            # A checkout's repository leads to the daemon's mirror.
            names = sorted(each for each in os.listdir(path) if with_git or each != ".git")
            todo += [(path / each, f"{name}/{each}") for each in reversed(names)]
        elif stat.S_ISREG(facts.st_mode):
            info.size, info.mode = facts.st_size, facts.st_mode & 0o755
            if facts.st_mtime_ns > sources_until:
                info.mtime = int(facts.st_mtime)
        else:
            continue
        yield Member(path, info)


def _relinked(target: str, name: str, relinks: Sequence[tuple[Path, str]]) -> str:
    for folder, member in relinks:
        if Path(target).is_relative_to(folder):
            return os.path.relpath(member / Path(target).relative_to(folder), Path(name).parent)
    return target


def pack(target: Path, found: Iterable[Member]) -> None:
    """Makes a folder of archives, which appears whole or not at all."""
    draft = target.with_name(f"{secrets.token_hex(6)}.partial")
    draft.mkdir(parents=True)
    try:
        listed = list(found)
        # What a build made changes more often than its sources, so the two are kept apart.
        sources = [each for each in listed if each.info.mtime == _SOURCE_TIME]
        made = [each for each in listed if each.info.mtime != _SOURCE_TIME]
        for number, group in enumerate([*_groups(sources), *_groups(made)]):
            _write(draft / f"{number:04}.tar", group)
        write_index(draft)
        if not target.exists():
            draft.rename(target)
    except PermissionError as error:
        raise Refused(f"cannot send {error.filename} to the executor: {error.strerror}") from None
    finally:
        remove_tree(draft)


def _groups(listed: list[Member]) -> Iterator[list[Member]]:
    """A member's own name and size decide whether it begins a group, so a change moves no other."""
    sizes = [each.info.size + tarfile.BLOCKSIZE for each in listed]
    usual = max(MIN_ARCHIVE_BYTES, 1 << (sum(sizes) // _ARCHIVES).bit_length())
    group: list[Member] = []
    follows_large = False
    for each, size in zip(listed, sizes, strict=True):
        if group and (follows_large or zlib.crc32(os.fsencode(each.info.name)) % usual < size):
            yield group
            group = []
        group.append(each)
        follows_large = size >= usual
    if group:
        yield group


def _write(path: Path, group: list[Member]) -> None:
    is_small = sum(each.info.size for each in group) < _COMPRESSED_BYTES
    with (
        io.BytesIO() if is_small else path.open("wb") as file,
        tarfile.open(fileobj=file, mode="w", format=tarfile.GNU_FORMAT) as archive,
    ):
        for each in group:
            if each.info.isfile():
                with each.path.open("rb") as content:
                    archive.addfile(each.info, content)
            else:
                archive.addfile(each.info)
        archive.close()
        if isinstance(file, io.BytesIO):
            path.with_suffix(".tar.gz").write_bytes(gzip.compress(file.getvalue(), 3, mtime=0))


def write_index(folder: Path) -> None:
    """Notes the size and digest of each archive, so that none has to be read again for that."""
    index = []
    for path in sorted(folder.iterdir()):
        with path.open("rb") as file:
            index.append([path.name, path.stat().st_size, file_digest(file, "sha256").hexdigest()])
    (folder / _INDEX).write_text(json.dumps(index))


def as_inputs(folder: Path, prefix: str) -> list[Input]:
    index = json.loads((folder / _INDEX).read_text())
    return [Input(name=prefix + name, size=size, digest=digest) for name, size, digest in index]
