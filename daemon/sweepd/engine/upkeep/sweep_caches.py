"""Prunes the folders that only save a sweep work: its `$SWEEPD_CACHE` and its write ledger.

Calls here block, so they are not for a pass.
"""

import contextlib
import functools
import os
import shutil
import subprocess
import time
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from sweepd.engine.loop import Engine
from sweepd.engine.runs.folders import CACHES, sweep_cache
from sweepd.engine.services.folders import remove_tree
from sweepd.engine.services.sweep_folder import LEDGERS, ledger_folder
from sweepd.model.base.errors import SweepdError
from sweepd.store import runs
from sweepd.store.database import Database

MAX_UNUSED_CACHE_SECONDS = 30 * 86400
# Without its ledger a sweep's cached items may all run again, so ledgers have limits of their own.
MAX_UNUSED_LEDGER_SECONDS = 365 * 86400
MAX_LEDGERS_BYTES = 2**30
_RETIRED = ".retired"


class _Folder(NamedTuple):
    last_used: float
    size: int
    path: Path


def prune(engine: Engine, max_run_age: float | None, *, dry_run: bool = False) -> int:
    """Remove the folders that are too old or take too much room, and return their number."""
    services, unwanted = engine.services, []
    limits, state_dir = services.settings.config.retention, services.state_dir
    in_use = functools.cache(lambda: _in_use(state_dir, services.reader()))
    for parent, max_age, max_size, min_free in (
        (CACHES, MAX_UNUSED_CACHE_SECONDS, limits.max_builds_size, limits.min_free),
        (LEDGERS, MAX_UNUSED_LEDGER_SECONDS, MAX_LEDGERS_BYTES, 0),
    ):
        if not (found := sorted(_survey(state_dir / parent))):
            continue
        oldest = time.time() - (max_age if max_run_age is None else min(max_age, max_run_age))
        excess = max(
            sum(folder.size for folder in found) - max_size,
            min_free - shutil.disk_usage(state_dir / parent).free,
        )
        for folder in found:
            if (excess > 0 or folder.last_used < oldest) and folder.path not in in_use():
                unwanted.append(folder.path)
                excess -= folder.size
    return len(unwanted) if dry_run else remove(engine, unwanted)


def folders_of(state_dir: Path, db: Database, ids: Iterable[int]) -> set[Path]:
    """Return the folders that these runs use, whether or not they exist."""
    found = set()
    for run in ids:
        with contextlib.suppress(SweepdError, ValueError):  # Such a run cannot use any.
            definition = runs.definition(db, run)
            found.add(sweep_cache(state_dir, definition))
            found.add(ledger_folder(state_dir, definition))
    return found


def _in_use(state_dir: Path, db: Database) -> set[Path]:
    return folders_of(state_dir, db, (row["id"] for row in runs.under_way(db)))


def remove(engine: Engine, paths: Collection[Path]) -> int:
    """Remove those of the folders that no run is using, and return their number.

    They are renamed inside a pass, so no run can start in one that is half removed.
    """

    def retire() -> int:
        count = 0
        for path in set(paths) - _in_use(engine.services.state_dir, engine.db):
            with contextlib.suppress(OSError):
                path.rename(path.with_suffix(_RETIRED))
                count += 1
        return count

    count = engine.call(retire) if paths else 0
    for parent in (CACHES, LEDGERS):
        for path in (engine.services.state_dir / parent).glob(f"*{_RETIRED}"):
            remove_tree(path)
    return count


def _survey(parent: Path) -> Iterator[_Folder]:
    if not parent.is_dir():
        return
    # `du` fails when a build deletes a file under it, and still measures the rest.
    command = ["du", "--max-depth=1", "--block-size=1", "--null"]
    lines = subprocess.run(command, cwd=parent, capture_output=True, check=False).stdout
    for line in filter(None, os.fsdecode(lines).split("\0")):
        size, _, name = line.partition("\t")
        if name != "." and not name.endswith(_RETIRED):
            with contextlib.suppress(FileNotFoundError):
                yield _Folder((parent / name).stat().st_mtime, int(size), parent / name)
