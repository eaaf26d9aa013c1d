"""Triggers say when a sweep in `sweeps_dir` is due. The engine keeps their state and clocks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from sweepd.model.base.tables import Table
from sweepd.model.base.values import Json


@dataclass(frozen=True)
class Firing:
    """A run that is due."""

    reason: str
    build: str | None = None
    """None means the sweep's default."""


@dataclass(frozen=True, kw_only=True)
class TriggerPoll:
    state: Json
    """Comes back in the next poll, also after a restart. With a firing, only once its run is
    stored: if that fails, the old state comes back."""
    again_at: datetime
    """When to poll next, at the latest."""
    firing: Firing | None = None


@dataclass(frozen=True, kw_only=True)
class TriggerContext:
    """What the daemon lends to a trigger."""

    sweep: str
    folder: Path
    """Where relative paths start: the sweep file's folder."""
    new_commits: Callable[[str | None, int], Sequence[str]] | None = None
    """Takes a commit and a limit, fetches the `[source]` branch, and returns the newest of its
    first-parent commits that this commit lacks, oldest first. For no commit, or an unknown one,
    it returns the head alone. None if the sweep has no `[source]`."""


class Trigger(ABC):
    """A trigger reads state, never events, so an early, late or doubled poll is harmless.

    Polls come one at a time, on a worker thread, and never while the sweep has a run under way.
    Constructing a trigger must touch nothing.
    """

    @abstractmethod
    def poll(self, state: Json | None, now: datetime) -> TriggerPoll:
        """Say whether a run is due, or raise `TryLater`.

        `state` is None at first, and outlives a change of keys.
        """

    def folders(self) -> Sequence[tuple[Path, bool]]:
        """Return the folders whose changes bring an early poll, each with whether to recurse."""
        return ()


@dataclass(frozen=True, kw_only=True)
class TriggerType:
    name: str
    config: type[Table]
    """The keys of one of a sweep's `[[triggers]]`, less `type`."""
    create: Callable[[Any, TriggerContext], Trigger]
    """Takes a `config` instance."""
    needs_source: bool = False
    """A sweep with this trigger and no `[source]` is refused."""
