"""A consistent copy of the database, made while the daemon works."""

import shutil
import tempfile
from pathlib import Path
from typing import BinaryIO

from sweepd.engine.loop import Engine
from sweepd.model.base.errors import Conflict
from sweepd.model.base.units import format_quantity
from sweepd.store import backup


def open_backup(engine: Engine) -> BinaryIO:
    """The file has no name, so closing it frees its space. Blocks."""
    db, scratch = engine.services.reader(), engine.services.blobs.scratch
    needed = backup.size(db)
    # The copy must not be what fills the daemon's own disk.
    if shutil.disk_usage(scratch).free < needed + 2**20:
        raise Conflict(
            f"a backup needs {format_quantity(needed, 'bytes')} free in {scratch} while it is "
            f"made; make room, or stop the daemon and copy {db.path}"
        )
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        backup.copy(db, Path(folder, "backup"))
        return Path(folder, "backup").open("rb")
