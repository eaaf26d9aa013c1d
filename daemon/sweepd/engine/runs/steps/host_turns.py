"""Whose turn it is on the daemon's host: builds must not disturb measurements."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field

# The longest gap between two batches of a run that is still taken to be measuring.
GAP_SECONDS = 0.5
# After builds, measurements have the host for as long as those took, within these bounds.
MIN_TURN_SECONDS, MAX_TURN_SECONDS = 1, 60


@dataclass
class HostUse:
    """What the runs hold at the start of a pass."""

    folders: dict[Hashable, int] = field(default_factory=dict)
    """Sweeps' folders in which steps have begun, each with its run."""
    builds: int = 0
    quiet_builds: int = 0
    """Those of the builds that no measurement may run beside."""
    runs: set[int] = field(default_factory=set)
    """Those that have not ended."""
    measuring: set[int] = field(default_factory=set)
    """The runs that are measuring on the host."""


class HostTurns:
    def __init__(self) -> None:
        self.use = HostUse()
        self._now = 0.0
        self._building_since: float | None = None
        self._measured_at: dict[int, float] = {}
        """When each run last measured. One that has ended holds no build back."""
        self._waited_at = self._measurements_turn_ends = -math.inf
        self._build_waits = self._measurement_waits = False

    def begin_pass(self, use: HostUse, now: float) -> None:
        self.use, self._now = use, now
        self._measured_at = {run: at for run, at in self._measured_at.items() if run in use.runs}
        self._measured_at |= dict.fromkeys(use.measuring, now)
        if self._measurement_waits:
            self._waited_at = now
        self._build_waits = self._measurement_waits = False
        if not use.quiet_builds and self._building_since is not None:
            took, self._building_since = now - self._building_since, None
            turn = min(max(took, MIN_TURN_SECONDS), MAX_TURN_SECONDS)
            self._measurements_turn_ends = now + turn

    def take_folder(self, folder: Hashable, run: int) -> int:
        """Returns the run that has it."""
        return self.use.folders.setdefault(folder, run)

    def take_build_turn(self, max_builds: int, *, is_quiet: bool) -> str:
        """Empty if a build may start now, and otherwise what it waits for."""
        use = self.use
        if use.builds >= max_builds:
            return "waiting for other builds"
        if is_quiet:
            is_wanted = (
                self._now - max([self._waited_at, *self._measured_at.values()]) < GAP_SECONDS
            )
            is_their_turn = use.quiet_builds or self._now < self._measurements_turn_ends
            if use.measuring or (is_wanted and is_their_turn):
                self._build_waits = True
                return "waiting for a measurement, which its build would disturb"
            use.quiet_builds += 1
            if self._building_since is None:
                self._building_since = self._now
        use.builds += 1
        return ""

    def take_measuring_turn(self) -> bool:
        is_builds_turn = self._build_waits and self._now >= self._measurements_turn_ends
        must_wait = bool(self.use.quiet_builds or is_builds_turn)
        self._measurement_waits |= must_wait
        return not must_wait
