"""Tells a lost, cut or mismatched database from a new one, before SQLite opens it.

SQLite takes an empty file for a new database, and applies whatever log lies beside a database.
"""

import struct
from pathlib import Path
from typing import NamedTuple

from sweepd.model.base.errors import Refused

# Holds the number of the latest start. So does the database's header, unless it is an older copy.
STAMP_NAME = "sweepd.starts"
_MAGIC = b"SQLite format 3\0"
_HEADER = struct.Struct(">16sHB9xI28xI")
_WAL_FORMAT = 2


class _Header(NamedTuple):
    magic: bytes
    page_size: int
    write_format: int
    pages: int
    user_version: int


def refusal(path: Path, fault: str) -> Refused:
    return Refused(
        f"{path}: {fault}; restore a backup, or move {path.parent} away to start with nothing"
    )


def latest_start(path: Path) -> int:
    try:
        return int(path.with_name(STAMP_NAME).read_text())
    except (FileNotFoundError, ValueError):
        return 0


def check_unused(path: Path) -> None:
    """Before a new database is made. The first release left a log and ballast, but no stamp."""
    signs = (STAMP_NAME, f"{path.name}-wal", "ballast", "spool/*")
    if any(next(path.parent.glob(sign), None) for sign in signs):
        raise refusal(path, "is missing, but this state folder has been used")


def check_file(path: Path) -> bool:
    """False if only a check of every page can tell whether it is whole."""
    with path.open("rb") as file:
        start = file.read(_HEADER.size)
    size, wal = path.stat().st_size, path.with_name(f"{path.name}-wal")
    if len(start) < _HEADER.size:
        raise refusal(path, f"is cut short, to {size} bytes")
    header = _Header._make(_HEADER.unpack(start))
    if header.magic != _MAGIC:
        raise refusal(path, "is damaged, or is not a database")
    has_log = wal.exists() and wal.stat().st_size > 0
    if has_log and (header.write_format != _WAL_FORMAT or header.user_version < latest_start(path)):
        raise Refused(
            f"{wal}: is left from the database that {path.name} replaced, and would damage it; "
            f"delete it (or, if you restored the two together, delete {STAMP_NAME})"
        )
    is_short = size < header.pages * header.page_size
    # A crash during a checkpoint leaves the file short too, with the rest in the log.
    if is_short and not has_log:
        raise refusal(path, f"is cut short, to {size} of {header.pages * header.page_size} bytes")
    return not is_short
