"""Keeps the files that come with a submission, in a folder that only its run and retries use."""

import base64
import binascii
import os
import tempfile
import time
from collections.abc import Collection, Mapping
from pathlib import Path

from sweepd.engine.services.folders import remove_tree
from sweepd.model.base.errors import Refused
from sweepd.model.base.sending import check_sent
from sweepd.model.run.options import SentFile

KEPT_SECONDS = 7 * 86400


def _root(state_dir: Path) -> Path:
    return state_dir / "sent"


def unpack(state_dir: Path, files: Mapping[str, SentFile], in_use: Collection[Path]) -> Path:
    """Writes the files into a new folder, after removing the folders that have long gone unused."""
    root = _root(state_dir)
    root.mkdir(mode=0o700, exist_ok=True)
    for old in set(root.iterdir()).difference(in_use):
        if _last_use(old) < time.time() - KEPT_SECONDS:
            remove_tree(old)
    folder, size = Path(tempfile.mkdtemp(dir=root)), 0
    try:
        for count, (name, file) in enumerate(files.items(), start=1):
            content = _content(name, file)
            size += len(content)
            check_sent(count, size, f"files: with {name}")
            _write(folder, name, content, file)
    except BaseException:
        remove_tree(folder)
        raise
    return folder


def _last_use(folder: Path) -> float:
    try:
        return folder.stat().st_mtime
    except FileNotFoundError:  # another submission has just removed it
        return time.time()


def _content(name: str, file: SentFile) -> bytes:
    if "\0" in name or {"", ".", ".."} & set(name.split("/")):
        raise Refused(f"files: {name!r} is not a plain path; write it like data/a.txt")
    try:
        return base64.b64decode(file.base64, validate=True)
    except (binascii.Error, ValueError):
        raise Refused(f"files.{name}.base64: is not base64; encode the content") from None


def _write(folder: Path, name: str, content: bytes, sent: SentFile) -> None:
    path = folder / name
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(content)
            file.flush()
            os.fchmod(file.fileno(), 0o755 if sent.executable else 0o644)
            if sent.modified is not None:
                os.utime(file.fileno(), (sent.modified, sent.modified))
            os.fsync(file.fileno())  # or a power cut could leave a stored run with empty inputs
    except (OSError, RecursionError) as error:
        cause = getattr(error, "strerror", "it is nested too deeply")
        raise Refused(f"files: cannot write {name[:200]}: {cause}") from None


def discard(state_dir: Path, folder: Path) -> None:
    """Removes a folder of sent files. Any other sweep's folder is left alone."""
    if folder.parent == _root(state_dir):
        remove_tree(folder)


def use_again(state_dir: Path, folder: Path) -> None:
    if folder.parent == _root(state_dir):
        try:
            os.utime(folder)
        except FileNotFoundError:
            raise Refused("the files that came with that run are gone; run the sweep") from None
