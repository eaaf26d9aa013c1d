"""Pauses dispatch while the state folder's disk is nearly full."""

import contextlib
import os
import shutil

from sweepd.engine.loop import Reconciler
from sweepd.engine.runs.lifecycle import Runs
from sweepd.model.base.units import format_quantity

# Given up when the disk is full, so that a cancel and the last results can still be stored.
BALLAST_BYTES = 4 * 2**20
RECHECK_SECONDS = 1


class DiskGuard(Reconciler):
    def advance(self) -> None:
        engine = self.engine
        ballast = engine.services.state_dir / "ballast"
        try:
            free = shutil.disk_usage(engine.services.state_dir).free
        except FileNotFoundError:
            return
        wanted = engine.services.settings.config.retention.min_free
        if free < BALLAST_BYTES // 4:
            ballast.unlink(missing_ok=True)
        elif free > 3 * BALLAST_BYTES and not ballast.exists():
            with contextlib.suppress(OSError), ballast.open("wb") as file:
                os.posix_fallocate(file.fileno(), 0, BALLAST_BYTES)
        engine.paused = ""
        if free < wanted:
            engine.paused = (
                f"paused: the disk of {engine.services.state_dir} has less than "
                f"{format_quantity(wanted, 'bytes')} free (retention.min_free); "
                "make room, or run `sweepd gc`"
            )
            if engine.reconciler(Runs).is_busy():
                engine.wake_in(RECHECK_SECONDS)
