"""The public classes. Each call has its own connection, so threads may share them."""

from __future__ import annotations

import math
import os
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypedDict, Unpack, cast

from sweepd.client._submission import submission_body
from sweepd.client._transport import Transport
from sweepd.model.base.errors import NotFound
from sweepd.model.base.values import FINAL_PHASES, Phase, Value

if TYPE_CHECKING:  # defining these types would add a tenth to the time of a short command
    from sweepd import api

MAX_POLL_SECONDS = 30


def _say_waiting(text: str) -> None:
    import logging

    logging.getLogger("sweepd.client").warning("%s", text)


class RunOptions(TypedDict, total=False):
    """The options of `POST /api/v1/runs`."""

    build: str | None
    set: Mapping[str, Value]
    only: Mapping[str, Sequence[Value]]
    limit: int | None
    executor: str | None
    fresh: bool
    rebuild: bool
    backfill: bool
    seed: int | None
    env: Mapping[str, str]
    mode: Literal["run", "compare", "bisect", "profile", "noise", "doctor"]
    base: str | None
    metric: str | None
    merge_base: bool
    profile: bool | None
    profiler: str | None
    max_time: float | str | None
    max_pairs: int | None
    tolerance: float | str | None
    undecided: Literal["pass", "fail"] | None
    min_effect: float | str | None
    duet: bool | None
    stop_at_worse: bool
    benchmarks_from: str | None


class Run:
    """A run that `Client.run` started. It goes on when the program ends."""

    def __init__(self, transport: Transport, record: api.Run) -> None:
        self.id: int = record["id"]
        self._transport, self._route = transport, f"/runs/{record['id']}"

    def __repr__(self) -> str:
        return f"<sweepd run {self.id}>"

    @property
    def phase(self) -> Phase:
        """The run's phase now."""
        return self.record()["phase"]

    def record(self) -> api.Run:
        """The run's record now: its counts, reason, warnings, answer and so on."""
        with self._transport.another() as transport:
            return cast("api.Run", transport.get(self._route))

    def wait(self, timeout: float | None = None) -> Self:
        """Wait until the run ends, in any phase. After `timeout` seconds, raise `TimeoutError`."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        with self._transport.another() as transport:
            while True:
                seconds = max(0, min(MAX_POLL_SECONDS, deadline - time.monotonic()))
                record = transport.wait_for_run(self.id, seconds, give_up_at=deadline)
                if record["phase"] in FINAL_PHASES:
                    return self
                if time.monotonic() >= deadline:
                    raise TimeoutError(f"run {self.id} is still {record['phase']}")

    def items(self, phase: Phase | None = None, *, stage: str | None = None) -> Iterator[api.Item]:
        """The items of one stage or of all, in order. They are fetched a page at a time."""
        with self._transport.another() as transport:
            yield from transport.pages(f"{self._route}/items", stage=stage, phase=phase)

    def results(self, limit: int | None = None, *, stage: str | None = None) -> api.Results:
        """Statistics of what has ended so far, for at most `limit` points.

        By default they are of the stage `main`, or else of the last one.
        """
        with self._transport.another() as transport:
            found = transport.get(f"{self._route}/results", stage=stage, limit=limit)
            return cast("api.Results", found)

    def outputs(
        self,
        folder: str | os.PathLike[str],
        phase: Phase | None = None,
        *,
        stage: str | None = None,
        flat: bool = False,
    ) -> list[Path]:
        """Write the run's output files as `sweepd outputs` does, and return their paths.

        If some are deleted or damaged, this writes the others and then raises `NotFound`.
        """
        from sweepd.client._outputs import Download  # Every command imports this module.

        with self._transport.another() as transport:
            found = Download(transport, self.id, Path(folder), stage=stage, phase=phase, flat=flat)
            found.write()
        for warning in found.warnings:
            warnings.warn(warning, stacklevel=2)
        if found.errors:
            raise NotFound(f"{found.errors[0]}; files not written: {len(found.errors)}")
        return [Path(file["path"]) for file in found.written]

    def cancel(self, *, force: bool = False, abandon: bool = False) -> Self:
        """Ask the run to stop; `wait` waits until it has. The options are the command's flags."""
        with self._transport.another() as transport:
            transport.cancel_run(self.id, force=force, abandon=abandon)
        return self


class Client:
    """Finds its daemon as a command does, and starts one if need be."""

    def __init__(
        self, *, config: str | os.PathLike[str] | None = None, url: str | None = None
    ) -> None:
        self._config = None if config is None else Path(config).absolute()
        self._url = url or os.environ.get("SWEEPD_URL")

    def run(
        self, sweep: str | os.PathLike[str] | Mapping[str, Any], **options: Unpack[RunOptions]
    ) -> Run:
        """Start a file, a name from `sweeps_dir`, or a sweep's keys. It does not wait."""
        body = submission_body(sweep, options, is_remote=bool(self._url))
        with Transport(self._config, self._url, warnings.warn, _say_waiting) as transport:
            return Run(transport, transport.post("/runs", body))
